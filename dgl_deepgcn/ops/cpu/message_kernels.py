"""Loops over edges for `ops.edgewise.Messages`, whose parts come as addresses.

Each head is a row of its own. Where heads have one column, they lie side by side in one row
instead, and `by_lane` is set: each lane then has its own weight, and its own dot product.
"""

from typing import Any

import numpy as np
from numba import prange

from dgl_deepgcn.ops.cpu.simd import (
    LANES,
    if_equal,
    if_greater,
    lanes_of,
    load_like,
    matrix_at,
    prefetch,
    store,
    sum_lanes,
    zeros,
)
from dgl_deepgcn.ops.cpu.stages import first_row
from dgl_deepgcn.runtime.numba_tools import helper, kernel

TOTAL, MAXIMUM, DOTS, EDGE_GRADIENTS = range(4)

_AHEAD = 16  # edges between a prefetch and its use
_NARROW = 16 if LANES == 64 else 8  # lanes
_ANY = 2**40  # rows of a matrix whose size no loop asks for


@helper
def _entry(ids: np.ndarray, edge: int) -> int:
    """An edge's entry in a table of `ids`, or without one its position."""
    return np.int64(ids[np.uint64(edge), 0]) if len(ids) else edge


@helper
def _message(zero: Any, messages: Any, edge: int, head: int, column: int) -> Any:
    """x[j], or relu(x[j] + edge_feat)."""
    sources, x, edge_feat, edge_ids, heads, last_edge = messages
    prefetch(x, _entry(sources, min(edge + _AHEAD, last_edge)) * heads + head, column, zero, 1)
    value = load_like(x, _entry(sources, edge) * heads + head, column, zero)
    if len(edge_feat):
        value += load_like(edge_feat, _entry(edge_ids, edge) * heads + head, column, zero)
        value = if_greater(zero, value, zero, value)
    return value


@helper
def _weighted(value: Any, weights: Any, edge: int, head: int, column: int) -> Any:
    weight, places, by_lane = weights
    if len(weight) == 0:
        return value
    if by_lane:
        return value * load_like(weight, _entry(places, edge), column, value)
    return value * weight[np.uint64(_entry(places, edge)), np.uint64(head)]


@helper
def _total(zero: Any, span: Any, operands: Any) -> None:
    first, last, row, head, column = span
    messages, weights, target, slope, winners, _, _, out, _ = operands
    sums = zero
    if len(target):
        own = load_like(target, row, column, zero)
        for edge in range(first, last):
            z = _message(zero, messages, edge, head, column) + own
            sums += _weighted(
                if_greater(z, zero, zero + 1, zero + slope), weights, edge, head, column
            )
    elif len(winners):
        for edge in range(first, last):
            won = load_like(winners, _entry(messages[0], edge) * messages[4] + head, column, zero)
            value = _message(zero, messages, edge, head, column)
            value = if_equal(won, _entry(weights[1], edge), value, zero)
            sums += _weighted(value, weights, edge, head, column)
    else:
        for edge in range(first, last):
            value = _message(zero, messages, edge, head, column)
            sums += _weighted(value, weights, edge, head, column)
    store(out, row, column, sums)


@helper
def _maximum(zero: Any, no_edge: Any, span: Any, operands: Any) -> None:
    first, last, row, head, column = span
    messages, weights, _, _, winners, _, _, out, _ = operands
    best, winner = zero - np.inf, no_edge
    for edge in range(first, last):
        value = _weighted(_message(zero, messages, edge, head, column), weights, edge, head, column)
        winner = if_greater(value, best, edge, winner)
        best = if_greater(value, best, value, best)
    store(out, row, column, if_equal(winner, -1, zero, best))
    if len(winners):
        store(winners, row, column, winner)


@helper
def _dots(zero: Any, span: Any, operands: Any) -> None:
    first, last, row, head, column = span
    messages, weights, target, slope, winners, other, vector, _, table = operands
    own = load_like(target, row, column, zero) if len(target) else zero
    factor = zero + 1
    if len(other):
        factor = load_like(other, row, column, zero)
    if len(vector):
        factor = load_like(vector, head, column, zero)
    for edge in range(first, last):
        value = _message(zero, messages, edge, head, column)
        if len(target):
            value += own
            value = if_greater(value, zero, value, slope * value)
        if len(winners):
            value = if_equal(load_like(winners, row, column, zero), edge, value, zero)
        if weights[2]:
            store(table, edge, column, value * factor)
        else:
            before = table[np.uint64(edge), np.uint64(head)] if column else slope * 0
            table[np.uint64(edge), np.uint64(head)] = before + sum_lanes(value * factor)


