"""The contract of a task."""

import math
from abc import ABC, abstractmethod
from functools import cache, partial
from itertools import takewhile
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from torch import Tensor

from dgl_deepgcn.errors import InputError, check_choice
from dgl_deepgcn.storable import Storable
from dgl_deepgcn.tasks.examples import Examples
from dgl_deepgcn.tasks.metrics import Metric
from dgl_deepgcn.third_party import import_ogb

if TYPE_CHECKING:
    from dgl_deepgcn.data import Dataset

Same = TypeVar("Same", bound="Task")
_OGB_SPELLINGS = {"rocauc": "roc-auc"}


class Grouping(NamedTuple):
    """One label column, sorted into a few named groups."""

    codes: np.ndarray  # (examples,) places in `names`; NaN where the label is unknown
    names: list[str]


class Task(Storable, ABC):
    """What is predicted, how it is learned, and how it is scored.

    Four tensors pass through a task, each with a row for each example:

    - *labels*, as the dataset holds them, with NaN where one is unknown;
    - *targets*, the labels in the form that the loss reads;
    - *outputs*, a model's raw numbers, such as logits;
    - *predictions*, in the labels' own terms: probabilities, or quantities in their unit.

    To change the loss, the outputs or the metrics, subclass `Classification`, `MultiLabel` or
    `Regression`. Fields are saved with a model.

    Example:
        >>> import dgl_deepgcn as dg
        >>> from torch.nn.functional import cross_entropy
        >>> class Smoothed(dg.tasks.Classification):
        ...     def loss(self, outputs, targets):
        ...         return cross_entropy(outputs, targets, label_smoothing=0.1)
        >>> model, data = dg.models.GCN(64, 16, 10), dg.load("digits")
        >>> dg.fit(model, data, task=Smoothed, epochs=50, progress=False).test > 0.8
        True
    """

    kind: ClassVar[str]
    """The name of the built-in task whose labels this one reads."""
    metrics: ClassVar[dict[str, Metric]]
    """By name. The first is the default, and higher is better for it."""
    rule: ClassVar[str]
    """What `allows` asks of a label, for messages."""
    nouns: ClassVar[tuple[str, str]]
    """What one of the `names` is, and what several are."""
    guess_name: ClassVar[str]
    """What reports call the answer that `guess` gives."""
    objective: ClassVar[str]
    """LightGBM's name for the loss, under which boosted trees learn the same outputs."""

    names: list[str] = []
    """Of the classes, the labels or the quantities. By default they are numbered."""
    metric: str = ""
    """The one that scores are given in. Empty for the default."""
    evaluator: str | None = None
    """The name of an OGB dataset, whose `Evaluator` then computes that metric."""
    is_fitted: bool = False
    """Whether it has seen training labels. A dataset fits a copy of a task that has not."""

    def model_post_init(self, _: Any) -> None:
        self.metric = self.metric or next(iter(self.metrics))

    def __str__(self) -> str:
        one, several = self.nouns
        return f"1 {one}" if len(self.names) == 1 else f"{len(self.names)} {several}"

    # Labels

    @staticmethod
    @abstractmethod
    def prepare(labels: Tensor) -> Tensor:
        """Labels (examples,) or (examples, columns) in the shape and type that this task keeps."""

    @staticmethod
    @abstractmethod
    def allows(labels: Tensor) -> Tensor:
        """For each number in `labels`, whether it can be a label of this task."""

    @staticmethod
    @abstractmethod
    def strata(labels: Tensor) -> Tensor:
        """For each example a class, of which each part of a split should get its share."""

    @staticmethod
    def count_names(labels: Tensor) -> int:
        """How many classes, labels or quantities there are."""
        return labels.shape[1]

    def fit(self, labels: Tensor) -> None:
        """Learn from the training labels what `targets` and `predict` need."""

    def fitted_to(self: Same, training_labels: Tensor, count: int) -> Same:
        """A copy that has learned from the labels, with `count` names if it had none."""
        names = self.names or [str(number) for number in range(count)]
        task = self.model_copy(update={"names": names, "is_fitted": True})
        task.fit(training_labels)
        return task

    @abstractmethod
    def groupings(self, labels: Tensor) -> list[Grouping]:
        """Each label column as groups: for finding leaks and changes, and for pictures."""

    # Training

    @property
    def num_outputs(self) -> int:
        """The `out_feats` that a model needs."""
        return len(self.names)

    def examples(self, dataset: "Dataset") -> Examples:
        """What the training loop takes its nodes, losses and scores from."""
        return Examples(dataset)

    def targets(self, labels: Tensor) -> Tensor:
        """Computed once, for all nodes."""
        return labels

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The mean over the examples. On a GPU it should not read a value, which would wait."""

    def overrides(self, *names: str) -> bool:
        """Whether a user's class has its own version of any of these."""
        own = takewhile(
            lambda kind: not kind.__module__.startswith("dgl_deepgcn."), type(self).__mro__
        )
        return any(name in vars(kind) for kind in own for name in names)

    def check_width(self, width: int) -> None:
        """Refuse a model with `width` outputs, if they do not suit this task."""
        if width != self.num_outputs:
            raise InputError(
                f"The model has {width} outputs, but the task, {self.kind} with {self}, "
                f"needs {self.num_outputs}."
            )

    def label_input(self, targets: Tensor) -> Tensor:
        """Known labels as rows of features."""
        return self.as_predictions(targets).nan_to_num()

    @abstractmethod
    def disagreement(self, passes: list[Tensor], temperature: float, confidence: float) -> Tensor:
        """The consistency loss between the outputs of several random passes."""

    def warning(self, outputs: Tensor, training_labels: Tensor) -> str | None:
        """What is suspect about the outputs of all nodes."""
        return None

    # Predicting

    @abstractmethod
    def predict(self, outputs: Tensor) -> Tensor:
        """Predictions (examples, names)."""

    def predict_from_votes(self, votes: Tensor) -> Tensor:
        """Predictions from how much of each label reaches a node, as in label propagation."""
        return votes.clamp(0, 1)

    def as_predictions(self, labels: Tensor) -> Tensor:
        """The predictions that would be exactly right."""
        return labels

    def as_labels(self, predictions: Tensor) -> Tensor:
        """The labels that the predictions stand for."""
        return predictions

    def guess(self, training_labels: Tensor) -> Tensor:
        """(names,): the prediction that knows nothing about an example."""
        return self.as_predictions(training_labels).nanmean(0).nan_to_num()

    @abstractmethod
    def columns(self, predictions: Tensor) -> dict[str, np.ndarray]:
        """The columns of predictions.csv."""

    def headline(self, prediction: Tensor) -> tuple[int, str]:
        """Of one example's prediction, the number that an explanation is about, and its title."""
        place = int(prediction.argmax())
        return place, f"probability of {self.names[place]}"

    def label_columns(self, labels: Tensor) -> list[np.ndarray]:
        """Known labels, spelled as `columns` spells predictions."""
        return list(labels.numpy().T)

    # Scoring

    @property
    def _metric_key(self) -> str:
        """`metric` as `metrics` spells it."""
        return _OGB_SPELLINGS.get(self.metric, self.metric)

    @property
    def main_metric(self) -> Metric:
        """The one that `metric` names."""
        return self._bound(self.metrics[self._metric_key])

    def _bound(self, metric: Metric) -> Metric:
        fields = {name: getattr(self, name) for name in metric.reads}
        return metric._replace(compute=partial(metric.compute, **fields), reads=())

    def with_metric(self: Same, metric: str) -> Same:
        """A copy that scores by `metric`."""
        check_choice(f"metric for {self.kind}", _OGB_SPELLINGS.get(metric, metric), self.metrics)
        if metric == self.metric:
            return self
        return self.model_copy(update={"metric": metric, "evaluator": None})

    def score(self, predictions: Tensor, labels: Tensor) -> float:
        """The main metric."""
        score = self.main_metric.compute(predictions, labels)
        if math.isnan(score):
            raise InputError(
                f"{self.main_metric.title} cannot be computed on these nodes. It needs a yes-or-no "
                "label that some of the scored nodes have and some have not."
            )
        return score if self.evaluator is None else self._official_score(predictions, labels)

    def _official_score(self, predictions: Tensor, labels: Tensor) -> float:
        scores = _ogb_evaluator(self.evaluator).eval(self._official_input(predictions, labels))
        if "mrr_list" in scores:
            return float(scores["mrr_list"].double().mean())
        (official,) = scores.values()
        return float(official)

    def _official_input(self, predictions: Tensor, labels: Tensor) -> dict[str, Any]:
        answers = self.as_labels(predictions) if self.metric == "accuracy" else predictions
        y_true, y_pred = (each.reshape(len(each), -1).cpu().numpy() for each in (labels, answers))
        return {"y_true": y_true, "y_pred": y_pred}

    def score_outputs(self, outputs: Tensor, labels: Tensor) -> float:
        """The main metric, from a model's outputs."""
        return self.score(self.predict(outputs).to(labels.device), labels)

    def all_scores(self, predictions: Tensor, labels: Tensor) -> dict[str, Any]:
        """Every metric by its name, or None where there is none."""
        scores = {
            name: self._bound(metric).compute(predictions, labels)
            for name, metric in self.metrics.items()
        }
        return {name: None if math.isnan(score) else score for name, score in scores.items()}

    def errors(self, predictions: Tensor, labels: Tensor) -> Tensor:
        """Each example's squared error. It ranks models as the metrics do, with less noise."""
        return (predictions - self.as_predictions(labels)).square().nanmean(1)

    # What an ensemble learns from its predictions on the validation nodes

    def adjustments(self: Same, predictions: Tensor, labels: Tensor, guess: Tensor) -> list[Same]:
        """Copies that `adjust` in different ways. The one with the best metric is kept."""
        return [self]

    def adjust(self, predictions: Tensor) -> Tensor:
        """The predictions, moved to suit the metric."""
        return predictions

    def calibrated(self: Same, predictions: Tensor, labels: Tensor) -> Same:
        """A copy that knows how far off such predictions are."""
        return self

    def uncalibrated(self: Same) -> Same:
        """A copy without what an ensemble learned, and with the default metric."""
        learned = {"boosts", "threshold", "margins"} & set(type(self).model_fields)
        return self.model_copy(
            update={**dict.fromkeys(learned), "metric": next(iter(self.metrics))}
        )


@cache
def _ogb_evaluator(name: str) -> Any:
    """Making one reads a file."""
    kind = {"ogbg": "graph", "ogbl": "link"}.get(name[:4], "node")
    return import_ogb(f"ogb.{kind}proppred").Evaluator(name)


def is_labelled(labels: Tensor) -> Tensor:
    """For each example, whether any of its labels is known."""
    unknown = labels.isnan()
    return ~(unknown.all(1) if labels.dim() == 2 else unknown)


def as_columns(values: Tensor) -> Tensor:
    """A vector as a matrix of one column."""
    return values.unsqueeze(1) if values.dim() == 1 else values


def powers_of(factors: Tensor) -> list[list[float]]:
    """Ever stronger adjustments, from none to `factors`."""
    return [(factors**power).tolist() for power in np.linspace(0, 1, 11)]
