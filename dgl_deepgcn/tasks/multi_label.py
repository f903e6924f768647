"""Several yes-or-no labels a node."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dgl_deepgcn.tasks.base import Grouping, Task, as_columns, powers_of
from dgl_deepgcn.tasks.classification import probability_columns
from dgl_deepgcn.tasks.metrics import Counts, Metric, roc_auc


def _counts(predictions: Tensor, labels: Tensor) -> Counts:
    return Counts.of((predictions > 0.5) & ~labels.isnan(), labels == 1)


def _accuracy(predictions: Tensor, labels: Tensor) -> float:
    return int(((predictions > 0.5) == labels).sum()) / int((~labels.isnan()).sum())


def _mean_roc_auc(predictions: Tensor, labels: Tensor) -> float:
    areas = list(map(roc_auc, predictions.T.cpu(), labels.T.cpu()))
    return float(torch.tensor(areas, dtype=torch.float64).nanmean())


class MultiLabel(Task):
    """Labels (nodes, labels) are 0 or 1. Each has a logit and a binary cross-entropy of its own.

    Example:
        >>> task = MultiLabel(names=["news", "sport"])
        >>> task.columns(task.predict(torch.tensor([[2.0, 1.0]])))["prediction"].tolist()
        ['news sport']
    """

    kind: ClassVar[str] = "multi-label"
    rule: ClassVar[str] = "with several labels a node, each is 0 or 1"
    nouns: ClassVar[tuple[str, str]] = "label", "labels"
    guess_name: ClassVar[str] = "majority class"
    objective: ClassVar[str] = "binary"
    metrics: ClassVar[dict[str, Metric]] = {
        "micro-f1": Metric("micro-F1", lambda *pair: _counts(*pair).micro_f1()),
        "macro-f1": Metric("macro-F1", lambda *pair: _counts(*pair).macro_f1()),
        "roc-auc": Metric("ROC-AUC", _mean_roc_auc),
        "accuracy": Metric("accuracy", _accuracy),
    }

    separator: str = " "
    """Stands between a node's predicted labels."""
    boosts: list[float] | None = None
    """Factors on each label's odds, which favour rare labels under macro-F1."""

    @staticmethod
    def prepare(labels: Tensor) -> Tensor:
        return as_columns(labels).float()

    @staticmethod
    def allows(labels: Tensor) -> Tensor:
        return (labels == 0) | (labels == 1)

    @staticmethod
    def strata(labels: Tensor) -> Tensor:
        """Each node's rarest label."""
        return torch.where(labels == 1, labels.nansum(0), torch.inf).argmin(1)

    def groupings(self, labels: Tensor) -> list[Grouping]:
        columns = zip(labels.double().numpy().T, self.names, strict=True)
        return [Grouping(column, [f"not {name}", name]) for column, name in columns]

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        targets = targets.to(outputs)
        known = (~targets.isnan()).to(outputs)
        return functional.binary_cross_entropy_with_logits(outputs, targets.nan_to_num(), known)

    def disagreement(self, passes: list[Tensor], temperature: float, confidence: float) -> Tensor:
        """The cross-entropy against the passes' sharpened mean, where that is sure enough."""
        logits = torch.stack(passes)
        mean = logits.detach().sigmoid().mean(0).expand_as(logits)
        sharp = (mean.logit() / temperature).sigmoid()
        sure = (torch.maximum(mean, 1 - mean) >= confidence).to(mean)
        return functional.binary_cross_entropy_with_logits(logits, sharp, sure)

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def as_labels(self, predictions: Tensor) -> Tensor:
        return (predictions > 0.5).float()

    def columns(self, predictions: Tensor) -> dict[str, np.ndarray]:
        names = np.array(self.names, object)
        chosen = [self.separator.join(names[row]) for row in predictions.numpy() > 0.5]
        probabilities = probability_columns(self.names, predictions)
        return {"prediction": np.array(chosen, object), **probabilities}

    def all_scores(self, predictions: Tensor, labels: Tensor) -> dict[str, Any]:
        """With each label's recall and precision."""
        classes = _counts(predictions, labels).by_class(self.names)
        return {**super().all_scores(predictions, labels), "classes": classes}

    def adjustments(self, predictions: Tensor, labels: Tensor, guess: Tensor) -> list["MultiLabel"]:
        if self.metric != "macro-f1":
            return [self]
        rarity = 1 / guess.double().clamp(1e-6, 1 - 1e-6) - 1
        return [self.model_copy(update={"boosts": boosts}) for boosts in powers_of(rarity)]

    def adjust(self, predictions: Tensor) -> Tensor:
        if self.boosts is None:
            return predictions
        boosted = predictions * torch.tensor(self.boosts)
        return boosted / (boosted + 1 - predictions)
