"""The steps of `ops.messages` on tensors, all contiguous. `gpu.messages` has the same functions.

A result that `leaves` our code is an ordinary tensor.
"""

import torch
from torch import Tensor

from dgl_deepgcn.graph import Edges
from dgl_deepgcn.ops.cpu import attention
from dgl_deepgcn.ops.cpu import message_kernels as kernels
from dgl_deepgcn.ops.cpu.addresses import KINDS, MASTER, addresses, gates
from dgl_deepgcn.ops.cpu.buffers import new_matrix
from dgl_deepgcn.ops.cpu.threads import count_parts, in_parts
from dgl_deepgcn.ops.edgewise import Attention, Messages

HAS_ATTEND = True  # a GPU has the bandwidth for `Tables`, and no such kernels
HAS_KINDS = True  # there, `total_by_kind` would need atomic sums


def total(messages: Messages, leaves: bool = False, kept: Tensor | None = None) -> Tensor:
    """Each node's sum, (num_dst, heads, width). The messages go to their edges' rows of `kept`."""
    out = _for_nodes(messages.edges, messages.x, leaves)
    _reduce(messages, False, out, None, kept)
    return out


def total_by_kind(messages: Messages) -> tuple[Tensor, Tensor]:
    """Each node's sum, and for each row of `edge_feat` the sum over the edges that share it."""
    edges, x, rows = messages.edges, messages.x, messages.edge_feat
    assert rows is not None
    out = _for_nodes(edges, x, leaves=True)
    shares = rows.new_zeros((_parts(edges, x), *rows.shape), dtype=MASTER[x.dtype])
    _reduce(messages, False, out, None, None, shares)
    return out, shares.sum(0).to(rows.dtype)


def maximum(messages: Messages, gives_winners: bool = True) -> tuple[Tensor, Tensor | None]:
    """Each node's largest entries, or 0, and the positions of their edges, or −1."""
    out = _for_nodes(messages.edges, messages.x, leaves=True)
    winners = out.new_empty(out.shape, dtype=torch.int32) if gives_winners else None
    _reduce(messages, True, out, winners, None)
    return out, winners


def to_winners(messages: Messages, grad: Tensor) -> Tensor:
    """The gradient of x, from that of its `maximum`."""
    edges, grad = messages.edges, grad.to(MASTER[grad.dtype])
    out, width = new_matrix(messages.x.shape, grad, leaves=True), grad.shape[1:].numel()
    in_parts(
        kernels.route,
        kernels.route_threaded,
        count_parts(width, grad.numel()),
        *(KINDS[grad.dtype][1], (edges.num_dst, edges.num_src, width)),
        *(addresses(edges.src, messages.winners, messages.weight, grad), out.data_ptr()),
    )
    return out


def dots(messages: Messages, other: Tensor | None, leaves: bool = False) -> Tensor:
    """The products (edges, heads) of the unweighted messages with `other`.

    `other` has a row for each destination. For scores it has one for all, or is None for ones.
    """
    edges, x, target = messages.edges, messages.x, messages.target
    table = new_matrix((len(edges), x.shape[1]), x.new_empty(0, dtype=MASTER[x.dtype]), leaves)
    factors = (other, None) if target is None else (None, other)
    in_parts(
        kernels.dots,
        kernels.dots_threaded,
        _parts(edges, x),
        *(KINDS[x.dtype], (edges.num_dst, len(edges), *x.shape[1:]), messages.slope),
        addresses(edges.indptr, edges.src, messages.edge_ids, messages.winners),
        *(addresses(x, messages.edge_feat, target, *factors), table.data_ptr()),
    )
    return table


def subtract(edges: Edges, table: Tensor, rows: Tensor) -> None:
    """From each edge's row of `table`, its destination's of `rows`."""
    _spread(edges, table, rows, divides=False)


def divide(edges: Edges, table: Tensor, rows: Tensor) -> None:
    """Each edge's row of `table`, by its destination's of `rows`."""
    _spread(edges, table, rows, divides=True)


