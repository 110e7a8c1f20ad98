"""The figures of companies' statements and of the user's own columns, as terms."""

from mdlake.expr import arithmetic, terms
from mdlake.expr.graph import NUMBER, TEXT, ExternalInput, column, external_node
from mdlake.expr.terms import CLOSE, VOLUME, Term
from mdlake.model.metrics import SPLIT_POWERS, Reading

_ZERO, _ONE = terms.literal(0.0), terms.literal(1.0)
# Below these, the filings count another class of shares than the one quoted, as at Berkshire Hathaway.
_LOWEST_PRICE_TO_BOOK, _LOWEST_PE = terms.literal(0.05), terms.literal(0.1)


def metric(name: str, part: str = "value") -> Term:
    """Read a figure as known on the day. Share counts and per-share figures are in that day's shares."""
    dtype = TEXT if part == "currency" else NUMBER
    stored = Term(external_node(ExternalInput("metric", str(Reading(name, part)), dtype=dtype)))
    if not (power := SPLIT_POWERS.get(name)):
        return stored
    rescale = terms.multiply if power > 0 else terms.divide
    return Term(rescale(stored, Term(column("forward_split"))).node, VOLUME.times(power))


def has(x: Term) -> Term:
    return terms.condition(arithmetic.defined, x.node)


def first_known(x: Term, otherwise: Term) -> Term:
    return terms.choose(x, has(x), otherwise)


def ratio(x: Term, base: Term) -> Term:
    """Divide by a base that is above zero. With any other, the ratio's sign would mislead."""
    return Term(terms.divide(x, _only(base, terms.above(base, _ZERO))).node)


def growth(name: str) -> Term:
    return terms.subtract(ratio(metric(name), metric(name, "year_ago")), _ONE)


def _only(x: Term, test: Term) -> Term:
    return terms.choose(x, test, terms.divide(x, _ZERO))  # a division by zero is null


def _price_ratios() -> dict[str, tuple[Term, Term]]:
    """Give each price ratio, and the condition under which the filings decide it, even as null for a loss."""
    eps, equity, revenue = (metric(name, "priced") for name in ("eps", "equity", "revenue"))
    value, pe = Term(terms.multiply(CLOSE, metric("shares", "priced")).node), ratio(CLOSE, eps)
    too_small = terms.both(has(equity), terms.above(terms.multiply(equity, _LOWEST_PRICE_TO_BOOK), value))
    value = _only(value, terms.opposite(too_small))
    return {
        "market_value": (value, has(value)),
        "pe": (_only(pe, terms.above(pe, _LOWEST_PE)), has(eps)),
        "price_to_book": (ratio(value, equity), terms.both(has(value), has(equity))),
        "price_to_sales": (ratio(value, revenue), terms.both(has(value), has(revenue))),
    }


PRICE_RATIOS = _price_ratios()
