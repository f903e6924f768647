"""The op's two passes on a GPU, as `cpu.launch` has them. The structure stays on the host, with its CSR on the device.

Dense products are torch's. Nothing here waits for the device, so a CUDA graph can record all of it.
"""

from typing import Any

import numpy as np
import torch
import triton
from torch import Tensor

from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.ops.definition import Form, mapping
from dgl_deepgcn.ops.gpu import kernels
from dgl_deepgcn.ops.mask import KEEP_ALL
from dgl_deepgcn.ops.replay import seed_slot
from dgl_deepgcn.ops.transfer import upload

DTYPES = frozenset([torch.float32, torch.bfloat16, torch.float16])
_WIDEST, _TILE, _EDGES = 128, 2048, 16  # columns and entries of a program's tile; edges that it reads at a time


def _start(kernel: Any, out: Tensor, tall: str, *arguments: Any, **constants: Any) -> None:
    """Cover `out` with programs. `tall` names the constant that sets a tile's height: its rows, or its edges."""
    rows, width = out.shape
    columns = min(max(triton.next_power_of_2(width), 32), _WIDEST)
    height = _TILE // columns if tall == "ROWS" else _EDGES
    grid = triton.cdiv(rows, height) if tall == "ROWS" else rows, triton.cdiv(width, columns)
    with torch.cuda.device(out.device.index if out.is_cuda else -1):
        kernel[grid](*arguments, out, **{tall: height}, COLUMNS=columns, **constants)


def _csr(adjacency: Adjacency, device: torch.device) -> list[Tensor]:
    def build() -> list[Tensor]:  # an empty array has no address to pass
        arrays = (part if len(part) else np.zeros(1, part.dtype) for part in adjacency.csr(np.dtype(np.float32)))
        return [upload(torch.from_numpy(array), device) for array in arrays]

    return adjacency.derived(("csr", device), build)


def _product(left: Tensor, weight: Tensor, form: Form, factor: float = 1.0) -> Tensor:
    """factor · left · (identity·I + gain·W), in the dtype of `left`."""
    if weight.shape[0] == weight.shape[1]:
        return torch.addmm(left, left, weight.to(left.dtype), beta=factor * form.identity, alpha=factor * form.gain)
    scaled = form._replace(identity=factor * form.identity, gain=factor * form.gain)
    return left @ (weight if (scaled.identity, scaled.gain) == (0, 1) else mapping(weight, scaled)).to(left.dtype)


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
    x = x.contiguous()
    residual, add, bias = (None if part is None else part.contiguous() for part in (residual, add, bias))
    rows, depth = len(x) if adjacency is None else adjacency.num_dst, x.shape[1]
    width = depth if weight is None else weight.shape[1]
    alive = x.new_empty((rows, triton.cdiv(width, 32)), dtype=torch.int32) if keep_alive else None
    seed, threshold, keep_scale = form.mask
    finishing = add, bias, seed, seed_slot() if threshold else None, threshold, keep_scale, alive
    gates = {"RELU": form.relu, "DROP": threshold > 0}
    support = x
    if adjacency is not None:
        support, loops = x.new_empty(rows, depth), 0 if adjacency.diagonal is None else len(adjacency.diagonal)
        gathering = *_csr(adjacency, x.device), loops, x, form.scale, residual, form.residual_scale, depth
        if weight is None:
            _start(kernels.gather, support, "EDGES", *gathering, *finishing, **gates)
            return support, None, alive
        nothing = None, None, KEEP_ALL.seed, None, KEEP_ALL.threshold, KEEP_ALL.scale, None
        _start(kernels.gather, support, "EDGES", *gathering, *nothing, RELU=False, DROP=False)
    out = torch.empty_like(x) if weight is None else _product(support, weight, form)
    if weight is None or add is not None or bias is not None or any(gates.values()):
        _start(kernels.finish, out, "ROWS", x if weight is None else out, rows, width, *finishing, **gates)
    return out, support if keep_support else None, alive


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
    _, needs_through, needs_weight, needs_bias = needs
    gated = grad = grad.contiguous()
    if alive is not None:
        gated = torch.empty_like(grad)
        _start(kernels.gate, gated, "ROWS", grad, *grad.shape, alive, form.mask.scale)
    with torch.autocast(grad.device.type, enabled=False):
        return (
            gated,
            _product(gated, weight.T, form, factor) if needs_through else None,  # type: ignore[union-attr]
            (support.T @ gated).float().mul_(form.gain) if needs_weight else None,  # type: ignore[union-attr]
            gated.sum(0, dtype=torch.float32) if needs_bias else None,
        )
