"""The functions of `cpu.launch` on a GPU. None waits for it, so a CUDA graph can record them."""

from collections import defaultdict
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.graph.edges import TILE_ROWS
from dgl_deepgcn.ops.backend import allows_tf32
from dgl_deepgcn.ops.gpu import dense, gather, small, stages, tiles
from dgl_deepgcn.ops.gpu import messages as messages
from dgl_deepgcn.ops.gpu import norm as norm_kernels
from dgl_deepgcn.ops.layer import Form, Gradient, Norm, Operands, Saved, Targets, Total
from dgl_deepgcn.ops.mask import KEEP_ALL, Mask
from dgl_deepgcn.runtime.draws import device_key
from dgl_deepgcn.runtime.triton_tools import on

DTYPES = frozenset([torch.float32, torch.bfloat16, torch.float16])

_SMALL_WIDTH, _SMALL_ENTRIES, _SMALL_TILE = 128, 2**19, 1024  # for one launch; the last in edges
_STACKED_ENTRIES = 2**24  # of small layers' S or G, whose weights' gradients are taken together
_PROGRAMS = 1056  # that fill a large GPU
_HAS_OUT_DTYPE = hasattr(torch.ops.aten.addmm, "dtype_out")  # torch 2.8 and later


class _Sum(NamedTuple):
    """The first stage of a pass: scale·PX + residual_scale·R, and in backward its gate."""

    adjacency: Adjacency | None
    x: Tensor
    scale: float = 1.0
    residual: Tensor | None = None
    residual_scale: float = 1.0
    gate: Tensor | None = None


class _End(NamedTuple):
    """The last stage of a pass: what `stages.finish` does."""

    out: Tensor | None
    add: Tensor | None = None
    bias: Tensor | None = None
    relu: bool = False
    mask: Mask = KEEP_ALL
    alive: Tensor | None = None
    total: Total | None = None

    def arguments(self) -> tuple[Any, ...]:
        out, add, bias, relu, (seed, threshold, keep_scale), alive, total = self
        factor, tensor, is_empty = total or (0.0, None, True)
        key = device_key() if threshold else None
        return (
            *(add, bias, seed, key, threshold, keep_scale, alive, out, tensor, factor),
            *(relu, threshold > 0, not is_empty),
        )


class _Factors(NamedTuple):
    """A weight's gradient that is still to be taken: gain·SᵀG."""

    support: Tensor
    gated: Tensor
    gain: float


def launching(device: torch.device) -> AbstractContextManager[Any]:
    return on(device)


def new_matrix(shape: tuple[int, int], like: Tensor, leaves: bool = False) -> Tensor:
    return like.new_empty(shape)


def new_bits(shape: tuple[int, int], like: Tensor) -> Tensor:
    return like.new_empty((shape[0], _blocks(shape[1], 32)), dtype=torch.int32)


