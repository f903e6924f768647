"""What is predicted: the form of the labels, the loss, the metrics and the output columns."""

from dgl_deepgcn.tasks.base import Task
from dgl_deepgcn.tasks.choice import TASKS, as_task
from dgl_deepgcn.tasks.classification import Classification
from dgl_deepgcn.tasks.examples import Examples
from dgl_deepgcn.tasks.links import Links
from dgl_deepgcn.tasks.metrics import Metric
from dgl_deepgcn.tasks.multi_label import MultiLabel
from dgl_deepgcn.tasks.ranking import RankedLabels
from dgl_deepgcn.tasks.regression import Regression

__all__ = [
    "TASKS",
    "Classification",
    "Examples",
    "Links",
    "Metric",
    "MultiLabel",
    "RankedLabels",
    "Regression",
    "Task",
    "as_task",
]
