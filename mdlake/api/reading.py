"""Bars and SQL."""

import warnings

import polars as pl

from mdlake.api.base import Base, ids_of
from mdlake.jobs import building
from mdlake.model.arguments import Day, Symbols, as_date
from mdlake.model.timeframes import Timeframe
from mdlake.store import prices, tables, views
from mdlake.store.snapshot import Snapshot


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
        snapshot = self._snapshot(as_of)
        ids = ids_of(snapshot, symbols, start, end)
        _warn_if_unbuilt(snapshot, Timeframe(timeframe), ids)
        return prices.bars(snapshot, Timeframe(timeframe), ids, as_date(start), as_date(end), adjusted)

    def sql(self, query: str, *, as_of: int | None = None) -> pl.DataFrame:
        """Run DuckDB SQL on the views."""
        snapshot = self._snapshot(as_of)
        result = views.query(snapshot, query)
        if result.is_empty():
            for timeframe in (each for each in Timeframe if f"_{each}" in query.lower()):
                _warn_if_unbuilt(snapshot, timeframe, None)
        return result


def _warn_if_unbuilt(snapshot: Snapshot, timeframe: Timeframe, ids: list[int] | None) -> None:
    """An empty answer must not pass for "no such bars" when they can be built."""
    daily_lake = timeframe is Timeframe.D1 and snapshot.parts(tables.bars(timeframe))[0].rows
    if not daily_lake and (hint := building.unbuilt(snapshot, timeframe, ids)):
        warnings.warn(hint, stacklevel=3)
