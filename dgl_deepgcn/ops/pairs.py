"""From the nodes' rows to a row for each of many pairs. No gradient is added atomically."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dgl_deepgcn.graph import Adjacency, Edges
from dgl_deepgcn.graph.cpu.launch import as_array
from dgl_deepgcn.ops.backend import backend_for
from dgl_deepgcn.ops.cpu import pairs as kernels
from dgl_deepgcn.ops.cpu.addresses import MASTER
from dgl_deepgcn.ops.cpu.buffers import new_matrix
from dgl_deepgcn.ops.cpu.threads import count_parts, in_parts
from dgl_deepgcn.ops.functional import propagate
from dgl_deepgcn.ops.messages import aggregate


def pair_product(h: Tensor, pairs: Tensor) -> Tensor:
    """h[i] ⊙ h[j] for each row (i, j) of `pairs`, which must be valid ids.

    On a CPU neither h[i] nor h[j] is stored.
    """
    if backend_for(h) == "fused":
        return _PairProduct.apply(h.contiguous(), pairs.contiguous())
    indptr = torch.arange(len(pairs) + 1, device=pairs.device)
    first, second = (aggregate(Edges(indptr, end, len(h), is_batch=True), h) for end in pairs.T)
    return first * second


def common_sum(h: Tensor, common: Edges) -> Tensor:
    """For each pair, the sum of h[u] over its row of `common`."""
    if backend_for(h) == "fused":
        return _CommonSum.apply(h.contiguous(), common)
    return propagate(Adjacency(common), h)


class _PairProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, h: Tensor, pairs: Tensor) -> Tensor:
        ctx.save_for_backward(h, pairs)
        out = new_matrix((len(pairs), h.shape[1]), h)
        parts = count_parts(len(out), out.numel())
        in_parts(kernels.multiply, kernels.multiply_threaded, parts, *_arrays(pairs, h, out))
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        h, pairs = ctx.saved_tensors
        h_grad = torch.zeros_like(h, dtype=MASTER[h.dtype])
        in_parts(
            kernels.multiply_backward,
            kernels.multiply_backward_threaded,
            _column_parts(h, len(pairs)),
            *_arrays(pairs, h, grad, h_grad),
        )
        return h_grad.to(grad.dtype), None


class _CommonSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, h: Tensor, common: Edges) -> Tensor:
        ctx.common = common
        out = new_matrix((common.num_dst, h.shape[1]), h)
        parts = count_parts(len(out), len(common) * h.shape[1])
        arrays = _arrays(common.indptr, common.src, h, out)
        in_parts(kernels.total, kernels.total_threaded, parts, *arrays)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        common = ctx.common
        h_grad = grad.new_empty(common.num_src, grad.shape[1], dtype=MASTER[grad.dtype])
        in_parts(
            kernels.total_backward,
            kernels.total_backward_threaded,
            _column_parts(h_grad, len(common)),
            *_arrays(common.indptr, common.src, grad, h_grad),
        )
        return h_grad.to(grad.dtype), None


def _arrays(*tensors: Tensor) -> list[Any]:
    """NumPy has no bfloat16, so the kernels read its bits as int16."""
    return [as_array(x.view(torch.int16) if x.dtype is torch.bfloat16 else x) for x in tensors]


def _column_parts(h: Tensor, rows_added: int) -> int:
    return count_parts(-(-h.shape[1] // kernels.BLOCK), rows_added * h.shape[1])
