"""The instruments that have left a list: whose ticker it was, which to look for, and when to stop fetching.

A list's history gives only tickers, and many of them belong to another company or to a fund today. A company
cannot have been a member before it was listed, so its first bar tells most of them apart.
"""

from dataclasses import replace
from datetime import date, timedelta
from typing import cast

import polars as pl

from mdlake.catalog import instruments, lists, tickers, types
from mdlake.catalog.delistings import set_delistings
from mdlake.catalog.list_updates import update_universe
from mdlake.catalog.lists import Entry
from mdlake.catalog.spans import DAY
from mdlake.catalog.tickers import Tickers
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.lists import FROM_LISTS, LIST_ENTRIES
from mdlake.store.transaction import Transaction

# A provider's first bar may come this long after a listing.
_LATE_START = timedelta(days=30)
# A US regulator can suspend trading for ten sessions, so a shorter silence proves nothing.
SILENCE = timedelta(days=14)


def history_start(snapshot: Snapshot) -> date | None:
    """Estimate how far back the providers go, as the median first bar of the instruments from lists."""
    firsts = _daily_series(snapshot).join(snapshot.read(FROM_LISTS), ID, "semi")["first"].sort()
    return cast(date, firsts[(len(firsts) - 1) // 2]) if len(firsts) else None


def to_look_for(snapshot: Snapshot) -> pl.DataFrame:
    """List the past members that have no provider, with `first` and `last` of their last membership."""
    gone = lists.from_lists(snapshot).remove("current")
    idle = snapshot.read(tables.INSTRUMENTS, gone[ID]).filter(
        "active", pl.col("provider").is_null(), pl.col("delisted").is_null()
    )
    entries = snapshot.read(LIST_ENTRIES, idle[ID]).filter(
        pl.col("list").is_in(list(lists.followed(snapshot)))
    )
    latest = entries.sort("last", ID, descending=True).unique(ID, keep="first", maintain_order=True)
    asked = gone.select(ID, pl.col("asked").fill_null("").str.split(","))
    return (
        latest.select(ID, "first", "last")
        .join(idle, ID, maintain_order="left")
        .join(asked, ID, maintain_order="left")
    )


def record_unserved(tx: Transaction, unserved: pl.DataFrame) -> None:
    """Record that each `provider` has no bars for its `instrument_id`, so that it is not asked again."""
    rows = tx.read(FROM_LISTS).join(unserved.select(ID, "provider"), ID)
    if rows.height:
        tx.put(
            FROM_LISTS,
            rows.select(ID, asked=pl.concat_str("asked", "provider", separator=",", ignore_nulls=True)),
        )


def ask_again(tx: Transaction, name: str) -> None:
    """Forget which providers had no bars for a list's past members."""
    asked = tx.read(FROM_LISTS).drop_nulls("asked").join(tx.read(LIST_ENTRIES).filter(list=name), ID, "semi")
    if asked.height:
        tx.put(FROM_LISTS, asked.select(ID))


def separate_other_companies(tx: Transaction) -> None:
    """Move each past membership that cannot be its ticker's present company's to a numbered instrument.

    The membership moves back if deeper history arrives and shows that it was that company's after all.
    """
    past = tx.read(LIST_ENTRIES).filter(pl.col("issuer").is_null(), ~lists.IS_CURRENT)
    if past.is_empty():
        return
    known, series = Tickers(tx), _daily_series(tx)
    first_bars = dict(series.drop_nulls("fetched_to").select(ID, "first").iter_rows())
    late_starters = _late_starters(tx)
    not_stocks = set(tx.read(tables.INSTRUMENTS, columns=[ID]).remove(types.is_stock(tx))[ID])
    with_bars = set(series[ID])

    def corrected(entry: Entry) -> Entry:
        # A ticker with a recorded history is resolved by that.
        holder = None if known.is_dated(entry.ticker) else known.ids.get(entry.ticker)
        if entry.issuer or entry.is_current or holder is None:
            return entry
        began_later = holder in late_starters and first_bars[holder] > entry.span.first + _LATE_START
        is_other = began_later or holder in not_stocks
        if is_other and entry.instrument_id == holder:
            return entry._replace(instrument_id=_add_numbered(tx, holder))
        numbered = known.symbols.get(entry.instrument_id, "").removeprefix(f"{entry.ticker}.").isdigit()
        if numbered and not is_other and holder in first_bars and entry.instrument_id not in with_bars:
            return entry._replace(instrument_id=holder)
        return entry

    for name in lists.followed(tx).keys() & set(past["list"]):
        before = lists.entries_of(tx, name)
        after = list(map(corrected, before))
        lists.store_entries(tx, name, before, after)
        update_universe(tx, name, before, after)
        if spare := [
            old.instrument_id
            for old, new in zip(before, after, strict=True)
            if old != new and known.ids[old.ticker] == new.instrument_id
        ]:
            instruments.purge(tx, spare)


def _late_starters(snapshot: Snapshot) -> set[int]:
    """Find the instruments whose first bar marks a listing, and not just where their provider's plan begins.

    A fallback takes most histories further back, but it may not have a company that no longer trades.
    """
    providers = snapshot.read(tables.INSTRUMENTS, columns=[ID, "provider"])
    served = snapshot.read(tables.ACTION_COVERAGE).join(snapshot.read(FROM_LISTS), ID, "semi")
    plans = (
        served.join(providers, left_on=[ID, "source"], right_on=[ID, "provider"])
        .group_by(ID, provider="source")
        .agg(pl.min("first"))
        .group_by("provider")
        .agg(plan=pl.col("first").sort().get((pl.len() - 1) // 2))
    )
    first, usual = pl.col("first"), history_start(snapshot) or date.max - _LATE_START
    with_the_plan = (first - pl.col("plan")).abs() <= _LATE_START
    series = _daily_series(snapshot).drop_nulls("fetched_to").join(providers, ID)
    late = series.join(plans, "provider", "left").filter(first > usual + _LATE_START).remove(with_the_plan)
    return set(late[ID])


def _add_numbered(tx: Transaction, holder: int) -> int:
    listing = instruments.listing_of(instruments.row_of(tx, holder))
    symbol = tickers.spare_symbol(listing, Tickers(tx))
    return instruments.register(tx, [replace(listing, symbol=symbol)])[symbol]


def retire(tx: Transaction, answered: pl.Series) -> list[str]:
    """Stop fetching the past members for which their provider has `answered` that it has no recent bars.

    One with bars is marked as delisted after its last, and the symbols of those are returned.
    """
    gone = lists.from_lists(tx).remove("current").filter(pl.col(ID).is_in(answered.implode()))
    if gone.is_empty():
        return []
    series, catalog = _daily_series(tx), tx.read(tables.INSTRUMENTS).filter(market="US")
    # The measure is the market's own progress, since a provider that is behind has delisted nothing.
    newest = cast(date | None, series.join(catalog, ID, "semi")["last"].max())
    rows = catalog.join(gone, ID, "semi").filter(pl.col("delisted").is_null()).join(series, ID, "left")
    if (unserved := rows.filter(pl.col("last").is_null())).height and newest:
        record_unserved(tx, unserved)
        tx.put(tables.INSTRUMENTS, unserved.with_columns(provider=None))
    silent = rows.filter(pl.col("last") < (newest - SILENCE if newest else date.min)).sort("symbol")
    ended = set_delistings(tx, {number: last + DAY for number, last in silent.select(ID, "last").iter_rows()})
    return silent.filter(pl.col(ID).is_in(ended))["symbol"].to_list()


def _daily_series(snapshot: Snapshot) -> pl.DataFrame:
    daily = snapshot.read(tables.SERIES).filter(pl.col("bars") > 0, timeframe=Timeframe.D1.value)
    return daily.select(ID, "first", "last", "fetched_to")
