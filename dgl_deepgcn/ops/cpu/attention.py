"""GAT's attention in three passes over the edges, of which none writes anything for an edge.

With z = source[j] + target[i], α the softmax of leaky_relu(z), σ its slope, and m the factor of
dropout and the edge's weight, the gradient of z is σα(m·⟨grad[i], x[j]⟩ − δ[i]), where
δ[i] = ⟨grad[i], out[i]⟩. Its sum over either end takes one product a node, not one an edge:

    for target[i]    ⟨grad[i], Σⱼ σαm·x[j]⟩ − δ[i]·Σⱼ σα
    for source[j]    ⟨x[j], Σᵢ σαm·grad[i]⟩ − Σᵢ σα·δ[i]
"""

from typing import Any

import numpy as np
from numba import prange

from dgl_deepgcn.ops.cpu.dense import aligned
from dgl_deepgcn.ops.cpu.message_kernels import ANY, edge_row, entry, ids_at, own_nodes
from dgl_deepgcn.ops.cpu.simd import (
    LANES,
    REGISTER,
    exp,
    heads_of,
    if_greater,
    lanes_of,
    load_like,
    matrix_at,
    shuffled,
    store,
    sum_lanes,
    surviving,
    zeros,
)
from dgl_deepgcn.ops.cpu.stages import gates_at
from dgl_deepgcn.runtime.numba_tools import helper, kernel, row_key

FORWARD, TO_TARGETS, TO_SOURCES = range(3)


@helper
def _score(z: Any, slope: float, bias: np.ndarray, place: int) -> Any:
    score = if_greater(z, 0, z, slope * z)
    return score + bias[np.uint64(place), 0] if len(bias) else score


@helper
def _columns(zero: Any, lanes: Any, node: int, column: int, operands: Any) -> int:
    """Some columns of one node, in as many heads as a register holds. Returns the next column."""
    (stage, each, slope, gates), (indptr, last, others, places), inputs, outputs = operands
    sent, other_terms, own_terms, bias, weight, shifts, deltas = inputs
    out, sloped_out, totals = outputs
    _, seed, threshold, keep_scale = gates
    head, register = column // each, zeros(sent, REGISTER)
    heads, own = heads_of(lanes, column % each, each), load_like(own_terms, node, head, register)
    edges = range(indptr[node, 0], indptr[node + 1, 0])
    shift = register - np.inf
    if stage == FORWARD:
        for edge in edges:
            z = own + edge_row(register, other_terms, others, edge, last, head)
            score = _score(z, slope, bias, edge)
            shift = if_greater(score, shift, score, shift)
        shift = if_greater(shift, -np.inf, shift, register)
        store(shifts, node, head, shift)
    elif stage == TO_TARGETS:
        shift = load_like(shifts, node, head, register)

    sums, sloped_sums, total = zero, zero, register
    for edge in edges:
        place = entry(places, edge)
        if stage == TO_SOURCES:
            shift = edge_row(register, shifts, others, edge, last, head)
        z = own + edge_row(register, other_terms, others, edge, last, head)
        share = factor = exp(_score(z, slope, bias, place) - shift)
        if threshold:
            factor = surviving(keep_scale * factor, row_key(seed, place), threshold, head)
        if len(weight):
            factor *= weight[np.uint64(place), 0]
        row = edge_row(zero, sent, others, edge, last, column)
        sums += shuffled(factor, heads) * row
        if stage != FORWARD:
            sloped_sums += shuffled(if_greater(z, 0, factor, slope * factor), heads) * row
            share = if_greater(z, 0, share, slope * share)
        if stage == TO_SOURCES:
            share *= edge_row(register, deltas, others, edge, last, head)
        total += share

    if stage == FORWARD:
        total = if_greater(1, total, 1, total)  # it is less only where there is no edge
        sums *= shuffled(1 / total, heads)
    if stage == TO_TARGETS:
        store(sloped_out, 1, column, sums)
    else:
        store(out, node, column, sums)
    store(sloped_out, 0, column, sloped_sums)
    store(totals, node, head, total)
    return min(column + lanes_of(zero), (head + REGISTER) * each)


@helper
def _head_product(left: np.ndarray, left_row: int, right: np.ndarray, right_row: int) -> float:
    zero = sums = zeros(left, REGISTER)
    for column in range(0, left.shape[1], REGISTER):
        sums += load_like(left, left_row, column, zero) * load_like(right, right_row, column, zero)
    return sum_lanes(sums)


@kernel
def attend(
    part: int, parts: int, kinds: Any, sizes: Any, slope: float, gates: Any, ids: Any, inputs: Any,
    outputs: Any,
) -> None:  # fmt: skip
    """One `stage` for this part's nodes. In backward, `totals` ends as the terms' gradient."""
    (zero, master, _), (stage, nodes, edges, heads, each) = kinds, sizes
    indptr_at, others_at, places_at = ids
    sent_at, own_rows_at, other_terms_at, own_terms_at, bias_at, weight_at = inputs
    out_at, shifts_at, deltas_at, totals_at = outputs
    indptr, width = matrix_at(indptr_at, nodes + 1, 1, np.int64(0)), heads * each
    sent, out = matrix_at(sent_at, ANY, width, zero), matrix_at(out_at, ANY, width, zero)
    shifts, deltas = (
        matrix_at(shifts_at, ANY, heads, master),
        matrix_at(deltas_at, ANY, heads, master),
    )
    bias, weight = matrix_at(bias_at, ANY, 1, master), matrix_at(weight_at, ANY, 1, master)
    other_terms = matrix_at(other_terms_at, ANY, heads, zero)
    own_terms = matrix_at(own_terms_at, ANY, heads, zero)
    totals, scratch = matrix_at(totals_at, ANY, heads, master), aligned(2, width, bias)
    operands = (
        (stage, each, type(master)(slope), gates_at(gates)),
        (indptr, edges - 1, ids_at(others_at), ids_at(places_at)),
        (sent, other_terms, own_terms, bias, weight, shifts, deltas),
        (out, scratch, totals),
    )
    own_heads, sums = matrix_at(own_rows_at, ANY, each, zero), scratch.reshape(2 * heads, each)
    wide, narrow = zeros(sent, LANES), zeros(sent, REGISTER)
    wide_lanes, narrow_lanes = zeros(ids_at(0), LANES), zeros(ids_at(0), REGISTER)
    for node in own_nodes(part, parts, indptr):
        column = 0
        while column < width:
            if width - column > REGISTER:
                column = _columns(wide, wide_lanes, node, column, operands)
            else:
                column = _columns(narrow, narrow_lanes, node, column, operands)
        for head in range(heads if stage != FORWARD else 0):
            row, total = node * heads + head, totals[node, head]
            if stage == TO_TARGETS:
                deltas[node, head] = _head_product(own_heads, row, sums, heads + head)
                total *= deltas[node, head]
            totals[node, head] = _head_product(own_heads, row, sums, head) - total


@kernel(parallel=True)
def attend_threaded(
    parts: int,
    kinds: Any,
    sizes: Any,
    slope: float,
    gates: Any,
    ids: Any,
    inputs: Any,
    outputs: Any,
) -> None:
    for part in prange(parts):
        attend(np.int64(part), parts, kinds, sizes, slope, gates, ids, inputs, outputs)
