"""`dgl-deepgcn train`."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import tyro

from dgl_deepgcn.cli.text import markdown, note, parse_with_recipe, score
from dgl_deepgcn.config import Options, RunConfig
from dgl_deepgcn.recipes import Recipe
from dgl_deepgcn.recipes.scores import Run, summarize


class Arguments(Options):
    """Train a model. Flags override the recipe."""

    recipe: str | None = None
    """A name from `dgl-deepgcn recipes`, or the path of a .toml file."""
    config: Annotated[RunConfig, tyro.conf.arg(name="")] = RunConfig()
    data_dir: Path | None = None
    """The folder of datasets. None takes $DGL_DEEPGCN_DATA, else the user's cache folder."""
    partition_dir: Path | None = None
    """Where to keep the partitioned graph, which is then mapped from disk. Under torchrun, None is the cache folder."""
    out: Path | None = None
    """A folder for the config, scores, best model and predictions. The same command goes on after an interruption."""
    force: bool = False
    """Replace a finished or different run in that folder."""
    as_json: Annotated[bool, tyro.conf.arg(name="json")] = False
    """Print the result as one JSON object."""


def main(arguments: Sequence[str]) -> None:
    given, recipe = parse_with_recipe(Arguments, "train", arguments)

    from dgl_deepgcn.training.world import World, joined

    with joined(given.config.device):
        summary = _train(given, recipe)
        if World.current().rank == 0:
            print(json.dumps(summary) if given.as_json else _report(summary))


def _train(given: Arguments, recipe: Recipe | None) -> dict[str, Any]:
    from dgl_deepgcn.recipes.run_folder import RunFolder
    from dgl_deepgcn.recipes.runner import Runner, jobs_of

    config = given.config
    folder = None if given.out is None else RunFolder(given.out, config, given.force)
    runner = Runner(given.data_dir, folder.store if folder else None, partition_dir=given.partition_dir)
    jobs = jobs_of(config)
    note(repr(runner.dataset(config, jobs[0][0])[0]))
    runs: list[Run] = []
    for job in jobs:
        run = runner.run(config, job, trained=partial(folder.keep_if_best, runs) if folder else None)
        runs.append(run)
        note(f"run {len(runs)} of {len(jobs)}: {run.split}, seed {run.seed}, validation {100 * run.valid:.2f}")
    summary = {
        "model": config.model,
        "dataset": config.dataset,
        "split": config.split or runs[0].split,
        **summarize(runs),
        "published": recipe.published_for(config) if recipe else None,
        "config": config.model_dump(exclude_none=True),
    }
    if folder and runner.world.rank == 0:
        folder.finish(summary)
    return summary


def _report(summary: dict[str, Any]) -> str:
    runs = summary["runs"]
    rows = [
        (run["split"], run["seed"], f"{100 * run['valid']:.2f}", f"{100 * run['test']:.2f}", run["best_epoch"])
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
    lines += [f"Warning for {run['split']}, seed {run['seed']}: {run['warning']}" for run in runs if run["warning"]]
    return "\n".join(lines)
