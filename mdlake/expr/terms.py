"""Terms, which are the typed values of the language, and the operators that combine them.

Every term is in the prices of its own day. It also records its `Power`, which says how a split or a dividend
scales it. A window function uses that to run on adjusted values (`Term.adjusted`) and to convert its result
back to the day's prices (`in_own_prices`).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from mdlake.expr.graph import (
    CONDITION,
    PEAK_PRICE,
    PEAK_VOLUME,
    TEXT,
    Array,
    Ceiling,
    Formula,
    Node,
    column,
    constant,
    constant_value,
    node,
    text_constant,
    walk,
)
from mdlake.expr.kernels import arithmetic
from mdlake.model.schemas import PRICES


class Power(NamedTuple):
    """The units of a term, as exponents: `close` is (1, 0), `close * volume` is (1, 1) and a ratio (0, 0)."""

    price: float
    volume: float

    def times(self, factor: float) -> "Power":
        return Power(self.price * factor + 0.0, self.volume * factor + 0.0)


PLAIN, PRICE, VOLUME = Power(0.0, 0.0), Power(1.0, 0.0), Power(0.0, 1.0)
_FORWARD, _FORWARD_SPLIT = column("forward"), column("forward_split")


class TermError(Exception):
    """A term was used wrongly. The compiler points the error at `culprit`, if that is given."""

    def __init__(self, message: str, culprit: "Term | None" = None) -> None:
        super().__init__(message)
        self.culprit = culprit


@dataclass(frozen=True)
class Term:
    node: Node
    power: Power | None = PLAIN  # None if it cannot be adjusted, like log(close) or close - 1

    @property
    def dtype(self) -> pl.DataType:
        return self.node.dtype

    @property
    def condition(self) -> bool:
        return self.dtype == CONDITION

    @property
    def text(self) -> bool:
        return self.dtype == TEXT

    @property
    def number(self) -> Node:
        """Return the node as a number. A condition counts as 1 or 0."""
        if self.text:
            raise TermError('This is text, which can only be compared, as in `sector == "Energy"`.', self)
        return node(arithmetic.as_number, self.node).bounded_by(Ceiling(1)) if self.condition else self.node

    @property
    def as_condition(self) -> Node:
        if not self.condition:
            kind, example = ("text", 'sector == "Energy"') if self.text else ("a number", "close > 5")
            raise TermError(
                f"This is {kind} where a condition is needed. Compare it, as in `{example}`.", self
            )
        return self.node

    @property
    def adjusted(self) -> Node:
        """Return the node adjusted for splits and dividends, so that it can go inside a window."""
        if self.node.ranked:
            raise TermError(
                "A comparison with other instruments is only made on the day scanned, so it cannot go "
                "inside a window. Put the window inside it, as in `rank(lag(returns(20), 1))`.",
                self,
            )
        if self.power is None and any(each.external and each.external.inner for each in walk([self.node])):
            raise TermError(
                "This cannot be adjusted for splits and dividends. If it uses another instrument's prices, "
                'put the window inside, as in `of("VIX", sma(close, 10))`, or use a ratio.',
                self,
            )
        if self.power is None:
            raise TermError(
                "This cannot be adjusted for splits and dividends, so it cannot go inside a window. Use a "
                "ratio, as in `log(close / lag(close, 1))`, or move the rest outside the window, as in "
                "`sma(close, 20) - 1`.",
                self,
            )
        if self.node.formula is _restated and self.node.parameters == self.power.times(-1):
            return self.node.inputs[0]
        restated = _restate(self.number, self.power)
        if self.node.is_column:
            return restated.bounded_by(Ceiling(1, PEAK_PRICE if self.power == PRICE else PEAK_VOLUME))
        return restated

    @property
    def signed(self) -> bool:
        """Tell whether its values may be both positive and negative, and so cancel in a sum."""
        return not self.condition and not self.node.is_column

    def like(self, adjusted: Node) -> "Term":
        """Convert one of this term's `adjusted` values, such as a lagged one, back to its type and prices."""
        picked = in_own_prices(adjusted, self.power)
        return equal(picked, literal(1.0)) if self.condition else picked


