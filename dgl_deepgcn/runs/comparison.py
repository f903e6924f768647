"""Whether one model scores better than another on the same nodes, by more than chance."""

import math
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.tasks import Metric

Verdict = Literal["helps", "does not help", "cannot tell"]
_SURE = 2.0  # standard errors
_WORTH_HAVING = 0.02  # the gain that "does not help" rules out
_RESAMPLES, _SHUFFLES = 200, 20
_MOST_ENTRIES, _FEWEST_NODES = 100_000, 1000  # of the predictions in one resample


class Gain(NamedTuple):
    size: float
    margin: float
    unit: float  # 1 for a score that rises to 1, and for an error the rival's

    @property
    def verdict(self) -> Verdict:
        if self.size > self.margin:
            return "helps"
        is_small = self.size + self.margin < _WORTH_HAVING * self.unit
        return "does not help" if is_small else "cannot tell"


class Answers(NamedTuple):
    """A model's predictions, and the metric with that model's threshold."""

    predictions: Tensor
    metric: Metric


class Bootstrap:
    """A paired bootstrap. Of many nodes it draws fewer, and scales the spread down."""

    def __init__(self, labels: Tensor, width: int) -> None:
        self.labels = labels
        size = min(len(labels), max(_FEWEST_NODES, _MOST_ENTRIES // width))
        self._random = torch.Generator().manual_seed(0)
        self._draws = torch.randint(len(labels), (_RESAMPLES, size), generator=self._random)

    def gain(self, first: Answers, second: Answers) -> Gain:
        """By how much `first` is better than `second`."""
        differences = self._resampled(first) - self._resampled(second)
        rival = second.metric.compute(second.predictions, self.labels)
        return self._gain(first, rival, differences)

    def gain_over_chance(self, answers: Answers) -> Gain:
        """Over the same predictions dealt out at random, which under F1 beat the majority class."""
        predictions, metric = answers
        orders = (
            torch.randperm(len(self.labels), generator=self._random) for _ in range(_SHUFFLES)
        )
        chance = np.mean([metric.compute(predictions[order], self.labels) for order in orders])
        return self._gain(answers, float(chance), self._resampled(answers))

    def _gain(self, answers: Answers, rival: float, resampled: np.ndarray) -> Gain:
        predictions, metric = answers
        nodes, unit = len(self.labels), 1.0 if metric.higher_is_better else rival
        size = metric.merit(metric.compute(predictions, self.labels) - rival)
        defined = resampled[~np.isnan(resampled)]
        error = (
            defined.std() * math.sqrt(self._draws.shape[1] / nodes) if len(defined) else math.inf
        )
        one_node = unit / nodes  # a few nodes on which two models agree prove little
        return Gain(size, _SURE * math.hypot(error, one_node), unit)

    def _resampled(self, answers: Answers) -> np.ndarray:
        predictions, compute = answers.predictions, answers.metric.compute
        return np.array([compute(predictions[draw], self.labels[draw]) for draw in self._draws])
