"""Instruments: a permanent id behind each canonical symbol."""

from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from mdlake.catalog.symbols import identify
from mdlake.model.listing import Listing
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID
from mdlake.model.terms import AssetClass
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction


def ids_by_symbol(snapshot: Snapshot) -> dict[str, int]:
    return dict(snapshot.read(tables.INSTRUMENTS, columns=["symbol", ID]).iter_rows())


def listing_of(instrument: Mapping[str, Any]) -> Listing:
    return identify(
        instrument["symbol"], MARKETS[instrument["market"]], AssetClass(instrument["asset_class"])
    )


def timeframes_of(instrument: Mapping[str, Any]) -> list[Timeframe]:
    return [Timeframe(name) for name in instrument["timeframes"].split(",")]


def timeframes_text(timeframes: Iterable[str]) -> str:
    chosen = set(timeframes)
    return ",".join(timeframe for timeframe in Timeframe if timeframe in chosen)


def register(tx: Transaction, listings: Iterable[Listing]) -> dict[str, int]:
    """Give each unknown symbol an instrument with no provider. Returns the ids of the new ones."""
    known = ids_by_symbol(tx)
    new = list({listing.symbol: listing for listing in listings if listing.symbol not in known}.values())
    if not new:
        return {}
    rows = [
        {
            ID: instrument_id,
            "symbol": listing.symbol,
            "asset_class": listing.asset_class.value,
            "market": listing.market.code,
            "calendar": listing.market.calendar,
            "zone": listing.market.zone,
            "currency": listing.currency,
            "benchmark": listing.market.benchmark,
            "pinned": False,
            "timeframes": Timeframe.D1.value,
            "active": True,
        }
        for instrument_id, listing in enumerate(new, tx.serial(ID, len(new)))
    ]
    added = pl.DataFrame(rows, schema=tables.INSTRUMENTS.columns)
    tx.append(tables.INSTRUMENTS, added)
    return dict(added.select("symbol", ID).iter_rows())


def update(tx: Transaction, changes: pl.DataFrame) -> None:
    """Set the columns that `changes` has beside `instrument_id`; a null leaves a value as it is."""
    before = tx.read(tables.INSTRUMENTS, changes[ID])
    typed = changes.cast({name: tables.INSTRUMENTS.columns[name] for name in changes.columns})
    after = before.update(typed.unique(ID, keep="last"), on=ID)
    if not after.equals(before):
        tx.put(tables.INSTRUMENTS, after)


def purge(tx: Transaction, ids: list[int]) -> None:
    """Delete instruments and all their data. The ledger of past runs stays."""
    for table in tables.ALL:
        if table.key[0] == ID:
            tx.delete(table, pl.DataFrame({ID: ids}))
