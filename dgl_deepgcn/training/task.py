"""Losses and scores. `logits` always has one row for each of the labelled nodes `ids`."""

from abc import ABC, abstractmethod
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dgl_deepgcn.data import Dataset
from dgl_deepgcn.data.ogb import import_ogb
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.runtime.transfer import upload

_COLLAPSED = 0.95  # the share of nodes in one predicted class that is reported


class Task(ABC):
    def __init__(self, dataset: Dataset, usual_metric: str) -> None:
        self.labels, self.num_classes = dataset.labels, dataset.num_classes
        self.metric = dataset.metric or usual_metric
        self._evaluator = dataset.evaluator and import_ogb("ogb.nodeproppred").Evaluator(
            dataset.evaluator
        )
        self._labels_on = cache(lambda device: upload(self.labels, device))

    def labels_of(self, ids: Tensor, device: torch.device | None = None) -> Tensor:
        """Read beside `ids`, and moved to `device`."""
        return upload(self._labels_on(ids.device).index_select(0, ids), device or ids.device)

    @abstractmethod
    def loss(self, logits: Tensor, ids: Tensor) -> Tensor:
        """The mean over nodes."""

    @abstractmethod
    def score(self, logits: Tensor, ids: Tensor) -> float:
        """From 0 to 1; higher is better."""

    @abstractmethod
    def targets(self, ids: Tensor) -> Tensor:
        """The labels as rows of 0 and 1."""

    @abstractmethod
    def disagreement(self, passes: list[Tensor], temperature: float, confidence: float) -> Tensor:
        """The passes' mean cross-entropy against their sharpened mean, where that reaches `confidence`."""

    def warning(self, logits: Tensor, train: Tensor) -> str | None:
        """What is suspect about the logits of all nodes."""
        return None

    def _official(self, truth: Tensor, predicted: Tensor) -> float:
        (score,) = self._evaluator.eval(
            {"y_true": truth.cpu().numpy(), "y_pred": predicted.cpu().numpy()}
        ).values()  # type: ignore[union-attr]
        return float(score)


class Classification(Task):
    """One class a node: cross-entropy and accuracy."""

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset, "accuracy")
        self.labels = self.labels.nan_to_num(-1).long()

    def loss(self, logits: Tensor, ids: Tensor) -> Tensor:
        if logits.shape[1] < self.num_classes:
            raise InputError(
                f"The label {self.num_classes - 1} is out of range: the model has {logits.shape[1]} outputs, for the "
                f"classes 0 to {logits.shape[1] - 1}. Number the classes from 0, and set out_feats to their count."
            )
        return functional.cross_entropy(logits, self.labels_of(ids, logits.device))

    def score(self, logits: Tensor, ids: Tensor) -> float:
        predicted, truth = logits.argmax(1), self.labels_of(ids, logits.device)
        if self._evaluator:
            return self._official(truth[:, None], predicted[:, None])
        return int((predicted == truth).sum()) / len(ids)

    def targets(self, ids: Tensor) -> Tensor:
        zeros = torch.zeros(len(ids), self.num_classes, device=ids.device)
        return zeros.scatter_(1, self.labels_of(ids)[:, None], 1.0)

    def disagreement(self, passes: list[Tensor], temperature: float, confidence: float) -> Tensor:
        logs = torch.stack([logits.T for logits in passes]).log_softmax(
            1
        )  # torch is slow along a short last axis
        mean = logs.detach().exp().mean(0)
        sharp = (mean.log() / temperature).softmax(0) * (mean.amax(0) >= confidence)
        return -(logs * sharp).mean() * len(sharp)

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


class MultiLabel(Task):
    """Several labels a node: binary cross-entropy, and micro-F1 at a probability of ½ or the mean ROC-AUC."""

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset, "micro-f1")

    def loss(self, logits: Tensor, ids: Tensor) -> Tensor:
        if logits.shape[1] != self.num_classes:
            raise InputError(
                f"Each node has {self.num_classes} labels, but the model has {logits.shape[1]} outputs."
            )
        truth = self.labels_of(ids, logits.device).to(logits)
        return functional.binary_cross_entropy_with_logits(
            logits, truth.nan_to_num(), (~truth.isnan()).to(logits)
        )

    def score(self, logits: Tensor, ids: Tensor) -> float:
        truth, logits = self.labels_of(ids, logits.device), logits.float()
        if self.metric == "micro-f1":
            predicted, actual = (logits > 0) & ~truth.isnan(), truth == 1
            return 2 * int((predicted & actual).sum()) / max(1, int(predicted.sum() + actual.sum()))
        truth, logits = truth.cpu(), logits.cpu()
        scorable = (truth == 0).any(0) & (truth == 1).any(0)
        if not scorable.any():
            raise InputError(
                "ROC-AUC needs a label that some of the scored nodes have and some have not."
            )
        if self._evaluator:
            return self._official(truth, logits)
        from sklearn.metrics import roc_auc_score  # slow to import, and rarely needed

        columns = zip(truth.T[scorable], logits.T[scorable], strict=True)
        return float(
            np.mean([roc_auc_score(y[~y.isnan()], scores[~y.isnan()]) for y, scores in columns])
        )

    def targets(self, ids: Tensor) -> Tensor:
        return self.labels_of(ids).nan_to_num()

    def disagreement(self, passes: list[Tensor], temperature: float, confidence: float) -> Tensor:
        logits = torch.stack(passes)
        mean = logits.detach().sigmoid().mean(0).expand_as(logits)
        sure = (torch.maximum(mean, 1 - mean) >= confidence).to(mean)
        return functional.binary_cross_entropy_with_logits(
            logits, (mean.logit() / temperature).sigmoid(), sure
        )


def task_of(dataset: Dataset) -> Task:
    return MultiLabel(dataset) if dataset.multi_label else Classification(dataset)
