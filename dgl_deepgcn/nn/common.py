"""What the drop-in layers share: DGL's normalisations, its check of in-degrees, and its feature shapes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph import Adjacency, adjacency_of
from dgl_deepgcn.graph.normalization import Scaling, scale_by_degree
from dgl_deepgcn.ops.stock import is_watched
from dgl_deepgcn.third_party import dgl

Activation = Callable[[Tensor], Tensor] | None


def symmetric_operator(
    graph: dgl.DGLGraph, edge_weight: Tensor | None, unweighted: Scaling, feat: Tensor
) -> Adjacency:
    """D^-½ A D^-½. With weights DGL takes out- and in-degrees; without, a layer has its own rule."""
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
    relu = activation in (torch.relu, nn.functional.relu) or (
        type(activation) is nn.ReLU and not is_watched(activation)
    )
    with ops.one_run():
        out = ops.evaluated(compute(*args, relu=relu, **parts))
    return out if relu or activation is None else activation(out)


def as_matrix(feat: Tensor, num_nodes: int) -> Tensor:
    """Checked (nodes, *) features as a dense matrix."""
    flat = (
        feat.reshape(len(feat), feat.shape[1:].numel())
        if isinstance(feat, Tensor) and feat.dim() != 2
        else feat
    )
    return ops.dense_features(flat, num_nodes)


class InDegreeGuard(nn.Module):
    """Refuses nodes that receive nothing, as DGL's layers do."""

    def __init__(self, allow_zero_in_degree: bool) -> None:
        super().__init__()
        self._allow_zero_in_degree = allow_zero_in_degree

    def set_allow_zero_in_degree(self, set_value: bool) -> None:
        self._allow_zero_in_degree = set_value

    def check_in_degrees(self, adjacency: Adjacency) -> None:
        if not self._allow_zero_in_degree and adjacency.has_zero_in_degree:
            raise dgl.DGLError(
                "The graph has 0-in-degree nodes, which would receive no message. "
                "Call graph = dgl.add_self_loop(graph), or pass allow_zero_in_degree=True."
            )
