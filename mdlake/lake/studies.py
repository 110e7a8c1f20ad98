"""Explanations, studies, pairs, breadth and profiles."""

from collections.abc import Callable, Iterable
from contextlib import closing
from typing import TypeVar

import polars as pl

from mdlake.catalog import resolver
from mdlake.events import Notice
from mdlake.events.redis import RedisError
from mdlake.lake import doubts
from mdlake.lake.base import Base, ids_of
from mdlake.model.arguments import Day, Symbols, as_date
from mdlake.model.markets import find_market
from mdlake.model.timeframes import Timeframe
from mdlake.store.snapshot import Snapshot
from mdlake.studies.breadth import breadth
from mdlake.studies.explain import Explanation, explain
from mdlake.studies.pairs import Correlations, Pairs, Panel, correlate, find_pairs, read_panel
from mdlake.studies.profile import Profile, profile
from mdlake.studies.study import Study, run_study
from mdlake.sync.cache import Cache, Results

Result = TypeVar("Result")


class Studies(Base):
    def explain(
        self, scan: str, symbol: str, on: Day = None, timeframe: str = "1d", universe: str | None = None
    ) -> Explanation:
        """Each clause's values and verdict in the same `scan` call, or the cause in the data."""
        snapshot, day = self._snapshot(), as_date(on)
        [instrument] = resolver.resolve(snapshot, [symbol], day, day)
        snapshot, where = self._having(snapshot, Timeframe(timeframe)), (Timeframe(timeframe), day, universe)
        settings = self.settings
        result = explain(snapshot, self._snapshot, settings, scan, instrument, *where)
        doubts.warn_of_explanation(self.events, snapshot, settings, scan, instrument, universe, result.date)
        return result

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
    ) -> Study:
        """What followed the daily hits from `start` to `end`, entered at the next open.

        A hit counts only after `cooldown` sessions without one in that instrument.
        """
        held, dates = (
            horizons if isinstance(horizons, Iterable) else [horizons],
            (as_date(start), as_date(end)),
        )
        asked = self._daily(), self.settings
        result = run_study(*asked, scan, held, short, cooldown, dates, universe)
        texts, traded = [result.expression, "benchmark()"], result.trades["symbol"]
        doubts.warn_of_scan(self.events, *asked, texts, traded, universe, dates, "traded instrument")
        return result

    def pairs(
        self,
        symbols: Symbols = None,
        *,
        universe: str | None = None,
        on: Day = None,
        bars: int = 252,
        logs: bool = True,
    ) -> Pairs:
        """Engle-Granger tests of all pairs, on the last `bars` adjusted closes up to `on`."""
        panel = self._panel(symbols, universe, on, bars)
        return self._cached(lambda results: results.pairs(panel, logs)) or find_pairs(panel, logs)

    def correlations(
        self, symbols: Symbols = None, *, universe: str | None = None, on: Day = None, bars: int = 252
    ) -> Correlations:
        """Of daily returns, over the last `bars` adjusted closes up to `on`."""
        panel = self._panel(symbols, universe, on, bars)
        return self._cached(lambda results: results.correlations(panel)) or correlate(panel)

    def breadth(
        self, universe: str | None = None, *, market: str | None = None, start: Day = None, end: Day = None
    ) -> pl.DataFrame:
        """By market and day, for the last year by default: how many members rose, fell, or stood high."""
        code = find_market(market).code if market else None
        snapshot = self._daily()
        result = breadth(snapshot, self.settings, universe, code, as_date(start), as_date(end))
        doubts.warn_of_breadth(self.events, snapshot, universe, result)
        return result

    def show(self, symbol: str, timeframe: str = "1d", *, adjusted: bool = True, bars: int = 500) -> Profile:
        """An instrument's newest bars, features, actions, facts and health, and the scans that hold it."""
        snapshot = self._snapshot()
        [instrument] = resolver.resolve(snapshot, [symbol])
        snapshot = self._having(snapshot, Timeframe(timeframe), [instrument])
        result = profile(snapshot, self.settings, instrument, Timeframe(timeframe), adjusted, bars)
        doubts.warn_of_instruments(self.events, snapshot, [instrument])
        return result

    def _cached(self, ask: Callable[[Results], Result]) -> Result | None:
        """None without Redis. Its absence costs only time."""
        with closing(Cache(self.settings)) as cache:
            try:
                return (
                    ask(Results(cache, self._snapshot().manifest.lake_id, self._clock()))
                    if cache.enabled
                    else None
                )
            except RedisError as error:
                self.events.publish(Notice(f"{error} This result is not cached."))
                return None

    def _panel(self, symbols: Symbols, universe: str | None, on: Day, bars: int) -> Panel:
        snapshot = self._daily()
        panel = read_panel(snapshot, ids_of(snapshot, symbols, on, on), universe, as_date(on), bars)
        doubts.warn_of_symbols(self.events, snapshot, panel.symbols, panel.closes["date"][0])
        return panel

    def _daily(self) -> Snapshot:
        return self._having(self._snapshot(), Timeframe.D1)
