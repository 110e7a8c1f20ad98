"""Which day a scan looks at in each market, and which instruments it looks at there."""

from datetime import date, timedelta
from typing import cast

import polars as pl

from mdlake.ingest.faults import Flag
from mdlake.model.errors import UsageError, suggest
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.history import lacks, regular_bars, stored_series
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot


def candidates(
    snapshot: Snapshot, timeframe: Timeframe, on: date | None, universe: str | None
) -> pl.DataFrame:
    """Active instruments with their `stored_series` columns and the `date` to scan, all null without bars."""
    catalog = snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol", "market", "active"]).filter("active")
    found = catalog.join(stored_series(snapshot, timeframe), ID, "left", maintain_order="left")
    if on:
        day = pl.lit(on)
    else:
        markets = found.drop_nulls("last").partition_by("market")
        days = {series["market"][0]: last_trading_day(snapshot, timeframe, series) for series in markets}
        day = pl.col("market").replace_strict(days, default=None, return_dtype=pl.Date)
    found = found.with_columns(date=day)
    return found if universe is None else _members(snapshot, found, universe)


def last_trading_day(
    snapshot: Snapshot, timeframe: Timeframe, series: pl.DataFrame, limit: date = date.max
) -> date | None:
    """The newest day up to `limit` with a regular bar. It goes by the flags, and loads no calendar."""
    if (newest := cast(date | None, series["last"].max())) is None:
        return None
    end = min(newest, limit)
    for start in (end, max(end, date(2, 1, 1)) - timedelta(days=14), None):
        rows = regular_bars(snapshot, timeframe, series[ID], start, end).filter(lacks(Flag.CLOSED_DAY))
        if day := rows.select(pl.col("date").max()).collect().item():
            return cast(date, day)
    return None


def _members(snapshot: Snapshot, found: pl.DataFrame, universe: str) -> pl.DataFrame:
    members = snapshot.read(tables.MEMBERS)
    names = members["universe"].unique().sort().to_list()
    if universe not in names:
        listing = f" There are {', '.join(names)}." if names else " Make one with `mdlake add --universe`."
        raise UsageError(f"There is no universe {universe!r}.{suggest(universe, names) or listing}")
    day = pl.col("date")
    outside = ((day < pl.col("first")) | (day > pl.col("last"))).fill_null(False)
    current = members.filter(universe=universe).join(found.select(ID, "date"), ID).filter(~outside)
    return found.filter(pl.col(ID).is_in(current[ID].implode()))
