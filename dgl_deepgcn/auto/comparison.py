"""Whether one model scores higher than another on the same nodes, by more than chance."""

from typing import Literal, NamedTuple

import numpy as np
import scipy.sparse as sp

Verdict = Literal["helps", "does not help", "cannot tell"]
_SURE = 2.0  # standard errors
_WORTH_HAVING = 0.02  # the gain that "does not help" rules out
_MOST_GROUPS, _RESAMPLES = 200, 500


class Gain(NamedTuple):
    size: float
    margin: float

    @property
    def verdict(self) -> Verdict:
        if self.size > self.margin:
            return "helps"
        return "does not help" if self.size + self.margin < _WORTH_HAVING else "cannot tell"


class Bootstrap:
    """A paired bootstrap of `metric` over the nodes, drawn in groups if they are many."""

    def __init__(self, labels: np.ndarray, classes: int, metric: str) -> None:
        self.labels, self.metric = labels, metric
        self.actual = labels == 1 if labels.ndim == 2 else labels[:, None] == np.arange(classes)
        self.known = ~np.isnan(labels) if labels.ndim == 2 else np.ones_like(self.actual)
        nodes, random = len(labels), np.random.RandomState(0)
        groups = min(nodes, _MOST_GROUPS)
        self._members = sp.csr_matrix(
            (np.ones(nodes), (random.permutation(nodes) % groups, np.arange(nodes)))
        )
        draws = random.multinomial(groups, np.full(groups, 1 / groups), _RESAMPLES)
        self._draws = np.vstack([np.ones(groups), draws])  # first the nodes as they are

    def gain(self, first: np.ndarray, second: np.ndarray) -> Gain:
        """By how much the probabilities `first` score above `second`."""
        return self._gain(self._scores(first) - self._scores(second))

    def gain_over_chance(self, probabilities: np.ndarray) -> Gain:
        """Over the same predictions dealt out at random, which under F1 beat the majority class."""
        return self._gain(self._scores(probabilities) - self._scores(probabilities, shuffled=True))

    def _gain(self, differences: np.ndarray) -> Gain:
        one_node = 1 / len(self.labels)  # a few nodes on which two models agree prove little
        return Gain(float(differences[0]), _SURE * float(np.hypot(differences[1:].std(), one_node)))

    def _total(self, flags: np.ndarray) -> np.ndarray:
        """(resamples, classes) from (nodes, classes)."""
        return self._draws @ (self._members @ sp.csr_matrix(flags)).toarray()

    def _scores(self, probabilities: np.ndarray, shuffled: bool = False) -> np.ndarray:
        if self.labels.ndim == 2:
            chosen = (probabilities > 0.5) & self.known
        else:
            chosen = probabilities.argmax(1)[:, None] == np.arange(self.actual.shape[1])
        predicted, actual, known = map(self._total, (chosen, self.actual, self.known))
        hits = predicted * actual / known.clip(1) if shuffled else self._total(chosen & self.actual)
        if self.metric == "accuracy":
            return hits.sum(1) / known[:, 0]
        both = predicted + actual
        if self.metric == "micro-f1":
            return 2 * hits.sum(1) / both.sum(1).clip(1)
        return (2 * hits / both.clip(1)).sum(1) / (both > 0).sum(1).clip(1)
