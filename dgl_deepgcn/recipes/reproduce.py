"""Measure the cells of a table."""

from functools import cache
from statistics import fmean
from typing import Any

from dgl_deepgcn.config import RunConfig
from dgl_deepgcn.recipes.runner import Job, Runner, jobs_of
from dgl_deepgcn.recipes.scores import Run, summarize
from dgl_deepgcn.recipes.table import Cell

_TIMED_EPOCHS = 3


def measure(cell: Cell, runner: Runner) -> dict[str, Any]:
    """Choose among the cell's candidates by their mean validation score, then finish the winner's runs."""
    change, config = _choose(
        cell,
        [[runner.run(c, job, cell.name) for job in _trials(cell, c)] for _, c in cell.candidates],
    )
    runs = [runner.run(config, job, cell.name) for job in jobs_of(config)]
    return {
        "cell": cell.name,
        "published": cell.published,
        "settings": cell.settings,
        "chosen": change,
        "seeds": config.seeds,
        **summarize(runs),
        "config": config.model_dump(exclude_none=True),
    }


def estimate(cells: list[Cell], runner: Runner) -> tuple[int, float]:
    """How many runs remain, and their seconds if none stops early, from a few timed epochs of each config."""

    @cache
    def seconds(config: RunConfig) -> float:
        brief = config.model_copy(update={"epochs": _TIMED_EPOCHS})
        return (
            runner.train(brief, jobs_of(config)[0], "timing")[0].seconds_per_epoch * config.epochs
        )

    remaining = {
        (config, job)
        for cell in cells
        for config, job in _plan(cell, runner)
        if not runner.finished(config, job)
    }
    return len(remaining), sum(
        seconds(config) for config, _ in sorted(remaining, key=lambda left: left[0].dataset)
    )


def is_finished(cell: Cell, runner: Runner) -> bool:
    return all(runner.finished(config, job) for config, job in _plan(cell, runner))


def _trials(cell: Cell, config: RunConfig) -> list[Job]:
    return jobs_of(config)[: cell.search_runs]


def _choose(cell: Cell, trials: list[list[Run]]) -> tuple[dict[str, Any], RunConfig]:
    scores = [fmean(run.valid for run in runs) if runs else 0.0 for runs in trials]
    return cell.candidates[scores.index(max(scores))]


def _plan(cell: Cell, runner: Runner) -> list[tuple[RunConfig, Job]]:
    """Every run of the cell, if the candidate that leads so far wins."""
    trials = [(config, _trials(cell, config)) for _, config in cell.candidates]
    _, leader = _choose(
        cell, [[run for job in jobs if (run := runner.finished(c, job))] for c, jobs in trials]
    )
    return [(config, job) for config, jobs in [*trials, (leader, jobs_of(leader))] for job in jobs]
