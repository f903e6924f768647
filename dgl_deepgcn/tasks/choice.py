"""The task that a name, or the labels themselves, stand for."""

from torch import Tensor

from dgl_deepgcn.errors import check_choice
from dgl_deepgcn.tasks.base import Task
from dgl_deepgcn.tasks.classification import Classification
from dgl_deepgcn.tasks.links import Links
from dgl_deepgcn.tasks.multi_label import MultiLabel
from dgl_deepgcn.tasks.regression import Regression

TASKS: dict[str, type[Task]] = {
    "classification": Classification,
    "multi-label": MultiLabel,
    "regression": Regression,
    "links": Links,
}


def as_task(task: str | type[Task] | Task) -> Task:
    """The task that a name of `TASKS` or a class stands for. A task stands for itself.

    Example:
        >>> as_task("regression").metric
        'r2'
    """
    if isinstance(task, Task):
        return task
    if isinstance(task, type) and issubclass(task, Task):
        return task()
    if str(task).startswith("own."):  # as a run's config names a user's class
        return Task.subclass(task)()
    check_choice("task", task, TASKS)
    return TASKS[task]()


def likely_task(labels: Tensor) -> type[Task]:
    """Fractions are quantities. Else one column holds classes, and several hold 0 and 1."""
    if labels.is_floating_point() and labels.frac().nan_to_num().any():
        return Regression
    return MultiLabel if labels.shape[1:].numel() > 1 else Classification
