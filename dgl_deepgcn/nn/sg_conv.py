"""The simplified graph convolution of Wu et al. (2019)."""

import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.errors import check_count
from dgl_deepgcn.graph import Adjacency, adjacency_of
from dgl_deepgcn.nn.common import (
    Activation,
    InDegreeGuard,
    as_matrix,
    require_whole_graph,
    symmetric_operator,
)
from dgl_deepgcn.ops.backend import is_transformed, uncompiled
from dgl_deepgcn.ops.stock import is_watched
from dgl_deepgcn.runtime.versions import versions_of
from dgl_deepgcn.third_party import dgl

_Prepared = tuple[ops.Features, Adjacency | None]


class _Cache(NamedTuple):
    inputs: tuple[object, ...]
    versions: list[int]
    prepared: _Prepared


class SGConv(InDegreeGuard):
    """A drop-in for `dgl.nn.SGConv`, from (nodes, *, in_feats) to (nodes, *, out_feats).

        H' = norm(Pᵏ H) Wᵀ + b,    P = D^-½ A D^-½

    Args:
        k: The hops.
        cached: Keep the work on H for as long as the same graph and tensors are passed. DGL's
            cache ignores what is passed later.
        bias: Whether there is a b.
        norm: Any function, or None.
        allow_zero_in_degree: Give a node without incoming edges no message, rather than raise.

    Example:
        >>> import dgl, torch
        >>> graph, feat = dgl.rand_graph(50, 200).add_self_loop(), torch.ones(50, 4)
        >>> SGConv(4, 3, k=2)(graph, feat).shape
        torch.Size([50, 3])
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        k: int = 1,
        cached: bool = False,
        bias: bool = True,
        norm: Activation = None,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__(allow_zero_in_degree)
        self.fc = nn.Linear(in_feats, out_feats, bias=bias)
        self._k, self._cached = check_count("k", k, least=0), cached
        self.norm = norm
        self._cache: _Cache | None = None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.fc.weight)
        if self.fc.bias is not None:
            nn.init.zeros_(self.fc.bias)

    @uncompiled
    def forward(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        require_whole_graph(self, graph)
        matrix = adjacency_of(graph, device=ops.graph_device(feat))
        self.check_in_degrees(matrix)
        x, pending = self._prepared(graph, matrix, feat, edge_weight)
        if pending is not None:
            with ops.one_run():
                h = self._smooth(pending, ops.linear(x, self.fc.weight.T))
                return ops.evaluated(ops.convolve(None, h, bias=self.fc.bias))
        if self.norm is not None:
            x = self.norm(x.to_dense())
        if not self._can_fuse(feat):
            return self.fc(x)
        return ops.linear(x, self.fc.weight.T, bias=self.fc.bias)

    def _can_fuse(self, feat: Tensor) -> bool:
        """Whether the kernels may stand in for a call of `fc`."""
        has_more_axes = isinstance(feat, Tensor) and feat.dim() > 2
        return type(self.fc) is nn.Linear and not is_watched(self.fc) and not has_more_axes

    def _prepared(
        self, graph: dgl.DGLGraph, matrix: Adjacency, feat: Tensor, edge_weight: Tensor | None
    ) -> _Prepared:
        """`_prepare`, from the cache where that is sure to hold."""
        tensors = [tensor for tensor in (feat, edge_weight) if isinstance(tensor, Tensor)]
        is_tracked = any(tensor.requires_grad or tensor.is_inference() for tensor in tensors)
        if not self._cached or is_tracked or is_transformed() or torch.is_inference_mode_enabled():
            return self._prepare(graph, feat, edge_weight, reused=False)
        inputs = matrix, feat, edge_weight, self._can_fuse(feat)
        versions = versions_of(tensors)
        old = self._cache
        if old is None or versions != old.versions or any(map(operator.is_not, inputs, old.inputs)):
            prepared = self._prepare(graph, feat, edge_weight, reused=True)
            old = self._cache = _Cache(inputs, versions, prepared)
        return old.prepared

    def _prepare(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None, reused: bool
    ) -> _Prepared:
        """PᵏH; or, where Pᵏ(HWᵀ) is cheaper, H and the operator that is still to be applied."""
        walk = symmetric_operator(graph, edge_weight, "in-both", feat)
        if not self._can_fuse(feat):
            return self._smooth(walk, as_matrix(feat, walk.num_src)).reshape(feat.shape), None
        x = ops.prepare_features(feat, walk.num_src, self.fc.in_features)
        narrows = self.norm is None and self.fc.out_features < self.fc.in_features
        if narrows and not (reused and isinstance(x, Tensor)):
            return x, walk
        with ops.one_run():
            return ops.evaluated(self._smooth(walk, x.to_dense())), None

    def _smooth(self, walk: Adjacency, h: Tensor) -> Tensor:
        for _ in range(self._k):
            h = ops.propagate(walk, h)
        return h

    def __getstate__(self) -> dict[str, Any]:
        """A saved layer must not hold the graph and the features that it last saw."""
        return {**super().__getstate__(), "_cache": None}

    def extra_repr(self) -> str:
        return f"k={self._k}, cached={self._cached}"
