"""Bars and SQL."""

import polars as pl

from mdlake.api.base import Base, ids_of
from mdlake.model.arguments import Day, Symbols, as_date
from mdlake.model.timeframes import Timeframe
from mdlake.store import prices, views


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
        return prices.bars(snapshot, Timeframe(timeframe), ids, as_date(start), as_date(end), adjusted)

    def sql(self, query: str, *, as_of: int | None = None) -> pl.DataFrame:
        """Run DuckDB SQL on the views."""
        return views.query(self._snapshot(as_of), query)
