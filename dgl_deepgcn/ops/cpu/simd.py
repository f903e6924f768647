"""A vector of `LANES` numbers for numba, which keeps such a value in registers where it would spill an array.

The code is LLVM's portable vector IR: it compiles for any processor, and only the number of lanes is chosen for it.
numba has no bfloat16, so an int16 array holds those, and an int32 array pairs of them. They load as float32.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

from dgl_deepgcn.ops.mask import BITS, COLUMN_STEP, ROUNDS

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# Six vectors of sums, one of weights and a scalar must fit the register file.
LANES = 64 if "+avx512f" in _FEATURES else 16
LaneBits = np.int64 if LANES == 64 else np.int16  # one bit a lane
NATIVE_BF16 = LANES == 64 and "+avx512bf16" in _FEATURES  # without it, products of pairs are taken in float32

_I16, _I32, _I64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)
_FLOATS, _WORDS, _HALVES = (ir.VectorType(kind, LANES) for kind in (ir.FloatType(), _I32, _I16))
_FLAGS = ir.VectorType(ir.IntType(1), LANES)
_LANE_NUMBERS = ir.Constant(ir.VectorType(_I32, LANES), list(range(LANES)))
_Typed = tuple[Any, Callable[..., Any]]  # what an intrinsic returns: its signature and its code generator


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), LANES))


def _spread(builder: Any, scalar: Any) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, LANES), None)
    first = builder.insert_element(blank, scalar, _I32(0))
    return builder.shuffle_vector(first, blank, ir.Constant(_LANE_NUMBERS.type, None))


def _locate(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any]:
    """A vector pointer to array[row, column], and how many numbers of that row remain."""
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, args[0])
    row, column = (context.cast(builder, args[i], signature.args[i], types.intp) for i in (1, 2))
    width = builder.extract_value(array.shape, 1)
    address = builder.gep(array.data, [builder.add(builder.mul(row, width), column)])
    pointer = builder.bitcast(address, context.get_value_type(Vector(kind.dtype)).as_pointer())
    return pointer, builder.sub(width, column)


def _call(builder: Any, name: str, result: Any, args: list[Any]) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _masked(builder: Any, name: str, vector: Any, result: Any, args: list[Any]) -> Any:
    return _call(builder, f"llvm.masked.{name}.v{LANES}{vector.element.intrinsic_name}.p0", result, args)


def _loaded(array: Any) -> Vector:
    return Vector(types.float32 if array.dtype == types.int16 else array.dtype)


def _lanes(builder: Any, left: Any, right: Any, first: int, count: int) -> Any:
    """`count` lanes of two vectors side by side."""
    numbers = ir.Constant(ir.VectorType(_I32, count), list(range(first, first + count)))
    return builder.shuffle_vector(left, right, numbers)


def _registers(builder: Any, vector: Any) -> list[Any]:
    return [_lanes(builder, vector, vector, first, 16) for first in range(0, LANES, 16)]


def _joined(builder: Any, left: Any, right: Any) -> Any:
    return _lanes(builder, left, right, 0, 2 * left.type.count)


def _rounded(builder: Any, floats: Any) -> Any:
    """float32 to bfloat16, to the nearest with ties to even."""
    if NATIVE_BF16:
        a, b, c, d = _registers(builder, floats)
        convert = partial(_call, builder, "llvm.x86.avx512bf16.cvtne2ps2bf16.512", ir.VectorType(_I16, 32))
        return _joined(builder, convert([b, a]), convert([d, c]))
    bits = builder.bitcast(floats, _WORDS)
    odd = builder.and_(builder.lshr(bits, _constant(bits, 16)), _constant(bits, 1))
    nearest = builder.lshr(builder.add(bits, builder.add(odd, _constant(bits, 0x7FFF))), _constant(bits, 16))
    is_nan = builder.fcmp_unordered("uno", floats, floats)
    return builder.trunc(builder.select(is_nan, _constant(bits, 0x7FC0), nearest), _HALVES)


def _upper(builder: Any, words: Any) -> Any:
    """The low half of each word, moved to the high half."""
    return builder.shl(words, _constant(words, 16))


def _first(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", _LANE_NUMBERS, _spread(builder, builder.trunc(count, _I32)))


def _to_bits(builder: Any, flags: Any) -> Any:
    bits = builder.bitcast(flags, ir.IntType(LANES))
    return bits if LANES == 64 else builder.zext(bits, _I64)


@intrinsic
def zeros(_: Any, array: Any) -> _Typed:
    """A vector of zeros of the type that the array loads as."""
    vector = _loaded(array)
    return vector(array), lambda context, *_: ir.Constant(context.get_value_type(vector), None)


@intrinsic
def load_panel(_: Any, panels: Any, row: Any, column: Any) -> _Typed:
    """`load`, where a whole vector is known to be there."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_locate(context, builder, signature, args)[0], align=4)

    return Vector(panels.dtype)(panels, row, column), generate


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> _Typed:
    """array[row, column:column + LANES] of a C-contiguous matrix, with zeros past the row's end."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, remaining = _locate(context, builder, signature, args)
        vector = pointer.type.pointee
        result = cgutils.alloca_once(builder, vector)
        with builder.if_else(builder.icmp_signed(">=", remaining, _I64(LANES)), likely=True) as (whole, part):
            with whole:
                builder.store(builder.load(pointer, align=2), result)
            with part:
                operands = [pointer, _I32(2), _first(builder, remaining), ir.Constant(vector, None)]
                builder.store(_masked(builder, "load", vector, vector, operands), result)
        value = builder.load(result)
        return builder.bitcast(_upper(builder, builder.zext(value, _WORDS)), _FLOATS) if vector == _HALVES else value

    return _loaded(array)(array, row, column), generate


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, vector: Any) -> _Typed:
    """Write to array[row, column:column + LANES], stopping at the row's end."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, remaining = _locate(context, builder, signature, args)
        value = _rounded(builder, args[3]) if array.dtype == types.int16 else args[3]
        with builder.if_else(builder.icmp_signed(">=", remaining, _I64(LANES)), likely=True) as (whole, part):
            with whole:
                builder.store(value, pointer, align=2)
            with part:
                operands = [value, pointer, _I32(2), _first(builder, remaining)]
                _masked(builder, "store", value.type, ir.VoidType(), operands)

    return types.void(array, row, column, vector), generate


