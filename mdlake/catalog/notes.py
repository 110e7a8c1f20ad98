"""Dated notes on instruments. Writing one puts its instrument on the watchlist, which is a universe."""

from datetime import datetime
from zoneinfo import ZoneInfo

import polars as pl

from mdlake.catalog.instruments import row_of
from mdlake.catalog.spans import Span
from mdlake.catalog.universes import Universe
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.catalog import NOTES
from mdlake.store.transaction import Transaction

WATCHLIST = "watchlist"


def change_notes(tx: Transaction, ids: list[int] | None, text: str | None, undo: bool, now: datetime) -> None:
    """Delete an instrument's newest note if `undo` is set, and then add `text` if it is given."""
    if not ids or len(ids) > 1:
        raise UsageError('A note is about one symbol, as in `mdlake note AAPL "Wait for 200."`.')
    if undo:
        _delete_newest(tx, ids[0])
    if text is not None:
        _add(tx, ids[0], text, now)


def _add(tx: Transaction, instrument_id: int, text: str, now: datetime) -> None:
    """Put an instrument on the watchlist, and store `text` under its market's date unless it is blank."""
    today = now.astimezone(ZoneInfo(row_of(tx, instrument_id)["zone"])).date()
    watchlist = Universe(tx, WATCHLIST)
    if not any(span.has(now.date()) for span in watchlist.spans[instrument_id]):
        # It joins on its newest bar, so that a scan of the watchlist finds it before the next session.
        newest = tx.read(tables.SERIES, [instrument_id])["last"].drop_nulls().sort().tail(1)
        watchlist.add(instrument_id, Span(min(today, now.date(), *newest)))
        watchlist.save(tx)
    if text := str(text).strip():
        note = {ID: [instrument_id], "note": tx.serial("note"), "date": today, "text": text}
        tx.append(NOTES, pl.DataFrame(note))


def _delete_newest(tx: Transaction, instrument_id: int) -> None:
    if (notes := tx.read(NOTES, [instrument_id])).is_empty():
        raise UsageError(f"{row_of(tx, instrument_id)['symbol']} has no note to delete.")
    tx.delete(NOTES, notes.select(ID, "note").tail(1))


def note_table(snapshot: Snapshot, ids: list[int] | None) -> pl.DataFrame:
    named = snapshot.read(tables.INSTRUMENTS, ids, columns=[ID, "symbol"])
    return snapshot.read(NOTES, ids).join(named, ID).sort("note").select("symbol", "date", "text")
