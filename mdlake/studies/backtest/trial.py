"""Simulate one combination of the rules, and the random portfolios that it is judged against.

A random portfolio trades on the same days, in the same sizes and at the same costs as the real one, but each
of its entries buys a random peer. Random picks that were made afresh each day would be easier to beat: they
would trade more, pay more, and be invested at other times.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from mdlake.model.markets import MARKETS
from mdlake.model.parallel import side_by_side
from mdlake.studies.backtest import performance
from mdlake.studies.backtest.currencies import Conversion, convert
from mdlake.studies.backtest.portfolio import Picks, Portfolio, Schedule
from mdlake.studies.backtest.records import Records
from mdlake.studies.intervals import Estimate, estimate
from mdlake.studies.price_grid import NEVER, Grid, Numbers
from mdlake.studies.rules import CompiledRules, Rules, trade_statistics
from mdlake.studies.simulation import ACCOUNT, FILL, Exits, Plan, simulate_portfolio

RANDOM_PORTFOLIOS = 20


@dataclass(frozen=True)
class Simulated:
    rules: CompiledRules
    portfolio: Portfolio
    picks: Picks
    signals: pl.DataFrame  # the row, day, stop and target of each pick
    conversion: Conversion
    records: Records
    invested: Numbers  # these two, and `equity`, have a value for each of the `dates`
    random: Numbers  # the equity of each random portfolio
    missed: int  # entries that found no open or no cash

    @property
    def equity(self) -> Numbers:
        return self.records.equity[self.records.plan.first_day :]

    @cached_property
    def dates(self) -> pl.Series:
        return self.records.grid.days.slice(self.records.plan.first_day, len(self.equity))

    @property
    def sessions_a_year(self) -> int:
        grid = self.records.grid
        if any(not MARKETS[code].weekend for code in grid.markets):
            return 365
        # Markets with different holidays or weekends together have more sessions than any one of them.
        return round(252 * len(grid.days) / int(grid.prices.is_open.sum(axis=1).max()))

    @cached_property
    def days(self) -> pl.DataFrame:
        """List each day's `return`, and its `excess` over the mean of the random portfolios."""
        own, others = (
            performance.daily_returns(self.equity),
            performance.daily_returns(self.random).mean(axis=0),
        )
        found = {"date": self.dates, "known": self.dates, "return": own, "excess": own - others}
        return (
            pl.DataFrame(found).with_columns(count=1, active=pl.Series((own != 0) | (others != 0))).slice(1)
        )

    @cached_property
    def excess(self) -> Estimate:
        """Estimate the yearly excess. Days in cash add nothing to it, and are no evidence either."""
        active = self.days.filter("active")
        scale = self.sessions_a_year * active.height / max(self.days.height, 1)
        return estimate(active["date"], active["excess"] * scale, horizon=0)

    def figures(self, curve: Numbers) -> dict[str, float | None]:
        return performance.figures(curve, performance.years_between(self.dates), self.sessions_a_year)

    def summary(self) -> pl.DataFrame:
        """Compute the one row of figures, apart from the verdict's."""
        records, years = self.records, performance.years_between(self.dates)
        traded = (np.abs(records.log["value"]) / records.equity[records.log["day"] - 1]).sum()
        row: dict[str, Any] = {
            "equity": self.equity[-1],
            **self.figures(self.equity),
            "exposure": self.exposure[1:].mean() if years else None,
            "turnover": traded / 2 / years if years else None,
            "costs": records.costs.sum(),
        }
        closed = records.outcomes.filter("closed").select(
            pl.len().alias("trades"), *trade_statistics(pl.col("profit"))
        )
        span = pl.DataFrame({"start": self.dates.head(1), "end": self.dates.tail(1)})
        return span.hstack(pl.DataFrame([row], dict.fromkeys(row, pl.Float64))).hstack(closed)

    @property
    def exposure(self) -> Numbers:
        return np.divide(self.invested, self.equity, out=np.zeros(len(self.equity)), where=self.equity > 0)


class Backtester:
    """Simulates combinations on one grid."""

    def __init__(self, grid: Grid, rules: Rules, schedule: Schedule) -> None:
        self._grid, self._rules, self._schedule = grid, rules, schedule
        # A random pick keeps the real one's currency, so it needs no other exchange rate.
        groups = grid.instruments.select(pl.col("row").min().over("peers", "currency")).to_series().to_numpy()
        self._peers = groups.argsort(kind="stable")
        self._peer_range = np.column_stack(
            [groups[self._peers].searchsorted(groups, side) for side in ("left", "right")]
        )

    def simulate(
        self, compiled: CompiledRules, portfolio: Portfolio, picks: Picks, exits: Exits, first_day: int
    ) -> Simulated:
        grid, schedule = self._grid, self._schedule
        best = picks.best(portfolio.candidates)
        decision, place = np.nonzero((best[..., 1] >= 0) & (schedule.days >= first_day)[:, None])
        _, row, stop, target = best[decision, place].T
        signals = pl.DataFrame(
            {"row": row.astype(np.intp), "day": schedule.days[decision], "stop": stop, "target": target}
        )
        conversion = convert(grid, signals, schedule.last_day)
        plan = Plan(
            first_day,
            schedule.last_day,
            int(portfolio.top),
            int(portfolio.hold or NEVER),
            float(self._rules.cost),
            float(portfolio.cash),
            schedule.rebalances,
            schedule.decision,
            best,
            conversion.units,
            conversion.rates,
            self._peers,
            self._peer_range,
        )

        def run(seed: int) -> tuple[Numbers, Numbers, Numbers, Numbers, int]:
            # Each pick leads to at most an entry or a resizing, an exit and a settlement.
            log = np.empty(0 if seed else 3 * signals.height + 1, FILL)
            account = np.zeros(1, ACCOUNT)[0]
            return (
                *simulate_portfolio(grid.prices, exits, plan, account, log, seed),
                log[: account["fills"]],
                int(account["missed"]),
            )

        (equity, invested, book, log, missed), *others = side_by_side(run, range(RANDOM_PORTFOLIOS + 1))
        ruined = np.flatnonzero(equity[plan.first_day :] <= 0)
        end = plan.first_day + ruined[0] + 1 if len(ruined) else len(equity)
        random = np.array([each[0][plan.first_day : end] for each in others])
        records = Records(grid, self._rules, plan, equity[:end], log, book)
        return Simulated(
            compiled,
            portfolio,
            picks,
            signals,
            conversion,
            records,
            invested[plan.first_day : end],
            random,
            missed,
        )

    def first_day(self, picks: Picks) -> int:
        """Begin at the first signal, or earlier if half of the instruments were ready to give one."""
        days = self._schedule.days
        possible = days[(days >= self._half_ready(picks.rules)) | (picks.counts > 0)]
        return int(possible[0]) if len(possible) else self._schedule.last_day

    def slowest(self, variants: Sequence[CompiledRules]) -> CompiledRules:
        """Find the rules with the longest warm-up, among those that warm up in time to trade at all."""
        last = self._schedule.days[self._schedule.days < self._schedule.last_day].max(initial=-1)
        ordered = sorted(variants, key=lambda each: -each.warm_up)
        return next((each for each in ordered if self._half_ready(each) <= last), ordered[-1])

    def _half_ready(self, rules: CompiledRules) -> int:
        """Find the day by which half of the instruments have warmed up."""
        return int(np.quantile(self._grid.warmed_up(rules.warm_up), 0.5, method="lower"))
