"""Every function of the language, each defined once.

The Python signature is the language's: a `Term` is any expression and an `int` a number of bars. The
docstring is the reference's line, and the history that a call needs follows from the nodes that it builds.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import TypeVar

import polars as pl

from mdlake.research.language import arithmetic, terms, windows
from mdlake.research.language.graph import Node, node
from mdlake.research.language.smoothing import smooth
from mdlake.research.language.terms import COLUMNS, PRICE, Misuse, Term, in_own_prices

Build = TypeVar("Build", bound=Callable[..., Term])
_CLOSE = COLUMNS["close"]


@dataclass(frozen=True)
class Function:
    name: str
    build: Callable[..., Term]
    example: str
    signature: inspect.Signature

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.build) or ""

    @property
    def usage(self) -> str:
        def spell(parameter: inspect.Parameter) -> str:
            if parameter.kind is parameter.VAR_POSITIONAL:
                return "..."
            if parameter.default is parameter.empty:
                return parameter.name
            return f"{parameter.name}={'close' if parameter.default is _CLOSE else parameter.default}"

        return f"{self.name}({', '.join(map(spell, self.signature.parameters.values()))})"


FUNCTIONS: dict[str, Function] = {}


def _function(example: str) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        name = build.__name__.rstrip("_")
        FUNCTIONS[name] = Function(name, build, example, inspect.signature(build))
        return build

    return register


@_function("lag(close, 1)")
def lag(x: Term, n: int) -> Term:
    """The value n bars ago."""
    earlier = in_own_prices(windows.lag(x.adjusted, n), x.power)
    return terms.equal(earlier, terms.literal(1.0)) if x.condition else earlier


@_function("sma(close, 50)")
def sma(x: Term, n: int) -> Term:
    """The mean of the last n bars. Of a condition, the share of them on which it held."""
    signed = not x.condition and x not in COLUMNS.values()
    return in_own_prices(windows.mean(x.adjusted, n, signed), x.power)


@_function("ema(close, 20)")
def ema(x: Term, n: int) -> Term:
    """The exponential average with weight 2 / (n + 1), started from the mean of the first n values."""
    return in_own_prices(_ema(x.adjusted, n), x.power)


@_function("stddev(close, 20)")
def stddev(x: Term, n: int) -> Term:
    """The population standard deviation of the last n bars."""
    return in_own_prices(windows.deviation(x.adjusted, n), x.power)


@_function("highest(high, 252)")
def highest(x: Term, n: int) -> Term:
    """The greatest value of the last n bars, this one included."""
    return _extreme(x, windows.highest(x.adjusted, n))


@_function("lowest(low, 252)")
def lowest(x: Term, n: int) -> Term:
    """The least value of the last n bars, this one included."""
    return _extreme(x, windows.lowest(x.adjusted, n))


@_function("returns(20)")
def returns(n: int, x: Term = _CLOSE) -> Term:
    """The change over n bars as a fraction, dividends included. Null from a base at or below zero."""
    return Term(node(_growth, x.adjusted, windows.lag(x.adjusted, n)))


@_function("rsi(14)")
def rsi(n: int, x: Term = _CLOSE) -> Term:
    """Wilder's relative strength index, from 0 to 100. Null until the value has moved at all."""
    change = node(arithmetic.subtract, x.adjusted, windows.lag(x.adjusted, 1))
    gain, movement = node(pl.Expr.clip, change, 0.0), node(pl.Expr.abs, change)
    return Term(node(_percentage, _wilder(gain, n), _wilder(movement, n)))


@_function("atr(14)")
def atr(n: int) -> Term:
    """Wilder's average true range."""
    before = windows.lag(_CLOSE.adjusted, 1)
    top = node(arithmetic.greater, COLUMNS["high"].adjusted, before)
    bottom = node(arithmetic.lesser, COLUMNS["low"].adjusted, before)
    return in_own_prices(_wilder(node(arithmetic.subtract, top, bottom), n), PRICE)


@_function("macd()")
def macd(fast: int = 12, slow: int = 26, signal: int = 9) -> Term:
    """The fast exponential average of the close less the slow one. It starts when its signal does."""
    line = _macd_line(fast, slow)
    return in_own_prices(node(_alongside, line, _ema(line, signal)), PRICE)


@_function("macd_signal()")
def macd_signal(fast: int = 12, slow: int = 26, signal: int = 9) -> Term:
    """The exponential average of the MACD line."""
    return in_own_prices(_ema(_macd_line(fast, slow), signal), PRICE)


@_function("abs(close - open)")
def abs_(x: Term) -> Term:
    """The size of a number, without its sign."""
    return terms.alike(pl.Expr.abs)(x)


@_function("sign(close - open)")
def sign(x: Term) -> Term:
    """1 above zero, -1 below it, and otherwise 0."""
    return Term(node(pl.Expr.sign, x.number))


@_function("min(open, close)")
def min_(x: Term, y: Term, *more: Term) -> Term:
    """The least of several values on one bar. Null if any of them is."""
    return reduce(terms.alike(arithmetic.lesser), (x, y, *more))


@_function("max(open, close)")
def max_(x: Term, y: Term, *more: Term) -> Term:
    """The greatest of several values on one bar. Null if any of them is."""
    return reduce(terms.alike(arithmetic.greater), (x, y, *more))


@_function("log(close / open)")
def log(x: Term) -> Term:
    """The natural logarithm. Null at or below zero."""
    return terms.of_ratios(arithmetic.log, x)


@_function("exp(close / open - 1)")
def exp(x: Term) -> Term:
    """e to the power of x."""
    return terms.of_ratios(arithmetic.exp, x)


@_function("sqrt(high * low)")
def sqrt(x: Term) -> Term:
    """The square root. Null below zero."""
    return Term(node(arithmetic.sqrt, x.number), x.power and x.power.times(0.5))


@_function("defined(volume)")
def defined(x: Term) -> Term:
    """Whether x has a value. This is never null itself."""
    return Term(node(pl.Expr.is_not_null, x.node), condition=True)


def _ema(x: Node, n: int, skip: int = 0) -> Node:
    return smooth(x, n, 2 / (n + 1), skip)


def _wilder(x: Node, n: int) -> Node:
    return smooth(x, n, 1 / n)


def _macd_line(fast: int, slow: int) -> Node:
    if fast >= slow:
        raise Misuse(f"The fast length ({fast}) must be shorter than the slow one ({slow}).")
    # As in TA-Lib, both averages start on the same bar.
    close = _CLOSE.adjusted
    return node(arithmetic.subtract, _ema(close, fast, skip=slow - fast), _ema(close, slow))


def _extreme(x: Term, adjusted: Node) -> Term:
    """A new extreme is the bar's own value to the last digit, so that SQL's `=` finds it too."""
    restated = in_own_prices(adjusted, x.power)
    return Term(node(_own_if_reached, adjusted, x.adjusted, x.number, restated.node), x.power)


def _own_if_reached(extreme: pl.Expr, adjusted: pl.Expr, own: pl.Expr, restated: pl.Expr) -> pl.Expr:
    return pl.when(extreme == adjusted).then(own).otherwise(restated)


def _growth(now: pl.Expr, base: pl.Expr) -> pl.Expr:
    return pl.when(base > 0).then(arithmetic.divide(arithmetic.difference(now, base), base))


def _percentage(part: pl.Expr, whole: pl.Expr) -> pl.Expr:
    return arithmetic.divide(part, whole) * 100


def _alongside(x: pl.Expr, other: pl.Expr) -> pl.Expr:
    return pl.when(other.is_not_null()).then(x)
