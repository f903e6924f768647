"""The GraphSAGE layer of Hamilton et al. (2017)."""

from typing import Any

import torch
from torch import Tensor

from dgl_deepgcn import ops
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.graph.convert import edges_of
from dgl_deepgcn.graph.normalization import mean_by_count
from dgl_deepgcn.nn import inputs
from dgl_deepgcn.nn.common import finish
from dgl_deepgcn.nn.inputs import Pair, transformed
from dgl_deepgcn.ops.backend import uncompiled
from dgl_deepgcn.third_party import dgl


class SAGEConv(dgl.nn.SAGEConv):
    """A drop-in for `dgl.nn.SAGEConv`, from (num_src, in_feats) to (num_dst, out_feats).

        mean    h'ᵢ = W_self hᵢ + W meanⱼ(hⱼ) + b
        gcn     h'ᵢ = W (hᵢ + Σⱼ hⱼ) / (degree + 1) + b
        pool    h'ᵢ = W_self hᵢ + W maxⱼ relu(W_pool hⱼ + b_pool) + b

    A call's `edge_weight` multiplies each hⱼ, and is no part of the degree. Its `feat` may be a
    pair, of the sources and the destinations.

    Args:
        in_feats: A width, or the pair of those of the sources and the destinations.
        aggregator_type: One of the above, or "lstm", which DGL's own code computes.
        feat_drop: Dropout on the input.
        bias: Whether there is a b.
        norm: Any function for the result, after the activation.
        activation: Any function, or None. ReLU runs inside the kernel.

    Example:
        >>> import dgl, torch
        >>> SAGEConv(4, 3, "pool")(dgl.rand_graph(50, 200), torch.ones(50, 4)).shape
        torch.Size([50, 3])
    """

    @uncompiled
    def forward(self, graph: dgl.DGLGraph, feat: Pair, edge_weight: Tensor | None = None) -> Tensor:
        is_usual = inputs.has_matrices(feat) and inputs.is_scalar(edge_weight)
        if self._aggre_type == "lstm" or not (is_usual and self._has_plain_parts()):
            return super().forward(graph, feat, edge_weight)
        device = ops.graph_device(inputs.sources_of(feat))
        adjacency = edges_of(graph, edge_weight, device).adjacency
        source, target = inputs.both_ends(adjacency, feat, self._dropped)
        if self._aggre_type != "gcn":
            out = finish(self.activation, self._beside_self, adjacency, source, target)
        elif isinstance(feat, tuple):
            out = finish(self.activation, self._with_other_self, adjacency, source, target)
        else:
            operator, weight = mean_by_count(adjacency, own=1, loops=True), self.fc_neigh.weight.T
            out = finish(self.activation, ops.convolve, operator, source, weight, bias=self.bias)
        return out if self.norm is None else self.norm(out)

    def _has_plain_parts(self) -> bool:
        parts = (getattr(self, name, None) for name in ("fc_self", "fc_neigh", "fc_pool"))
        return inputs.are_plain(torch.nn.Linear, *parts) and self.fc_neigh.bias is None

    def _dropped(self, feat: Tensor, num_nodes: int) -> ops.Features:
        """Dense features get torch's dropout, so that a seed gives what it gives with DGL."""
        is_dense = isinstance(feat, Tensor) and feat.layout == torch.strided
        if is_dense or not inputs.are_plain(torch.nn.Dropout, self.feat_drop):
            return ops.prepare_features(self.feat_drop(feat.to_dense()), num_nodes)
        return ops.dropout(ops.prepare_features(feat, num_nodes), inputs.rate_of(self.feat_drop))

    def _beside_self(
        self, adjacency: Adjacency, source: ops.Features, target: ops.Features, **parts: Any
    ) -> Tensor:
        weight, own = self.fc_neigh.weight.T, transformed(self.fc_self, target)
        if self._aggre_type == "mean":
            return ops.convolve(mean_by_count(adjacency), source, weight, add=own, **parts)
        offers = transformed(self.fc_pool, source, relu=True)
        largest = ops.aggregate(adjacency.edges, offers, adjacency.weight, reducer="max")
        return ops.linear(largest, weight, add=own, **parts)

    def _with_other_self(
        self, adjacency: Adjacency, source: ops.Features, target: ops.Features, **parts: Any
    ) -> Tensor:
        """The "gcn" mean, where the destinations have features of their own."""
        operator = mean_by_count(adjacency, own=1)
        assert operator.dst_scale is not None
        own = ops.evaluated(transformed(self.fc_neigh, target))
        own = own * operator.dst_scale.to(own).unsqueeze(1)
        weight = self.fc_neigh.weight.T
        return ops.convolve(operator, source, weight, add=own, bias=self.bias, **parts)
