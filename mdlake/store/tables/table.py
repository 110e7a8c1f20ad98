"""The definition of a table, and how its rows are divided into periods by date.

Columns use only types that Spark and Trino can read too. A dated table has a small recent period, which each
refresh rewrites, and older periods that rarely change.
"""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from datetime import date
from functools import cached_property
from typing import Literal

import msgspec
import polars as pl

from mdlake.model.schemas import OHLCV, Columns
from mdlake.model.timeframes import Timeframe

TEXT, DATE, FLAG, NUMBER = pl.String(), pl.Date(), pl.Boolean(), pl.Float64()
SERIAL, COUNT, RANK = pl.Int32(), pl.Int64(), pl.Int8()
OHLCV_COLUMNS: Columns = dict.fromkeys(OHLCV, NUMBER)

# What happens to an instrument's rows when it is merged into another:
#   move       the other instrument takes them all
#   fill       it takes those for which it has no row with the same key, timeframe and kind
#   reconcile  code that knows the table combines the two instruments' rows
#   drop       they are deleted
#   keep       they stay as they are; for a table that is not about instruments
OnMerge = Literal["move", "fill", "reconcile", "drop", "keep"]
# What happens to them when it is purged. Records of past runs are kept.
OnPurge = Literal["delete", "keep"]


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    columns: Columns
    key: tuple[str, ...]  # the sort order; the first is an integer, and files are cut along it
    timeframe: Timeframe | None = None
    periods: Timeframe | None = None  # cut by `date` too, into periods that suit this timeframe
    open_ended: bool = False  # the user's features add columns
    part_rows: int = 100_000
    journal: bool = False  # one value of the leading key may go on from a full file into the next

    # The policies have no defaults, so that a new table cannot be forgotten.
    _: KW_ONLY
    on_merge: OnMerge
    on_purge: OnPurge
    derived: bool  # it can be worked out again, so a repair does not look for its lost rows
    synced: bool  # TimescaleDB holds a copy

    @property
    def folder(self) -> str:
        return f"{self.name}/timeframe={self.timeframe}" if self.timeframe else self.name

    def empty(self) -> pl.DataFrame:
        return self._empty.clone()

    @cached_property
    def _empty(self) -> pl.DataFrame:
        return pl.DataFrame(schema=self.columns)

    def conform(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Put `rows` in this table's columns and types, with nulls for the columns that they lack."""
        if rows.columns == self._empty.columns and rows.dtypes == self._empty.dtypes:
            return rows.clone()
        # Working on the columns themselves takes a tenth of the time that a query would.
        given = {column.name: column for column in rows.get_columns()}
        columns = []
        for blank in self._empty.get_columns():
            column = given.pop(blank.name, None)
            if column is None:
                column = blank.clear(rows.height)
            columns.append(column if column.dtype == blank.dtype else column.cast(blank.dtype))
        return pl.DataFrame([*columns, *given.values()] if self.open_ended else columns)


RECENT = "recent"
_ARCHIVE = "archive"
_MANY_ROWS = 100_000


class Cuts(msgspec.Struct, frozen=True):
    """The days before `archive_end` share one period, and so do the days from `recent_start` on.

    The periods between them are years, or quarters for one-minute bars.
    """

    archive_end: date
    recent_start: date


def advance(cuts: Cuts | None, timeframe: Timeframe, newest: date) -> Cuts:
    """Return the cuts to use once `newest` is stored. They move rarely, and never back."""
    # Keep at least `kept` days recent, so that an overlap stays inside them.
    kept, stride = (3, 4) if timeframe.intraday else (14, 28)
    start = date.fromordinal((newest.toordinal() - kept) // stride * stride)
    if cuts is None:
        return Cuts(date.min if timeframe.intraday else date(newest.year - 1, 1, 1), start)
    return Cuts(cuts.archive_end, max(cuts.recent_start, start))


def split(rows: pl.DataFrame, cuts: Cuts, timeframe: Timeframe) -> Iterator[tuple[str, pl.DataFrame]]:
    """Yield each period's name and its rows, in their given order."""
    if isinstance(first := rows["date"].min(), date) and first >= cuts.recent_start:
        yield RECENT, rows
        return
    day = pl.col("date")
    days = rows.select(pl.date_range(day.min(), day.max()).alias("date"))
    name = day.dt.year().cast(pl.String)
    if timeframe is Timeframe.M1:
        name += "Q" + day.dt.quarter().cast(pl.String)
    period = (
        pl.when(day >= cuts.recent_start)
        .then(pl.lit(RECENT))
        .when(day < cuts.archive_end)
        .then(pl.lit(_ARCHIVE))
        .otherwise(name)
    )
    spans = days.group_by(period.alias("period")).agg(first=day.min(), last=day.max())
    for period_name, first, last in spans.iter_rows():
        if (own := rows if spans.height == 1 else _kept(rows, rows["date"].is_between(first, last))).height:
            yield period_name, own


def _kept(rows: pl.DataFrame, wanted: pl.Series) -> pl.DataFrame:
    """Filter `rows`. Long stretches of them, such as most of a first load, are sliced instead of copied."""
    if rows.height > _MANY_ROWS and (stretches := wanted.rle().struct.unnest()).height * 500 < wanted.sum():
        slices = stretches.with_columns(start=pl.col("len").cum_sum() - pl.col("len")).filter("value")
        return pl.concat(map(rows.slice, slices["start"], slices["len"]), rechunk=False)
    return rows.filter(wanted)
