"""A per-channel filter along one row of vectors, and the gradient of its taps.

Steps and offsets are in bytes. Each loop feeds three sums from one load; past the end, the last sum is formed again.
"""

from typing import Any, TypeAlias

from remotedet.ops.simd import LANES, broadcast, load, load_index, multiply_add, store
from remotedet.ops.vector_math import Vector, inlined

FLOAT, INDEX = 4, 8
VECTOR = LANES * FLOAT

Pointer: TypeAlias = Any


@inlined
def filter_row(
    out: Pointer, source: Pointer, step: int, count: int, offsets: int, taps: int, weights: Pointer, bias: Vector
) -> None:
    """out[t] = bias + the sum over j of weights[j] * source[t + offsets[j]]"""
    for t in range(0, count, 3):
        first, second, third = t * step, min(t + 1, count - 1) * step, min(t + 2, count - 1) * step
        a = b = c = bias
        for tap in range(taps):
            weight, at = load(weights + tap * VECTOR), source + load_index(offsets + tap * INDEX)
            a = multiply_add(load(at + first), weight, a)
            b = multiply_add(load(at + second), weight, b)
            c = multiply_add(load(at + third), weight, c)
        store(out + first, a)
        store(out + second, b)
        store(out + third, c)


@inlined
def correlate_row(
    sums: Pointer, fixed: Pointer, source: Pointer, step: int, count: int, offsets: int, taps: int
) -> None:
    """sums[j] += the sum over t of fixed[t] * source[t + offsets[j]]"""
    for first in range(0, taps, 3):
        second, third = min(first + 1, taps - 1), min(first + 2, taps - 1)
        at_a = source + load_index(offsets + first * INDEX)
        at_b = source + load_index(offsets + second * INDEX)
        at_c = source + load_index(offsets + third * INDEX)
        a = b = c = broadcast(0.0)
        for t in range(count):
            factor = load(fixed + t * step)
            a = multiply_add(load(at_a + t * step), factor, a)
            b = multiply_add(load(at_b + t * step), factor, b)
            c = multiply_add(load(at_c + t * step), factor, c)
        a, b, c = a + load(sums + first * VECTOR), b + load(sums + second * VECTOR), c + load(sums + third * VECTOR)
        store(sums + first * VECTOR, a)
        store(sums + second * VECTOR, b)
        store(sums + third * VECTOR, c)
