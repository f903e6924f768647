"""Kernels for `ops.edgewise.Messages`. A part that is None is left out."""

import triton
import triton.language as tl

from dgl_deepgcn.ops.gpu.stages import load, load_stored, run_of_rows, store


@triton.jit
def _entry(ids, edges):
    """The edges' entries in a table of `ids`, or without one their positions; −1 for no edge."""
    if ids is not None:
        edges = tl.load(ids + edges, edges >= 0, -1).to(tl.int64)
    return edges


@triton.jit
def _head_rows(rows, head, HEADS: tl.constexpr):
    """Where a head lies, if each one is a row of its own."""
    return tl.where(rows >= 0, rows * HEADS + head, -1)


@triton.jit
def _weights(
    weight, places, first, HEADS: tl.constexpr, WIDTH: tl.constexpr, COLUMNS: tl.constexpr
):
    """Of each column, or of all where they lie in one head."""
    EACH: tl.constexpr = WIDTH // HEADS
    if HEADS == 1 or EACH % COLUMNS == 0:
        heads, inside = first // EACH, places >= 0
    else:
        heads = (first + tl.arange(0, COLUMNS)[None, :]) // EACH
        inside = (places >= 0) & (heads < HEADS)
    return tl.load(weight + places * HEADS + heads, inside, 0)


@triton.jit(do_not_specialize=["num_tasks"])
def reduce(
    tasks, num_tasks, sources, places, x, weight, edge_feat, edge_ids, target, slope, winners,
    dst, kept, pieces, piece_winners, out, out_winners,
    MAXIMUM: tl.constexpr, IS_LAST: tl.constexpr, HEADS: tl.constexpr, WIDTH: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, EDGES: tl.constexpr,
):  # fmt: skip
    """The sum or the maximum for each task of a `Schedule`. `WIDTH` counts all heads' columns."""
    slots = run_of_rows(tl.program_id(0) * ROWS, num_tasks, ROWS)
    task, inside, first = tasks + 4 * slots, slots >= 0, tl.program_id(1) * COLUMNS
    rows, start = tl.load(task, inside, -1).to(tl.int64), tl.load(task + 1, inside, 0).to(tl.int64)
    count, cut = tl.load(task + 2, inside, 0), tl.load(task + 3, inside, 0)
    if target is not None:
        own = load(target, _entry(dst, tl.where(count > 0, start, -1)), first, WIDTH, COLUMNS)
    result = tl.full((ROWS, COLUMNS), -float("inf") if MAXIMUM else 0.0, tl.float32)
    winner = tl.full((ROWS, COLUMNS), -1, tl.int32)
    for step in range(0, tl.max(count), EDGES):
        for offset in tl.static_range(EDGES):
            edges = tl.where(step + offset < count, start + step + offset, -1)
            senders = _entry(sources, edges)
            value = load(x, senders, first, WIDTH, COLUMNS)
            if edge_feat is not None:
                feat_rows = _entry(edge_ids, edges)
                feat = load(edge_feat, feat_rows, first, WIDTH, COLUMNS)
                if target is None:
                    value = tl.where(value + feat < 0, 0.0, value + feat)
                else:
                    value = tl.where(own + feat > 0, value, 0.0)
            elif target is not None:
                value = tl.where(value + own > 0, 1.0, slope)  # where there is no edge, no weight
            if winners is not None:
                won = load_stored(winners, senders, first, WIDTH, COLUMNS)
                value = tl.where(won == _entry(places, edges), value, 0.0)
            if weight is not None:
                value *= _weights(weight, _entry(places, edges), first, HEADS, WIDTH, COLUMNS)
            if kept is not None:
                store(kept, value, feat_rows, first, WIDTH, COLUMNS)
            if MAXIMUM:
                wins = (value > result) & (edges >= 0)
                result, winner = (
                    tl.where(wins, value, result),
                    tl.where(wins, edges.to(tl.int32), winner),
                )
            else:
                result += value
    if pieces is not None:
        for step in range(0, tl.max(cut), 4):
            for offset in tl.static_range(4):
                piece = tl.where(step + offset < cut, start + step + offset, -1)
                value = load(pieces, piece, first, WIDTH, COLUMNS)
                if MAXIMUM:
                    wins = (value > result) & (piece >= 0)
                    won = load_stored(piece_winners, piece, first, WIDTH, COLUMNS)
                    result, winner = tl.where(wins, value, result), tl.where(wins, won, winner)
                else:
                    result += value
    if MAXIMUM and IS_LAST:
        result = tl.where(winner < 0, 0.0, result)
    store(out, result, rows, first, WIDTH, COLUMNS)
    if out_winners is not None:
        store(out_winners, winner, rows, first, WIDTH, COLUMNS)


@triton.jit
def _pairs(dst, num_edges, num_dst, HEADS: tl.constexpr, ROWS: tl.constexpr):
    """A run of (edge, head) pairs, with the edges' destinations. Unused edges count as none."""
    pairs = run_of_rows(tl.program_id(0).to(tl.int64) * ROWS, num_edges.to(tl.int64) * HEADS, ROWS)
    edges = tl.where(pairs >= 0, pairs // HEADS, -1)
    rows = _entry(dst, edges)
    used = rows < num_dst
    return pairs, tl.where(used, edges, -1), pairs % HEADS, tl.where(used, rows, -1)


@triton.jit(do_not_specialize=["num_edges", "num_dst"])
def dots(
    dst, num_edges, num_dst, sources, x, edge_feat, edge_ids, target, slope, winners, other, vector,
    table, HEADS: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Each message's product with its destination's row of `other`, or with `vector`."""
    pairs, edges, head, rows = _pairs(dst, num_edges, num_dst, HEADS, ROWS)
    senders, own = _head_rows(_entry(sources, edges), head, HEADS), _head_rows(rows, head, HEADS)
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(0, WIDTH, COLUMNS):
        value = load(x, senders, first, WIDTH, COLUMNS)
        if edge_feat is not None:
            feat_rows = _head_rows(_entry(edge_ids, edges), head, HEADS)
            value += load(edge_feat, feat_rows, first, WIDTH, COLUMNS)
            value = tl.where(value < 0, 0.0, value)
        if target is not None:
            value += load(target, own, first, WIDTH, COLUMNS)
            value = tl.where(value > 0, value, slope * value)
        if winners is not None:
            value = tl.where(load_stored(winners, own, first, WIDTH, COLUMNS) == edges, value, 0.0)
        if other is not None:
            value *= load(other, own, first, WIDTH, COLUMNS)
        if vector is not None:
            value *= load(vector, head, first, WIDTH, COLUMNS)
        sums += value
    tl.store(table + pairs, tl.sum(sums, 1)[:, None], pairs >= 0)


@triton.jit(do_not_specialize=["num_edges", "num_dst"])
def spread(
    dst, num_edges, num_dst, table, node_rows,
    DIVIDES: tl.constexpr, HEADS: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    """Subtract each node's row from those of its edges, or divide them by it."""
    pairs, edges, head, rows = _pairs(dst, num_edges, num_dst, HEADS, ROWS)
    value = tl.load(table + pairs, edges >= 0, 0)
    own = tl.load(node_rows + rows * HEADS + head, edges >= 0, 1)
    tl.store(table + pairs, value / own if DIVIDES else value - own, edges >= 0)
