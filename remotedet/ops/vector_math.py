"""The exponential and the functions built on it, for the vectors of `simd`."""

import math
from typing import Any, TypeAlias

import numba

from remotedet.ops.simd import add_to_exponent, at_least, magnitude, multiply_add, where_negative

LOG2_E = 1 / math.log(2)
LOWEST_POWER = -125.0  # of two, within float32's normal range
ROUNDER = 1.5 * 2**23  # Adding this leaves the nearest integer in a float's low bits.

Vector: TypeAlias = Any

inlined = numba.njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


@inlined
def exp2_of_parts(rounded: Vector, fraction: Vector) -> Vector:
    """Exact at zero, since a long memory compounds any error in a decay near one."""
    series = multiply_add(fraction, 0.0013381302, 0.009666368)
    series = multiply_add(fraction, series, 0.05550381)
    series = multiply_add(fraction, series, 0.24022349)
    series = multiply_add(fraction, series, 0.69314718)
    return add_to_exponent(multiply_add(fraction, series, 1.0), rounded)


@inlined
def exp2(power: Vector) -> Vector:
    """For powers up to zero."""
    power = at_least(power, LOWEST_POWER)
    rounded = power + ROUNDER
    return exp2_of_parts(rounded, power - (rounded - ROUNDER))


@inlined
def split_product(step: Vector, rate: Vector) -> tuple[Vector, Vector]:
    rounded = multiply_add(step, rate, ROUNDER)
    return rounded, multiply_add(step, rate, ROUNDER - rounded)


@inlined
def exp_of_negated_magnitude(raw: Vector) -> Vector:
    return exp2(magnitude(raw) * -LOG2_E)


@inlined
def softplus_of(raw: Vector, small: Vector) -> Vector:
    """`small` is exp(-|raw|), here and in `sigmoid_of`."""
    ratio = small / (small + 2.0)  # log(1 + small) = 2 atanh(ratio), and ratio <= 1/3
    square = ratio * ratio
    series = multiply_add(square, 2 / 11, 2 / 9)
    series = multiply_add(square, series, 2 / 7)
    series = multiply_add(square, series, 2 / 5)
    series = multiply_add(square, series, 2 / 3)
    series = multiply_add(square, series, 2.0)
    return multiply_add(ratio, series, where_negative(raw, 0.0, raw))


@inlined
def sigmoid_of(raw: Vector, small: Vector) -> Vector:
    return where_negative(raw, small, 1.0) / (small + 1.0)
