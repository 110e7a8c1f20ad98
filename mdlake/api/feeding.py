"""Bringing data in, and the account of each run."""

from typing import Any

import polars as pl

from mdlake.api.base import Base, ids_of
from mdlake.ingest.clock import check_clock
from mdlake.ingest.report import Report, read_report
from mdlake.jobs.imports import loading
from mdlake.jobs.nightly import refresh
from mdlake.model.arguments import Day, Symbols, as_date, as_list
from mdlake.model.terms import Basis
from mdlake.model.timeframes import Timeframe
from mdlake.providers.frames import to_rows
from mdlake.store import tables


class Feeding(Base):
    def refresh(self, symbols: Symbols = None, timeframe: str | None = None, start: Day = None) -> Report:
        """Fetch what is new, then update features and saved scans. A symbol's failure is in the report."""
        chosen = None if symbols is None else as_list(symbols)
        only = Timeframe(timeframe) if timeframe else None
        check_clock(self._store.snapshot(), self._clock())
        return refresh.refresh(self._store, self.settings, self._clock, chosen, only, as_date(start))

    def build(self, timeframe: str, symbols: Symbols = None) -> Report:
        """Make `timeframe` bars from finer stored ones, now and whenever those change."""
        ids = ids_of(self._store.snapshot(), symbols)
        return refresh.build(self._store, self.settings, self._clock, Timeframe(timeframe), ids)

    def ingest(
        self, data: Any, timeframe: str = "1d", source: str | None = None, basis: str = "traded"
    ) -> Report:
        """Store `MarketData` values, or a frame like `bars_1d` with optional `dividend` and `split`."""
        rows = to_rows(data, Timeframe(timeframe), source, Basis(basis))
        with loading.loading(self._store, self.settings, self._clock, "ingest") as loader:
            return loader.finish(*rows)

    def runs(self) -> pl.DataFrame:
        return self._store.snapshot().read(tables.RUNS)

    def report(self, run: int) -> Report:
        return read_report(self._store.snapshot(), run)
