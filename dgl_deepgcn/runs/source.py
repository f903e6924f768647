"""Where a run's data comes from. Only a source knows whether it is a named dataset or tables."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from dgl_deepgcn.config import RunConfig
from dgl_deepgcn.data import Dataset
from dgl_deepgcn.runs.card import Card
from dgl_deepgcn.runs.estimator import Estimator
from dgl_deepgcn.runs.evaluation import Evaluation
from dgl_deepgcn.runs.folder import RESULTS
from dgl_deepgcn.runs.links import LinkEvaluation, LinkSelection
from dgl_deepgcn.runs.records import Job
from dgl_deepgcn.runs.selection import Selection
from dgl_deepgcn.tables.lazy import LazyTable

if TYPE_CHECKING:
    import pandas as pd


class Source(ABC):
    """A config's data, its candidates, and the form of its predictions.

    Attributes:
        results: The names of the files that a run writes from it.
        files: Those that it reads, which a run must not replace.
        notes: What it has said about the data.
    """

    results: tuple[str, ...] = RESULTS

    def __init__(self, config: RunConfig) -> None:
        self.config = config
        self.files: list[str | Path] = []
        self.notes: list[str] = []

    def jobs(self) -> list[Job]:
        """Each seed on each split."""
        seeds = range(self.config.selection.seeds)
        return [Job(split, seed) for seed in seeds for split in self.splits()]

    @abstractmethod
    def splits(self) -> list[str]:
        """Their names."""

    @abstractmethod
    def dataset(self, split: str) -> Dataset:
        """What the candidates are fitted on."""

    def labels(self, split: str) -> Tensor:
        """By node, with the test nodes'."""
        return self.dataset(split).labels

    @abstractmethod
    def fingerprint(self) -> dict[str, Any]:
        """What decides the result, and could change under the same config."""

    def reads_more(self) -> bool:
        """Whether it reads what version 0.1 passed over, so that no checksum of that can match."""
        return False

    def identity(self) -> dict[str, Any]:
        """What must be equal for one run to go on from another's work."""
        return {**self.config.identity(), **self.fingerprint()}

    @abstractmethod
    def candidates(self) -> list[Estimator]:
        """New ones, in the order to try them."""

    def rescored(self, estimator: Estimator, predictions: Tensor) -> Tensor:
        """Its predictions, where the saved model would read other features than training did."""
        return predictions

    def follows(self) -> dict[str, str]:
        """For each candidate that is only tried if another leads, the name of that one."""
        return {}

    def selection(self, split: str) -> Selection:
        """With no candidate fitted yet."""
        return Selection(self.dataset(split), most_members=1, baselines=())

    def evaluation(self, selection: Selection, split: str) -> Evaluation:
        """Of a finished selection."""
        kind = LinkEvaluation if isinstance(selection, LinkSelection) else Evaluation
        return kind(selection, self.labels(split))

    def details(self, evaluation: Evaluation) -> dict[str, Any]:
        """For the summary."""
        return evaluation.details(has_columns=True)

    @abstractmethod
    def card(self, evaluation: Evaluation, job: Job) -> Card:
        """The chosen model, with all that it needs to predict later."""

    @abstractmethod
    def predictions(self, evaluation: Evaluation) -> "pd.DataFrame | LazyTable":
        """The chosen model's, as predictions.csv holds them."""

    def save(self, folder: Path) -> None:
        """Write those of the `results` that only this source has."""
        return None
