"""A graph with features, labels and one split."""

from dataclasses import KW_ONLY, dataclass
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph.convert import check_graph
from dgl_deepgcn.stack import dgl

PARTS = ("train", "valid", "test")


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A node classification task.

    Args:
        feat: (nodes, width), dense or torch sparse.
        labels: (nodes,) classes from 0. Nodes in no part of the split may hold anything, such as −1.
        train, valid, test: Node ids or boolean masks, kept as ids. Only `train` is required.
        edge_weight: (edges,).
        name, split: What results call this data.
    """

    graph: dgl.DGLGraph
    feat: Tensor
    labels: Tensor
    _: KW_ONLY
    train: Tensor
    valid: Tensor = None  # type: ignore[assignment]
    test: Tensor = None  # type: ignore[assignment]
    edge_weight: Tensor | None = None
    name: str = "custom"
    split: str = "custom"

    def __post_init__(self) -> None:
        check_graph(self.graph)
        nodes = self.graph.num_nodes()
        feat, labels = torch.as_tensor(self.feat), torch.as_tensor(self.labels).cpu()
        if feat.dim() != 2 or len(feat) != nodes:
            raise InputError(
                f"The graph has {nodes} nodes, so features must be ({nodes}, width), not {tuple(feat.shape)}."
            )
        if labels.shape not in ((nodes,), (nodes, 1)):
            raise InputError(f"Labels must be one class for each of the {nodes} nodes, not {tuple(labels.shape)}.")
        labels = labels.flatten()
        parts = {part: _node_ids(part, getattr(self, part), nodes) for part in PARTS}
        if not len(parts["train"]):
            raise InputError("There are no training labels: `train` selects no node.")
        for part, ids in parts.items():
            for node in ids[(labels[ids] < 0) | (labels[ids] != labels[ids].long())][:1].tolist():
                raise InputError(
                    f"Node {node} of `{part}` has the label {labels[node].item()}; classes are 0, 1, 2, ..."
                )
        for first, second in combinations(PARTS, 2):
            for node in parts[first][torch.isin(parts[first], parts[second])][:1].tolist():
                raise InputError(f"Node {node} is in both `{first}` and `{second}`, which would leak its label.")
        for name, value in {"feat": feat, "labels": labels.long(), **parts}.items():
            object.__setattr__(self, name, value)

    @property
    def num_features(self) -> int:
        return self.feat.shape[1]

    @property
    def num_classes(self) -> int:
        """One more than the largest label in the split."""
        return int(self.labels[torch.cat([self.train, self.valid, self.test])].max()) + 1

    def __repr__(self) -> str:
        return (
            f"{self.name}: {self.graph.num_nodes():,} nodes, {self.graph.num_edges():,} edges, "
            f"{self.num_features:,} features, {self.num_classes} classes; split {self.split}: "
            f"{len(self.train):,} train, {len(self.valid):,} validation, {len(self.test):,} test"
        )


def _node_ids(part: str, selection: Any, nodes: int) -> Tensor:
    ids = torch.as_tensor([] if selection is None else selection).cpu()
    if ids.dtype in (torch.bool, torch.uint8):  # DGL reloads masks as uint8
        if ids.shape != (nodes,):
            raise InputError(f"The mask `{part}` has the shape {tuple(ids.shape)}, but the graph has {nodes} nodes.")
        return ids.nonzero().flatten()
    if ids.dim() != 1 or (len(ids) and ids.is_floating_point()):
        raise InputError(f"`{part}` must be a vector of node ids or a boolean mask.")
    for node in ids[(ids < 0) | (ids >= nodes)][:1].tolist():
        raise InputError(f"`{part}` holds node {node}, but the graph's nodes are 0 to {nodes - 1}.")
    if len(ids.unique()) < len(ids):
        raise InputError(f"`{part}` lists a node twice. If it is a mask of 0 and 1, pass it as mask.bool().")
    return ids.long()
