"""Yes-or-no labels that are scored by the order of the predictions alone."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor

from dgl_deepgcn.tasks.base import Task
from dgl_deepgcn.tasks.metrics import Metric
from dgl_deepgcn.tasks.multi_label import MultiLabel


def average_precision(scores: Tensor, labels: Tensor) -> float:
    """The mean, over the examples labelled 1, of the precision among those that score as high."""
    known, positives = scores[~labels.isnan()].sort().values, scores[labels == 1].sort().values
    if not 0 < len(positives) < len(known):
        return math.nan
    found = len(positives) - torch.searchsorted(positives, positives)
    return float((found.double() / (len(known) - torch.searchsorted(known, positives))).mean())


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

    def all_scores(self, predictions: Tensor, labels: Tensor) -> dict[str, Any]:
        return Task.all_scores(self, predictions, labels)
