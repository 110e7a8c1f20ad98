"""Read only the bars that a calculation needs, in bounded batches of whole instruments."""

from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from typing import cast

import numpy as np
import polars as pl

from mdlake.expr.graph import ROW, STEP
from mdlake.model.faults import REGULAR
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.prices import segments
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

_BATCH_ROWS = 500_000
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


def batches(
    snapshot: Snapshot, timeframe: Timeframe, spans: pl.DataFrame, columns: Iterable[str], lookback: int
) -> Iterator[pl.DataFrame]:
    """Yield each instrument's bars from `lookback` bars before its `anchor` day to its `until` day.

    `spans` is `stored_series` with those two columns added. Rows are numbered by ROW and STEP.
    """
    days = days_for(lookback, timeframe)
    columns = [name for name in dict.fromkeys([ID, *timeframe.time_columns, *columns]) if name != ROW.key]
    while not spans.is_empty():
        short = []
        for batch in _batched(spans, days):
            start, end = cast(date, batch["_start"].min()), cast(date, batch["until"].max())
            rows = regular_bars(snapshot, timeframe, batch[ID], start, end).select(columns).collect()
            rows, lacking = _numbered(segments.together(rows), batch, start, lookback)
            short += lacking
            if not rows.is_empty():
                yield rows
        # A series with gaps needs more days than estimated.
        spans, days = spans.filter(pl.col(ID).is_in(short)), days * 4


def days_for(bars: int, timeframe: Timeframe) -> int:
    """Estimate how many calendar days hold this many bars, allowing for weekends and holidays."""
    if not bars or timeframe is Timeframe.W1:
        return bars * 7
    sessions = bars * min(timeframe.length / _SHORT_SESSION, 1)
    return round(sessions * 1.47) + (4 if timeframe.intraday else 8)


def _batched(spans: pl.DataFrame, days: int) -> list[pl.DataFrame]:
    """Group the instruments that start at about the same time, so that none is read from too far back."""
    first, last, anchor, until = (
        pl.col(name).cast(pl.Int32) for name in ("first", "last", "anchor", "until")
    )
    start = pl.max_horizontal(first, anchor - days)
    age = (until.max() - start).clip(1).log(1.25).floor()
    rows = pl.col("bars") * (until - start + 1).clip(0) / (last - first + 1)
    return (
        spans.with_columns(_start=start.cast(pl.Date), _age=pl.when(start > first).then(age), _rows=rows)
        .with_columns(_batch=pl.col("_rows").cum_sum().over("_age") // _BATCH_ROWS)
        .partition_by("_age", "_batch")
    )


def _numbered(
    rows: pl.DataFrame, batch: pl.DataFrame, start: date, lookback: int
) -> tuple[pl.DataFrame, list[int]]:
    """Number the rows of the instruments that have enough bars since `start`, and list the other ids."""
    bounds = batch.with_columns(start=start)
    start_row, anchor, end = segments.positions(rows, bounds, start="left", anchor="left", until="right")
    short = (anchor - start_row < lookback) & (batch["first"] < start).to_numpy()
    begin = np.where(short, end, np.maximum(start_row, anchor - lookback))
    length, lead = (end - begin).astype(np.int32), (anchor - begin).astype(np.int32)
    row = np.arange(length.sum(), dtype=np.int32)
    row -= (length.cumsum(dtype=np.int32) - length).repeat(length)
    numbers = [pl.Series(ROW.key, row), pl.Series(STEP, row - lead.repeat(length))]
    return segments.between(rows, begin, end).hstack(numbers), batch[ID].filter(short).to_list()
