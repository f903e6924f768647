"""What a model reads: the features, training labels, or both side by side."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.data import Dataset
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.models import GraphModel
from dgl_deepgcn.training.task import Task


def input_width(dataset: Dataset, label_input: float) -> int:
    """The `in_feats` that a model needs."""
    return dataset.num_features + (dataset.num_classes if label_input else 0)


def with_labels(x: ops.Features, labels: Tensor) -> Tensor:
    """The features beside a row of 0 and 1 for each node."""
    return torch.cat([x.to_dense().to(labels), labels], dim=1)


class Inputs:
    """Rows of the input, on the host. No label but a training node's is ever part of it."""

    def __init__(self, model: nn.Module, dataset: Dataset, task: Task, label_input: float) -> None:
        labels_only = getattr(model, "reads_labels", False)
        self.task, self.share, self.train = task, label_input, dataset.labelled("train")
        self.has_labels = labels_only or label_input > 0
        self.feat: Any = dataset.feat
        if labels_only:
            self.feat = torch.empty(dataset.num_nodes, 0)
        elif isinstance(model, GraphModel) and model.in_feats != (width := input_width(dataset, label_input)):
            labels = f" with the {dataset.num_classes} for label_input" if label_input else ""
            raise InputError(f"The input has {width} columns{labels}, but the model's in_feats is {model.in_feats}.")
        self._like = next(model.parameters(), torch.empty(0))
        self._prepare = model.prepare if isinstance(model, GraphModel) else ops.dense_features
        if not isinstance(dataset.graph, Adjacency):  # a mapped table is checked batch by batch
            feat = self.feat if self.feat.dtype.is_floating_point else self.feat.to(self._like.dtype)
            self.feat = (ops.dense_features if self.has_labels else self._prepare)(feat, len(feat))

    def draw(self) -> tuple[Tensor, Tensor]:
        """For one epoch: the training nodes whose labels are shown, and the others, which the loss reads."""
        if not self.share:
            return self.train[:0], self.train
        shuffled, count = self.train[torch.randperm(len(self.train))], int(self.share * len(self.train))
        return shuffled[:count], shuffled[count:]

    def table(self, shown: Tensor | None = None, nodes: Any = None) -> ops.Features:
        """The rows `nodes` (None for all), with the labels of `shown` (None for all training nodes)."""
        nodes = None if nodes is None else np.asarray(nodes)
        x = self.feat if nodes is None else ops.take_rows(self.feat, nodes)
        if not self.has_labels:
            return x
        shown = self.train if shown is None else shown
        rows = shown
        if nodes is not None:
            rows = torch.from_numpy(np.flatnonzero(np.isin(nodes, shown.numpy(), kind="table")))
            shown = torch.from_numpy(nodes)[rows]
        labels = torch.zeros(len(x), self.task.num_classes).index_copy_(0, rows, self.task.targets(shown))
        return with_labels(x, labels.to(self._like.dtype))

    def batch(self, shown: Tensor | None = None, nodes: Any = None) -> ops.Features:
        """`table`, checked and on the model's device."""
        x = self.table(shown, nodes)
        if self._like.is_cpu:
            x = ops.moved(x, self._like)
            return self._prepare(x, len(x))
        floats = x if x.dtype.is_floating_point else x.to(self._like.dtype)  # type: ignore[union-attr]
        return ops.moved(ops.dense_features(floats, len(x)), self._like)  # checked first, so the host never waits
