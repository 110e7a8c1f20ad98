"""Comparisons of an instrument with its peers at the same time. Peers without a value are left out."""

import polars as pl

from mdlake.expr import arithmetic, terms
from mdlake.expr.fields import FIELDS, catalog_field
from mdlake.expr.functions.registry import function
from mdlake.expr.graph import MOMENT, Dependency, Formula, Node, node
from mdlake.expr.kernels import ranking
from mdlake.expr.terms import PLAIN, Term, TermError
from mdlake.model.errors import suggest

_EVERYONE = terms.literal(True)
_MARKET = catalog_field("peer_group").node
_GROUPS = {
    "market": [_MARKET],
    "sector": [_MARKET, FIELDS["sector"].term.node],
    "industry": [_MARKET, FIELDS["industry"].term.node],
    "universe": [],
}


@function("rank(returns(20))")
def rank(x: Term, within: str = "market", among: Term = _EVERYONE) -> Term:
    """The rank of x among the instrument's peers, where 1 is the highest. Ties share the better rank."""
    return _compared(ranking.rank, x, within, among)


@function("percentile(returns(20), among=liquid())")
def percentile(x: Term, within: str = "market", among: Term = _EVERYONE) -> Term:
    """The percentage of peers that have a lower x. A tie counts as half. Null if there are no peers."""
    return _compared(ranking.percentile, x, within, among)


@function("peer_zscore(returns(20))")
def peer_zscore(x: Term, within: str = "market", among: Term = _EVERYONE) -> Term:
    """How many population standard deviations x lies above the mean of its group."""
    mean, spread = (_compared(formula, x, within, among).node for formula in (_mean, _spread))
    distance = node(arithmetic.subtract, _eligible_values(x, within, among), mean)
    return Term(node(arithmetic.divide, distance, node(arithmetic.zero_if_noise, spread, mean)))


@function("peer_mean(close > sma(close, 50))")
def peer_mean(x: Term, within: str = "market", among: Term = _EVERYONE) -> Term:
    """The mean of x in the instrument's group. For a condition, the fraction of the group for which it is
    true.
    """
    # A mean of several instruments' prices has no one factor that could adjust it.
    return Term(_compared(_mean, x, within, among).node, PLAIN if x.power == PLAIN else None)


def _compared(formula: Formula, x: Term, within: str, among: Term) -> Term:
    values = _eligible_values(x, within, among)
    dependency = Dependency.MARKET_PEERS if _GROUPS[within] else Dependency.ALL_PEERS
    return Term(node(formula, values, MOMENT, *_GROUPS[within], dependency=dependency))


def _eligible_values(x: Term, within: str, among: Term) -> Node:
    """Give `x` for the instruments that are compared, and null for the others."""
    if within not in _GROUPS:
        raise TermError(
            f"within must be one of {', '.join(_GROUPS)}.{suggest(within, _GROUPS)}", terms.literal(within)
        )
    return node(_eligible, x.number, among.as_condition, *_GROUPS[within])


def _eligible(x: pl.Expr, among: pl.Expr, *groups: pl.Expr) -> pl.Expr:
    return pl.when(among, *(each.is_not_null() for each in groups)).then(x)


def _mean(x: pl.Expr, *groups: pl.Expr) -> pl.Expr:
    mean, size = x.mean().over(groups), x.abs().mean().over(groups)
    grouped = pl.all_horizontal(each.is_not_null() for each in groups)
    return pl.when(grouped, size.is_finite()).then(arithmetic.zero_if_noise(mean, size))


def _spread(x: pl.Expr, *groups: pl.Expr) -> pl.Expr:
    return arithmetic.finite(x.std(ddof=0).over(groups))
