"""The op's forward and backward passes. Each takes a tile of rows through all its stages before the next tile.

An empty array stands for a part of the formula that is left out, so one compilation serves every layer.
"""

from typing import Any

import numpy as np
from numba import njit, prange

from dgl_deepgcn.ops.cpu.dense import aligned, as_factor, multiply, put_rows
from dgl_deepgcn.ops.cpu.simd import LANES, load, positive, prefetch, store, survivors, where, zeros

_AHEAD = np.uint64(24)  # edges between a prefetch and its use


@njit(cache=True, nogil=True)
def _tile_rows(depth: int, width: int) -> int:
    """A weight too large for the cache is read once a tile, so its tiles are taller."""
    return 96 if depth * width <= 2**17 else 192 if depth * width <= 2**19 else 384


@njit(cache=True, nogil=True)
def _boundary(part: int, parts: int, rows: int, indptr: np.ndarray, row_cost: int) -> int:
    """The first row of `part`, so that all parts have equal work: an edge costs 1 and a row `row_cost`."""
    if len(indptr) == 0:
        return rows * part // parts
    goal = (indptr[rows] + rows * row_cost) * part // parts
    low, high = 0, rows
    while low < high:
        middle = (low + high) // 2
        if indptr[middle] + middle * row_cost < goal:
            low = middle + 1
        else:
            high = middle
    return low


@njit(cache=True, nogil=True)
def forward(
    part: int,
    parts: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    diagonal: np.ndarray,
    x: np.ndarray,
    scale: float,
    residual: np.ndarray,
    residual_scale: float,
    panels: np.ndarray,
    add: np.ndarray,
    bias: np.ndarray,
    relu: bool,
    seed: int,
    threshold: int,
    keep_scale: float,
    support: np.ndarray,
    alive: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write this part's rows of `out`, and of `support` (S) and `alive` (a bit for each entry kept) for backward."""
    rows, depth = len(out), x.shape[1]
    sparse, dense = len(indptr) > 0, len(panels) > 0
    last_edge = np.uint64(len(indices) - 1)  # unsigned indices spare numba its check for negative ones
    row_cost = 3 + (out.shape[1] // 4 if dense else 0)
    end = _boundary(part + 1, parts, rows, indptr, row_cost)
    height = _tile_rows(depth, out.shape[1] * dense)
    scratch = aligned(height if sparse and dense and len(support) == 0 else 0, depth, x)
    for start in range(_boundary(part, parts, rows, indptr, row_cost), end, height):
        stop = min(start + height, end)
        tile = x[start:stop]
        if sparse:
            tile = scratch[: stop - start] if len(scratch) else support[start:stop] if dense else out[start:stop]
            for row in range(start, stop):
                for column in range(0, depth, LANES):
                    total = diagonal[row] * load(x, row, column) if row < len(diagonal) else zeros(x)
                    for edge in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                        prefetch(x, indices[np.minimum(edge + _AHEAD, last_edge)], column)
                        total += values[edge] * load(x, indices[edge], column)
                    total = scale * total
                    if len(residual):
                        total += residual_scale * load(residual, row, column)
                    store(tile, row - start, column, total)
        if dense:
            soon = support[stop:end], (residual if sparse else x)[stop:end], add[start:stop], out[stop:end]
            multiply(as_factor(tile), panels, out[start:stop], False, soon)
        if sparse or dense:
            if not (relu or threshold or len(add) or len(bias)):
                continue
            tile = out[start:stop]
        for row in range(start, stop):
            for column in range(0, out.shape[1], LANES):
                value = load(tile, row - start, column)
                if len(add):
                    value += load(add, row, column)
                if len(bias):
                    value += load(bias, 0, column)
                bits = positive(value) if relu else -1
                if threshold:
                    bits &= survivors(seed, threshold, row, column)
                if len(alive):
                    alive[row, column // LANES] = bits
                store(out, row, column, where(bits, keep_scale * value))


@njit(cache=True, nogil=True)
def backward(
    part: int,
    parts: int,
    grad: np.ndarray,
    alive: np.ndarray,
    keep_scale: float,
    support: np.ndarray,
    panels: np.ndarray,
    gated: np.ndarray,
    support_grad: np.ndarray,
    weight_grads: np.ndarray,
    bias_grads: np.ndarray,
) -> None:
    """With G the gradient before ReLU and dropout, write G, G·Mᵀ, and this part's share of SᵀG and of G's sum."""
    rows, width = grad.shape
    blocks, depth = -(-width // LANES), max(support.shape[1], support_grad.shape[1])
    height = _tile_rows(depth, width)
    scratch = aligned(height if len(gated) == 0 else 0, width, grad)
    # The factors of SᵀG. S's rows are padded, or a power of two would send them all to one set of the cache.
    packed = aligned(blocks * height if len(weight_grads) else 0, LANES, panels)
    padded = aligned(height if len(weight_grads) else 0, -(-depth // LANES) * LANES + 16, panels)
    begin, end = rows * part // parts, rows * (part + 1) // parts
    for start in range(begin, end, height):
        stop = min(start + height, end)
        steps = -(-(stop - start) * grad.itemsize // panels.itemsize)  # rows, or pairs of rows
        tile = gated[start:stop] if len(gated) else scratch[: stop - start]
        for block in range(blocks):
            column = block * LANES
            total = zeros(grad)
            for row in range(start, stop):
                value = load(grad, row, column)
                if len(alive):
                    value = where(alive[row, block], keep_scale * value)
                total += value
                store(tile, row - start, column, value)
            if len(packed):
                put_rows(tile, column, packed[block * steps :], 0)
            if len(bias_grads):
                store(bias_grads, part, column, total + load(bias_grads, part, column) if start > begin else total)
        if len(support_grad):
            soon = support[start:stop], grad[stop:end], gated[stop:end], support_grad[stop:end]
            multiply(as_factor(tile), panels, support_grad[start:stop], False, soon)
        if len(weight_grads):
            for column in range(0, depth, LANES):
                put_rows(support[start:stop], column, padded, column)
            share = weight_grads[part]
            multiply(padded[:steps].T, packed, share, start > begin, (share[: depth * (height > 96)],))


@njit(cache=True, nogil=True, parallel=True)
def forward_threaded(parts: int, args: Any) -> None:
    for part in prange(parts):
        forward(np.int64(part), parts, *args)


@njit(cache=True, nogil=True, parallel=True)
def backward_threaded(parts: int, args: Any) -> None:
    for part in prange(parts):
        backward(np.int64(part), parts, *args)
