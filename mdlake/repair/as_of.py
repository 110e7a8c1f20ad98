"""The lake as it was known after an earlier run."""

import polars as pl

from mdlake.catalog import fundamentals, instruments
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
        """With `ids`, only their prices are taken back, and no other instrument's may be read."""
        check_exists(snapshot, run)

        def take_back(tx: Transaction) -> None:
            edit.apply(tx, revisions.back_to_run(snapshot, run, ids), settings.gate, tx.serial("run"))
            fundamentals.forget_after(tx, run)
            _resume_removed(tx)
            _return_tickers(tx)
            update_features(tx, settings)

        return self._last.of(snapshot, (run, settings, ids), take_back)


def _resume_removed(tx: Transaction) -> None:
    """A removal has no date. An instrument whose bars were then up to date had not been removed yet."""
    series = tx.read(tables.SERIES).filter(pl.col("timeframe") != Timeframe.W1.value)
    current = pl.col("last") == pl.col("last").max().over("market", "timeframe")
    removed = series.join(tx.read(tables.INSTRUMENTS), ID).filter(current, ~pl.col("active"))
    instruments.update(tx, removed.select(ID).with_columns(active=True))


def _return_tickers(tx: Transaction) -> None:
    """A reused ticker still meant its earlier holder while the next one had no bars."""
    known, priced = Tickers(tx), set(tx.read(tables.SERIES).filter(pl.col("bars") > 0)[ID])
    for heir in known.dated.keys() - priced:
        ticker = known.symbols[heir]
        earlier = [each.instrument_id for each in known.under(ticker) if each.instrument_id in priced]
        if earlier:
            instruments.purge(tx, [heir])
            if known.newest(earlier[-1]).ticker == ticker:
                instruments.set_symbol(tx, instruments.row_of(tx, earlier[-1]), ticker)
