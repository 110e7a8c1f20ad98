"""A snapshot reads one commit of the lake. It takes no lock, and later commits do not affect it."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import polars as pl

from mdlake.store import files
from mdlake.store.manifest import DATA, Manifest, Part
from mdlake.store.tables import Table

_MANY = 50  # instruments
_FEW_FILES = 4
_Rows = TypeVar("_Rows", pl.DataFrame, pl.LazyFrame)


class Snapshot:
    def __init__(self, root: Path, manifest: Manifest) -> None:
        self.root = root
        self.manifest = manifest

    def scan(
        self,
        table: Table,
        ids: Iterable[int] | None = None,
        start: date | None = None,
        end: date | None = None,
    ) -> pl.LazyFrame:
        """Scan the rows whose leading key is in `ids`, dated from `start` to `end`.

        One instrument's rows come in time order, but other instruments' may lie between them.
        """
        wanted = None if ids is None else sorted(set(ids))
        parts = self.holding(table, wanted, start, end)
        if not parts:
            first = self.parts(table)[:1] if table.open_ended else ()
            return self.scan_parts(first).clear() if first else table.empty().lazy()
        rows = self.scan_parts(parts, sparse=bool(start or end) or len(wanted or ()) < _MANY)
        return within(rows if wanted is None else _led_by(rows, table, wanted), start, end)

    def read(
        self,
        table: Table,
        ids: Iterable[int] | None = None,
        start: date | None = None,
        end: date | None = None,
        columns: Sequence[str] | None = None,
    ) -> pl.DataFrame:
        """Read the same rows as `scan`, in key order. `columns` must include the leading key."""
        wanted = None if ids is None else sorted(set(ids))
        parts = self.holding(table, wanted, start, end)
        if not parts and not table.open_ended:
            return table.empty()[list(columns)] if columns else table.empty()
        if (found := self._cached(parts)) is not None:
            if wanted is not None and not all(_spanned(part, wanted) for part in parts):
                found = _led_by(found, table, wanted)
            found = within(found, start, end)
            found = found[list(columns)] if columns else found
        else:
            rows = self.scan(table, wanted, start, end)
            found = (rows.select(columns) if columns else rows).collect()
        lead = table.key[0]
        return found if found[lead].is_sorted() else found.sort(lead, maintain_order=True)

    def parts(self, table: Table) -> tuple[Part, ...]:
        return self.manifest.files_of(table.folder).parts

    def has(self, table: Table) -> bool:
        return any(part.rows for part in self.parts(table))

    def holding(
        self, table: Table, ids: Sequence[int] | None, start: date | None, end: date | None
    ) -> list[Part]:
        """List the files that may have rows of the sorted `ids` on these days."""
        return [part for part in self.parts(table) if may_hold(part, ids, start, end)]

    def note(self, table: Table) -> str | None:
        return self.manifest.files_of(table.folder).note

    def path(self, part: Part) -> Path:
        """Return a file's path. A missing or damaged file is an error."""
        path = _path(self.root, part.file)
        # No refresh checks a backup's files for corruption, so its readers do.
        files.check(path, part, trust_time=not self.manifest.is_backup)
        return path

    def scan_parts(self, parts: Sequence[Part], sparse: bool = True) -> pl.LazyFrame:
        """Scan these files. `sparse` says that the query keeps few of each row group's rows."""
        if (rows := self._cached(parts)) is not None:
            return rows.lazy()
        # The lake's own path may hold glob characters, or folders that look like partitions.
        return pl.scan_parquet(
            [self.path(part) for part in parts],
            glob=False,
            hive_partitioning=False,
            parallel="auto" if sparse else "row_groups",
        )

    def _cached(self, parts: Sequence[Part]) -> pl.DataFrame | None:
        """Return the rows of a few small files from the cache, or None if the files must be scanned."""
        if not 0 < len(parts) <= _FEW_FILES or not all(map(files.is_small, parts)):
            return None
        return pl.concat(files.load_small(self.path(part), part) for part in parts)


@lru_cache(4_096)  # joining paths would take a tenth of a small read
def _path(root: Path, file: str) -> Path:
    return root.joinpath(DATA, file)


def _spanned(part: Part, ids: Sequence[int]) -> bool:
    """Return whether the sorted, distinct `ids` include every leading key that a file can hold."""
    return bisect_right(ids, part.high) - bisect_left(ids, part.low) > part.high - part.low


def _led_by(rows: _Rows, table: Table, ids: Sequence[int]) -> _Rows:
    """Keep the rows whose leading key is among the sorted `ids`."""
    # A range lets row groups be skipped by their statistics.
    lead = pl.col(table.key[0])
    rows = rows.filter(lead.is_between(ids[0], ids[-1]) if ids[1:] else lead == ids[0])
    return rows.filter(lead.is_in(ids)) if ids[-1] - ids[0] >= len(ids) else rows


def within(rows: _Rows, start: date | None, end: date | None) -> _Rows:
    if start is not None:
        rows = rows.filter(pl.col("date") >= start)
    return rows if end is None else rows.filter(pl.col("date") <= end)


def may_hold(part: Part, ids: Sequence[int] | None, start: date | None, end: date | None) -> bool:
    """Return whether a file's ranges meet the sorted `ids` and the dates."""
    if not part.rows:
        return False
    if (start and part.last and part.last < start) or (end and part.first and part.first > end):
        return False
    if ids is None:
        return True
    at = bisect_left(ids, part.low)
    return at < len(ids) and ids[at] <= part.high
