"""`dgl-deepgcn train`."""

import json
from collections.abc import Sequence
from pathlib import Path

from dgl_deepgcn.cli.parsing import RecipeArguments, parse
from dgl_deepgcn.config import IN_MEMORY, SECTIONS, About, RunConfig
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.recipes import load_recipe


class Arguments(RecipeArguments):
    """Train on your own tables (--nodes, --edges) or on a dataset. Flags override the recipe."""

    out: Path | None = None
    """A folder for the config, scores, model and predictions. The same command resumes."""
    force: bool = False
    """Replace a finished or different run in that folder."""


def main(arguments: Sequence[str]) -> None:
    given, options = parse("train", arguments, Arguments, **SECTIONS)
    recipe = None if given.recipe is None else load_recipe(given.recipe)
    config = (RunConfig() if recipe is None else recipe.config).updated(**options)
    about = About() if recipe is None else recipe.about_run(config)
    nodes, edges = config.tables.nodes, config.tables.edges
    if IN_MEMORY in (nodes, edges):
        raise InputError("This run's tables were given in Python. Pass --nodes and --edges.")
    if config.reads_tables and not (edges and (nodes or config.data.task == "links")):
        raise InputError(
            "Training on tables needs both --nodes and --edges, or --edges and --task links."
        )

    from dgl_deepgcn.cli.report import report
    from dgl_deepgcn.runs.named_data import Loader, NamedData
    from dgl_deepgcn.runs.pipeline import train
    from dgl_deepgcn.runs.source import Source
    from dgl_deepgcn.training.world import World, joined

    with joined(config.training.device, {**config.identity(), "--out": bool(given.out)}):
        source: Source
        if edges:
            from dgl_deepgcn.runs.table_data import table_source

            source = table_source(config, nodes, edges)
        else:
            source = NamedData(config, Loader(given.data_dir, given.partition_dir))
        run = train(source, about, given.out, given.force)
        if World.current().rank == 0:
            print(json.dumps(run.summary) if given.as_json else report(run, given.out))
