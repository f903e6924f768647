"""The attention layers of Veličković et al. (2018) and Brody et al. (2022)."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.graph.convert import Layout, edges_of
from dgl_deepgcn.nn import inputs
from dgl_deepgcn.nn.common import check_in_degrees
from dgl_deepgcn.nn.inputs import Pair, transformed
from dgl_deepgcn.ops.activations import is_relu
from dgl_deepgcn.ops.backend import uncompiled
from dgl_deepgcn.third_party import dgl

Output = Tensor | tuple[Tensor, Tensor]


def head_products(x: Tensor, vectors: Tensor) -> tuple[Tensor, ...]:
    """For each of the (k, heads, width) `vectors`, its products with `x`, as (rows, heads, 1)."""
    count, heads, width = vectors.shape
    eye = torch.eye(heads, dtype=vectors.dtype, device=vectors.device)
    weight = vectors.permute(1, 2, 0).unsqueeze(3) * eye.view(heads, 1, 1, heads)
    products = ops.evaluated(ops.linear(x, weight.reshape(heads * width, count * heads)))
    return products.view(-1, count, heads, 1).unbind(1)


class GATConv(dgl.nn.GATConv):
    """A drop-in for `dgl.nn.GATConv`, from (num_src, in_feats) to (num_dst, num_heads, out_feats).

        αⱼᵢ = softmaxⱼ(leaky_relu(a_l · W hⱼ + a_r · W hᵢ))
        h'ᵢ = activation(Σⱼ αⱼᵢ W hⱼ + residual(hᵢ) + b)

    A call's `edge_weight` multiplies α, and with `get_attention` it returns α too, as (edges,
    num_heads, 1). Its `feat` may be a pair, of the sources and the destinations.

    Args:
        in_feats: A width, or the pair of those of the sources and the destinations.
        out_feats: The width of each of the `num_heads` heads.
        feat_drop, attn_drop: Dropout on the input, and on α.
        negative_slope: Of the leaky ReLU.
        residual: Add hᵢ, through a dense layer if its width differs.
        activation: Any function, or None.
        allow_zero_in_degree: Give a node without incoming edges no message, rather than raise.
        bias: Whether there is a b.

    Example:
        >>> import dgl, torch
        >>> graph = dgl.rand_graph(50, 200).add_self_loop()
        >>> GATConv(4, 3, num_heads=2)(graph, torch.ones(50, 4)).shape
        torch.Size([50, 2, 3])
    """

    @uncompiled
    def forward(
        self,
        graph: dgl.DGLGraph,
        feat: Pair,
        edge_weight: Tensor | None = None,
        get_attention: bool = False,
    ) -> Output:
        maps = (self.fc_src, self.fc_dst) if hasattr(self, "fc_src") else (self.fc, self.fc)
        if not (_is_usual(self, feat, maps) and inputs.is_scalar(edge_weight)):
            return super().forward(graph, feat, edge_weight, get_attention)
        layout, source, target = _read(self, graph, feat, edge_weight)
        x = transformed(maps[0], source)
        if isinstance(feat, tuple) or maps[0] is not maps[1]:
            (left,) = head_products(x, self.attn_l)
            (right,) = head_products(transformed(maps[1], target), self.attn_r)
        else:
            left, right = head_products(x, torch.cat([self.attn_l, self.attn_r]))
            right = ops.at_destinations(layout.adjacency, right)
        x = x.view(-1, self._num_heads, self._out_feats)
        return _attended(self, layout, x, ops.Scores(left, right), target, self.bias, get_attention)


class GATv2Conv(dgl.nn.GATv2Conv):
    """A drop-in for `dgl.nn.GATv2Conv`, with the shapes and most arguments of `GATConv`.

        αⱼᵢ = softmaxⱼ(a · leaky_relu(W_src hⱼ + W_dst hᵢ))
        h'ᵢ = activation(Σⱼ αⱼᵢ W_src hⱼ + residual(hᵢ))

    Args:
        bias: Whether the dense layers have one.
        share_weights: Let W_dst be W_src.

    Example:
        >>> import dgl, torch
        >>> graph = dgl.rand_graph(50, 200).add_self_loop()
        >>> GATv2Conv(4, 3, num_heads=2)(graph, torch.ones(50, 4), get_attention=True)[1].shape
        torch.Size([250, 2, 1])
    """

    @uncompiled
    def forward(self, graph: dgl.DGLGraph, feat: Pair, get_attention: bool = False) -> Output:
        if not _is_usual(self, feat, (self.fc_src, self.fc_dst)):
            return super().forward(graph, feat, get_attention)
        layout, source, target = _read(self, graph, feat, None)
        shape = -1, self._num_heads, self._out_feats
        left = transformed(self.fc_src, source).view(shape)
        if self.share_weights and not isinstance(feat, tuple):
            right = ops.at_destinations(layout.adjacency, left)
        else:
            right = transformed(self.fc_dst, target).view(shape)
        scores = ops.Scores(left, right, self.attn[0])
        return _attended(self, layout, left, scores, target, None, get_attention)


def _is_usual(layer: Any, feat: Pair, maps: tuple[nn.Module, nn.Module]) -> bool:
    residual = nn.Linear if isinstance(layer.res_fc, nn.Linear) else dgl.nn.pytorch.utils.Identity
    return (
        inputs.has_matrices(feat)
        and inputs.are_plain(nn.Linear, *maps)
        and inputs.are_plain(nn.Dropout, layer.feat_drop, layer.attn_drop)
        and inputs.are_plain(nn.LeakyReLU, layer.leaky_relu)
        and inputs.are_plain(residual, layer.res_fc)
    )


def _read(
    layer: Any, graph: dgl.DGLGraph, feat: Pair, edge_weight: Tensor | None
) -> tuple[Layout, ops.Features, ops.Features]:
    """The graph, and the rows of its sources and destinations after dropout."""
    device = ops.graph_device(inputs.sources_of(feat))
    check_in_degrees(layer, edges_of(graph, None, device).adjacency)
    layout, drop = edges_of(graph, edge_weight, device), inputs.rate_of(layer.feat_drop)

    def prepare(rows: Tensor, count: int) -> ops.Features:
        return ops.dropout(ops.prepare_features(rows, count), drop)

    return layout, *inputs.both_ends(layout.adjacency, feat, prepare)


def _attended(
    layer: Any,
    layout: Layout,
    x: Tensor,
    scores: ops.Scores,
    target: ops.Features,
    bias: Tensor | None,
    gives_attention: bool,
) -> Output:
    out, attention = ops.attend(
        layout.adjacency.edges,
        x,
        scores,
        slope=layer.leaky_relu.negative_slope,
        dropout=inputs.rate_of(layer.attn_drop),
        weight=layout.adjacency.weight,
        gives_attention=gives_attention,
    )
    relu, shape = is_relu(layer.activation), out.shape
    finish = partial(ops.convolve, None, add=out.flatten(1), relu=relu)
    if isinstance(layer.res_fc, nn.Linear):
        own_bias = bias if layer.res_fc.bias is None else layer.res_fc.bias
        out = finish(target, layer.res_fc.weight.T, bias=own_bias)
    elif layer.res_fc is not None:
        out = finish(target.to_dense().to(out.dtype), bias=bias)
    elif bias is not None or relu:
        out = finish(out.flatten(1), add=None, bias=bias)
    out = out.view(shape)
    if layer.activation and not relu:
        out = layer.activation(out)
    if attention is None:
        return out
    edge_ids = layout.edge_ids.to(attention.device, torch.int64)
    in_graphs_order = torch.empty_like(attention).index_copy(0, edge_ids, attention)
    return out, in_graphs_order.to(x.dtype).unsqueeze(2)
