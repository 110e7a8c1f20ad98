"""Read a span of each instrument's bars, with a number of bars on either side, and no more history than that.

Writers read the bars around a change in this way, and calculations read the bars that they look back on.
"""

from collections.abc import Iterator
from datetime import date, timedelta
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from mdlake.model.faults import FLAGS_AS_MASK
from mdlake.model.parallel import batch_rows
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.prices import segments
from mdlake.prices.factors import IS_DIVIDEND
from mdlake.prices.ordering import in_order
from mdlake.prices.segments import Index
from mdlake.store import tables
from mdlake.store.series import series_with_bars
from mdlake.store.snapshot import Snapshot

_BATCH_ROWS = 750_000  # larger batches need fresh memory, and smaller ones open each file more often
_MOST_DAYS = (date.max - date.min).days
_SHORT_SESSION = timedelta(hours=6)
_DAY, _FIRST, _LAST = pl.col("date"), pl.col("first"), pl.col("last")


def spans_of(*dated: pl.DataFrame) -> pl.DataFrame:
    """Give each instrument's `first` and `last` date over all the given rows."""
    each = (rows.group_by(ID).agg(first=_DAY.min(), last=_DAY.max()) for rows in dated)
    return pl.concat(each).group_by(ID).agg(_FIRST.min(), _LAST.max())


def read_window(
    snapshot: Snapshot, timeframe: Timeframe, spans: pl.DataFrame, only: list[str] | None = None
) -> pl.DataFrame:
    """Read each instrument's bars from `first` to `last`, and one more on either side.

    The flags come as a bit mask. If `only` is given, the result has just those columns, the key, the date and
    the flags.
    """
    table, reader = tables.bars(timeframe), WindowReader(snapshot, timeframe)
    columns = [ID, *timeframe.time_columns, "flags", *only] if only else list(table.columns)
    series = series_with_bars(snapshot, spans[ID]).filter(timeframe=timeframe.value)
    asked = spans.select(ID, anchor="first", since="first", until="last")
    wanted = series.select(ID, "first", "last", "bars").join(asked, ID, maintain_order="left")
    found = [table.empty()[columns]]
    for group in reader.groups(wanted, 1) if wanted.height else ():
        found += (window.rows for window in reader.windows(group, columns, lookback=1, ahead=1))
    return in_order(pl.concat(found), table.key).with_columns(FLAGS_AS_MASK)


