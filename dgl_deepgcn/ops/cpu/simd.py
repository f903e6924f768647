"""Vectors for numba, which keeps such a value in registers where it would spill an array.

The code is LLVM's portable vector IR: it compiles for any processor, and only the number of lanes
is chosen for it. numba has no bfloat16, so an int16 array holds those, and an int32 array pairs of
them. They load as float32.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

from dgl_deepgcn.ops.mask import BITS
from dgl_deepgcn.runtime.draws import COLUMN_STEP, HASH_ROUNDS

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# The usual lanes. Six vectors of sums, one of weights and a scalar must fit the register file.
LANES = 64 if "+avx512f" in _FEATURES else 16
REGISTER = 16 if LANES == 64 else 8  # lanes of float32
LANE_BITS = torch.int64 if LANES == 64 else torch.int16  # one bit a lane
# Without it, products of pairs are taken in float32.
NATIVE_BF16 = LANES == 64 and "+avx512bf16" in _FEATURES
_PERMUTE = None  # x86 has an instruction for `shuffled`, which LLVM does not find by itself
if "+avx2" in _FEATURES:
    _PERMUTE = "llvm.x86.avx512.permvar.sf.512" if LANES == 64 else "llvm.x86.avx2.permps"

_I16, _I32, _I64, _FLOAT = ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()
_Typed = tuple[Any, Callable[..., Any]]  # an intrinsic's signature and its code generator


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int = LANES) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _of(element: Any, like: Any) -> Any:
    """The vector type with as many lanes as the value `like`."""
    return ir.VectorType(element, like.type.count)


def _constant(like: Any, number: float) -> Any:
    return ir.Constant(like.type, [number] * like.type.count)


def _lane_numbers(count: int, first: int = 0) -> Any:
    return ir.Constant(ir.VectorType(_I32, count), list(range(first, first + count)))


def _spread(builder: Any, scalar: Any, lanes: int) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, lanes), None)
    first = builder.insert_element(blank, scalar, _I32(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_I32, lanes), None))


def _locate(context: Any, builder: Any, signature: Any, args: Any, lanes: int) -> tuple[Any, Any]:
    """A vector pointer to array[row, column], and how many numbers of that row remain."""
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, args[0])
    row, column = (context.cast(builder, args[i], signature.args[i], types.intp) for i in (1, 2))
    width = builder.extract_value(array.shape, 1)
    address = builder.gep(array.data, [builder.add(builder.mul(row, width), column)])
    vector = context.get_value_type(Vector(kind.dtype, lanes))
    return builder.bitcast(address, vector.as_pointer()), builder.sub(width, column)


def _call(builder: Any, name: str, result: Any, args: list[Any]) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _suffix(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _loaded(array: Any, lanes: int) -> Vector:
    return Vector(types.float32 if array.dtype == types.int16 else array.dtype, lanes)


def _registers(builder: Any, vector: Any) -> list[Any]:
    lanes = (_lane_numbers(REGISTER, first) for first in range(0, vector.type.count, REGISTER))
    return [builder.shuffle_vector(vector, vector, numbers) for numbers in lanes]


def _joined(builder: Any, parts: list[Any]) -> Any:
    """One, two or four vectors side by side."""
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    left, right = _joined(builder, parts[:half]), _joined(builder, parts[half:])
    return builder.shuffle_vector(left, right, _lane_numbers(2 * left.type.count))


def _rounded(builder: Any, floats: Any) -> Any:
    """float32 to bfloat16, to the nearest with ties to even."""
    if NATIVE_BF16 and floats.type.count in (32, 64, 128):
        name, parts = "llvm.x86.avx512bf16.cvtne2ps2bf16.512", _registers(builder, floats)
        pairs = zip(parts[1::2], parts[::2], strict=True)
        halves = [_call(builder, name, ir.VectorType(_I16, 32), list(pair)) for pair in pairs]
        return _joined(builder, halves)
    bits = builder.bitcast(floats, _of(_I32, floats))
    odd = builder.and_(builder.lshr(bits, _constant(bits, 16)), _constant(bits, 1))
    raised = builder.add(bits, builder.add(odd, _constant(bits, 0x7FFF)))
    nearest = builder.lshr(raised, _constant(bits, 16))
    is_nan = builder.fcmp_unordered("uno", floats, floats)
    return builder.trunc(builder.select(is_nan, _constant(bits, 0x7FC0), nearest), _of(_I16, bits))


def _upper(builder: Any, words: Any) -> Any:
    """The low half of each word, moved to the high half."""
    return builder.shl(words, _constant(words, 16))


def _first(builder: Any, count: Any, lanes: int) -> Any:
    limits = _spread(builder, builder.trunc(count, _I32), lanes)
    return builder.icmp_signed("<", _lane_numbers(lanes), limits)


def _to_bits(builder: Any, flags: Any) -> Any:
    bits = builder.bitcast(flags, ir.IntType(LANES))
    return bits if LANES == 64 else builder.zext(bits, _I64)


@intrinsic
def matrix_at(_: Any, address: Any, rows: Any, columns: Any, zero: Any) -> _Typed:
    """The C-contiguous matrix of numbers like `zero` at `address`. At 0 it has no rows."""
    kind = types.Array(zero, 2, "C")

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address, rows, columns = args[:3]
        array = context.make_array(kind)(context, builder)
        size = _I64(zero.bitwidth // 8)
        rows = builder.select(builder.icmp_unsigned("==", address, _I64(0)), _I64(0), rows)
        data, strides = (
            builder.inttoptr(address, array.data.type),
            [builder.mul(columns, size), size],
        )
        context.populate_array(
            array, data=data, shape=[rows, columns], strides=strides, itemsize=size, meminfo=None
        )
        return array._getvalue()

    return kind(types.int64, types.int64, types.int64, zero), generate


@intrinsic(prefer_literal=True)
def zeros(_: Any, array: Any, lanes: Any) -> _Typed | None:
    """A vector of the type that the array loads as. `lanes` must be a constant."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = _loaded(array, lanes.literal_value)

    def generate(context: Any, *_: Any) -> Any:
        return ir.Constant(context.get_value_type(vector), None)

    return vector(array, lanes), generate


