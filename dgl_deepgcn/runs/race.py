"""How long each of a job's candidates may train: by the others' results, and by the clock."""

import time
from collections.abc import Callable, Sequence

import torch

from dgl_deepgcn.data import Dataset
from dgl_deepgcn.runs.estimator import Estimator
from dgl_deepgcn.runs.network import Network
from dgl_deepgcn.runs.selection import Selection
from dgl_deepgcn.runs.trees import Trees
from dgl_deepgcn.training import Epoch

# At these epochs a network ends if its validation loss and its error both exceed the best
# network's by these shares.
_HURDLES = {25: 3.0, 50: 1.0, 75: 0.6, 100: 0.35, 150: 0.2, 200: 0.1, 300: 0.03}
_WORTH_RACING = 0.02  # seconds an epoch, on one core
# Seconds on one core of an AMD EPYC: for a row, a layer and 64 columns, and for a stored feature.
_EDGE, _NODE, _ENTRY = 1.2e-8, 6e-7, 3e-8
_USUAL_EPOCHS, _TREES_EPOCHS = 120, 60  # the latter counted in epochs of a 2-layer network


def epoch_seconds(estimator: Estimator, dataset: Dataset) -> float:
    """Rough, and from the sizes alone, so that it is the same on every machine."""
    feat, layers, width = dataset.feat, 2, 1.0
    if isinstance(estimator, Network):
        layers, width = estimator.model.layers or 2, (estimator.model.hidden or 64) / 64
    entries = len(feat.values()) if feat.is_sparse else feat.numel() / 8
    edges = len(dataset.matrix().edges)
    return layers * width * (_EDGE * edges + _NODE * dataset.num_nodes) + _ENTRY * entries


def expected_seconds(estimator: Estimator, dataset: Dataset) -> float:
    epochs = _TREES_EPOCHS
    if isinstance(estimator, Network):
        epochs = min(_USUAL_EPOCHS, estimator.training.epochs)
    return epochs * epoch_seconds(estimator, dataset) / torch.get_num_threads() ** 0.7


class Race:
    """Says of each candidate whether it starts, and when it stops.

    Args:
        follows: For a candidate's name, the one that must lead for it to be tried.
        minutes: For all candidates together.
    """

    def __init__(
        self,
        selection: Selection,
        candidates: Sequence[Estimator],
        follows: dict[str, str],
        minutes: float | None,
    ) -> None:
        self.selection, self.follows, self.waiting = selection, follows, list(candidates)
        self.end = None if minutes is None else time.monotonic() + 60 * minutes
        if minutes is not None:  # they learn most in the least time
            self.waiting.sort(key=lambda estimator: not isinstance(estimator, Trees))

    def forecast(self) -> float:
        """The seconds that the candidates which are sure to be tried may take."""
        sure = [each for each in self.waiting if each.name not in self.follows]
        return sum(expected_seconds(each, self.selection.dataset) for each in sure)

    def is_over(self) -> bool:
        return self.end is not None and time.monotonic() >= self.end

    def starts(self, estimator: Estimator) -> bool:
        """Ask for each that is `waiting`, in order. One that can be chosen always starts."""
        self.waiting = [each for each in self.waiting if each is not estimator]
        if not self.selection.eligible:
            return True
        leader = self.follows.get(estimator.name)
        return not self.is_over() and (leader is None or self.selection.leads(leader))

    def stop(self, estimator: Estimator) -> Callable[[Epoch], bool] | None:
        """What ends the training of the candidate that has just started."""
        rival, end = self._rival(estimator), self._end_of(estimator)
        if rival is None and end is None:
            return None

        def stop(epoch: Epoch) -> bool:
            is_late = end is not None and time.monotonic() >= end
            return is_late or (rival is not None and self._is_behind(epoch, rival))

        return stop

    def _end_of(self, estimator: Estimator) -> float | None:
        """It may take twice its share of the time that is left, and the first one all."""
        if self.end is None or not self.selection.fitted:
            return self.end
        own, now = expected_seconds(estimator, self.selection.dataset), time.monotonic()
        return now + (self.end - now) * min(1, 2 * own / (own + self.forecast() + 1e-9))

    def _rival(self, estimator: Estimator) -> Epoch | None:
        """The best epoch of any network so far, if this one is worth stopping early."""
        selection = self.selection
        is_ours = isinstance(estimator, Network) and selection.most_members > 1
        if not is_ours or epoch_seconds(estimator, selection.dataset) < _WORTH_RACING:
            return None
        logs = [fitted.log for fitted in selection.fitted.values() if fitted.log.best_epoch]
        bests = [log.history[log.best_epoch - 1] for log in logs]
        return min(bests, key=lambda epoch: epoch.valid_loss or 0, default=None)

    def _is_behind(self, epoch: Epoch, rival: Epoch) -> bool:
        if (margin := _HURDLES.get(epoch.number)) is None:
            return False
        metric = self.selection.task.main_metric
        own, best = (
            1 - score if metric.higher_is_better else score
            for score in (epoch.valid_score or 0, rival.valid_score or 0)
        )
        loses = (epoch.valid_loss or 0) > (1 + margin) * (rival.valid_loss or 0)
        return loses and own > (1 + margin) * best
