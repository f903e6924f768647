"""Loops over edges for `ops.edgewise.Messages`, whose parts come as addresses."""

from typing import Any

import numpy as np
from numba import prange

from dgl_deepgcn.ops.cpu.dense import aligned
from dgl_deepgcn.ops.cpu.simd import (
    LANES,
    REGISTER,
    heads_of,
    if_equal,
    if_greater,
    lanes_of,
    load_like,
    matrix_at,
    prefetch,
    shuffled,
    store,
    sum_lanes,
    zeros,
)
from dgl_deepgcn.ops.cpu.stages import first_row
from dgl_deepgcn.runtime.numba_tools import helper, kernel

AHEAD = 16  # edges between a prefetch and its use
ANY = 2**40  # rows of a matrix whose size no loop asks for
_HALF = LANES // 2


@helper
def ids_at(address: int) -> np.ndarray:
    return matrix_at(address, ANY, 1, np.int32(0))


@helper
def entry(ids: np.ndarray, edge: int) -> Any:
    """An edge's entry in a table of `ids`, or without one its position."""
    return np.int64(ids[np.uint64(edge), 0]) if len(ids) else edge


@helper
def own_nodes(part: int, parts: int, indptr: np.ndarray) -> range:
    nodes = len(indptr) - 1
    return range(
        first_row(part, parts, nodes, indptr, 2), first_row(part + 1, parts, nodes, indptr, 2)
    )


@helper
def edge_row(
    zero: Any, matrix: np.ndarray, ids: np.ndarray, edge: int, last: int, column: int
) -> Any:
    """Some columns of an edge's row. That of a later edge, up to the `last`, is asked for."""
    prefetch(matrix, entry(ids, min(edge + AHEAD, last)), column, zero, 1)
    return load_like(matrix, entry(ids, edge), column, zero)


@helper
def _reduce_columns(zero: Any, no_edge: Any, node: int, column: int, operands: Any) -> int:
    """Some columns of one node, in as many heads as a register holds. Returns the next column."""
    (indptr, last, sources, places, edge_ids), (x, weight, edge_feat, target), rest = operands
    each, slope, is_maximum, out, winners, edge_grad, by_kind = rest
    head, register = column // each, zeros(x, REGISTER)
    heads = heads_of(no_edge, column % each, each)
    own = load_like(target, node, column, zero) if len(target) else zero
    result, winner = zero - np.inf if is_maximum else zero, no_edge
    for edge in range(indptr[node, 0], indptr[node + 1, 0]):
        value = edge_row(zero, x, sources, edge, last, column)
        if len(edge_feat):
            feat = edge_row(zero, edge_feat, edge_ids, edge, last, column)
            if len(target):
                value = if_greater(own + feat, zero, value, zero)
            else:
                value = if_greater(zero, value + feat, zero, value + feat)
        elif len(target):
            value = if_greater(value + own, zero, zero + 1, zero + slope)
        if len(weight) and weight.shape[1] == 1:
            value *= weight[np.uint64(entry(places, edge)), 0]
        elif len(weight):
            value *= shuffled(edge_row(register, weight, places, edge, last, head), heads)
        if len(edge_grad):
            prefetch(edge_grad, entry(edge_ids, min(edge + AHEAD, last)), column, zero, 1)
            store(edge_grad, entry(edge_ids, edge), column, value)
        if len(by_kind):
            kind = entry(edge_ids, edge)
            store(by_kind, kind, column, load_like(by_kind, kind, column, zero) + value)
        if is_maximum:
            winner = if_greater(value, result, edge, winner)
            result = if_greater(value, result, value, result)
        else:
            result += value
    store(out, node, column, if_equal(winner, -1, zero, result) if is_maximum else result)
    if len(winners):
        store(winners, node, column, winner)
    return min(column + lanes_of(zero), (head + REGISTER) * each)


