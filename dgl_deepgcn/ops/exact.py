"""Sums from which a term can be taken off again without a trace.

Terms are rounded to multiples of 2⁻³⁶ and summed in float64, which is exact up to 2¹⁷.
"""

import torch
from torch import Tensor

from dgl_deepgcn.ops.backend import kernels_for

_ROUNDING = 1.5 * 2**16  # adding this, and taking it off, leaves a multiple of 2⁻³⁶


def exact_sum(first: Tensor) -> tuple[Tensor, Tensor]:
    """A sum that starts at `first`, and its value in that one's dtype."""
    total = torch.zeros(first.shape, dtype=torch.float64, device=first.device)
    return total, add_exactly(total, first, 1, first)


def add_exactly(total: Tensor, term: Tensor, sign: int, like: Tensor) -> Tensor:
    """Add `term` to `total` in place, or take it off. Returns the sum in the dtype of `like`."""
    if like.dtype is torch.float64:  # which is precise enough, and would be coarsened
        return total.add_(term, alpha=sign).clone()
    kernels = kernels_for(like.dtype, like.device)
    if kernels is None or like.dtype is not torch.float32 or not total.numel():
        rounded = (term.double() + _ROUNDING) - _ROUNDING
        return total.add_(rounded, alpha=sign).to(like.dtype)
    out = kernels.new_matrix(total.shape, like)
    with kernels.launching(like.device):
        kernels.add_rounded(total, term.float().contiguous(), sign, _ROUNDING, out)
    return out
