"""The Chebyshev convolution of Defferrard et al. (2016)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.errors import InputError, check_count
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.graph.normalization import rescaled_laplacian
from dgl_deepgcn.nn.common import Activation, finish, require_whole_graph, symmetric_operator
from dgl_deepgcn.ops.backend import uncompiled
from dgl_deepgcn.ops.stock import is_watched
from dgl_deepgcn.third_party import dgl


def clenshaw_step(
    laplacian: Adjacency,
    latest: Tensor,
    before: Tensor | None,
    term: Tensor,
    is_last: bool,
    **last_parts: Any,
) -> Tensor:
    """One hop of Clenshaw's recurrence for Σₖ Tₖ(L̂) Cₖ, in which Cₖ = HWₖ is formed first.

        Bₖ = Cₖ + 2L̂Bₖ₊₁ − Bₖ₊₂,    B_K = C_K,    sum = C₀ + L̂B₁ − B₂

    `latest` is Bₖ₊₁, `before` Bₖ₊₂ and `term` Cₖ. The sum takes `last_parts` of `ops.convolve`.
    """
    parts = last_parts if is_last else {"scale": 2.0}
    return ops.propagate(laplacian, latest, residual=before, residual_scale=-1.0, add=term, **parts)


class ChebConv(nn.Module):
    """A drop-in for `dgl.nn.ChebConv`, from (nodes, in_feats) to (nodes, out_feats).

        H' = activation(Σⱼ Tⱼ(L̂) H Wⱼ + b),    L̂ = 2(I − D^-½ A D^-½) / λ_max − I

    A call's `lambda_max` has one value for each graph of a batch, and is 2 if left out.

    Args:
        k: The terms, so the order is k − 1.
        activation: Any function, or None.
        bias: Whether there is a b.

    Example:
        >>> import dgl, torch
        >>> graph, feat = dgl.rand_graph(50, 200).add_self_loop(), torch.ones(50, 4)
        >>> ChebConv(4, 3, k=3)(graph, feat).shape
        torch.Size([50, 3])
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        k: int,
        activation: Activation = nn.functional.relu,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self._in_feats, self._k = in_feats, check_count("k", k)
        self.activation = activation
        self.linear = nn.Linear(k * in_feats, out_feats, bias)

    @uncompiled
    def forward(
        self, graph: dgl.DGLGraph, feat: Tensor, lambda_max: Sequence[float] | Tensor | None = None
    ) -> Tensor:
        require_whole_graph(self, graph)
        operator = symmetric_operator(graph, None, "in-both", feat)
        laplacian = rescaled_laplacian(operator, _at_nodes(graph, lambda_max, operator.device))
        x = ops.prepare_features(feat, laplacian.num_src, self._in_feats)
        if type(self.linear) is not nn.Linear or is_watched(self.linear):
            out = self.linear(self._terms(laplacian, x.to_dense()))
            return out if self.activation is None else self.activation(out)
        return finish(self.activation, self._filter, laplacian, x, bias=self.linear.bias)

    def _terms(self, laplacian: Adjacency, x: Tensor) -> Tensor:
        """Each Tⱼ(L̂)H, side by side, for a `linear` that has to be called."""
        terms = [x, ops.propagate(laplacian, x)]
        while len(terms) < self._k:
            terms.append(2 * ops.propagate(laplacian, terms[-1]) - terms[-2])
        return torch.cat(terms[: self._k], dim=1)

    def _filter(self, laplacian: Adjacency, x: ops.Features, **parts: Any) -> Tensor:
        weights = self.linear.weight.T.split(self._in_feats)
        if self._k == 1:
            return ops.linear(x, weights[0], **parts)
        latest, before = ops.linear(x, weights[-1]), None
        for k in reversed(range(self._k - 1)):
            term = ops.linear(x, weights[k])
            latest, before = clenshaw_step(laplacian, latest, before, term, k == 0, **parts), latest
        return latest

    def extra_repr(self) -> str:
        return f"k={self._k}"


def _at_nodes(
    graph: dgl.DGLGraph, lambda_max: Sequence[float] | Tensor | None, device: torch.device
) -> float | Tensor:
    if lambda_max is None:
        return 2.0
    values = torch.as_tensor(lambda_max, dtype=torch.float64).cpu().flatten()
    if len(values) != graph.batch_size or not (values > 0).all():
        raise InputError(
            f"lambda_max must hold one positive number for each of the {graph.batch_size} graphs."
        )
    if len(values) == 1 and not values.requires_grad:
        return float(values)
    return values.repeat_interleave(graph.batch_num_nodes().cpu()).to(device)
