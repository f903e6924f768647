"""The steps of `ops.messages` on tensors, all contiguous. `gpu.messages` has the same functions.

A result that `leaves` our code is an ordinary tensor.
"""

import torch
from torch import Tensor

from dgl_deepgcn.graph import Edges
from dgl_deepgcn.ops.cpu import message_kernels as kernels
from dgl_deepgcn.ops.cpu.addresses import KINDS, MASTER, addresses
from dgl_deepgcn.ops.cpu.buffers import new_matrix
from dgl_deepgcn.ops.cpu.threads import count_parts, in_parts
from dgl_deepgcn.ops.edgewise import Messages


def total(messages: Messages, leaves: bool = False) -> Tensor:
    """Each node's sum, (num_dst, heads, width)."""
    out = _for_nodes(messages, leaves)
    _walk(kernels.TOTAL, messages, out=out)
    return out


def maximum(messages: Messages, gives_winners: bool = True) -> tuple[Tensor, Tensor | None]:
    """Each node's largest entries, or 0, and the positions of their edges, or −1."""
    out = _for_nodes(messages, leaves=True)
    winners = out.new_empty(out.shape, dtype=torch.int32) if gives_winners else None
    _walk(kernels.MAXIMUM, messages._replace(winners=winners), out=out)
    return out, winners


def dots(messages: Messages, other: Tensor | None, leaves: bool = False) -> Tensor:
    """The products (edges, heads) of the unweighted messages with `other`.

    `other` has a row for each destination. For scores it has one for all, or is None for ones.
    """
    x = messages.x
    like = x.new_empty(0, dtype=MASTER[x.dtype])
    table = new_matrix((len(messages.edges), x.shape[1]), like, leaves)
    if messages.target is None:
        _walk(kernels.DOTS, messages, other=other, table=table)
    else:
        _walk(kernels.DOTS, messages, vector=other, table=table)
    return table


def edge_gradients(messages: Messages, grad: Tensor) -> Tensor:
    """The gradient of the edge features, from that of the `total`."""
    feat = messages.edge_feat
    assert feat is not None
    out = new_matrix(feat.shape, feat, leaves=True)
    if len(feat) > len(messages.edges):
        out.zero_()
    _walk(kernels.EDGE_GRADIENTS, messages, other=grad, out=out)
    return out


def subtract(edges: Edges, table: Tensor, rows: Tensor) -> None:
    """From each edge's row of `table`, its destination's of `rows`."""
    _spread(edges, table, rows, divides=False)


def divide(edges: Edges, table: Tensor, rows: Tensor) -> None:
    """Each edge's row of `table`, by its destination's of `rows`."""
    _spread(edges, table, rows, divides=True)


def _for_nodes(messages: Messages, leaves: bool) -> Tensor:
    rows, (_, heads, width) = messages.edges.num_dst, messages.x.shape
    return new_matrix((rows, heads, width), messages.x, leaves)


def _walk(
    work: int,
    messages: Messages,
    other: Tensor | None = None,
    vector: Tensor | None = None,
    out: Tensor | None = None,
    table: Tensor | None = None,
) -> None:
    edges, x, places = messages.edges, messages.x, messages.places
    _, heads, width = x.shape
    layout = (1, heads, 1) if width == 1 and heads > 1 else (heads, width, 0)
    sources = places if messages.by_edge else edges.src
    in_parts(
        kernels.walk,
        kernels.walk_threaded,
        count_parts(edges.num_dst, len(edges) * heads * max(width, 8)),
        *(work, KINDS[x.dtype], (edges.num_dst, len(edges), *layout), messages.slope),
        addresses(edges.indptr, sources, places, messages.edge_ids, messages.winners),
        addresses(x, messages.weight, messages.edge_feat, messages.target, other, vector),
        addresses(out, table),
    )


def _spread(edges: Edges, table: Tensor, rows: Tensor, divides: bool) -> None:
    in_parts(
        kernels.spread,
        kernels.spread_threaded,
        count_parts(edges.num_dst, 4 * table.numel()),
        *(KINDS[table.dtype][1], tuple(rows.shape), addresses(edges.indptr, table, rows), divides),
    )
