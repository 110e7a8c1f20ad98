"""Values since the last bar on which a condition was true, and since the first bar."""

from mdlake.expr import arithmetic
from mdlake.expr.functions.averages import extreme
from mdlake.expr.functions.registry import function
from mdlake.expr.functions.volume import anchored_vwap
from mdlake.expr.graph import Node, node
from mdlake.expr.kernels.stateful import FIRST_BAR, held, running_highest, running_lowest, running_sum
from mdlake.expr.terms import HIGH, LOW, Term, in_own_prices


@function("value_when(close > 0, low)")
def value_when(condition: Term, x: Term) -> Term:
    """The value of x on the last bar on which the condition was true, including this one. Null until it has
    been true.
    """
    return x.like(held(x.adjusted, _anchor(condition)))


@function("highest_since(close > 0, high)")
def highest_since(condition: Term, x: Term = HIGH) -> Term:
    """The highest value from the last bar on which the condition was true to this one, including both."""
    return extreme(x, running_highest(x.adjusted, _anchor(condition)))


@function("lowest_since(close > 0, low)")
def lowest_since(condition: Term, x: Term = LOW) -> Term:
    """The lowest value from the last bar on which the condition was true to this one, including both."""
    return extreme(x, running_lowest(x.adjusted, _anchor(condition)))


@function("sum_since(close > 0, volume)")
def sum_since(condition: Term, x: Term) -> Term:
    """The sum from the last bar on which the condition was true to this one, including both. It is null on a
    bar that has no x, and goes on from the next one.
    """
    total = running_sum(x.adjusted, _anchor(condition))
    return in_own_prices(node(arithmetic.alongside, total, x.adjusted), x.power)


@function("vwap_since(close > 0)")
def vwap_since(condition: Term) -> Term:
    """The anchored VWAP: the typical price, weighted by volume, from the last bar on which the condition was
    true to this one. To anchor it on a day, write `vwap_since(date == "2024-03-01")`.
    """
    return anchored_vwap(_anchor(condition))


@function("all_time_high()")
def all_time_high(x: Term = HIGH) -> Term:
    """The highest value from the instrument's first stored bar to this one."""
    return extreme(x, running_highest(x.adjusted, FIRST_BAR))


@function("all_time_low()")
def all_time_low(x: Term = LOW) -> Term:
    """The lowest value from the instrument's first stored bar to this one."""
    return extreme(x, running_lowest(x.adjusted, FIRST_BAR))


def _anchor(condition: Term) -> Node:
    return Term(condition.as_condition).adjusted
