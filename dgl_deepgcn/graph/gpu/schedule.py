"""Shares a pattern's edges evenly among a GPU's programs, without the host seeing any degree."""

import torch
import triton
from torch import Tensor

from dgl_deepgcn.graph.gpu import kernels
from dgl_deepgcn.graph.gpu.launch import cover, owners
from dgl_deepgcn.graph.pattern import Schedule

_LONGEST = 64  # edges in a row that is summed whole, or twice the mean if that is more
_WINDOW = 2048  # rows are sorted by length only this far, so that neighbours stay close


def schedule(indptr: Tensor, num_edges: int) -> Schedule:
    rows, device = len(indptr) - 1, indptr.device
    longest = max(_LONGEST, 2 * num_edges // rows)
    padded, most_pieces = triton.cdiv(rows, _WINDOW) * _WINDOW, num_edges // longest

    def table(*shape: int) -> Tensor:
        return torch.empty(shape, dtype=torch.int32, device=device)

    pieces, work = table(rows), table(padded)
    cover(kernels.measure_rows, padded, device, indptr, rows, padded, longest, pieces, work)
    order = work.view(-1, _WINDOW).argsort(dim=1, descending=True)
    ends = pieces.cumsum(0, dtype=torch.int32)
    found = Schedule(pieces=table(most_pieces, 4), rows=table(rows, 4))
    cover(kernels.list_rows, rows, device, indptr, rows, order, _WINDOW, pieces, ends, found.rows)
    cover(
        kernels.list_pieces,
        most_pieces,
        device,
        *(indptr, rows, owners(ends, most_pieces), most_pieces, pieces, ends, found.pieces),
    )
    return found
