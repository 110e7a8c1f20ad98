"""Narrow a frame of bars or features to a universe's members, or turn it into a column for each symbol."""

from datetime import date

import polars as pl

from mdlake.model.errors import UsageError, suggest
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.scan_days import members, scan_periods, scannable
from mdlake.store.snapshot import Snapshot

_NOT_FEATURES = {"symbol", "date", "ts", "close", "adj_close", "factor", ID}


def member_ids(
    snapshot: Snapshot, universe: str, ids: list[int] | None, start: date | None, end: date | None
) -> list[int]:
    """List the instruments that were members at some time in the range, among `ids` if those are given."""
    stays = members(snapshot, universe).filter(
        pl.col("joined") <= (end or date.max), pl.col("left") >= (start or date.min)
    )
    return sorted(set(stays[ID]) if ids is None else set(stays[ID]) & set(ids))


def while_members(
    rows: pl.LazyFrame, snapshot: Snapshot, timeframe: Timeframe, universe: str
) -> pl.LazyFrame:
    """Keep each instrument's rows from the days on which a scan of the universe would include it."""
    periods = scan_periods(snapshot, scannable(snapshot, timeframe), universe)
    stays = periods.lazy().rename({"first": "_joined", "last": "_left"})
    joined = rows.join(stays, ID, maintain_order="left")
    return joined.filter(pl.col("date").is_between("_joined", "_left")).drop("_joined", "_left")


def only_feature(rows: pl.LazyFrame) -> str:
    """Name the one feature that a frame of features has, which may be the close."""
    names = [name for name in rows.collect_schema() if name not in _NOT_FEATURES] or ["close"]
    if len(names) > 1:
        raise UsageError(f"A wide frame holds one value. Ask for one expression, or pass wide={names[0]!r}.")
    return names[0]


def widen(rows: pl.LazyFrame, timeframe: Timeframe, value: str) -> pl.LazyFrame:
    """Give a row for each time and a column of `value` for each symbol. A missing bar stays null."""
    names, key = rows.collect_schema().names(), timeframe.key
    if value not in (values := [name for name in names if name not in ("symbol", key)]):
        raise UsageError(f"There is no column {value!r} to make wide.{suggest(str(value), values)}")
    long = rows.select(key, "symbol", value=pl.nth(names.index(value))).collect()
    return long.pivot("symbol", index=key, values="value", sort_columns=True).sort(key).lazy()