def _blocks(size: int, block: int) -> int:
    return -(-size // block)


def _dense(tensor: Tensor | None) -> Any:
    return None if tensor is None else tensor.contiguous()


def forward(
    adjacency: Adjacency | None,
    operands: Operands,
    form: Form,
    support: Tensor | None,
    alive: Tensor | None,
    out: Tensor,
) -> None:
    x, residual = operands.x.contiguous(), _dense(operands.residual)
    start = _Sum(adjacency, x, form.scale, residual, form.residual_scale)
    end = _End(out, _dense(operands.add), _dense(operands.bias), form.relu, form.mask, alive)
    _pass(start, support, _dense(operands.weight), False, form, end)


def backward(
    gradient: Gradient, saved: Saved, form: Form, targets: Targets
) -> tuple[Any, Tensor | None]:
    direct, gated, weight = _dense(gradient.direct), targets.gated, _dense(saved.weight)
    if gradient.sent is None:
        start, rows = _Sum(None, direct, gate=saved.alive), len(direct)
    else:
        sent, rows = gradient.sent.contiguous(), gradient.transposed.num_dst  # type: ignore[union-attr]
        start = _Sum(gradient.transposed, sent, gradient.scale, direct, 1.0, saved.alive)
    is_at_hand = gradient.sent is None and saved.alive is None
    if gated is None and not is_at_hand and (targets.weight or targets.bias):
        gated = start.x.new_empty((rows, start.x.shape[1]))
    mask = Mask(scale=form.mask.scale)
    if weight is not None and (targets.through is not None or targets.total is not None):
        end = _End(targets.through, mask=mask, total=targets.total)
        _pass(start, gated, weight, True, form, end)
    elif gated is not None or targets.total is not None:
        _pass(start, None, None, False, form, _End(gated, mask=mask, total=targets.total))
    gated = direct if is_at_hand else gated
    weight_grad: Any = None
    if targets.weight:
        weight_grad = _Factors(_dense(saved.support), gated, form.gain)  # type: ignore[arg-type]
        if rows * max(weight.shape) > _SMALL_ENTRIES:
            weight_grad = _weight_gradient(*weight_grad)
    return weight_grad, gated.sum(0, dtype=torch.float32) if targets.bias else None  # type: ignore[union-attr]


def _pass(
    start: _Sum, kept: Tensor | None, weight: Tensor | None, transpose: bool, form: Form, end: _End
) -> None:
    """`start`, whose result goes to `kept`, times `form`'s mapping of the weight, then `end`."""
    adjacency, (rows, depth) = start.adjacency, start.x.shape
    rows = rows if adjacency is None else adjacency.num_dst
    width = depth if weight is None else weight.shape[0 if transpose else 1]
    is_small = max(depth, width) <= _SMALL_WIDTH and rows * max(depth, width) <= _SMALL_ENTRIES
    if is_small and (adjacency is None or adjacency.edges.busiest_tile <= _SMALL_TILE):
        indptr = None if adjacency is None else adjacency.edges.indptr
        small.layer[(_blocks(rows, TILE_ROWS),)](
            *(indptr, rows, *_entries(adjacency), *start[1:]),
            *(kept, weight, form.identity, form.gain, *end.arguments()),
            *("tf32" if allows_tf32() else "tf32x3", transpose, depth, width),
            **tiles.small(depth, width),
        )
    elif weight is None:
        _gather(start, end)
    elif adjacency is None and start.gate is None:
        _product(start.x, weight, transpose, form, end)
    else:
        kept = start.x.new_empty((rows, depth)) if kept is None else kept
        _gather(start, _End(kept, mask=Mask(scale=end.mask.scale)))
        _product(kept, weight, transpose, form, end)


def _entries(adjacency: Adjacency | None) -> tuple[Any, ...]:
    if adjacency is None:
        return None, None, None, 0
    edges = adjacency.edges
    return edges.src, *adjacency.entries(torch.float32), min(edges.num_src, edges.num_dst)


def _gather(start: _Sum, end: _End) -> None:
    x, adjacency = start.x, start.adjacency
    rows, width = x.shape

    def cover(tasks: Tensor | None, count: int, tile: tiles.Tile, *arguments: Any) -> None:
        grid = _blocks(count, tile["ROWS"]), _blocks(width, tile["COLUMNS"])
        gather.gather[grid](tasks, count, *arguments, width, **tile)

    if adjacency is None:
        tile = tiles.row_wise(width)
        cover(None, rows, tile, *_entries(None), None, *start[1:], *end.arguments())
        return
    schedule, entries, pieces = adjacency.edges.schedule, _entries(adjacency), None
    if count := schedule.pieces.shape[0]:
        pieces = x.new_empty((count, width), dtype=torch.float32)
        bare = *entries[:2], None, 0, None, *_Sum(None, x)[1:], *_End(pieces).arguments()
        cover(schedule.pieces, count, tiles.pieces(width), *bare)
    tile = tiles.gather(width)
    cover(schedule.rows, adjacency.num_dst, tile, *entries, pieces, *start[1:], *end.arguments())


def _product(x: Tensor, weight: Tensor, transpose: bool, form: Form, end: _End) -> None:
    (rows, depth), width = x.shape, weight.shape[0 if transpose else 1]
    tile = tiles.product(depth, width, x.dtype)
    splits = x.dtype is torch.float32 and not allows_tf32()
    leading = x.new_empty((width, depth))
    rest = x.new_empty((width, depth)) if splits else None
    dense.pack[_blocks(width, 32), _blocks(depth, 32)](
        weight, form.identity, form.gain, leading, rest, depth, width, transpose, 32
    )
    dense.product[(_blocks(rows, tile["ROWS"]) * _blocks(width, tile["COLUMNS"]),)](
        x, rows, leading, rest, *end.arguments(), DEPTH=depth, WIDTH=width, **tile
    )


def weight_gradients(unfinished: list[Any]) -> list[Tensor]:
    """Small layers of one shape share a launch."""
    found, alike = list(unfinished), defaultdict(list)
    for index, factors in enumerate(unfinished):
        if isinstance(factors, _Factors):
            alike[factors.support.shape, factors.gated.shape, factors.gated.dtype].append(index)
    for (support_shape, gated_shape, _), indices in alike.items():
        most = _STACKED_ENTRIES // max(support_shape.numel(), gated_shape.numel())
        for first in range(0, len(indices), most):
            group = indices[first : first + most]
            supports, gateds, gains = zip(*(unfinished[index] for index in group), strict=True)
            if len(group) == 1:
                grads = [_weight_gradient(supports[0], gateds[0], gains[0])]
            else:
                grads = list(_weight_gradient(torch.stack(supports), torch.stack(gateds), 1.0))
                torch._foreach_mul_(grads, gains)
            for index, grad in zip(group, grads, strict=True):
                found[index] = grad
    return found


def _weight_gradient(support: Tensor, gated: Tensor, gain: float) -> Tensor:
    """gain·SᵀG, for matrices or stacks of them. cuBLAS is the fastest along their first axis."""
    product = torch.addmm if gated.dim() == 2 else torch.baddbmm
    widens = gated.dtype is not torch.float32 and gated.is_cuda and _HAS_OUT_DTYPE
    unread = gated.new_empty(
        (*gated.shape[:-2], support.shape[-1], gated.shape[-1]),
        dtype=torch.float32 if widens else None,
    )
    with torch.autocast(gated.device.type, enabled=False):
        options = {"out_dtype": torch.float32} if widens else {}
        return product(unread, support.mT, gated, **options, beta=0, alpha=gain, out=unread).float()


def normalize(
    z: Tensor,
    weight: Tensor,
    bias: Tensor,
    norm: Norm,
    form: Form,
    alive: Tensor | None,
    out: Tensor,
) -> None:
    (rows, width), (seed, threshold, keep_scale) = z.shape, form.mask
    moments, tile = (None, None) if norm.moments is None else norm.moments[:2], tiles.norm(width)
    norm_kernels.forward[(_blocks(rows, tile["ROWS"]),)](
        *(z, rows, weight.contiguous(), bias.contiguous(), *moments, float(norm.eps)),
        *(seed, device_key(), threshold, keep_scale, alive, out, form.relu, threshold > 0, width),
        **tile,
    )


def normalize_backward(
    grad: Tensor, z: Tensor, saved: Saved, norm: Norm, form: Form, out: Tensor
) -> tuple[Tensor, Tensor]:
    grad, weight, (rows, width) = grad.contiguous(), _dense(saved.norm_weight), z.shape
    moments, tile = (None, None) if norm.moments is None else norm.moments[:2], tiles.norm(width)
    programs = min(_blocks(rows, tile["ROWS"]), _PROGRAMS)

    def sweep(sums: Tensor | None, shares: Tensor | None, z_grad: Tensor | None) -> None:
        norm_kernels.backward[(programs,)](
            *(grad, saved.alive, form.mask.scale, z, rows, weight, *moments, float(norm.eps)),
            *(sums, shares, z_grad, width),
            **tile,
        )

    needs_sums = norm.moments is not None and norm.moments.of_batch
    shares = weight.new_empty((programs, 2, width))
    sweep(None, shares, None if needs_sums else out)
    sums = shares.sum(0)
    if needs_sums:
        sweep(sums, None, out)
    return sums[0], sums[1]


def drop_entries(rows: Tensor, columns: Tensor, values: Tensor, mask: Mask) -> Tensor:
    out, count = torch.empty_like(values), len(values)
    stages.drop_entries[(_blocks(count, 1024),)](
        rows, columns, values, count, mask.seed, device_key(), mask.threshold, mask.scale, out
    )
    return out


def add_rounded(total: Tensor, term: Tensor, sign: int, rounding: float, out: Tensor) -> None:
    count = total.numel()
    stages.add_rounded[(_blocks(count, 1024),)](total, term, count, float(sign), rounding, out)
