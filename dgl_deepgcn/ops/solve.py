"""Personalised PageRank to the limit, by an iterative sparse solve."""

import math
from typing import Any

import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.ops.functional import propagate
from dgl_deepgcn.ops.run import evaluated, one_run

_CHECK_EVERY = 8  # iterations


class _Solve(torch.autograd.Function):
    """Z with (I − damping·P) Z = B. The gradient is the same solve with Pᵀ: no iterate is kept."""

    @staticmethod
    def forward(right: Tensor, adjacency: Adjacency, damping: float) -> Tensor:
        precision = torch.finfo(right.dtype).eps
        # The error shrinks by `damping` a step. Twice the steps cover an operator whose norm
        # exceeds its spectral radius.
        steps = 2 * math.log(precision) / math.log(damping) if damping else 0
        z = right
        for _ in range(2 + int(steps / _CHECK_EVERY)):
            with one_run():
                for _ in range(_CHECK_EVERY):
                    previous, z = z, propagate(adjacency, z, scale=damping, add=right)
                previous, z = evaluated(previous), evaluated(z)
            if not z.numel() or (z - previous).abs().max() <= precision * z.abs().max():
                break
        return z

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, ctx.adjacency, ctx.damping = inputs

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Solve.apply(grad, ctx.adjacency.transposed(), ctx.damping), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return _Solve.apply(tangent, ctx.adjacency, ctx.damping)


def personalized_pagerank(adjacency: Adjacency, x: Tensor, alpha: float) -> Tensor:
    """α (I − (1 − α)P)⁻¹ X, to rounding error.

    Args:
        adjacency: P, whose spectral radius is at most 1.
        x: X, (nodes, width).
        alpha: The chance of a restart, above 0.
    """
    if not 0 < alpha <= 1:
        raise InputError(f"alpha must be above 0 and at most 1, not {alpha!r}.")
    dtype = torch.promote_types(x.dtype, torch.float32)  # half precision would not converge
    x = evaluated(x).to(dtype)
    z = _Solve.apply(alpha * x, adjacency, 1 - alpha)
    if adjacency.requires_grad:  # the implicit gradient for the edge weights; adds zero
        change = evaluated(propagate(adjacency, z.detach(), scale=1 - alpha))
        z = z + _Solve.apply(change - change.detach(), adjacency, 1 - alpha)
    return z