@kernel
def reduce(
    part: int, parts: int, kinds: Any, sizes: Any, slope: float, ids: Any, inputs: Any, outputs: Any
) -> None:
    """Each node's sum or maximum."""
    (zero, master, _), (nodes, edges, heads, width, edge_kinds, is_maximum) = kinds, sizes
    indptr_at, sources_at, places_at, edge_ids_at = ids
    x_at, weight_at, edge_feat_at, target_at = inputs
    out_at, winners_at, edge_grad_at, shares_at = outputs
    indptr = matrix_at(indptr_at, nodes + 1, 1, np.int64(0))
    x, edge_feat = matrix_at(x_at, ANY, width, zero), matrix_at(edge_feat_at, ANY, width, zero)
    weight, target = (
        matrix_at(weight_at, ANY, heads, master),
        matrix_at(target_at, ANY, width, zero),
    )
    out, edge_grad = matrix_at(out_at, ANY, width, zero), matrix_at(edge_grad_at, ANY, width, zero)
    winners = matrix_at(winners_at, ANY, width, np.int32(0))
    shares = matrix_at(shares_at, parts * edge_kinds, width, master)
    by_kind = shares[part * edge_kinds : (part + 1) * edge_kinds]
    operands = (
        (indptr, edges - 1, ids_at(sources_at), ids_at(places_at), ids_at(edge_ids_at)),
        (x, weight, edge_feat, target),
        (width // heads, type(master)(slope), is_maximum != 0, out, winners, edge_grad, by_kind),
    )
    wide, half, narrow = zeros(x, LANES), zeros(x, _HALF), zeros(x, REGISTER)
    for node in own_nodes(part, parts, indptr):
        column = 0
        while column < width:
            if width - column > _HALF:
                no_wide = if_equal(wide, 0, -1, zeros(winners, LANES))
                column = _reduce_columns(wide, no_wide, node, column, operands)
            elif width - column > REGISTER:
                no_half = if_equal(half, 0, -1, zeros(winners, _HALF))
                column = _reduce_columns(half, no_half, node, column, operands)
            else:
                no_narrow = if_equal(narrow, 0, -1, zeros(winners, REGISTER))
                column = _reduce_columns(narrow, no_narrow, node, column, operands)


@helper
def _dot_columns(zero: Any, node: int, head: int, column: int, operands: Any) -> int:
    """Add some columns of one head to the products of one node's edges. Returns the next."""
    (indptr, last, sources, edge_ids), (x, edge_feat, target, winners), rest = operands
    slope, other, vector, table = rest
    heads = table.shape[1]
    row, factor = node * heads + head, zero + 1
    own = load_like(target, row, column, zero) if len(target) else zero
    if len(other):
        factor = load_like(other, row, column, zero)
    if len(vector):
        factor = load_like(vector, head, column, zero)
    for edge in range(indptr[node, 0], indptr[node + 1, 0]):
        prefetch(x, entry(sources, min(edge + AHEAD, last)) * heads + head, column, zero, 1)
        value = load_like(x, entry(sources, edge) * heads + head, column, zero)
        if len(edge_feat):
            value += load_like(edge_feat, entry(edge_ids, edge) * heads + head, column, zero)
            value = if_greater(zero, value, zero, value)
        if len(target):
            value = if_greater(value + own, zero, value + own, slope * (value + own))
        if len(winners):
            value = if_equal(load_like(winners, row, column, zero), edge, value, zero)
        product, place = sum_lanes(value * factor), (np.uint64(edge), np.uint64(head))
        table[place] = table[place] + product if column else product
    return column + lanes_of(zero)


@kernel
def dots(
    part: int,
    parts: int,
    kinds: Any,
    sizes: Any,
    slope: float,
    ids: Any,
    inputs: Any,
    table_at: int,
) -> None:
    """Each message's product with its destination's row of `other`, or with `vector`.

    Here each head of a node is a row of its own.
    """
    (zero, master, _), (nodes, edges, heads, width) = kinds, sizes
    indptr_at, sources_at, edge_ids_at, winners_at = ids
    x_at, edge_feat_at, target_at, other_at, vector_at = inputs
    indptr = matrix_at(indptr_at, nodes + 1, 1, np.int64(0))
    x, edge_feat = matrix_at(x_at, ANY, width, zero), matrix_at(edge_feat_at, ANY, width, zero)
    target, other = matrix_at(target_at, ANY, width, zero), matrix_at(other_at, ANY, width, zero)
    vector, table = (
        matrix_at(vector_at, ANY, width, master),
        matrix_at(table_at, ANY, heads, master),
    )
    operands = (
        (indptr, edges - 1, ids_at(sources_at), ids_at(edge_ids_at)),
        (x, edge_feat, target, matrix_at(winners_at, ANY, width, np.int32(0))),
        (type(master)(slope), other, vector, table),
    )
    for node in own_nodes(part, parts, indptr):
        for head in range(heads):
            column = 0
            while column < width:
                if width - column > _HALF:
                    column = _dot_columns(zeros(x, LANES), node, head, column, operands)
                elif width - column > REGISTER:
                    column = _dot_columns(zeros(x, _HALF), node, head, column, operands)
                else:
                    column = _dot_columns(zeros(x, REGISTER), node, head, column, operands)


@kernel
def route(part: int, parts: int, master: Any, sizes: Any, inputs: Any, out_at: int) -> None:
    """Add each entry of a maximum's gradient to the source that won it. Parts share the columns."""
    (nodes, num_src, width), (src_at, winners_at, weight_at, grad_at) = sizes, inputs
    src, winners = ids_at(src_at), matrix_at(winners_at, nodes, width, np.int32(0))
    weight, grad = matrix_at(weight_at, ANY, 1, master), matrix_at(grad_at, nodes, width, master)
    first, last = width * part // parts, width * (part + 1) // parts
    sums = aligned(num_src, last - first, grad)  # so that parts share no cache line
    sums[:] = 0
    for node in range(nodes):
        for column in range(last - first):
            place = np.uint64(node), np.uint64(first + column)
            edge, value = winners[place], grad[place]
            if edge >= 0:
                if len(weight):
                    value *= weight[np.uint64(edge), 0]
                sums[np.uint64(entry(src, edge)), np.uint64(column)] += value
    out = matrix_at(out_at, num_src, width, master)
    for node in range(num_src):
        for column in range(last - first):
            out[np.uint64(node), np.uint64(first + column)] = sums[node, np.uint64(column)]


@kernel
def spread(part: int, parts: int, master: Any, sizes: Any, addresses: Any, divides: bool) -> None:
    """Subtract each node's row from those of its edges, or divide them by it."""
    (nodes, heads), (indptr_at, table_at, rows_at) = sizes, addresses
    indptr = matrix_at(indptr_at, nodes + 1, 1, np.int64(0))
    table, rows = matrix_at(table_at, ANY, heads, master), matrix_at(rows_at, nodes, heads, master)
    for node in own_nodes(part, parts, indptr):
        for head in range(np.uint64(heads)):
            factor = type(master)(1 / rows[node, head] if divides else 1)
            shift = type(master)(0 if divides else rows[node, head])
            for edge in range(np.uint64(indptr[node, 0]), np.uint64(indptr[node + 1, 0])):
                table[edge, head] = factor * table[edge, head] - shift


@kernel(parallel=True)
def reduce_threaded(
    parts: int, kinds: Any, sizes: Any, slope: float, ids: Any, inputs: Any, outputs: Any
) -> None:
    for part in prange(parts):
        reduce(np.int64(part), parts, kinds, sizes, slope, ids, inputs, outputs)


@kernel(parallel=True)
def dots_threaded(
    parts: int, kinds: Any, sizes: Any, slope: float, ids: Any, inputs: Any, table_at: int
) -> None:
    for part in prange(parts):
        dots(np.int64(part), parts, kinds, sizes, slope, ids, inputs, table_at)


@kernel(parallel=True)
def route_threaded(parts: int, master: Any, sizes: Any, inputs: Any, out_at: int) -> None:
    for part in prange(parts):
        route(np.int64(part), parts, master, sizes, inputs, out_at)


@kernel(parallel=True)
def spread_threaded(parts: int, master: Any, sizes: Any, addresses: Any, divides: bool) -> None:
    for part in prange(parts):
        spread(np.int64(part), parts, master, sizes, addresses, divides)
