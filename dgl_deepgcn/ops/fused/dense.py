"""The dense product on a tile of rows, so that it can run between other stages while the tile is in cache."""

import numpy as np
from numba import njit

from dgl_deepgcn.ops.fused.simd import LANES, load, load_panel, prefetch, store, zeros


@njit(cache=True, nogil=True)
def pack(weight: np.ndarray, transpose: bool, identity: float, gain: float, panels: np.ndarray) -> None:
    """Lay out identity·I + gain·W, or its transpose, as panels: each block of `LANES` columns, row after row."""
    depth, width = (weight.shape[1], weight.shape[0]) if transpose else weight.shape
    for column in range(0, width, LANES):
        top = column // LANES * depth
        for k in range(depth):
            store(panels, top + k, 0, zeros(panels) if transpose else gain * load(weight, k, column))
        if transpose:
            for first in range(0, depth, 16):  # a cache line at a time
                for lane in range(min(LANES, width - column)):
                    for k in range(first, min(first + 16, depth)):
                        panels[top + k, lane] = gain * weight[column + lane, k]
    for k in range(min(depth, width)):
        panels[k // LANES * depth + k, k % LANES] += identity


@njit(cache=True, nogil=True)
def multiply(
    left: np.ndarray, panels: np.ndarray, out: np.ndarray, accumulate: bool, soon: tuple[np.ndarray, ...]
) -> None:
    """out (+)= left · right, with `right` packed as panels. Six rows by `LANES` columns stay in registers.

    Meanwhile the same rows of the arrays `soon` are fetched, which hides the wait for memory behind the arithmetic.
    """
    rows, depth = left.shape
    for column in range(0, out.shape[1], LANES):
        top = column // LANES * depth
        for r0 in range(0, rows, 6):
            last = rows - 1  # a short block computes its last row more than once
            r1, r2, r3, r4, r5 = (
                min(r0 + 1, last),
                min(r0 + 2, last),
                min(r0 + 3, last),
                min(r0 + 4, last),
                min(r0 + 5, last),
            )
            for array in soon:
                if r0 < len(array):
                    for row in range(r0, r0 + 6):
                        prefetch(array, row, column)
            s0 = s1 = s2 = s3 = s4 = s5 = zeros(out)
            for k in range(depth):
                right = load_panel(panels, top + k, 0)
                s0 += left[r0, k] * right
                s1 += left[r1, k] * right
                s2 += left[r2, k] * right
                s3 += left[r3, k] * right
                s4 += left[r4, k] * right
                s5 += left[r5, k] * right
            if accumulate:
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
    for part in range(len(shares)):
        share = shares[part]
        for row in range(len(out)):
            for column in range(0, out.shape[1], LANES):
                value = gain * load(share, row, column)
                store(out, row, column, value + load(out, row, column) if part else value)
    return out
