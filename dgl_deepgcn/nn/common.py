"""What the drop-in layers share: DGL's normalisations, checks and feature shapes."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph import Adjacency, adjacency_of
from dgl_deepgcn.graph.normalization import Scaling, scale_by_degree
from dgl_deepgcn.third_party import dgl

Activation = Callable[[Tensor], Tensor] | None


def symmetric_operator(
    graph: dgl.DGLGraph, edge_weight: Tensor | None, unweighted: Scaling, feat: Tensor
) -> Adjacency:
    """D^-½ A D^-½. With weights DGL takes out- and in-degrees; else each layer has its rule."""
    matrix = adjacency_of(graph, edge_weight, device=ops.graph_device(feat))
    return scale_by_degree(matrix, unweighted if edge_weight is None else "both")


def require_whole_graph(layer: nn.Module, graph: dgl.DGLGraph) -> None:
    if getattr(graph, "is_block", False):
        raise InputError(
            f"{type(layer).__name__} takes several hops, and a block holds one. "
            "Use its model in dgl_deepgcn.models, which takes a list of blocks."
        )


def finish(
    activation: Activation, compute: Callable[..., Tensor], *args: Any, **parts: Any
) -> Tensor:
    """`activation(compute(...))`, with all of its ops in one run and ReLU fused into the last."""
    with ops.one_run():
        return ops.evaluated(compute(*args, activation=activation, **parts))


def as_matrix(feat: Tensor, num_nodes: int) -> Tensor:
    """Checked (nodes, *) features as a dense matrix."""
    if isinstance(feat, Tensor) and feat.dim() != 2:
        feat = feat.reshape(feat.shape[0], feat.shape[1:].numel())
    return ops.dense_features(feat, num_nodes)


class InDegreeGuard(nn.Module):
    """Refuses nodes that receive nothing, as DGL's layers do."""

    def __init__(self, allow_zero_in_degree: bool) -> None:
        super().__init__()
        self._allow_zero_in_degree = allow_zero_in_degree

    def set_allow_zero_in_degree(self, set_value: bool) -> None:
        self._allow_zero_in_degree = set_value

    def check_in_degrees(self, adjacency: Adjacency) -> None:
        check_in_degrees(self, adjacency)


def check_in_degrees(layer: nn.Module, adjacency: Adjacency) -> None:
    is_checked = adjacency.edges.is_grouped and not layer._allow_zero_in_degree
    if is_checked and adjacency.has_zero_in_degree:
        raise dgl.DGLError(
            "The graph has 0-in-degree nodes, which would receive no message. "
            "Pass allow_zero_in_degree=True or, if the graph has one node type, call "
            "graph = dgl.add_self_loop(graph) before any sampling."
        )
