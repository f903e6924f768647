"""The estimators whose predictions a saved model averages."""

from dataclasses import replace
from typing import Annotated

import numpy as np
import torch
from pydantic import BaseModel, BeforeValidator, Field, SerializeAsAny
from torch import Tensor

from dgl_deepgcn.data import Dataset
from dgl_deepgcn.runs.estimator import Estimator
from dgl_deepgcn.tasks import Task

_FOLDS = 5

StoredTask = Annotated[SerializeAsAny[Task], BeforeValidator(Task.restored)]
StoredEstimator = Annotated[SerializeAsAny[Estimator], BeforeValidator(Estimator.restored)]


class Ensemble(BaseModel):
    """One member or a few, the best first, and the task as it was calibrated for their mean."""

    task: StoredTask
    members: list[StoredEstimator] = Field(min_length=1)

    @property
    def name(self) -> str:
        return " + ".join(member.name for member in self.members)

    @property
    def reads_labels(self) -> bool:
        return any(member.reads_labels for member in self.members)

    @property
    def reads_columns(self) -> bool:
        return any(member.reads_columns for member in self.members)

    def combine(self, predictions: list[Tensor]) -> Tensor:
        """From each member's predictions to the ensemble's."""
        return self.task.adjust(mean_of(predictions))

    def predict(self, dataset: Dataset, hide_own_labels: bool = False) -> Tensor:
        """With `hide_own_labels`, a labelled node sees all labels but those of its own fifth."""
        found = [member.predict(dataset).clone() for member in self.members]
        for member, predictions in zip(self.members, found, strict=True):
            if member.reads_labels and hide_own_labels:
                nodes = np.random.RandomState(0).permutation(dataset.train.numpy())
                for fold in filter(len, np.array_split(nodes, _FOLDS)):
                    others = replace(dataset, train=np.setdiff1d(nodes, fold))  # type: ignore[arg-type]
                    predictions[fold] = member.predict(others.with_labels_of(others.train))[fold]
        return self.combine(found)


def mean_of(predictions: list[Tensor]) -> Tensor:
    return predictions[0] if len(predictions) == 1 else torch.stack(predictions).mean(0)
