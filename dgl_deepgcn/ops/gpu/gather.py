"""A layer without its dense product, for a graph of any size."""

import triton
import triton.language as tl

from dgl_deepgcn.ops.gpu.stages import finish, gated, load, load_stored, run_of_rows


@triton.jit
def _edge(src, values, start, count, step):
    """The source and the value of each row's edge number `step`; −1 if there is nothing to add."""
    sources = tl.load(src + start + step, step < count, -1)
    return sources, tl.load(values + start + step, step < count, 0)


@triton.jit
def _message(x, sources, value, first, WIDTH: tl.constexpr, COLUMNS: tl.constexpr):
    return value * load(x, tl.where(value != 0, sources, -1).to(tl.int64), first, WIDTH, COLUMNS)


@triton.jit
def _sum_edges(
    sums, src, values, start, count, x, first,
    WIDTH: tl.constexpr, COLUMNS: tl.constexpr, EDGES: tl.constexpr,
):  # fmt: skip
    if EDGES > 0:
        for step in range(0, tl.max(count), EDGES):
            for edge in tl.static_range(EDGES):
                sources, value = _edge(src, values, start, count, step + edge)
                sums += _message(x, sources, value, first, WIDTH, COLUMNS)
    else:
        s0, v0 = _edge(src, values, start, count, 0)
        s1, v1 = _edge(src, values, start, count, 1)
        s2, v2 = _edge(src, values, start, count, 2)
        s3, v3 = _edge(src, values, start, count, 3)
        for step in range(4, tl.max(count) + 4, 4):
            t0, w0 = _edge(src, values, start, count, step)
            t1, w1 = _edge(src, values, start, count, step + 1)
            t2, w2 = _edge(src, values, start, count, step + 2)
            t3, w3 = _edge(src, values, start, count, step + 3)
            sums += _message(x, s0, v0, first, WIDTH, COLUMNS)
            sums += _message(x, s1, v1, first, WIDTH, COLUMNS)
            sums += _message(x, s2, v2, first, WIDTH, COLUMNS)
            sums += _message(x, s3, v3, first, WIDTH, COLUMNS)
            s0, s1, s2, s3, v0, v1, v2, v3 = t0, t1, t2, t3, w0, w1, w2, w3
    return sums


@triton.jit(do_not_specialize=["num_tasks", "num_loops", "seed", "threshold"])
def gather(
    tasks, num_tasks, src, values, diagonal, num_loops, pieces, x, scale, residual, residual_scale,
    gate, add, bias, seed: tl.int64, key, threshold, keep_scale, alive, out, total, factor,
    RELU: tl.constexpr, DROP: tl.constexpr, ACCUMULATE: tl.constexpr, WIDTH: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, EDGES: tl.constexpr, EARLY: tl.constexpr = True,
):  # fmt: skip
    """scale·PX + residual_scale·R, or without `tasks` X itself, then `gated` and `finish`.

    Programs take the columns one block after the other, so that more rows fit the cache.
    """
    rows = run_of_rows(tl.program_id(0) * ROWS, num_tasks, ROWS)
    first = tl.program_id(1) * COLUMNS
    if tasks is None:
        value = load(x, rows, first, WIDTH, COLUMNS)
    else:
        task, inside = tasks + 4 * rows, rows >= 0
        rows, start = tl.load(task, inside, -1).to(tl.int64), tl.load(task + 1, inside, 0)
        edges, cut = tl.load(task + 2, inside, 0), tl.load(task + 3, inside, 0)
        value = tl.zeros((ROWS, COLUMNS), tl.float32)
        if diagonal is not None:
            looped = tl.where(rows < num_loops, rows, -1)
            value = tl.load(diagonal + looped, looped >= 0, 0) * load(
                x, looped, first, WIDTH, COLUMNS
            )
        if residual is not None and EARLY:
            kept = load_stored(residual, rows, first, WIDTH, COLUMNS)
        value = _sum_edges(value, src, values, start, edges, x, first, WIDTH, COLUMNS, EDGES)
        if pieces is not None:
            for step in range(0, tl.max(cut), 4):
                for piece in tl.static_range(4):
                    places = tl.where(step + piece < cut, start + step + piece, -1).to(tl.int64)
                    value += load(pieces, places, first, WIDTH, COLUMNS)
        value *= scale
        if residual is not None:
            if not EARLY:
                kept = load_stored(residual, rows, first, WIDTH, COLUMNS)
            value += residual_scale * kept.to(tl.float32)
    value = gated(value, gate, keep_scale, rows, first, WIDTH, COLUMNS)
    finish(
        value, add, bias, seed, key, threshold, keep_scale, alive, out, total, factor, rows, first,
        RELU, DROP, ACCUMULATE, WIDTH, COLUMNS,
    )  # fmt: skip