@intrinsic
def prefetch(_: Any, array: Any, row: Any, column: Any) -> _Typed:
    """Ask for the cache lines that `load` will read. A hint: it never faults."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start = builder.bitcast(_locate(context, builder, signature, args)[0], cgutils.voidptr_t)
        for offset in range(0, LANES * array.dtype.bitwidth // 8, 64):
            line = builder.gep(start, [_I64(offset)])
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), [line, _I32(0), _I32(2), _I32(1)])

    return types.void(array, row, column), generate


@intrinsic
def _add(_: Any, left: Any, right: Any) -> _Typed:
    return left(left, right), lambda _, builder, __, args: builder.fadd(*args, flags=["contract"])


@intrinsic
def _times(_: Any, scalar: Any, vector: Any) -> _Typed:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fmul(_spread(builder, args[0]), args[1], flags=["contract"])

    return vector(vector.dtype, vector), generate


@intrinsic
def paired(_: Any, first: Any, second: Any) -> _Typed:
    """Two float32 vectors as one of bfloat16 pairs."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        low, high = (builder.zext(_rounded(builder, arg), _WORDS) for arg in args)
        return builder.or_(low, _upper(builder, high))

    return Vector(types.int32)(first, second), generate


@intrinsic
def multiply_add(_: Any, total: Any, scalar: Any, vector: Any) -> _Typed:
    """total + scalar · vector. Pairs are multiplied half by half, and both products are added in float32."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result, factors = args[0], (_spread(builder, args[1]), args[2])
        terms = [factors]
        if vector.dtype == types.int32 and NATIVE_BF16:
            a, b, c, d = (
                _call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", parts[0].type, list(parts))
                for parts in zip(*(_registers(builder, whole) for whole in (result, *factors)), strict=True)
            )
            return _joined(builder, _joined(builder, a, b), _joined(builder, c, d))
        if vector.dtype == types.int32:
            halves = partial(_upper, builder), lambda words: builder.and_(words, _constant(words, -0x10000))
            terms = [tuple(builder.bitcast(half(words), _FLOATS) for words in factors) for half in halves]
        for term in terms:
            result = builder.fadd(result, builder.fmul(*term, flags=["contract"]), flags=["contract"])
        return result

    return total(total, vector.dtype, vector), generate


@overload(operator.add)
@overload(operator.iadd)
def _vector_plus_vector(left, right):  # type: ignore[no-untyped-def]  # numba compares this with the lambda
    return (lambda left, right: _add(left, right)) if isinstance(left, Vector) else None


@overload(operator.mul)
def _scalar_times_vector(left, right):  # type: ignore[no-untyped-def]
    return (lambda left, right: _times(left, right)) if isinstance(right, Vector) else None


def _compare_with_zero(vector: Any, relation: str) -> _Typed:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _to_bits(builder, builder.fcmp_unordered(relation, args[0], ir.Constant(args[0].type, None)))

    return types.int64(vector), generate


@intrinsic
def positive(_: Any, vector: Any) -> _Typed:
    """A bit for each lane above zero. NaN counts too, so that ReLU never hides one."""
    return _compare_with_zero(vector, ">")


@intrinsic
def nonzero(_: Any, vector: Any) -> _Typed:
    """A bit for each lane that is not zero."""
    return _compare_with_zero(vector, "!=")


@intrinsic
def where(_: Any, bits: Any, vector: Any) -> _Typed:
    """The lanes whose bit is set, and zeros in the others."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.bitcast(args[0] if LANES == 64 else builder.trunc(args[0], ir.IntType(LANES)), _FLAGS)
        return builder.select(flags, args[1], ir.Constant(args[1].type, None))

    return vector(types.int64, vector), generate


