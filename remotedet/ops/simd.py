"""Explicit SIMD for Numba: a vector of LANES floats, and raw memory access by byte address.

LLVM splits a vector into as many registers as the processor needs. Their instructions interleave, which hides
the latency of a polynomial far better than the loop vectoriser does. A float operand is broadcast.
"""

import operator
import platform
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 32
LINE = 16  # floats in a cache line

_FLOAT, _INT16, _INT32, _INT64 = ir.FloatType(), ir.IntType(16), ir.IntType(32), ir.IntType(64)
_FLOATS, _INTS, _SHORTS = (ir.VectorType(element, LANES) for element in (_FLOAT, _INT32, _INT16))
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")

Builder: TypeAlias = ir.IRBuilder
Value: TypeAlias = ir.Value


class _VectorType(types.Type):
    pass


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _VectorType) -> None:
        super().__init__(manager, numba_type, _FLOATS)


class _PointerType(types.Type):
    pass


register_model(_PointerType)(models.OpaqueModel)

_vector = _VectorType("remotedet.vector")
_address = _PointerType("remotedet.pointer")


def _primitive(result: Any, *parameters: Any, name: Any = None) -> Callable[[Callable[..., Any]], Any]:
    """Make a function that emits LLVM instructions callable from Numba code, without its `builder` argument."""

    def register(emit: Callable[..., Any]) -> Any:
        def convert(context: Any, builder: Builder, value: Value, given: Any, wanted: Any) -> Value:
            if wanted == _vector and given != _vector:
                return _broadcast(builder, context.cast(builder, value, given, types.float32))
            if wanted == _address and given != _address:
                return builder.inttoptr(value, cgutils.voidptr_t)
            return context.cast(builder, value, given, wanted)

        def lower(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
            arguments = zip(values, signature.args, parameters, strict=True)
            emitted = emit(builder, *(convert(context, builder, *argument) for argument in arguments))
            return context.get_dummy_value() if result == types.void else emitted

        def infer(*given: Any) -> Any:
            return result if name is None or result in given else None

        # Numba reads the number of arguments from the typing function.
        typers = [lambda: infer(), lambda a: infer(a), lambda a, b: infer(a, b), lambda a, b, c: infer(a, b, c)]
        type_callable(name or emit)(lambda context: typers[len(parameters)])
        if name is None:
            lower_builtin(emit, *[types.Any] * len(parameters))(lower)
        else:
            for operands in ((result, result), (result, types.Number), (types.Number, result)):
                lower_builtin(name, *operands)(lower)
        return emit

    return register


def _call(builder: Builder, name: str, result: ir.Type, *arguments: Value) -> Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _pick(builder: Builder, vector: Value, lanes: Any) -> Value:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, len(lanes))(list(lanes)))


def _broadcast(builder: Builder, scalar: Value) -> Value:
    return _pick(builder, builder.insert_element(_FLOATS(ir.Undefined), scalar, _INT32(0)), [0] * LANES)


def _read(builder: Builder, address: Value, kind: ir.Type) -> Value:
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=2)


def _write(builder: Builder, address: Value, value: Value) -> None:
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=2)


def _ints(value: int) -> Value:
    return _INTS([value] * LANES)


_primitive(_vector, _vector, _vector, name=operator.add)(Builder.fadd)
_primitive(_vector, _vector, _vector, name=operator.sub)(Builder.fsub)
_primitive(_vector, _vector, _vector, name=operator.mul)(Builder.fmul)
_primitive(_vector, _vector, _vector, name=operator.truediv)(Builder.fdiv)


@_primitive(_address, _address)
def as_pointer(builder: Builder, address: Value) -> Value:
    """An integer serves as an address too, but LLVM folds offsets into its instructions only from a pointer."""
    return address


@_primitive(_address, _address, types.int64, name=operator.add)
def _offset(builder: Builder, pointer: Value, size: Value) -> Value:
    return builder.gep(pointer, [size])


@_primitive(_vector, _vector)
def broadcast(builder: Builder, value: Value) -> Value:
    return value


@_primitive(_vector, _vector, _vector, _vector)
def multiply_add(builder: Builder, left: Value, right: Value, addend: Value) -> Value:
    return _call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, left, right, addend)


@_primitive(_vector, _vector)
def magnitude(builder: Builder, vector: Value) -> Value:
    return _call(builder, f"llvm.fabs.v{LANES}f32", _FLOATS, vector)


@_primitive(_vector, _vector, _vector, _vector)
def where_negative(builder: Builder, test: Value, negative: Value, otherwise: Value) -> Value:
    return builder.select(builder.fcmp_ordered("<", test, _FLOATS(None)), negative, otherwise)


@_primitive(types.boolean, _vector, _vector)
def all_below(builder: Builder, vector: Value, limit: Value) -> Value:
    below = builder.bitcast(builder.fcmp_ordered("<", vector, limit), ir.IntType(LANES))
    return builder.icmp_signed("==", below, below.type(-1))


