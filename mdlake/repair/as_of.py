"""Reading the lake as it was after an earlier run."""

import polars as pl

from mdlake.catalog import fundamentals, instruments, metrics
from mdlake.catalog.tickers import Tickers
from mdlake.config import Settings
from mdlake.ingest import edit, revisions
from mdlake.ledger.report import check_exists
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.stored_features import update_features
from mdlake.store import tables
from mdlake.store.scratch import ScratchSnapshots
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction


class AsOfReader:
    def __init__(self) -> None:
        self._last = ScratchSnapshots()

    def at(self, snapshot: Snapshot, settings: Settings, run: int, ids: list[int] | None) -> Snapshot:
        """Roll back to `run`. With `ids`, only their prices are rolled back, so read no others."""
        check_exists(snapshot, run)

        def roll_back(tx: Transaction) -> None:
            edit.apply(tx, revisions.back_to_run(snapshot, run, ids), settings.gate, tx.serial("run"))
            fundamentals.forget_after(tx, run)
            metrics.forget_after(tx, run, ids)
            _reactivate_removed(tx)
            _return_tickers(tx)
            update_features(tx, settings)

        return self._last.of(snapshot, (run, settings, ids), roll_back)


def _reactivate_removed(tx: Transaction) -> None:
    """Reactivate the removed instruments whose bars were up to date then, since removals are undated."""
    series = tx.read(tables.SERIES).filter(pl.col("timeframe") != Timeframe.W1.value)
    current = pl.col("last") == pl.col("last").max().over("market", "timeframe")
    removed = series.join(tx.read(tables.INSTRUMENTS), ID).filter(current, ~pl.col("active"))
    instruments.update(tx, removed.select(ID).with_columns(active=True))


def _return_tickers(tx: Transaction) -> None:
    """Give a reused ticker back to its earlier instrument, if the successor had no bars yet."""
    known, priced = Tickers(tx), set(tx.read(tables.SERIES).filter(pl.col("bars") > 0)[ID])
    for successor in known.dated.keys() - priced:
        ticker = known.symbols[successor]
        earlier = [each.instrument_id for each in known.under(ticker) if each.instrument_id in priced]
        if earlier:
            instruments.purge(tx, [successor])
            if known.newest(earlier[-1]).ticker == ticker:
                instruments.set_symbol(tx, instruments.row_of(tx, earlier[-1]), ticker)
