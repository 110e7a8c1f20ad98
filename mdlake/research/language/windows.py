"""Windows over the last n bars.

Many instruments lie end to end in one column. A window runs down all of it, and is then blanked where it
reached into the instrument before. Sums are built from blocks of 1, 2, 4, ... bars, never by adding to and
taking from a running total, so a result depends on the values inside its window and on nothing else.
"""

import polars as pl

from mdlake.research.language import arithmetic
from mdlake.research.language.graph import ROW, Node, node


def lag(x: Node, n: int) -> Node:
    return node(_after, node(pl.Expr.shift, x, n, lookback=n, inline=True), ROW, n)


def mean(x: Node, n: int, signed: bool) -> Node:
    """Only `signed` values can cancel, which takes a slower sum to get an exact zero."""
    return node(_mean, _sum(x, n, signed), ROW, n)


def deviation(x: Node, n: int) -> Node:
    return node(_deviation, _squares(x, n), _sum(x, n, False), ROW, n)


def highest(x: Node, n: int) -> Node:
    return node(_after, node(pl.Expr.rolling_max, x, n, lookback=n - 1, inline=True), ROW, n - 1)


def lowest(x: Node, n: int) -> Node:
    return node(_after, node(pl.Expr.rolling_min, x, n, lookback=n - 1, inline=True), ROW, n - 1)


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


def _squares(x: Node, n: int) -> Node:
    """The sum of squared distances from the mean, merged pairwise as by Chan, Golub and LeVeque."""
    if n == 1:
        return node(pl.Expr.__mul__, x, 0.0, inline=True)
    newer, older = _halves(n)
    first = _squares(x, newer)
    second = first if older == newer else _squares(x, older)
    sums = _sum(x, newer, False), _earlier(_sum(x, older, False), newer)
    within = (first, _earlier(second, newer)) if n > 2 else ()
    return node(_merged_squares if within else _between, *within, *sums, newer, older)


def _between(sum_a: pl.Expr, sum_b: pl.Expr, a: int, b: int) -> pl.Expr:
    apart = sum_a - (sum_b if a == b else sum_b * (a / b))
    return apart.pow(2) * (b / (a * (a + b)))


def _merged_squares(
    squares_a: pl.Expr, squares_b: pl.Expr, sum_a: pl.Expr, sum_b: pl.Expr, a: int, b: int
) -> pl.Expr:
    return squares_a + squares_b + _between(sum_a, sum_b, a, b)


def _shifted(x: pl.Expr, n: int) -> pl.Expr:
    return x.shift(n, fill_value=0.0)


def _after(x: pl.Expr, row: pl.Expr, n: int) -> pl.Expr:
    return pl.when(row >= n).then(x)


def _mean(total: pl.Expr, row: pl.Expr, n: int) -> pl.Expr:
    # Polars divides by a constant through its reciprocal, which is a last digit off; by a column, exactly.
    bars = (row + 1).clip(upper_bound=n)
    return pl.when(total.is_finite(), bars == n).then(total / bars)


def _deviation(squares: pl.Expr, total: pl.Expr, row: pl.Expr, n: int) -> pl.Expr:
    return pl.when(squares.is_finite(), row >= n - 1).then(
        arithmetic.denoised((squares / n).sqrt(), total / n)
    )
