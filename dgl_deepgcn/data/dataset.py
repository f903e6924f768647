"""A graph with features, labels and one split."""

import math
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from dgl_deepgcn import ops
from dgl_deepgcn.data.view import View
from dgl_deepgcn.errors import InputError, check_choice
from dgl_deepgcn.graph import Adjacency, adjacency_of
from dgl_deepgcn.graph.convert import check_graph, with_edge_list
from dgl_deepgcn.ops.features import MAX_DENSITY
from dgl_deepgcn.runtime.backend import HOST
from dgl_deepgcn.stack import dgl

PARTS = ("train", "valid", "test")
_MAX_DENSE = 2**29  # entries


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A node classification task.

    Args:
        graph: A DGL graph, or `dgl.batch` of several.
        feat: (nodes, width): a tensor, array, DataFrame or SciPy matrix; may be sparse or mapped.
        labels: (nodes,) classes from 0, or (nodes, labels) of 0 and 1. NaN means unlabelled, and counts in neither
            loss nor score. Nodes in no part of the split may hold anything, such as −1.
        train, valid, test: Node ids or boolean masks, kept as ids. Only `train` is required.
        edge_weight: (edges,).
        inductive: Train without the validation and test nodes and their edges.
        node_time: (nodes,) when each node appeared. Each part of the split then sees the graph as it stood when its
            own last node appeared. A node whose time is NaN is in none of those graphs.
        edge_time: (edges,) when each edge appeared, in the same unit. Without it an edge is as old as its later end.
        metric: `"accuracy"`, or for several labels a node `"micro-f1"` (the default) or `"rocauc"`.
        evaluator: The name of an OGB dataset, whose `Evaluator` then gives the scores.
        parts: (nodes,) a partition to use in place of METIS's, numbered from 0.
        name, split: What results call this data.
    """

    graph: dgl.DGLGraph | Adjacency
    feat: Tensor
    labels: Tensor
    _: KW_ONLY
    train: Tensor
    valid: Tensor = None  # type: ignore[assignment]
    test: Tensor = None  # type: ignore[assignment]
    edge_weight: Tensor | None = None
    inductive: bool = False
    node_time: Tensor | None = None
    edge_time: Tensor | None = None
    metric: str | None = None
    evaluator: str | None = None
    parts: Tensor | None = None
    name: str = "custom"
    split: str = "custom"
    stored_checksum: str | None = field(default=None, init=False)  # of one that is mapped from disk

    def __post_init__(self) -> None:
        if not isinstance(self.graph, Adjacency):
            check_graph(self.graph)
        nodes = self.num_nodes
        feat, labels = _features(self.feat), _tensor("labels", self.labels).cpu()
        for name in ("parts", "edge_weight"):
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, _tensor(name, given))
        if feat.dim() != 2 or len(feat) != nodes:
            raise InputError(
                f"The graph has {nodes} nodes, so features must be ({nodes}, width), not {tuple(feat.shape)}."
            )
        if labels.dim() not in (1, 2) or len(labels) != nodes:
            raise InputError(
                f"Labels must have a row for each of the {nodes} nodes, not the shape {tuple(labels.shape)}."
            )
        if self.parts is not None and self.parts.shape != (nodes,):
            raise InputError(f"`parts` must hold a part for each of the {nodes} nodes.")
        self._check_times()
        labels = labels.squeeze(1) if labels.dim() == 2 else labels
        parts = {part: _node_ids(part, getattr(self, part), nodes) for part in PARTS}
        for part, ids in parts.items():
            _check_labels(part, ids, labels[ids].double())
        for first, second in combinations(PARTS, 2):
            for node in parts[first][torch.isin(parts[first], parts[second])][:1].tolist():
                raise InputError(
                    f"Node {node} is in both `{first}` and `{second}`, which would leak its label."
                )
        labels = labels.float() if labels.dim() == 2 or labels.isnan().any() else labels.long()
        for name, value in {"feat": feat, "labels": labels, **parts}.items():
            object.__setattr__(self, name, value)
        if self.metric is not None:
            check_choice(
                "metric for these labels",
                self.metric,
                ("micro-f1", "rocauc") if self.multi_label else ("accuracy",),
            )
        if not len(self.labelled("train")):
            raise InputError("There are no training labels: `train` selects no labelled node.")

    def _check_times(self) -> None:
        if self.edge_time is not None and (
            self.node_time is None or isinstance(self.graph, Adjacency)
        ):
            raise InputError(
                "`edge_time` needs `node_time`, which says when each part of the split ends, and a DGL graph."
            )
        for name in ("node_time", "edge_time"):
            if (given := getattr(self, name)) is not None:
                times = _tensor(name, given).to("cpu", torch.float64)
                count = self.num_nodes if name == "node_time" else self.graph.num_edges()  # type: ignore[union-attr]
                if times.shape != (count,):
                    raise InputError(
                        f"`{name}` must have the shape ({count},), not {tuple(times.shape)}."
                    )
                object.__setattr__(self, name, times)

    @property
    def num_nodes(self) -> int:
        return self.graph.num_dst if isinstance(self.graph, Adjacency) else self.graph.num_nodes()

    @property
    def num_features(self) -> int:
        return self.feat.shape[1]

    @property
    def multi_label(self) -> bool:
        return self.labels.dim() == 2

    @property
    def num_classes(self) -> int:
        """The outputs that a model needs: the labels a node, or one more than the largest class in the split."""
        if self.multi_label:
            return self.labels.shape[1]
        return int(self.labels[torch.cat([self.labelled(part) for part in PARTS])].max()) + 1

    def labelled(self, part: str) -> Tensor:
        """The nodes of `"train"`, `"valid"` or `"test"` that have a label."""
        ids = getattr(self, part)
        unknown = self.labels[ids].isnan()
        return ids[~(unknown.all(1) if self.multi_label else unknown)]

    def visible(self) -> np.ndarray | None:
        """The nodes that training may see, ascending, or None for all."""
        nodes = self._nodes_seen("train")
        return None if nodes is None else nodes.numpy()

    def view(self, part: str) -> View:
        """The graph on which `"train"` is trained, or `"valid"` or `"test"` is scored."""
        end = self._end_of(part)
        if self.edge_time is None or (self.edge_time <= end).all():
            return View(self.matrix(), self._nodes_seen(part))
        edge_ids = (self.edge_time <= end).nonzero().flatten()
        graph = with_edge_list(self.graph)
        earlier = dgl.edge_subgraph(
            graph, edge_ids.to(graph.device, graph.idtype), relabel_nodes=False
        )
        weight = None if self.edge_weight is None else self.edge_weight[edge_ids]
        return View(adjacency_of(earlier, weight), self._nodes_seen(part), edge_ids)

    def _end_of(self, part: str) -> float:
        ids = getattr(self, part)
        if self.node_time is None or not len(ids):
            return math.inf
        return float(self.node_time[ids].nan_to_num(-math.inf).max())

    def _nodes_seen(self, part: str) -> Tensor | None:
        seen = torch.ones(self.num_nodes, dtype=torch.bool)
        if self.node_time is not None:
            seen = self.node_time <= self._end_of(part)
            seen[getattr(self, part)] = True
        if self.inductive and part == "train":
            seen[self.valid] = seen[self.test] = False
        return None if seen.all() else seen.nonzero().flatten()

    def matrix(self, device: torch.device = HOST) -> Adjacency:
        if isinstance(self.graph, Adjacency):
            return self.graph.to(device)
        return adjacency_of(self.graph, self.edge_weight, device=device)

    def graph_ids(self) -> np.ndarray | None:
        """Each node's graph, if this is a batch of several."""
        if isinstance(self.graph, Adjacency) or self.graph.batch_size == 1:
            return None
        return np.repeat(
            np.arange(self.graph.batch_size), self.graph.batch_num_nodes().cpu().numpy()
        )

    def __repr__(self) -> str:
        edges = (
            len(self.graph.edges) if isinstance(self.graph, Adjacency) else self.graph.num_edges()
        )
        return (
            f"{self.name}: {self.num_nodes:,} nodes, {edges:,} edges, {self.num_features:,} features, "
            f"{self.num_classes} {'labels' if self.multi_label else 'classes'}; "
            f"split {self.split}{', inductive' * self.inductive}: "
            f"{len(self.train):,} train, {len(self.valid):,} validation, {len(self.test):,} test"
        )


