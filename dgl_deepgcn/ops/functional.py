"""The ops that layers and models call. All are one formula with parts left out."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.ops import definition, fused
from dgl_deepgcn.ops.backend import autocast_dtype, kernels_for, uncompiled
from dgl_deepgcn.ops.cpu import launch as cpu
from dgl_deepgcn.ops.definition import Form
from dgl_deepgcn.ops.features import Features, SparseFeatures
from dgl_deepgcn.ops.mask import draw_mask

F = TypeVar("F", bound=Features)
_HALF = torch.bfloat16, torch.float16


@uncompiled
def convolve(
    adjacency: Adjacency | None,
    x: Features,
    weight: Tensor | None = None,
    *,
    scale: float = 1.0,
    residual: Tensor | None = None,
    residual_scale: float = 1.0,
    identity: float = 0.0,
    gain: float = 1.0,
    add: Tensor | None = None,
    bias: Tensor | None = None,
    relu: bool = False,
    dropout: float = 0.0,
) -> Tensor:
    """One graph convolution, in one pass over memory.

        Y = dropout(relu((scale·PX + residual_scale·R)(identity·I + gain·W) + add + bias))

    Shapes: P (num_dst, num_src), X (num_src, a), R (num_dst, a), W (a, b), add (num_dst, b), bias (b,),
    Y (num_dst, b). Leave out any part but X; `scale` and R go with P. Pass `dropout=0` in evaluation.
    Under `torch.autocast` an op with W works in half precision, and sums in float32.
    """
    low = None if weight is None else autocast_dtype(weight)
    if weight is not None and residual is None and adjacency is not None and _transform_first(adjacency, x, weight):
        x, weight = convolve(None, x, weight, identity=identity, gain=gain), None
    if isinstance(x, SparseFeatures):
        if adjacency is None and weight is not None and not identity:
            _check_operand("weight", weight, (x.shape[1], weight.shape[-1]), x.dtype)
            adjacency, x, weight, scale = x.operator, weight, None, gain
        else:
            x = x.to_dense()
    if low is not None:
        x = x.to(low)
    kernels = kernels_for(x)
    if not _fits_kernels(adjacency, x, weight, residual, add, bias):
        kernels = None
    if x.dtype in _HALF:  # the kernels read the master weights themselves
        master = x.dtype if kernels is None else torch.float32
        weight, bias = (None if part is None else part.to(master) for part in (weight, bias))
        residual, add = (None if part is None else part.to(x.dtype) for part in (residual, add))
    form = Form(float(scale), float(residual_scale), float(identity), float(gain), bool(relu), draw_mask(dropout))
    operands = x, weight, residual if residual_scale else None, add, bias, adjacency, form
    return definition.convolve(*operands) if kernels is None else fused.convolve(*operands, kernels)


def propagate(adjacency: Adjacency, x: Features, **parts: Any) -> Tensor:
    """PX, with any other `parts` of `convolve`."""
    return convolve(adjacency, x, **parts)


def linear(x: Features, weight: Tensor, **parts: Any) -> Tensor:
    """XW for W shaped (in, out), with any other `parts` of `convolve`."""
    return convolve(None, x, weight, **parts)


def dropout(x: F, p: float) -> F:
    """Zero each entry of a matrix with probability `p` and scale the rest by 1 / (1 − p). Sparse input stays sparse."""
    if p == 0:
        return x
    return x.dropped(draw_mask(p)) if isinstance(x, SparseFeatures) else convolve(None, x, dropout=p)  # type: ignore[return-value]


class _Concatenate(torch.autograd.Function):
    """`torch.cat` into reused memory."""

    @staticmethod
    def forward(ctx: Any, *parts: Tensor) -> Tensor:
        ctx.widths = [part.shape[1] for part in parts]
        return torch.cat(parts, dim=1, out=cpu.new_matrix(len(parts[0]), sum(ctx.widths), parts[0].dtype))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        return tuple(grad.split(ctx.widths, dim=1))


@uncompiled
def concatenate(parts: Sequence[Tensor]) -> Tensor:
    """Matrices side by side."""
    if len(parts) == 1:
        return parts[0]
    pooled = kernels_for(parts[0]) is cpu and all(part.dtype == parts[0].dtype for part in parts)
    return _Concatenate.apply(*parts) if pooled else torch.cat(tuple(parts), dim=1)


def _transform_first(adjacency: Adjacency, x: Features, weight: Tensor) -> bool:
    """Whether P(XW) costs less than (PX)W. An edge costs about as much as four columns of the dense product."""
    if isinstance(x, SparseFeatures):
        return True
    depth, width = weight.shape[0], weight.shape[-1]
    return (adjacency.num_src - adjacency.num_dst) * depth * width < 4 * len(adjacency.edges) * (depth - width)


def _fits_kernels(
    adjacency: Adjacency | None,
    x: Tensor,
    weight: Tensor | None,
    residual: Tensor | None,
    add: Tensor | None,
    bias: Tensor | None,
) -> bool:
    """Refuse shapes that do not fit, before a kernel touches memory. Returns whether the kernels take this case."""
    if x.dim() != 2:
        raise InputError(f"Features must have the shape (nodes, width), not {tuple(x.shape)}.")
    sources, depth = x.shape
    if adjacency is None and residual is not None:
        raise InputError("A residual joins the propagated features, so it needs an adjacency. Use `add` instead.")
    if adjacency is not None and sources != adjacency.num_src:
        raise InputError(f"The features have {sources} rows, but the graph has {adjacency.num_src} nodes.")
    rows = sources if adjacency is None else adjacency.num_dst
    width = depth if weight is None else weight.shape[-1]
    fusable = sources * rows * depth * width > 0 and not (adjacency is not None and adjacency.requires_grad)
    dtype, device = x.dtype, x.device
    for name, operand, shape in (
        ("weight", weight, (depth, width)),
        ("residual", residual, (rows, depth)),
        ("added term", add, (rows, width)),
        ("bias", bias, (width,)),
    ):
        if operand is not None and (operand.shape != shape or operand.dtype != dtype or operand.device != device):
            _check_operand(name, operand, shape, dtype)
            fusable &= dtype in _HALF and operand.device == device
    return fusable


def _check_operand(name: str, operand: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    if operand.shape != shape:
        raise InputError(f"The {name} has the shape {tuple(operand.shape)}, but the features need {shape}.")
    if {operand.dtype, dtype} == {torch.float32, torch.float64}:  # half precisions may mix, under autocast
        raise InputError(
            f"The features are {dtype} but the {name} is {operand.dtype}. "
            "Convert one of them: feat.float(), or model.double()."
        )
