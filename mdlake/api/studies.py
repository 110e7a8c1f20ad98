"""Explanations, studies, pairs, breadth and profiles."""

from collections.abc import Iterable

import polars as pl

from mdlake.api.base import Base, ids_of
from mdlake.jobs import cataloguing
from mdlake.model.arguments import Day, Symbols, as_date
from mdlake.model.markets import find_market
from mdlake.model.timeframes import Timeframe
from mdlake.research.studies.breadth import breadth
from mdlake.research.studies.explanation import Explanation, explain
from mdlake.research.studies.pairs import Correlations, Pairs, correlate, find_pairs
from mdlake.research.studies.panel import Panel, read_panel
from mdlake.research.studies.profile import Profile, profile
from mdlake.research.studies.study import Study, run_study


class Studies(Base):
    def explain(
        self, scan: str, symbol: str, on: Day = None, timeframe: str = "1d", universe: str | None = None
    ) -> Explanation:
        """Each clause's values and verdict in the same `scan` call, or the cause in the data."""
        snapshot, day = self._snapshot(), as_date(on)
        [instrument] = cataloguing.resolve(snapshot, [symbol], day, day)
        where = Timeframe(timeframe), day, universe
        return explain(snapshot, self._snapshot, self.settings, scan, instrument, *where)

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
        return run_study(self._snapshot(), self.settings, scan, held, short, cooldown, dates, universe)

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
        return find_pairs(self._panel(symbols, universe, on, bars), logs)

    def correlations(
        self, symbols: Symbols = None, *, universe: str | None = None, on: Day = None, bars: int = 252
    ) -> Correlations:
        """Of daily returns, over the last `bars` adjusted closes up to `on`."""
        return correlate(self._panel(symbols, universe, on, bars))

    def breadth(
        self, universe: str | None = None, *, market: str | None = None, start: Day = None, end: Day = None
    ) -> pl.DataFrame:
        """By market and day, for the last year by default: how many members rose, fell, or stood high."""
        code = find_market(market).code if market else None
        return breadth(self._snapshot(), self.settings, universe, code, as_date(start), as_date(end))

    def show(self, symbol: str, timeframe: str = "1d", *, adjusted: bool = True, bars: int = 500) -> Profile:
        """An instrument's newest bars, features, actions, facts and health, and the scans that hold it."""
        snapshot = self._snapshot()
        [instrument] = cataloguing.resolve(snapshot, [symbol])
        return profile(snapshot, self.settings, instrument, Timeframe(timeframe), adjusted, bars)

    def _panel(self, symbols: Symbols, universe: str | None, on: Day, bars: int) -> Panel:
        snapshot = self._snapshot()
        return read_panel(snapshot, ids_of(snapshot, symbols), universe, as_date(on), bars)
