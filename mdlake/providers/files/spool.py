"""Converted rows waiting until their whole file is known to be sound."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl


class Spool:
    """The newest frame stays in memory and the earlier ones on disk, so a small file never touches it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._written: list[Path] = []
        self._newest: pl.DataFrame | None = None

    def add(self, frame: pl.DataFrame) -> None:
        if self._newest is not None:
            self._written.append(self._folder / f"{id(self)}-{len(self._written)}.arrow")
            self._newest.cast({pl.String: pl.Categorical}).write_ipc(self._written[-1])
        self._newest = frame

    def scans(self) -> Iterator[pl.LazyFrame]:
        for path in self._written:
            yield pl.scan_ipc(path, glob=False, hive_partitioning=False).cast({pl.Categorical: pl.String})
        if self._newest is not None:
            yield self._newest.lazy()