def dividends_due(listed: pl.DataFrame, spans: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """List the dividends whose previous close may lie in the window."""
    reach = spans.join(stored.group_by(ID).agg(next=_DAY.max()), ID, "left")
    open_ended = (pl.col("next") <= pl.col("last")).fill_null(True)
    return (
        listed.filter(pl.lit(spans["first"].min(), pl.Date) <= _DAY, IS_DIVIDEND)
        .join(reach, ID, maintain_order="left")
        .filter(pl.col("first") <= _DAY, open_ended | (pl.col("next") >= _DAY))
        .select(ID, "date", "kind")
    )


def days_for(bars: int, timeframe: Timeframe) -> int:
    """Estimate how many calendar days hold this many bars, allowing for weekends and holidays."""
    if not bars or timeframe is Timeframe.W1:
        return bars * 7
    sessions = bars * min(timeframe.length / _SHORT_SESSION, 1)
    return round(sessions * 1.47) + (4 if timeframe.intraday else 8)


class Window(NamedTuple):
    """The bars of some instruments, and where each one's lie among them."""

    rows: pl.DataFrame
    spans: pl.DataFrame  # a row for each instrument that has any bars in `rows`
    first: Index
    anchor: Index  # each one's first row on or after its `anchor` day
    since: Index  # the same for its `since` day
    end: Index


class WindowReader:
    """Reads spans, which have a series' `first`, `last` and `bars`, and days `anchor`, `since`, `until`."""

    age_ratio = 3.0  # spans are read together if their starts lie within this ratio of the same age
    worth_trimming = 1.0  # spare early bars are dropped if the needed ones are less than this share of a read

    def __init__(self, snapshot: Snapshot, timeframe: Timeframe) -> None:
        self.snapshot, self.timeframe = snapshot, timeframe

    def groups(self, spans: pl.DataFrame, lookback: int) -> list[pl.DataFrame]:
        """Group the instruments that start at about the same time, so that none is read from too far back."""
        first, last, anchor, until = (
            pl.col(name).cast(pl.Int32) for name in ("first", "last", "anchor", "until")
        )
        start = pl.max_horizontal(first, anchor - self.days_for(lookback))
        age = (until.max() - start).clip(1).log(self.age_ratio).floor()
        rows = pl.col("bars") * (until - start + 1).clip(0) / (last - first + 1)
        spans = spans.with_columns(_age=pl.when(start > first).then(age), _rows=rows)
        size = batch_rows(float(spans["_rows"].sum()), _BATCH_ROWS)
        earlier = (pl.col("_rows").cum_sum() - pl.col("_rows")).over("_age")
        return spans.with_columns(_batch=earlier // size).partition_by("_age", "_batch")

    def windows(
        self, spans: pl.DataFrame, columns: list[str], lookback: int, ahead: int = 0
    ) -> Iterator[Window]:
        """Yield each instrument's bars from `lookback` bars before `anchor` to `ahead` bars after `until`."""
        days = self.days_for(max(lookback, ahead))
        while not spans.is_empty():
            start = max(cast(date, spans["first"].min()), _shifted(spans["anchor"].min(), -days))
            stop = _shifted(spans["until"].max(), days if ahead else 0)
            rows = self.bars(spans, start, stop, columns)
            first, anchor, since, until, end = _rows_of(spans, rows)
            short = (anchor - first < lookback) & (spans["first"] < start).to_numpy()
            short |= (end - until < ahead) & (spans["last"] > stop).to_numpy()
            needed, end = np.maximum(first, anchor - lookback), np.minimum(end, until + ahead)
            if (end - needed).sum() < self.worth_trimming * rows.height:
                first = needed
            if (kept := ~short & (first < end)).any():
                places = first, anchor, since, end = first[kept], anchor[kept], since[kept], end[kept]
                moved = end - (end - first).cumsum()  # how many rows are dropped before each one
                trimmed = segments.between(rows, first, end)
                yield Window(trimmed, spans.filter(kept), *(each - moved for each in places))
            # A series with gaps needs more days than estimated.
            spans, days = spans.filter(short), min(days * 4, _MOST_DAYS)

    def days_for(self, bars: int) -> int:
        return min(days_for(bars, self.timeframe), _MOST_DAYS)

    def bars(self, spans: pl.DataFrame, start: date, end: date, columns: list[str]) -> pl.DataFrame:
        return self.snapshot.read(tables.bars(self.timeframe), spans[ID], start, end, columns)


def _shifted(day: object, days: int) -> date:
    return date.fromordinal(min(max(cast(date, day).toordinal() + days, 1), date.max.toordinal()))


def _rows_of(spans: pl.DataFrame, rows: pl.DataFrame) -> list[Index]:
    """Find each one's first row, those of `anchor` and `since`, and the rows after `until` and its last."""
    ids, owners, days = spans[ID].to_numpy(), rows[ID].to_numpy(), rows["date"].to_physical().to_numpy()
    first, end = owners.searchsorted(ids, "left"), owners.searchsorted(ids, "right")
    if rows.is_empty():
        return [first] * 5
    # One binary search for all of them, each within its own instrument's rows.
    wanted = spans[["anchor", "since", "until"]].to_numpy().T.astype(np.int32)
    wanted[-1] += 1
    found = np.tile(first, (3, 1))
    for power in reversed(range(int((end - first).max()).bit_length())):
        further = np.minimum(found + 2**power, end)
        found = np.where(days[further - 1] < wanted, further, found)
    return [first, *found, end]
