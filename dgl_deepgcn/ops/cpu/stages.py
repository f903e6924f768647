"""The row-wise stages of a layer, each on a tile of rows that stays in the cache.

A matrix without rows stands for a part of the formula that is left out.
"""

from typing import Any

import numpy as np

from dgl_deepgcn.ops.cpu.simd import (
    LANES,
    lanes_of,
    load,
    load_like,
    matrix_at,
    positive,
    prefetch,
    store,
    survivors,
    where,
    zeros,
)
from dgl_deepgcn.runtime.numba_tools import helper, row_key

_AHEAD = np.uint64(24)  # edges between a prefetch and its use
_WIDE = 64 if LANES == 64 else 32  # lanes; two such sums take half of the registers
_HALF, _QUARTER = _WIDE // 2, _WIDE // 4
_NO_BITS = np.int64(0) if LANES == 64 else np.int16(0)


@helper
def bits_at(address: int, rows: int, width: int) -> np.ndarray:
    """One bit for each entry of a matrix."""
    return matrix_at(address, rows, -(-width // LANES), _NO_BITS)


@helper
def operator_at(addresses: Any, rows: int, master: Any) -> Any:
    """A CSR matrix and its diagonal, each part as one column."""
    indptr, src, values, diagonal, edges, loops = addresses
    return (
        matrix_at(indptr, rows + 1, 1, np.int64(0)),
        matrix_at(src, edges, 1, np.int32(0)),
        matrix_at(values, edges, 1, master),
        matrix_at(diagonal, loops, 1, master),
    )


@helper
def first_row(part: int, parts: int, rows: int, indptr: np.ndarray, row_cost: int) -> int:
    """Where `part` starts, so that all parts have equal work: 1 an edge and `row_cost` a row."""
    if len(indptr) == 0:
        return rows * part // parts
    goal = (indptr[rows, 0] + rows * row_cost) * part // parts
    low, high = 0, rows
    while low < high:
        middle = (low + high) // 2
        if indptr[middle, 0] + middle * row_cost < goal:
            low = middle + 1
        else:
            high = middle
    return low


@helper
def _gather_columns(
    left: Any, right: Any, first: int, terms: Any, start: int, tile: np.ndarray
) -> int:
    """As many columns from `first` on as the two vectors of zeros hold. Returns the next."""
    (indptr, src, values, diagonal), x, scale, residual, residual_scale = terms
    second = first + lanes_of(left)
    last_edge = np.uint64(len(src) - 1)  # unsigned indices spare numba its check for negative ones
    for row in range(np.uint64(start), np.uint64(start + len(tile))):
        one, two = left, right
        if row < np.uint64(len(diagonal)):
            one = diagonal[row, 0] * load_like(x, row, first, left)
            two = diagonal[row, 0] * load_like(x, row, second, right)
        for edge in range(np.uint64(indptr[row, 0]), np.uint64(indptr[row + np.uint64(1), 0])):
            later = src[np.minimum(edge + _AHEAD, last_edge), 0]
            prefetch(x, later, first, left, 1)
            prefetch(x, later, second, right, 1)
            one += values[edge, 0] * load_like(x, src[edge, 0], first, left)
            two += values[edge, 0] * load_like(x, src[edge, 0], second, right)
        one, two = scale * one, scale * two
        if len(residual):
            one += residual_scale * load_like(residual, row, first, left)
            two += residual_scale * load_like(residual, row, second, right)
        store(tile, np.int64(row) - start, first, one)
        store(tile, np.int64(row) - start, second, two)
    return second + lanes_of(right)


@helper
def gather(terms: Any, start: int, tile: np.ndarray) -> None:
    """The rows from `start` on of scale·PX + residual_scale·R, in few passes over their edges.

    `terms` is (P, X, scale, R, residual_scale).
    """
    wide, half, quarter = zeros(tile, _WIDE), zeros(tile, _HALF), zeros(tile, _QUARTER)
    column = 0
    while column < tile.shape[1]:
        rest = tile.shape[1] - column
        if rest > _WIDE + _HALF:
            column = _gather_columns(wide, wide, column, terms, start, tile)
        elif rest > _WIDE + _QUARTER:
            column = _gather_columns(wide, half, column, terms, start, tile)
        elif rest > _WIDE:
            column = _gather_columns(wide, quarter, column, terms, start, tile)
        elif rest > _HALF:
            column = _gather_columns(half, half, column, terms, start, tile)
        else:
            column = _gather_columns(quarter, quarter, column, terms, start, tile)


@helper
def gates_at(gates: Any) -> Any:
    """(relu, seed, threshold, scale), with the seed joined to a recording's key."""
    relu, seed, threshold, keep_scale, key_at = gates
    key = matrix_at(key_at, 1, 1, np.int64(0))
    return relu, seed ^ key[0, 0] if key_at else seed, threshold, keep_scale


@helper
def store_gated(
    value: Any, gates: Any, key: int, alive: np.ndarray, out: np.ndarray, row: int, column: int
) -> None:
    """Store dropout(relu(value)), and a bit for each entry that they let through."""
    relu, _, threshold, keep_scale = gates
    bits = positive(value) if relu else -1
    if threshold:
        bits &= survivors(key, threshold, column)
    if len(alive):
        alive[row, column // LANES] = bits
    store(out, row, column, where(bits, keep_scale * value))


@helper
def finish(
    tile: np.ndarray, add: np.ndarray, bias: np.ndarray, gates: Any, alive: np.ndarray,
    start: int, out: np.ndarray,
) -> None:  # fmt: skip
    """The rows from `start` on of dropout(relu(tile + add + bias))."""
    for row in range(start, start + len(tile)):
        key = row_key(gates[1], row)
        for column in range(0, out.shape[1], LANES):
            value = load(tile, row - start, column)
            if len(add):
                value += load(add, row, column)
            if len(bias):
                value += load(bias, 0, column)
            store_gated(value, gates, key, alive, out, row, column)


@helper
def load_gated(
    grad: np.ndarray, alive: np.ndarray, keep_scale: float, row: int, column: int
) -> Any:
    """The gradient before ReLU and dropout."""
    value = load(grad, row, column)
    if len(alive):
        value = where(alive[row, column // LANES], keep_scale * value)
    return value


@helper
def accumulate(tile: np.ndarray, factor: float, is_empty: bool, total: np.ndarray) -> None:
    """total += factor · tile."""
    for row in range(len(tile)):
        for column in range(0, tile.shape[1], LANES):
            value = factor * load(tile, row, column)
            if not is_empty:
                value += load(total, row, column)
            store(total, row, column, value)
