"""The functions of `cpu.launch` on a GPU. Only a result of unknown size makes the host wait."""

from typing import Any

import torch
import triton
from torch import Tensor

from dgl_deepgcn.graph.gpu import kernels
from dgl_deepgcn.graph.pattern import Pattern, Room
from dgl_deepgcn.runtime.draws import device_key
from dgl_deepgcn.runtime.triton_tools import on

_PICKS = 1024  # edges that one program samples


def cover(kernel: Any, count: int, device: torch.device, *arguments: Any) -> None:
    """Launch enough programs for `count` edges or rows."""
    if count:
        with on(device):
            kernel[(triton.cdiv(count, kernels.BLOCK.value),)](*arguments)


def _running_total(counts: Tensor) -> Tensor:
    """0, and then the sums of the first 1, 2, … counts."""
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))


def group(src: Tensor, dst: Tensor, num_dst: int, skip_loops: bool) -> Pattern:
    """Edges to `num_dst` come to lie past the last row."""
    dst = torch.where(src == dst, num_dst, dst) if skip_loops else dst
    dst, order = dst.int().sort(stable=True)
    rows = torch.arange(num_dst + 1, dtype=torch.int32, device=dst.device)
    indptr = torch.searchsorted(dst, rows)
    if skip_loops:
        order = order[: int(indptr[-1])]
    return Pattern(indptr, src.index_select(0, order).int(), order)


def owners(ends: Tensor, count: int) -> Tensor:
    """For each of 0 … `count` − 1, how many of the ascending `ends` it has reached."""
    places = torch.arange(count, dtype=ends.dtype, device=ends.device)
    return torch.searchsorted(ends, places, right=True, out_int32=True)


def destinations(indptr: Tensor, count: int) -> Tensor:
    return owners(indptr[1:], count)


def select(indptr: Tensor, src: Tensor, keep: Tensor, has_slack: bool = False) -> Pattern:
    if not has_slack:
        positions = keep.nonzero().flatten()
        starts = torch.searchsorted(positions, indptr)
    else:
        ranks = _running_total(keep)
        positions, starts = owners(ranks[1:], len(src)).clamp_(max=len(src) - 1), ranks[indptr]
    return Pattern(starts, src.index_select(0, positions), positions)


def rows(
    indptr: Tensor, src: Tensor, ids: Tensor, fanout: int, seed: int, room: Room | None
) -> Pattern:
    firsts = indptr[ids]
    degrees = indptr[ids + 1] - firsts  # negative for the unused id −1
    if fanout < 0:
        starts = _running_total(degrees.clamp_(min=0))
        count = int(starts[-1]) if room is None else room.edges
        owner = destinations(starts, count)
        shifts = torch.nn.functional.pad(firsts - starts[:-1], (0, 1)).index_select(0, owner)
        positions = shifts + torch.arange(count, device=src.device)
        if room is None:
            return Pattern(starts, src.index_select(0, positions), positions)
        is_slack = owner == len(ids)
        positions.masked_fill_(is_slack, 0)
        return Pattern(starts, src.index_select(0, positions).masked_fill_(is_slack, -1), positions)
    if fanout > _PICKS and room is None and len(ids):
        fanout = min(fanout, int(degrees.max()))
    starts = _running_total(degrees.clamp_(0, fanout))
    count = int(starts[-1]) if room is None else room.edges
    found = Pattern(starts.clamp_(max=count), src.new_full((count,), -1), src.new_zeros(count))
    if count:
        picks = triton.next_power_of_2(fanout)
        height = max(1, _PICKS // picks)
        with on(src.device):
            kernels.sample[(triton.cdiv(len(ids), height),)](
                *(indptr, src, ids.contiguous(), starts, len(ids), fanout, seed, device_key()),
                *(found.src, found.positions, height, picks),
            )
    return found


def renumber(
    src: Tensor, ids: Tensor, induced: bool, numbers: Tensor, room: Room | None
) -> tuple[Tensor, Tensor]:
    ids, device, count = ids.contiguous(), src.device, len(src)
    claiming = 0 if induced else count
    nodes, total = (ids, len(ids), src, claiming, numbers), len(ids) + claiming
    firsts, is_new = torch.empty_like(src), torch.empty_like(src)
    cover(kernels.claim, total, device, *nodes)
    cover(kernels.look_up, count, device, len(ids), src, count, numbers, firsts, is_new)
    if not claiming:
        cover(kernels.number, total, device, *nodes, None, None, 0, None, None)
        return firsts, ids
    ranks = is_new.cumsum(0)
    num_src = len(ids) + int(ranks[-1]) if room is None else room.sources
    renumbered, src_ids = torch.empty_like(src), ids.new_full((num_src,), -1)
    cover(kernels.number, total, device, *nodes, firsts, ranks, num_src, renumbered, src_ids)
    return renumbered, src_ids


def all_but(dropped: int, size: int, seed: int, stream: int, device: torch.device) -> Tensor:
    lots = torch.empty(size, dtype=torch.int32, device=device)
    cover(kernels.lots, size, device, lots, size, seed, device_key(), stream)
    return lots >= lots.sort().values[dropped]


def fold(
    indptr: Tensor,
    src: Tensor,
    weight: Tensor | None,
    src_scale: Tensor | None,
    dst_scale: Tensor | None,
    dtype: torch.dtype,
) -> Tensor:
    count = len(src)
    factors = (
        None if part is None else part.contiguous() for part in (weight, src_scale, dst_scale)
    )
    values = src.new_empty(count, dtype=dtype)
    dst = destinations(indptr, count)
    cover(kernels.fold, count, src.device, src, dst, count, len(indptr) - 1, *factors, values)
    return values
