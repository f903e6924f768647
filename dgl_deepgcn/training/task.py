"""The loss and the score."""

import torch
from torch import Tensor

from dgl_deepgcn.data import Dataset
from dgl_deepgcn.errors import InputError

_COLLAPSED = 0.95  # the share of nodes in one predicted class that is reported


class Classification:
    """One class a node: cross-entropy and accuracy."""

    metric = "accuracy"

    def __init__(self, dataset: Dataset, device: torch.device) -> None:
        self.num_classes = dataset.num_classes
        self.labels = dataset.labels.to(device)

    def check(self, logits: Tensor) -> None:
        if logits.shape[1] < self.num_classes:
            raise InputError(
                f"The label {self.num_classes - 1} is out of range: the model has {logits.shape[1]} outputs, for the "
                f"classes 0 to {logits.shape[1] - 1}. Number the classes from 0, and set out_feats to their count."
            )

    def loss(self, logits: Tensor, ids: Tensor) -> Tensor:
        """`logits` has a row for each of the nodes `ids`."""
        return torch.nn.functional.cross_entropy(logits, self.labels[ids])

    def score(self, logits: Tensor, ids: Tensor) -> float:
        return int((logits.argmax(1) == self.labels[ids]).sum()) / len(ids)

    def warning(self, logits: Tensor, train: Tensor) -> str | None:
        """Say so if nearly every node gets one class, unless the training labels are as one-sided."""
        counts = logits.argmax(1).bincount()
        share, favourite = int(counts.max()) / len(logits), int(counts.argmax())
        errors_by_guessing = float((self.labels[train] != favourite).float().mean())
        if share < _COLLAPSED or 1 - share >= errors_by_guessing / 4:
            return None
        return (
            f"The model predicts class {favourite} for {share:.0%} of the nodes, so it has learned next to nothing. "
            "Try fewer layers, less dropout or weight decay, or a model with skips such as gcnii."
        )
