"""The bridge from a model's rows, which are nodes, to a task's examples."""

from functools import cache
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from dgl_deepgcn.runtime.transfer import upload

if TYPE_CHECKING:
    from dgl_deepgcn.data import Dataset
    from dgl_deepgcn.tasks.base import Task


class Examples:
    """A dataset's labelled nodes: all that the training loop knows of the labels.

    The loop asks which `nodes` a part needs, runs the model on batches of them, and hands their
    outputs back. A task whose examples are not single nodes returns a subclass from
    `Task.examples`.

    `outputs` has a row for each of `nodes`, which may lie on a GPU. `loss` and `label_input` run
    in every step, so they neither wait for the device nor copy to it.

    Args:
        dataset: Its `fitted_task` supplies the loss and the metric.

    Example:
        >>> import dgl_deepgcn as dg
        >>> examples = Examples(dg.load("digits"))
        >>> nodes = examples.nodes("valid")
        >>> examples.score(torch.zeros(len(nodes), 10), nodes)
        0.1
    """

    def __init__(self, dataset: "Dataset") -> None:
        self.dataset, self.task = dataset, dataset.fitted_task
        targets = self.task.targets(dataset.labels)
        self._targets_on = cache(lambda device: upload(targets, device))
        self._labels_on = cache(lambda device: upload(dataset.labels, device))

    def nodes(self, part: str) -> Tensor:
        """The nodes whose outputs the examples of `"train"`, `"valid"` or `"test"` need."""
        return self.dataset.labelled(part)

    def loss(self, outputs: Tensor, nodes: Tensor) -> Tensor:
        """The mean over the examples at `nodes`."""
        self.task.check_width(outputs.shape[1])
        return self.task.loss(outputs, upload(self._targets(nodes), outputs.device))

    def score(self, outputs: Tensor, nodes: Tensor) -> float:
        """The task's metric on the examples at `nodes`."""
        labels = self._labels_on(nodes.device).index_select(0, nodes)
        return self.task.score_outputs(outputs.to(labels.device), labels)

    def calibrated_task(self, outputs: Tensor) -> "Task":
        """The task, with what it learns from the errors of all nodes' outputs on validation."""
        nodes = self.nodes("valid")
        if not len(nodes):
            return self.task
        return self.task.calibrated(self.task.predict(outputs[nodes]), self.dataset.labels[nodes])

    def label_input(self, nodes: Tensor, shown: Tensor) -> Tensor:
        """The labels of `nodes` as features, with zeros in the rows that are not `shown`."""
        return torch.where(shown[:, None], self.task.label_input(self._targets(nodes)), 0)

    def _targets(self, nodes: Tensor) -> Tensor:
        return self._targets_on(nodes.device).index_select(0, nodes)
