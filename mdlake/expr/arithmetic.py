"""Formulas on one bar's values, as Polars expressions. Values that differ only by rounding count as equal.

An undefined value is null. A formula that can give NaN or infinity passes its result through `finite`.
"""

import polars as pl
from polars import Expr

TOLERANCE = 1e-12
FADED = 1e-280  # an average this small is about to underflow


def finite(x: Expr) -> Expr:
    return pl.when(x.is_finite()).then(x)


def zero_if_noise(x: Expr, size: Expr) -> Expr:
    """Give zero where `x` is within the rounding error of numbers of this `size`."""
    return pl.when(x.abs() < size.abs() * TOLERANCE).then(0.0).otherwise(x)


def _unsigned_zero(x: Expr) -> Expr:
    return pl.when(x == 0).then(0.0).otherwise(x)


def add(a: Expr, b: Expr) -> Expr:
    return finite(zero_if_noise(a + b, a))


def subtract(a: Expr, b: Expr) -> Expr:
    return finite(zero_if_noise(a - b, a))


def multiply(a: Expr, b: Expr) -> Expr:
    return finite(_unsigned_zero(a * b))


def divide(a: Expr, b: Expr) -> Expr:
    return finite(_unsigned_zero(a / b))


def divide_by_constant(a: Expr, b: Expr | float) -> Expr:
    """Divide exactly. Polars would multiply by the reciprocal, so that 49 / 49 would be less than 1."""
    return divide(a, a * 0.0 + b)


def power(a: Expr, b: Expr) -> Expr:
    return finite(_unsigned_zero(a**b))


def negate(x: Expr) -> Expr:
    return _unsigned_zero(-x)


def absolute(x: Expr) -> Expr:
    return x.abs()


def sign(x: Expr) -> Expr:
    return x.sign()


def root(x: Expr) -> Expr:
    return finite(x.sqrt())


def log(x: Expr) -> Expr:
    return finite(zero_if_noise(x.log(), pl.lit(1.0)))


def exp(x: Expr) -> Expr:
    return finite(x.exp())


def greater(a: Expr, b: Expr) -> Expr:
    """Give the greater value, or null if either is null."""
    return alongside(pl.max_horizontal(a, b), a, b)


def lesser(a: Expr, b: Expr) -> Expr:
    return alongside(pl.min_horizontal(a, b), a, b)


def positive_part(x: Expr) -> Expr:
    return pl.when(x < 0).then(0.0).otherwise(x)


def growth(now: Expr, base: Expr) -> Expr:
    grown = (now - base) / base
    size = grown.abs()
    return pl.when(base > 0, size < float("inf")).then(pl.when(size < TOLERANCE).then(0.0).otherwise(grown))


def share(part: Expr, whole: Expr) -> Expr:
    """Divide two averages or totals that are never negative."""
    return pl.when(whole >= FADED).then(part / whole)


def above(a: Expr, b: Expr) -> Expr:
    return a - b > a.abs() * TOLERANCE


def equal(a: Expr, b: Expr) -> Expr:
    return (a - b).abs() <= a.abs() * TOLERANCE


def same(a: Expr, b: Expr) -> Expr:
    """Compare exactly, as for text."""
    return a == b


def both(a: Expr, b: Expr) -> Expr:
    return a & b


def either(a: Expr, b: Expr) -> Expr:
    return a | b


def opposite(x: Expr) -> Expr:
    return ~x


def defined(x: Expr) -> Expr:
    return x.is_not_null()


def first_defined(*values: Expr) -> Expr:
    return pl.coalesce(values)


def as_date(x: Expr) -> Expr:
    """Convert a number of days since 1970. It is null outside the years 1 to 9999."""
    days = x.cast(pl.Int32, strict=False)
    return pl.when(days.is_between(-719_162, 2_932_896)).then(days).cast(pl.Date)


def read_date(text: Expr) -> Expr:
    return text.str.to_date("%Y-%m-%d", strict=False)


def choose(condition: Expr, yes: Expr, no: Expr) -> Expr:
    return pl.when(condition).then(yes).when(~condition).then(no)


def as_number(x: Expr) -> Expr:
    """Convert a condition to 1 or 0, or a date to days since 1970."""
    return x.to_physical().cast(pl.Float64)


def alongside(x: Expr, *others: Expr) -> Expr:
    """Give `x`, with null wherever one of the `others` is null."""
    return pl.when(each.is_not_null() for each in others).then(x)
