"""A layer without its dense product, for a graph of any size."""

import triton
import triton.language as tl

from dgl_deepgcn.ops.gpu.stages import finish, gated, load, load_stored, run_of_rows


@triton.jit
def _sum_edges(
    sums, src, values, start, count, x, first,
    WIDTH: tl.constexpr, COLUMNS: tl.constexpr, EDGES: tl.constexpr,
):  # fmt: skip
    """Add each row's `count` edges from `start` on. The loads of `EDGES` edges overlap."""
    for step in range(0, tl.max(count), EDGES):
        for edge in tl.static_range(EDGES):
            inside = step + edge < count
            sources = tl.load(src + start + step + edge, inside, -1)
            value = tl.load(values + start + step + edge, inside, 0)
            sources = tl.where(value != 0, sources, -1).to(tl.int64)  # DropEdge leaves zeros
            sums += value * load(x, sources, first, WIDTH, COLUMNS)
    return sums


@triton.jit(do_not_specialize=["num_tasks", "num_loops", "seed", "threshold"])
def gather(
    tasks, num_tasks, src, values, diagonal, num_loops, pieces, x, scale, residual, residual_scale,
    gate, add, bias, seed: tl.int64, key, threshold, keep_scale, alive, out, total, factor,
    RELU: tl.constexpr, DROP: tl.constexpr, ACCUMULATE: tl.constexpr, WIDTH: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, EDGES: tl.constexpr,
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
            loops = tl.load(diagonal + looped, looped >= 0, 0)
            value = loops * load(x, looped, first, WIDTH, COLUMNS)
        if residual is not None:  # asked for now, so that it arrives during the sum
            kept = load_stored(residual, rows, first, WIDTH, COLUMNS)
        value = _sum_edges(value, src, values, start, edges, x, first, WIDTH, COLUMNS, EDGES)
        if pieces is not None:
            for step in range(0, tl.max(cut), 4):
                for piece in tl.static_range(4):
                    places = tl.where(step + piece < cut, start + step + piece, -1).to(tl.int64)
                    value += load(pieces, places, first, WIDTH, COLUMNS)
        value *= scale
        if residual is not None:
            value += residual_scale * kept.to(tl.float32)
    value = gated(value, gate, keep_scale, rows, first, WIDTH, COLUMNS)
    finish(
        value, add, bias, seed, key, threshold, keep_scale, alive, out, total, factor, rows, first,
        RELU, DROP, ACCUMULATE, WIDTH, COLUMNS,
    )  # fmt: skip
