"""Kernels for input features that are mostly zeros."""

from typing import Any

import numpy as np
from numba import prange

from dgl_deepgcn.ops.cpu.simd import LANES, count_bits, load, matrix_at, nonzero
from dgl_deepgcn.ops.cpu.stages import gates_at
from dgl_deepgcn.ops.cpu.threads import count_parts, in_parts
from dgl_deepgcn.ops.mask import BITS
from dgl_deepgcn.runtime.numba_tools import hashed, kernel, row_key


@kernel
def _mark(part: int, parts: int, x: np.ndarray, marks: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(x) * part // parts, len(x) * (part + 1) // parts):
        count = 0
        for block in range(marks.shape[1]):
            bits = nonzero(load(x, row, block * LANES))
            marks[row, block] = bits
            count += count_bits(bits)
        counts[row] = count


@kernel(parallel=True)
def _mark_threaded(parts: int, x: np.ndarray, marks: np.ndarray, counts: np.ndarray) -> None:
    for part in prange(parts):
        _mark(np.int64(part), parts, x, marks, counts)


@kernel
def _collect(x: np.ndarray, marks: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    entry = 0
    for row in range(len(x)):
        for block in range(marks.shape[1]):
            bits = marks[row, block]
            while bits:
                column = block * LANES + count_bits(~bits & (bits - 1))
                columns[entry], values[entry] = column, x[row, column]
                entry += 1
                bits &= bits - 1


def compress(x: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """A C-contiguous matrix as (row starts, columns, values), or None past `most` entries."""
    marks = np.empty((len(x), -(-x.shape[1] // LANES)), np.int64)
    indptr = np.zeros(len(x) + 1, np.int64)
    in_parts(_mark, _mark_threaded, count_parts(len(x), x.size), x, marks, indptr[1:])
    count = np.cumsum(indptr, out=indptr)[-1]
    if count > most:
        return None
    columns, values = np.empty(count, np.int32), np.empty(count, x.dtype)
    _collect(x, marks, columns, values)
    return indptr, columns, values


@kernel
def drop(part: int, parts: int, zero: Any, count: int, addresses: Any, gates: Any) -> None:
    _, seed, threshold, scale = gates_at(gates)
    rows_at, columns_at, values_at, out_at = addresses
    rows = matrix_at(rows_at, count, 1, np.int32(0))
    columns = matrix_at(columns_at, count, 1, np.int32(0))
    values, out = matrix_at(values_at, count, 1, zero), matrix_at(out_at, count, 1, zero)
    for entry in range(count * part // parts, count * (part + 1) // parts):
        lot = hashed(row_key(seed, rows[entry, 0]), columns[entry, 0]) & (2**BITS - 1)
        out[entry, 0] = values[entry, 0] * scale * (lot >= threshold)