def feature_tensor(feat: sp.spmatrix | np.ndarray, keep_sparse: bool = False) -> Tensor:
    """In float32. A sparse matrix is made dense, unless it is huge, or mostly zeros and to be kept sparse."""
    feat = feat.astype(np.float32, copy=False)
    if isinstance(feat, np.ndarray):
        return torch.from_numpy(np.ascontiguousarray(feat))
    size = feat.shape[0] * feat.shape[1]
    if size <= _MAX_DENSE and not (keep_sparse and feat.nnz < MAX_DENSITY * size):
        return torch.from_numpy(feat.toarray())
    entries = feat.tocoo()
    places = torch.from_numpy(np.stack([entries.row, entries.col]))
    return torch.sparse_coo_tensor(
        places, torch.from_numpy(entries.data), feat.shape, check_invariants=True
    ).coalesce()


def _features(feat: Any) -> Tensor:
    """A tensor or an array, which may be mapped from disk, is not copied."""
    if sp.issparse(feat):
        return feature_tensor(sp.csr_matrix(feat), keep_sparse=True)
    if isinstance(feat, Tensor):
        return feat
    array = _array("feat", feat)
    torch_takes_it = array.dtype.isnative and array.dtype not in (np.uint16, np.uint32, np.uint64)
    if isinstance(feat, np.ndarray) and torch_takes_it and min(array.strides, default=0) >= 0:
        return torch.as_tensor(ops.as_table(array))
    return feature_tensor(np.array(array, np.float32, order="C"))


