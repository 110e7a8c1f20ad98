"""Bringing data in, and the account of each run."""

from typing import Any

import polars as pl

from mdlake.formats.frames import to_rows
from mdlake.imports import bars
from mdlake.lake.base import Base, ids_of
from mdlake.ledger.report import Report, read_report
from mdlake.ledger.runs import check_clock
from mdlake.model.arguments import Day, Symbols, as_date, as_list
from mdlake.model.enums import Basis
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import refresh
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
        with bars.loading(self._store, self.settings, self._clock, "ingest") as loader:
            return loader.finish(*rows)

    def runs(self) -> pl.DataFrame:
        return self._store.snapshot().read(tables.RUNS)

    def report(self, run: int) -> Report:
        return read_report(self._store.snapshot(), run)
