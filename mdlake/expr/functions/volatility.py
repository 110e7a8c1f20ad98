"""Measures of volatility, and channels around the price."""

from mdlake.expr import arithmetic, terms
from mdlake.expr.functions.averages import ema, highest, lag, lowest, rma, sma
from mdlake.expr.functions.registry import function
from mdlake.expr.graph import node
from mdlake.expr.kernels import windows
from mdlake.expr.terms import CLOSE, HIGH, LOW, PRICE, Term, in_own_prices


@function("stddev(close, 20)")
def stddev(x: Term, n: int) -> Term:
    """The population standard deviation of the last n bars."""
    return in_own_prices(windows.deviation(x.adjusted, n), x.power)


@function("zscore(close, 20)")
def zscore(x: Term, n: int) -> Term:
    """How many standard deviations the value lies above its mean of the last n bars."""
    return terms.divide(terms.subtract(x, sma(x, n)), stddev(x, n))


@function("volatility(20)")
def volatility(n: int, bars_a_year: float = 252) -> Term:
    """The annualized standard deviation of the last n log returns, as a fraction. For daily crypto bars, set
    `bars_a_year` to 365.
    """
    moves = terms.of_ratios(arithmetic.log, terms.divide(CLOSE, lag(CLOSE, 1)))
    return terms.scaled(stddev(moves, n), bars_a_year**0.5)


@function("true_range()")
def true_range() -> Term:
    """The bar's range from low to high, extended to include the previous close."""
    return in_own_prices(windows.true_range(HIGH.adjusted, LOW.adjusted, CLOSE.adjusted), PRICE)


@function("atr(14)")
def atr(n: int) -> Term:
    """Wilder's average true range."""
    return rma(true_range(), n)


@function("natr(14)")
def natr(n: int) -> Term:
    """The average true range as a percentage of the close."""
    return terms.scaled(terms.divide(atr(n), CLOSE), 100)


@function("adr_percent(20)")
def adr_percent(n: int) -> Term:
    """The average daily range: the mean percentage by which the high was above the low."""
    return terms.scaled(sma(Term(node(arithmetic.growth, HIGH.node, LOW.node)), n), 100)


@function("drawdown(252)")
def drawdown(n: int, x: Term = CLOSE) -> Term:
    """The decline from the highest value of the last n bars, as a fraction. It is zero or negative."""
    return Term(node(arithmetic.growth, x.adjusted, windows.highest(x.adjusted, n)))


@function("bb_upper(20)")
def bb_upper(n: int, width: float = 2) -> Term:
    """The upper Bollinger band: the mean close plus `width` standard deviations."""
    return terms.add(sma(CLOSE, n), terms.scaled(stddev(CLOSE, n), width))


@function("bb_lower(20)")
def bb_lower(n: int, width: float = 2) -> Term:
    """The lower Bollinger band: the mean close minus `width` standard deviations."""
    return terms.subtract(sma(CLOSE, n), terms.scaled(stddev(CLOSE, n), width))


@function("bb_percent(20)")
def bb_percent(n: int, width: float = 2) -> Term:
    """Bollinger %B: the close's position between the bands, from 0 at the lower to 1 at the upper."""
    return terms.divide(terms.subtract(CLOSE, bb_lower(n, width)), terms.scaled(stddev(CLOSE, n), 2 * width))


@function("bb_width(20)")
def bb_width(n: int, width: float = 2) -> Term:
    """The distance between the Bollinger bands, as a fraction of the middle band."""
    return terms.divide(terms.scaled(stddev(CLOSE, n), 2 * width), sma(CLOSE, n))


@function("donchian_upper(20)")
def donchian_upper(n: int) -> Term:
    """The highest high of the last n bars, including this one. To find a breakout, write
    `close > lag(donchian_upper(20), 1)`.
    """
    return highest(HIGH, n)


@function("donchian_lower(20)")
def donchian_lower(n: int) -> Term:
    """The lowest low of the last n bars, including this one."""
    return lowest(LOW, n)


@function("keltner_upper(20)")
def keltner_upper(n: int, width: float = 2, atr_bars: int = 10) -> Term:
    """The upper Keltner channel: the EMA of the close plus `width` average true ranges."""
    return terms.add(ema(CLOSE, n), terms.scaled(atr(atr_bars), width))


@function("keltner_lower(20)")
def keltner_lower(n: int, width: float = 2, atr_bars: int = 10) -> Term:
    """The lower Keltner channel: the EMA of the close minus `width` average true ranges."""
    return terms.subtract(ema(CLOSE, n), terms.scaled(atr(atr_bars), width))
