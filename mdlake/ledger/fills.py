"""A broker's fills. Each is recorded once, even if the lake does not know its symbol yet."""

from contextlib import suppress
from datetime import UTC, datetime

import polars as pl

from mdlake.catalog import resolver
from mdlake.events import FillEvent
from mdlake.model.errors import UsageError
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.ledger import FILLS
from mdlake.store.transaction import Transaction

_TERMS = ["side", "quantity", "price", "ts"]
_SHOWN = "symbol date ts side quantity price fee broker fill_id order_id".split()


def record_fill(tx: Transaction, fill: FillEvent, now: datetime) -> bool:
    """Record a fill, or return False for a duplicate. A different fill with the same id is refused."""
    instrument_id, ts = _resolve(tx, fill.symbol, fill.ts), fill.ts.astimezone(UTC)
    row = FILLS.conform(pl.DataFrame([{**vars(fill), "ts": ts, "received": now, ID: instrument_id}]))
    stored = tx.scan(FILLS).filter(broker=fill.broker, fill_id=fill.fill_id).collect()
    if stored.is_empty():
        tx.append(FILLS, row.with_columns(fill=tx.serial("fill")))
        return True
    same_symbol = stored["symbol"][0] == fill.symbol or (
        instrument_id and _with_current_ids(tx, stored)[ID][0] == instrument_id
    )
    if same_symbol and stored[_TERMS].equals(row[_TERMS]):
        return False
    raise UsageError(
        f"Fill {fill.fill_id!r} is already recorded with other values, which stay. "
        "Give each fill its own `fill_id`, and each account its own `broker`."
    )


def read_fills(snapshot: Snapshot, ids: list[int] | None) -> pl.DataFrame:
    fills = _with_current_ids(snapshot, snapshot.read(FILLS))
    catalog = snapshot.read(tables.INSTRUMENTS, ids).select(ID, "market", newest="symbol")
    fills = fills.join(catalog, ID, "left" if ids is None else "inner")
    days = [
        pl.when(market=code).then(pl.col("ts").dt.convert_time_zone(MARKETS[code].zone).dt.date())
        for code in fills["market"].drop_nulls().unique()
    ]
    named = fills.with_columns(
        symbol=pl.coalesce("newest", "symbol"), date=pl.coalesce(*days, pl.col("ts").dt.date())
    )
    return named.sort("ts", "fill").select(*_SHOWN, ID)


def _with_current_ids(snapshot: Snapshot, fills: pl.DataFrame) -> pl.DataFrame:
    """Resolve again the symbols whose instruments were added or merged after the fill."""
    known = pl.col(ID).is_in(snapshot.read(tables.INSTRUMENTS, columns=[ID])[ID].implode()).fill_null(False)
    unresolved = fills.filter(~known).group_by("symbol").agg(pl.col("ts").max())
    ids = {symbol: _resolve(snapshot, symbol, ts) for symbol, ts in unresolved.iter_rows()}
    found = pl.col("symbol").replace_strict(ids, default=None, return_dtype=pl.Int32)
    return fills.with_columns(pl.when(known).then(ID).otherwise(found)) if ids else fills


def _resolve(snapshot: Snapshot, symbol: str, ts: datetime) -> int | None:
    with suppress(UsageError):
        return resolver.resolve(snapshot, [symbol], ts.date(), ts.date())[0]
    return None