@helper
def _edge_gradients(zero: Any, span: Any, operands: Any) -> None:
    first, last, row, head, column = span
    messages, weights, _, _, _, other, _, out, _ = operands
    grad = load_like(other, row, column, zero)
    for edge in range(first, last):
        value = if_greater(_message(zero, messages, edge, head, column), zero, grad, zero)
        place = _entry(messages[3], edge) * messages[4] + head
        store(out, place, column, _weighted(value, weights, edge, head, column))


@helper
def _columns(work: int, zero: Any, no_edge: Any, span: Any, operands: Any) -> int:
    """As many columns of one head and node as `zero` has lanes."""
    if work == TOTAL:
        _total(zero, span, operands)
    elif work == MAXIMUM:
        _maximum(zero, no_edge, span, operands)
    elif work == DOTS:
        _dots(zero, span, operands)
    else:
        _edge_gradients(zero, span, operands)
    return lanes_of(zero)


@kernel
def walk(
    part: int, parts: int, work: int, kinds: Any, sizes: Any, slope: float, ids: Any, inputs: Any,
    outputs: Any,
) -> None:  # fmt: skip
    """Do one kind of `work` on the edges into this part's nodes."""
    (zero, master, _), index = kinds, np.int32(0)
    nodes, edges, heads, width, by_lane = sizes
    indptr_at, sources_at, places_at, edge_ids_at, winners_at = ids
    x_at, weight_at, edge_feat_at, target_at, other_at, vector_at = inputs
    indptr, per_edge = matrix_at(indptr_at, nodes + 1, 1, np.int64(0)), width if by_lane else heads
    x, edge_feat = matrix_at(x_at, _ANY, width, zero), matrix_at(edge_feat_at, _ANY, width, zero)
    sources, edge_ids = (
        matrix_at(sources_at, edges, 1, index),
        matrix_at(edge_ids_at, edges, 1, index),
    )
    weight, places = (
        matrix_at(weight_at, _ANY, per_edge, master),
        matrix_at(places_at, edges, 1, index),
    )
    winners = matrix_at(winners_at, _ANY, width, index)
    operands = (
        (sources, x, edge_feat, edge_ids, heads, edges - 1),
        (weight, places, by_lane != 0),
        matrix_at(target_at, _ANY, width, zero),
        type(master)(slope),
        winners,
        matrix_at(other_at, _ANY, width, zero),
        matrix_at(vector_at, heads, width, master),
        matrix_at(outputs[0], _ANY, width, zero),
        matrix_at(outputs[1], edges, per_edge, master),
    )
    wide, narrow = zeros(x, LANES), zeros(x, _NARROW)
    no_wide = if_equal(wide, 0, -1, zeros(winners, LANES))
    no_narrow = if_equal(narrow, 0, -1, zeros(winners, _NARROW))
    begin, end = (
        first_row(part, parts, nodes, indptr, 2),
        first_row(part + 1, parts, nodes, indptr, 2),
    )
    for node in range(begin, end):
        for head in range(heads):
            column = 0
            while column < width:
                span = indptr[node, 0], indptr[node + 1, 0], node * heads + head, head, column
                if width - column > _NARROW:
                    column += _columns(work, wide, no_wide, span, operands)
                else:
                    column += _columns(work, narrow, no_narrow, span, operands)


@kernel(parallel=True)
def walk_threaded(
    parts: int, work: int, kinds: Any, sizes: Any, slope: float, ids: Any, inputs: Any, outputs: Any
) -> None:
    for part in prange(parts):
        walk(np.int64(part), parts, work, kinds, sizes, slope, ids, inputs, outputs)


@kernel
def spread(part: int, parts: int, master: Any, sizes: Any, addresses: Any, divides: bool) -> None:
    """Subtract each node's row from those of its edges, or divide them by it."""
    (nodes, heads), (indptr_at, table_at, rows_at) = sizes, addresses
    indptr = matrix_at(indptr_at, nodes + 1, 1, np.int64(0))
    table, rows = matrix_at(table_at, _ANY, heads, master), matrix_at(rows_at, nodes, heads, master)
    begin, end = (
        first_row(part, parts, nodes, indptr, 2),
        first_row(part + 1, parts, nodes, indptr, 2),
    )
    for node in range(np.uint64(begin), np.uint64(end)):
        for head in range(np.uint64(heads)):
            factor = type(master)(1 / rows[node, head] if divides else 1)
            shift = type(master)(0 if divides else rows[node, head])
            for edge in range(
                np.uint64(indptr[node, 0]), np.uint64(indptr[node + np.uint64(1), 0])
            ):
                table[edge, head] = factor * table[edge, head] - shift


@kernel(parallel=True)
def spread_threaded(parts: int, master: Any, sizes: Any, addresses: Any, divides: bool) -> None:
    for part in prange(parts):
        spread(np.int64(part), parts, master, sizes, addresses, divides)
