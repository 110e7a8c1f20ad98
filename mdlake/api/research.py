"""Features and scans."""

from collections.abc import Mapping

import polars as pl

from mdlake.api.base import Base, ids_of
from mdlake.model.arguments import Day, Symbols, as_date
from mdlake.model.timeframes import Timeframe
from mdlake.research.features import compute_features
from mdlake.research.scans import ScanResult, run_scan


class Research(Base):
    def features(
        self,
        expressions: Mapping[str, str] | None = None,
        symbols: Symbols = None,
        timeframe: str = "1d",
        start: Day = None,
        end: Day = None,
    ) -> pl.LazyFrame:
        """Named expressions, or else the lake's own features, over all history in each day's own prices."""
        snapshot = self._store.snapshot()
        ids = ids_of(snapshot, symbols)
        return compute_features(
            snapshot, self.settings, expressions, ids, Timeframe(timeframe), as_date(start), as_date(end)
        )

    def scan(
        self, scan: str, on: Day = None, timeframe: str = "1d", universe: str | None = None
    ) -> pl.DataFrame:
        """The hits of a saved scan or an expression, by default on each market's last closed day."""
        return self.scan_result(scan, on, timeframe, universe).hits

    def scan_result(
        self, scan: str, on: Day = None, timeframe: str = "1d", universe: str | None = None
    ) -> ScanResult:
        """`scan`, with the dates that were used and the counts of what was left out."""
        return run_scan(
            self._store.snapshot(), self.settings, scan, Timeframe(timeframe), as_date(on), universe
        )
