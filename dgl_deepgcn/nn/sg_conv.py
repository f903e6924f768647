"""The simplified graph convolution of Wu et al. (2019)."""

import operator

import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.errors import check_count
from dgl_deepgcn.graph import Adjacency, adjacency_of
from dgl_deepgcn.nn.common import Activation, InDegreeGuard, require_whole_graph, symmetric_operator
from dgl_deepgcn.ops.backend import is_transformed, uncompiled
from dgl_deepgcn.third_party import dgl


class SGConv(InDegreeGuard):
    """A drop-in for `dgl.nn.SGConv`.

        H' = norm(Pᵏ H) Wᵀ + b,    P = D^-½ A D^-½

    `cached` keeps the work on H for as long as the same graph and tensors are passed; DGL's cache ignores what is
    passed later. Shapes: H (nodes, in_feats), H' (nodes, out_feats).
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
        self._cache: tuple[tuple, list[int], tuple[ops.Features, Adjacency | None]] | None = None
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
        tensors = [tensor for tensor in (feat, edge_weight) if isinstance(tensor, Tensor)]
        changing = (
            torch.is_inference_mode_enabled()
            or is_transformed()
            or any(t.requires_grad or t.is_inference() for t in tensors)
        )
        if not self._cached or changing:
            x, pending = self._prepare(graph, feat, edge_weight, reused=False)
        else:
            inputs, versions = (matrix, feat, edge_weight), [tensor._version for tensor in tensors]
            if not (
                self._cache
                and all(map(operator.is_, inputs, self._cache[0]))
                and versions == self._cache[1]
            ):
                self._cache = inputs, versions, self._prepare(graph, feat, edge_weight, reused=True)
            x, pending = self._cache[2]
        if pending is not None:
            with ops.one_run():
                h = self._smooth(pending, ops.linear(x, self.fc.weight.T))
                return ops.evaluated(ops.convolve(None, h, bias=self.fc.bias))
        return ops.linear(
            x if self.norm is None else self.norm(x), self.fc.weight.T, bias=self.fc.bias
        )  # type: ignore[arg-type]

    def _prepare(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None, reused: bool
    ) -> tuple[ops.Features, Adjacency | None]:
        """PᵏH; or, where Pᵏ(HWᵀ) is cheaper, H and the operator that is still to be applied."""
        walk = symmetric_operator(graph, edge_weight, "in-both", feat)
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

    def extra_repr(self) -> str:
        return f"k={self._k}, cached={self._cached}"
