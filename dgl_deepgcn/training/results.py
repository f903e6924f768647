"""What training reports."""

from dataclasses import dataclass, field
from functools import cached_property

from torch import Tensor

from dgl_deepgcn.runtime.disk import by_rows
from dgl_deepgcn.tasks import Task


@dataclass(frozen=True)
class Epoch:
    """What a callback is told after each epoch.

    Attributes:
        number: Counted from 1.
        train_loss: The mean over the epoch's steps, with dropout.
        valid_loss: None if the dataset has no validation nodes.
        valid_score: In the task's metric, or None likewise.
        seconds: Of training and validation.
    """

    number: int
    train_loss: float
    valid_loss: float | None
    valid_score: float | None
    seconds: float = field(compare=False)


@dataclass(frozen=True)
class Result:
    """What `fit` returns. All is of the restored best weights.

    Attributes:
        metric: What the scores are, such as `"accuracy"`, from 0 to 1, or `"r2"`.
        split: The name of the dataset's split.
        valid: The validation score, or None if there are no such nodes.
        test: The test score, or None likewise.
        best_epoch: The epoch whose weights were kept.
        epochs: How many were run.
        seconds_per_epoch: Their mean time, without the first.
        backend: The kernels that ran.
        regime: How the graph was batched.
        warning: What is suspect about the predictions, if anything.
        history: Each `Epoch`.
        logits: On the host: the model's raw outputs, for each node, graph or held-out pair.
        task: Its `predict` turns the model's outputs into predictions, and in a regression its
            `interval` gives their 90% intervals.
    """

    metric: str
    split: str
    valid: float | None
    test: float | None
    best_epoch: int
    epochs: int
    seconds_per_epoch: float
    backend: str
    regime: str
    warning: str | None
    history: list[Epoch] = field(repr=False)
    logits: Tensor = field(repr=False)
    task: Task = field(repr=False)

    @cached_property
    def predictions(self) -> Tensor:
        """For each example its probabilities, or its quantities in the labels' unit."""
        return by_rows(self.task.predict, self.logits)
