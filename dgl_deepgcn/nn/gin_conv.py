"""The graph isomorphism layers of Xu et al. (2019) and, with edge features, Hu et al. (2020)."""

from typing import Any

import torch
from torch import Tensor

from dgl_deepgcn import ops
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.graph.convert import edges_of
from dgl_deepgcn.graph.normalization import mean_by_count
from dgl_deepgcn.nn import inputs
from dgl_deepgcn.nn.common import Activation, as_matrix, finish
from dgl_deepgcn.nn.inputs import Pair
from dgl_deepgcn.ops.backend import is_transformed, uncompiled
from dgl_deepgcn.third_party import dgl


class GINConv(dgl.nn.GINConv):
    """A drop-in for `dgl.nn.GINConv`, on features of the shape (nodes, *).

        h'ᵢ = activation(f((1 + ε) hᵢ + Σⱼ hⱼ))

    A call's `edge_weight` multiplies each hⱼ. Its `feat` may be a pair, of the sources and the
    destinations.

    Args:
        apply_func: f, or None. An `nn.Linear` runs inside the kernel.
        aggregator_type: "sum" as above, "mean" or "max".
        init_eps: ε.
        learn_eps: Whether ε is trained.
        activation: Any function, or None.

    Example:
        >>> import dgl, torch
        >>> GINConv()(dgl.graph(([0, 1], [2, 2])), torch.ones(3, 1)).flatten()
        tensor([1., 1., 3.])
    """

    @uncompiled
    def forward(self, graph: dgl.DGLGraph, feat: Pair, edge_weight: Tensor | None = None) -> Tensor:
        if not (inputs.is_scalar(edge_weight) and _are_alike(feat)):
            return super().forward(graph, feat, edge_weight)
        shape = inputs.sources_of(feat).shape[1:]
        adjacency = edges_of(
            graph, edge_weight, ops.graph_device(inputs.sources_of(feat))
        ).adjacency
        source, target = inputs.both_ends(adjacency, feat, as_matrix)
        if self._aggregator_type == "max":
            largest = ops.aggregate(adjacency.edges, source, adjacency.weight, reducer="max")
            return _applied(
                self, self.activation, shape, None, _plus_own(self.eps, largest, target)
            )
        operator = mean_by_count(adjacency) if self._aggregator_type == "mean" else adjacency
        share, own = _own_share(self.eps, target)
        parts = {"residual": own, "residual_scale": share}
        return _applied(self, self.activation, shape, operator, source, **parts)


class GINEConv(dgl.nn.GINEConv):
    """A drop-in for `dgl.nn.GINEConv`. The edges' features have the shape of the nodes'.

        h'ᵢ = f((1 + ε) hᵢ + Σⱼ relu(hⱼ + eⱼᵢ))

    Args:
        apply_func: f, or None.
        init_eps: ε.
        learn_eps: Whether ε is trained.

    Example:
        >>> import dgl, torch
        >>> graph, edge_feat = dgl.graph(([0, 1], [2, 2])), torch.tensor([[-5.0], [2.0]])
        >>> GINEConv()(graph, torch.ones(3, 1), edge_feat).flatten()
        tensor([1., 1., 4.])
    """

    @uncompiled
    def forward(self, graph: dgl.DGLGraph, node_feat: Pair, edge_feat: Tensor) -> Tensor:
        first = inputs.sources_of(node_feat)
        is_inherited = getattr(self.message, "__func__", None) is dgl.nn.GINEConv.message
        if not (is_inherited and _are_alike(node_feat) and _are_alike((first, edge_feat))):
            return super().forward(graph, node_feat, edge_feat)
        layout = edges_of(graph, None, ops.graph_device(first))
        adjacency: Adjacency = layout.adjacency
        source, target = inputs.both_ends(adjacency, node_feat, as_matrix)
        if edge_feat.shape[0] != graph.num_edges():
            raise dgl.DGLError(
                f"The edge features have {len(edge_feat)} rows, "
                f"but the graph has {graph.num_edges()} edges."
            )
        table = edge_feat.reshape(edge_feat.shape[0], source.shape[1])
        total = ops.aggregate(adjacency.edges, source, edge_feat=table, edge_ids=layout.edge_ids)
        return _applied(self, None, first.shape[1:], None, _plus_own(self.eps, total, target))


def _are_alike(feat: Pair) -> bool:
    """Whether the rows of a pair need no broadcasting or conversion."""
    if not isinstance(feat, tuple):
        return True
    return feat[0].shape[1:] == feat[1].shape[1:] and feat[0].dtype == feat[1].dtype


def _own_share(eps: Tensor, target: Tensor) -> tuple[float, Tensor]:
    """A number and a tensor whose product is (1 + ε)·target. Reading ε would make a GPU wait."""
    if eps.requires_grad or not eps.is_cpu or is_transformed():
        return 1.0, (1 + eps).to(target.dtype) * target
    return 1 + float(eps), target


def _plus_own(eps: Tensor, total: Tensor, target: Tensor) -> Tensor:
    share, own = _own_share(eps, target)
    return total.add(own, alpha=share)


def _applied(
    layer: Any,
    activation: Activation,
    shape: torch.Size,
    operator: Adjacency | None,
    x: Tensor,
    **parts: Any,
) -> Tensor:
    """activation(f(`ops.convolve` of the rest)), where f reads rows of the given `shape`."""
    function = layer.apply_func
    if function is not None and inputs.are_plain(torch.nn.Linear, function) and len(shape) == 1:
        parts["bias"] = function.bias
        return finish(activation, ops.convolve, operator, x, function.weight.T, **parts)
    out = x if operator is None else ops.propagate(operator, x, **parts)
    out = out.reshape(out.shape[0], *shape)
    out = out if function is None else function(out)
    return out if activation is None else activation(out)
