"""A whole run: every job, the best one's model and predictions, the summary, and the folder."""

import csv
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import astuple, dataclass, field, fields
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dgl_deepgcn.config import About, config_text
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import writing
from dgl_deepgcn.runs.card import write_model
from dgl_deepgcn.runs.folder import HISTORY, MODEL, PREDICTIONS, RunFolder
from dgl_deepgcn.runs.migration import is_former_work
from dgl_deepgcn.runs.predictor import Predictor
from dgl_deepgcn.runs.records import summarize
from dgl_deepgcn.runs.runner import Runner, best_of
from dgl_deepgcn.runs.source import Source
from dgl_deepgcn.training import Epoch
from dgl_deepgcn.training.world import World

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Run:
    """What `fit_tables` returns.

    Attributes:
        summary: What `--json` prints: the scores, the candidates, `findings` and `warnings`.
        predictor: The model of the best seed by validation.
    """

    summary: dict[str, Any]
    predictor: Predictor = field(repr=False)
    _predict: Callable[[], "pd.DataFrame"] = field(repr=False)

    @cached_property
    def predictions(self) -> "pd.DataFrame":
        """That model's, with a row for each row of the node table."""
        return self._predict()


def train(
    source: Source,
    about: About,
    out: str | Path | None = None,
    force: bool = False,
    progress: bool = True,
) -> Run:
    """Run every job of the source's config. Under torchrun only the first process writes.

    Args:
        about: Whose the settings are.
        out: The run's folder, if it is to be saved and resumable.
        force: Whether a finished or different run there may be replaced.
    """
    config = source.config
    with ExitStack() as held:
        folder = None if out is None else RunFolder(out, source.results, force, source.files)
        runner = Runner(source, None if folder is None else _begin(folder, source, held), progress)
        jobs = source.jobs()
        if not source.notes:  # it has not said itself what it read
            runner.note(repr(source.dataset(jobs[0].split)))
        records = runner.run(jobs, keep_best=True)
        best = runner.best(records)
        dataset = source.dataset(jobs[0].split)  # in all processes, as they map it together
        summary = {
            "dataset": dataset.name,
            "split": config.data.split or jobs[0].split,
            "task": best.task.kind,
            **summarize(records),
            **source.details(best),
            "settings": about.settings,
            "published": about.published,
            "notes": source.notes,
            "config": config.options(),
        }
        card = source.card(best, best_of(records))
        run = Run(summary, Predictor(card), lambda: source.predictions(best)[:])
        if folder is not None and runner.world.rank == 0:
            from dgl_deepgcn.tables.output import write_frame  # pandas is slow to import

            write_model(card, folder.staged / MODEL)
            _write_history(best.history, folder.staged / HISTORY)
            if escapes := write_frame(source.predictions(best), folder.staged / PREDICTIONS):
                source.notes.append(f"{folder.path / PREDICTIONS}: {escapes}")
                runner.note(source.notes[-1])
            source.save(folder.staged)
            folder.publish(config_text(config, about), summary)
    return run


def _begin(folder: RunFolder, source: Source, held: ExitStack) -> Path:
    """The first process locks the folder before any data is read. All learn where to work."""

    def begin() -> Path | InputError:
        try:
            held.enter_context(folder)
            folder.begin(source.identity(), partial(is_former_work, source))
        except InputError as error:
            return error  # for every process to raise
        return folder.work

    work = World.current().decide(begin)
    if isinstance(work, InputError):
        raise work
    return work


def _write_history(history: list[Epoch], path: Path) -> None:
    with writing(path) as temporary, temporary.open("w", newline="") as file:
        csv.writer(file).writerows([[each.name for each in fields(Epoch)], *map(astuple, history)])
