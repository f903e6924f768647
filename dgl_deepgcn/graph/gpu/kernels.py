"""Triton kernels over CSR patterns. Each program takes `BLOCK` edges or rows.

No result depends on the order in which programs run.
"""

import triton
import triton.language as tl

from dgl_deepgcn.graph.pattern import UNNUMBERED
from dgl_deepgcn.runtime.triton_tools import hashed, row_keys

BLOCK = tl.constexpr(256)
_UNNUMBERED = tl.constexpr(UNNUMBERED)


@triton.jit
def _places():
    return tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)


@triton.jit(do_not_specialize=["size", "seed", "stream"])
def lots(drawn, size, seed: tl.int64, key, stream):
    places = _places()
    bits = hashed(row_keys(seed, key, 0 * places + stream), places)
    tl.store(drawn + places, bits.to(tl.int32, bitcast=True), places < size)


@triton.jit(do_not_specialize=["num_rows", "fanout", "seed"])
def sample(
    indptr, src, ids, starts, num_rows, fanout, seed: tl.int64, key, picked, positions,
    ROWS: tl.constexpr, PICKS: tl.constexpr,
):  # fmt: skip
    """`cpu.kernels.rows` with a fan-out of at most `PICKS`, for `ROWS` rows."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    nodes, start = (
        tl.load(ids + rows, rows < num_rows, -1),
        tl.load(starts + rows, rows < num_rows, 0),
    )
    count = tl.load(starts + rows + 1, rows < num_rows, 0) - start
    first = tl.load(indptr + nodes, nodes >= 0, 0)
    degree = tl.load(indptr + nodes + 1, nodes >= 0, 0) - first
    places, keys = tl.arange(0, PICKS)[None, :], row_keys(seed, key, nodes)
    picks, place = tl.full((ROWS, PICKS), -1, tl.int32), 0
    while place < fanout:
        last = degree - fanout + place
        pick = ((hashed(keys, 0 * rows + place).to(tl.int64) * (last + 1)) >> 32).to(tl.int32)
        taken = tl.max((picks == pick[:, None]).to(tl.int32), 1) > 0
        picks = tl.where(places == place, tl.where(taken, last.to(tl.int32), pick)[:, None], picks)
        place += 1
    edges = first[:, None] + tl.where((degree > fanout)[:, None], picks, places)
    inside, targets = places < count[:, None], start[:, None] + places
    tl.store(positions + targets, edges.to(tl.int32), inside)
    tl.store(picked + targets, tl.load(src + edges, inside, 0), inside)


@triton.jit
def _nodes_at(places, ids, num_ids, src, count):
    """The entries of `ids` followed by `src`, and −1 past their end."""
    own = tl.load(ids + places, places < num_ids, -1)
    others = tl.load(src + places - num_ids, (places >= num_ids) & (places < num_ids + count), -1)
    return tl.where(places < num_ids, own, others.to(tl.int64))


@triton.jit(do_not_specialize=["num_ids", "count"])
def claim(ids, num_ids, src, count, numbers):
    """Note the first place at which each node stands."""
    places = _places()
    nodes = _nodes_at(places, ids, num_ids, src, count)
    tl.atomic_min(numbers + nodes, places.to(tl.int32), nodes >= 0, sem="relaxed")


@triton.jit(do_not_specialize=["num_ids", "count"])
def look_up(num_ids, src, count, numbers, firsts, is_new):
    """For each edge, the first place of its source, and whether that is this very edge."""
    edges = _places()
    nodes = tl.load(src + edges, edges < count, -1)
    first = tl.load(numbers + nodes, nodes >= 0, _UNNUMBERED)
    tl.store(firsts + edges, first, edges < count)
    tl.store(is_new + edges, (first == num_ids + edges).to(tl.int32), edges < count)


@triton.jit(do_not_specialize=["num_ids", "count", "num_src"])
def number(ids, num_ids, src, count, numbers, firsts, ranks, num_src, renumbered, src_ids):
    """Give the new sources the numbers after those of `ids`, and clear `numbers`.

    An edge without a source, or with one past `num_src`, gets the source `num_src` − 1.
    """
    places = _places()
    nodes = _nodes_at(places, ids, num_ids, src, count)
    tl.store(numbers + nodes, _UNNUMBERED, nodes >= 0)
    if ranks is not None:
        is_edge = (places >= num_ids) & (places < num_ids + count)
        first = tl.load(firsts + places - num_ids, is_edge, 0).to(tl.int64)
        first = tl.where(places < num_ids, places, first)
        later = is_edge & (first >= num_ids) & (nodes >= 0)
        new = tl.where(later, num_ids - 1 + tl.load(ranks + first - num_ids, later, 0), first)
        tl.store(renumbered + places - num_ids, tl.minimum(new, num_src - 1).to(tl.int32), is_edge)
        tl.store(src_ids + new, nodes, (first == places) & (new < num_src))


@triton.jit(do_not_specialize=["count", "num_rows"])
def fold(src, dst, count, num_rows, weight, src_scale, dst_scale, values):
    edges = _places()
    rows = tl.load(dst + edges, edges < count, num_rows)
    inside = rows < num_rows
    value = tl.full((BLOCK,), 1.0, tl.float64)
    if weight is not None:
        value *= tl.load(weight + edges, inside, 0)
    if src_scale is not None:
        value *= tl.load(src_scale + tl.load(src + edges, inside, 0), inside, 0)
    if dst_scale is not None:
        value *= tl.load(dst_scale + rows, inside, 0)
    tl.store(values + edges, value.to(values.dtype.element_ty), edges < count)


@triton.jit(do_not_specialize=["num_rows", "count", "longest"])
def measure_rows(indptr, num_rows, count, longest, pieces, work):
    """A row of over `longest` edges is cut into about √degree pieces, none shorter than that."""
    rows = _places()
    inside = rows < num_rows
    degree = tl.load(indptr + rows + 1, inside, 0) - tl.load(indptr + rows, inside, 0)
    size = tl.maximum(tl.sqrt(degree.to(tl.float32)).to(tl.int64), longest)
    cut = tl.where(degree > longest, degree // size, 0)
    tl.store(pieces + rows, cut.to(tl.int32), inside)
    load = tl.where(inside, tl.minimum(degree, longest) + cut, -1)
    tl.store(work + rows, load.to(tl.int32), rows < count)


@triton.jit
def _write_task(tasks, slots, inside, row, start, edges, pieces):
    tl.store(tasks + 4 * slots, row.to(tl.int32), inside)
    tl.store(tasks + 4 * slots + 1, start.to(tl.int32), inside)
    tl.store(tasks + 4 * slots + 2, edges.to(tl.int32), inside)
    tl.store(tasks + 4 * slots + 3, pieces.to(tl.int32), inside)


@triton.jit(do_not_specialize=["num_rows", "window"])
def list_rows(indptr, num_rows, order, window, pieces, ends, tasks):
    """The rows' tasks, in the `order` found within each `window` of rows."""
    slots = _places()
    inside = slots < num_rows
    rows = slots // window * window + tl.load(order + slots, inside, 0)
    start, cut = tl.load(indptr + rows, inside, 0), tl.load(pieces + rows, inside, 0)
    edges = tl.where(cut > 0, 0, tl.load(indptr + rows + 1, inside, 0) - start)
    start = tl.where(cut > 0, (tl.load(ends + rows, inside, 0) - cut).to(tl.int64), start)
    _write_task(tasks, slots, inside, rows, start, edges, cut)


@triton.jit(do_not_specialize=["num_rows", "count"])
def list_pieces(indptr, num_rows, owners, count, pieces, ends, tasks):
    """The pieces' tasks. One that no row needs has the row −1."""
    slots = _places()
    rows = tl.load(owners + slots, slots < count, num_rows)
    inside = rows < num_rows
    first, cut = tl.load(indptr + rows, inside, 0), tl.load(pieces + rows, inside, 1)
    degree = tl.load(indptr + rows + 1, inside, 0) - first
    piece = slots - tl.load(ends + rows, inside, 0) + cut
    start, stop = degree * piece // cut, degree * (piece + 1) // cut
    row = tl.where(inside, slots, -1)
    _write_task(tasks, slots, slots < count, row, first + start, stop - start, 0 * cut)
