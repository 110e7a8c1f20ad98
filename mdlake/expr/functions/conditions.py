"""Conditions over time."""

import polars as pl

from mdlake.expr import arithmetic, terms
from mdlake.expr.functions.averages import lag, sum_
from mdlake.expr.functions.registry import function
from mdlake.expr.graph import CONDITION, ExternalInput, external_node, node
from mdlake.expr.kernels.stateful import FIRST_BAR, running_sum
from mdlake.expr.terms import Term


@function("crosses_above(close, sma(close, 50))", shown=False)
def crosses_above(x: Term, y: Term) -> Term:
    """True if x is above y on this bar, but was not on the previous one."""
    ahead = terms.above(x, y)
    return terms.both(ahead, terms.opposite(lag(ahead, 1)))


@function("crosses_below(rsi(14), 70)", shown=False)
def crosses_below(x: Term, y: Term) -> Term:
    """True if x is below y on this bar, but was not on the previous one."""
    return crosses_above(y, x)


@function("count(close > open, 10)")
def count(condition: Term, n: int) -> Term:
    """The number of the last n bars on which the condition was true."""
    return sum_(Term(condition.as_condition), n)


@function("all(close > open, 3)")
def all_(condition: Term, n: int) -> Term:
    """True if the condition was true on all of the last n bars."""
    return terms.equal(count(condition, n), terms.literal(float(n)))


@function("any(gap() > 0.05, 10)")
def any_(condition: Term, n: int) -> Term:
    """True if the condition was true on at least one of the last n bars."""
    return terms.above(count(condition, n), terms.literal(0.0))


@function("streak(returns(1) > 0)")
def streak(condition: Term) -> Term:
    """The number of bars in a row, up to this one, on which the condition was true. A null ends a streak."""
    true_on = Term(condition.as_condition).adjusted
    return Term(node(arithmetic.alongside, running_sum(true_on, node(_broken, true_on, FIRST_BAR)), true_on))


@function("bars_since(close > 0)")
def bars_since(condition: Term) -> Term:
    """The number of bars since the condition was last true: 0 if it is now, and null if it never was."""
    true_on = Term(condition.as_condition).adjusted
    return Term(running_sum(node(_unless, true_on), true_on))


@function('in_universe("sp500")')
def in_universe(name: str) -> Term:
    """True if the instrument was a member of that universe on the bar's day."""
    return Term(external_node(ExternalInput("member", name, dtype=CONDITION)))


def _broken(true_on: pl.Expr, first: pl.Expr) -> pl.Expr:
    return pl.when(first).then(1.0).otherwise(_unless(true_on))


def _unless(true_on: pl.Expr) -> pl.Expr:
    return pl.when(true_on == 1).then(0.0).otherwise(1.0)
