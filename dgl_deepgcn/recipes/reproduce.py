"""Measure the cells of a paper's table."""

from pathlib import Path
from statistics import fmean
from typing import Any

from dgl_deepgcn.config import RunConfig
from dgl_deepgcn.recipes.paper_table import Cell
from dgl_deepgcn.runs.named_data import Loader, NamedData
from dgl_deepgcn.runs.records import Job, Record, summarize
from dgl_deepgcn.runs.runner import Runner

_TIMED_EPOCHS = 3


class Reproduction:
    """Runs cells, and keeps each finished job in `folder`, where other tables find it too."""

    def __init__(self, data_dir: Path | None, folder: Path) -> None:
        self.loader, self.folder = Loader(data_dir), folder

    def measure(self, cell: Cell) -> dict[str, Any]:
        """Choose a setting by its mean validation score, and then finish the winner's jobs."""
        searched = [runner.run(jobs) for runner, jobs in self._search(cell)]
        change, config = _best_setting(cell, searched)
        runner = self._runner(config)
        return {
            "cell": cell.name,
            "published": cell.published,
            "settings": cell.settings,
            "chosen": change,
            "seeds": config.selection.seeds,
            **summarize(runner.run(runner.source.jobs())),
            "config": config.options(),
        }

    def estimate(self, cells: list[Cell]) -> tuple[int, float]:
        """How many jobs remain, and their seconds if none stops early, from a few timed epochs."""
        remaining: dict[str, tuple[RunConfig, set[Job]]] = {}
        for config, job in (left for cell in cells for left in self.remaining(cell)):
            remaining.setdefault(str(config.experiment()), (config, set()))[1].add(job)
        count, seconds = 0, 0.0
        for config, jobs in sorted(remaining.values(), key=lambda left: left[0].data.dataset):
            brief = NamedData(config.updated(epochs=_TIMED_EPOCHS), self.loader)
            (timed,) = Runner(brief, progress=False).run([min(jobs)])
            count += len(jobs)
            seconds += len(jobs) * timed.seconds_per_epoch * config.training.epochs
        return count, seconds

    def remaining(self, cell: Cell) -> list[tuple[RunConfig, Job]]:
        """The cell's unfinished jobs, if the setting that leads so far wins."""
        plan = self._search(cell)
        finished = [list(filter(None, map(runner.finished, jobs))) for runner, jobs in plan]
        leader = self._runner(_best_setting(cell, finished)[1])
        plan.append((leader, leader.source.jobs()))
        return [
            (runner.config, job)
            for runner, jobs in plan
            for job in jobs
            if not runner.finished(job)
        ]

    def _runner(self, config: RunConfig) -> Runner:
        return Runner(NamedData(config, self.loader), self.folder)

    def _search(self, cell: Cell) -> list[tuple[Runner, list[Job]]]:
        """For each setting, the jobs that judge it."""
        runners = [self._runner(config) for _, config in cell.candidates]
        return [(runner, runner.source.jobs()[: cell.search_runs]) for runner in runners]


def _best_setting(cell: Cell, records: list[list[Record]]) -> tuple[dict[str, Any], RunConfig]:
    merits = [fmean(each.merit for each in found) if found else -float("inf") for found in records]
    return cell.candidates[merits.index(max(merits))]
