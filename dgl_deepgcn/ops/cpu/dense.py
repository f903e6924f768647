"""The dense product on a tile of rows, so that it can run between other stages while the tile is in cache."""

from typing import Any

import numpy as np
from numba import njit, prange, types
from numba.extending import overload

from dgl_deepgcn.ops.cpu.simd import LANES, load, load_panel, multiply_add, paired, prefetch, store, zeros

_DEPTH = 512  # rows of a panel that are multiplied while they stay in the second-level cache


@njit(cache=True, nogil=True)
def aligned(rows: int, columns: int, like: np.ndarray) -> np.ndarray:
    """Scratch space that starts on a cache line."""
    block = np.empty(rows * columns + 32, like.dtype)
    skip = -np.int64(block.ctypes.data) % 64 // block.itemsize
    return block[skip : skip + rows * columns].reshape(rows, columns)


def put_rows(source: np.ndarray, column: int, target: np.ndarray, target_column: int) -> None:
    """Copy `LANES` columns of all rows. A target of bfloat16 pairs takes two rows in each of its own."""


@overload(put_rows)
def _put_rows(source, column, target, target_column):  # type: ignore[no-untyped-def]  # numba compares signatures
    def singly(source, column, target, target_column):  # type: ignore[no-untyped-def]
        for row in range(len(source)):
            store(target, row, target_column, load(source, row, column))

    def in_pairs(source, column, target, target_column):  # type: ignore[no-untyped-def]
        for row in range(0, len(source), 2):
            second = load(source, row + 1, column) if row + 1 < len(source) else zeros(source)
            store(target, row // 2, target_column, paired(load(source, row, column), second))

    return in_pairs if target.dtype == types.int32 else singly


def as_factor(tile: np.ndarray) -> np.ndarray:  # type: ignore[empty-body]
    """The tile as `multiply` reads it on the left: bfloat16 in pairs of columns, the others as they are."""


@overload(as_factor)
def _as_factor(tile):  # type: ignore[no-untyped-def]
    def in_pairs(tile):  # type: ignore[no-untyped-def]
        rows, depth = tile.shape
        even = tile
        if depth % 2:
            even = np.zeros((rows, depth + 1), tile.dtype)
            for row in range(rows):
                for column in range(0, depth, LANES):
                    store(even, row, column, load(tile, row, column))
        return even.view(np.int32)

    return in_pairs if tile.dtype == types.int16 else lambda tile: tile


@njit(cache=True, nogil=True)
def pack(
    part: int, parts: int, weight: np.ndarray, transpose: bool, identity: float, gain: float, panels: np.ndarray
) -> None:
    """Lay out identity·I + gain·W, or its transpose, as panels: each block of `LANES` columns, row after row."""
    depth, width = (weight.shape[1], weight.shape[0]) if transpose else weight.shape
    blocks = -(-width // LANES)
    panel = aligned(depth, LANES, weight)
    for block in range(blocks * part // parts, blocks * (part + 1) // parts):
        column = block * LANES
        for k in range(depth):
            store(panel, k, 0, zeros(panel) if transpose else gain * load(weight, k, column))
        if transpose:
            for first in range(0, depth, 16):  # a cache line at a time
                for lane in range(min(LANES, width - column)):
                    for k in range(np.uint64(first), np.uint64(min(first + 16, depth))):
                        panel[k, lane] = weight[column + lane, k]
            for k in range(depth):
                store(panel, k, 0, gain * load(panel, k, 0))
        for k in range(column, min(column + LANES, depth, width)):
            panel[k, k - column] += identity
        put_rows(panel, 0, panels[block * (len(panels) // blocks) :], 0)


@njit(cache=True, nogil=True, parallel=True)
def pack_threaded(parts: int, args: Any) -> None:
    for part in prange(parts):
        pack(np.int64(part), parts, *args)


@njit(cache=True, nogil=True)
def multiply(
    left: np.ndarray, panels: np.ndarray, out: np.ndarray, accumulate: bool, soon: tuple[np.ndarray, ...]
) -> None:
    """out (+)= left · right, with `right` packed as panels. Six rows by `LANES` columns stay in registers.

    Meanwhile the same rows of the arrays `soon` are fetched, which hides the wait for memory behind the arithmetic.
    """
    rows, depth = len(out), left.shape[1]
    stride = _DEPTH if out.itemsize > 2 else depth  # a partial sum is never rounded to bfloat16
    last = rows - 1  # a short block computes its last row more than once
    for first in range(0, depth, stride):
        for column in range(0, out.shape[1], LANES):
            top = np.uint64(column // LANES * depth)
            for r0 in range(0, rows, 6):
                r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
                r4, r5 = min(r0 + 4, last), min(r0 + 5, last)
                for array in soon:
                    if r0 < len(array) and first + stride >= depth:
                        for row in range(r0, r0 + 6):
                            prefetch(array, row, column)
                s0 = s1 = s2 = s3 = s4 = s5 = zeros(out)
                for k in range(np.uint64(first), np.uint64(min(first + stride, depth))):
                    right = load_panel(panels, top + k, 0)
                    s0 = multiply_add(s0, left[r0, k], right)
                    s1 = multiply_add(s1, left[r1, k], right)
                    s2 = multiply_add(s2, left[r2, k], right)
                    s3 = multiply_add(s3, left[r3, k], right)
                    s4 = multiply_add(s4, left[r4, k], right)
                    s5 = multiply_add(s5, left[r5, k], right)
                if accumulate or first:
                    s0 += load(out, r0, column)
                    s1 += load(out, r1, column)
                    s2 += load(out, r2, column)
                    s3 += load(out, r3, column)
                    s4 += load(out, r4, column)
                    s5 += load(out, r5, column)
                store(out, r0, column, s0)
                store(out, r1, column, s1)
                store(out, r2, column, s2)
                store(out, r3, column, s3)
                store(out, r4, column, s4)
                store(out, r5, column, s5)


@njit(cache=True, nogil=True)
def total(shares: np.ndarray, gain: float, out: np.ndarray) -> np.ndarray:
    """out = gain · the sum of the threads' `shares`, in a fixed order."""
    for row in range(len(out)):
        for column in range(0, out.shape[1], LANES):
            value = zeros(out)
            for part in range(len(shares)):
                value += load(shares[part], row, column)
            store(out, row, column, gain * value)
    return out
