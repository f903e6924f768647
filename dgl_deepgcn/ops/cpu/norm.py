"""LayerNorm and BatchNorm, with the ReLU and dropout that follow. Arguments are as in `kernels`.

BatchNorm's moments are given. LayerNorm's are found for each row, in backward again.
"""

from typing import Any

import numpy as np
from numba import prange

from dgl_deepgcn.ops.cpu.simd import LANES, load, matrix_at, store, sum_lanes, where, zeros
from dgl_deepgcn.ops.cpu.stages import bits_at, gates_at, load_gated, store_gated
from dgl_deepgcn.runtime.numba_tools import helper, kernel, row_key

_TILE = 64  # rows whose gradients are summed apart, which keeps long sums accurate


@helper
def _row_moments(z: np.ndarray, row: int, eps: float) -> tuple[float, float]:
    width, sums, squares = z.shape[1], zeros(z, LANES), zeros(z, LANES)
    for column in range(0, width, LANES):
        sums += load(z, row, column)
    mean = sum_lanes(sums) / width
    for column in range(0, width, LANES):
        inside = -1 if width - column >= 64 else (1 << (width - column)) - 1
        centred = where(inside, load(z, row, column) - mean)
        squares += centred * centred
    return mean, 1 / np.sqrt(sum_lanes(squares) / width + eps)


@helper
def _unit(z: np.ndarray, row: int, column: int, of_row: Any, of_columns: Any) -> Any:
    """Z with zero mean and unit variance."""
    means, inverse_stds = of_columns
    if len(means):
        return (load(z, row, column) - load(means, 0, column)) * load(inverse_stds, 0, column)
    return (load(z, row, column) - of_row[0]) * of_row[1]


@kernel
def forward(
    part: int, parts: int, kinds: Any, shape: Any, inputs: Any, eps: float, gates: Any, outputs: Any
) -> None:
    zero, master, _ = kinds
    rows, width = shape
    z_at, weight_at, bias_at, mean_at, inverse_std_at = inputs
    z, out = matrix_at(z_at, rows, width, zero), matrix_at(outputs[1], rows, width, zero)
    weight, bias = matrix_at(weight_at, 1, width, master), matrix_at(bias_at, 1, width, master)
    of_columns = matrix_at(mean_at, 1, width, master), matrix_at(inverse_std_at, 1, width, master)
    alive, keyed_gates = bits_at(outputs[0], rows, width), gates_at(gates)
    for row in range(rows * part // parts, rows * (part + 1) // parts):
        of_row = (0.0, 0.0) if mean_at else _row_moments(z, row, eps)
        key = row_key(keyed_gates[1], row)
        for column in range(0, width, LANES):
            unit = _unit(z, row, column, of_row, of_columns)
            value = unit * load(weight, 0, column) + load(bias, 0, column)
            store_gated(value, keyed_gates, key, alive, out, row, column)


@kernel
def backward(
    part: int, parts: int, kinds: Any, shape: Any, inputs: Any, eps: float, keep_scale: float,
    outputs: Any,
) -> None:  # fmt: skip
    """Write this part's share of the weight's and the bias's gradients, and its rows of dZ.

    For BatchNorm on a batch's own moments, dZ needs the `sums` of all shares: a second call.
    """
    zero, master, _ = kinds
    rows, width = shape
    grad_at, alive_at, z_at, weight_at, mean_at, inverse_std_at, sums_at = inputs
    grad, z = matrix_at(grad_at, rows, width, zero), matrix_at(z_at, rows, width, zero)
    alive, weight = bits_at(alive_at, rows, width), matrix_at(weight_at, 1, width, master)
    of_columns = matrix_at(mean_at, 1, width, master), matrix_at(inverse_std_at, 1, width, master)
    sums, out = matrix_at(sums_at, 2, width, master), matrix_at(outputs[1], rows, width, zero)
    share = matrix_at(outputs[0], 2 * parts, width, master)[2 * part : 2 * part + 2]
    share[:] = 0
    recent, end = np.zeros_like(share), rows * (part + 1) // parts
    for row in range(rows * part // parts, end):
        of_row = (0.0, 0.0) if mean_at else _row_moments(z, row, eps)
        along_ones, along_unit = zeros(z, LANES), zeros(z, LANES)
        for column in range(0, width if len(share) else 0, LANES):
            gated = load_gated(grad, alive, keep_scale, row, column)
            product = gated * _unit(z, row, column, of_row, of_columns)
            store(recent, 0, column, load(recent, 0, column) + product)
            store(recent, 1, column, load(recent, 1, column) + gated)
            along_ones += gated * load(weight, 0, column)
            along_unit += product * load(weight, 0, column)
        if row % _TILE == 0 or row == end - 1:
            for index in np.ndindex(share.shape):
                share[index] += recent[index]
            recent[:] = 0
        shift, slope = sum_lanes(along_ones) / width, sum_lanes(along_unit) / width
        for column in range(0, width if len(out) else 0, LANES):
            gated = load_gated(grad, alive, keep_scale, row, column)
            unit, gain = _unit(z, row, column, of_row, of_columns), load(weight, 0, column)
            if len(sums):
                gated -= (unit * load(sums, 0, column) + load(sums, 1, column)) * (1 / rows)
            if mean_at:
                store(out, row, column, gated * gain * load(of_columns[1], 0, column))
            else:
                store(out, row, column, (gated * gain - shift - slope * unit) * of_row[1])


@kernel(parallel=True)
def forward_threaded(
    parts: int, kinds: Any, shape: Any, inputs: Any, eps: float, gates: Any, outputs: Any
) -> None:
    for part in prange(parts):
        forward(np.int64(part), parts, kinds, shape, inputs, eps, gates, outputs)


@kernel(parallel=True)
def backward_threaded(
    parts: int, kinds: Any, shape: Any, inputs: Any, eps: float, keep_scale: float, outputs: Any
) -> None:
    for part in prange(parts):
        backward(np.int64(part), parts, kinds, shape, inputs, eps, keep_scale, outputs)
