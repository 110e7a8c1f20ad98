"""The public API."""

import os
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import polars as pl

from mdlake.catalog import instruments
from mdlake.config import Settings, load_settings
from mdlake.events import Bus
from mdlake.ingest.ledger import Clock
from mdlake.ingest.report import Report, read_report
from mdlake.jobs import cataloguing, demo, founding, importing, loading, refresh
from mdlake.model.arguments import Day, Symbols, as_date, as_list
from mdlake.model.errors import UsageError
from mdlake.model.markets import find_market
from mdlake.model.schemas import ID
from mdlake.model.terms import AssetClass, Basis
from mdlake.model.timeframes import Timeframe
from mdlake.providers.frames import to_rows
from mdlake.research.features import compute_features
from mdlake.research.scans import ScanResult, run_scan
from mdlake.store import prices, tables, views
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import Store
from mdlake.sync import export
from mdlake.sync.bars import exported_bars

Folder = str | os.PathLike[str] | None


def _now() -> datetime:
    return datetime.now(UTC)


def _root(path: Folder) -> Path:
    return Path(path or os.environ.get("MDLAKE_PATH") or "lake").expanduser().resolve()


class Lake:
    """A folder of market data. Each call reads the newest commit and the current `lake.toml`.

    `path` defaults to `$MDLAKE_PATH`, then `./lake`. `clock` gives the time with its zone, for replays
    and tests. Progress, notices and alerts go to `events`.
    """

    def __init__(self, path: Folder = None, *, clock: Clock = _now, events: Bus | None = None) -> None:
        self.path = _root(path)
        self.events = events or Bus()
        self._clock = lambda: clock().astimezone(UTC)
        self._store = Store.open(self.path, self.events)

    def __repr__(self) -> str:
        return f"Lake({str(self.path)!r})"

    @classmethod
    def init(
        cls, path: Folder = None, *, empty: bool = False, clock: Clock = _now, events: Bus | None = None
    ) -> "Lake":
        """Make a lake with a commented `lake.toml` and, unless `empty`, the starter instruments."""
        founding.found(_root(path), empty=empty)
        return cls(path, clock=clock, events=events)

    @staticmethod
    def demo(path: Folder = "demo-lake", *, clock: Clock = _now, events: Bus | None = None) -> list[Report]:
        """Make or refresh a lake of simulated prices, offline."""
        return demo.demo(_root(path), events or Bus(), clock)

    @property
    def settings(self) -> Settings:
        settings = load_settings(self.path)
        cataloguing.check_providers(settings)
        return settings

    # Reading

    def bars(
        self,
        symbols: Symbols = None,
        timeframe: str = "1d",
        start: Day = None,
        end: Day = None,
        *,
        adjusted: bool = True,
    ) -> pl.LazyFrame:
        """Bars from `start` through `end`, adjusted to today or as traded, each symbol's in time order."""
        snapshot = self._store.snapshot()
        ids = _ids(snapshot, symbols)
        return prices.bars(snapshot, Timeframe(timeframe), ids, as_date(start), as_date(end), adjusted)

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
        ids = _ids(snapshot, symbols)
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

    def sql(self, query: str) -> pl.DataFrame:
        """Run DuckDB SQL on the views."""
        return views.query(self._store.snapshot(), query)

    def runs(self) -> pl.DataFrame:
        return self._store.snapshot().read(tables.RUNS)

    def report(self, run: int) -> Report:
        return read_report(self._store.snapshot(), run)

    # Bringing data in

    def refresh(self, symbols: Symbols = None, timeframe: str | None = None, start: Day = None) -> Report:
        """Fetch what is new, then update features and saved scans. A symbol's failure is in the report."""
        chosen = None if symbols is None else as_list(symbols)
        only = Timeframe(timeframe) if timeframe else None
        return refresh.refresh(self._store, self.settings, self._clock, chosen, only, as_date(start))

    def ingest(
        self, data: Any, timeframe: str = "1d", source: str | None = None, basis: str = "traded"
    ) -> Report:
        """Store `MarketData` values, or a frame like `bars_1d` with optional `dividend` and `split`."""
        rows = to_rows(data, Timeframe(timeframe), source, Basis(basis))
        with loading.loading(self._store, self.settings, self._clock, "ingest") as loader:
            return loader.finish(*rows)

    def import_files(
        self, paths: importing.Paths, *, dry_run: bool = False, **options: str | None
    ) -> importing.Imported:
        """Store the bars and actions in files, folders or globs. `options` are those of `mdlake import`."""
        if dry_run:
            return importing.preview(paths, options)
        return importing.import_files(self._store, self.settings, self._clock, paths, options)

    def export(
        self,
        what: Literal["bars"] | pl.DataFrame | pl.LazyFrame,
        path: str | os.PathLike[str],
        *,
        format: str | None = None,
        plain: bool = False,
        symbols: Symbols = None,
        timeframe: str = "1d",
        start: Day = None,
        end: Day = None,
        adjusted: bool = False,
    ) -> int:
        """Write a frame, or "bars" in a form that `import_files` takes back. Returns the number of rows."""
        if isinstance(what, str):
            if what != "bars":
                raise UsageError(f"Export 'bars' or a frame, such as lake.sql(...), not {what!r}.")
            snapshot, dates = self._store.snapshot(), (as_date(start), as_date(end))
            what = exported_bars(snapshot, Timeframe(timeframe), _ids(snapshot, symbols), *dates, adjusted)
        return export.write(what, os.fspath(path), format, plain)

    # The catalog

    def add(
        self,
        symbols: str | Iterable[str],
        *,
        market: str | None = None,
        asset_class: str | None = None,
        universe: str | None = None,
        timeframes: str | Iterable[str] = (),
        provider: str | None = None,
    ) -> pl.DataFrame:
        """Have symbols fetched, daily and in any further `timeframes`. Returns their instruments."""
        place = find_market(market) if market else None
        kind = AssetClass(asset_class) if asset_class else None
        also = [Timeframe(name) for name in as_list(timeframes)]
        settings = self.settings
        with self._store.transaction() as tx:
            return cataloguing.add(tx, settings, as_list(symbols), place, kind, universe, also, provider)

    def remove(self, symbols: str | Iterable[str], *, purge: bool = False) -> list[str]:
        """Stop fetching and scanning symbols. Their data stays, unless `purge` deletes it for good."""
        with self._store.transaction() as tx:
            chosen = tx.read(tables.INSTRUMENTS, cataloguing.resolve(tx, as_list(symbols)))
            if purge:
                instruments.purge(tx, chosen[ID].to_list())
            else:
                instruments.update(tx, chosen.select(ID, active=False))
        return chosen["symbol"].to_list()

    def map(
        self,
        symbol: str,
        provider: str,
        provider_symbol: str,
        *,
        start: Day = None,
        end: Day = None,
        use: bool = False,
    ) -> None:
        """Set what a provider calls a symbol, from `start` through `end`. With `use`, fetch it from there."""
        settings, dates = self.settings, (as_date(start), as_date(end))
        with self._store.transaction() as tx:
            [instrument_id] = cataloguing.resolve(tx, [symbol])
            cataloguing.assign(tx, settings, instrument_id, provider, provider_symbol, dates, use)

    def mappings(self, symbols: Symbols = None) -> pl.DataFrame:
        snapshot = self._store.snapshot()
        named = snapshot.read(tables.INSTRUMENTS, _ids(snapshot, symbols), columns=[ID, "symbol"])
        return named.join(snapshot.read(tables.PROVIDER_SYMBOLS), ID, maintain_order="left_right").drop(ID)


def _ids(snapshot: Snapshot, symbols: Symbols) -> list[int] | None:
    return None if symbols is None else cataloguing.resolve(snapshot, as_list(symbols))
