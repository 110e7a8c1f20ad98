"""Terms, which are the typed values of the language, and the operators that combine them.

Every term is in the prices of its own day. It also records its `Power`, which says how a split or a dividend
scales it. A window function uses that to run on adjusted values (`Term.adjusted`) and to convert its result
back to the day's prices (`in_own_prices`).
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import Any

import polars as pl

from mdlake.expr import arithmetic
from mdlake.expr.graph import (
    CONDITION,
    DATE,
    TEXT,
    Formula,
    Node,
    column,
    constant,
    constant_value,
    node,
    text_constant,
    through_time,
)
from mdlake.model.schemas import PRICES

_FORWARD, _FORWARD_SPLIT = column("forward"), column("forward_split")
_EPOCH = date(1970, 1, 1)
_COMPARISONS = {TEXT: ("text", 'sector == "Energy"'), DATE: ("a date", 'date >= "2024-03-01"')}
_HUGE = 1e300  # a larger adjusted value could overflow when it is converted back


@dataclass(frozen=True)
class Power:
    """The units of a term: the factors that adjust it, each with its exponent.

    `close` is adjusted by its forward factor, `close / benchmark(close)` by that divided by the benchmark's,
    and a ratio of one instrument's prices by nothing.
    """

    factors: tuple[tuple[Node, float], ...] = ()

    @staticmethod
    def of(*factors: tuple[Node, float]) -> "Power":
        """Add up the exponents of each factor, and put the factors in a fixed order."""
        totals: dict[Node, float] = {}
        for factor, exponent in sorted(factors, key=lambda pair: pair[0].key):
            totals[factor] = totals.get(factor, 0.0) + exponent
        return Power(tuple((factor, exponent) for factor, exponent in totals.items() if exponent))

    @property
    def price(self) -> float:
        """Give the exponent of the instrument's own price."""
        return dict(self.factors).get(_FORWARD, 0.0)

    @property
    def volume(self) -> float:
        return -dict(self.factors).get(_FORWARD_SPLIT, 0.0)

    def times(self, multiple: float) -> "Power":
        return Power.of(*((factor, exponent * multiple) for factor, exponent in self.factors))


PLAIN, PRICE, VOLUME = Power(), Power.of((_FORWARD, 1)), Power.of((_FORWARD_SPLIT, -1))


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
    def date(self) -> bool:
        return self.dtype == DATE

    @property
    def number(self) -> Node:
        """Return the node as a number. A condition counts as 1 or 0, and a date as a number of days."""
        if self.text:
            raise TermError('This is text, which can only be compared, as in `sector == "Energy"`.', self)
        return node(arithmetic.as_number, self.node) if self.condition or self.date else self.node

    @property
    def as_condition(self) -> Node:
        if not self.condition:
            kind, example = _COMPARISONS.get(self.dtype, ("a number", "close > 5"))
            raise TermError(
                f"This is {kind} where a condition is needed. Compare it, as in `{example}`.", self
            )
        return self.node

    @property
    def adjusted(self) -> Node:
        """Return the node adjusted for splits and dividends, so that it can go inside a window."""
        if self.power is None:
            raise TermError(
                "This cannot be adjusted for splits and dividends, so it cannot go inside a window. Use a "
                "ratio, as in `log(close / lag(close, 1))`, or move the rest outside the window, as in "
                "`sma(close, 20) - 1`.",
                self,
            )
        x = self.number
        if x.formula is _restated and _restate(x.inputs[0], self.power.times(-1)) == x:
            return x.inputs[0]
        restated = _restate(x, self.power)
        return through_time(restated if x.is_column or restated is x else node(_below_huge, restated))

    @property
    def signed(self) -> bool:
        """Tell whether its values may be both positive and negative, and so cancel in a sum."""
        return not self.condition and not self.node.is_column

    def like(self, adjusted: Node) -> "Term":
        """Convert one of this term's `adjusted` values, such as a lagged one, back to its type and prices."""
        picked = in_own_prices(adjusted, self.power)
        if self.date:
            return as_date(picked)
        return condition(arithmetic.same, picked.node, constant(1.0)) if self.condition else picked


COLUMNS = {name: Term(column(name), PRICE) for name in PRICES} | {"volume": Term(column("volume"), VOLUME)}
OPEN, HIGH, LOW, CLOSE, TRADED = COLUMNS.values()


def literal(value: float | str) -> Term:
    return Term(text_constant(value) if isinstance(value, str) else constant(value))


def condition(formula: Formula, *inputs: Node) -> Term:
    return Term(node(formula, *inputs, dtype=CONDITION))


def as_date(days: Term) -> Term:
    return Term(node(arithmetic.as_date, days.node, dtype=DATE), PLAIN if days.power == PLAIN else None)


def in_own_prices(adjusted: Node, power: Power | None) -> Term:
    """Convert an adjusted value back to the prices of its own day."""
    assert power is not None  # `Term.adjusted` has already rejected such a term
    return Term(_restate(adjusted, power.times(-1)), power)