@intrinsic
def count_bits(_: Any, bits: Any) -> _Typed:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


def _constant(like: Any, number: int) -> Any:
    return ir.Constant(like.type, [number] * LANES if isinstance(like.type, ir.VectorType) else number)


def _scramble(builder: Any, x: Any) -> Any:
    for shift, factor in ROUNDS:
        x = builder.mul(builder.xor(x, builder.lshr(x, _constant(x, shift))), _constant(x, factor))
    return x


def _survives(builder: Any, args: Any, lanes: bool) -> Any:
    seed, threshold, row, column = args
    low, high = builder.and_(seed, _I64(2**31 - 1)), builder.lshr(seed, _I64(31))
    low, high, threshold, row, column = (builder.trunc(x, _I32) for x in (low, high, threshold, row, column))
    key = _scramble(builder, builder.add(_scramble(builder, builder.xor(row, low)), high))
    key = builder.add(key, builder.mul(column, _I32(COLUMN_STEP)))
    if lanes:
        steps = builder.mul(_LANE_NUMBERS, _constant(_LANE_NUMBERS, COLUMN_STEP))
        key, threshold = builder.add(_spread(builder, key), steps), _spread(builder, threshold)
    return builder.icmp_signed(">=", builder.and_(_scramble(builder, key), _constant(key, 2**BITS - 1)), threshold)


@intrinsic
def survives(_: Any, seed: Any, threshold: Any, row: Any, column: Any) -> _Typed:
    """`mask.survives` for one entry."""
    return types.boolean(*[types.int64] * 4), lambda _, builder, __, args: _survives(builder, args, lanes=False)


@intrinsic
def survivors(_: Any, seed: Any, threshold: Any, row: Any, column: Any) -> _Typed:
    """`mask.survives` for `LANES` entries from `column` on, as bits."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _to_bits(builder, _survives(builder, args, lanes=True))

    return types.int64(*[types.int64] * 4), generate
