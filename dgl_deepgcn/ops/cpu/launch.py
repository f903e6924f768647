"""The op's two passes on tensors: allocate the results, and run the kernels on their memory."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.ops.cpu import buffers, dense, kernels
from dgl_deepgcn.ops.cpu.simd import LANES, LaneBits
from dgl_deepgcn.ops.cpu.threads import count_parts, in_parts
from dgl_deepgcn.ops.definition import Form

_NO_BITS = np.empty((0, 0), LaneBits)


class _Absent(NamedTuple):
    """The empty arrays that stand for parts left out, and so the dtypes of one precision."""

    rows: np.ndarray
    master: np.ndarray  # weights and sums
    panels: np.ndarray
    graph: tuple[np.ndarray, ...]

    @staticmethod
    def of(rows: type, master: type, panels: type) -> "_Absent":
        graph: tuple[np.ndarray, ...] = tuple(np.empty(0, kind) for kind in (np.int64, np.int32, master, master))
        return _Absent(np.empty((0, 0), rows), np.empty((0, 0), master), np.empty((0, 0), panels), graph)


_ABSENT = {
    torch.float32: _Absent.of(np.float32, np.float32, np.float32),
    torch.float64: _Absent.of(np.float64, np.float64, np.float64),
    torch.bfloat16: _Absent.of(np.int16, np.float32, np.int32),
}
DTYPES = frozenset(_ABSENT)


def _array(tensor: Tensor) -> np.ndarray:
    bits = tensor.view(torch.int16) if tensor.dtype is torch.bfloat16 else tensor
    array = bits.numpy(force=True)
    if array.flags.c_contiguous:
        return array
    copy = buffers.empty(array.shape, array.dtype)
    torch.from_numpy(copy).copy_(bits.detach())
    return copy


def _tensor(array: np.ndarray) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if array.itemsize == 2 else tensor


def new_matrix(rows: int, columns: int, dtype: torch.dtype) -> Tensor:
    """Uninitialised, in reused memory."""
    return _tensor(buffers.empty((rows, columns), _ABSENT[dtype].rows.dtype))


def _panels(weight: Tensor, transpose: bool, identity: float, gain: float, absent: _Absent) -> np.ndarray:
    matrix = _array(weight)
    depth, width = matrix.shape[::-1] if transpose else matrix.shape
    blocks, steps = -(-width // LANES), -(-depth * absent.rows.itemsize // absent.panels.itemsize)
    panels = buffers.empty((blocks * steps, LANES), absent.panels.dtype)
    in_parts(
        dense.pack, dense.pack_threaded, count_parts(blocks, matrix.size), matrix, transpose, identity, gain, panels
    )
    return panels


def forward(
    x: Tensor,
    weight: Tensor | None,
    residual: Tensor | None,
    add: Tensor | None,
    bias: Tensor | None,
    adjacency: Adjacency | None,
    form: Form,
    keep_support: bool = False,
    keep_alive: bool = False,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Y and, if asked for, S and a bit for each entry that ReLU and dropout let through."""
    absent, inputs = _ABSENT[x.dtype], _array(x)
    csr = absent.graph if adjacency is None else adjacency.csr(absent.master.dtype)
    rows, depth = len(inputs) if adjacency is None else len(csr[0]) - 1, inputs.shape[1]
    width = depth if weight is None else weight.shape[1]
    out = buffers.empty((rows, width), inputs.dtype)
    support = buffers.empty((rows, depth), inputs.dtype) if keep_support else absent.rows
    alive = np.empty((rows, -(-width // LANES)), LaneBits) if keep_alive else _NO_BITS
    in_parts(
        kernels.forward,
        kernels.forward_threaded,
        count_parts(rows, (rows + len(csr[1])) * max(depth, width)),
        *csr,
        inputs,
        form.scale,
        absent.rows if residual is None else _array(residual),
        form.residual_scale,
        absent.panels if weight is None else _panels(weight, False, form.identity, form.gain, absent),
        absent.rows if add is None else _array(add),
        absent.master if bias is None else _array(bias)[None],
        form.relu,
        *form.mask,
        support,
        alive,
        out,
    )
    return _tensor(out), _tensor(support) if keep_support else None, torch.from_numpy(alive) if keep_alive else None


def backward(
    grad: Tensor,
    support: Tensor | None,
    weight: Tensor | None,
    alive: Tensor | None,
    form: Form,
    factor: float,
    needs: tuple[bool, bool, bool, bool],
) -> tuple[Tensor | None, ...]:
    """Those that `needs` asks for of G (the gradient before ReLU and dropout), factor·G·Mᵀ, dW and the bias's."""
    needs_gated, needs_through, needs_weight, needs_bias = needs
    absent, incoming = _ABSENT[grad.dtype], _array(grad)
    dtype, master, (rows, width) = incoming.dtype, absent.master.dtype, incoming.shape
    depth = width if weight is None else weight.shape[0]
    parts = count_parts(rows, rows * max(depth, width))
    gated = buffers.empty((rows, width), dtype) if needs_gated else absent.rows
    through = buffers.empty((rows, depth), dtype) if needs_through else absent.rows
    shares = buffers.empty((parts, depth, width), master) if needs_weight else absent.master.reshape(0, 0, 0)
    bias_shares = np.empty((parts, width), master) if needs_bias else absent.master
    in_parts(
        kernels.backward,
        kernels.backward_threaded,
        parts,
        incoming,
        _NO_BITS if alive is None else alive.numpy(),
        form.mask.scale,
        _array(support) if needs_weight else absent.rows,  # type: ignore[arg-type]
        _panels(weight, True, factor * form.identity, factor * form.gain, absent) if needs_through else absent.panels,  # type: ignore[arg-type]
        gated,
        through,
        shares,
        bias_shares,
    )
    return (
        _tensor(gated) if needs_gated else None,
        _tensor(through) if needs_through else None,
        _tensor(dense.total(shares, form.gain, buffers.empty((depth, width), master))) if needs_weight else None,
        _tensor(bias_shares.sum(0)) if needs_bias else None,
    )
