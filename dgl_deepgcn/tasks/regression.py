"""One or several quantities a node."""

import math
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.tasks.base import Grouping, Task, as_columns, powers_of
from dgl_deepgcn.tasks.metrics import Metric, mae, r2, rmse
from dgl_deepgcn.tasks.scale import Scale

COVERAGE = 0.9  # of the intervals
_OUTLIER = 3.0  # standard deviations, beyond which a miss counts linearly
_STRATA = 10


class Regression(Task):
    """Labels (nodes, quantities) are any finite numbers.

    A model learns each quantity standardised, after an asinh if its tails are heavy, under a Huber
    loss. So its outputs are not in the labels' unit: `predict` turns them back.

    Example:
        >>> task = Regression(names=["price"])
        >>> task.fit(torch.tensor([[100.0], [200.0], [300.0]], dtype=torch.float64))
        >>> task.predict(torch.tensor([[0.0], [1.5]])).tolist()
        [[200.0], [350.0]]
    """

    kind: ClassVar[str] = "regression"
    rule: ClassVar[str] = "a quantity is a finite number"
    nouns: ClassVar[tuple[str, str]] = "quantity", "quantities"
    guess_name: ClassVar[str] = "mean"
    objective: ClassVar[str] = "l2"
    metrics: ClassVar[dict[str, Metric]] = {
        "r2": Metric("R²", r2, is_share=False),
        "rmse": Metric("RMSE", rmse, higher_is_better=False, is_share=False),
        "mae": Metric("MAE", mae, higher_is_better=False, is_share=False),
    }

    scales: list[Scale] | None = None
    """Each quantity's, from the training labels."""
    boosts: list[float] | None = None
    """Factors that move a heavy-tailed quantity's predictions from its median toward its mean."""
    margins: list[tuple[float, float]] | None = None
    """From a prediction to the ends of its interval, on the scale of the targets."""

    @staticmethod
    def prepare(labels: Tensor) -> Tensor:
        return as_columns(labels).double()

    @staticmethod
    def allows(labels: Tensor) -> Tensor:
        return labels.isfinite()

    @staticmethod
    def strata(labels: Tensor) -> Tensor:
        """The tenths of the first quantity, or fewer groups so that each has ten nodes."""
        ranks = labels[:, 0].argsort(stable=True).argsort()
        return ranks * min(_STRATA, len(labels) // 10) // len(labels)

    def fit(self, labels: Tensor) -> None:
        self.scales = []
        for name, column in zip(self.names, labels.T, strict=True):
            known = column[~column.isnan()]
            if len(known.unique()) < 2:
                raise InputError(
                    f"The quantity {name!r} does not vary in the training labels, "
                    "so there is nothing to learn."
                )
            self.scales.append(Scale.fit(known))

    def groupings(self, labels: Tensor) -> list[Grouping]:
        """The quarters of the training labels."""
        found = []
        for scale, values in zip(self.scales or [], labels.numpy().T, strict=True):
            cuts = np.unique(scale.quartiles)
            codes = np.where(np.isnan(values), np.nan, np.searchsorted(cuts, values))
            between = [f"{low:.4g} to {high:.4g}" for low, high in pairwise(cuts)]
            found.append(
                Grouping(codes, [f"up to {cuts[0]:.4g}", *between, f"over {cuts[-1]:.4g}"])
            )
        return found

    def targets(self, labels: Tensor) -> Tensor:
        return self._encoded(labels).float()

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        targets = targets.to(outputs)
        each = functional.huber_loss(outputs, targets.nan_to_num(), "none", _OUTLIER)
        return (each * ~targets.isnan()).mean()

    def label_input(self, targets: Tensor) -> Tensor:
        """Each target, and a 1 that tells an average one from an unknown one."""
        return torch.cat([targets.nan_to_num(), ~targets.isnan()], dim=1)

    def disagreement(self, passes: list[Tensor], temperature: float, confidence: float) -> Tensor:
        """The variance between the passes. There is nothing to sharpen."""
        return torch.stack(passes).var(0, correction=0).mean()

    def predict(self, outputs: Tensor) -> Tensor:
        outputs = outputs.detach().cpu().double()
        return self._each(lambda scale, z: scale.bounded(scale.decode(z)), outputs.T)

    def interval(self, predictions: Tensor) -> tuple[Tensor, Tensor]:
        """The lower and upper ends that held nine in ten of the validation labels."""
        if self.margins is None:
            raise InputError("An interval needs validation nodes, to measure the errors on.")
        below, above = torch.tensor(self.margins, dtype=torch.float64).T
        z = self._encoded(predictions)
        return self._each(Scale.decode, (z + below).T), self._each(Scale.decode, (z + above).T)

    def columns(self, predictions: Tensor) -> dict[str, np.ndarray]:
        lower, upper = self.interval(predictions)
        found = {}
        for number, name in enumerate(self.names):
            suffix = f"_{name}" if len(self.names) > 1 else ""
            for title, values in (("prediction", predictions), ("lower", lower), ("upper", upper)):
                found[title + suffix] = values[:, number].numpy()
        return found

    def headline(self, prediction: Tensor) -> tuple[int, str]:
        return 0, self.names[0]

    def all_scores(self, predictions: Tensor, labels: Tensor) -> dict[str, Any]:
        """With each quantity's scores, and the share of its labels inside their intervals."""
        scores, known = super().all_scores(predictions, labels), ~labels.isnan()
        if self.margins is None:
            return scores
        lower, upper = self.interval(predictions)
        inside = (lower <= labels) & (labels <= upper)
        quantities = {}
        for number, name in enumerate(self.names):
            if nodes := int(known[:, number].sum()):
                own = super().all_scores(predictions[:, [number]], labels[:, [number]])
                coverage = int(inside[:, number].sum()) / nodes
                quantities[name] = {"nodes": nodes, **own, "coverage": coverage}
        return {
            **scores,
            "coverage": int(inside.sum()) / int(known.sum()),
            "quantities": quantities,
        }

    def errors(self, predictions: Tensor, labels: Tensor) -> Tensor:
        """On the scale of the targets, so that no unit and no single giant decides."""
        return (self._encoded(predictions) - self._encoded(labels)).square().nanmean(1)

    def adjustments(self, predictions: Tensor, labels: Tensor, guess: Tensor) -> list["Regression"]:
        """Normal errors of variance σ² under asinh put the mean exp(σ² / 2) times as far out."""
        if self.overrides("loss"):  # which may aim at another value than the mean
            return [self]
        variances = (self._encoded(predictions) - self._encoded(labels)).square().nanmean(0)
        stds = torch.tensor([scale.std if scale.bend else 0 for scale in self.scales or []])
        factors = (variances.nan_to_num() * stds**2 / 2).exp()
        return [self.model_copy(update={"boosts": boosts}) for boosts in powers_of(factors)]

    def adjust(self, predictions: Tensor) -> Tensor:
        if self.boosts is None:
            return predictions
        centres = predictions.new_tensor([scale.centre for scale in self.scales or []])
        boosted = centres + (predictions - centres) * predictions.new_tensor(self.boosts)
        return self._each(lambda scale, values: scale.decode(scale.encode(values)), boosted.T)

    def calibrated(self, predictions: Tensor, labels: Tensor) -> "Regression":
        residuals = self._encoded(labels) - self._encoded(predictions)
        margins = [_margins(column[~column.isnan()]) for column in residuals.T]
        return self.model_copy(update={"margins": margins})

    def _encoded(self, values: Tensor) -> Tensor:
        return self._each(Scale.encode, values.T)

    def _each(self, apply: Callable[[Scale, Tensor], Tensor], columns: Iterable[Tensor]) -> Tensor:
        pairs = zip(self.scales or [], columns, strict=True)
        return torch.stack([apply(scale, column) for scale, column in pairs], dim=1)


def _margins(residuals: Tensor) -> tuple[float, float]:
    """Split conformal prediction: a new residual falls beyond each with a chance of 5% at most."""
    if not len(residuals):  # the validation nodes say nothing, so it is as wide as the labels
        return -_OUTLIER, _OUTLIER
    ordered = residuals.sort().values
    outside = max(math.floor((len(ordered) + 1) * (1 - COVERAGE) / 2 + 1e-9) - 1, 0)
    return min(float(ordered[outside]), 0), max(float(ordered[-1 - outside]), 0)
