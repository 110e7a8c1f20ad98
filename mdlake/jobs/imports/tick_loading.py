"""Bringing in files of trades, and the candles that they make."""

import polars as pl

from mdlake.events import Progress
from mdlake.ingest.ledger import SUCCEEDED
from mdlake.ingest.stamps import stamp
from mdlake.jobs.imports.loading import Loader
from mdlake.jobs.imports.routing import Router
from mdlake.jobs.ticks import compacting
from mdlake.jobs.ticks.file_coverage import AT_AN_EDGE, coverage
from mdlake.model.schemas import ID
from mdlake.model.ticks import TAPE
from mdlake.model.timeframes import Timeframe
from mdlake.providers.files.findings import Reading
from mdlake.providers.files.trades.reader import TickFile
from mdlake.store import tables
from mdlake.store.tables.ticks import TICKS
from mdlake.store.ticks import TickStore


class TickLoader(Loader):
    def add_ticks(self, file: TickFile) -> tuple[int, int]:
        """Returns how many ticks were new, and how many were stored already."""
        store, reading = TickStore(self._run.store), file.reading
        router, catalog = self._enrol(reading)
        edges, new, seen = TICKS.empty().select(*TAPE, "ts", "trade_id"), 0, 0
        for batch in file.batches():
            self._run.store.bus.publish(Progress("Storing ticks", seen, reading.rows))
            ticks = router.by_date(stamp(router.to_latest(batch).drop_nulls(ID), Timeframe.M1, catalog))
            new, seen = new + store.append(ticks, whole=True), seen + ticks.height
            edges = pl.concat([edges, TICKS.conform(ticks).select(edges.columns)]).filter(AT_AN_EDGE)
        if file.unbroken:
            covered = coverage(store.snapshot(), edges, catalog, reading.vendor)
            store.append(pl.DataFrame(), covered=covered)
        return new, seen - new

    def add_candles(self) -> None:
        run, store = self._run, TickStore(self._run.store)
        run.store.bus.publish(Progress("Building candles", 0, None))
        store.merge()
        now = run.clock()
        with store.changes(now) as ticks:
            batches = compacting.due(run.store.snapshot(), ticks, now)
            with run.step() as tx:
                compacting.deliver(tx, self._settings, run, batches)

    def _enrol(self, reading: Reading) -> tuple[Router, pl.DataFrame]:
        with self._run.step() as tx:
            router = Router(tx, self._identify(tx, reading.symbols, reading.market, reading.asset_class, {}))
            catalog = tx.read(tables.INSTRUMENTS, router.latest.values())
            label = {"source": compacting.SOURCE, "status": SUCCEEDED, "timeframe": Timeframe.M1.value}
            self._run.record(tx, catalog.select(ID, "symbol", **{k: pl.lit(v) for k, v in label.items()}))
        return router, catalog
