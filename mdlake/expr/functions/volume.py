"""Indicators that use volume."""

import polars as pl

from mdlake.expr import arithmetic, terms
from mdlake.expr.fields import catalog_field
from mdlake.expr.functions.averages import TYPICAL, lag, sma, typical_price
from mdlake.expr.functions.momentum import change, percentage
from mdlake.expr.functions.registry import function
from mdlake.expr.graph import CONDITION, ExternalInput, Node, column, external_node, node
from mdlake.expr.kernels import windows
from mdlake.expr.kernels.stateful import FIRST_BAR, running_sum
from mdlake.expr.terms import CLOSE, PRICE, TRADED, VOLUME, Term, in_own_prices

_DOLLAR_VALUE = Term(external_node(ExternalInput("rate")))
_FLOW = node(arithmetic.multiply, TYPICAL, TRADED.adjusted)


@function("relative_volume(20)")
def relative_volume(n: int) -> Term:
    """The volume divided by the mean volume of the n bars before this one."""
    return terms.divide(TRADED, lag(sma(TRADED, n), 1))


@function("dollar_volume(20)")
def dollar_volume(n: int) -> Term:
    """The mean of close times volume over the last n bars, in the unit of the instrument's prices."""
    return sma(terms.multiply(CLOSE, TRADED), n)


@function("liquid()", shown=False, reads=("close", "close * sma(volume, 20)"))
def liquid(dollars: float = 1_000_000) -> Term:
    """True if the close times the mean volume of 20 bars is worth more than `dollars` US dollars, at the
    exchange rate of the time. A stock's price must also be over 5 US dollars, or over 1 unit of any other
    currency (such as 100 pence).
    """
    turnover = terms.multiply(terms.multiply(CLOSE, sma(TRADED, 20)), _DOLLAR_VALUE)
    priced = terms.above(CLOSE, catalog_field("price_floor"))
    return terms.both(priced, terms.above(turnover, terms.literal(float(dollars))))


@function("obv()")
def obv() -> Term:
    """On-balance volume: the first bar's volume, plus each up bar's volume, minus each down bar's."""
    signed = node(_signed, TRADED.adjusted, change(CLOSE, 1).adjusted, FIRST_BAR, delay=-1)
    return in_own_prices(node(arithmetic.alongside, running_sum(signed, FIRST_BAR), TRADED.node), VOLUME)


@function("mfi(14)")
def mfi(n: int) -> Term:
    """The money flow index: the percentage of the last n bars' turnover that came on bars whose typical price
    rose. Null if the window has a negative price.
    """
    direction = node(arithmetic.sign, change(typical_price(), 1).adjusted)
    sides = node(arithmetic.positive_part, direction), node(arithmetic.absolute, direction)
    flows = (windows.total(node(_turnover, _FLOW, side), n, signed=False) for side in sides)
    return Term(percentage(*flows))


@function("vwap(20)")
def vwap(n: int) -> Term:
    """The typical price of the last n bars, weighted by volume."""
    totals = (windows.total(each, n, signed=False) for each in (_FLOW, TRADED.adjusted))
    return in_own_prices(node(arithmetic.divide, *totals), PRICE)


@function("session_vwap()")
def session_vwap() -> Term:
    """The typical price of the day's bars so far, weighted by volume."""
    day = column("date")
    return anchored_vwap(node(_differs, day, windows.lag(day, 1), delay=-1, dtype=CONDITION))


def anchored_vwap(restart: Node) -> Term:
    priced = node(arithmetic.alongside, TRADED.adjusted, _FLOW)  # a bar with no typical price has no weight
    totals = running_sum(_FLOW, restart), running_sum(priced, restart)
    return in_own_prices(node(arithmetic.divide, *totals), PRICE)


def _signed(volume: pl.Expr, moved: pl.Expr, first: pl.Expr) -> pl.Expr:
    return pl.when(first).then(volume).otherwise(volume * moved.sign())


def _turnover(flow: pl.Expr, side: pl.Expr) -> pl.Expr:
    return pl.when(flow >= 0).then(flow * side)


def _differs(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    return a.ne_missing(b)
