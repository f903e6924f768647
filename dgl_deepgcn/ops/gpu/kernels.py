"""The row-wise stages of the op. A pointer that is None stands for a part left out, and compiles to nothing.

Matrices are contiguous, sums are float32, and `alive` holds 32 entries' bits in each word.
"""

import triton
import triton.language as tl

from dgl_deepgcn.ops import mask

_SHIFT_1, _FACTOR_1, _SHIFT_2, _FACTOR_2, _SHIFT_3, _ = (
    tl.constexpr(number % 2**32) for step in mask.ROUNDS for number in step
)
_COLUMN_STEP, _HASH_BITS = tl.constexpr(mask.COLUMN_STEP % 2**32), tl.constexpr(2**mask.BITS - 1)


@triton.jit
def _scramble(x):
    x = (x ^ (x >> _SHIFT_1)) * tl.full((), _FACTOR_1, tl.uint32)
    x = (x ^ (x >> _SHIFT_2)) * tl.full((), _FACTOR_2, tl.uint32)
    return x ^ (x >> _SHIFT_3)


@triton.jit
def _words(alive, rows, inside_rows, width, COLUMNS: tl.constexpr):
    """Where this program's bits are, and which of those places exist."""
    words = tl.program_id(1) * (COLUMNS // 32) + tl.arange(0, COLUMNS // 32)[None, :]
    return alive + rows * tl.cdiv(width, 32) + words, inside_rows & (words * 32 < width)


@triton.jit
def _finish(
    value, rows, inside_rows, columns, width, add, bias, seed, seeds, threshold, keep_scale, alive, out,
    RELU: tl.constexpr, DROP: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Store dropout(relu(value + add + bias)). The mask is `mask.survives`, of `seed` or of what `seeds` points at."""
    inside, places = inside_rows & (columns < width), rows * width + columns
    if add is not None:
        value += tl.load(add + places, inside, 0).to(tl.float32)
    if bias is not None:
        value += tl.load(bias + columns, columns < width, 0)
    kept = inside
    if RELU:
        kept = kept & ~(value <= 0)  # NaN passes
    if DROP:
        drawn = tl.load(seeds) if seeds is not None else tl.cast(seed, tl.int64)
        low, high = (drawn & 0x7FFFFFFF).to(tl.uint32), (drawn >> 31).to(tl.uint32)
        keys = _scramble(_scramble(rows.to(tl.uint32) ^ low) + high)
        hashes = _scramble(keys + columns.to(tl.uint32) * tl.full((), _COLUMN_STEP, tl.uint32))
        kept = kept & ((hashes & _HASH_BITS).to(tl.int32) >= threshold)
    if alive is not None:
        bits = tl.reshape(kept.to(tl.int32) << (columns % 32), (ROWS, COLUMNS // 32, 32))
        words, exist = _words(alive, rows, inside_rows, width, COLUMNS)
        tl.store(words, tl.sum(bits, 2), exist)
    tl.store(out + places, tl.where(kept, keep_scale * value, 0.0).to(out.dtype.element_ty), inside)


@triton.jit(do_not_specialize=["num_loops", "seed", "threshold"])
def gather(
    indptr, indices, values, diagonal, num_loops, x, scale, residual, residual_scale,
    width, add, bias, seed, seeds, threshold, keep_scale, alive, out,
    RELU: tl.constexpr, DROP: tl.constexpr, EDGES: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """One row of scale·PX + residual_scale·R, `EDGES` edges at a time, and then `_finish`."""
    row = tl.program_id(0).to(tl.int64)
    rows = row + tl.zeros((1, 1), tl.int64)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    first, end = tl.load(indptr + row), tl.load(indptr + row + 1)
    sums = tl.zeros((EDGES, COLUMNS), tl.float32)
    while first < end:
        edges = first + tl.arange(0, EDGES)[:, None]
        sources = tl.load(indices + edges, edges < end, 0).to(tl.int64)
        sent = tl.load(x + sources * width + columns, (edges < end) & (columns < width), 0)
        sums += tl.load(values + edges, edges < end, 0) * sent.to(tl.float32)
        first += EDGES
    own = tl.load(x + rows * width + columns, (rows < num_loops) & (columns < width), 0).to(tl.float32)
    value = scale * (tl.sum(sums, 0)[None, :] + tl.load(diagonal + rows, rows < num_loops, 0) * own)
    if residual is not None:
        value += residual_scale * tl.load(residual + rows * width + columns, columns < width, 0).to(tl.float32)
    _finish(
        value, rows, rows >= 0, columns, width, add, bias, seed, seeds, threshold, keep_scale, alive, out,
        RELU, DROP, 1, COLUMNS,
    )  # fmt: skip


@triton.jit(do_not_specialize=["num_rows", "seed", "threshold"])
def finish(
    x, num_rows, width, add, bias, seed, seeds, threshold, keep_scale, alive, out,
    RELU: tl.constexpr, DROP: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """`_finish` on a tile of `x`, which may be `out`."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    value = tl.load(x + rows * width + columns, (rows < num_rows) & (columns < width), 0).to(tl.float32)
    _finish(
        value, rows, rows < num_rows, columns, width, add, bias, seed, seeds, threshold, keep_scale, alive, out,
        RELU, DROP, ROWS, COLUMNS,
    )  # fmt: skip


@triton.jit(do_not_specialize=["num_rows"])
def gate(grad, num_rows, width, alive, keep_scale, out, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """The gradient before ReLU and dropout."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside = (rows < num_rows) & (columns < width)
    words, exist = _words(alive, rows, rows < num_rows, width, COLUMNS)
    bits = (tl.load(words, exist, 0)[:, :, None] >> tl.arange(0, 32)[None, None, :]) & 1
    value = keep_scale * tl.load(grad + rows * width + columns, inside, 0).to(tl.float32)
    value = tl.where(tl.reshape(bits, (ROWS, COLUMNS)) != 0, value, 0.0)
    tl.store(out + rows * width + columns, value.to(out.dtype.element_ty), inside)
