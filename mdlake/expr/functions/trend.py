"""The direction of the price, and how steady it is."""

import polars as pl

from mdlake.expr import arithmetic, terms
from mdlake.expr.functions.averages import sum_, wilder
from mdlake.expr.functions.registry import function
from mdlake.expr.functions.volatility import atr, true_range
from mdlake.expr.graph import Node, node
from mdlake.expr.kernels import trailing, windows
from mdlake.expr.kernels.stateful import FIRST_BAR, directional_index
from mdlake.expr.terms import CLOSE, HIGH, LOW, PRICE, Term, TermError, in_own_prices


@function("slope(close, 20)")
def slope(x: Term, n: int) -> Term:
    """The slope of the least-squares line through the last n values, as the change per bar."""
    if n < 2:
        raise TermError("A slope needs at least 2 bars.")
    aged = in_own_prices(windows.aged_total(x.adjusted, n), x.power)
    return terms.scaled(terms.subtract(terms.scaled(sum_(x, n), (n - 1) / 2), aged), 12 / (n * (n * n - 1)))


@function("plus_di(14)")
def plus_di(n: int) -> Term:
    """Wilder's positive directional indicator, +DI."""
    return _indicator(_directions()[0], n)


@function("minus_di(14)")
def minus_di(n: int) -> Term:
    """Wilder's negative directional indicator, -DI."""
    return _indicator(_directions()[1], n)


@function("adx(14)")
def adx(n: int) -> Term:
    """Wilder's average directional index, from 0 to 100: the strength of a trend in either direction."""
    up, down = map(_from_zero, _directions())
    return Term(directional_index(up, down, n))


@function("aroon_up(25)")
def aroon_up(n: int) -> Term:
    """100 if this bar has the highest high of the last n + 1, falling to 0 as that high gets older."""
    return Term(node(_freshness, windows.age_of_highest(HIGH.adjusted, n + 1), n))


@function("aroon_down(25)")
def aroon_down(n: int) -> Term:
    """100 if this bar has the lowest low of the last n + 1, falling to 0 as that low gets older."""
    return Term(node(_freshness, windows.age_of_highest(node(arithmetic.negate, LOW.adjusted), n + 1), n))


@function("supertrend(10)")
def supertrend(n: int, width: float = 3) -> Term:
    """The SuperTrend line, which trails the middle of the bars by `width` average true ranges. The trend is
    up while the close is above it.
    """
    middle, reach = terms.scaled(terms.add(HIGH, LOW), 0.5), terms.scaled(atr(n), width)
    bands = terms.subtract(middle, reach).adjusted, terms.add(middle, reach).adjusted
    return in_own_prices(trailing.supertrend(*bands, CLOSE.adjusted), PRICE)


@function("sar()")
def sar(step: float = 0.02, most: float = 0.2) -> Term:
    """Wilder's parabolic stop and reverse. It speeds up by `step` at each new extreme, up to `most`. The
    trend is up while the close is above it.
    """
    if most > 1:
        raise TermError("The speeds of sar are fractions of 1 or less, as in `sar(0.02, 0.2)`.")
    return in_own_prices(trailing.parabolic_sar(HIGH.adjusted, LOW.adjusted, float(step), float(most)), PRICE)


def _directions() -> tuple[Node, Node]:
    high, low = HIGH.adjusted, LOW.adjusted
    return windows.directional_move(high, low, 1.0), windows.directional_move(low, high, -1.0)


def _from_zero(x: Node) -> Node:
    """Count the first bar, which has no move, as zero. TA-Lib does."""
    return node(_zero_at_first, x, FIRST_BAR, delay=-1)


def _smoothed(x: Node, n: int) -> Node:
    """Smooth as TA-Lib does, where the seed itself is null."""
    level = wilder(_from_zero(x), n)
    return node(arithmetic.alongside, level, windows.lag(level, 1))


def _indicator(direction: Node, n: int) -> Term:
    share = node(arithmetic.share, _smoothed(direction, n), _smoothed(true_range().adjusted, n))
    return terms.scaled(Term(share), 100)


def _zero_at_first(x: pl.Expr, first: pl.Expr) -> pl.Expr:
    return pl.when(first).then(0.0).otherwise(x)


def _freshness(age: pl.Expr, n: int) -> pl.Expr:
    return arithmetic.divide_by_constant((n - age) * 100, n)
