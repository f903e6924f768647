"""A whole layer in one launch, for a graph so small that launches are what it waits for."""

import triton
import triton.language as tl

from dgl_deepgcn.graph.edges import TILE_ROWS
from dgl_deepgcn.ops.gpu.dense import mapping
from dgl_deepgcn.ops.gpu.stages import finish, gated, load, run_of_rows, store

_ROWS = tl.constexpr(TILE_ROWS)


@triton.jit
def _sum_tile(
    indptr, src, values, x, top, rows, num_rows,
    DEPTH: tl.constexpr, PADDED: tl.constexpr, EDGES: tl.constexpr,
):  # fmt: skip
    """The tile's edges lie together. All are loaded alike, and a product sends each to its row."""
    starts, stops = tl.load(indptr + rows, rows >= 0, 0), tl.load(indptr + rows + 1, rows >= 0, 0)
    end = tl.load(indptr + tl.minimum(top + _ROWS, num_rows))
    sums = tl.zeros((_ROWS, PADDED), tl.float32)
    start = tl.load(indptr + top)
    while start < end:
        edges = start + tl.arange(0, EDGES)
        sources = tl.load(src + edges[:, None], edges[:, None] < end, -1).to(tl.int64)
        value = tl.load(values + edges[None, :], edges[None, :] < end, 0)
        routes = tl.where((edges[None, :] >= starts) & (edges[None, :] < stops), value, 0.0)
        sums = tl.dot(routes, load(x, sources, 0, DEPTH, PADDED), sums, input_precision="tf32x3")
        start += EDGES
    return sums


@triton.jit(do_not_specialize=["num_rows", "num_loops", "seed", "threshold"])
def layer(
    indptr, num_rows, src, values, diagonal, num_loops, x, scale, residual, residual_scale,
    gate, support, weight, identity, gain,
    add, bias, seed: tl.int64, key, threshold, keep_scale, alive, out, total, factor,
    RELU: tl.constexpr, DROP: tl.constexpr, ACCUMULATE: tl.constexpr, PRECISION: tl.constexpr,
    TRANSPOSE: tl.constexpr, DEPTH: tl.constexpr, WIDTH: tl.constexpr,
    PADDED: tl.constexpr, COLUMNS: tl.constexpr, EDGES: tl.constexpr,
):  # fmt: skip
    """`gather.gather`, whose result goes to `support`, and then `dense.product`."""
    top = tl.program_id(0) * _ROWS
    rows = run_of_rows(top, num_rows, _ROWS)
    if indptr is None:
        value = load(x, rows, 0, DEPTH, PADDED)
    else:
        value = tl.zeros((_ROWS, PADDED), tl.float32)
        if diagonal is not None:
            looped = tl.where(rows < num_loops, rows, -1)
            loops = scale * tl.load(diagonal + looped, looped >= 0, 0)
            value += loops * load(x, looped, 0, DEPTH, PADDED)
        if residual is not None:
            value += residual_scale * load(residual, rows, 0, DEPTH, PADDED)
        value += scale * _sum_tile(
            indptr, src, values, x, top, rows, num_rows, DEPTH, PADDED, EDGES
        )
    value = gated(value, gate, keep_scale, rows, 0, DEPTH, PADDED)
    if support is not None:
        store(support, value, rows, 0, DEPTH, PADDED)
    if weight is None:
        finish(
            value, add, bias, seed, key, threshold, keep_scale, alive, out, total, factor, rows, 0,
            RELU, DROP, ACCUMULATE, DEPTH, PADDED,
        )  # fmt: skip
    else:
        left, inner = value.to(x.dtype.element_ty), tl.arange(0, PADDED)[:, None]
        for first in range(0, WIDTH, COLUMNS):
            outer = first + tl.arange(0, COLUMNS)[None, :]
            right = mapping(weight, identity, gain, inner, outer, DEPTH, WIDTH, TRANSPOSE)
            sums = tl.dot(left, right.to(left.dtype), input_precision=PRECISION)
            finish(
                sums, add, bias, seed, key, threshold, keep_scale, alive, out, total, factor,
                rows, first, RELU, DROP, ACCUMULATE, WIDTH, COLUMNS,
            )  # fmt: skip
