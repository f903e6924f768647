"""What the drop-in layers share: DGL's normalisations, its check of in-degrees, and its feature shapes."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph import Adjacency, adjacency_of
from dgl_deepgcn.graph.normalization import inverse_power
from dgl_deepgcn.stack import dgl

Activation = Callable[[Tensor], Tensor] | None
Scaling = Literal["none", "left", "right", "both", "in-both"]

# The powers of the source's and the destination's degree. "in-both" reads in-degrees on both sides.
_POWERS = {"none": (0, 0), "left": (1, 0), "right": (0, 1), "both": (0.5, 0.5), "in-both": (0.5, 0.5)}


def scale_by_degree(adjacency: Adjacency, scaling: Scaling, counted: Adjacency | None = None) -> Adjacency:
    """Scale as DGL does, by the degrees of `counted` (else its own). Self-loops count; a degree of zero counts as 1."""
    source = counted or adjacency

    def build() -> Adjacency:
        src_power, dst_power = _POWERS[scaling]
        needs_parent = src_power or source.parent_degrees is not None
        incoming, outgoing, loops, _ = source.degrees() if needs_parent else source.own_degrees()

        def scale(degree: Tensor, power: float) -> Tensor:
            return inverse_power(degree + loops, power) + (degree + loops == 0)

        src = scale(incoming if scaling == "in-both" else outgoing, src_power)[: adjacency.num_src]
        dst = scale(incoming, dst_power)[: adjacency.num_dst]
        diagonal = adjacency.diagonal
        if diagonal is not None:
            diagonal = diagonal * src[: len(diagonal)] * dst[: len(diagonal)]
        return adjacency.scaled(src if src_power else None, dst if dst_power else None, diagonal)

    return adjacency.derived(scaling, build)


def symmetric_operator(graph: dgl.DGLGraph, edge_weight: Tensor | None, unweighted: Scaling) -> Adjacency:
    """D^-½ A D^-½. With weights DGL takes out- and in-degrees; without, each layer has its own `unweighted` rule."""
    return scale_by_degree(adjacency_of(graph, edge_weight), unweighted if edge_weight is None else "both")


def require_whole_graph(layer: nn.Module, graph: dgl.DGLGraph) -> None:
    if getattr(graph, "is_block", False):
        raise InputError(
            f"{type(layer).__name__} takes several hops, and a block holds one. "
            "Use its model in dgl_deepgcn.models, which takes a list of blocks."
        )


def finish(activation: Activation, compute: Callable[..., Tensor], *args: Any, **parts: Any) -> Tensor:
    """`activation(compute(...))`, with ReLU fused into the op."""
    relu = activation in (torch.relu, nn.functional.relu) or (
        type(activation) is nn.ReLU and not (activation._forward_hooks or activation._forward_pre_hooks)
    )
    out = compute(*args, relu=relu, **parts)
    return out if relu or activation is None else activation(out)


def as_matrix(feat: Tensor, num_nodes: int) -> Tensor:
    """Checked (nodes, *) features as a dense matrix."""
    flat = feat.reshape(len(feat), feat.shape[1:].numel()) if isinstance(feat, Tensor) and feat.dim() != 2 else feat
    return ops.dense_features(flat, num_nodes)


class InDegreeGuard(nn.Module):
    """Refuses nodes that receive nothing, as DGL's layers do."""

    def __init__(self, allow_zero_in_degree: bool) -> None:
        super().__init__()
        self._allow_zero_in_degree = allow_zero_in_degree

    def set_allow_zero_in_degree(self, set_value: bool) -> None:
        self._allow_zero_in_degree = set_value

    def check_in_degrees(self, adjacency: Adjacency) -> None:
        def starved() -> bool:
            incoming, _, loops, _ = adjacency.own_degrees(outgoing=False)
            return bool(((incoming + loops)[: adjacency.num_dst] == 0).any())

        if not self._allow_zero_in_degree and adjacency.derived("starved", starved):
            raise dgl.DGLError(
                "The graph has 0-in-degree nodes, which would receive no message. "
                "Call graph = dgl.add_self_loop(graph), or pass allow_zero_in_degree=True."
            )
