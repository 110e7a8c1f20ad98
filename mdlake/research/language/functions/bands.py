"""Channels around the price."""

from mdlake.research.language import terms
from mdlake.research.language.functions.averages import ema, highest, lowest, sma
from mdlake.research.language.functions.registry import function
from mdlake.research.language.functions.volatility import atr, stddev
from mdlake.research.language.terms import CLOSE, HIGH, LOW, Term


@function("bb_upper(20)")
def bb_upper(n: int, width: float = 2) -> Term:
    """The upper Bollinger band: the mean close plus so many standard deviations."""
    return terms.add(sma(CLOSE, n), terms.scaled(stddev(CLOSE, n), width))


@function("bb_lower(20)")
def bb_lower(n: int, width: float = 2) -> Term:
    """The lower Bollinger band."""
    return terms.subtract(sma(CLOSE, n), terms.scaled(stddev(CLOSE, n), width))


@function("bb_percent(20)")
def bb_percent(n: int, width: float = 2) -> Term:
    """Where the close lies, from 0 on the lower Bollinger band to 1 on the upper."""
    return terms.divide(terms.subtract(CLOSE, bb_lower(n, width)), terms.scaled(stddev(CLOSE, n), 2 * width))


@function("bb_width(20)")
def bb_width(n: int, width: float = 2) -> Term:
    """The distance between the Bollinger bands, as a fraction of their middle."""
    return terms.divide(terms.scaled(stddev(CLOSE, n), 2 * width), sma(CLOSE, n))


@function("donchian_upper(20)")
def donchian_upper(n: int) -> Term:
    """The highest high of n bars, this one included. A breakout is a close above its lag."""
    return highest(HIGH, n)


@function("donchian_lower(20)")
def donchian_lower(n: int) -> Term:
    """The lowest low of n bars, this one included."""
    return lowest(LOW, n)


@function("keltner_upper(20)")
def keltner_upper(n: int, width: float = 2, atr_bars: int = 10) -> Term:
    """The exponential average of the close plus so many average true ranges."""
    return terms.add(ema(CLOSE, n), terms.scaled(atr(atr_bars), width))


@function("keltner_lower(20)")
def keltner_lower(n: int, width: float = 2, atr_bars: int = 10) -> Term:
    """The exponential average of the close less so many average true ranges."""
    return terms.subtract(ema(CLOSE, n), terms.scaled(atr(atr_bars), width))
