"""Muon (Jordan et al., 2024): momentum whose singular values are all brought near 1."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

_MOMENTUM = 0.9
_QUINTIC = 3.4445, -4.775, 2.0315  # the authors' coefficients of X, X³ and X⁵
_ITERATIONS = 5


class Muon(Optimizer):
    """The steps of `torch.optim.Muon` for square matrices, without weight decay.

    That one needs torch 2.9, and takes one matrix at a time. Here those of one size are stacked,
    which is six times as fast for a dozen of width 64.
    """

    def __init__(self, matrices: Iterable[nn.Parameter], lr: float) -> None:
        super().__init__(matrices, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        by_size: dict[int, dict[Tensor, Tensor]] = {}
        for matrix in group["params"]:
            if matrix.grad is not None:
                by_size.setdefault(len(matrix), {})[matrix] = self._direction(matrix, matrix.grad)
        for directions in by_size.values():
            updates = _orthogonalized(torch.stack(list(directions.values())))
            for matrix, update in zip(directions, updates, strict=True):
                matrix.add_(update, alpha=-group["lr"])

    def _direction(self, matrix: Tensor, grad: Tensor) -> Tensor:
        """Nesterov's."""
        state = self.state[matrix]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(matrix)
        momentum = state["momentum_buffer"].lerp_(grad, 1 - _MOMENTUM)
        return grad.lerp(momentum, _MOMENTUM).bfloat16()


def _orthogonalized(matrices: Tensor) -> Tensor:
    """About UVᵀ for each of the stacked matrices USVᵀ, by Newton and Schulz's iteration."""
    first, third, fifth = _QUINTIC
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        square = x @ x.mT
        factor = torch.baddbmm(square, square, square, beta=third, alpha=fifth)
        x = torch.baddbmm(x, factor, x, beta=first)
    return x
