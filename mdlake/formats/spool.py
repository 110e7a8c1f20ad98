"""Converted rows waiting until their whole file is known to be sound."""

from pathlib import Path

import polars as pl

from mdlake.formats import sources


class Spool:
    """One frame stays in memory. Several go to disk, and come back regrouped by symbol.

    Storing a symbol's history at once is much cheaper than joining it up a few days at a time, which is
    what a file in date order would ask for.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._only: pl.DataFrame | None = None
        self._runs: list[pl.DataFrame] = []  # for each file on disk, where each symbol's rows are

    def add(self, frame: pl.DataFrame) -> None:
        if self._only is None and not self._runs:
            self._only = frame
            return
        if self._only is not None:
            self._write(self._only)
            self._only = None
        self._write(frame)

    def scans(self) -> list[pl.LazyFrame]:
        """At least one. Each symbol's rows keep the order in which they were added."""
        if self._only is not None:
            return [self._only.lazy()]
        rows = pl.col("len").cast(pl.Int64)
        before, total = rows.cum_sum() - rows, rows.sum().over("value")
        start = pl.when(total > sources.CHUNK_ROWS).then("before").otherwise(pl.min("before").over("value"))
        runs = pl.concat(self._runs).sort("value", "file").with_columns(before=before)
        slices = runs.group_by(start // sources.CHUNK_ROWS, "file").agg(pl.min("offset"), rows.sum())
        return [
            pl.concat(self._scan(file).slice(offset, length) for _, file, offset, length in batch.rows())
            for batch in slices.sort("before", "file").partition_by("before")
        ] or [self._scan(0)]

    def _write(self, frame: pl.DataFrame) -> None:
        runs = frame["symbol"].rle().struct.unnest()
        if not runs["value"].is_sorted():
            frame = frame.sort("symbol", maintain_order=True)
            runs = frame["symbol"].rle().struct.unnest()
        # A number takes a quarter of a text's room, and writing these files is much of a large import.
        frame.with_columns(pl.col("symbol").rle_id()).write_ipc(
            self._path(len(self._runs)), record_batch_size=2**15
        )
        self._runs.append(
            runs.with_columns(file=len(self._runs), offset=pl.col("len").cum_sum() - pl.col("len"))
        )

    def _path(self, file: int) -> Path:
        return self._folder / f"{id(self)}-{file}.arrow"

    def _scan(self, file: int) -> pl.LazyFrame:
        rows = pl.scan_ipc(self._path(file), glob=False, hive_partitioning=False)
        symbols = self._runs[file]["value"]
        return rows.with_columns(pl.col("symbol").map_batches(symbols.gather, pl.String, is_elementwise=True))