def _restate(x: Node, power: Power) -> Node:
    if power == PLAIN:
        return x
    factors, exponents = zip(*power.factors, strict=True)
    return node(_restated, x, *factors, *exponents)


def only_rescales(step: Node) -> bool:
    """Tell whether a node just multiplies or divides its first input by adjustment factors."""
    return step.formula is _restated and all(abs(exponent) == 1 for exponent in step.parameters)


def _restated(x: pl.Expr, *factors_then_exponents: Any) -> pl.Expr:
    count = len(factors_then_exponents) // 2
    factors, exponents = factors_then_exponents[:count], factors_then_exponents[count:]
    for factor, exponent in zip(factors, exponents, strict=True):
        scale = factor if abs(exponent) == 1 else factor ** abs(exponent)
        x = x * scale if exponent > 0 else x / scale
    return x if all(abs(each) == 1 for each in exponents) else arithmetic.finite(x)


def _below_huge(x: pl.Expr) -> pl.Expr:
    return pl.when(x.abs() < _HUGE).then(x)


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


def add(a: Term, b: Term) -> Term:
    """Add two numbers, or a number of days to a date."""
    total = alike(arithmetic.add)(a, b)
    return as_date(total) if a.date != b.date else total


def subtract(a: Term, b: Term) -> Term:
    """Subtract. A date less a number is a date, and a date less another is a number of days."""
    if a.text or b.text:
        a, b = _with_dates(a, b)
    difference = alike(arithmetic.subtract)(a, b)
    return as_date(difference) if a.date and not b.date else difference


def picking(formula: Formula) -> Callable[[Term, Term], Term]:
    """Build an operation that gives one of its two operands, which may be dates."""

    def pick(a: Term, b: Term) -> Term:
        picked = alike(formula)(*_with_dates(a, b))
        return as_date(picked) if a.date or b.date else picked

    return pick


def multiply(a: Term, b: Term) -> Term:
    return Term(node(arithmetic.multiply, a.number, b.number), _combined(a.power, b.power, 1))


def divide(a: Term, b: Term) -> Term:
    formula = arithmetic.divide if constant_value(b.node) is None else arithmetic.divide_by_constant
    return Term(node(formula, a.number, b.number), _combined(a.power, b.power, -1))


def scaled(x: Term, factor: float) -> Term:
    return multiply(x, literal(float(factor)))


def _combined(a: Power | None, b: Power | None, sign: int) -> Power | None:
    return a and b and Power.of(*a.factors, *b.times(sign).factors)


def exponentiate(base: Term, exponent: Term) -> Term:
    if (fixed := constant_value(exponent.node)) is None:
        return of_ratios(arithmetic.power, base, exponent)
    return Term(node(arithmetic.power, base.number, exponent.number), base.power and base.power.times(fixed))


def negate(x: Term) -> Term:
    fixed = constant_value(x.node)
    return alike(arithmetic.negate)(x) if fixed is None else literal(0.0 - fixed)


def _with_dates(a: Term, b: Term) -> tuple[Term, Term]:
    """Read text as a date where the other side is one. A number is never taken for a date."""

    def read(side: Term) -> Term:
        if side.date:
            return side
        # Only a field's text is unknown so far, and it gives null where it is not a date.
        if side.text and (side.node.inputs or side.node.external):
            return Term(node(arithmetic.read_date, side.node, dtype=DATE))
        if not side.text or (day := pl.select(arithmetic.read_date(side.node.formula())).item()) is None:
            raise TermError(
                'A date can only be compared with another, in quotes: `date >= "2024-03-01"`.', side
            )
        return as_date(literal(float((day - _EPOCH).days)))

    return (read(a), read(b)) if a.date or b.date else (a, b)


def above(a: Term, b: Term) -> Term:
    a, b = _with_dates(a, b)
    for side in (a, b):
        if side.condition:
            raise TermError(
                "This is a condition, but only numbers can be compared with `<` or `>`. Join conditions "
                "with `and`.",
                side,
            )
    return condition(arithmetic.above, a.number, b.number)


def equal(a: Term, b: Term) -> Term:
    a, b = _with_dates(a, b)
    if a.text and b.text:
        return condition(arithmetic.same, a.node, b.node)
    if a.text or b.text:
        raise TermError(
            "This is text, but the other side is not, so they cannot be equal.", a if a.text else b
        )
    return condition(arithmetic.equal, a.number, b.number)


def both(a: Term, b: Term) -> Term:
    return condition(arithmetic.both, a.as_condition, b.as_condition)


def either(a: Term, b: Term) -> Term:
    return condition(arithmetic.either, a.as_condition, b.as_condition)


def opposite(x: Term) -> Term:
    return condition(arithmetic.opposite, x.as_condition)


def choose(yes: Term, test: Term, no: Term) -> Term:
    if yes.dtype != no.dtype:
        raise TermError(
            "The values before `if` and after `else` must both be numbers, conditions, text or dates."
        )
    chosen = node(arithmetic.choose, test.as_condition, yes.node, no.node, dtype=yes.dtype)
    return Term(chosen, shared_power(yes, no))
