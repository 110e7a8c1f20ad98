"""The methods of `Lake` that read prices, bring them in and take them out."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from mdlake.config import FILE_NAME
from mdlake.lake.base import Base, ids_in, ids_of, shaped
from mdlake.model.arguments import Day, Symbols, as_date, as_list, as_moment
from mdlake.model.enums import Basis
from mdlake.model.errors import UsageError
from mdlake.model.timeframes import Timeframe
from mdlake.store import timeframes

if TYPE_CHECKING:
    from mdlake.imports.files import Imported, Paths
    from mdlake.ledger.report import Report
    from mdlake.store.queries import Cursor
    from mdlake.sync.mirror import Mirrored


class Data(Base):
    def bars(
        self,
        symbols: Symbols = None,
        timeframe: str = "1d",
        start: Day = None,
        end: Day = None,
        *,
        adjusted: bool = True,
        as_of: int | None = None,
        universe: str | None = None,
        wide: str | bool = False,
    ) -> pl.LazyFrame:
        """Read the bars from `start` through `end`. Each symbol's bars are in time order.

        Prices are adjusted to today, or as traded with `adjusted=False`. A `universe` keeps each day's
        members. `wide` gives a column for each symbol, of the closes or of the column that it names.
        """
        from mdlake import doubt_warnings
        from mdlake.store import prices

        snapshot = self._snapshot(as_of, None if as_of is None else self._ids_at_any_time(symbols))
        ids = ids_in(snapshot, symbols, universe, start, end)
        snapshot = self._with_bars(snapshot, Timeframe(timeframe), ids)
        bars = prices.bars(snapshot, Timeframe(timeframe), ids, as_date(start), as_date(end), adjusted)
        doubt_warnings.warn_of_instruments(self.events, snapshot, ids)
        return shaped(bars, snapshot, Timeframe(timeframe), universe, "close" if wide is True else wide)

    def ticks(self, symbols: Symbols = None, start: Day = None, end: Day = None) -> pl.DataFrame:
        """Read the ticks from `start` through `end`, as traded. Each symbol's ticks are in order.

        A date, or a time without a zone, is in the exchange's time zone.
        """
        from mdlake.live.tick_reader import read_ticks

        snapshot = self._snapshot()
        first, last = (None if edge is None else as_moment(edge) for edge in (start, end))
        return read_ticks(self._store, snapshot, ids_of(snapshot, symbols, first, last), first, last)

    def sql(self, query: str, *, as_of: int | None = None) -> pl.DataFrame:
        """Run DuckDB SQL on the lake's views."""
        from mdlake import doubt_warnings
        from mdlake.store import views

        snapshot = self._snapshot(as_of)
        result = views.query(snapshot, query)
        if result.is_empty():
            timeframes.warn_if_not_built(snapshot, views.timeframes_in(query))
        doubt_warnings.warn_of_query(self.events, snapshot, query, result)
        return result

    def cursor(self, query: str) -> Cursor:
        """Start a query whose rows are fetched in pages, and which can be cancelled. Close it when done."""
        from mdlake import doubt_warnings
        from mdlake.store.queries import Cursor

        snapshot = self._store.snapshot()
        doubt_warnings.warn_of_query(self.events, snapshot, query)
        return Cursor(snapshot, query)

    def views(self) -> list[str]:
        """List the names of the SQL views."""
        from mdlake.store import queries

        return queries.view_names()

    def saved_queries(self) -> list[Path]:
        """List the .sql files in the lake's `queries` folder and in ./queries, and mdlake's own examples."""
        from mdlake.store import queries

        return queries.saved_queries(self.path)

    def query_history(self) -> list[str]:
        """List the queries that were passed to `remember_query`, newest first."""
        from mdlake.store import queries

        return queries.recall(self.path)

    def remember_query(self, query: str) -> None:
        """Add a query to the lake's query history."""
        from mdlake.store import queries

        queries.remember(self.path, query)

    def version(self) -> tuple[int, int]:
        """Return the commit's number and the time of the last edit to `lake.toml`.

        Poll it to learn when the lake has changed. It is cheap and takes no lock.
        """
        settings = self.path / FILE_NAME
        return self._store.snapshot().manifest.commit, settings.stat().st_mtime_ns if settings.exists() else 0

    def refresh(self, symbols: Symbols = None, timeframe: str | None = None, start: Day = None) -> Report:
        """Fetch new bars, then update features and saved scans. The report lists any symbols that failed."""
        from mdlake.identity.provider_changes import follow_listings
        from mdlake.ledger.runs import check_clock
        from mdlake.pipeline import refresh

        chosen = None if symbols is None else as_list(symbols)
        only = Timeframe(timeframe) if timeframe else None
        check_clock(self._store.snapshot(), self._clock())
        return refresh.refresh(self._context, chosen, only, as_date(start), follow_listings=follow_listings)

    def build(self, timeframe: str, symbols: Symbols = None) -> Report:
        """Build `timeframe` bars from finer stored ones, now and whenever those change."""
        from mdlake.pipeline import refresh

        ids = ids_of(self._store.snapshot(), symbols)
        return refresh.build(self._context, Timeframe(timeframe), ids)

    def ingest(
        self, data: Any, timeframe: str = "1d", source: str | None = None, basis: str = "traded"
    ) -> Report:
        """Store `MarketData` values, or a frame like `bars_1d` with optional `dividend` and `split`."""
        from mdlake.formats.frames import to_rows
        from mdlake.imports import bars

        rows = to_rows(data, Timeframe(timeframe), source, Basis(basis))
        with bars.loading(self._context, "ingest") as loader:
            return loader.finish(*rows)

    def import_files(self, paths: Paths, *, dry_run: bool = False, **options: str | None) -> Imported:
        """Store the bars, actions and trades in files, folders or globs. `options` are those of `import`."""
        from mdlake.imports import files

        if dry_run:
            return files.preview(paths, options)
        return files.import_files(self._context, paths, options)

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
        """Write a frame to a file, and return the number of rows.

        Pass "bars" instead of a frame to write the lake's bars in a form that `import_files` reads back.
        """
        from mdlake import doubt_warnings
        from mdlake.sync import export
        from mdlake.sync.exported_bars import exported_bars

        if isinstance(what, str):
            if what != "bars":
                raise UsageError(f"Export 'bars' or a frame, such as lake.sql(...), not {what!r}.")
            snapshot, dates = self._store.snapshot(), (as_date(start), as_date(end))
            length, ids = Timeframe(timeframe), ids_of(snapshot, symbols, start, end)
            what = exported_bars(self._with_bars(snapshot, length, ids), length, ids, *dates, adjusted)
            doubt_warnings.warn_of_instruments(self.events, snapshot, ids)
        return export.write(what, os.fspath(path), format, plain, self.path)

    def mirror(self, target: str | os.PathLike[str], *, endpoint: str | None = None) -> Mirrored:
        """Copy the Parquet tree to a folder or to s3://BUCKET/PREFIX. Only changed files are sent."""
        from mdlake import doubt_warnings
        from mdlake.sync.mirror import mirror

        done = mirror(self._store, target, endpoint)
        doubt_warnings.warn_of_instruments(self.events, self._snapshot(), None)
        return done

    def sync(self, *, full: bool = False) -> pl.DataFrame:
        """Update TimescaleDB to the newest commit, and return `table, rows, sent` for each changed table.

        With `full`, mdlake's tables in the database are emptied first.
        """
        from mdlake.sync.timescale import sync

        return sync.sync(self._store, self.settings, full)

    def check_sync(self) -> pl.DataFrame:
        """Compare every row with TimescaleDB, and return `table, lake, database, missing, extra, symbols`.

        A row whose value differs counts as both missing and extra.
        """
        from mdlake.sync.timescale import sync

        return sync.check(self._store, self.settings)

    def _ids_at_any_time(self, symbols: Symbols) -> list[int] | None:
        """Resolve symbols for a read of the past. Return None, for all, if a ticker ever changed."""
        from mdlake.catalog.tickers import Tickers

        snapshot = self._store.snapshot()
        ids = ids_of(snapshot, symbols)
        return None if ids is None or Tickers(snapshot).dated.keys() & ids else ids
