"""Kernels for input features that are mostly zeros."""

from typing import Any

import numpy as np
from numba import njit, prange

from dgl_deepgcn.ops.cpu.simd import LANES, count_bits, load, nonzero, survives
from dgl_deepgcn.ops.cpu.threads import count_parts, in_parts


@njit(cache=True, nogil=True)
def _mark(part: int, parts: int, x: np.ndarray, marks: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(x) * part // parts, len(x) * (part + 1) // parts):
        count = 0
        for block in range(marks.shape[1]):
            bits = nonzero(load(x, row, block * LANES))
            marks[row, block] = bits
            count += count_bits(bits)
        counts[row] = count


@njit(cache=True, nogil=True, parallel=True)
def _mark_threaded(parts: int, args: Any) -> None:
    for part in prange(parts):
        _mark(np.int64(part), parts, *args)


@njit(cache=True, nogil=True)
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
    """The CSR form (row starts, columns, values) of a C-contiguous matrix, or None if it has over `most` entries."""
    marks = np.empty((len(x), -(-x.shape[1] // LANES)), np.int64)
    indptr = np.zeros(len(x) + 1, np.int64)
    in_parts(_mark, _mark_threaded, count_parts(len(x), x.size), x, marks, indptr[1:])
    count = np.cumsum(indptr, out=indptr)[-1]
    if count > most:
        return None
    columns, values = np.empty(count, np.int32), np.empty(count, x.dtype)
    _collect(x, marks, columns, values)
    return indptr, columns, values


@njit(cache=True, nogil=True)
def drop(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, seed: int, threshold: int, scale: float
) -> np.ndarray:
    """Dropout on the entries of a sparse matrix, with the mask that its dense form would get."""
    out = np.empty_like(values)
    for entry in range(len(values)):
        out[entry] = values[entry] * scale * survives(seed, threshold, rows[entry], columns[entry])
    return out
