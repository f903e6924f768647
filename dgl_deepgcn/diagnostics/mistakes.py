"""Where a model's predictions go wrong. A quantity is right if it falls in the right quarter."""

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from dgl_deepgcn.tasks import Task

_SHOWN = 10
_OUTCOMES = {"found": (1, 1), "missed": (1, 0), "false alarm": (0, 1), "rightly absent": (0, 0)}


class Outcomes:
    """Some nodes' labels and predictions, each as a group for each label column."""

    def __init__(self, task: Task, predictions: Tensor, labels: Tensor) -> None:
        self.task, self.predictions, self.labels = task, predictions, labels
        groupings = task.groupings(labels)
        self.groups = [grouping.names for grouping in groupings]
        self.actual = np.stack([grouping.codes for grouping in groupings], 1)
        self.predicted = np.stack(
            [codes for codes, _ in task.groupings(task.as_labels(predictions))], 1
        )

    def correct(self) -> np.ndarray:
        """For each node, the share of its known labels that are predicted right."""
        return (self.actual == self.predicted).sum(1) / (~np.isnan(self.actual)).sum(1)

    def confusion(self) -> pd.DataFrame:
        """The first label column's true groups against the predicted ones.

        Of several yes-or-no labels, each has a row with its four counts.
        """
        if len(self.groups) > 1 and all(len(names) == 2 for names in self.groups):
            names = self.task.names
            counts = {
                outcome: ((self.actual == actual) & (self.predicted == predicted)).sum(0)
                for outcome, (actual, predicted) in _OUTCOMES.items()
            }
            frame = pd.DataFrame(counts)
        else:
            names, known = self.groups[0], ~np.isnan(self.actual[:, 0])
            pairs = (self.actual[known, 0] * len(names) + self.predicted[known, 0]).astype(np.int64)
            matrix = np.bincount(pairs, minlength=len(names) ** 2).reshape(len(names), -1)
            frame = pd.DataFrame(matrix, columns=names)
        frame.insert(0, "true class", names, allow_duplicates=True)
        return frame

    def worst(self, ids: list[Any]) -> pd.DataFrame:
        """The wrong predictions with the largest errors, each beside its label."""
        order = self.task.errors(self.predictions, self.labels).argsort(
            descending=True, stable=True
        )
        rows = order[self.correct()[order.numpy()] < 1][:_SHOWN]
        truth = self.task.columns(self.task.as_predictions(self.labels[rows]))
        found = self.task.columns(self.predictions[rows])
        table: dict[str, Any] = {"id": [ids[row] for row in rows.tolist()]}
        for title in [title for title in found if title.startswith("prediction")]:
            table |= {title.replace("prediction", "label", 1): truth[title], title: found[title]}
        if any(title.startswith("probability") for title in found):
            table["probability"] = self.predictions[rows].amax(1).numpy()
        return pd.DataFrame(table)
