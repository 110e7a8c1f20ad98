"""Read only the stored bars that a change can affect, so that a refresh does not slow as history grows."""

from datetime import date, timedelta
from typing import cast

import polars as pl

from mdlake.model.faults import FLAGS_AS_MASK
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.prices import segments
from mdlake.prices.factors import IS_DIVIDEND
from mdlake.prices.ordering import in_order, without
from mdlake.store import tables
from mdlake.store.series import series_with_bars
from mdlake.store.snapshot import Snapshot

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
    table = tables.bars(timeframe)
    columns = [ID, *timeframe.time_columns, "flags", *only] if only else list(table.columns)
    series = series_with_bars(snapshot, spans[ID]).filter(timeframe=timeframe.value)
    wanted = spans.join(series.select(ID, oldest="first", newest="last"), ID)
    found, margin = [table.empty()[columns]], 1 if timeframe.intraday else 8
    while not wanted.is_empty():
        rows = _read(snapshot, timeframe, wanted, timedelta(days=margin), columns)
        seen = wanted.join(rows.group_by(ID).agg(low=_DAY.min(), high=_DAY.max()), ID, "left")
        reached = ((pl.col("low") < _FIRST) | (pl.col("low") == pl.col("oldest"))) & (
            (pl.col("high") > _LAST) | (pl.col("high") == pl.col("newest"))
        )
        exhausted = margin > (date.max - date.min).days // 40
        wanted = seen.filter(~reached.fill_null(False) & (not exhausted)).select(wanted.columns)
        found.append(without(rows, wanted, [ID]))
        margin *= 6

    rows = in_order(pl.concat(found), table.key)
    rows = rows.hstack(segments.spread(spans.select(ID, "first", "last"), rows))
    before, after = _DAY < _FIRST, _DAY > _LAST
    same_next, same_previous = pl.col(ID) == pl.col(ID).shift(-1), pl.col(ID) == pl.col(ID).shift()
    spare = (before.shift(-1) & same_next) | (after.shift() & same_previous)
    return rows.filter(~spare.fill_null(False)).drop("first", "last").with_columns(FLAGS_AS_MASK)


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


def _read(
    snapshot: Snapshot, timeframe: Timeframe, wanted: pl.DataFrame, margin: timedelta, columns: list[str]
) -> pl.DataFrame:
    reach = wanted.select(
        ID,
        start=pl.min_horizontal(_FIRST - margin, "newest"),
        end=pl.max_horizontal(_LAST + margin, "oldest"),
    )
    # Instruments that reach about equally far back are read together, so one backfill slows no other.
    age = (pl.col("start").max() - pl.col("start")).dt.total_days().log1p().floor()
    return pl.concat(
        snapshot.read(
            tables.bars(timeframe),
            group[ID],
            cast(date, group["start"].min()),
            cast(date, group["end"].max()),
            columns,
        )
        for _, group in reach.group_by(age)
    )
