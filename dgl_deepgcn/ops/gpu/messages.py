"""The functions of `cpu.messages` on a GPU. None waits for it, and none adds atomically."""

import torch
from torch import Tensor
from triton import cdiv

from dgl_deepgcn.graph import Edges
from dgl_deepgcn.ops.edgewise import Messages
from dgl_deepgcn.ops.gpu import message_kernels as kernels
from dgl_deepgcn.ops.gpu import tiles

HAS_ATTEND = HAS_KINDS = False

_SPREAD = 1024  # entries for each program


def total(messages: Messages, leaves: bool = False, kept: Tensor | None = None) -> Tensor:
    return _reduce(messages, is_maximum=False, gives_winners=False, kept=kept)[0]


def to_winners(messages: Messages, grad: Tensor) -> Tensor:
    return total(messages.reversed(grad)._replace(winners=messages.winners))


def maximum(messages: Messages, gives_winners: bool = True) -> tuple[Tensor, Tensor | None]:
    return _reduce(messages, is_maximum=True, gives_winners=gives_winners)


def _reduce(
    messages: Messages, is_maximum: bool, gives_winners: bool, kept: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    edges, x, weight, places, by_edge, edge_feat, edge_ids, target, slope, winners = messages
    (_, heads, each), schedule = x.shape, edges.schedule
    width, dst = heads * each, None if target is None else edges.dst
    sources = places if by_edge else edges.src
    parts = sources, places, x, weight, edge_feat, edge_ids, target, slope, winners, dst, kept

    def cover(
        tasks: Tensor, pieces: tuple, dtype: torch.dtype, is_last: bool
    ) -> tuple[Tensor, Tensor | None]:
        count, tile = tasks.shape[0], tiles.reduction(width, is_last)
        out = x.new_empty((count, heads, each), dtype=dtype)
        needs_winners = gives_winners if is_last else is_maximum
        won = x.new_empty(out.shape, dtype=torch.int32) if needs_winners else None
        grid = cdiv(count, tile["ROWS"]), cdiv(width, tile["COLUMNS"])
        kernels.reduce[grid](
            tasks, count, *parts, *pieces, out, won, is_maximum, is_last, heads, width, **tile
        )
        return out, won

    pieces: tuple = None, None
    if schedule.pieces.shape[0]:
        pieces = cover(schedule.pieces, pieces, torch.float32, is_last=False)
    return cover(schedule.rows, pieces, x.dtype, is_last=True)


def dots(messages: Messages, other: Tensor | None, leaves: bool = False) -> Tensor:
    edges, x, _, _, _, edge_feat, edge_ids, target, slope, winners = messages
    _, heads, width = x.shape
    table, tile = x.new_empty((len(edges), heads), dtype=torch.float32), tiles.edge_wise(width)
    factors = (other, None) if target is None else (None, other)
    kernels.dots[(cdiv(table.numel(), tile["ROWS"]),)](
        *(edges.dst, len(edges), edges.num_dst, edges.src, x, edge_feat, edge_ids),
        *(target, slope, winners, *factors, table, heads, width),
        **tile,
    )
    return table


def subtract(edges: Edges, table: Tensor, rows: Tensor) -> None:
    _spread(edges, table, rows, divides=False)


def divide(edges: Edges, table: Tensor, rows: Tensor) -> None:
    _spread(edges, table, rows, divides=True)


def _spread(edges: Edges, table: Tensor, rows: Tensor, divides: bool) -> None:
    kernels.spread[(cdiv(table.numel(), _SPREAD),)](
        edges.dst, len(edges), edges.num_dst, table, rows, divides, table.shape[1], _SPREAD
    )
