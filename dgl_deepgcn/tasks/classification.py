"""One class a node."""

import math
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.tasks.base import Grouping, Task, powers_of
from dgl_deepgcn.tasks.metrics import Counts, Metric, roc_auc

_MOST_CLASSES = 2**24  # float32 holds no larger label exactly
_COLLAPSED = 0.95  # the share of the nodes in one predicted class that is reported


def _one_hot(classes: Tensor, width: int) -> Tensor:
    """A class outside the range, such as one that training never saw, has no column."""
    return classes[:, None] == torch.arange(width, device=classes.device)


def _counts(predictions: Tensor, labels: Tensor) -> Counts:
    width = predictions.shape[1]
    return Counts.of(_one_hot(predictions.argmax(1), width), _one_hot(labels, width))


def _accuracy(predictions: Tensor, labels: Tensor) -> float:
    return int((predictions.argmax(1) == labels).sum()) / len(labels)


def _roc_auc(predictions: Tensor, labels: Tensor) -> float:
    if predictions.shape[1] != 2:
        return math.nan
    return roc_auc(predictions[:, 1] - predictions[:, 0], labels)


class Classification(Task):
    """Labels (nodes,) are classes from 0. Outputs are logits, and the loss is the cross-entropy.

    Example:
        >>> task = Classification(names=["ham", "spam"])
        >>> predictions = task.predict(torch.tensor([[2.0, 0.0], [0.0, 1.0]]))
        >>> task.columns(predictions)["prediction"].tolist()
        ['ham', 'spam']
        >>> task.score(predictions, torch.tensor([0, 0]))
        0.5
    """

    kind: ClassVar[str] = "classification"
    rule: ClassVar[str] = "classes are 0, 1, 2, ..."
    nouns: ClassVar[tuple[str, str]] = "class", "classes"
    guess_name: ClassVar[str] = "majority class"
    metrics: ClassVar[dict[str, Metric]] = {
        "accuracy": Metric("accuracy", _accuracy),
        "macro-f1": Metric("macro-F1", lambda *pair: _counts(*pair).macro_f1()),
        "roc-auc": Metric("ROC-AUC", _roc_auc),
    }

    boosts: list[float] | None = None
    """Factors on each class's odds, which favour rare classes under macro-F1."""

    @staticmethod
    def prepare(labels: Tensor) -> Tensor:
        if labels.shape[1:].numel() != 1:
            raise InputError(
                f"Classification takes one label a node, not {labels.shape[1]}. "
                "The tasks multi-label and regression take several."
            )
        return (labels.float() if labels.isnan().any() else labels.long()).flatten()

    @staticmethod
    def allows(labels: Tensor) -> Tensor:
        return (labels >= 0) & (labels < _MOST_CLASSES) & (labels == labels.round())

    @staticmethod
    def strata(labels: Tensor) -> Tensor:
        return labels

    @staticmethod
    def count_names(labels: Tensor) -> int:
        return int(labels.max()) + 1

    def groupings(self, labels: Tensor) -> list[Grouping]:
        return [Grouping(labels.double().numpy(), self.names)]

    def targets(self, labels: Tensor) -> Tensor:
        return labels.nan_to_num(-1).long()

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, targets)

    def check_width(self, width: int) -> None:
        if width < self.num_outputs:
            raise InputError(
                f"The label {len(self.names) - 1} is out of range: the model has {width} outputs, "
                f"for the classes 0 to {width - 1}. Number the classes from 0, and set out_feats "
                "to their count. If the labels are quantities, pass task='regression'."
            )

    def disagreement(self, passes: list[Tensor], temperature: float, confidence: float) -> Tensor:
        """The cross-entropy against the passes' sharpened mean, where that is sure enough."""
        # Classes come before nodes, as torch is slow along a short last axis.
        logs = torch.stack([logits.T for logits in passes]).log_softmax(1)
        mean = logs.detach().exp().mean(0)
        sharp = (mean.log() / temperature).softmax(0) * (mean.amax(0) >= confidence)
        return -(logs * sharp).mean() * len(sharp)

    def warning(self, outputs: Tensor, training_labels: Tensor) -> str | None:
        """Say so if nearly every node gets one class, unless the labels are as one-sided."""
        counts = self._ranking(outputs).argmax(1).bincount()
        share, favourite = int(counts.max()) / len(outputs), int(counts.argmax())
        errors_by_guessing = float((training_labels != favourite).float().mean())
        if share < _COLLAPSED or 1 - share >= errors_by_guessing / 4:
            return None
        return (
            f"The model predicts class {self._name(favourite)} for {share:.0%} of the nodes, so it "
            "has learned next to nothing. Try fewer layers, less dropout or weight decay, or a "
            "model with skips such as gcnii."
        )

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def predict_from_votes(self, votes: Tensor) -> Tensor:
        return functional.normalize(votes + 1e-30, p=1, eps=0)

    def as_predictions(self, labels: Tensor) -> Tensor:
        return _one_hot(labels, len(self.names)).float()

    def as_labels(self, predictions: Tensor) -> Tensor:
        return predictions.argmax(1)

    def columns(self, predictions: Tensor) -> dict[str, np.ndarray]:
        chosen = np.array(self.names, object)[predictions.argmax(1).numpy()]
        return {"prediction": chosen, **probability_columns(self.names, predictions)}

    def score_outputs(self, outputs: Tensor, labels: Tensor) -> float:
        return self.score(self._ranking(outputs), labels)

    def all_scores(self, predictions: Tensor, labels: Tensor) -> dict[str, Any]:
        """With each class's recall and precision."""
        classes = _counts(predictions, labels).by_class(self.names)
        return {**super().all_scores(predictions, labels), "classes": classes}

    def adjustments(
        self, predictions: Tensor, labels: Tensor, guess: Tensor
    ) -> list["Classification"]:
        if self.metric != "macro-f1":
            return [self]
        rarity = guess.max() / guess.clamp(min=guess[guess > 0].min())
        return [self.model_copy(update={"boosts": boosts}) for boosts in powers_of(rarity)]

    def adjust(self, predictions: Tensor) -> Tensor:
        if self.boosts is None:
            return predictions
        return functional.normalize(predictions * torch.tensor(self.boosts), p=1)

    def _ranking(self, outputs: Tensor) -> Tensor:
        """Logits rank the classes as their softmax does, and keep differences that it loses."""
        kind = type(self)
        is_stock = kind.predict is Classification.predict and kind.metrics is Classification.metrics
        return outputs if is_stock else self.predict(outputs)

    def _name(self, number: int) -> str:
        """A model may have more outputs than there are classes."""
        name = self.names[number] if number < len(self.names) else str(number)
        return name if name.isdecimal() else repr(name)


def probability_columns(names: list[str], predictions: Tensor) -> dict[str, np.ndarray]:
    columns = zip(names, predictions.numpy().T, strict=True)
    return {f"probability_{name}": column for name, column in columns}
