"""Windows over the last n bars.

Many instruments lie end to end in one column. A window runs down all of it, and is then blanked where it
reached into the instrument before. Sums are built from blocks of 1, 2, 4, ... bars, never by adding to and
taking from a running total, so a result depends on the values inside its window and on nothing else.
"""

import polars as pl

from mdlake.research.language import arithmetic
from mdlake.research.language.graph import ROW, Formula, Node, node


def lag(x: Node, n: int) -> Node:
    return node(_after, node(pl.Expr.shift, x, n, lookback=n, inline=True), ROW, n).under(x.ceiling)


def total(x: Node, n: int, signed: bool) -> Node:
    """Only `signed` values can cancel, which takes a slower sum to get an exact zero."""
    return node(_after, node(arithmetic.finite, _sum(x, n, signed)), ROW, n - 1)


def mean(x: Node, n: int, signed: bool) -> Node:
    return node(_mean, _sum(x, n, signed), ROW, n).under(x.ceiling)


def aged_total(x: Node, n: int) -> Node:
    """The sum of each value times its age in bars."""
    return node(_after, node(arithmetic.finite, _aged(x, n)), ROW, n - 1)


def deviation(x: Node, n: int) -> Node:
    return node(_deviation, _products(x, x, n), _sum(x, n, False), ROW, n)


def covariance(x: Node, y: Node, n: int) -> Node:
    return node(_mean, _products(x, y, n), ROW, n)


def mean_distance(x: Node, centre: Node, n: int) -> Node:
    """It takes a pass for each of the n bars, since every window has its own centre."""
    return node(_mean_distance, node(_window, x, n, lookback=n - 1, inline=True), centre, n)


def highest(x: Node, n: int) -> Node:
    return _rolled(pl.Expr.rolling_max, x, n)


def lowest(x: Node, n: int) -> Node:
    return _rolled(pl.Expr.rolling_min, x, n)


def median(x: Node, n: int) -> Node:
    return _rolled(pl.Expr.rolling_median, x, n)


def age_of_highest(x: Node, n: int) -> Node:
    """Of equal values, the newest counts."""
    return node(_after, _top(x, n)[1], ROW, n - 1)


def _rolled(formula: Formula, x: Node, n: int) -> Node:
    return node(_after, node(formula, x, n, lookback=n - 1, inline=True), ROW, n - 1).under(x.ceiling)


def _halves(n: int) -> tuple[int, int]:
    """The lengths of a window's newer and older blocks."""
    newer = 1 << (n - 1).bit_length() - 1
    return newer, n - newer


def _earlier(x: Node, n: int) -> Node:
    return node(_shifted, x, n, lookback=n, inline=True)


def _sum(x: Node, n: int, signed: bool) -> Node:
    if n == 1:
        return x
    newer, older = _halves(n)
    first = _sum(x, newer, signed)
    second = first if older == newer else _sum(x, older, signed)
    return node(arithmetic.add if signed else pl.Expr.__add__, first, _earlier(second, newer))


def _zeros(x: Node) -> Node:
    return node(pl.Expr.__mul__, x, 0.0, inline=True)


def _aged(x: Node, n: int) -> Node:
    if n == 1:
        return _zeros(x)
    newer, older = _halves(n)
    first = _aged(x, newer)
    second = first if older == newer else _aged(x, older)
    return node(_merged_ages, first, _earlier(second, newer), _earlier(_sum(x, older, False), newer), newer)


def _merged_ages(aged_a: pl.Expr, aged_b: pl.Expr, sum_b: pl.Expr, a: int) -> pl.Expr:
    return aged_a + aged_b + sum_b * a


def _top(x: Node, n: int) -> tuple[Node, Node]:
    """The greatest value, and its age."""
    if n == 1:
        return x, _zeros(x)
    newer, older = _halves(n)
    top, age = first = _top(x, newer)
    old_top, old_age = (_earlier(each, newer) for each in (first if older == newer else _top(x, older)))
    old_wins = node(arithmetic.above, old_top, top)
    aged = node(pl.Expr.__add__, old_age, newer)
    return node(arithmetic.greater, top, old_top), node(arithmetic.choose, old_wins, aged, age)


def _products(x: Node, y: Node, n: int) -> Node:
    """The summed products of distances from the means, merged pairwise as by Chan, Golub and LeVeque."""
    if n == 1:
        return _zeros(x if x == y else node(pl.Expr.__mul__, x, y))
    newer, older = _halves(n)
    apart = [
        node(_apart, _sum(each, newer, False), _earlier(_sum(each, older, False), newer), newer / older)
        for each in (x, y)
    ]
    between = node(_between, *apart, older / (newer * n), inline=n > 2)
    if n == 2:
        return between
    first = _products(x, y, newer)
    second = first if older == newer else _products(x, y, older)
    return node(_merged_products, first, _earlier(second, newer), between)


def _apart(sum_a: pl.Expr, sum_b: pl.Expr, ratio: float) -> pl.Expr:
    return sum_a - (sum_b if ratio == 1 else sum_b * ratio)


def _between(apart_x: pl.Expr, apart_y: pl.Expr, weight: float) -> pl.Expr:
    return apart_x * apart_y * weight


def _merged_products(within_a: pl.Expr, within_b: pl.Expr, between: pl.Expr) -> pl.Expr:
    return within_a + within_b + between


def _window(x: pl.Expr, n: int) -> pl.Expr:
    return x


def _mean_distance(x: pl.Expr, centre: pl.Expr, n: int) -> pl.Expr:
    distances = [(x.shift(age) - centre).abs() for age in range(n)]
    return arithmetic.denoised(pl.sum_horizontal(distances, ignore_nulls=False) / n, centre)


def _shifted(x: pl.Expr, n: int) -> pl.Expr:
    return x.shift(n, fill_value=0.0)


def _after(x: pl.Expr, row: pl.Expr, n: int) -> pl.Expr:
    return pl.when(row >= n).then(x)


def _mean(total: pl.Expr, row: pl.Expr, n: int) -> pl.Expr:
    # Polars divides by a constant through its reciprocal, which is a last digit off; by a column, exactly.
    return pl.when(arithmetic.is_finite(total), row >= n - 1).then(total / (total * 0.0 + n))


def _deviation(squares: pl.Expr, total: pl.Expr, row: pl.Expr, n: int) -> pl.Expr:
    return pl.when(arithmetic.is_finite(squares), row >= n - 1).then(
        arithmetic.denoised((squares / n).sqrt(), total / n)
    )
