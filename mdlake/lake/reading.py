"""Bars and SQL."""

import warnings

import polars as pl

from mdlake.lake import doubts
from mdlake.lake.base import Base, has_finer, ids_of
from mdlake.model.arguments import Day, Symbols, as_date
from mdlake.model.timeframes import Timeframe
from mdlake.store import prices, tables, views


class Reading(Base):
    def bars(
        self,
        symbols: Symbols = None,
        timeframe: str = "1d",
        start: Day = None,
        end: Day = None,
        *,
        adjusted: bool = True,
        as_of: int | None = None,
    ) -> pl.LazyFrame:
        """Bars from `start` through `end`, adjusted to today or as traded, each symbol's in time order."""
        snapshot = self._snapshot(as_of, None if as_of is None else self._holders(symbols))
        ids = ids_of(snapshot, symbols, start, end)
        snapshot = self._having(snapshot, Timeframe(timeframe), ids)
        bars = prices.bars(snapshot, Timeframe(timeframe), ids, as_date(start), as_date(end), adjusted)
        doubts.warn_of_instruments(self.events, snapshot, ids)
        return bars

    def sql(self, query: str, *, as_of: int | None = None) -> pl.DataFrame:
        """Run DuckDB SQL on the views."""
        snapshot = self._snapshot(as_of)
        result = views.query(snapshot, query)
        # An empty answer must not pass for "no such bars" when they can be built.
        for timeframe in views.timeframes_in(query) if result.is_empty() else ():
            if not snapshot.has(tables.bars(timeframe)) and has_finer(snapshot, timeframe):
                hint = (
                    f"No {timeframe} bars are stored. `mdlake build {timeframe}` makes them from finer ones."
                )
                warnings.warn(hint, stacklevel=2)
        doubts.warn_of_query(self.events, snapshot, query, result)
        return result