def _array(name: str, values: Any) -> np.ndarray:
    """Numbers, from anything that NumPy takes. Dates become seconds, and pandas' NA becomes NaN."""
    array = np.asarray(values.toarray() if sp.issparse(values) else values)
    if array.dtype.kind == "M":
        return (array - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    if array.dtype.kind in "biuf":
        return array
    with suppress(TypeError, ValueError):
        if hasattr(values, "to_numpy"):  # pandas' nullable types, or columns of several types
            return values.astype(np.float64).to_numpy()
        if array.dtype.kind == "O":
            return array.astype(np.float64)
    raise InputError(f"`{name}` must hold only numbers. For text and categories, see fit_tables.")


def _tensor(name: str, values: Any) -> Tensor:
    """With whole numbers as int64, since smaller types overflow when compared with a count."""
    if not isinstance(values, Tensor):
        array = _array(name, values)
        kind = np.int64 if array.dtype.kind in "iu" else array.dtype.newbyteorder("=")
        return torch.from_numpy(np.array(array, kind, order="C"))
    return values if values.is_floating_point() or values.dtype == torch.bool else values.long()


def _check_labels(part: str, ids: Tensor, labels: Tensor) -> None:
    several = labels.dim() == 2
    sound = labels.isnan() | (
        (labels >= 0) & (labels == labels.round()) & (labels < (2 if several else 2**24))
    )
    for place in (~sound).nonzero()[:1].tolist():
        rule = (
            "with several labels a node, each is 0 or 1" if several else "classes are 0, 1, 2, ..."
        )
        raise InputError(
            f"Node {ids[place[0]]} of `{part}` has the label {labels[tuple(place)]:g}; {rule} (NaN for none)."
        )


def _node_ids(part: str, selection: Any, nodes: int) -> Tensor:
    ids = _tensor(part, [] if selection is None else selection).cpu()
    # DGL reloads masks as uint8. Bytes past 1 are ids.
    is_bytes = str(getattr(selection, "dtype", "")).endswith("uint8")
    if ids.dtype == torch.bool or (is_bytes and len(ids) >= min(nodes, 3) and ids.max() <= 1):
        if ids.shape != (nodes,):
            raise InputError(
                f"The mask `{part}` has the shape {tuple(ids.shape)}, but the graph has {nodes} nodes."
            )
        return ids.nonzero().flatten()
    if ids.dim() != 1 or (len(ids) and ids.is_floating_point()):
        raise InputError(f"`{part}` must be a vector of node ids or a boolean mask.")
    for node in ids[(ids < 0) | (ids >= nodes)][:1].tolist():
        raise InputError(f"`{part}` holds node {node}, but the graph's nodes are 0 to {nodes - 1}.")
    if len(ids.unique()) < len(ids):
        raise InputError(
            f"`{part}` lists a node twice. If it is a mask of 0 and 1, pass it as mask.bool()."
        )
    return ids.long()
