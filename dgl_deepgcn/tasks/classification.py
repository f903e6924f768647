"""One class a node."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.tasks.base import Grouping, Task, powers_of
from dgl_deepgcn.tasks.metrics import Counts, Metric, Ranking, roc_auc

_MOST_CLASSES = 2**24  # float32 holds no larger label exactly
_RULE = "rare", "threshold"  # the fields that turn predictions into classes
RARE_EVENT_METRICS = "average-precision", "precision-at-k", "f1"
_BY_RANK = "roc-auc", *RARE_EVENT_METRICS  # these do not ask which class is likeliest
_COLLAPSED = 0.95  # the share of the examples in one predicted class that is reported


def _one_hot(classes: Tensor, width: int) -> Tensor:
    """A class outside the range, such as one that training never saw, has no column."""
    return classes[:, None] == torch.arange(width, device=classes.device)


def _decided(predictions: Tensor, rare: int, threshold: float | None) -> Tensor:
    if threshold is None:
        return predictions.argmax(1)
    return torch.where(predictions[:, rare] >= threshold, rare, 1 - rare)


def _counts(predictions: Tensor, labels: Tensor, **rule: Any) -> Counts:
    width = predictions.shape[1]
    return Counts.of(_one_hot(_decided(predictions, **rule), width), _one_hot(labels, width))


def _accuracy(predictions: Tensor, labels: Tensor, **rule: Any) -> float:
    return int((_decided(predictions, **rule) == labels).sum()) / len(labels)


def _macro_f1(predictions: Tensor, labels: Tensor, **rule: Any) -> float:
    return _counts(predictions, labels, **rule).macro_f1()


def _of_two_classes(compute: Callable[..., float]) -> Callable[..., float]:
    def checked(predictions: Tensor, labels: Tensor, **fields: Any) -> float:
        return compute(predictions, labels, **fields) if predictions.shape[1] == 2 else math.nan

    return checked


@_of_two_classes
def _roc_auc(predictions: Tensor, labels: Tensor) -> float:
    return roc_auc(predictions[:, 1] - predictions[:, 0], labels)


@_of_two_classes
def _f1(predictions: Tensor, labels: Tensor, rare: int, threshold: float | None) -> float:
    flagged = _decided(predictions, rare, threshold) == rare
    return Counts.of(flagged, labels == rare).micro_f1()


def _ranking(predictions: Tensor, labels: Tensor, rare: int) -> Ranking:
    lead = predictions[:, rare].double() - predictions[:, 1 - rare]
    return Ranking.of(lead, labels == rare)


@_of_two_classes
def _average_precision(predictions: Tensor, labels: Tensor, rare: int) -> float:
    return _ranking(predictions, labels, rare).average_precision()


@_of_two_classes
def _precision_at_k(predictions: Tensor, labels: Tensor, rare: int, k: int | None) -> float:
    return _ranking(predictions, labels, rare).precision_at(k)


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
    objective: ClassVar[str] = "multiclass"
    metrics: ClassVar[dict[str, Metric]] = {
        "accuracy": Metric("accuracy", _accuracy, reads=_RULE),
        "macro-f1": Metric("macro-F1", _macro_f1, reads=_RULE),
        "roc-auc": Metric("ROC-AUC", _roc_auc),
        "average-precision": Metric("average precision", _average_precision, reads=("rare",)),
        "precision-at-k": Metric("top-k precision", _precision_at_k, reads=("rare", "k")),
        "f1": Metric("F1", _f1, reads=_RULE),
    }

    boosts: list[float] | None = None
    """Factors on each class's odds, which favour rare classes under macro-F1."""
    rare: int = Field(default=1, ge=0, le=1)
    """Of two classes, the event: the one with fewer training labels."""
    threshold: float | None = None
    """The probability from which that class is predicted. None takes the likelier class."""
    k: int | None = Field(default=None, ge=1)
    """For precision-at-k. None takes as many examples as are of the rare class."""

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

    def fit(self, labels: Tensor) -> None:
        self.rare = int((labels == 1).sum() <= (labels == 0).sum())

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
        """Say so if nearly everything gets one class, unless the labels are as one-sided."""
        if self._metric_key in _BY_RANK:
            return None
        counts = self._for_scoring(outputs).argmax(1).bincount()
        share, favourite = int(counts.max()) / len(outputs), int(counts.argmax())
        errors_by_guessing = float((training_labels != favourite).float().mean())
        if share < _COLLAPSED or 1 - share >= errors_by_guessing / 4:
            return None
        return (
            f"The model predicts class {self._name(favourite)} for {share:.0%} of the cases, so it "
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
        return _decided(predictions, self.rare, self.threshold)

    def columns(self, predictions: Tensor) -> dict[str, np.ndarray]:
        chosen = np.array(self.names, object)[self.as_labels(predictions).numpy()]
        return {"prediction": chosen, **probability_columns(self.names, predictions)}

    def headline(self, prediction: Tensor) -> tuple[int, str]:
        place = int(self.as_labels(prediction[None]))
        return place, f"probability of {self.names[place]}"

    def label_columns(self, labels: Tensor) -> list[np.ndarray]:
        return [np.array([*self.names, None], object)[self.targets(labels).numpy()]]

    def score_outputs(self, outputs: Tensor, labels: Tensor) -> float:
        return self.score(self._for_scoring(outputs), labels)

    def all_scores(self, predictions: Tensor, labels: Tensor) -> dict[str, Any]:
        """With each class's recall and precision."""
        counts = _counts(predictions, labels, rare=self.rare, threshold=self.threshold)
        return {**super().all_scores(predictions, labels), "classes": counts.by_class(self.names)}

    def adjustments(
        self, predictions: Tensor, labels: Tensor, guess: Tensor
    ) -> list["Classification"]:
        if len(self.names) == 2 and self.metric in ("macro-f1", *RARE_EVENT_METRICS):
            return [self.model_copy(update={"threshold": self._best_cut(predictions, labels)})]
        if self.metric != "macro-f1":
            return [self]
        rarity = guess.max() / guess.clamp(min=guess[guess > 0].min())
        return [self.model_copy(update={"boosts": boosts}) for boosts in powers_of(rarity)]

    def adjust(self, predictions: Tensor) -> Tensor:
        if self.boosts is None:
            return predictions
        return functional.normalize(predictions * torch.tensor(self.boosts), p=1)

    def _best_cut(self, predictions: Tensor, labels: Tensor) -> float | None:
        """The threshold with the best F1, or macro-F1. It lies halfway between two examples."""
        scores, flagged, hits = Ranking.of(predictions[:, self.rare], labels == self.rare)
        events, examples = hits[-1], flagged[-1]
        merit = hits / (flagged + events)
        if self.metric == "macro-f1":
            merit += (examples - flagged - events + hits) / (2 * examples - flagged - events)
        cuts = (scores[:-1].double() + scores[1:]) / 2
        return float(cuts[merit[:-1].argmax()]) if len(cuts) and events else None

    def _for_scoring(self, outputs: Tensor) -> Tensor:
        """Logits rank the classes as their softmax does, and keep differences that it loses."""
        kind = type(self)
        is_stock = kind.predict is Classification.predict and kind.metrics is Classification.metrics
        return outputs if is_stock and self.threshold is None else self.predict(outputs)

    def _name(self, number: int) -> str:
        """A model may have more outputs than there are classes."""
        name = self.names[number] if number < len(self.names) else str(number)
        return name if name.isdecimal() else repr(name)


def probability_columns(names: list[str], predictions: Tensor) -> dict[str, np.ndarray]:
    columns = zip(names, predictions.numpy().T, strict=True)
    return {f"probability_{name}": column for name, column in columns}
