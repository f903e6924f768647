"""A layer's two passes. Each takes a tile of rows through all its stages before the next tile.

Matrices come as addresses, and 0 stands for a part of the formula that is left out, so one
compilation serves every layer. `kinds` holds a zero of each dtype: of rows, sums and panels.
"""

from typing import Any

import numpy as np
from numba import prange

from dgl_deepgcn.ops.cpu.dense import aligned, as_factor, multiply, panels_at, put_rows
from dgl_deepgcn.ops.cpu.simd import LANES, load, matrix_at, store, zeros
from dgl_deepgcn.ops.cpu.stages import (
    accumulate,
    bits_at,
    finish,
    first_row,
    gates_at,
    gather,
    load_gated,
    operator_at,
)
from dgl_deepgcn.runtime.numba_tools import helper, kernel


@helper
def _tile_rows(depth: int, width: int) -> int:
    """A weight too large for the cache is read once a tile, so its tiles are taller."""
    return 96 if depth * width <= 2**17 else 192 if depth * width <= 2**19 else 384


@kernel
def forward(
    part: int, parts: int, kinds: Any, sizes: Any, csr: Any, scales: Any, inputs: Any, gates: Any,
    outputs: Any,
) -> None:  # fmt: skip
    """Write this part's rows of Y, and for backward those of S and of the bits."""
    zero, master, _ = kinds
    sources, rows, depth, width = sizes
    scale, residual_scale = scales
    x_at, residual_at, weight_at, add_at, bias_at = inputs
    support_at, alive_at, out_at = outputs
    operator, panels = operator_at(csr, rows, master), panels_at(weight_at, depth, width, kinds)
    x, residual = matrix_at(x_at, sources, depth, zero), matrix_at(residual_at, rows, depth, zero)
    add, bias = matrix_at(add_at, rows, width, zero), matrix_at(bias_at, 1, width, master)
    support, out = matrix_at(support_at, rows, depth, zero), matrix_at(out_at, rows, width, zero)
    alive = bits_at(alive_at, rows, width)

    sparse, dense = len(operator[0]) > 0, len(panels) > 0
    finishes = gates[0] or gates[2] or len(add) or len(bias) or not (sparse or dense)
    row_cost, height = 3 + (width // 4 if dense else 0), _tile_rows(depth, width if dense else 0)
    scratch = aligned(height if sparse and dense and len(support) == 0 else 0, depth, x)
    end = first_row(part + 1, parts, rows, operator[0], row_cost)
    for start in range(first_row(part, parts, rows, operator[0], row_cost), end, height):
        stop = min(start + height, end)
        tile = x[start:stop]
        if sparse:
            tile = out[start:stop]
            if dense:
                tile = support[start:stop] if len(support) else scratch[: stop - start]
            gather((operator, x, scale, residual, residual_scale), start, tile)
        if dense:
            following = (residual if sparse else x)[stop:end]
            soon = support[stop:end], following, add[start:stop], out[stop:end]
            multiply(as_factor(tile), panels, out[start:stop], False, soon)
            tile = out[start:stop]
        if finishes:
            finish(tile, add, bias, gates_at(gates), alive, start, out)


@kernel
def backward(
    part: int, parts: int, kinds: Any, sizes: Any, csr: Any, scales: Any, inputs: Any,
    total_is_empty: bool, outputs: Any,
) -> None:  # fmt: skip
    """Write this part's rows of G, of dS and of the total, and its shares of SᵀG and of G's sum."""
    zero, master, _ = kinds
    sources, rows, depth, width = sizes
    scale, keep_scale, factor = scales
    sent_at, direct_at, alive_at, support_at, weight_at = inputs
    gated_at, through_at, total_at, weight_shares_at, bias_shares_at = outputs
    operator, panels = operator_at(csr, rows, master), panels_at(weight_at, width, depth, kinds)
    sent, direct = matrix_at(sent_at, sources, width, zero), matrix_at(direct_at, rows, width, zero)
    alive, support = bits_at(alive_at, rows, width), matrix_at(support_at, rows, depth, zero)
    gated = matrix_at(gated_at, rows, width, zero)
    through = matrix_at(through_at, rows, depth, zero)
    total = matrix_at(total_at, rows, depth, zero)
    shares = matrix_at(weight_shares_at, parts * depth, width, master)
    weight_share = shares[part * depth : (part + 1) * depth]
    bias_share = matrix_at(bias_shares_at, parts, width, master)[part : part + 1]

    blocks, height = -(-width // LANES), _tile_rows(depth, width)
    scratch = aligned(height if len(gated) == 0 else 0, width, direct)
    through_scratch = aligned(height if len(panels) and len(through) == 0 else 0, depth, direct)
    # The factors of SᵀG. S's rows are padded, or a power of two would send all to one cache set.
    packed = aligned(blocks * height if len(weight_share) else 0, LANES, panels)
    padded = aligned(height if len(weight_share) else 0, -(-depth // LANES) * LANES + 16, panels)
    row_cost = 3 + (depth // 2 if len(weight_share) else 0)
    begin = first_row(part, parts, rows, operator[0], row_cost)
    end = first_row(part + 1, parts, rows, operator[0], row_cost)
    bias_share[:] = 0
    if begin == end:
        weight_share[:] = 0
    for start in range(begin, end, height):
        stop = min(start + height, end)
        steps = -(-(stop - start) * direct.itemsize // panels.itemsize)  # rows, or pairs of rows
        tile = gated[start:stop] if len(gated) else scratch[: stop - start]
        grad, bits = direct[start:stop], alive[start:stop]
        if len(operator[0]):
            gather((operator, sent, scale, direct, 1.0), start, tile)
            grad = tile
        for block in range(blocks):
            column, column_sums = block * LANES, zeros(direct, LANES)
            for row in range(len(tile)):
                value = load_gated(grad, bits, keep_scale, row, column)
                column_sums += value
                store(tile, row, column, value)
            if len(packed):
                put_rows(tile, column, packed[block * steps :], 0)
            if len(bias_share):
                store(bias_share, 0, column, column_sums + load(bias_share, 0, column))
        if len(panels):
            product = through[start:stop] if len(through) else through_scratch[: stop - start]
            soon = support[start:stop], direct[stop:end], total[start:stop], through[stop:end]
            multiply(as_factor(tile), panels, product, False, soon)
            tile = product
        if len(total):
            accumulate(tile, factor, total_is_empty, total[start:stop])
        if len(weight_share):
            for column in range(0, depth, LANES):
                put_rows(support[start:stop], column, padded, column)
            later = weight_share[: depth if height > 96 else 0]
            multiply(padded[:steps].T, packed, weight_share, start > begin, (later,))


@kernel(parallel=True)
def forward_threaded(
    parts: int, kinds: Any, sizes: Any, csr: Any, scales: Any, inputs: Any, gates: Any, outputs: Any
) -> None:
    for part in prange(parts):
        forward(np.int64(part), parts, kinds, sizes, csr, scales, inputs, gates, outputs)


@kernel(parallel=True)
def backward_threaded(
    parts: int,
    kinds: Any,
    sizes: Any,
    csr: Any,
    scales: Any,
    inputs: Any,
    total_is_empty: bool,
    outputs: Any,
) -> None:
    for part in prange(parts):
        backward(np.int64(part), parts, kinds, sizes, csr, scales, inputs, total_is_empty, outputs)
