"""Other instruments, and longer bars of the same one. Only bars that have closed are seen."""

from mdlake.expr import terms
from mdlake.expr.functions.momentum import returns
from mdlake.expr.functions.registry import function
from mdlake.expr.graph import Dependency, ExternalInput, external_node
from mdlake.expr.kernels import windows
from mdlake.expr.terms import CLOSE, PLAIN, Term, TermError

# In the benchmark's prices on one basis through time, so only its ratios mean anything.
_BENCHMARK = Term(external_node(ExternalInput("benchmark", inner=CLOSE.adjusted)))


@function('of("VIX", close)')
def of(symbol: str, x: Term = CLOSE) -> Term:
    """The value of x for another instrument, on its last bar to have closed by this one's close."""
    return _from_other_instrument(ExternalInput("symbol", symbol.strip().upper(), x.node), x)


@function("benchmark(close > sma(close, 200))")
def benchmark(x: Term = CLOSE) -> Term:
    """The value of x for the instrument's own benchmark."""
    return _from_other_instrument(ExternalInput("benchmark", inner=x.node), x)


@function("beta(60)")
def beta(n: int) -> Term:
    """The slope of the last n returns against those of the benchmark."""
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
    """The change over n bars in the ratio of the price to its benchmark, as a fraction."""
    return returns(n, terms.divide(CLOSE, _BENCHMARK))


@function("daily(close)")
def daily(x: Term) -> Term:
    """The value of x on daily bars. Inside a day, that of the day before."""
    return _longer("day", x, 1)


@function("weekly(sma(close, 10))")
def weekly(x: Term) -> Term:
    """The value of x on weekly bars, as of the last week that has ended."""
    return _longer("week", x, 5)


@function("monthly(close)")
def monthly(x: Term) -> Term:
    """The value of x on monthly bars, as of the last month that has ended."""
    return _longer("month", x, 21)


def _from_other_instrument(external: ExternalInput, x: Term) -> Term:
    if x.node.ranked:
        raise TermError("A comparison with peers is only made for the instrument that is scanned.", x)
    # No factor of this instrument's restates another's prices.
    power = PLAIN if x.power == PLAIN else None
    return Term(external_node(external._replace(dtype=x.dtype), x.node.warmup), power)


def _longer(period: str, x: Term, days: int) -> Term:
    if x.node.dependency > Dependency.OWN_BARS:
        raise TermError(
            "Longer bars are made from the instrument's own prices and volume alone. Put the rest outside, "
            'as in `of("SPY", weekly(rsi(14)))`.',
            x,
        )
    # A calculation on prices with no one power, such as close - 1, is refused here as in a window.
    return x.like(external_node(ExternalInput("period", period, x.adjusted), (x.node.warmup + 1) * days - 1))
