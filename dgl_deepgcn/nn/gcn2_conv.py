"""The GCNII layer of Chen et al. (2020)."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.config import Variant
from dgl_deepgcn.errors import InputError, check_count
from dgl_deepgcn.graph import Adjacency, adjacency_of
from dgl_deepgcn.nn.common import Activation, InDegreeGuard, as_matrix, finish, symmetric_operator
from dgl_deepgcn.ops.backend import uncompiled
from dgl_deepgcn.third_party import dgl


def identity_strength(lambda_: float, layer: int) -> float:
    """β = ln(λ / layer + 1), for layers counted from 1."""
    if not 0 <= lambda_ < math.inf:
        raise InputError(f"lambda_ must be a finite number of 0 or more, not {lambda_!r}.")
    return math.log(lambda_ / check_count("layer", layer) + 1)


def gcn2(
    adjacency: Adjacency,
    h: Tensor,
    h0: Tensor,
    weight1: Tensor,
    weight2: Tensor | None,
    alpha: float,
    beta: float,
    variant: Variant,
    add: Tensor | None = None,
    **parts: Any,
) -> Tensor:
    """One GCNII layer, with any other `parts` of `ops.convolve`. With S = (1 − α)PH + αH₀:

    plain         (1 − β)S + β S W₁
    star          (1 − β)S + β((1 − α)PH W₁ + αH₀ W₂)
    star-authors  (1 − β)S + β(PH W₁ + H₀ W₂)
    star-arxiv    PH (I + W₁) + H₀ (αI + W₂)
    """
    if weight2 is None:
        parts.update(
            scale=1 - alpha, residual=h0, residual_scale=alpha, identity=1 - beta, gain=beta
        )
        return ops.convolve(adjacency, h, weight1, add=add, **parts)
    if variant == "star-arxiv":
        identities, gains = (1.0, alpha), (1.0, 1.0)
    else:
        identities = (1 - beta) * (1 - alpha), (1 - beta) * alpha
        gains = (beta * (1 - alpha), beta * alpha) if variant == "star" else (beta, beta)
    initial = ops.linear(h0, weight2, identity=identities[1], gain=gains[1], add=add)
    return ops.convolve(
        adjacency, h, weight1, identity=identities[0], gain=gains[0], add=initial, **parts
    )


class GCN2Conv(InDegreeGuard):
    """A drop-in for `dgl.nn.GCN2Conv`. Its weights start as the paper's, uniform in ±1/√in_feats.

        H' = activation(((1 − α)PH + αH₀)((1 − β)I + βW) + b)
        β = ln(λ / layer + 1),    P = D^-½ A D^-½

    H is (num_src, *, in_feats), H₀ (num_dst or more, *, in_feats), and H' (num_dst, *, in_feats).

    Args:
        layer: This layer's number, from 1.
        alpha, lambda_: α and λ. A tensor α may be learned.
        project_initial_features: False gives H₀ weights of its own, as in GCNII*.
        allow_zero_in_degree: Give a node without incoming edges no message, rather than raise.
        bias: Whether there is a b.
        activation: Any function, or None.

    Example:
        >>> import dgl, torch
        >>> graph, feat = dgl.rand_graph(50, 200).add_self_loop(), torch.ones(50, 4)
        >>> GCN2Conv(4, layer=1)(graph, feat, feat).shape
        torch.Size([50, 4])
    """

    def __init__(
        self,
        in_feats: int,
        layer: int,
        alpha: float | Tensor = 0.1,
        lambda_: float = 1,
        project_initial_features: bool = True,
        allow_zero_in_degree: bool = False,
        bias: bool = True,
        activation: Activation = None,
    ) -> None:
        super().__init__(allow_zero_in_degree)
        self._in_feats = in_feats
        self.alpha, self.beta = alpha, identity_strength(lambda_, layer)
        self.weight1 = nn.Parameter(torch.empty(in_feats, in_feats))
        self.weight2 = (
            None if project_initial_features else nn.Parameter(torch.empty(in_feats, in_feats))
        )
        self.bias = nn.Parameter(torch.empty(in_feats)) if bias else None
        self._activation = activation
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for weight in (self.weight1, self.weight2):
            if weight is not None:
                nn.init.uniform_(weight, -(self._in_feats**-0.5), self._in_feats**-0.5)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    @uncompiled
    def forward(
        self, graph: dgl.DGLGraph, feat: Tensor, feat_0: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        self.check_in_degrees(adjacency_of(graph, device=ops.graph_device(feat)))
        operator = symmetric_operator(graph, edge_weight, "in-both", feat)
        if isinstance(feat_0, Tensor) and feat_0.shape[0] > operator.num_dst:
            feat_0 = feat_0.to_dense()[: operator.num_dst]
        alpha, beta = self.alpha, self.beta
        has_more_axes = isinstance(feat, Tensor) and feat.dim() > 2
        if isinstance(alpha, Tensor) or isinstance(beta, Tensor) or has_more_axes:
            return self._unfused(operator, feat, feat_0)
        h = ops.dense_features(feat, operator.num_src, self._in_feats)
        h0 = ops.dense_features(feat_0, operator.num_dst, self._in_feats)
        layer = partial(gcn2, operator, h, h0, self.weight1, self.weight2, alpha, beta, "star")
        return finish(self._activation, layer, bias=self.bias)

    def _unfused(self, operator: Adjacency, feat: Tensor, feat_0: Tensor) -> Tensor:
        """The kernels take only matrices, and constants α and β."""
        shape = operator.num_dst, *feat.shape[1:]
        sums = ops.propagate(operator, as_matrix(feat, operator.num_src))
        smoothed = (1 - self.alpha) * sums.reshape(shape)
        initial = self.alpha * as_matrix(feat_0, operator.num_dst).reshape(feat_0.shape)
        weight2 = self.weight1 if self.weight2 is None else self.weight2
        mapped = smoothed @ self.weight1 + initial @ weight2
        out = (1 - self.beta) * (smoothed + initial) + self.beta * mapped
        out = out if self.bias is None else out + self.bias
        return out if self._activation is None else self._activation(out)

    def extra_repr(self) -> str:
        constants = f"alpha={self.alpha}, beta={self.beta:.4g}"
        return f"in={self._in_feats}, {constants}, star={self.weight2 is not None}"
