"""What a model reads: the features, training labels, or both side by side."""

from typing import Any

import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.data import Dataset
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.models import GraphModel, LinkPredictor
from dgl_deepgcn.runtime.transfer import upload

_LABELS_AT_ONCE = 2**22  # entries of the label columns that are dense at one time


def label_width(dataset: Dataset) -> int:
    """The columns that known labels take as input."""
    task = dataset.fitted_task
    return task.label_input(task.targets(dataset.labels[:1])).shape[1]


def input_width(dataset: Dataset, label_input: float) -> int:
    """The `in_feats` that a model needs."""
    return dataset.num_features + (label_width(dataset) if label_input else 0)


def with_labels(x: ops.Features, labels: ops.Features) -> ops.Features:
    """The features beside the labels. Sparse features stay sparse."""
    if isinstance(x, Tensor) and x.layout == torch.strided:
        return torch.cat([x.to(labels.dtype), labels.to_dense()], dim=1)
    left, right = (ops.SparseFeatures.of(p) if isinstance(p, Tensor) else p for p in (x, labels))
    return left.to(right.device, right.dtype).beside(right)


def runs_by_hops(model: nn.Module) -> bool:
    """Whether `fit` may run the model's hops itself, rather than call it on the whole graph."""
    return isinstance(model, GraphModel) and model.is_its_hops


class Inputs:
    """Rows of the input. No label but a training node's is ever part of it."""

    def __init__(self, model: nn.Module, dataset: Dataset, label_input: float) -> None:
        labels_only = getattr(model, "reads_labels", False)
        self.examples = dataset.fitted_task.examples(dataset)
        self.train, self.share = self.examples.nodes("train"), label_input
        self.has_labels = labels_only or label_input > 0
        self.like = next(model.parameters(), torch.empty(0))
        self.feat: Any = torch.empty(dataset.num_nodes, 0) if labels_only else dataset.feat
        self._label_width = label_width(dataset) if self.has_labels else 0
        self._prepare: Any = ops.dense_features
        if isinstance(model, GraphModel) and model.is_its_hops:
            self._check_width(model, dataset)
            self._prepare = ops.prepare_features if model.takes_sparse else ops.dense_features
        elif isinstance(model, LinkPredictor) and model.encoder.takes_sparse:
            self._prepare = ops.prepare_features
        self.is_mapped = isinstance(dataset.graph, Adjacency)  # so checked batch by batch
        if not self.is_mapped:
            self.feat = self._checked(self.feat)
        self._shown = torch.zeros(dataset.num_nodes, dtype=torch.bool)
        shown = self.train if dataset.example == "node" else self.train[:0]
        self._all_shown = self._shown.index_fill(0, shown, True)

    def _check_width(self, model: GraphModel, dataset: Dataset) -> None:
        width, task = self.feat.shape[1] + self._label_width, dataset.fitted_task
        if model.reads_labels and self._label_width != task.num_outputs:
            raise InputError(
                f"{type(model).__name__} spreads classes, so it cannot do {task.kind}. "
                "Choose another model, with label_input."
            )
        if model.edge_feats != dataset.num_edge_features:
            raise InputError(
                f"The edges have {dataset.num_edge_features} features, but {type(model).__name__} "
                f"reads {model.edge_feats}. DeepGCN(..., edge_feats=k) takes edge_feat of width k."
            )
        if model.in_feats != width and not model.reads_labels:
            labels = f" with the {self._label_width} for label_input" if self.has_labels else ""
            raise InputError(
                f"The input has {width} columns{labels}, "
                f"but the model's in_feats is {model.in_feats}."
            )

    def keep_on_device(self) -> None:
        """From now on all rows lie beside the model."""
        self.feat = ops.moved(self._checked(self.feat) if self.is_mapped else self.feat, self.like)
        self._all_shown = upload(self._all_shown, self.like.device)
        self._shown, self.is_mapped = torch.zeros_like(self._all_shown), False

    def draw(self) -> tuple[Tensor, Tensor]:
        """For one epoch: a mask of the nodes whose labels are shown, and the ids in the loss.

        The mask is one tensor, refilled, so that a CUDA graph reads each epoch's.
        """
        if not self.share:
            return self._shown, self.train
        shuffled = self.train[torch.randperm(len(self.train))]
        count = int(self.share * len(self.train))
        self._shown.zero_().index_fill_(0, upload(shuffled[:count], self._shown.device), True)
        return self._shown, shuffled[count:]

    def rows(self, shown: Tensor | None = None, nodes: Tensor | None = None) -> ops.Features:
        """The rows of `nodes`, with the labels of `shown`. None stands for all that there are."""
        x = self.feat if nodes is None else ops.take_rows(self.feat, nodes)
        if not self.has_labels:
            return x
        shown = self._all_shown if shown is None else shown
        nodes = (
            torch.arange(len(x), device=shown.device) if nodes is None else nodes.to(shown.device)
        )
        if isinstance(x, Tensor) and x.layout == torch.strided:
            return with_labels(x, self._labels(shown, nodes))
        chunks = nodes.split(_LABELS_AT_ONCE // self._label_width + 1)
        return with_labels(x, torch.cat([self._labels(shown, ids).to_sparse() for ids in chunks]))

    def batch(self, shown: Tensor | None = None, nodes: Tensor | None = None) -> ops.Features:
        """`rows`, checked and on the model's device."""
        if nodes is not None and not (self.has_labels or self.is_mapped):
            return ops.take_rows(self.feat, nodes, self.like)
        x = self.rows(shown, nodes)
        return ops.moved(self._checked(x) if self.is_mapped else x, self.like)

    def _checked(self, x: ops.Features) -> ops.Features:
        floats = x if x.dtype.is_floating_point else x.to(self.like.dtype)  # type: ignore[call-arg,arg-type]
        return self._prepare(floats, len(x))

    def _labels(self, shown: Tensor, nodes: Tensor) -> Tensor:
        return self.examples.label_input(nodes, shown[nodes]).to(self.like.dtype)
