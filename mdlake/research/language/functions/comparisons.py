"""An instrument against its peers at the same moment. Peers without a value are left out."""

import polars as pl

from mdlake.model.errors import suggest
from mdlake.research.language import arithmetic, terms
from mdlake.research.language.facts import FACTS, listed
from mdlake.research.language.functions.registry import function
from mdlake.research.language.graph import MOMENT, Formula, Reach, node
from mdlake.research.language.terms import (
    Misuse,
    Term,
)

_EVERYONE = terms.literal(True)
_MARKET = listed("peer_group").node
_GROUPS = {
    "market": [_MARKET],
    "sector": [_MARKET, FACTS["sector"].term.node],
    "industry": [_MARKET, FACTS["industry"].term.node],
    "universe": [],
}
_DIGITS = 12  # values that agree so far are tied


@function("rank(returns(20))")
def rank(x: Term, within: str = "market", among: Term = _EVERYONE) -> Term:
    """1 for the greatest x among its peers, 2 for the next. Ties share the better rank."""
    return _compared(_rank, x, within, among)


@function("percentile(returns(20), among=liquid())")
def percentile(x: Term, within: str = "market", among: Term = _EVERYONE) -> Term:
    """The percentage of its peers that have a lower x, a tie counting half. Null without peers."""
    return _compared(_percentile, x, within, among)


@function("peer_zscore(returns(20))")
def peer_zscore(x: Term, within: str = "market", among: Term = _EVERYONE) -> Term:
    """How many population standard deviations x lies above the mean of its group."""
    return _compared(_zscore, x, within, among)


@function("peer_mean(close > sma(close, 50))")
def peer_mean(x: Term, within: str = "market", among: Term = _EVERYONE) -> Term:
    """The mean of x in its group. Of a condition, the share for which it holds."""
    return _compared(_mean, x, within, among)


def _compared(formula: Formula, x: Term, within: str, among: Term) -> Term:
    if within not in _GROUPS:
        raise Misuse(
            f"within must be one of {', '.join(_GROUPS)}.{suggest(within, _GROUPS)}", terms.literal(within)
        )
    groups = _GROUPS[within]
    entrant = node(_entrant, x.number, among.verdict, (groups or [_MARKET])[-1])
    return Term(node(formula, entrant, *groups, reach=Reach.MARKET_PEERS if groups else Reach.ALL_PEERS))


def _entrant(x: pl.Expr, among: pl.Expr, group: pl.Expr) -> pl.Expr:
    return pl.when(among & group.is_not_null()).then(x)


def _rank(x: pl.Expr, *groups: pl.Expr) -> pl.Expr:
    return x.round_sig_figs(_DIGITS).rank("min", descending=True).over(MOMENT, *groups).cast(pl.Float64)


def _percentile(x: pl.Expr, *groups: pl.Expr) -> pl.Expr:
    below = x.round_sig_figs(_DIGITS).rank("average").over(MOMENT, *groups) - 1
    return arithmetic.divide(below * 100, x.count().over(MOMENT, *groups).cast(pl.Float64) - 1)


def _mean(x: pl.Expr, *groups: pl.Expr) -> pl.Expr:
    size = x.abs().mean().over(MOMENT, *groups)
    mean = arithmetic.finite(arithmetic.denoised(x.mean().over(MOMENT, *groups), size))
    return pl.when(*(group.is_not_null() for group in groups), size.is_not_null()).then(mean)


def _zscore(x: pl.Expr, *groups: pl.Expr) -> pl.Expr:
    mean = _mean(x, *groups)
    spread = arithmetic.denoised(x.std(ddof=0).over(MOMENT, *groups), mean)
    return arithmetic.divide(arithmetic.difference(x, mean), arithmetic.finite(spread))
