"""A layer without its dense product, for a graph of any size."""

import triton
import triton.language as tl

from dgl_deepgcn.ops.gpu.stages import finish, gated, load, run_of_rows


@triton.jit
def _sum_tasks(
    tasks, slots, src, values, pieces, x, first,
    WIDTH: tl.constexpr, COLUMNS: tl.constexpr, EDGES: tl.constexpr,
):  # fmt: skip
    """The rows of a `Schedule`'s tasks, and their sums, `EDGES` edges of each at a time."""
    task, inside = tasks + 4 * slots, slots >= 0
    rows, start = tl.load(task, inside, -1).to(tl.int64), tl.load(task + 1, inside, 0)
    count = tl.load(task + 2, inside, 0)
    sums = tl.zeros((slots.shape[0], COLUMNS), tl.float32)
    for step in range(0, tl.max(count), EDGES):
        for edge in tl.static_range(EDGES):
            live = step + edge < count
            sources = tl.load(src + start + step + edge, live, -1).to(tl.int64)
            value = tl.load(values + start + step + edge, live, 0)
            sums += value * load(x, tl.where(value != 0, sources, -1), first, WIDTH, COLUMNS)
    if pieces is not None:
        count = tl.load(task + 3, inside, 0)
        for step in range(0, tl.max(count), EDGES):
            for piece in tl.static_range(EDGES):
                places = tl.where(step + piece < count, start + step + piece, -1).to(tl.int64)
                sums += load(pieces, places, first, WIDTH, COLUMNS)
    return rows, sums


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
        rows, value = _sum_tasks(tasks, rows, src, values, pieces, x, first, WIDTH, COLUMNS, EDGES)
        if diagonal is not None:
            looped = tl.where(rows < num_loops, rows, -1)
            loops = tl.load(diagonal + looped, looped >= 0, 0)
            value += loops * load(x, looped, first, WIDTH, COLUMNS)
        value *= scale
        if residual is not None:
            value += residual_scale * load(residual, rows, first, WIDTH, COLUMNS)
    value = gated(value, gate, keep_scale, rows, first, WIDTH, COLUMNS)
    finish(
        value, add, bias, seed, key, threshold, keep_scale, alive, out, total, factor, rows, first,
        RELU, DROP, ACCUMULATE, WIDTH, COLUMNS,
    )  # fmt: skip
