"""Values from other instruments and from longer timeframes. Only bars that have closed are used."""

from mdlake.expr import terms
from mdlake.expr.functions.momentum import returns
from mdlake.expr.functions.registry import function
from mdlake.expr.graph import Dependency, ExternalInput, Node, external_node, through_time
from mdlake.expr.kernels import windows
from mdlake.expr.terms import CLOSE, Power, Term, TermError

# The benchmark's adjusted close. Its scale is arbitrary, so use it only in ratios.
_BENCHMARK = Term(external_node(ExternalInput("benchmark", inner=CLOSE.adjusted)))


@function('of("VIX", close)')
def of(symbol: str, x: Term = CLOSE) -> Term:
    """The value of x for another instrument, on its latest bar that had closed when this bar closed."""
    return _from_other_instrument(ExternalInput("symbol", symbol.strip().upper()), x)


@function("benchmark(close > sma(close, 200))")
def benchmark(x: Term = CLOSE) -> Term:
    """The value of x for the instrument's own benchmark."""
    return _from_other_instrument(ExternalInput("benchmark"), x)


@function("beta(60)")
def beta(n: int) -> Term:
    """The beta of the last n returns against the benchmark's returns."""
    own, theirs = returns(1).node, returns(1, _BENCHMARK).node
    spread = Term(windows.deviation(theirs, n))
    return terms.divide(Term(windows.covariance(own, theirs, n)), terms.multiply(spread, spread))


@function("correlation(60)")
def correlation(n: int) -> Term:
    """The correlation of the last n returns with those of the benchmark."""
    return corr(returns(1), returns(1, _BENCHMARK), n)


@function('corr(returns(1), of("VIX", returns(1)), 20)')
def corr(x: Term, y: Term, n: int) -> Term:
    """The correlation of any two values over the last n bars."""
    spreads = (Term(windows.deviation(each.adjusted, n)) for each in (x, y))
    return terms.divide(Term(windows.covariance(x.adjusted, y.adjusted, n)), terms.multiply(*spreads))


@function("strength(60)")
def strength(n: int) -> Term:
    """Relative strength: the change over n bars in the price divided by the benchmark's, as a fraction."""
    return returns(n, terms.divide(CLOSE, _BENCHMARK))


@function("daily(close)")
def daily(x: Term) -> Term:
    """The value of x on daily bars. An intraday bar gets the previous day's value."""
    return _longer("day", x, 1)


@function("weekly(sma(close, 10))")
def weekly(x: Term) -> Term:
    """The value of x on weekly bars, as of the last completed week."""
    return _longer("week", x, 5)


@function("monthly(close)")
def monthly(x: Term) -> Term:
    """The value of x on monthly bars, as of the last completed month."""
    return _longer("month", x, 21)


def _from_other_instrument(external: ExternalInput, x: Term) -> Term:
    def theirs(inner: Node) -> Node:
        return external_node(external._replace(inner=through_time(inner), dtype=inner.dtype), inner.warmup)

    # The other instrument's prices are adjusted by its own factors.
    power = x.power and Power.of(*((theirs(factor), exponent) for factor, exponent in x.power.factors))
    return Term(theirs(x.node), power)


def _longer(period: str, x: Term, days: int) -> Term:
    if x.node.dependency > Dependency.OWN_BARS:
        raise TermError(
            "Daily, weekly and monthly values can only use the instrument's own prices and volume. Move "
            'the rest outside, as in `of("SPY", weekly(rsi(14)))`.',
            x,
        )
    # A value that cannot be adjusted, such as close - 1, is rejected here as it is in a window.
    return x.like(external_node(ExternalInput("period", period, x.adjusted), (x.node.warmup + 1) * days - 1))
