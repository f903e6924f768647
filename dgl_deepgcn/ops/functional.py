"""The ops that layers and models call. All are one formula with parts left out."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.graph.adjacency import EdgeKinds
from dgl_deepgcn.ops import definition
from dgl_deepgcn.ops.activations import Activation, activated, checked_activation, is_relu
from dgl_deepgcn.ops.backend import autocast_dtype, is_transformed, kernels_for, uncompiled
from dgl_deepgcn.ops.features import Features, SparseFeatures
from dgl_deepgcn.ops.layer import Form, Operands
from dgl_deepgcn.ops.mask import draw_mask
from dgl_deepgcn.ops.messages import aggregate
from dgl_deepgcn.ops.norms import is_fusable
from dgl_deepgcn.ops.run import evaluated, one_run, submit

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
    edge_feat: Tensor | EdgeKinds | None = None,
    norm: nn.Module | None = None,
    relu: bool = False,
    activation: Activation = None,
    dropout: float = 0.0,
) -> Tensor:
    """One graph convolution, fused. Leave out any part but X.

        S = scale·PX + residual_scale·R
        Y = dropout(activation(norm(S(identity·I + gain·W) + add + bias)))

    Under `torch.autocast` an op with W works in half precision, and sums in float32.

    Args:
        adjacency: P, (num_dst, num_src). `scale` and R go with it.
        x: X, (num_src, a).
        weight: W, (a, b).
        residual: R, (num_dst, a).
        add: (num_dst, b).
        bias: (b,).
        edge_feat: (edges, a), in the order of P's edges. Each then carries relu(x + edge_feat).
        norm: Any module. `nn.LayerNorm` and `nn.BatchNorm1d` run inside the kernels.
        relu: Short for `activation="relu"`, which runs inside the kernels.
        activation: A name such as "gelu", or any function.
        dropout: The share dropped. Pass 0 in evaluation.

    Returns:
        Y, (num_dst, b).

    Example:
        >>> import dgl, torch
        >>> from dgl_deepgcn.graph import adjacency_of
        >>> sums = adjacency_of(dgl.graph(([0, 1], [2, 2])))
        >>> convolve(sums, torch.ones(3, 1), bias=-torch.ones(1), relu=True).flatten()
        tensor([0., 0., 1.])
    """
    if edge_feat is not None:
        if adjacency is None:
            raise InputError("Edge features need an adjacency.")
        total = _with_edge_features(adjacency, evaluated(x).to_dense(), edge_feat)
        x = _support(total, residual, Form(scale, residual_scale))
        adjacency = residual = None
    if activation is not None and not is_relu(activation):
        constants = {"scale": scale, "residual_scale": residual_scale, "identity": identity}
        terms = {"gain": gain, "residual": residual, "add": add, "bias": bias, "norm": norm}
        z = evaluated(convolve(adjacency, x, weight, **constants, **terms, relu=relu))  # type: ignore[arg-type]
        with one_run(False):
            y = activated(checked_activation(activation), z)
        return convolve(None, y, dropout=dropout) if dropout else y
    relu = relu or activation is not None
    low = None if weight is None else autocast_dtype(weight)
    if weight is not None and residual is None and _transform_first(adjacency, x, weight):
        x, weight = convolve(None, x, weight, identity=identity, gain=gain), None
    if isinstance(x, SparseFeatures):
        if adjacency is None and weight is not None and not identity:
            _check_operand("weight", weight, (x.shape[1], weight.shape[-1]), x.dtype)
            adjacency, x, weight, scale = x.operator, weight, None, gain
        else:
            x = x.to_dense()
    if low is not None:
        x = x.to(low)
    fuses_norm = norm is not None and is_fusable(norm)
    operands = Operands(
        x,
        weight,
        residual if residual_scale else None,
        add,
        bias,
        *((norm.weight, norm.bias) if fuses_norm else ()),  # type: ignore[union-attr]
    )
    shape = _fused_shape(adjacency, operands)
    kernels = None if shape is None else kernels_for(x.dtype, x.device)
    if x.dtype in _HALF:  # the kernels read the master weights themselves
        operands = _in_half_precision(operands, x.dtype if kernels is None else torch.float32)
    mask = draw_mask(dropout)
    form = Form(float(scale), float(residual_scale), float(identity), float(gain), bool(relu), mask)
    if kernels is None or shape is None:
        return definition.convolve(adjacency, Operands(*map(evaluated, operands)), form, norm)
    if adjacency is not None:
        adjacency = adjacency.to(x.device)
        if adjacency.requires_grad:
            # These kernels give each edge's weight a gradient.
            total = definition.aggregate(adjacency, evaluated(x), aggregate)
            x = _support(total, operands.residual, form)
            adjacency, operands = None, operands._replace(x=x, residual=None)
    if norm is None or fuses_norm:
        return submit(kernels, adjacency, operands, form, norm, shape)
    z = evaluated(submit(kernels, adjacency, operands, form.without_gates(), None, shape))
    with one_run(False):
        z = norm(z).to(z.dtype)
    return submit(kernels, None, Operands(z), form, None, z.shape) if form.has_gates else z


def propagate(adjacency: Adjacency, x: Features, **parts: Any) -> Tensor:
    """PX, with any other `parts` of `convolve`."""
    return convolve(adjacency, x, **parts)


def linear(x: Features, weight: Tensor, **parts: Any) -> Tensor:
    """XW for W shaped (in, out), with any other `parts` of `convolve`."""
    return convolve(None, x, weight, **parts)


def add(x: Tensor, other: Tensor, **parts: Any) -> Tensor:
    """The sum of two matrices, with any other `parts` of `convolve`."""
    return convolve(None, x, add=other, **parts)


def dropout(x: F, p: float) -> F:
    """Zero each entry with the chance `p`, and divide the rest by 1 − p. Sparse stays sparse."""
    if p == 0:
        return x
    if isinstance(x, SparseFeatures):
        return x.dropped(draw_mask(p))  # type: ignore[return-value]
    return convolve(None, x, dropout=p)  # type: ignore[return-value]


def concatenate(parts: Sequence[Tensor]) -> Tensor:
    """Matrices side by side."""
    return parts[0] if len(parts) == 1 else torch.cat([evaluated(part) for part in parts], dim=1)


def _with_edge_features(adjacency: Adjacency, x: Tensor, edge_feat: Tensor | EdgeKinds) -> Tensor:
    """PX, where each edge's features join its message. The diagonal's messages have none."""
    adjacency = adjacency.to(x.device)
    weight = adjacency.values(torch.promote_types(x.dtype, torch.float32))
    total = aggregate(adjacency.edges, x, weight, edge_feat=edge_feat)
    if adjacency.diagonal is None:
        return total
    return torch.addcmul(total, x[: adjacency.num_dst], adjacency.diagonal.to(x).unsqueeze(1))


def _support(total: Tensor, residual: Tensor | None, form: Form) -> Tensor:
    """S, from PX."""
    total = total if form.scale == 1 else form.scale * total
    return total if residual is None else total.add(evaluated(residual), alpha=form.residual_scale)


def _transform_first(adjacency: Adjacency | None, x: Features, weight: Tensor) -> bool:
    """Whether P(XW) costs less than (PX)W. An edge costs as much as four columns of the product."""
    if adjacency is None:
        return False
    if isinstance(x, SparseFeatures):
        return True
    shape = weight.shape
    depth, width = shape[0], shape[-1]
    if is_transformed():  # where sizes may not be known
        return depth > width
    more_rows = adjacency.num_src - adjacency.num_dst
    return more_rows * depth * width < 4 * len(adjacency.edges) * (depth - width)


def _fused_shape(adjacency: Adjacency | None, operands: Operands) -> tuple[int, int] | None:
    """The shape of Y, if the kernels take this case. Operands that do not fit are refused."""
    x, weight, residual, add, bias, norm_weight, norm_bias = operands
    if len(x.shape) != 2:
        raise InputError(f"Features must have the shape (nodes, width), not {tuple(x.shape)}.")
    sources, depth = x.shape
    if adjacency is None and residual is not None:
        raise InputError(
            "A residual joins the propagated features, so it needs an adjacency. Use `add` instead."
        )
    if adjacency is not None and sources != adjacency.num_src:
        raise InputError(
            f"The features have {sources} rows, but the graph has {adjacency.num_src} nodes."
        )
    rows = sources if adjacency is None else adjacency.num_dst
    width = depth if weight is None else weight.shape[-1]
    fusable = not is_transformed() and sources * rows * depth * width > 0
    dtype, device = x.dtype, x.device
    for name, operand, shape in (
        ("weight", weight, (depth, width)),
        ("residual", residual, (rows, depth)),
        ("added term", add, (rows, width)),
        ("bias", bias, (width,)),
        ("norm's weight", norm_weight, (width,)),
        ("norm's bias", norm_bias, (width,)),
    ):
        if operand is None:
            continue
        if operand.shape != shape or operand.dtype is not dtype or operand.device != device:
            _check_operand(name, operand, shape, dtype)
            fusable &= dtype in _HALF and operand.device == device
    return (rows, width) if fusable else None


def _check_operand(name: str, operand: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    if operand.shape != shape:
        raise InputError(
            f"The {name} has the shape {tuple(operand.shape)}, but the features need {shape}."
        )
    if {operand.dtype, dtype} == {torch.float32, torch.float64}:  # half precisions may mix
        raise InputError(
            f"The features are {dtype} but the {name} is {operand.dtype}. "
            "Convert one of them: feat.float(), or model.double()."
        )


def _in_half_precision(operands: Operands, master: torch.dtype) -> Operands:
    """Matrices of rows in the dtype of X, and parameters in `master`."""

    def cast(part: Tensor | None, dtype: torch.dtype) -> Tensor | None:
        return part if part is None or part.dtype is dtype else part.to(dtype)

    x = operands.x
    return Operands(
        x,
        cast(operands.weight, master),
        cast(operands.residual, x.dtype),
        cast(operands.add, x.dtype),
        cast(operands.bias, master),
        cast(operands.norm_weight, master),
        cast(operands.norm_bias, master),
    )
