"""What the lake remembers of the lists that it follows, and which of their instruments' faults it tolerates.

`list_updates.py` applies a downloaded list, and `past_members.py` looks after those that have left one.
"""

from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

import polars as pl

from mdlake.catalog.spans import Span
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.lists import FROM_LISTS, LIST_ENTRIES, LISTS
from mdlake.store.transaction import Transaction

IS_CURRENT = pl.col("last").is_null()
_WITH_SECTORS = "sp500"
_GICS_NAMES = {  # by Yahoo's, where they differ
    "Basic Materials": "Materials",
    "Consumer Cyclical": "Consumer Discretionary",
    "Consumer Defensive": "Consumer Staples",
    "Financial Services": "Financials",
    "Healthcare": "Health Care",
    "Technology": "Information Technology",
}


class Entry(NamedTuple):
    """One membership, as a list gave it."""

    instrument_id: int
    ticker: str
    issuer: str | None
    span: Span

    @property
    def is_current(self) -> bool:
        return self.span.last == date.max


def followed(snapshot: Snapshot) -> dict[str, date]:
    """Return the names of the lists that refreshes update, each with the day that it last described."""
    return dict(snapshot.read(LISTS).sort("list").select("list", "date").iter_rows())


def follow(tx: Transaction, name: str, day: date, run: int) -> None:
    row = pl.DataFrame([(run, name, day)], LISTS.columns, orient="row")
    tx.swap(LISTS, tx.read(LISTS).filter(list=name).select(LISTS.key), row)


def unfollow(tx: Transaction, name: str) -> None:
    """Stop updating a list. Its entries stay, so that following it again restores its history."""
    if name in followed(tx):
        tx.delete(LISTS, tx.read(LISTS).filter(list=name).select(LISTS.key))


def entries_of(snapshot: Snapshot, name: str) -> list[Entry]:
    rows = snapshot.read(LIST_ENTRIES).filter(list=name).drop("list").iter_rows()
    return [Entry(number, ticker, issuer, Span.of(*days)) for number, ticker, issuer, *days in rows]


def store_entries(tx: Transaction, name: str, before: list[Entry], after: list[Entry]) -> None:
    changed = {entry.instrument_id for entry in set(before) ^ set(after)}
    rows = [
        (number, name, ticker, issuer, *span.stored)
        for number, ticker, issuer, span in after
        if number in changed
    ]
    if changed:
        keys = pl.DataFrame({ID: list(changed), "list": name})
        tx.swap(LIST_ENTRIES, keys, pl.DataFrame(rows, LIST_ENTRIES.columns, orient="row"))


def mark_from_list(tx: Transaction, ids: pl.Series) -> None:
    if (new := ids.to_frame(ID).join(tx.read(FROM_LISTS), ID, "anti")).height:
        tx.append(FROM_LISTS, new)


def mark_as_users(tx: Transaction, ids: list[int]) -> None:
    """Record that the user added these by name, so that their faults always count."""
    if (listed := tx.read(FROM_LISTS, ids)).height:
        tx.delete(FROM_LISTS, listed.select(ID))


def from_lists(snapshot: Snapshot) -> pl.DataFrame:
    """List `instrument_id, asked, current` for the instruments from lists. `current` means still in one."""
    current = snapshot.read(LIST_ENTRIES, columns=[ID, "last"]).filter(IS_CURRENT)[ID]
    return snapshot.read(FROM_LISTS).with_columns(current=pl.col(ID).is_in(current.implode()))


def tolerated(snapshot: Snapshot, faulty: Iterable[int], among: pl.Series, share: float) -> set[int]:
    """Pick the `faulty` instruments that do not count against a run or against the lake.

    They are those that have left their lists, and current members too while no more than `share` of the
    members `among` the instruments that were checked are faulty.
    """
    if not (faulty := list(faulty)) or not snapshot.has(FROM_LISTS):
        return set()
    listed = from_lists(snapshot).filter(pl.col(ID).is_in(among.implode()))
    found = listed.filter(pl.col(ID).is_in(faulty))
    few = found["current"].sum() <= share * int(listed["current"].sum())
    return set(found.filter(~pl.col("current") | few)[ID])


def list_table(snapshot: Snapshot) -> pl.DataFrame:
    """Return `list, date, members, past_members, without_bars` for the lists that the lake follows.

    `without_bars` counts the past members that have no daily bar from the time when they were members.
    """
    if not snapshot.has(LISTS):
        counted = dict.fromkeys(["members", "past_members", "without_bars"], pl.UInt32)
        return pl.DataFrame(schema={"list": pl.String, "date": pl.Date, **counted})
    series = snapshot.read(tables.SERIES).filter(pl.col("bars") > 0, timeframe=Timeframe.D1.value)
    entries = snapshot.read(LIST_ENTRIES).join(snapshot.read(tables.INSTRUMENTS, columns=[ID]), ID, "semi")
    covered = (pl.col("first_bar") <= pl.col("last")) & (
        pl.col("last_bar") >= pl.col("first").fill_null(date.min)
    )
    each = (
        entries.join(series.select(ID, first_bar="first", last_bar="last"), ID, "left")
        .group_by("list", ID)
        .agg(current=IS_CURRENT.any(), covered=covered.any())
    )
    past = ~pl.col("current")
    counts = each.group_by("list").agg(
        members=pl.sum("current"), past_members=past.sum(), without_bars=(past & ~pl.col("covered")).sum()
    )
    return snapshot.read(LISTS).drop("run").join(counts, "list").sort("list")


def with_listed_sectors(snapshot: Snapshot, rows: pl.DataFrame) -> pl.DataFrame:
    """Fit a provider's fundamentals to the sectors of the S&P 500, if the lake follows it.

    Members keep the list's sector and industry. Other sectors take its names, so that none has two.
    """
    if _WITH_SECTORS not in followed(snapshot):
        return rows
    members = snapshot.read(LIST_ENTRIES).filter(IS_CURRENT, list=_WITH_SECTORS)[ID]
    others = pl.when(~pl.col(ID).is_in(members.implode()))
    return rows.with_columns(others.then(pl.col("sector").replace(_GICS_NAMES)), others.then("industry"))
