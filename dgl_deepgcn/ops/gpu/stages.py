"""The row-wise stages of a layer, on a tile: `rows` (R, 1) by `COLUMNS` columns from `first` on.

A row that does not exist is negative. Bits lie 32 to a word.
"""

import triton
import triton.language as tl

from dgl_deepgcn.ops.mask import BITS
from dgl_deepgcn.runtime.triton_tools import hashed, row_keys

_LOW_BITS = tl.constexpr(2**BITS - 1)


@triton.jit
def run_of_rows(first, num_rows, ROWS: tl.constexpr):
    rows = first.to(tl.int64) + tl.arange(0, ROWS)[:, None]
    return tl.where(rows < num_rows, rows, -1)


@triton.jit
def _places(rows, first, WIDTH: tl.constexpr, COLUMNS: tl.constexpr):
    columns = first + tl.arange(0, COLUMNS)[None, :]
    inside = rows >= 0
    if WIDTH % COLUMNS:
        inside = inside & (columns < WIDTH)
    return rows * WIDTH + columns, inside


@triton.jit
def load_stored(matrix, rows, first, WIDTH: tl.constexpr, COLUMNS: tl.constexpr):
    places, inside = _places(rows, first, WIDTH, COLUMNS)
    return tl.load(matrix + places, inside, 0)


@triton.jit
def load(matrix, rows, first, WIDTH: tl.constexpr, COLUMNS: tl.constexpr):
    return load_stored(matrix, rows, first, WIDTH, COLUMNS).to(tl.float32)


@triton.jit
def load_vector(vector, first, WIDTH: tl.constexpr, COLUMNS: tl.constexpr):
    columns = first + tl.arange(0, COLUMNS)[None, :]
    return tl.load(vector + columns, columns < WIDTH, 0)


@triton.jit
def store(matrix, value, rows, first, WIDTH: tl.constexpr, COLUMNS: tl.constexpr):
    places, inside = _places(rows, first, WIDTH, COLUMNS)
    tl.store(matrix + places, value.to(matrix.dtype.element_ty), inside)


@triton.jit
def gated(value, bits, keep_scale, rows, first, WIDTH: tl.constexpr, COLUMNS: tl.constexpr):
    """The gradient before ReLU and dropout."""
    if bits is not None:
        columns = first + tl.arange(0, COLUMNS)[None, :]
        words = rows * ((WIDTH + 31) // 32) + columns // 32
        word = tl.load(bits + words, (rows >= 0) & (columns < WIDTH), 0)
        value = tl.where((word >> (columns % 32)) & 1 != 0, keep_scale * value, 0.0)
    return value


@triton.jit
def finish(
    value, add, bias, seed, key, threshold, keep_scale, alive, out, total, factor, rows, first,
    RELU: tl.constexpr, DROP: tl.constexpr, ACCUMULATE: tl.constexpr,
    WIDTH: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Store Y = dropout(relu(value + add + bias)) and its bits, and add factor·Y to `total`."""
    if add is not None:
        value += load(add, rows, first, WIDTH, COLUMNS)
    if bias is not None:
        value += load_vector(bias, first, WIDTH, COLUMNS)
    if RELU or DROP:
        columns = first + tl.arange(0, COLUMNS)[None, :]
        kept = ~(value <= 0) if RELU else tl.full(value.shape, True, tl.int1)  # NaN passes
        if DROP:
            lots = hashed(row_keys(seed, key, rows), columns) & _LOW_BITS
            kept = kept & (lots.to(tl.int32) >= threshold)
        value = tl.where(kept, keep_scale * value, 0.0)
        if alive is not None:
            bits = tl.reshape(
                kept.to(tl.int32) << (columns % 32), (rows.shape[0], COLUMNS // 32, 32)
            )
            store(alive, tl.sum(bits, 2), rows, first // 32, (WIDTH + 31) // 32, COLUMNS // 32)
    if out is not None:
        store(out, value, rows, first, WIDTH, COLUMNS)
    if total is not None:
        value = factor * value
        if ACCUMULATE:
            value += load(total, rows, first, WIDTH, COLUMNS)
        store(total, value, rows, first, WIDTH, COLUMNS)


@triton.jit(do_not_specialize=["count", "seed", "threshold"])
def drop_entries(rows, columns, values, count, seed: tl.int64, key, threshold, keep_scale, out):
    """Dropout on the entries of a sparse matrix, 1,024 to a program."""
    entries = tl.program_id(0).to(tl.int64) * 1024 + tl.arange(0, 1024)
    inside = entries < count
    keys = row_keys(seed, key, tl.load(rows + entries, inside, 0))
    lots = hashed(keys, tl.load(columns + entries, inside, 0)) & _LOW_BITS
    value = keep_scale * tl.load(values + entries, inside, 0)
    tl.store(out + entries, tl.where(lots.to(tl.int32) >= threshold, value, 0.0), inside)


@triton.jit(do_not_specialize=["count"])
def add_rounded(total, term, count, sign, rounding, out):
    """The step of `ops.exact`, 1,024 entries to a program."""
    entries = tl.program_id(0).to(tl.int64) * 1024 + tl.arange(0, 1024)
    inside = entries < count
    rounded = (tl.load(term + entries, inside, 0).to(tl.float64) + rounding) - rounding
    value = tl.load(total + entries, inside, 0) + sign * rounded
    tl.store(total + entries, value, inside)
    tl.store(out + entries, value.to(tl.float32), inside)
