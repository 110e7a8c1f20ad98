"""The record of what has been read: of each market's days, and for each instrument."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import NamedTuple

import polars as pl

from mdlake.model.schemas import ID, INSTANT, Columns
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables import Table
from mdlake.store.tables.market_days import FETCHED_DAYS, MARKET_DAYS, MARKET_SYMBOLS
from mdlake.store.transaction import Transaction

BARS = "bar"  # the `kind` of a day's bars, beside those of its actions
REQUESTED: Columns = {
    "provider": pl.String(),
    ID: pl.Int32(),
    "provider_symbol": pl.String(),
    **dict.fromkeys(["first", "last", "start"], pl.Date()),
    "whole": pl.Boolean(),  # it reaches back as far as the user wants, so it ends a first load
}


class Source(NamedTuple):
    """One provider's market."""

    provider: str
    market: str

    def read(self, snapshot: Snapshot, table: Table) -> pl.DataFrame:
        return snapshot.read(table).filter(provider=self.provider, market=self.market)

    def label(self, rows: pl.DataFrame, day: str = "date") -> pl.DataFrame:
        """Add the columns that begin the key of a market's tables."""
        return rows.with_columns(
            year=pl.col(day).dt.year(), provider=pl.lit(self.provider), market=pl.lit(self.market)
        )


def reads(snapshot: Snapshot, source: Source, kind: str) -> pl.DataFrame:
    """List when each day's bars or actions were last `read`, and how many `rows` they had, oldest first."""
    return source.read(snapshot, MARKET_DAYS).filter(kind=str(kind)).select("date", "read", "rows")


def record_reads(tx: Transaction, source: Source, kind: str, counts: pl.DataFrame, now: datetime) -> None:
    """Record the `rows` of each `date`, which are null if its request failed."""
    rows = counts.with_columns(kind=pl.lit(str(kind)), read=pl.lit(now, INSTANT))
    tx.put(MARKET_DAYS, source.label(rows))


def record_symbols(tx: Transaction, source: Source, bars: pl.DataFrame) -> None:
    """Record the first day of each symbol that a market's `bars` have."""
    seen = bars.group_by(provider_symbol="symbol").agg(first=pl.min("date")).drop_nulls()
    known = source.read(tx, MARKET_SYMBOLS)
    earlier = seen.join(known, "provider_symbol", "left", suffix="_old").remove(
        pl.col("first") >= pl.col("first_old")
    )
    outdated = known.join(earlier, "provider_symbol", "semi").select(MARKET_SYMBOLS.key)
    tx.swap(MARKET_SYMBOLS, outdated, source.label(earlier, "first"))


def first_possible_days(
    snapshot: Snapshot, source: Source, sessions: Sequence[date], symbols: pl.DataFrame
) -> pl.DataFrame:
    """Give each instrument the first day on which one of its `symbols` was `seen`, or that is unread."""
    known = source.read(snapshot, MARKET_SYMBOLS).select("provider_symbol", seen="first")
    read = set(reads(snapshot, source, BARS).drop_nulls("rows")["date"] if known.height else [])
    unread = next((day for day in sessions if day not in read), date.max)
    firsts = symbols.join(known, "provider_symbol", "left").group_by(ID).agg(pl.min("seen"))
    return firsts.with_columns(seen=pl.min_horizontal("seen", unread))


def fetched_days(snapshot: Snapshot, provider: str) -> pl.DataFrame:
    return snapshot.read(FETCHED_DAYS).filter(provider=provider).drop("provider")


def still_loading(snapshot: Snapshot) -> pl.DataFrame:
    """List `instrument_id, provider` where a first load has yet to reach its oldest day."""
    return snapshot.read(FETCHED_DAYS).filter("loading").select(ID, "provider")


def record_fetched(tx: Transaction, provider: str, days: pl.DataFrame) -> None:
    """Store the days that a provider has now been asked for, by instrument."""
    rows = FETCHED_DAYS.conform(days.with_columns(provider=pl.lit(provider)))
    tx.put(FETCHED_DAYS, rows.join(tx.read(FETCHED_DAYS), rows.columns, "anti", nulls_equal=True))


def extend_fetched(tx: Transaction, requests: pl.DataFrame) -> None:
    """Add the days of requests for single symbols, which have the columns of `REQUESTED`."""
    if requests.is_empty():
        return
    whole = pl.col("whole")
    days = (
        requests.sort("last")
        .group_by(FETCHED_DAYS.key)
        .agg(
            pl.last("provider_symbol", "last"),
            pl.min("first"),
            whole.any(),
            pl.col("start").filter(whole).first(),
        )
        .join(tx.read(tables.INSTRUMENTS), ID, "semi")
    )
    rows = days.join(tx.read(FETCHED_DAYS), FETCHED_DAYS.key, "left", suffix="_old").with_columns(
        first=pl.min_horizontal("first", "first_old"),
        last=pl.max_horizontal("last", "last_old"),
        start=pl.when(whole).then("start").otherwise("start_old"),
        loading=pl.col("loading").fill_null(False) & ~whole,
    )
    tx.put(FETCHED_DAYS, rows)
