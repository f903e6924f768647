"""What training reports."""

from dataclasses import dataclass, field

from torch import Tensor


@dataclass(frozen=True)
class Epoch:
    """One epoch, counted from 1. The validation figures are None if the dataset has no validation nodes."""

    number: int
    train_loss: float
    valid_loss: float | None
    valid_score: float | None
    seconds: float = field(compare=False)


@dataclass(frozen=True)
class Result:
    """A finished run. Scores, from 0 to 1, are those of the restored best weights; None where a part is empty."""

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
    logits: Tensor = field(repr=False)  # (nodes, classes), on the host
