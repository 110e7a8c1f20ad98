"""Files in and out."""

import os
from typing import Literal

import polars as pl

from mdlake.imports import files
from mdlake.lake import doubts
from mdlake.lake.base import Base, ids_of
from mdlake.model.arguments import Day, Symbols, as_date
from mdlake.model.errors import UsageError
from mdlake.model.timeframes import Timeframe
from mdlake.sync import export
from mdlake.sync.export import exported_bars


class Files(Base):
    def import_files(
        self, paths: files.Paths, *, dry_run: bool = False, **options: str | None
    ) -> files.Imported:
        """Store the bars, actions and trades in files, folders or globs. `options` are those of `import`."""
        if dry_run:
            return files.preview(paths, options)
        return files.import_files(self._store, self.settings, self._clock, paths, options)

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
            length, ids = Timeframe(timeframe), ids_of(snapshot, symbols, start, end)
            what = exported_bars(self._having(snapshot, length, ids), length, ids, *dates, adjusted)
            doubts.warn_of_instruments(self.events, snapshot, ids)
        return export.write(what, os.fspath(path), format, plain, self.path)
