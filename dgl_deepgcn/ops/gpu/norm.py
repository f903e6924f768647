"""LayerNorm and BatchNorm as `cpu.norm` has them. A tile holds whole rows."""

import triton
import triton.language as tl

from dgl_deepgcn.ops.gpu.stages import finish, gated, load, load_vector, run_of_rows, store


@triton.jit
def _unit(z, rows, mean, inverse_std, eps, WIDTH: tl.constexpr, COLUMNS: tl.constexpr):
    """Z with zero mean and unit variance, and the factor that gave it that variance."""
    value = load(z, rows, 0, WIDTH, COLUMNS)
    if mean is None:
        value -= tl.sum(value, 1)[:, None] / WIDTH
        value = tl.where(tl.arange(0, COLUMNS)[None, :] < WIDTH, value, 0.0)
        factor = 1 / tl.sqrt(tl.sum(value * value, 1)[:, None] / WIDTH + eps)
    else:
        value -= load_vector(mean, 0, WIDTH, COLUMNS)
        factor = load_vector(inverse_std, 0, WIDTH, COLUMNS)
    return value * factor, factor


@triton.jit(do_not_specialize=["num_rows", "seed", "threshold"])
def forward(
    z, num_rows, weight, bias, mean, inverse_std, eps,
    seed: tl.int64, key, threshold, keep_scale, alive, out,
    RELU: tl.constexpr, DROP: tl.constexpr, WIDTH: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    rows = run_of_rows(tl.program_id(0) * ROWS, num_rows, ROWS)
    unit, _ = _unit(z, rows, mean, inverse_std, eps, WIDTH, COLUMNS)
    finish(
        unit * load_vector(weight, 0, WIDTH, COLUMNS), None, bias, seed, key, threshold, keep_scale,
        alive, out, None, 0.0, rows, 0, RELU, DROP, False, WIDTH, COLUMNS,
    )  # fmt: skip


@triton.jit(do_not_specialize=["num_rows"])
def backward(
    grad, alive, keep_scale, z, num_rows, weight, mean, inverse_std, eps, sums, shares, out,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    program, gain = tl.program_id(0), load_vector(weight, 0, WIDTH, COLUMNS)
    weight_share = tl.zeros((ROWS, COLUMNS), tl.float32)
    bias_share = tl.zeros((ROWS, COLUMNS), tl.float32)
    for top in range(program * ROWS, num_rows, tl.num_programs(0) * ROWS):
        rows = run_of_rows(tl.cast(top, tl.int64), num_rows, ROWS)
        value = gated(
            load(grad, rows, 0, WIDTH, COLUMNS), alive, keep_scale, rows, 0, WIDTH, COLUMNS
        )
        unit, factor = _unit(z, rows, mean, inverse_std, eps, WIDTH, COLUMNS)
        weight_share += value * unit
        bias_share += value
        if out is not None:
            if sums is not None:
                slope, shift = (
                    load_vector(sums, 0, WIDTH, COLUMNS),
                    load_vector(sums + WIDTH, 0, WIDTH, COLUMNS),
                )
                value -= (slope * unit + shift) / num_rows
            value *= gain
            if mean is None:
                value -= (
                    tl.sum(value * unit, 1)[:, None] * unit + tl.sum(value, 1)[:, None]
                ) / WIDTH
            store(out, factor * value, rows, 0, WIDTH, COLUMNS)
    if shares is not None:
        columns = tl.arange(0, COLUMNS)
        share = shares + 2 * program * WIDTH + columns
        tl.store(share, tl.sum(weight_share, 0), columns < WIDTH)
        tl.store(share + WIDTH, tl.sum(bias_share, 0), columns < WIDTH)
