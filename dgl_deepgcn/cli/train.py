"""`dgl-deepgcn train`."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import tyro

from dgl_deepgcn.cli.table_report import table_report
from dgl_deepgcn.cli.text import RecipeArguments, markdown, note, parse_with_recipe, score
from dgl_deepgcn.config import FREE_ON_RESUME, DataOptions, RunConfig, TableOptions
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.recipes import Recipe
from dgl_deepgcn.recipes.run_folder import RESULTS, RunFolder
from dgl_deepgcn.recipes.scores import Run, RunStore, summarize


class Arguments(RecipeArguments):
    """Train on your own two tables (--nodes, --edges) or on a built-in dataset. Flags override the recipe."""

    nodes: Path | None = None
    """Your node table: an id, any columns, and some labels. Text, Excel, Parquet or GraphML."""
    edges: Path | None = None
    """Your edge table: the ids at the two ends of each edge. Also a Matrix Market file."""
    tables: Annotated[TableOptions, tyro.conf.arg(name="")] = TableOptions()
    out: Path | None = None
    """A folder for the config, scores, best model and predictions. The same command goes on after an interruption."""
    force: bool = False
    """Replace a finished or different run in that folder."""


def main(arguments: Sequence[str]) -> None:
    given, recipe = parse_with_recipe(Arguments, "train", arguments)
    if (given.nodes is None) != (given.edges is None) or (
        given.nodes is None and given.tables != TableOptions()
    ):
        raise InputError("Training on tables needs both --nodes and --edges.")

    from dgl_deepgcn.training.world import World, joined

    with joined(given.config.device):
        if given.nodes is None or given.edges is None:
            summary = _train(given, recipe)
            text = _report(summary)
        else:
            from dgl_deepgcn.auto import fit_tables

            options = given.tables.model_dump() | _chosen_options(given.config, recipe, arguments)
            summary = fit_tables(
                given.nodes, given.edges, out=given.out, force=given.force, **options
            ).summary
            text = table_report(summary, given.out)
        if World.current().rank == 0:
            print(json.dumps(summary) if given.as_json else text)


def _chosen_options(
    config: RunConfig, recipe: Recipe | None, arguments: Sequence[str]
) -> dict[str, Any]:
    """What flags set, or the recipe does beside naming its dataset. For the rest, tables have defaults of their own."""
    flags = {
        word[2:].split("=")[0].replace("-", "_").rstrip("_")
        for word in arguments
        if word.startswith("--")
    }
    from_recipe = (
        recipe.config.model_fields_set - set(DataOptions.model_fields) if recipe else set()
    )
    return {
        name: value for name, value in config if name.rstrip("_") in flags or name in from_recipe
    }


def _train(given: Arguments, recipe: Recipe | None) -> dict[str, Any]:
    from dgl_deepgcn.training.world import World

    if given.out is None:
        return _run_jobs(given, recipe, None)
    config, world = given.config, World.current()
    folder = RunFolder(given.out, RESULTS, given.force)
    with ExitStack() as held:

        def begin() -> Path | InputError:
            try:
                held.enter_context(folder).begin(
                    config.model_dump(exclude=FREE_ON_RESUME, exclude_defaults=True),
                    config.model_dump(exclude={"save_every"}, exclude_defaults=True),
                )
            except InputError as error:
                return error  # for every process to raise
            return folder.work

        if isinstance(work := world.decide(begin), InputError):
            raise work
        folder.work = work
        summary = _run_jobs(given, recipe, folder)
        if world.rank == 0:
            folder.publish(config.model_dump(), summary)
    return summary


def _run_jobs(given: Arguments, recipe: Recipe | None, folder: RunFolder | None) -> dict[str, Any]:
    from dgl_deepgcn.recipes.outputs import keep_if_best
    from dgl_deepgcn.recipes.runner import Runner, jobs_of

    config, store = given.config, RunStore(folder.work) if folder else None
    runner = Runner(given.data_dir, store, partition_dir=given.partition_dir)
    jobs = jobs_of(config)
    note(repr(runner.dataset(config, jobs[0][0])[0]))
    runs: list[Run] = []
    for job in jobs:
        run = runner.run(
            config, job, trained=partial(keep_if_best, folder.staged, runs) if folder else None
        )
        runs.append(run)
        note(
            f"run {len(runs)} of {len(jobs)}: {run.split}, seed {run.seed}, validation {100 * run.valid:.2f}"
        )
    return {
        "model": config.model,
        "dataset": config.dataset,
        "split": config.split or runs[0].split,
        **summarize(runs),
        "published": recipe.published_for(config) if recipe else None,
        "config": config.model_dump(exclude_none=True),
    }


def _report(summary: dict[str, Any]) -> str:
    runs = summary["runs"]
    rows = [
        (
            run["split"],
            run["seed"],
            f"{100 * run['valid']:.2f}",
            f"{100 * run['test']:.2f}",
            run["best_epoch"],
        )
        for run in runs
    ]
    lines = [
        markdown(("Split", "Seed", "Validation %", "Test %", "Best epoch"), rows),
        "",
        f"{summary['model']} on {summary['dataset']}, split {summary['split']}: {summary['parameters']:,} parameters, "
        f"{1000 * summary['seconds_per_epoch']:.1f} ms an epoch, back end {summary['backend']}",
        f"regime: {summary['regime']}",
        f"validation {summary['metric']}: {score(summary, 'valid')}",
        f"test {summary['metric']}: {score(summary, 'test')}",
    ]
    if summary["published"] is not None:
        lines.append(f"published test {summary['metric']}: {summary['published']}")
    lines += [
        f"Warning for {run['split']}, seed {run['seed']}: {run['warning']}"
        for run in runs
        if run["warning"]
    ]
    return "\n".join(lines)