@intrinsic
def lanes_of(_: Any, vector: Any) -> _Typed:
    return types.int64(vector), lambda *_: _I64(vector.lanes)


@intrinsic
def load_panel(_: Any, panels: Any, row: Any, column: Any, like: Any) -> _Typed:
    """`load_like`, where a whole vector is known to be there."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_locate(context, builder, signature, args, like.lanes)[0], align=4)

    return Vector(panels.dtype, like.lanes)(panels, row, column, like), generate


def _load(lanes: int, context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer, remaining = _locate(context, builder, signature, args, lanes)
    vector = pointer.type.pointee
    result = cgutils.alloca_once(builder, vector)
    fits = builder.icmp_signed(">=", remaining, _I64(lanes))
    with builder.if_else(fits, likely=True) as (whole, part):
        with whole:
            builder.store(builder.load(pointer, align=2), result)
        with part:
            inside, zero = _first(builder, remaining, lanes), ir.Constant(vector, None)
            name = f"llvm.masked.load.{_suffix(vector)}.p0"
            builder.store(_call(builder, name, vector, [pointer, _I32(2), inside, zero]), result)
    value = builder.load(result)
    if vector.element != _I16:
        return value
    words = _upper(builder, builder.zext(value, _of(_I32, value)))
    return builder.bitcast(words, _of(_FLOAT, value))


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> _Typed:
    """array[row, column:column + LANES] of a C-contiguous matrix, with zeros past the row's end."""
    return _loaded(array, LANES)(array, row, column), partial(_load, LANES)


@intrinsic
def load_like(_: Any, array: Any, row: Any, column: Any, like: Any) -> _Typed:
    """`load`, of as many lanes as the vector `like` has."""
    return _loaded(array, like.lanes)(array, row, column, like), partial(_load, like.lanes)


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, vector: Any) -> _Typed:
    """Write to array[row, column:], stopping at the row's end."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, remaining = _locate(context, builder, signature, args, vector.lanes)
        value = _rounded(builder, args[3]) if array.dtype == types.int16 else args[3]
        fits = builder.icmp_signed(">=", remaining, _I64(vector.lanes))
        with builder.if_else(fits, likely=True) as (whole, part):
            with whole:
                builder.store(value, pointer, align=2)
            with part:
                operands = [value, pointer, _I32(2), _first(builder, remaining, vector.lanes)]
                name = f"llvm.masked.store.{_suffix(value.type)}.p0"
                _call(builder, name, ir.VoidType(), operands)

    return types.void(array, row, column, vector), generate


@intrinsic(prefer_literal=True)
def prefetch(_: Any, array: Any, row: Any, column: Any, like: Any, level: Any) -> _Typed | None:
    """Ask for what `load_like` will read in the cache of a constant `level`. It never faults."""
    if not isinstance(level, types.IntegerLiteral):
        return None
    hint = [_I32(0), _I32(4 - level.literal_value), _I32(1)]  # a read, its locality, of data

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _locate(context, builder, signature, args, like.lanes)[0]
        start = builder.bitcast(pointer, cgutils.voidptr_t)
        for offset in range(0, like.lanes * array.dtype.bitwidth // 8, 64):
            line = builder.gep(start, [_I64(offset)])
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), [line, *hint])

    return types.void(array, row, column, like, level), generate


def _as_vectors(builder: Any, kinds: list[Any], args: Any, lanes: int) -> list[Any]:
    return [
        arg if isinstance(kind, Vector) else _spread(builder, arg, lanes)
        for kind, arg in zip(kinds, args, strict=True)
    ]


def _arithmetic(operations: list[Any], instruction: str) -> None:
    """Let an operator take two vectors, or a vector and a number."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> _Typed:
        vector = left if isinstance(left, Vector) else right
        kinds = [kind if isinstance(kind, Vector) else vector.dtype for kind in (left, right)]

        def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
            operands = _as_vectors(builder, kinds, args, vector.lanes)
            return getattr(builder, instruction)(*operands, flags=["contract"])

        return vector(*kinds), generate

    def implementation(left, right):  # type: ignore[no-untyped-def]  # numba compares signatures
        if isinstance(left, Vector) or isinstance(right, Vector):
            return lambda left, right: apply(left, right)

    for operation in operations:
        overload(operation)(implementation)


