"""Moving averages and other statistics of the last n bars."""

import polars as pl

from mdlake.expr import arithmetic, terms
from mdlake.expr.functions.registry import function
from mdlake.expr.graph import Node, node
from mdlake.expr.kernels import trailing, windows
from mdlake.expr.kernels.stateful import smooth
from mdlake.expr.terms import CLOSE, HIGH, LOW, PRICE, Term, TermError, in_own_prices

_LONGEST_RANK = 2_520


@function("lag(close, 1)")
def lag(x: Term, n: int) -> Term:
    """The value n bars ago."""
    return x.like(windows.lag(x.adjusted, n))


@function("sma(close, 50)")
def sma(x: Term, n: int) -> Term:
    """The simple moving average of n bars. For a condition, the fraction of them on which it was true."""
    return in_own_prices(windows.mean(x.adjusted, n, x.signed), x.power)


@function("ema(close, 20)")
def ema(x: Term, n: int) -> Term:
    """The exponential moving average, with weight 2 / (n + 1). It starts from the mean of n values."""
    return in_own_prices(exponential(x.adjusted, n), x.power)


@function("rma(close, 14)")
def rma(x: Term, n: int) -> Term:
    """Wilder's moving average, which is exponential with weight 1 / n."""
    return in_own_prices(wilder(x.adjusted, n), x.power)


@function("wma(close, 20)")
def wma(x: Term, n: int) -> Term:
    """The weighted moving average. This bar has weight n, and the oldest has weight 1."""
    aged = in_own_prices(windows.aged_total(x.adjusted, n), x.power)
    return terms.scaled(terms.subtract(terms.scaled(sum_(x, n), n), aged), 2 / (n * (n + 1)))


@function("dema(close, 20)")
def dema(x: Term, n: int) -> Term:
    """The double exponential moving average."""
    once = ema(x, n)
    return terms.subtract(terms.scaled(once, 2), ema(once, n))


@function("tema(close, 20)")
def tema(x: Term, n: int) -> Term:
    """The triple exponential moving average."""
    once = ema(x, n)
    twice = ema(once, n)
    return terms.add(terms.scaled(terms.subtract(once, twice), 3), ema(twice, n))


@function("kama(close, 10)")
def kama(x: Term, n: int, fast: int = 2, slow: int = 30) -> Term:
    """Kaufman's adaptive moving average. It is as quick as an EMA of `fast` bars when the last n moves all
    went one way, and slows down as they cancel out.
    """
    now, before = x.adjusted, windows.lag(x.adjusted, 1)
    path = windows.total(node(_distance, now, before), n, signed=False)
    weight = node(_adaptive_weight, node(_distance, now, windows.lag(now, n)), path, fast, slow)
    return in_own_prices(trailing.adaptive_average(now, before, weight), x.power)


@function("median(volume, 20)")
def median(x: Term, n: int) -> Term:
    """The median of the last n bars."""
    return in_own_prices(windows.median(x.adjusted, n), x.power)


@function("sum(volume, 5)")
def sum_(x: Term, n: int) -> Term:
    """The sum of the last n bars."""
    return in_own_prices(windows.total(x.adjusted, n, x.signed), x.power)


@function("highest(high, 252)")
def highest(x: Term, n: int) -> Term:
    """The highest value of the last n bars, including this one."""
    return extreme(x, windows.highest(x.adjusted, n))


@function("lowest(low, 252)")
def lowest(x: Term, n: int) -> Term:
    """The lowest value of the last n bars, including this one."""
    return extreme(x, windows.lowest(x.adjusted, n))


@function("percent_rank(volume, 100)")
def percent_rank(x: Term, n: int) -> Term:
    """The percentage of the n values before this one that are below it, from 0 to 100. n can be at most
    2,520.
    """
    if n > _LONGEST_RANK:
        raise TermError(f"percent_rank takes at most {_LONGEST_RANK:,} bars, which are ten years of days.")
    return Term(windows.percent_below(x.adjusted, n))


@function("typical_price()")
def typical_price() -> Term:
    """The mean of the bar's high, low and close."""
    return in_own_prices(TYPICAL, PRICE)


def exponential(x: Node, n: int, skip: int = 0) -> Node:
    return smooth(x, n, 2 / (n + 1), skip)


def wilder(x: Node, n: int) -> Node:
    return smooth(x, n, 1 / n)


def extreme(x: Term, adjusted: Node) -> Term:
    """Return exactly the bar's own value at a new extreme, so that SQL's `=` matches it too."""
    restated = in_own_prices(adjusted, x.power)
    found = Term(node(_own_if_reached, adjusted, x.adjusted, x.number, restated.node), x.power)
    return terms.as_date(found) if x.date else found


def _own_if_reached(reached: pl.Expr, adjusted: pl.Expr, own: pl.Expr, restated: pl.Expr) -> pl.Expr:
    return pl.when(reached == adjusted).then(own).otherwise(restated)


def _distance(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    return arithmetic.subtract(a, b).abs()


def _adaptive_weight(progress: pl.Expr, path: pl.Expr, fast: int, slow: int) -> pl.Expr:
    efficiency = pl.when(path <= progress).then(1.0).otherwise(progress / path)
    return (efficiency * (2 / (fast + 1) - 2 / (slow + 1)) + 2 / (slow + 1)) ** 2


def _typical(high: pl.Expr, low: pl.Expr, close: pl.Expr) -> pl.Expr:
    return arithmetic.divide_by_constant(high + low + close, 3)


TYPICAL = node(_typical, HIGH.adjusted, LOW.adjusted, CLOSE.adjusted)
