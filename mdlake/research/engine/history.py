"""Read only the bars that a calculation needs, in bounded batches of whole instruments."""

from collections.abc import Iterable, Iterator
from datetime import date
from typing import NamedTuple

import polars as pl

from mdlake.expr.plan import Runs
from mdlake.model.faults import REGULAR
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.prices import segments
from mdlake.prices.segments import Index
from mdlake.store import tables
from mdlake.store.histories import read_histories
from mdlake.store.snapshot import Snapshot
from mdlake.store.window import WindowReader


def stored_series(snapshot: Snapshot, timeframe: Timeframe, ids: Iterable[int] | None = None) -> pl.DataFrame:
    """List `instrument_id, first, last, bars, changed_from` for the series that have bars."""
    found = snapshot.read(tables.SERIES, ids).filter(pl.col("timeframe") == timeframe, pl.col("bars") > 0)
    return found.select(ID, "first", "last", "bars", "changed_from")


def spanning(series: pl.DataFrame, start: date | None, end: date | None) -> pl.DataFrame:
    """Keep the series that overlap the range, and add the overlap as `since` and `until`."""
    spans = series.with_columns(
        since=pl.col("first").clip(start or date.min), until=pl.col("last").clip(None, end or date.max)
    )
    return spans.filter(pl.col("since") <= pl.col("until"))


def regular_bars(
    snapshot: Snapshot, timeframe: Timeframe, ids: Iterable[int], start: date | None, end: date | None
) -> pl.LazyFrame:
    rows = snapshot.scan(tables.bars(timeframe), ids, start, end)
    return rows.filter(REGULAR) if timeframe.intraday else rows


class Batch(NamedTuple):
    rows: pl.DataFrame
    spans: pl.DataFrame  # a row for each instrument that has any bars in `rows`
    runs: Runs
    since: Index  # each one's first row on or after its `since` day


class History(WindowReader):
    """Reads the regular bars of spans, which are `stored_series` with `anchor`, `since` and `until` added."""

    age_ratio = 1.25  # a calculation pays for each spare bar, and not only for reading it
    worth_trimming = 0.85  # copying the needed rows takes longer than computing on a few more

    def read(self, spans: pl.DataFrame, columns: Iterable[str], lookback: int) -> Iterator[Batch]:
        """Yield each instrument's bars from `lookback` bars before its `anchor` day to its `until` day."""
        columns = list(dict.fromkeys([ID, *self.timeframe.time_columns, *columns]))
        for rows, those, first, anchor, since, end in self.windows(spans, columns, lookback):
            yield Batch(rows, those, Runs(first, anchor, end, those), since)

    def bars(self, spans: pl.DataFrame, start: date, end: date, columns: list[str]) -> pl.DataFrame:
        # A test of the date takes time even if every bar passes it.
        since = start if (spans["first"] < start).any() else None
        until = end if (spans["last"] > end).any() else None
        if not self.timeframe.intraday:
            return read_histories(
                self.snapshot, tables.bars(self.timeframe), spans[ID], since, until, columns
            )
        rows = regular_bars(self.snapshot, self.timeframe, spans[ID], since, until)
        return segments.together(rows.select(columns).collect())