def attend(parts: Attention) -> tuple[Tensor, Tensor]:
    """GAT's sums, and the logarithm of each softmax's denominator, (num_dst, heads)."""
    edges, x, scores = parts.edges, parts.x, parts.scores
    out, shifts, totals = _for_nodes(edges, x, True), _for_heads(edges, x), _for_heads(edges, x)
    inputs, outputs = (x, None, scores.source, scores.target), (out, shifts, None, totals)
    _attend(attention.FORWARD, parts, edges, None, inputs, outputs)
    return out, shifts.add_(totals.log_())


def attend_backward(parts: Attention, shifts: Tensor, grad: Tensor) -> tuple[Tensor, ...]:
    """The gradients of x, and of the scores' source and target terms."""
    edges, x, (source, target, *_) = parts.edges, parts.x, parts.scores
    back, places = edges.reversed
    deltas, target_grad = _for_heads(edges, x), _for_heads(edges, x)
    x_grad, source_grad = _for_nodes(back, x, True), _for_heads(back, x)
    inputs, outputs = (x, grad, source, target), (None, shifts, deltas, target_grad)
    _attend(attention.TO_TARGETS, parts, edges, None, inputs, outputs)
    inputs, outputs = (grad, x, target, source), (x_grad, shifts, deltas, source_grad)  # type: ignore[assignment]
    _attend(attention.TO_SOURCES, parts, back, places, inputs, outputs)
    return x_grad, source_grad.unsqueeze(2), target_grad.unsqueeze(2)


def _for_nodes(edges: Edges, x: Tensor, leaves: bool) -> Tensor:
    return new_matrix((edges.num_dst, *x.shape[1:]), x, leaves)


def _for_heads(edges: Edges, x: Tensor) -> Tensor:
    return x.new_empty((edges.num_dst, x.shape[1]), dtype=MASTER[x.dtype])


def _parts(edges: Edges, x: Tensor) -> int:
    return count_parts(edges.num_dst, len(edges) * max(x.shape[1] * x.shape[2], 8))


def _reduce(
    messages: Messages,
    is_maximum: bool,
    out: Tensor,
    winners: Tensor | None,
    kept: Tensor | None,
    shares: Tensor | None = None,
) -> None:
    edges, x, weight, places = messages.edges, messages.x, messages.weight, messages.places
    heads, width = 1 if weight is None else x.shape[1], x.shape[1] * x.shape[2]
    sources = places if messages.by_edge else edges.src
    edge_kinds = 0 if shares is None else shares.shape[1]
    in_parts(
        kernels.reduce,
        kernels.reduce_threaded,
        _parts(edges, x),
        *(KINDS[x.dtype], (edges.num_dst, len(edges), heads, width, edge_kinds, int(is_maximum))),
        *(messages.slope, addresses(edges.indptr, sources, places, messages.edge_ids)),
        addresses(x, weight, messages.edge_feat, messages.target),
        addresses(out, winners, kept, shares),
    )


def _spread(edges: Edges, table: Tensor, rows: Tensor, divides: bool) -> None:
    in_parts(
        kernels.spread,
        kernels.spread_threaded,
        count_parts(edges.num_dst, 4 * table.numel()),
        *(KINDS[table.dtype][1], tuple(rows.shape), addresses(edges.indptr, table, rows), divides),
    )


def _attend(
    stage: int, parts: Attention, edges: Edges, places: Tensor | None, inputs: tuple, outputs: tuple
) -> None:
    x = parts.x
    in_parts(
        attention.attend,
        attention.attend_threaded,
        _parts(edges, x),
        *(KINDS[x.dtype], (stage, edges.num_dst, len(edges), *x.shape[1:]), parts.slope),
        *(gates(False, parts.mask), addresses(edges.indptr, edges.src, places)),
        *(addresses(*inputs, parts.scores.bias, parts.weight), addresses(*outputs)),
    )
