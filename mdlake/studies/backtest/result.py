"""The result of a backtest."""

from dataclasses import dataclass, field
from datetime import date

import polars as pl

from mdlake.model.drawable import Drawable
from mdlake.studies.parameters import Combination
from mdlake.studies.verdicts import Rating


@dataclass(frozen=True)
class Backtest(Drawable):
    """A portfolio's results, with dividends and after costs. Returns and weights are fractions.

    Prices and shares are as they traded. Amounts of money are in `currency`.
    """

    verdict: str  # says whether it did better than random portfolios
    rating: Rating  # the same in one word
    warnings: list[str]  # what limited the coverage, and what could bias the figures
    description: str  # the rules in words
    rules: dict[str, str]  # the expressions of the entry, and of any rank, exit, stop and target
    params: Combination  # the best combination, to which all else belongs; empty without parameters
    currency: str
    exchange_rates: list[str]  # the pairs by which prices were converted
    benchmark: str | None  # its symbol
    next_decision: date  # the next close at which instruments are chosen
    summary: pl.DataFrame = field(repr=False)  # one row of figures
    comparison: pl.DataFrame = field(
        repr=False
    )  # the strategy, the benchmark and the median random portfolio
    equity: pl.DataFrame = field(repr=False)  # date, equity, benchmark, drawdown, exposure
    random: pl.DataFrame = field(repr=False)  # date, and the low, median and high equity of random portfolios
    by_year: pl.DataFrame = field(repr=False)  # year, return, benchmark, random
    by_month: pl.DataFrame = field(repr=False)  # year, month, return, benchmark, random
    drawdowns: pl.DataFrame = field(repr=False)  # peak, trough, recovered, depth, sessions; deepest first
    trades: pl.DataFrame = field(repr=False)  # each position, from its entry to its exit
    fills: pl.DataFrame = field(repr=False)  # each purchase and sale
    holdings: pl.DataFrame = field(repr=False)  # date, symbol, shares, price, value, weight; at each close
    positions: pl.DataFrame = field(repr=False)  # those still open, with their stops and targets
    orders: pl.DataFrame = field(repr=False)  # for the next open
    grid: pl.DataFrame = field(repr=False)  # a row for each combination of the parameters
    walk_forward: pl.DataFrame = field(repr=False)  # by period: the best until then, and its excess
