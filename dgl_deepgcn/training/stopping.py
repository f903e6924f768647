"""Early stopping."""

import math

import torch
from torch import nn


class EarlyStopping:
    """Keeps a copy of the best weights, and says when `patience` epochs have not bettered them."""

    def __init__(self, model: nn.Module, patience: int) -> None:
        self.patience = patience
        self.best, self.best_epoch = math.inf, 0
        self._live = [tensor.detach() for tensor in (*model.parameters(), *model.buffers())]
        self.saved = [tensor.clone() for tensor in self._live]

    def update(self, epoch: int, badness: float) -> bool:
        """Note an epoch's result, lower being better. Returns whether to stop."""
        if badness < self.best:
            self.best, self.best_epoch = badness, epoch
            if self._live:
                torch._foreach_copy_(self.saved, self._live)
        return epoch - self.best_epoch >= self.patience

    def restore(self) -> None:
        for saved, live in zip(self.saved, self._live, strict=True):
            live.copy_(saved)
