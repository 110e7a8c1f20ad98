"""Read only the bars that a calculation needs, in bounded batches of whole instruments."""

from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from mdlake.expr.plan import Runs
from mdlake.model.faults import REGULAR
from mdlake.model.parallel import batch_rows
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.prices import segments
from mdlake.prices.segments import Index
from mdlake.store import tables
from mdlake.store.histories import read_histories
from mdlake.store.snapshot import Snapshot

_BATCH_ROWS = 750_000  # larger batches need fresh memory, and smaller ones open each file more often
_WORTH_TRIMMING = 0.85  # copying the needed rows takes longer than computing on a few more
_MOST_DAYS = (date.max - date.min).days
_SHORT_SESSION = timedelta(hours=6)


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


def days_for(bars: int, timeframe: Timeframe) -> int:
    """Estimate how many calendar days hold this many bars, allowing for weekends and holidays."""
    if not bars or timeframe is Timeframe.W1:
        return bars * 7
    sessions = bars * min(timeframe.length / _SHORT_SESSION, 1)
    return round(sessions * 1.47) + (4 if timeframe.intraday else 8)


class Batch(NamedTuple):
    rows: pl.DataFrame
    spans: pl.DataFrame  # a row for each instrument that has any bars in `rows`
    runs: Runs
    since: Index  # each one's first row on or after its `since` day


class History:
    """Reads the bars of spans, which are `stored_series` with `anchor`, `since` and `until` added."""

    def __init__(self, snapshot: Snapshot, timeframe: Timeframe) -> None:
        self.snapshot, self.timeframe = snapshot, timeframe

    def groups(self, spans: pl.DataFrame, lookback: int) -> list[pl.DataFrame]:
        """Group the instruments that start at about the same time, so that none is read from too far back."""
        first, last, anchor, until = (
            pl.col(name).cast(pl.Int32) for name in ("first", "last", "anchor", "until")
        )
        start = pl.max_horizontal(first, anchor - self.days_for(lookback))
        age = (until.max() - start).clip(1).log(1.25).floor()
        rows = pl.col("bars") * (until - start + 1).clip(0) / (last - first + 1)
        spans = spans.with_columns(_age=pl.when(start > first).then(age), _rows=rows)
        size = batch_rows(float(spans["_rows"].sum()), _BATCH_ROWS)
        earlier = (pl.col("_rows").cum_sum() - pl.col("_rows")).over("_age")
        return spans.with_columns(_batch=earlier // size).partition_by("_age", "_batch")

    def read(self, spans: pl.DataFrame, columns: Iterable[str], lookback: int) -> Iterator[Batch]:
        """Yield each instrument's bars from `lookback` bars before its `anchor` day to its `until` day."""
        columns = list(dict.fromkeys([ID, *self.timeframe.time_columns, *columns]))
        days = self.days_for(lookback)
        while not spans.is_empty():
            start = max(cast(date, spans["first"].min()), _days_before(spans["anchor"], days))
            rows = self.bars(spans, start, cast(date, spans["until"].max()), columns)
            first, anchor, since, until = _rows_of(spans, rows)
            short = (anchor - first < lookback) & (spans["first"] < start).to_numpy()
            needed = np.maximum(first, anchor - lookback)
            if (until - needed).sum() < _WORTH_TRIMMING * rows.height:
                first = needed
            if (kept := ~short & (first < until)).any():
                first, anchor, since, until = first[kept], anchor[kept], since[kept], until[kept]
                moved = until - (until - first).cumsum()  # how many rows are dropped before each one
                those = spans.filter(kept)
                runs = Runs(first - moved, anchor - moved, until - moved, those)
                yield Batch(segments.between(rows, first, until), those, runs, since - moved)
            # A series with gaps needs more days than estimated.
            spans, days = spans.filter(short), min(days * 4, _MOST_DAYS)

    def days_for(self, bars: int) -> int:
        return min(days_for(bars, self.timeframe), _MOST_DAYS)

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


def _days_before(dates: pl.Series, days: int) -> date:
    return date.fromordinal(max(cast(date, dates.min()).toordinal() - days, 1))


def _rows_of(spans: pl.DataFrame, rows: pl.DataFrame) -> list[Index]:
    """Find each instrument's first row, those of its `anchor` and `since` days, and the row after `until`."""
    ids, owners, days = spans[ID].to_numpy(), rows[ID].to_numpy(), rows["date"].to_physical().to_numpy()
    first, end = owners.searchsorted(ids, "left"), owners.searchsorted(ids, "right")
    if rows.is_empty():
        return [first] * 4
    # One binary search for all of them, each within its own instrument's rows.
    wanted = spans[["anchor", "since", "until"]].to_numpy().T.astype(np.int32)
    wanted[-1] += 1
    found = np.tile(first, (3, 1))
    for power in reversed(range(int((end - first).max()).bit_length())):
        further = np.minimum(found + 2**power, end)
        found = np.where(days[further - 1] < wanted, further, found)
    return [first, *found]
