"""Arithmetic on one bar's values."""

from functools import reduce

import numpy as np

from mdlake.expr import terms
from mdlake.expr.functions.registry import function
from mdlake.expr.graph import node
from mdlake.expr.kernels import arithmetic
from mdlake.expr.terms import Term


@function("abs(close - open)", shown=False)
def abs_(x: Term) -> Term:
    """The size of a number, without its sign."""
    return terms.alike(np.abs)(x)


@function("sign(close - open)", shown=False)
def sign(x: Term) -> Term:
    """1 above zero, -1 below it, and otherwise 0."""
    return Term(node(np.sign, x.number))


@function("min(open, close)", shown=False)
def min_(x: Term, y: Term, *more: Term) -> Term:
    """The least of several values on one bar. Null if any of them is."""
    return reduce(terms.alike(np.minimum), (x, y, *more))


@function("max(open, close)", shown=False)
def max_(x: Term, y: Term, *more: Term) -> Term:
    """The greatest of several values on one bar. Null if any of them is."""
    return reduce(terms.alike(np.maximum), (x, y, *more))


@function("log(close / open)", shown=False)
def log(x: Term) -> Term:
    """The natural logarithm. Null at or below zero."""
    return terms.of_ratios(arithmetic.log, x)


@function("exp(close / open - 1)", shown=False)
def exp(x: Term) -> Term:
    """e to the power of x."""
    return terms.of_ratios(np.exp, x)


@function("sqrt(high * low)", shown=False)
def sqrt(x: Term) -> Term:
    """The square root. Null below zero."""
    return Term(node(np.sqrt, x.number), x.power and x.power.times(0.5))


@function("defined(volume)", shown=False)
def defined(x: Term) -> Term:
    """Whether x has a value. This is never null itself."""
    return terms.condition(arithmetic.defined, x.node)
