"""Formulas on one bar's values. Values that differ only by rounding count as equal.

A formula must not change its arguments. The engine turns any infinity that NumPy produces into null, but it
cannot detect one from Polars, so pass such results through `finite`.
"""

import numpy as np

from mdlake.expr.graph import Array, Mask

TOLERANCE = 1e-12
_FADED = 1e-280  # an average this small is about to underflow


def set_null(fresh: Array, where: Mask) -> Array:
    """Set values to null in place. `fresh` must be a new array that nothing else uses."""
    np.copyto(fresh, np.nan, where=where)
    return fresh


def zero_if_noise(fresh: Array, size: Array | float) -> Array:
    """Set values to zero in place if they are within the rounding error of numbers of this `size`."""
    rounding = np.abs(size)
    rounding *= TOLERANCE
    np.copyto(fresh, 0.0, where=np.abs(fresh) < rounding)
    return fresh


def finite(x: Array) -> Array:
    return np.where(np.isinf(x), np.nan, x)


def add(a: Array, b: Array) -> Array:
    return zero_if_noise(a + b, a)


def subtract(a: Array, b: Array) -> Array:
    return zero_if_noise(a - b, a)


def _no_negative_zero(fresh: Array) -> Array:
    fresh += 0.0
    return fresh


def multiply(a: Array, b: Array) -> Array:
    return _no_negative_zero(a * b)


def divide(a: Array, b: Array) -> Array:
    return _no_negative_zero(a / b)


def power(a: Array, b: Array) -> Array:
    return set_null(_no_negative_zero(a**b), np.isnan(a) | np.isnan(b))


def negate(x: Array) -> Array:
    return 0.0 - x  # unlike -x, never a negative zero


def log(x: Array) -> Array:
    return zero_if_noise(np.log(x), 1.0)


def positive_part(x: Array) -> Array:
    return np.maximum(x, 0.0)


def growth(now: Array, base: Array) -> Array:
    moved = subtract(now, base)
    moved /= base
    return set_null(moved, base <= 0)


def share(part: Array, whole: Array) -> Array:
    """Divide two averages or totals that are never negative."""
    return set_null(part / whole, whole < _FADED)


def above(a: Array, b: Array) -> Array:
    apart = subtract(a, b)
    return alongside(apart > 0, apart)


def equal(a: Array, b: Array) -> Array:
    apart = subtract(a, b)
    return alongside(apart == 0, apart)


def both(a: Array, b: Array) -> Array:
    """Compute `a and b`, where false and null give false."""
    return set_null(least := np.fmin(a, b), (least == 1) & (a != b))


def either(a: Array, b: Array) -> Array:
    """Compute `a or b`, where true and null give true."""
    return set_null(most := np.fmax(a, b), (most == 0) & (a != b))


def opposite(x: Array) -> Array:
    return 1.0 - x


def defined(x: Array) -> Array:
    return 1.0 - np.isnan(x)


def choose(condition: Array, yes: Array, no: Array) -> Array:
    return set_null(np.where(condition == 1, yes, no), np.isnan(condition))


def as_number(condition: Array) -> Array:
    return condition


def alongside(x: Array | Mask, other: Array) -> Array:
    """Return `x`, with null wherever `other` is null."""
    return set_null(x.astype(np.float64), np.isnan(other))
