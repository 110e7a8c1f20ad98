"""Comparisons of an instrument with its peers at the same time. Peers without a value are left out."""

import numpy as np
import polars as pl

from mdlake.expr import terms
from mdlake.expr.fields import FIELDS, catalog_field
from mdlake.expr.functions.registry import function
from mdlake.expr.graph import MOMENT, Array, Dependency, Formula, as_array, as_column, node
from mdlake.expr.kernels import arithmetic
from mdlake.expr.terms import Term, TermError
from mdlake.model.errors import suggest

_EVERYONE = terms.literal(True)
_MARKET = catalog_field("peer_group").node
_GROUPS = {
    "market": [_MARKET],
    "sector": [_MARKET, FIELDS["sector"].term.node],
    "industry": [_MARKET, FIELDS["industry"].term.node],
    "universe": [],
}
_X = pl.col("x")
_DIGITS = 12  # values that agree to this many significant digits are tied


@function("rank(returns(20))")
def rank(x: Term, within: str = "market", among: Term = _EVERYONE) -> Term:
    """The rank of x among the instrument's peers, where 1 is the highest. Ties share the better rank."""
    return _compared(_rank, x, within, among)


@function("percentile(returns(20), among=liquid())")
def percentile(x: Term, within: str = "market", among: Term = _EVERYONE) -> Term:
    """The percentage of peers that have a lower x. A tie counts as half. Null if there are no peers."""
    return _compared(_percentile, x, within, among)


@function("peer_zscore(returns(20))")
def peer_zscore(x: Term, within: str = "market", among: Term = _EVERYONE) -> Term:
    """How many population standard deviations x lies above the mean of its group."""
    return _compared(_zscore, x, within, among)


@function("peer_mean(close > sma(close, 50))")
def peer_mean(x: Term, within: str = "market", among: Term = _EVERYONE) -> Term:
    """The mean of x in the instrument's group. For a condition, the fraction of the group for which it is
    true.
    """
    return _compared(_mean, x, within, among)


def _compared(formula: Formula, x: Term, within: str, among: Term) -> Term:
    if within not in _GROUPS:
        raise TermError(
            f"within must be one of {', '.join(_GROUPS)}.{suggest(within, _GROUPS)}", terms.literal(within)
        )
    groups = _GROUPS[within]
    eligible = node(_eligible, x.number, among.as_condition, (groups or [_MARKET])[-1])
    dependency = Dependency.MARKET_PEERS if groups else Dependency.ALL_PEERS
    return Term(node(formula, eligible, MOMENT, *groups, dependency=dependency))


def _eligible(x: Array, among: Array, group: Array) -> Array:
    return arithmetic.set_null(x.copy(), (among != 1) | np.isnan(group))


def _in_groups(x: Array, groups: tuple[Array, ...], *statistics: pl.Expr) -> list[Array]:
    """Compute each statistic of `_X` within each group. A row that has no group gets null."""
    keys = {f"group_{at}": as_column(each) for at, each in enumerate(groups)}
    grouped = pl.all_horizontal(pl.col(list(keys)).is_not_null())
    found = pl.DataFrame({"x": as_column(x), **keys}).select(
        pl.when(grouped).then(each.over(list(keys))).alias(str(at)) for at, each in enumerate(statistics)
    )
    return [as_array(each) for each in found]


def _rank(x: Array, *groups: Array) -> Array:
    return _in_groups(x, groups, _X.round_sig_figs(_DIGITS).rank("min", descending=True))[0]


def _percentile(x: Array, *groups: Array) -> Array:
    place, count = _in_groups(x, groups, _X.round_sig_figs(_DIGITS).rank("average"), _X.count())
    return (place - 1) * 100 / (count - 1)


def _mean(x: Array, *groups: Array) -> Array:
    mean, size = _in_groups(x, groups, _X.mean(), _X.abs().mean())
    return arithmetic.zero_if_noise(arithmetic.set_null(mean.copy(), np.isinf(size)), size)


def _zscore(x: Array, *groups: Array) -> Array:
    mean, [spread] = _mean(x, *groups), _in_groups(x, groups, _X.std(ddof=0))
    spread = arithmetic.zero_if_noise(arithmetic.finite(spread), mean)
    return arithmetic.subtract(x, mean) / spread
