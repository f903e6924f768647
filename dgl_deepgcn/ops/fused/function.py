"""The op as an autograd function over the kernels. It keeps S and one bit an entry for backward."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.ops import definition
from dgl_deepgcn.ops.definition import Form
from dgl_deepgcn.ops.fused import buffers, dense, kernels
from dgl_deepgcn.ops.fused.simd import LANES, LaneBits
from dgl_deepgcn.ops.fused.threads import count_parts, launch
from dgl_deepgcn.ops.mask import KEEP_ALL

_DTYPES = np.dtype(np.float32), np.dtype(np.float64)
_ABSENT = {dtype: np.empty((0, 0), dtype) for dtype in _DTYPES}
_NO_GRAPH = {dtype: tuple(np.empty(0, kind) for kind in (np.int64, np.int32, dtype, dtype)) for dtype in _DTYPES}
_NO_BITS = np.empty((0, 0), LaneBits)


def _array(tensor: Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.numpy(force=True))


def _tensor(array: np.ndarray) -> Tensor | None:
    return torch.from_numpy(array) if len(array) else None


def _panels(weight: np.ndarray, transpose: bool, identity: float, gain: float) -> np.ndarray:
    depth, width = weight.shape[::-1] if transpose else weight.shape
    panels = buffers.empty((-(-width // LANES) * depth, LANES), weight.dtype)
    dense.pack(weight, transpose, identity, gain, panels)
    return panels


def _forward(
    x: Tensor,
    weight: Tensor | None,
    residual: Tensor | None,
    add: Tensor | None,
    bias: Tensor | None,
    adjacency: Adjacency | None,
    form: Form,
    keep_support: bool = False,
    keep_alive: bool = False,
) -> tuple[Tensor, np.ndarray, np.ndarray]:
    inputs = _array(x)
    dtype = inputs.dtype
    absent = _ABSENT[dtype]
    csr = _NO_GRAPH[dtype] if adjacency is None else adjacency.csr(dtype)
    rows, depth = len(inputs) if adjacency is None else adjacency.num_dst, inputs.shape[1]
    width = depth if weight is None else weight.shape[1]
    out = buffers.empty((rows, width), dtype)
    support = buffers.empty((rows, depth), dtype) if keep_support else absent
    alive = np.empty((rows, -(-width // LANES)), LaneBits) if keep_alive else _NO_BITS
    launch(
        kernels.forward,
        kernels.forward_threaded,
        count_parts(rows, (rows + len(csr[1])) * max(depth, width)),
        *csr,
        inputs,
        form.scale,
        absent if residual is None else _array(residual),
        form.residual_scale,
        absent if weight is None else _panels(_array(weight), False, form.identity, form.gain),
        absent if add is None else _array(add),
        absent if bias is None else _array(bias)[None],
        form.relu,
        *form.mask,
        support,
        alive,
        out,
    )
    return torch.from_numpy(out), support, alive


class _Convolve(torch.autograd.Function):
    """S is a second output, so that autograd can follow it when the backward pass is itself differentiated."""

    @staticmethod
    def forward(ctx: Any, *args: Any) -> tuple[Tensor, Tensor | None]:
        x, weight, _, _, _, adjacency, ctx.form = args
        ctx.recall = None if adjacency is None else adjacency.recall()
        weight_grad = ctx.needs_input_grad[1]
        gates = ctx.form.relu or ctx.form.mask.threshold > 0
        out, kept, alive = _forward(*args, weight_grad and adjacency is not None, gates)  # type: ignore[call-arg]
        support = _tensor(kept)
        ctx.save_for_backward(x if weight_grad and support is None else support, weight, _tensor(alive))
        ctx.set_materialize_grads(False)
        return out, support

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, support_grad: Tensor | None) -> tuple[Tensor | None, ...]:
        form = ctx.form
        needs_x, _, needs_residual, needs_add = ctx.needs_input_grad[:4]
        # The kernel can write factor·dS for free, which is the residual's gradient.
        factor = 1.0
        if grad is None or support_grad is not None or torch.is_grad_enabled():
            gated, scaled, weight_grad, bias_grad = _differentiable_gradients(ctx, grad, support_grad)
        else:
            factor = form.residual_scale if needs_residual and ctx.needs_input_grad[1] else 1.0
            gated, scaled, weight_grad, bias_grad = _fused_gradients(ctx, grad, factor)
        x_grad = residual_grad = None
        if scaled is not None and needs_x:
            x_grad = scaled
            if ctx.recall is not None:
                back = Form(form.scale / factor, 0.0, 0.0, 1.0, False, KEEP_ALL)
                x_grad = convolve(scaled, None, None, None, None, ctx.recall().transposed(), back)
        if scaled is not None and needs_residual:
            residual_grad = scaled if factor == form.residual_scale else scaled * form.residual_scale
        return x_grad, weight_grad, residual_grad, gated if needs_add else None, bias_grad, None, None


def _fused_gradients(ctx: Any, grad: Tensor, factor: float) -> tuple[Tensor | None, ...]:
    """G (the gradient before ReLU and dropout), factor·dS, dW and the bias's gradient."""
    support, weight, alive = ctx.saved_tensors
    needs_x, needs_weight, needs_residual, needs_add, needs_bias = ctx.needs_input_grad[:5]
    if weight is None and alive is None and not needs_bias:
        return grad, grad, None, None
    form, incoming = ctx.form, _array(grad)
    dtype, (rows, width) = incoming.dtype, incoming.shape
    depth = width if weight is None else weight.shape[0]
    parts = count_parts(rows, rows * max(depth, width))
    absent = _ABSENT[dtype]
    through_weight = weight is not None and (needs_x or needs_residual)
    gated = buffers.empty((rows, width), dtype) if alive is not None and (weight is None or needs_add) else absent
    support_grad = buffers.empty((rows, depth), dtype) if through_weight else absent
    weight_grads = buffers.empty((parts, depth, width), dtype) if needs_weight else absent.reshape(0, 0, 0)
    bias_grads = np.empty((parts, width), dtype) if needs_bias else absent
    launch(
        kernels.backward,
        kernels.backward_threaded,
        parts,
        incoming,
        _NO_BITS if alive is None else alive.numpy(),
        form.mask.scale,
        _array(support) if needs_weight else absent,
        _panels(_array(weight), True, factor * form.identity, factor * form.gain) if through_weight else absent,
        gated,
        support_grad,
        weight_grads,
        bias_grads,
    )
    before_gates = grad if alive is None else _tensor(gated)
    return (
        before_gates,
        before_gates if weight is None else _tensor(support_grad),
        torch.from_numpy(dense.total(weight_grads, form.gain, buffers.empty((depth, width), dtype)))
        if needs_weight
        else None,
        torch.from_numpy(bias_grads.sum(0)) if needs_bias else None,
    )


def _differentiable_gradients(ctx: Any, grad: Tensor | None, support_grad: Tensor | None) -> tuple[Tensor | None, ...]:
    """`_fused_gradients` in torch's own ops, for gradients of gradients."""
    if grad is None:
        return None, support_grad, None, None
    support, weight, alive = ctx.saved_tensors
    if alive is not None:
        bits = (alive.unsqueeze(2) >> torch.arange(LANES)) & 1
        grad = grad * bits.flatten(1)[:, : grad.shape[1]] * ctx.form.mask.scale
    through = grad if weight is None else grad @ definition.mapping(weight, ctx.form).T
    return (
        grad,
        through if support_grad is None else through + support_grad,
        ctx.form.gain * support.T @ grad if ctx.needs_input_grad[1] else None,
        grad.sum(0) if ctx.needs_input_grad[4] else None,
    )


def convolve(*args: Any) -> Tensor:
    """`definition.convolve`, for checked, non-empty CPU tensors of one dtype."""
    return (_Convolve.apply(*args) if torch.is_grad_enabled() else _forward(*args))[0]
