"""The product of two nodes' rows, for many pairs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.graph import Edges
from dgl_deepgcn.graph.cpu.launch import as_array
from dgl_deepgcn.ops.backend import backend_for, is_transformed
from dgl_deepgcn.ops.cpu.buffers import new_matrix
from dgl_deepgcn.ops.messages import aggregate
from dgl_deepgcn.runtime.numba_tools import kernel


def pair_product(h: Tensor, pairs: Tensor) -> Tensor:
    """h[i] ⊙ h[j] for each row (i, j) of `pairs`, which must be valid ids.

    No gradient is added atomically, so results repeat. On a CPU neither h[i] nor h[j] is stored.
    """
    if backend_for(h) == "fused" and h.element_size() >= 4 and not is_transformed():
        return _PairProduct.apply(h.contiguous(), pairs.contiguous())
    indptr = torch.arange(len(pairs) + 1, device=pairs.device)
    first, second = (aggregate(Edges(indptr, end, len(h), is_batch=True), h) for end in pairs.T)
    return first * second


class _PairProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, h: Tensor, pairs: Tensor) -> Tensor:
        ctx.save_for_backward(h, pairs)
        out = new_matrix((len(pairs), h.shape[1]), h)
        _multiply(as_array(h), as_array(pairs), as_array(out))
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        h, pairs = ctx.saved_tensors
        h_grad = torch.zeros_like(h)
        _add_gradients(as_array(h), as_array(pairs), as_array(grad), as_array(h_grad))
        return h_grad, None


@kernel
def _multiply(h: np.ndarray, pairs: np.ndarray, out: np.ndarray) -> None:
    for number in range(len(pairs)):
        first, second, row = h[pairs[number, 0]], h[pairs[number, 1]], out[number]
        for column in range(len(row)):
            row[column] = first[column] * second[column]


@kernel
def _add_gradients(h: np.ndarray, pairs: np.ndarray, grad: np.ndarray, h_grad: np.ndarray) -> None:
    for number in range(len(pairs)):
        for end in range(2):
            total, other, row = h_grad[pairs[number, end]], h[pairs[number, 1 - end]], grad[number]
            for column in range(len(row)):
                total[column] += row[column] * other[column]
