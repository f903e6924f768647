"""Kernels from nodes to pairs, and back. A gradient is scattered, so no pattern is transposed.

Going forward, parts share the pairs. Going back they share the columns, so no two write one number.
"""

from typing import Any

import numpy as np
from numba import prange

from dgl_deepgcn.ops.cpu.dense import aligned
from dgl_deepgcn.ops.cpu.simd import LANES, REGISTER, lanes_of, load, load_like, store, zeros
from dgl_deepgcn.runtime.numba_tools import helper, kernel

BLOCK = 2 * REGISTER  # columns of a gradient that are summed at once, in the cache


@helper
def _share(part: int, parts: int, count: int) -> range:
    return range(count * part // parts, count * (part + 1) // parts)


@kernel
def multiply(part: int, parts: int, pairs: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """out[k] = x[i] ⊙ x[j] for the k-th pair (i, j)."""
    for number in _share(part, parts, len(out)):
        first, second = pairs[number, 0], pairs[number, 1]
        for column in range(0, x.shape[1], LANES):
            store(out, number, column, load(x, first, column) * load(x, second, column))


@kernel
def multiply_backward(
    part: int, parts: int, pairs: np.ndarray, x: np.ndarray, grad: np.ndarray, x_grad: np.ndarray
) -> None:
    """Add to `x_grad`."""
    blocks, zero = _share(part, parts, -(-x.shape[1] // BLOCK)), zeros(x, BLOCK)
    for number in range(len(pairs)):
        for end in range(2):
            own, other = pairs[number, end], pairs[number, 1 - end]
            for block in blocks:
                column = block * BLOCK
                term = load_like(grad, number, column, zero) * load_like(x, other, column, zero)
                store(x_grad, own, column, load_like(x_grad, own, column, zero) + term)


@helper
def _sum_columns(
    zero: Any, column: int, indptr: np.ndarray, src: np.ndarray, x: np.ndarray, out: np.ndarray,
    row: int,
) -> int:  # fmt: skip
    """As many columns of one row as `zero` holds. Returns the next."""
    total = zero
    for edge in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
        total += load_like(x, src[edge], column, zero)
    store(out, row, column, total)
    return column + lanes_of(zero)


@kernel
def total(
    part: int, parts: int, indptr: np.ndarray, src: np.ndarray, x: np.ndarray, out: np.ndarray
) -> None:
    """Each row of `out` is the sum of the rows of `x` that the pattern lists for it."""
    for row in range(part, len(out), parts):  # in turns, as long rows often come first
        column = 0
        while x.shape[1] - column > REGISTER:
            column = _sum_columns(zeros(x, LANES), column, indptr, src, x, out, row)
        if column < x.shape[1]:
            _sum_columns(zeros(x, REGISTER), column, indptr, src, x, out, row)


@kernel
def total_backward(
    part: int, parts: int, indptr: np.ndarray, src: np.ndarray, grad: np.ndarray, x_grad: np.ndarray
) -> None:
    """Write `x_grad`."""
    sums, zero = aligned(len(x_grad), BLOCK, x_grad), zeros(x_grad, BLOCK)
    for block in _share(part, parts, -(-grad.shape[1] // BLOCK)):
        sums[:] = 0
        for row in range(len(grad)):
            term = load_like(grad, row, block * BLOCK, zero)
            for edge in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                store(sums, src[edge], 0, load_like(sums, src[edge], 0, zero) + term)
        for node in range(len(x_grad)):
            store(x_grad, node, block * BLOCK, load_like(sums, node, 0, zero))


@kernel(parallel=True)
def multiply_threaded(parts: int, pairs: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    for part in prange(parts):
        multiply(np.int64(part), parts, pairs, x, out)


@kernel(parallel=True)
def multiply_backward_threaded(
    parts: int, pairs: np.ndarray, x: np.ndarray, grad: np.ndarray, x_grad: np.ndarray
) -> None:
    for part in prange(parts):
        multiply_backward(np.int64(part), parts, pairs, x, grad, x_grad)


@kernel(parallel=True)
def total_threaded(
    parts: int, indptr: np.ndarray, src: np.ndarray, x: np.ndarray, out: np.ndarray
) -> None:
    for part in prange(parts):
        total(np.int64(part), parts, indptr, src, x, out)


@kernel(parallel=True)
def total_backward_threaded(
    parts: int, indptr: np.ndarray, src: np.ndarray, grad: np.ndarray, x_grad: np.ndarray
) -> None:
    for part in prange(parts):
        total_backward(np.int64(part), parts, indptr, src, grad, x_grad)
