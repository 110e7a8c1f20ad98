"""Formulas on one bar's values. Undefined is null, and values that differ only by rounding are equal."""

import math

import polars as pl

TOLERANCE = 1e-12


def is_finite(x: pl.Expr) -> pl.Expr:
    return x.abs() < math.inf  # twice as quick as Polars' own test, and NaN is above infinity there


def finite(x: pl.Expr) -> pl.Expr:
    return pl.when(is_finite(x)).then(x)


def denoised(x: pl.Expr, size: pl.Expr) -> pl.Expr:
    """Zero where `x` is no more than the rounding in numbers of this `size`."""
    return pl.when(x.abs() <= size.abs() * TOLERANCE).then(0.0).otherwise(x)


def difference(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    """`a - b`, which may overflow."""
    return denoised(a - b, a)


def add(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    return finite(denoised(a + b, a))


def subtract(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    return finite(difference(a, b))


def multiply(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    return finite(a * b)


def divide(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    return finite(a / b)


def power(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    return finite(a.pow(b))


def negate(x: pl.Expr) -> pl.Expr:
    return 0.0 - x  # unlike -x, never a negative zero


def log(x: pl.Expr) -> pl.Expr:
    return finite(denoised(x.log(), pl.lit(1.0)))


def exp(x: pl.Expr) -> pl.Expr:
    return finite(x.exp())


def sqrt(x: pl.Expr) -> pl.Expr:
    return finite(x.sqrt())


def greater(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    return pl.when(a >= b).then(a).when(a < b).then(b)


def lesser(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    return pl.when(a <= b).then(a).when(a > b).then(b)


def above(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    return difference(a, b) > 0


def equal(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    return difference(a, b) == 0


def choose(condition: pl.Expr, yes: pl.Expr, no: pl.Expr) -> pl.Expr:
    return pl.when(condition).then(yes).when(~condition).then(no)


def as_number(x: pl.Expr) -> pl.Expr:
    return x.cast(pl.Float64)


def growth(now: pl.Expr, base: pl.Expr) -> pl.Expr:
    return pl.when(base > 0).then(divide(difference(now, base), base))


def alongside(x: pl.Expr, other: pl.Expr) -> pl.Expr:
    return pl.when(other.is_not_null()).then(x)
