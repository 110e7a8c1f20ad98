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
            whole, unfinished = _cut_at_last_symbol(self._newest)
            self._written.append(self._folder / f"{id(self)}-{len(self._written)}.arrow")
            whole.write_ipc(self._written[-1])
            frame = pl.concat([unfinished, frame])
        self._newest = frame

    def scans(self) -> Iterator[pl.LazyFrame]:
        for path in self._written:
            yield pl.scan_ipc(path, glob=False, hive_partitioning=False)
        if self._newest is not None:
            yield self._newest.lazy()


def _cut_at_last_symbol(frame: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A symbol that arrives in one piece is stored faster than one that must be joined to its start."""
    run = frame["symbol"].rle().struct["len"][-1] if frame.height else 0
    cut = frame.height - run if run < frame.height // 2 else frame.height
    return frame[:cut], frame[cut:]
