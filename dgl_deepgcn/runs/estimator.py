"""The contract of anything that learns from a dataset and predicts."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import BaseModel, PrivateAttr
from torch import Tensor

from dgl_deepgcn.data import Dataset
from dgl_deepgcn.storable import Storable
from dgl_deepgcn.tasks import Task
from dgl_deepgcn.training import Epoch

_TEMPERATURES = (2 ** np.linspace(-1.5, 1.5, 13)).tolist()


class Log(BaseModel):
    """How a training went; see `Result`. The defaults suit an estimator without epochs."""

    history: list[Epoch] = []
    best_epoch: int = 0
    seconds_per_epoch: float = 0.0
    backend: str = "none"
    regime: str = "full"
    warning: str | None = None


class Estimator(Storable, ABC):
    """A candidate of a run: a network, or anything else that can fit and predict.

    A subclass declares its settings as fields, and hands what it has learned to `state`. It then
    competes on the validation nodes, may join the ensemble, and is saved with the model.

    Example:
        >>> import dgl_deepgcn as dg
        >>> class Average(Estimator):
        ...     mean: list[float] = []
        ...     def fit(self, dataset):
        ...         labels = dataset.labels[dataset.labelled("train")]
        ...         self.mean = dataset.fitted_task.guess(labels).tolist()
        ...     def predict(self, dataset):
        ...         return Tensor(self.mean).expand(dataset.num_nodes, -1)
        >>> predictions, _ = Average().fit_predict(dg.load("digits"))
        >>> predictions.shape
        torch.Size([1797, 10])
    """

    sees_own_label: ClassVar[bool] = True
    """Whether, if it reads labels, a training node's own can reach that node's prediction."""

    name: str = ""
    """What reports call it. Empty for its class's name."""
    reads_columns: bool = True
    """Whether it reads `dataset.feat`. Else it reads `dataset.structure`, or neither."""
    reads_labels: bool = False
    """Whether `predict` reads the labels of `dataset.train`. Else it is shown none."""
    _stop: Callable[[Epoch], bool] | None = PrivateAttr(default=None)

    @abstractmethod
    def fit(self, dataset: Dataset) -> None:
        """Learn from the labels of `dataset.train`. No test label is in the dataset."""

    @abstractmethod
    def predict(self, dataset: Dataset) -> Tensor:
        """Every node's predictions for `dataset.fitted_task`, on this graph or another."""

    def state(self) -> dict[str, Tensor]:
        """The tensors that it has learned."""
        return {}

    def load_state(self, state: dict[str, Tensor]) -> None:
        """Take back what `state` gave, after the fields have been restored."""

    @property
    def num_hops(self) -> int:
        """How far into the graph it looks."""
        return 1

    @property
    def reach(self) -> int | None:
        """The hops beyond which no node or label changes a prediction. None promises nothing."""
        return None

    def stop_when(self, stop: Callable[[Epoch], bool] | None) -> None:
        """A run says so when to give up, as time is up or the others are far ahead."""
        self._stop = stop

    def should_stop(self, epoch: Epoch) -> bool:
        """For `fit` to ask after each epoch."""
        return self._stop is not None and bool(self._stop(epoch))

    @property
    def num_parameters(self) -> int:
        """How many numbers it has learned."""
        return sum(tensor.numel() for tensor in self.state().values())

    def fit_predict(
        self, dataset: Dataset, progress: str = "", checkpoint: Path | None = None
    ) -> tuple[Tensor, Log]:
        """Fit, and predict each node from what its part of the split may see.

        Args:
            dataset: `fit` sees none of its test labels, and `predict` at most its training labels.
            progress: The label of a progress bar, or empty for none.
            checkpoint: A file in which to keep unfinished work, for an estimator that can resume.
        """
        known = torch.cat([dataset.train, dataset.valid])
        self.fit(dataset.with_labels_of(known).seen_by("train"))
        return self.predict_parts(dataset), Log()

    def predict_parts(self, dataset: Dataset) -> Tensor:
        """Each node's predictions, from what its part of the split may see."""
        shown = dataset.with_labels_of(dataset.train if self.reads_labels else dataset.train[:0])
        predictions = self.predict(shown).detach().clone()
        if dataset.node_time is not None:
            for part in ("valid", "test"):
                earlier = shown.seen_by(part)
                predictions[getattr(shown, part)] = self.predict(earlier)[getattr(earlier, part)]
        return predictions


class Fitted(NamedTuple):
    """An estimator after `fit_predict`."""

    estimator: Estimator
    predictions: Tensor
    log: Log


def best_temperature(task: Task, outputs: Tensor, labels: Tensor) -> float:
    """The divisor of the outputs that gives the least error, unless a user's loss decides."""
    if task.overrides("loss"):
        return 1.0
    errors = [task.errors(task.predict(outputs / t), labels).mean() for t in _TEMPERATURES]
    return _TEMPERATURES[int(np.argmin(errors))]
