"""How far and how fast the price has moved."""

import polars as pl

from mdlake.expr import arithmetic, terms
from mdlake.expr.functions.averages import (
    TYPICAL,
    exponential,
    highest,
    lag,
    lowest,
    percent_rank,
    sma,
)
from mdlake.expr.functions.conditions import streak
from mdlake.expr.functions.numbers import coalesce
from mdlake.expr.functions.registry import function
from mdlake.expr.graph import Node, node
from mdlake.expr.kernels import windows
from mdlake.expr.kernels.stateful import share_of_gains, spread_of_averages
from mdlake.expr.terms import CLOSE, HIGH, LOW, OPEN, PRICE, Term, TermError, in_own_prices

_LONGEST_CCI = 500


@function("returns(20)")
def returns(n: int, x: Term = CLOSE) -> Term:
    """The return over n bars as a fraction, including dividends. Null if the earlier value is zero or
    negative.
    """
    return Term(windows.growth(x.adjusted, n))


@function("change(close, 10)")
def change(x: Term, n: int) -> Term:
    """The value minus the value n bars ago."""
    return in_own_prices(windows.change(x.adjusted, n), x.power)


@function("gap()")
def gap() -> Term:
    """The return from the previous close to this open, as a fraction. Splits and dividends do not count as
    gaps.
    """
    return Term(node(arithmetic.growth, OPEN.adjusted, lag(CLOSE, 1).adjusted))


@function("rsi(14)")
def rsi(n: int, x: Term = CLOSE) -> Term:
    """Wilder's relative strength index, from 0 to 100. Null until the value first changes."""
    return Term(share_of_gains(change(x, 1).adjusted, n))


@function("connors_rsi()")
def connors_rsi(n: int = 3, streak_bars: int = 2, rank_bars: int = 100) -> Term:
    """Connors' RSI: the mean of `rsi(n)`, the RSI of the streak of up or down closes, and the `percent_rank`
    of the last return.
    """
    # The first bar has no change, and counts as a streak of zero.
    moved, zero = coalesce(change(CLOSE, 1), terms.literal(0.0)), terms.literal(0.0)
    run = terms.subtract(streak(terms.above(moved, zero)), streak(terms.above(zero, moved)))
    parts = terms.add(terms.add(rsi(n), rsi(streak_bars, run)), percent_rank(returns(1), rank_bars))
    return terms.divide(parts, terms.literal(3.0))


@function("macd()")
def macd(fast: int = 12, slow: int = 26, signal: int = 9) -> Term:
    """The MACD line: the fast EMA of the close minus the slow one. Null until its signal line has a value."""
    line = _macd_line(fast, slow)
    return in_own_prices(node(arithmetic.alongside, line, exponential(line, signal)), PRICE)


@function("macd_signal()")
def macd_signal(fast: int = 12, slow: int = 26, signal: int = 9) -> Term:
    """The MACD signal line: the EMA of the MACD line."""
    return in_own_prices(exponential(_macd_line(fast, slow), signal), PRICE)


@function("macd_hist()")
def macd_hist(fast: int = 12, slow: int = 26, signal: int = 9) -> Term:
    """The MACD histogram: the MACD line minus its signal line."""
    return terms.subtract(macd(fast, slow, signal), macd_signal(fast, slow, signal))


@function("stoch_k(14)")
def stoch_k(n: int, smoothing: int = 3) -> Term:
    """The stochastic %K: the close's position in the range of the last n bars, from 0 to 100, averaged over
    `smoothing` bars. Use a smoothing of 1 for the fast %K.
    """
    bottom = lowest(LOW, n)
    span = terms.subtract(highest(HIGH, n), bottom)
    # This is not capped at 100, since a future's settlement or a currency's fixing may lie outside the range.
    return sma(terms.scaled(terms.divide(terms.subtract(CLOSE, bottom), span), 100), smoothing)


@function("stoch_d(14)")
def stoch_d(n: int, smoothing: int = 3, signal: int = 3) -> Term:
    """The stochastic %D: the mean of %K over `signal` bars."""
    return sma(stoch_k(n, smoothing), signal)


@function("williams_r(14)")
def williams_r(n: int) -> Term:
    """Williams %R: the close's position in the range of the last n bars, from -100 to 0."""
    return terms.subtract(stoch_k(n, 1), terms.literal(100.0))


@function("cci(20)")
def cci(n: int) -> Term:
    """The commodity channel index of the typical price. n can be at most 500."""
    if n > _LONGEST_CCI:
        raise TermError(f"cci takes at most {_LONGEST_CCI} bars. For a longer window, use zscore.")
    centre = windows.mean(TYPICAL, n, signed=False)
    spread = terms.scaled(Term(windows.mean_distance(TYPICAL, n)), 0.015)
    return terms.divide(Term(node(arithmetic.subtract, TYPICAL, centre)), spread)


def percentage(part: Node, whole: Node) -> Node:
    """Express `part` as a percentage of `whole`, which must be at least as large."""
    return node(_percentage, part, whole)


def _percentage(part: pl.Expr, whole: pl.Expr) -> pl.Expr:
    return arithmetic.share(part, whole).clip(None, 1.0) * 100


def _macd_line(fast: int, slow: int) -> Node:
    if fast >= slow:
        raise TermError(f"The fast length ({fast}) must be shorter than the slow one ({slow}).")
    return spread_of_averages(CLOSE.adjusted, fast, slow)
