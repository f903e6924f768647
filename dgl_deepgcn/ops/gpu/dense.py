"""Dense products on tensor cores.

Their TF32 inputs have 11 of float32's 24 bits. For float32's accuracy each factor is split into
its leading bits and the rest, and three of the four products are added up.
"""

import triton
import triton.language as tl

from dgl_deepgcn.ops.gpu.stages import finish, load_stored, run_of_rows, store


@triton.jit
def _leading(x):
    """The nearest number that TF32 holds."""
    return ((x.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)


@triton.jit
def mapping(
    weight, identity, gain, inner, outer,
    DEPTH: tl.constexpr, WIDTH: tl.constexpr, TRANSPOSE: tl.constexpr,
):  # fmt: skip
    """The entries [inner, outer] of the (DEPTH, WIDTH) matrix identity·I + gain·W, or gain·Wᵀ."""
    places = outer * DEPTH + inner if TRANSPOSE else inner * WIDTH + outer
    inside = (inner < DEPTH) & (outer < WIDTH)
    return gain * tl.load(weight + places, inside, 0) + tl.where(
        inside & (inner == outer), identity, 0.0
    )


@triton.jit
def pack(
    weight, identity, gain, leading, rest,
    DEPTH: tl.constexpr, WIDTH: tl.constexpr, TRANSPOSE: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """Store `mapping` column after column, as tensor cores read it."""
    outer, first = run_of_rows(tl.program_id(0) * TILE, WIDTH, TILE), tl.program_id(1) * TILE
    inner = first + tl.arange(0, TILE)[None, :]
    value = mapping(weight, identity, gain, inner, tl.maximum(outer, 0), DEPTH, WIDTH, TRANSPOSE)
    head = _leading(value) if leading.dtype.element_ty == tl.float32 else value
    store(leading, head, outer, first, DEPTH, TILE)
    if rest is not None:
        store(rest, _leading(value - head), outer, first, DEPTH, TILE)


@triton.jit(do_not_specialize=["num_rows", "seed", "threshold"])
def product(
    x, num_rows, leading, rest,
    add, bias, seed: tl.int64, key, threshold, keep_scale, alive, out, total, factor,
    RELU: tl.constexpr, DROP: tl.constexpr, ACCUMULATE: tl.constexpr,
    DEPTH: tl.constexpr, WIDTH: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, TERMS: tl.constexpr,
):  # fmt: skip
    """X times a packed weight, `TERMS` terms of each sum at a time, and then `finish`."""
    blocks: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS
    rows = run_of_rows(tl.program_id(0) // blocks * ROWS, num_rows, ROWS)
    first = tl.program_id(0) % blocks * COLUMNS
    columns = run_of_rows(first, WIDTH, COLUMNS)
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    for term in range(0, DEPTH, TERMS):
        left = load_stored(x, rows, term, DEPTH, TERMS)
        right = tl.trans(load_stored(leading, columns, term, DEPTH, TERMS))
        if rest is None:
            sums = tl.dot(left, right, sums, input_precision="tf32")
        else:
            right_rest = tl.trans(load_stored(rest, columns, term, DEPTH, TERMS))
            head = _leading(left)
            part = tl.dot(left - head, right, input_precision="tf32")
            part = tl.dot(head, right_rest, part, input_precision="tf32")
            # Tensor cores round towards zero, so the long sum is taken outside them.
            sums += tl.dot(head, right, part, input_precision="tf32")
    finish(
        sums, add, bias, seed, key, threshold, keep_scale, alive, out, total, factor, rows, first,
        RELU, DROP, ACCUMULATE, WIDTH, COLUMNS,
    )  # fmt: skip
