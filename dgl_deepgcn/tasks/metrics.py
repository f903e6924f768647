"""Scores of predictions against labels, for training, selection and reports alike."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Metric(NamedTuple):
    """A score, and how to read it.

    Args:
        title: What reports call it.
        compute: From predictions and labels to the score, or NaN where there is none.
        higher_is_better: False for an error.
        is_share: Whether it lies from 0 to 1, and is printed in %.
        reads: Fields of the task that `compute` also takes, by name.

    Example:
        >>> worst = Metric("worst miss", lambda p, y: float((p - y).abs().max()), False, False)
        >>> worst.compute(torch.tensor([1.0, 5.0]), torch.tensor([2.0, 2.0]))
        3.0
    """

    title: str
    compute: Callable[..., float]
    higher_is_better: bool = True
    is_share: bool = True
    reads: tuple[str, ...] = ()

    def merit(self, score: float) -> float:
        """The score, with its sign turned if that makes higher better."""
        return score if self.higher_is_better else -score


class Counts(NamedTuple):
    """For each class: the examples that have it, that are said to, and that are both."""

    actual: Tensor
    predicted: Tensor
    hits: Tensor

    @staticmethod
    def of(predicted: Tensor, actual: Tensor) -> "Counts":
        """From two boolean matrices (examples, classes)."""
        return Counts(actual.sum(0), predicted.sum(0), (predicted & actual).sum(0))

    def micro_f1(self) -> float:
        return 2 * int(self.hits.sum()) / max(1, int(self.predicted.sum() + self.actual.sum()))

    def macro_f1(self) -> float:
        """Over the classes that occur or are predicted."""
        both = (self.predicted + self.actual).cpu().double()
        return float((2 * self.hits.cpu() / both).nanmean().nan_to_num())

    def by_class(self, names: list[str]) -> dict[str, dict[str, float | None]]:
        columns = zip(names, *(counts.tolist() for counts in self), strict=False)
        return {
            name: {
                "nodes": actual,
                "recall": hits / actual if actual else None,
                "precision": hits / predicted if predicted else None,
            }
            for name, actual, predicted, hits in columns
        }


def roc_auc(scores: Tensor, labels: Tensor) -> float:
    """The chance that an example labelled 1 scores above one labelled 0. A tie counts half."""
    positives, negatives = scores[labels == 1], scores[labels == 0].sort().values
    if not len(positives) or not len(negatives):
        return math.nan
    below = torch.searchsorted(negatives, positives)
    not_above = torch.searchsorted(negatives, positives, right=True)
    return int((below + not_above).sum()) / (2 * len(positives) * len(negatives))


class Ranking(NamedTuple):
    """For each distinct score, from the highest: the examples that reach it, and the true ones."""

    scores: Tensor
    flagged: Tensor
    hits: Tensor

    @staticmethod
    def of(scores: Tensor, is_true: Tensor) -> "Ranking":
        ordered, order = scores.sort(descending=True)
        distinct, counts = ordered.unique_consecutive(return_counts=True)
        flagged = counts.cumsum(0)
        hits = is_true[order].cumsum(0)[flagged - 1]
        return Ranking(distinct.cpu(), flagged.cpu().double(), hits.cpu().double())

    @property
    def precision(self) -> Tensor:
        return self.hits / self.flagged

    @property
    def recall(self) -> Tensor:
        return self.hits / self.hits[-1]

    def average_precision(self) -> float:
        """The mean precision at the true examples. NaN if there are none."""
        return float(self.precision @ self.recall.diff(prepend=self.hits.new_zeros(1)))

    def precision_at(self, k: int | None) -> float:
        """Among the top `k`, by default as many as are true. Ties share the last places."""
        count = min(k or int(self.hits[-1]), int(self.flagged[-1]))
        hits = np.interp(count, [0, *self.flagged.tolist()], [0, *self.hits.tolist()])
        return float(hits) / count if count else math.nan


# These take matrices (examples, quantities), skip NaN labels, and average over the quantities.


def rmse(predictions: Tensor, labels: Tensor) -> float:
    return float((predictions - labels).square().nanmean(0).sqrt().nanmean())


def mae(predictions: Tensor, labels: Tensor) -> float:
    return float((predictions - labels).abs().nanmean(0).nanmean())


def r2(predictions: Tensor, labels: Tensor) -> float:
    """1 − squared error / variance. Labels that do not vary score 0."""
    error = (predictions - labels).square().nanmean(0)
    variance = (labels - labels.nanmean(0)).square().nanmean(0)
    return float(torch.where(variance == 0, 0, 1 - error / variance).nanmean())
