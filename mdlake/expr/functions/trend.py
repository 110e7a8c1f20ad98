"""The direction of the price, and how steady it is."""

import numpy as np

from mdlake.expr import terms
from mdlake.expr.functions.averages import sum_, wilder
from mdlake.expr.functions.momentum import change, percentage
from mdlake.expr.functions.registry import function
from mdlake.expr.functions.volatility import true_range
from mdlake.expr.graph import Array, Node, node
from mdlake.expr.kernels import arithmetic, windows
from mdlake.expr.kernels.stateful import FIRST_BAR
from mdlake.expr.terms import HIGH, LOW, Term, TermError, in_own_prices


@function("slope(close, 20)")
def slope(x: Term, n: int) -> Term:
    """The change for each bar of the least-squares line through the last n."""
    if n < 2:
        raise TermError("A slope needs at least 2 bars.")
    aged = in_own_prices(windows.aged_total(x.adjusted, n), x.power)
    return terms.scaled(terms.subtract(terms.scaled(sum_(x, n), (n - 1) / 2), aged), 12 / (n * (n * n - 1)))


@function("plus_di(14)")
def plus_di(n: int) -> Term:
    """Wilder's upward directional indicator."""
    return _indicator(_directions()[0], n)


@function("minus_di(14)")
def minus_di(n: int) -> Term:
    """Wilder's downward directional indicator."""
    return _indicator(_directions()[1], n)


@function("adx(14)")
def adx(n: int) -> Term:
    """Wilder's average directional index: the strength of a trend either way, from 0 to 100."""
    up, down = (_smoothed(each, n) for each in _directions())
    lead = node(np.abs, node(arithmetic.subtract, up, down))
    return Term(wilder(percentage(lead, node(arithmetic.add, up, down)), n))


@function("aroon_up(25)")
def aroon_up(n: int) -> Term:
    """100 on a high that is the highest of this bar and the n before, falling to 0 as it ages."""
    return Term(node(_freshness, windows.age_of_highest(HIGH.adjusted, n + 1), n))


@function("aroon_down(25)")
def aroon_down(n: int) -> Term:
    """100 on a low that is the lowest of this bar and the n before, falling to 0 as it ages."""
    return Term(node(_freshness, windows.age_of_highest(node(arithmetic.negate, LOW.adjusted), n + 1), n))


def _directions() -> tuple[Node, Node]:
    rise, fall = change(HIGH, 1).adjusted, node(arithmetic.negate, change(LOW, 1).adjusted)
    up, down = (
        node(_dominant, *pair, HIGH.adjusted).bounded_by(rise.ceiling)
        for pair in ((rise, fall), (fall, rise))
    )
    return up, down


def _dominant(move: Array, other: Array, price: Array) -> Array:
    # The rounding in a move is that of the prices, and equal moves count for neither side.
    lead = arithmetic.zero_if_noise(move - other, price)
    return arithmetic.alongside(arithmetic.positive_part(move) * (lead > 0), lead)


def _smoothed(x: Node, n: int) -> Node:
    """As in TA-Lib, the seed takes the first bar as a zero, and is not shown itself."""
    level = wilder(node(_zero_at_first, x, FIRST_BAR, delay=-1).bounded_by(x.ceiling), n)
    return node(arithmetic.alongside, level, windows.lag(level, 1))


def _indicator(direction: Node, n: int) -> Term:
    share = node(arithmetic.share, _smoothed(direction, n), _smoothed(true_range().adjusted, n))
    return terms.scaled(Term(share), 100)


def _zero_at_first(x: Array, first: Array) -> Array:
    return np.where(first == 1, 0.0, x)


def _freshness(age: Array, n: int) -> Array:
    return (n - age) * 100 / n
