"""Formulas on one bar's values. Values that differ only by rounding are equal.

None need guard against an infinity that NumPy makes: the engine turns it to null. One that Polars makes goes
unnoticed, and takes `finite`. None may change its arguments.
"""

import numpy as np

from mdlake.expr.graph import Array, Mask

TOLERANCE = 1e-12
_FADED = 1e-280  # an average that has shrunk so far is about to lose its digits


def set_null(fresh: Array, where: Mask) -> Array:
    """Makes values of `fresh`, which is nobody else's yet, null."""
    np.copyto(fresh, np.nan, where=where)
    return fresh


def zero_if_noise(fresh: Array, size: Array | float) -> Array:
    """Makes `fresh` zero where it is no more than the rounding in numbers of this `size`."""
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
    """Of two averages or totals that are never negative."""
    return set_null(part / whole, whole < _FADED)


def above(a: Array, b: Array) -> Array:
    apart = subtract(a, b)
    return alongside(apart > 0, apart)


def equal(a: Array, b: Array) -> Array:
    apart = subtract(a, b)
    return alongside(apart == 0, apart)


def both(a: Array, b: Array) -> Array:
    """False beats null."""
    return set_null(least := np.fmin(a, b), (least == 1) & (a != b))


def either(a: Array, b: Array) -> Array:
    """True beats null."""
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
    """`x`, but null where `other` is."""
    return set_null(x.astype(np.float64), np.isnan(other))