COLUMNS = {name: Term(column(name), PRICE) for name in PRICES} | {"volume": Term(column("volume"), VOLUME)}
OPEN, HIGH, LOW, CLOSE, TRADED = COLUMNS.values()


def literal(value: float | str) -> Term:
    return Term(text_constant(value) if isinstance(value, str) else constant(value))


def condition(formula: Formula, *inputs: Node) -> Term:
    return Term(node(formula, *inputs, dtype=CONDITION))


def in_own_prices(adjusted: Node, power: Power | None) -> Term:
    """Convert an adjusted value back to the prices of its own day."""
    assert power is not None  # `Term.adjusted` has already rejected such a term
    return Term(_restate(adjusted, power.times(-1)), power)


def _restate(x: Node, power: Power) -> Node:
    return x if power == PLAIN else node(_restated, x, _FORWARD, _FORWARD_SPLIT, *power)


def _restated(x: Array, forward: Array, forward_split: Array, price: float, volume: float) -> Array:
    for factor, exponent in ((forward, price), (forward_split, -volume)):
        if exponent:
            scale = factor if abs(exponent) == 1 else factor ** abs(exponent)
            x = x * scale if exponent > 0 else x / scale
    return x


def shared_power(*terms: Term) -> Power | None:
    """Return the power that all the terms have, or None if they differ. Zero matches any power."""
    powers = {term.power for term in terms if constant_value(term.node) != 0} or {PLAIN}
    return powers.pop() if len(powers) == 1 else None


def alike(formula: Formula) -> Callable[..., Term]:
    """Build an operation whose result has the same units as its operands, such as addition."""
    return lambda *terms: Term(node(formula, *(term.number for term in terms)), shared_power(*terms))


def of_ratios(formula: Formula, *terms: Term) -> Term:
    """Apply a formula such as `log`, whose result can be adjusted only if its operands have no units."""
    plain = all(term.power == PLAIN for term in terms)
    return Term(node(formula, *(term.number for term in terms)), PLAIN if plain else None)


add, subtract = alike(arithmetic.add), alike(arithmetic.subtract)


def multiply(a: Term, b: Term) -> Term:
    return Term(node(arithmetic.multiply, a.number, b.number), _combined(a.power, b.power, 1))


def divide(a: Term, b: Term) -> Term:
    return Term(node(arithmetic.divide, a.number, b.number), _combined(a.power, b.power, -1))


def scaled(x: Term, factor: float) -> Term:
    return multiply(x, literal(float(factor)))


def _combined(a: Power | None, b: Power | None, sign: int) -> Power | None:
    return a and b and Power(a.price + sign * b.price, a.volume + sign * b.volume)


def exponentiate(base: Term, exponent: Term) -> Term:
    if (fixed := constant_value(exponent.node)) is None:
        return of_ratios(arithmetic.power, base, exponent)
    return Term(node(arithmetic.power, base.number, exponent.number), base.power and base.power.times(fixed))


def negate(x: Term) -> Term:
    fixed = constant_value(x.node)
    return alike(arithmetic.negate)(x) if fixed is None else literal(0.0 - fixed)


def above(a: Term, b: Term) -> Term:
    for side in (a, b):
        if side.condition:
            raise TermError(
                "This is a condition, but only numbers can be compared with `<` or `>`. Join conditions "
                "with `and`.",
                side,
            )
    return condition(arithmetic.above, a.number, b.number)


def equal(a: Term, b: Term) -> Term:
    if a.text and b.text:
        return condition(arithmetic.equal, a.node, b.node)
    return condition(arithmetic.equal, a.number, b.number)


def both(a: Term, b: Term) -> Term:
    return condition(arithmetic.both, a.as_condition, b.as_condition)


def either(a: Term, b: Term) -> Term:
    return condition(arithmetic.either, a.as_condition, b.as_condition)


def opposite(x: Term) -> Term:
    return condition(arithmetic.opposite, x.as_condition)


def choose(yes: Term, test: Term, no: Term) -> Term:
    if yes.dtype != no.dtype:
        raise TermError("The values before `if` and after `else` must both be numbers, conditions or text.")
    chosen = node(arithmetic.choose, test.as_condition, yes.node, no.node, dtype=yes.dtype)
    return Term(chosen, shared_power(yes, no))
