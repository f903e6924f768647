"""The estimators whose predictions a saved model averages."""

from dataclasses import replace
from typing import Annotated

import torch
from pydantic import BaseModel, BeforeValidator, Field, SerializeAsAny
from torch import Tensor

from dgl_deepgcn.data import Dataset
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.runs.estimator import Estimator
from dgl_deepgcn.runtime import disk
from dgl_deepgcn.tasks import Task

StoredTask = Annotated[SerializeAsAny[Task], BeforeValidator(Task.restored)]
StoredEstimator = Annotated[SerializeAsAny[Estimator], BeforeValidator(Estimator.restored)]


class Ensemble(BaseModel):
    """One member or a few, the best first, and the task as it was calibrated for their mean."""

    task: StoredTask
    members: list[StoredEstimator] = Field(min_length=1)
    weights: list[float] | None = None  # in the mean; None for equal ones

    @property
    def name(self) -> str:
        return " + ".join(member.name for member in self.members)

    @property
    def reads_labels(self) -> bool:
        return any(member.reads_labels for member in self.members)

    @property
    def reads_columns(self) -> bool:
        return any(member.reads_columns for member in self.members)

    @property
    def reach(self) -> int | None:
        """See `Estimator.reach`."""
        reaches = [member.reach for member in self.members]
        return None if None in reaches else max(reaches)  # type: ignore[type-var]

    @property
    def sees_own_labels(self) -> bool:
        return any(member.reads_labels and member.sees_own_label for member in self.members)

    def combine(self, predictions: list[Tensor]) -> Tensor:
        """From each member's predictions to the ensemble's."""
        return disk.by_rows(self.task.adjust, mean_of(predictions, self.weights))

    def predict(self, dataset: Dataset, folds: Tensor | None = None) -> Tensor:
        """With each node's fold, a labelled node sees all labels but those of its own fold."""
        found = [disk.copied(member.predict(dataset)) for member in self.members]
        if not all(predictions.sum().isfinite() for predictions in found):
            raise InputError(
                f"The predictions for {dataset.name} are not all finite. "
                "Look for a feature that is too large for float32."
            )
        train = dataset.train
        for member, predictions in zip(self.members, found, strict=True):
            if folds is not None and member.reads_labels and member.sees_own_label:
                for fold in folds[train].unique():
                    hidden = train[folds[train] == fold]
                    others = replace(dataset, train=train[folds[train] != fold])
                    shown = others.with_labels_of(others.train)
                    predictions[hidden] = member.predict(shown)[hidden]
        return self.combine(found)


def mean_of(predictions: list[Tensor], weights: list[float] | None = None) -> Tensor:
    if len(predictions) == 1:
        return predictions[0]
    if weights is None:
        return torch.stack(predictions).mean(0)
    weighted = [weight * each for weight, each in zip(weights, predictions, strict=True)]
    return torch.stack(weighted).sum(0)