_arithmetic([operator.add, operator.iadd], "fadd")
_arithmetic([operator.sub, operator.isub], "fsub")
_arithmetic([operator.mul, operator.imul], "fmul")
_arithmetic([operator.truediv], "fdiv")


def _selection(relation: str) -> Any:
    """Makes `f(left, right, then, otherwise)`, lane by lane. In each pair one may be a number."""

    @intrinsic
    def select(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> _Typed:
        given = left, right, then, otherwise
        compared, result = (
            pair[0] if isinstance(pair[0], Vector) else pair[1] for pair in (given[:2], given[2:])
        )
        vectors = compared, compared, result, result
        kinds = [
            k if isinstance(k, Vector) else v.dtype for k, v in zip(given, vectors, strict=True)
        ]

        def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
            first, second, *choices = _as_vectors(builder, kinds, args, result.lanes)
            compare = builder.icmp_signed if compared.dtype == types.int32 else builder.fcmp_ordered
            return builder.select(compare(relation, first, second), *choices)

        return result(*kinds), generate

    return select


if_greater, if_equal = _selection(">"), _selection("==")


@intrinsic
def heads_of(_: Any, like: Any, first: Any, each: Any) -> _Typed:
    """(first + lane) // each for each lane of `like`, but less than `REGISTER`."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        floats = _of(_FLOAT, args[0])
        first, each = (_spread(builder, builder.sitofp(x, _FLOAT), like.lanes) for x in args[1:])
        middles = ir.Constant(floats, [lane + 0.5 for lane in range(like.lanes)])
        heads = builder.fptosi(builder.fdiv(builder.fadd(first, middles), each), _of(_I32, first))
        return builder.and_(heads, _constant(heads, REGISTER - 1))

    return Vector(types.int32, like.lanes)(like, types.int64, types.int64), generate


@intrinsic
def shuffled(_: Any, register: Any, places: Any) -> _Typed:
    """register[places]."""

    def one(builder: Any, source: Any, part: Any) -> Any:
        if _PERMUTE is not None and register.dtype == types.float32:
            return _call(builder, _PERMUTE, source.type, [source, part])
        result = source
        for lane in map(_I32, range(REGISTER)):
            value = builder.extract_element(source, builder.extract_element(part, lane))
            result = builder.insert_element(result, value, lane)
        return result

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        parts = _registers(builder, args[1])
        return _joined(builder, [one(builder, args[0], part) for part in parts])

    return Vector(register.dtype, places.lanes)(register, places), generate


@intrinsic
def exp(_: Any, vector: Any) -> _Typed:
    """Of numbers up to 88. LLVM's own would call a library for each lane, as float64's does."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        x, kind = args[0], args[0].type
        if vector.dtype == types.float64:
            return _call(builder, f"llvm.exp.{_suffix(kind)}", kind, [x])

        def times_plus(left: Any, right: Any, term: Any) -> Any:
            return builder.fadd(
                builder.fmul(left, right, flags=["contract"]), term, flags=["contract"]
            )

        twos = builder.fmul(x, _constant(x, 1 / math.log(2)))
        twos = _call(builder, f"llvm.rint.{_suffix(kind)}", kind, [twos])
        rest = x
        for digits in (355 / 512, math.log(2) - 355 / 512):  # ln 2, whose first part is exact
            rest = times_plus(twos, _constant(x, -digits), rest)
        series = _constant(x, 1 / math.factorial(7))
        for power in reversed(range(7)):
            series = times_plus(series, rest, _constant(x, 1 / math.factorial(power)))
        is_tiny = builder.fcmp_ordered("<", x, _constant(x, -87.0))
        twos = builder.select(builder.fcmp_ordered(">=", x, _constant(x, -87.0)), twos, kind(None))
        exponent = builder.fptosi(builder.fadd(twos, _constant(x, 127.0)), _of(_I32, x))
        power_of_two = builder.bitcast(builder.shl(exponent, _constant(exponent, 23)), kind)
        return builder.select(is_tiny, kind(None), builder.fmul(series, power_of_two))

    return vector(vector), generate


@intrinsic
def sum_lanes(_: Any, vector: Any) -> _Typed:
    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        value = args[0]
        while (half := value.type.count // 2) > 0:
            low, high = (
                builder.shuffle_vector(value, value, _lane_numbers(half, first))
                for first in (0, half)
            )
            value = builder.fadd(low, high)
        return builder.extract_element(value, _I32(0))

    return vector.dtype(vector), generate


@intrinsic
def paired(_: Any, first: Any, second: Any) -> _Typed:
    """Two float32 vectors as one of bfloat16 pairs."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        low, high = (builder.zext(_rounded(builder, arg), _of(_I32, arg)) for arg in args)
        return builder.or_(low, _upper(builder, high))

    return Vector(types.int32)(first, second), generate


@intrinsic
def multiply_add(_: Any, total: Any, scalar: Any, vector: Any) -> _Typed:
    """total + scalar · vector. Pairs are multiplied half by half, and added in float32."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result, factors = args[0], [_spread(builder, args[1], vector.lanes), args[2]]
        terms = [factors]
        if vector.dtype == types.int32 and NATIVE_BF16:
            name = "llvm.x86.avx512bf16.dpbf16ps.512"
            groups = zip(*(_registers(builder, whole) for whole in (result, *factors)), strict=True)
            return _joined(builder, [_call(builder, name, g[0].type, list(g)) for g in groups])
        if vector.dtype == types.int32:
            lows = [_upper(builder, words) for words in factors]
            highs = [builder.and_(words, _constant(words, -0x10000)) for words in factors]
            terms = [[builder.bitcast(x, result.type) for x in half] for half in (lows, highs)]
        for term in terms:
            product = builder.fmul(*term, flags=["contract"])
            result = builder.fadd(result, product, flags=["contract"])
        return result

    return total(total, vector.dtype, vector), generate


def _compare_with_zero(vector: Any, relation: str) -> _Typed:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = ir.Constant(args[0].type, None)
        return _to_bits(builder, builder.fcmp_unordered(relation, args[0], zero))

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
        word = args[0] if LANES == 64 else builder.trunc(args[0], ir.IntType(LANES))
        flags = builder.bitcast(word, ir.VectorType(ir.IntType(1), LANES))
        return builder.select(flags, args[1], ir.Constant(args[1].type, None))

    return vector(types.int64, vector), generate


@intrinsic
def count_bits(_: Any, bits: Any) -> _Typed:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


def _survives(builder: Any, args: Any, lanes: int) -> Any:
    """`mask.survives` for some entries from a column on, given (row's key, threshold, column)."""
    keys, thresholds, firsts = (_spread(builder, builder.trunc(x, _I32), lanes) for x in args)
    columns = builder.add(firsts, _lane_numbers(lanes))
    x = builder.add(keys, builder.mul(columns, _constant(keys, COLUMN_STEP)))
    for shift, factor in HASH_ROUNDS:
        x = builder.xor(x, builder.lshr(x, _constant(x, shift)))
        x = builder.mul(x, _constant(x, factor))
    return builder.icmp_signed(">=", builder.and_(x, _constant(x, 2**BITS - 1)), thresholds)


@intrinsic
def survivors(_: Any, key: Any, threshold: Any, column: Any) -> _Typed:
    """A bit for each of `LANES` entries from `column` on that dropout keeps."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return _to_bits(builder, _survives(builder, args, LANES))

    return types.int64(types.int64, types.int64, types.int64), generate


@intrinsic
def surviving(_: Any, vector: Any, key: Any, threshold: Any, column: Any) -> _Typed:
    """The entries from `column` on, with zeros for those that dropout takes."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        kept = _survives(builder, args[1:], vector.lanes)
        return builder.select(kept, args[0], args[0].type(None))

    return vector(vector, types.int64, types.int64, types.int64), generate
