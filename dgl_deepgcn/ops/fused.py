"""The op as an autograd function over the kernels. It keeps S and one bit an entry for backward."""

from typing import Any

import torch
from torch import Tensor

from dgl_deepgcn.ops import definition
from dgl_deepgcn.ops.definition import Form
from dgl_deepgcn.ops.mask import KEEP_ALL


class _Convolve(torch.autograd.Function):
    """S is a second output, so that autograd can follow it when the backward pass is itself differentiated."""

    @staticmethod
    def forward(ctx: Any, *args: Any) -> tuple[Tensor, Tensor | None]:
        x, weight, _, _, _, adjacency, ctx.form, ctx.kernels = args
        ctx.recall = None if adjacency is None else adjacency.recall()
        weight_grad = ctx.needs_input_grad[1]
        gates = ctx.form.relu or ctx.form.mask.threshold > 0
        out, support, alive = ctx.kernels.forward(*args[:-1], weight_grad and adjacency is not None, gates)
        ctx.save_for_backward(x if weight_grad and support is None else support, weight, alive)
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
                x_grad = convolve(scaled, None, None, None, None, ctx.recall().transposed(), back, ctx.kernels)
        if scaled is not None and needs_residual:
            residual_grad = scaled if factor == form.residual_scale else scaled * form.residual_scale
        return x_grad, weight_grad, residual_grad, gated if needs_add else None, bias_grad, None, None, None


def _fused_gradients(ctx: Any, grad: Tensor, factor: float) -> tuple[Tensor | None, ...]:
    """G (the gradient before ReLU and dropout), factor·dS, dW and the bias's gradient."""
    support, weight, alive = ctx.saved_tensors
    needs_x, needs_weight, needs_residual, needs_add, needs_bias = ctx.needs_input_grad[:5]
    gate = alive is not None and (weight is None or needs_add)
    needs = gate, weight is not None and (needs_x or needs_residual), needs_weight, needs_bias
    gated = through = weight_grad = bias_grad = None
    if any(needs):
        gated, through, weight_grad, bias_grad = ctx.kernels.backward(
            grad, support, weight, alive, ctx.form, factor, needs
        )
    gated = grad if alive is None else gated
    return gated, gated if weight is None else through, weight_grad, bias_grad


def _differentiable_gradients(ctx: Any, grad: Tensor | None, support_grad: Tensor | None) -> tuple[Tensor | None, ...]:
    """`_fused_gradients` in torch's own ops, for gradients of gradients."""
    if grad is None:
        return None, support_grad, None, None
    support, weight, alive = ctx.saved_tensors
    if alive is not None:
        bits = (alive.unsqueeze(2) >> torch.arange(8 * alive.element_size(), device=alive.device)) & 1
        grad = grad * bits.flatten(1)[:, : grad.shape[1]] * ctx.form.mask.scale
    through = grad if weight is None else grad @ definition.mapping(weight, ctx.form).T.to(grad)
    return (
        grad,
        through if support_grad is None else through + support_grad,
        ctx.form.gain * support.T @ grad if ctx.needs_input_grad[1] else None,
        grad.sum(0) if ctx.needs_input_grad[4] else None,
    )


def convolve(*args: Any) -> Tensor:
    """`definition.convolve` for checked, non-empty tensors. One more argument, the last, is a device's `launch`."""
    return (_Convolve.apply(*args) if torch.is_grad_enabled() else args[-1].forward(*args[:-1]))[0]
