"""Arithmetic on one bar's values."""

from dataclasses import replace
from functools import reduce

from mdlake.expr import arithmetic, terms
from mdlake.expr.functions.registry import function
from mdlake.expr.graph import node
from mdlake.expr.terms import Term, TermError


@function("abs(close - open)", shown=False)
def abs_(x: Term) -> Term:
    """The absolute value."""
    return terms.alike(arithmetic.absolute)(x)


@function("sign(close - open)", shown=False)
def sign(x: Term) -> Term:
    """1 if x is positive, -1 if it is negative, and 0 if it is zero."""
    return Term(node(arithmetic.sign, x.number))


@function("min(open, close)", shown=False)
def min_(x: Term, y: Term, *more: Term) -> Term:
    """The smallest of several values on the same bar. Null if any of them is null."""
    return reduce(terms.picking(arithmetic.lesser), (x, y, *more))


@function("max(open, close)", shown=False)
def max_(x: Term, y: Term, *more: Term) -> Term:
    """The largest of several values on the same bar. Null if any of them is null."""
    return reduce(terms.picking(arithmetic.greater), (x, y, *more))


@function("log(close / open)", shown=False)
def log(x: Term) -> Term:
    """The natural logarithm. Null if x is zero or negative."""
    return terms.of_ratios(arithmetic.log, x)


@function("exp(close / open - 1)", shown=False)
def exp(x: Term) -> Term:
    """e to the power of x."""
    return terms.of_ratios(arithmetic.exp, x)


@function("sqrt(high * low)", shown=False)
def sqrt(x: Term) -> Term:
    """The square root. Null if x is negative."""
    return Term(node(arithmetic.root, x.number), x.power and x.power.times(0.5))


@function("defined(volume)", shown=False)
def defined(x: Term) -> Term:
    """True if x has a value, and false if it is null."""
    return terms.condition(arithmetic.defined, x.node)


@function("coalesce(volume, 0)", shown=False)
def coalesce(x: Term, y: Term, *more: Term) -> Term:
    """The first of several values that is not null."""
    values = x, y, *more
    if any(each.dtype != x.dtype for each in values):
        raise TermError("The values of coalesce must all be numbers, or all conditions, text or dates.")
    first = node(arithmetic.first_defined, *(each.node for each in values), dtype=x.dtype)
    return Term(replace(first, warmup=min(each.node.warmup for each in values)), terms.shared_power(*values))