@_primitive(_vector, _vector, _vector)
def at_least(builder: Builder, vector: Value, negative_floor: Value) -> Value:
    """Negative floats order as unsigned integers do, and an integer minimum leaves the multipliers free."""
    bits, floor = builder.bitcast(vector, _INTS), builder.bitcast(negative_floor, _INTS)
    return builder.bitcast(builder.select(builder.icmp_unsigned("<", bits, floor), bits, floor), _FLOATS)


@_primitive(_vector, _vector, _vector)
def add_to_exponent(builder: Builder, vector: Value, source: Value) -> Value:
    """Multiply by two to the power of the integer in the low bits of `source`."""
    power = builder.shl(builder.bitcast(source, _INTS), _ints(23))
    return builder.bitcast(builder.add(builder.bitcast(vector, _INTS), power), _FLOATS)


@_primitive(types.float32, _vector, _vector)
def dot(builder: Builder, left: Value, right: Value) -> Value:
    """Sums in a fixed order, so that results repeat to the bit."""
    total = None
    for first in range(0, LANES, 8):
        factors = [_pick(builder, vector, range(first, first + 8)) for vector in (left, right)]
        total = _call(builder, "llvm.fmuladd.v8f32", total.type, *factors, total) if total else builder.fmul(*factors)
    for half in (4, 2, 1):
        total = builder.fadd(_pick(builder, total, range(half)), _pick(builder, total, range(half, 2 * half)))
    return builder.extract_element(total, _INT32(0))


@_primitive(_vector, _address)
def load(builder: Builder, address: Value) -> Value:
    return _read(builder, address, _FLOATS)


@_primitive(types.void, _address, _vector)
def store(builder: Builder, address: Value, vector: Value) -> None:
    _write(builder, address, vector)


@_primitive(_vector, _address)
def load_bfloat16(builder: Builder, address: Value) -> Value:
    return builder.bitcast(builder.shl(builder.zext(_read(builder, address, _SHORTS), _INTS), _ints(16)), _FLOATS)


@_primitive(types.void, _address, _vector)
def store_bfloat16(builder: Builder, address: Value, vector: Value) -> None:
    """Rounds to the nearest, ties to even, as PyTorch does."""
    bits = builder.bitcast(vector, _INTS)
    odd = builder.and_(builder.lshr(bits, _ints(16)), _ints(1))
    rounded = builder.lshr(builder.add(bits, builder.add(odd, _ints(0x7FFF))), _ints(16))
    rounded = builder.select(builder.fcmp_unordered("uno", vector, vector), _ints(0x7FC0), rounded)
    _write(builder, address, builder.trunc(rounded, _SHORTS))


@_primitive(types.float32, _address)
def load_float(builder: Builder, address: Value) -> Value:
    return _read(builder, address, _FLOAT)


@_primitive(types.void, _address, types.float32)
def store_float(builder: Builder, address: Value, value: Value) -> None:
    _write(builder, address, value)


@_primitive(types.int64, _address)
def load_index(builder: Builder, address: Value) -> Value:
    return _read(builder, address, _INT64)


@_primitive(types.void, _address, _address)
def copy_line(builder: Builder, target: Value, source: Value) -> None:
    _write(builder, target, _read(builder, source, ir.VectorType(_FLOAT, LINE)))


@_primitive(types.void, _address, _address)
def add_line(builder: Builder, target: Value, source: Value) -> None:
    lines = (_read(builder, address, ir.VectorType(_FLOAT, LINE)) for address in (target, source))
    _write(builder, target, builder.fadd(*lines))


@_primitive(types.void, _address)
def prefetch(builder: Builder, address: Value) -> None:
    """Ask for one cache line in the second-level cache. Any address is safe."""
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(2), _INT32(1))


@_primitive(types.int64, _address)
def take_ticket(builder: Builder, counter: Value) -> Value:
    """Atomically increment a counter and return its old value."""
    return builder.atomic_rmw("add", builder.bitcast(counter, _INT64.as_pointer()), _INT64(1), "monotonic")


def _access_float_mode(builder: Builder, instruction: str, mode: Value) -> Value:
    if not _IS_X86:  # Elsewhere denormals run at full speed.
        return mode
    slot = cgutils.alloca_once_value(builder, mode)
    _call(builder, f"llvm.x86.sse.{instruction}", ir.VoidType(), builder.bitcast(slot, cgutils.voidptr_t))
    return builder.load(slot)


@_primitive(types.int32)
def flush_denormals(builder: Builder) -> Value:
    """Treat denormals as zero on this thread, and return the mode to restore."""
    mode = _access_float_mode(builder, "stmxcsr", _INT32(0))
    _access_float_mode(builder, "ldmxcsr", builder.or_(mode, _INT32(0x8040)))
    return mode


@_primitive(types.void, types.int32)
def restore_float_mode(builder: Builder, mode: Value) -> None:
    _access_float_mode(builder, "ldmxcsr", mode)
