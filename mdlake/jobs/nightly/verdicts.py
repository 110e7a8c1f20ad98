"""What a refresh says of symbols whose fetch went well, and whose prices are still not right."""

import math

import polars as pl

from mdlake.config import Settings
from mdlake.ingest import freshness, quarantine
from mdlake.ingest.evidence import YEAR
from mdlake.ingest.ledger import FAILED, SUCCEEDED, Run
from mdlake.ingest.plan import Order
from mdlake.ingest.supply import SERIES, is_listed
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.transaction import Transaction


def mark_unadjusted(tx: Transaction, run: Run) -> None:
    """Fail the symbols whose adjusted prices of the last year lack an action that is in quarantine."""
    recent = quarantine.unapplied_actions(tx).filter(pl.col("last") - pl.col("date") <= YEAR)
    held = recent.unique(ID, keep="last", maintain_order=True)
    if held.is_empty():
        return
    items = tx.read(tables.RUN_ITEMS, [run.number]).filter(timeframe=Timeframe.D1.value).join(held, ID)
    reason = pl.format(
        "Adjusted prices before {} lack a {} of {}, which is held. Give the true one with `mdlake fix {} "
        "--on {} --{} X`. If it is right, or there was none, `mdlake quarantine {} --on {}` takes "
        "--release or --discard.",
        *("date", "kind", pl.col("value").fill_null(math.nan), "symbol", "date", "kind", "symbol", "date"),
    )
    failed = items.select(
        *SERIES, "symbol", status=pl.lit(FAILED), cause=pl.lit("held action"), reason=reason
    )
    if not failed.is_empty():
        run.record(tx, failed)


def mark_stale(tx: Transaction, run: Run, settings: Settings, orders: list[Order]) -> None:
    ordered = pl.DataFrame(
        {
            ID: [order.instrument_id for order in orders],
            "timeframe": [order.timeframe.value for order in orders],
        },
        {ID: pl.Int32, "timeframe": pl.String},
    )
    now, succeeded = run.clock(), tx.read(tables.RUN_ITEMS, [run.number]).filter(status=SUCCEEDED)
    fetched = (
        ordered.join(succeeded, SERIES, "semi")
        .join(tx.read(tables.SERIES), SERIES, "left")
        .join(tx.read(tables.INSTRUMENTS).filter(is_listed(now.date())), ID)
    )
    freshness.store_closes(tx, now)  # tonight may have shown a day to be a holiday
    behind = fetched.filter(
        freshness.is_stale(freshness.closes(tx, fetched["market"], now), settings.gate, now)
    )
    if not behind.is_empty():
        reason = pl.format("The newest bar is of {}.", "last").fill_null("The provider has no bars for it.")
        stale = behind.select(
            *SERIES, "symbol", status=pl.lit(SUCCEEDED), cause=pl.lit("stale"), reason=reason
        )
        run.record(tx, stale)
