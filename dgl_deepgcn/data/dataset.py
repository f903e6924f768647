"""A graph with features, labels and one split."""

import copy
import math
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import combinations
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.data.arrays import to_features, to_node_ids, to_tensor
from dgl_deepgcn.data.from_dgl import dataset_arguments
from dgl_deepgcn.data.view import View
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph import Adjacency, adjacency_of
from dgl_deepgcn.graph.convert import check_graph, with_edge_list
from dgl_deepgcn.graph.edge_features import check_edge_features, with_edge_features
from dgl_deepgcn.runtime.backend import HOST
from dgl_deepgcn.tasks import Links, Task, as_task
from dgl_deepgcn.tasks.base import is_labelled
from dgl_deepgcn.tasks.choice import likely_task
from dgl_deepgcn.third_party import dgl

PARTS = ("train", "valid", "test")
_MANY_CLASSES = 1000


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A graph, its nodes' features and labels, and which nodes train, validate and test.

    Args:
        graph: A DGL graph, or `dgl.batch` of several.
        feat: (nodes, width): a tensor, array, DataFrame or SciPy matrix; may be sparse or mapped.
        labels: (nodes,) or (nodes, columns). NaN means unlabelled, and counts in neither loss nor
            score. Nodes in no part of the split may hold anything, such as −1.
        train: Node ids or a boolean mask, kept as ids.
        valid: The same, if there are any.
        test: The same, if there are any.
        task: `"classification"`, `"multi-label"`, `"regression"`, or a `Task` or its class. By
            default fractions are quantities, one column of whole numbers holds classes from 0,
            and several columns hold 0 and 1.
        metric: One of the task's: `"accuracy"`, `"macro-f1"`, `"micro-f1"`, `"roc-auc"`, `"r2"`,
            `"rmse"` or `"mae"`.
        evaluator: The name of an OGB dataset, whose `Evaluator` then gives the scores.
        edge_weight: (edges,).
        edge_feat: (edges, width), for a model that reads edges' features.
        inductive: Train without the validation and test nodes and their edges.
        node_time: (nodes,) when each node appeared. Each part of the split then sees the graph as
            it stood when its own last node appeared. A node whose time is NaN is in none of them.
        edge_time: (edges,) in the same unit. Without it an edge is as old as its later end.
        parts: (nodes,) a partition to use in place of METIS's, numbered from 0.
        structure: (nodes, width) features of each node's place in the graph, such as degrees, for
            estimators that read them in place of `feat`.
        name: What results call this data.
        split: What results call this split.
        preparation: The options by which `load` changed the features or the graph.

    Example:
        >>> graph, prices = dgl.rand_graph(100, 500), 1000 * torch.rand(100)
        >>> Dataset(graph, torch.randn(100, 16), prices, train=range(60), valid=range(60, 80))
        custom: 100 nodes, 500 edges, 16 features, 1 quantity; split custom: 60 train, ...
    """

    example: ClassVar[str] = "node"
    """What has a label, and what the split selects: a node, a graph or a pair."""

    graph: dgl.DGLGraph | Adjacency
    feat: Tensor
    labels: Tensor
    _: KW_ONLY
    train: Tensor
    valid: Tensor = None  # type: ignore[assignment]
    test: Tensor = None  # type: ignore[assignment]
    task: str | type[Task] | Task | None = None
    metric: str | None = None
    evaluator: str | None = None
    edge_weight: Tensor | None = None
    edge_feat: Tensor | None = None
    inductive: bool = False
    node_time: Tensor | None = None
    edge_time: Tensor | None = None
    parts: Tensor | None = None
    structure: Tensor | None = None
    name: str = "custom"
    split: str = "custom"
    preparation: dict[str, Any] | None = None
    fitted_task: Task = field(init=False)
    """The task, with what it learned from the training labels."""
    stored_checksum: str | None = field(default=None, init=False)
    """Of a dataset that is mapped from disk."""

    def __post_init__(self) -> None:
        if not isinstance(self.graph, Adjacency):
            check_graph(self.graph)
        self._set(feat=to_features(self.feat), labels=to_tensor("labels", self.labels).cpu())
        for name in ("parts", "edge_weight", "edge_feat"):
            if (given := getattr(self, name)) is not None:
                self._set(**{name: to_tensor(name, given)})
        self._check_shapes()
        self._check_times()
        self._check_split()
        self._fit_task()

    @staticmethod
    def from_dgl(
        source: Any, split: int | None = None, like: Any = None, **given: Any
    ) -> "Dataset":
        """From a DGL graph, or from DGL's or OGB's dataset. The graph is taken as it is.

        A dataset of many graphs with labels gives a `GraphDataset`. OGB's dataset of links, or
        `task="links"`, gives a `LinkDataset`. Without OGB's split, theirs is drawn at random.

        Args:
            source: Its `ndata` holds `feat`, `label`, `train_mask`, `val_mask` and `test_mask`.
                OGB's dataset brings its labels, its split and its evaluator.
            split: The column of masks that hold several splits, or the seed of a random split.
            like: For new whole graphs, which need no labels: the dataset that a model was trained
                on. Its fields, categories, added features and scaling apply to them.
            given: Any argument of `Dataset`, in place of what is found. Where that is a tensor,
                it may be the name of a field of `ndata` or `edata`.

        Example:
            >>> graph = dgl.rand_graph(100, 500)
            >>> graph.ndata.update(feat=torch.randn(100, 16), topic=torch.arange(100) % 4)
            >>> Dataset.from_dgl(graph, labels="topic", train=range(60)).num_classes
            4
        """
        from dgl_deepgcn.data import from_collections  # whose classes extend this one

        if like is not None:
            return from_collections.graphs_like(source, like, given)
        if from_collections.holds_links(source, given.get("task")):
            return from_collections.link_dataset(source, split, given)
        if from_collections.holds_graphs(source):
            return from_collections.graph_dataset(source, split, given)
        return Dataset(**dataset_arguments(source, split, given))

    def _set(self, **values: Any) -> None:
        vars(self).update(values)  # the class is frozen

    def _refuse(self, *names: str) -> None:
        for name in names:
            if (given := getattr(self, name)) is not None and given is not False:
                raise InputError(f"`{name}` is for tasks on nodes, not on {self.example}s.")

    def _check_shapes(self) -> None:
        nodes = self.num_nodes
        if self.feat.dim() != 2 or len(self.feat) != nodes:
            raise InputError(
                f"The graph has {nodes} nodes, so features must be ({nodes}, width), "
                f"not {tuple(self.feat.shape)}."
            )
        if self.labels.dim() not in (1, 2) or len(self.labels) != self.num_examples:
            raise InputError(
                f"Labels must have a row for each of the {self.num_examples} {self.example}s, "
                f"not the shape {tuple(self.labels.shape)}."
            )
        if self.edge_feat is not None:
            if isinstance(self.graph, Adjacency):
                raise InputError("`edge_feat` needs a DGL graph, whose order of edges it follows.")
            check_edge_features(self.edge_feat, self.graph.num_edges())
        if self.parts is not None and self.parts.shape != (nodes,):
            raise InputError(f"`parts` must hold a part for each of the {nodes} nodes.")

    def _check_split(self) -> None:
        try:
            parts = {
                part: to_node_ids(part, getattr(self, part), self.num_examples) for part in PARTS
            }
        except InputError as error:
            text = str(error)
            if self.example != "node":
                text = text.replace("the graph", "the dataset").replace("node", self.example)
            raise InputError(text) from None
        for first, second in combinations(PARTS, 2):
            shared = parts[first][torch.isin(parts[first], parts[second])]
            if len(shared):
                raise InputError(
                    f"{self.example.title()} {shared[0]} is in both `{first}` and `{second}`, "
                    "which would leak its label."
                )
        self._set(**parts)

    def _fit_task(self) -> None:
        labelled = torch.cat([self.labelled(part) for part in PARTS])
        task = as_task(self.task or likely_task(self.labels[labelled]))
        if isinstance(task, Links) and self.example != "pair":
            raise InputError("The task links needs held-out links: see LinkDataset.from_graph.")
        labels = task.prepare(self.labels)
        self._check_labels(task)
        self._set(labels=labels)
        if not task.is_fitted:
            train = self.labelled("train")
            if not len(train):
                raise InputError(
                    f"There are no training labels: `train` selects no labelled {self.example}."
                )
            count = task.count_names(labels[labelled])
            if self.task is None and count > max(_MANY_CLASSES, labels[labelled].numel()):
                raise InputError(
                    f"The labels would be {count:,} classes, on {len(labelled):,} nodes. If they "
                    "are quantities, pass task='regression', and else task='classification'."
                )
            task = task.fitted_to(labels[train], count)
        task = task.with_metric(self.metric or task.metric)
        if self.evaluator is not None:
            task = task.model_copy(update={"evaluator": self.evaluator})
        self._set(fitted_task=task)

    def _check_labels(self, task: Task) -> None:
        for part in PARTS:
            ids = getattr(self, part)
            labels = self.labels[ids].double()
            wrong = (~(labels.isnan() | task.allows(labels))).nonzero()
            if len(wrong):
                place = wrong[0].tolist()
                raise InputError(
                    f"{self.example.title()} {ids[place[0]]} of `{part}` has the label "
                    f"{labels[tuple(place)]:g}, which does not fit the task {task.kind}: "
                    f"{task.rule} (NaN for none)."
                )

    def _check_times(self) -> None:
        counts = {"node_time": self.num_nodes}
        if self.edge_time is not None:
            if self.node_time is None or isinstance(self.graph, Adjacency):
                raise InputError(
                    "`edge_time` needs a DGL graph, and `node_time`, "
                    "which says when each part of the split ends."
                )
            counts["edge_time"] = self.graph.num_edges()
        for name, count in counts.items():
            if (given := getattr(self, name)) is not None:
                times = to_tensor(name, given).to("cpu", torch.float64)
                if times.shape != (count,):
                    raise InputError(
                        f"`{name}` must have the shape ({count},), not {tuple(times.shape)}."
                    )
                self._set(**{name: times})

    @property
    def num_nodes(self) -> int:
        return self.graph.num_dst if isinstance(self.graph, Adjacency) else self.graph.num_nodes()

    @property
    def num_examples(self) -> int:
        """The rows of `labels`, and of predictions."""
        return self.num_nodes

    @property
    def num_features(self) -> int:
        return self.feat.shape[1]

    @property
    def num_edge_features(self) -> int:
        """The `edge_feats` that a model needs."""
        feat = self.graph.edge_feat if isinstance(self.graph, Adjacency) else self.edge_feat
        return 0 if feat is None else feat.shape[1]

    @property
    def num_outputs(self) -> int:
        """The `out_feats` that a model needs."""
        return self.fitted_task.num_outputs

    @property
    def num_classes(self) -> int:
        """One more than the largest class in the split, or else the number of label columns."""
        return len(self.fitted_task.names)

    def labelled(self, part: str) -> Tensor:
        """The nodes of `"train"`, `"valid"` or `"test"` that have a label."""
        ids = getattr(self, part)
        return ids[is_labelled(self.labels[ids])]

    def example_columns(self) -> dict[str, np.ndarray]:
        """What names each example in a table of predictions."""
        return {self.example: np.arange(self.num_examples)}

    def with_metric(self, metric: str) -> "Dataset":
        """The same data, scored by `metric`."""
        twin = copy.copy(self)
        task = self.fitted_task.with_metric(metric)
        twin._set(task=task, fitted_task=task, metric=None, evaluator=None)
        return twin

    def with_labels_of(self, nodes: Tensor) -> "Dataset":
        """The same data and fitted task, with every other node unlabelled."""
        labels = torch.full(self.labels.shape, torch.nan, dtype=torch.float64)
        labels[nodes] = self.labels[nodes].double()
        twin, task = copy.copy(self), self.fitted_task
        twin._set(labels=task.prepare(labels), task=task, stored_checksum=None)
        return twin

    def without_edge_features(self) -> "Dataset":
        """The same data, for a model that reads none."""
        twin, graph = copy.copy(self), self.graph
        graph = replace(graph, edge_feat=None) if isinstance(graph, Adjacency) else graph
        twin._set(graph=graph, edge_feat=None)
        return twin

    def seen_by(self, part: str) -> "Dataset":
        """The nodes and edges of `view(part)` as a dataset, with that view's node numbers."""
        view = self.view(part)
        if view.hides_nothing:
            return self
        nodes = view.outside(torch.arange(view.matrix.num_dst))
        feat = self.feat.index_select(0, nodes)
        parts = (getattr(self, name) for name in PARTS)
        train, valid, test = (view.inside(ids[torch.isin(ids, nodes)]) for ids in parts)
        return Dataset(
            view.matrix,
            feat.coalesce() if feat.is_sparse else feat,
            self.labels[nodes],
            train=train,
            valid=valid,
            test=test,
            task=self.fitted_task,
            structure=None if self.structure is None else self.structure[nodes],
            name=self.name,
            split=self.split,
        )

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
        edge_feat = None if self.edge_feat is None else self.edge_feat[edge_ids]
        matrix = with_edge_features(adjacency_of(earlier, weight), earlier, edge_feat)
        return View(matrix, self._nodes_seen(part), edge_ids)

    def sees(self, part: str, src: np.ndarray, dst: np.ndarray, time: Any = None) -> np.ndarray:
        """For any edges between these nodes, whether `view(part)` would hold each."""
        nodes = self._nodes_seen(part)
        is_seen = np.ones(len(src), bool) if time is None else time <= self._end_of(part)
        if nodes is not None:
            is_seen &= np.isin(src, nodes) & np.isin(dst, nodes)
        return is_seen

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
        """The whole graph, with its edges' weights and features, as a sparse operator."""
        if isinstance(self.graph, Adjacency):
            return self.graph.to(device)
        matrix = adjacency_of(self.graph, self.edge_weight, device=device)
        return with_edge_features(matrix, self.graph, self.edge_feat)

    def graph_ids(self) -> np.ndarray | None:
        """Each node's graph, if this is a batch of several."""
        if isinstance(self.graph, Adjacency) or self.graph.batch_size == 1:
            return None
        return np.repeat(
            np.arange(self.graph.batch_size), self.graph.batch_num_nodes().cpu().numpy()
        )

    def __repr__(self) -> str:
        task, graph = self.fitted_task, self.graph
        edges = len(graph.edges) if isinstance(graph, Adjacency) else graph.num_edges()
        split = f"{self.split}, inductive" if self.inductive else self.split
        return (
            f"{self.name}: {self.num_nodes:,} nodes, {edges:,} edges, "
            f"{self.num_features:,} features, {task}; split {split}: "
            f"{len(self.train):,} train, {len(self.valid):,} validation, {len(self.test):,} test"
        )
