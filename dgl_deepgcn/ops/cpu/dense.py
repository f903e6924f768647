"""The dense product on a tile of rows, so that it runs between other stages, in the cache."""

from typing import Any

import numpy as np
from numba import prange, types
from numba.extending import overload

from dgl_deepgcn.ops.cpu.simd import (
    LANES,
    lanes_of,
    load,
    load_like,
    load_panel,
    matrix_at,
    multiply_add,
    paired,
    prefetch,
    store,
    zeros,
)
from dgl_deepgcn.runtime.numba_tools import helper, kernel

_DEPTH = 512  # rows of a panel that are multiplied while they stay in the second-level cache


@helper
def aligned(rows: int, columns: int, like: np.ndarray) -> np.ndarray:
    """Scratch space that starts on a cache line."""
    block = np.empty(rows * columns + 32, like.dtype)
    skip = -np.int64(block.ctypes.data) % 64 // block.itemsize
    return block[skip : skip + rows * columns].reshape(rows, columns)


def put_rows(source: np.ndarray, column: int, target: np.ndarray, target_column: int) -> None:
    """Copy `LANES` columns of all rows. A target of bfloat16 pairs takes two rows in one."""


@overload(put_rows)
def _put_rows(source, column, target, target_column):  # type: ignore[no-untyped-def]  # numba compares signatures
    def singly(source, column, target, target_column):  # type: ignore[no-untyped-def]
        for row in range(len(source)):
            store(target, row, target_column, load(source, row, column))

    def in_pairs(source, column, target, target_column):  # type: ignore[no-untyped-def]
        for row in range(0, len(source), 2):
            second = (
                load(source, row + 1, column) if row + 1 < len(source) else zeros(source, LANES)
            )
            store(target, row // 2, target_column, paired(load(source, row, column), second))

    return in_pairs if target.dtype == types.int32 else singly


def as_factor(tile: np.ndarray) -> np.ndarray:  # type: ignore[empty-body]
    """The tile as `multiply` reads it on the left: bfloat16 in pairs of columns."""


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


@helper
def panels_at(address: int, depth: int, width: int, kinds: Any) -> np.ndarray:
    """A (depth, width) factor as `pack` lays it out."""
    zero, _, pair = kinds
    steps = -(-depth * matrix_at(0, 0, 0, zero).itemsize // matrix_at(0, 0, 0, pair).itemsize)
    return matrix_at(address, -(-width // LANES) * steps, LANES, pair)


@kernel
def pack(
    part: int, parts: int, kinds: Any, weight_at: int, shape: Any, transpose: bool, identity: float,
    gain: float, out_at: int,
) -> None:  # fmt: skip
    """Lay out identity·I + gain·W, or its transpose, in panels of `LANES` columns."""
    weight = matrix_at(weight_at, shape[0], shape[1], kinds[1])
    depth, width = (shape[1], shape[0]) if transpose else (shape[0], shape[1])
    panels = panels_at(out_at, depth, width, kinds)
    blocks = -(-width // LANES)
    panel = aligned(depth, LANES, weight)
    for block in range(blocks * part // parts, blocks * (part + 1) // parts):
        column = block * LANES
        for k in range(depth):
            store(panel, k, 0, zeros(panel, LANES) if transpose else gain * load(weight, k, column))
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


@kernel(parallel=True)
def pack_threaded(
    parts: int,
    kinds: Any,
    weight_at: int,
    shape: Any,
    transpose: bool,
    identity: float,
    gain: float,
    out_at: int,
) -> None:
    for part in prange(parts):
        pack(np.int64(part), parts, kinds, weight_at, shape, transpose, identity, gain, out_at)


@helper
def _multiply_columns(
    zero: Any, column: int, first: int, last: int, left: np.ndarray, panels: np.ndarray,
    out: np.ndarray, accumulate: bool, soon: Any,
) -> int:  # fmt: skip
    """The terms `first` to `last` of some columns. Six rows of sums stay in registers."""
    rows, depth = len(out), left.shape[1]
    top, lane = np.uint64(column // LANES * depth), column % LANES
    end = rows - 1  # a short block computes its last row more than once
    for r0 in range(0, rows, 6):
        r1, r2, r3 = min(r0 + 1, end), min(r0 + 2, end), min(r0 + 3, end)
        r4, r5 = min(r0 + 4, end), min(r0 + 5, end)
        for array in soon:
            if r0 < len(array) and last == depth:
                for row in range(r0, r0 + 6):
                    prefetch(array, row, column, zero, 2)
        s0 = s1 = s2 = s3 = s4 = s5 = zero
        for k in range(np.uint64(first), np.uint64(last)):
            right = load_panel(panels, top + k, lane, zero)
            s0 = multiply_add(s0, left[r0, k], right)
            s1 = multiply_add(s1, left[r1, k], right)
            s2 = multiply_add(s2, left[r2, k], right)
            s3 = multiply_add(s3, left[r3, k], right)
            s4 = multiply_add(s4, left[r4, k], right)
            s5 = multiply_add(s5, left[r5, k], right)
        if accumulate:
            s0 += load_like(out, r0, column, zero)
            s1 += load_like(out, r1, column, zero)
            s2 += load_like(out, r2, column, zero)
            s3 += load_like(out, r3, column, zero)
            s4 += load_like(out, r4, column, zero)
            s5 += load_like(out, r5, column, zero)
        store(out, r0, column, s0)
        store(out, r1, column, s1)
        store(out, r2, column, s2)
        store(out, r3, column, s3)
        store(out, r4, column, s4)
        store(out, r5, column, s5)
    return column + lanes_of(zero)


@helper
def multiply(
    left: np.ndarray, panels: np.ndarray, out: np.ndarray, accumulate: bool, soon: Any
) -> None:
    """out (+)= left · right, with `right` packed as panels.

    Meanwhile the same rows of the arrays `soon` are fetched, which hides the wait for memory.
    """
    depth = left.shape[1]
    stride = _DEPTH if out.itemsize > 2 else depth  # a partial sum is never rounded to bfloat16
    for first in range(0, depth, stride):
        column, last, adds = 0, min(first + stride, depth), accumulate or first > 0
        while out.shape[1] - column > LANES // 2:
            wide = zeros(out, LANES)
            column = _multiply_columns(wide, column, first, last, left, panels, out, adds, soon)
        if out.shape[1] - column > 16 and LANES > 32:
            half = zeros(out, 32)
            column = _multiply_columns(half, column, first, last, left, panels, out, adds, soon)
        while column < out.shape[1]:
            narrow = zeros(out, 16)
            column = _multiply_columns(narrow, column, first, last, left, panels, out, adds, soon)


@kernel
def add_shares(
    part: int,
    parts: int,
    master: Any,
    shares_at: int,
    count: int,
    shape: Any,
    gain: float,
    out_at: int,
) -> None:
    """out = gain · the sum of the threads' shares, in a fixed order."""
    rows, width = shape
    shares = matrix_at(shares_at, count * rows, width, master)
    out = matrix_at(out_at, rows, width, master)
    for row in range(rows * part // parts, rows * (part + 1) // parts):
        for column in range(0, width, LANES):
            value = zeros(out, LANES)
            for share in range(count):
                value += load(shares, share * rows + row, column)
            store(out, row, column, gain * value)
