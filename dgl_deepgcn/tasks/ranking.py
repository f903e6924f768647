"""Yes-or-no labels that are scored by the order of the predictions alone."""

import math
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.tasks.base import Task
from dgl_deepgcn.tasks.metrics import Metric, Ranking
from dgl_deepgcn.tasks.multi_label import MultiLabel


def average_precision(scores: Tensor, labels: Tensor) -> float:
    """The mean, over the examples labelled 1, of the precision among those that score as high."""
    known = ~labels.isnan()
    if not 0 < (labels == 1).sum() < known.sum():
        return math.nan
    return Ranking.of(scores[known], labels[known] == 1).average_precision()


def _mean_average_precision(predictions: Tensor, labels: Tensor) -> float:
    means = list(map(average_precision, predictions.T.cpu(), labels.T.cpu()))
    return float(torch.tensor(means, dtype=torch.float64).nanmean())


class RankedLabels(MultiLabel):
    """`MultiLabel` for rare labels, such as the outcomes of assays, where no threshold matters.

    Example:
        >>> labels = torch.tensor([[1.0], [0.0], [torch.nan], [1.0]])
        >>> RankedLabels(metric="ap").score(torch.tensor([[0.9], [0.8], [0.7], [0.1]]), labels)
        0.833...
    """

    metrics: ClassVar[dict[str, Metric]] = {
        "roc-auc": MultiLabel.metrics["roc-auc"],
        "ap": Metric("average precision", _mean_average_precision),
    }

    def columns(self, predictions: Tensor) -> dict[str, np.ndarray]:
        """A single label reads as the classes 0 and 1."""
        if len(self.names) > 1:
            return super().columns(predictions)
        probability = predictions[:, 0].numpy()
        return {"prediction": (probability > 0.5).astype(int), "probability_1": probability}

    def all_scores(self, predictions: Tensor, labels: Tensor) -> dict[str, Any]:
        return Task.all_scores(self, predictions, labels)
