"""What learning labels and learning links from a user's tables have in common."""

from collections.abc import Iterable
from copy import deepcopy
from pathlib import Path
from typing import Any

from dgl_deepgcn.config import RunConfig
from dgl_deepgcn.data import Dataset
from dgl_deepgcn.data.checksum import checksum
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import note_to_stderr
from dgl_deepgcn.runs.estimator import Estimator
from dgl_deepgcn.runs.source import Source
from dgl_deepgcn.tables.reading import TableLike
from dgl_deepgcn.tables.table import listed
from dgl_deepgcn.tasks import Task, as_task


class TableSource(Source):
    """The tables are read when they are first needed. `estimators` are the user's own."""

    def __init__(
        self,
        config: RunConfig,
        nodes: TableLike | None,
        edges: TableLike | None,
        task: Task | None,
        estimators: Iterable[Estimator],
        progress: bool,
    ) -> None:
        super().__init__(config)
        self.nodes, self.edges, self.estimators = nodes, edges, list(estimators)
        self.files = [table for table in (nodes, edges) if isinstance(table, str | Path)]
        self.task = task or (as_task(config.data.task) if config.data.task else None)
        self.has_model = "model" in config.model.model_fields_set
        self._say = note_to_stderr(progress)

    def _with_own(self, ours: list[Estimator]) -> list[Estimator]:
        """Our candidates, and then copies of the user's."""
        own = deepcopy(self.estimators)
        for estimator in own:
            estimator.name = estimator.name or type(estimator).__name__
        names = [estimator.name for estimator in ours + own]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise InputError(f"Two candidates are named {listed(repeated)}. Set name= on yours.")
        return ours + own

    def _fingerprint_of(self, dataset: Dataset, *checksums: int) -> dict[str, Any]:
        """`checksums` are of what the dataset does not hold."""
        own = [dataset.fitted_task, *self.estimators]
        return {
            "data": [checksum(dataset), *checksums],
            "own": [each.model_dump(mode="json") for each in own],
        }

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            self._say(text)
