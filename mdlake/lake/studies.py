"""The methods of `Lake` for studies, backtests, factors, pairs and breadth."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, TypeVar

import polars as pl

from mdlake.lake.base import Base, ids_of
from mdlake.model.arguments import Day, Symbols, as_date
from mdlake.model.markets import find_market

if TYPE_CHECKING:
    from mdlake.doubt_warnings import Days
    from mdlake.events import Notice
    from mdlake.store.snapshot import Snapshot
    from mdlake.studies.backtest.result import Backtest
    from mdlake.studies.breadth import Breadth
    from mdlake.studies.factor import Factor
    from mdlake.studies.pairs import Correlations, Pairs, Panel
    from mdlake.studies.study import Study
    from mdlake.sync.cached_results import Results

Result = TypeVar("Result")
Traded = TypeVar("Traded", "Study", "Backtest")


class Studies(Base):
    def study(
        self,
        scan: str,
        horizons: int | Iterable[int] = (1, 5, 10, 20),
        *,
        short: bool = False,
        cooldown: int = 5,
        start: Day = None,
        end: Day = None,
        universe: str | None = None,
        exit: str | None = None,
        stop: str | float | None = None,
        target: str | float | None = None,
        cost_bps: float = 0,
        params: Mapping[str, Iterable[float]] | None = None,
    ) -> Study:
        """Measure the returns that followed a scan's daily hits, with each trade entered at the next open.

        A hit counts only if its instrument had none in the previous `cooldown` sessions. A trade ends at its
        horizon, or earlier by `exit`, `stop` or `target`. Those and `params` work as in `backtest`.
        """
        from mdlake.studies.rules import Rules
        from mdlake.studies.study import run_study

        lengths = horizons if isinstance(horizons, Iterable) else [horizons]
        snapshot, dates = self._daily(), (as_date(start), as_date(end))
        rules = Rules(scan, exit, stop, target, short, cost_bps)
        result = run_study(snapshot, self.settings, rules, lengths, cooldown, dates, universe, params)
        return self._with_doubts(snapshot, result, universe, dates)

    def backtest(
        self,
        entry: str = "True",
        *,
        rank: str | None = None,
        top: int = 10,
        rebalance: str | None = None,
        exit: str | None = None,
        stop: str | float | None = None,
        target: str | float | None = None,
        hold: int | None = None,
        short: bool = False,
        cost_bps: float = 5,
        cash: float = 100_000,
        universe: str | None = None,
        start: Day = None,
        end: Day = None,
        params: Mapping[str, Iterable[float]] | None = None,
    ) -> Backtest:
        """Simulate a portfolio of the `top` hits of `entry` by `rank`, traded at the next open.

        With `rebalance` (daily, weekly, monthly or quarterly) the positions are chosen afresh each period.
        Without it, a hit takes a free place and keeps it until the condition `exit` holds, the price moves
        the distance `stop` or `target`, or `hold` sessions pass. `params` gives values for names in the
        expressions. Every combination is run, and the result is the best one's.
        """
        from mdlake.studies.backtest.portfolio import Portfolio
        from mdlake.studies.backtest.run import run_backtest
        from mdlake.studies.rules import Rules

        snapshot, dates = self._daily(), (as_date(start), as_date(end))
        rules, portfolio = (
            Rules(entry, exit, stop, target, short, cost_bps, rank),
            Portfolio(top, rebalance, hold, cash),
        )
        result = run_backtest(snapshot, self.settings, rules, portfolio, dates, universe, params)
        return self._with_doubts(snapshot, result, universe, dates, result.exchange_rates)

    def factor(
        self,
        expression: str,
        horizons: int | Iterable[int] = (1, 5, 20),
        quantiles: int = 5,
        universe: str | None = None,
        start: Day = None,
        end: Day = None,
    ) -> Factor:
        """Measure how well an expression ranks instruments by their returns from the next open on."""
        from mdlake import doubt_warnings
        from mdlake.studies.factor import run_factor

        lengths = horizons if isinstance(horizons, Iterable) else [horizons]
        asked, dates = (self._daily(), self.settings), (as_date(start), as_date(end))
        result = run_factor(*asked, expression, lengths, quantiles, dates, universe)
        ranked = pl.Series(result.symbols, dtype=pl.String)
        doubt = doubt_warnings.warn_of_scan(
            self.events, *asked, [expression], ranked, universe, dates, "ranked instrument"
        )
        return result.drawn_from(*asked, doubt)

    def pairs(
        self,
        symbols: Symbols = None,
        *,
        universe: str | None = None,
        on: Day = None,
        bars: int = 252,
        logs: bool = True,
    ) -> Pairs:
        """Test every pair for cointegration (Engle-Granger), on the last `bars` adjusted closes to `on`."""
        from mdlake.studies.pairs import find_pairs

        snapshot = self._daily()
        panel, doubt = self._panel(snapshot, symbols, universe, on, bars)
        result = self._cached(lambda results: results.pairs(panel, logs)) or find_pairs(panel, logs)
        return result.drawn_from(snapshot, self.settings, doubt)

    def correlations(
        self, symbols: Symbols = None, *, universe: str | None = None, on: Day = None, bars: int = 252
    ) -> Correlations:
        """Correlate daily returns, over the last `bars` adjusted closes up to `on`."""
        from mdlake.studies.pairs import correlate

        panel, _ = self._panel(self._daily(), symbols, universe, on, bars)
        return self._cached(lambda results: results.correlations(panel)) or correlate(panel)

    def breadth(
        self, universe: str | None = None, *, market: str | None = None, start: Day = None, end: Day = None
    ) -> Breadth:
        """Count, by market and day, the instruments that rose, fell or closed above their averages.

        The result is a Polars frame, which covers the last year by default.
        """
        from mdlake import doubt_warnings
        from mdlake.studies.breadth import breadth

        code = find_market(market).code if market else None
        snapshot = self._daily()
        result = breadth(snapshot, self.settings, universe, code, as_date(start), as_date(end))
        doubt = doubt_warnings.warn_of_breadth(self.events, snapshot, universe, result)
        return result.drawn_from(snapshot, self.settings, doubt)

    def _cached(self, ask: Callable[[Results], Result]) -> Result | None:
        """Get a result through the Redis cache. Return None if the lake has no Redis."""
        if not (settings := self.settings).redis.url:
            return None
        from mdlake.sync.cached_results import cached_result

        return cached_result(settings, self.events, self._snapshot().manifest.lake_id, self._clock(), ask)

    def _panel(
        self, snapshot: Snapshot, symbols: Symbols, universe: str | None, on: Day, bars: int
    ) -> tuple[Panel, Notice | None]:
        from mdlake import doubt_warnings
        from mdlake.studies.pairs import read_panel

        panel = read_panel(snapshot, ids_of(snapshot, symbols, on, on), universe, as_date(on), bars)
        first = panel.closes["date"][0]
        return panel, doubt_warnings.warn_of_symbols(self.events, snapshot, panel.symbols, first)

    def _with_doubts(
        self, snapshot: Snapshot, result: Traded, universe: str | None, dates: Days, pairs: Iterable[str] = ()
    ) -> Traded:
        """Warn of any doubt about what was traded, what its rules read, and the exchange rates in `pairs`."""
        from mdlake import doubt_warnings

        texts = [*result.rules.values(), "benchmark()", *(f'of("{pair}", close)' for pair in pairs)]
        asked, traded = (snapshot, self.settings), result.trades["symbol"]
        doubt = doubt_warnings.warn_of_scan(
            self.events, *asked, texts, traded, universe, dates, "traded instrument"
        )
        return result.drawn_from(*asked, doubt)
