"""The Chebyshev convolution of Defferrard et al. (2016)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.errors import InputError, check_count
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.nn.common import Activation, finish, require_whole_graph, symmetric_operator
from dgl_deepgcn.ops.backend import uncompiled
from dgl_deepgcn.stack import dgl


def rescaled_laplacian(operator: Adjacency, lambda_max: float | Tensor) -> Adjacency:
    """L̂ = 2(I − P) / λ_max − I, for one λ_max or one for each destination."""

    def build() -> Adjacency:
        ratio = torch.full((operator.num_dst,), 2.0, dtype=torch.float64) / lambda_max
        dst_scale = -ratio if operator.dst_scale is None else -ratio * operator.dst_scale
        loops = 0 if operator.diagonal is None else operator.diagonal
        return replace(operator, dst_scale=dst_scale, diagonal=ratio * (1 - loops) - 1)

    return build() if isinstance(lambda_max, Tensor) else operator.derived(("laplacian", lambda_max), build)


def clenshaw_step(
    laplacian: Adjacency, latest: Tensor, terms: Sequence[Tensor], **last_parts: Any
) -> tuple[Tensor, tuple[Tensor, ...]]:
    """One hop of Clenshaw's recurrence for Σₖ Tₖ(L̂) Cₖ, which lets Cₖ = HWₖ be formed before propagating.

    Start with `latest` = C_K and `terms` = C₀ … C_{K−1}; when no terms are left, `latest` is the sum, finished with
    `last_parts` of `ops.convolve`.
    """
    if len(terms) == 1:
        return ops.propagate(laplacian, latest, add=terms[0], **last_parts), ()
    following = ops.propagate(laplacian, latest, scale=2.0, add=terms[-1])
    return following, (*terms[:-2], terms[-2] - latest[: laplacian.num_dst])


class ChebConv(nn.Module):
    """A drop-in for `dgl.nn.ChebConv`. `k` counts the terms, so the order is k − 1.

        H' = activation(Σⱼ Tⱼ(L̂) H Wⱼ + b),    L̂ = 2(I − D^-½ A D^-½) / λ_max − I

    `lambda_max` has one value for each graph of a batch, and is 2 if left out. Shapes: H (nodes, in_feats),
    H' (nodes, out_feats).
    """

    def __init__(
        self, in_feats: int, out_feats: int, k: int, activation: Activation = nn.functional.relu, bias: bool = True
    ) -> None:
        super().__init__()
        self._in_feats, self._k = in_feats, check_count("k", k)
        self.activation = activation
        self.linear = nn.Linear(k * in_feats, out_feats, bias)

    @uncompiled
    def forward(self, graph: dgl.DGLGraph, feat: Tensor, lambda_max: Sequence[float] | Tensor | None = None) -> Tensor:
        require_whole_graph(self, graph)
        laplacian = rescaled_laplacian(symmetric_operator(graph, None, "in-both"), _at_nodes(graph, lambda_max))
        x = ops.prepare_features(feat, laplacian.num_src, self._in_feats)
        return finish(self.activation, self._filter, laplacian, x, bias=self.linear.bias)

    def _filter(self, laplacian: Adjacency, x: ops.Features, **parts: Any) -> Tensor:
        weights = self.linear.weight.T.split(self._in_feats)
        if self._k == 1:
            return ops.linear(x, weights[0], **parts)
        latest, terms = ops.linear(x, weights[-1]), tuple(ops.linear(x, weight) for weight in weights[:-1])
        while terms:
            latest, terms = clenshaw_step(laplacian, latest, terms, **parts)
        return latest

    def extra_repr(self) -> str:
        return f"k={self._k}"


def _at_nodes(graph: dgl.DGLGraph, lambda_max: Sequence[float] | Tensor | None) -> float | Tensor:
    if lambda_max is None:
        return 2.0
    values = torch.as_tensor(lambda_max, dtype=torch.float64).cpu().flatten()
    if len(values) != graph.batch_size or not (values > 0).all():
        raise InputError(f"lambda_max must hold one positive number for each of the {graph.batch_size} graphs.")
    return values.repeat_interleave(graph.batch_num_nodes().cpu())
