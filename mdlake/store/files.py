"""Write and read one data file, and check that it still holds what was committed."""

import os
import zlib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import polars as pl

from mdlake.model.errors import StoreError
from mdlake.model.schemas import ID
from mdlake.store.manifest import Part
from mdlake.store.tables import Table

_ROW_GROUP = 32_768
_FACTORS = ["forward", "forward_split"]  # they change only with an action
_SEARCHED = ["date", "ts", "run", "flags"]  # besides the key
_ALWAYS_GIVEN = [ID, "date", "ts", "close", "source", "basis", "rank", "run", *_FACTORS]  # by a bar
_READ_BYTES = 2**20
_SMALL_BYTES, _SMALL_ROWS = 2**17, 10_000


def write(path: Path, table: Table, rows: pl.DataFrame) -> None:
    """Write a file, and wait until it is on the disk."""
    import pyarrow
    import pyarrow.parquet

    # Compression would save a third of a daily price's bytes, and make reading it three times as slow.
    daily = table.timeframe is not None and not table.timeframe.intraday
    plain = (pl.Float64, pl.Date) if daily else ()
    repeating = [name for name, kind in rows.schema.items() if kind == pl.String or name in _FACTORS]
    with pyarrow.OSFile(os.fspath(path), "wb") as sink:
        pyarrow.parquet.write_table(
            _as_arrow(table, rows),
            sink,
            row_group_size=_group_rows(rows) if daily and table.name == "bars" else _ROW_GROUP,
            compression={name: "none" if kind in plain else "lz4" for name, kind in rows.schema.items()},
            use_dictionary=repeating,
            write_statistics=[*table.key, *_SEARCHED],
            store_schema=False,
        )
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _as_arrow(table: Table, rows: pl.DataFrame) -> Any:
    """Convert rows to Arrow. A column that is declared free of nulls is written twice as fast."""
    import pyarrow

    converted = rows.to_arrow(compat_level=pl.CompatLevel.newest())
    if table.name != "bars":
        return converted
    complete = {name for name in _ALWAYS_GIVEN if name in rows and not rows[name].has_nulls()}
    fields = [each.with_nullable(each.name not in complete) for each in converted.schema]
    return pyarrow.table(converted.columns, pyarrow.schema(fields))


def _group_rows(rows: pl.DataFrame) -> int:
    """Choose a row group size: small groups suit reading one instrument, and large ones reading all."""
    return max(rows.height // 64, 4_096)


def is_small(part: Part) -> bool:
    return part.size <= _SMALL_BYTES and part.rows <= _SMALL_ROWS


def load_small(path: Path, part: Part) -> pl.DataFrame:
    """Read a small file whole. A commit asks for the same ones many times, so their rows are kept."""
    return _verified_rows(path, part).clone()


@lru_cache(128)
def _verified_rows(path: Path, part: Part) -> pl.DataFrame:
    check(path, part, thorough=True)  # corrupt rows must not outlive the file's repair
    return pl.read_parquet(path, glob=False, hive_partitioning=False)


def check(path: Path, part: Part, thorough: bool = False, trust_time: bool = True) -> None:
    """Raise an error if a file is missing or damaged, so that it is never read as empty or as a wrong price.

    A `thorough` check reads the file now. Otherwise it is read once in a process, and with `trust_time` it is
    not read at all if its modification time is unchanged.
    """
    if not _is_intact(path, part, thorough, trust_time):
        raise StoreError(f"The lake's file {path} is missing or damaged. Run `mdlake verify`.")


def _is_intact(path: Path, part: Part, thorough: bool, trust_time: bool) -> bool:
    try:
        seen = path.stat()
    except FileNotFoundError:
        return False
    if seen.st_size != part.size:
        return False
    if not thorough:
        trusted = trust_time and seen.st_mtime_ns == part.written
        return trusted or _checksum_as_of(path, seen.st_ino, seen.st_mtime_ns) == part.checksum
    if checksum(path) != part.checksum:
        with suppress(OSError):
            os.utime(path)  # so that no reader trusts it again
        return False
    return True


def mark_intact(path: Path, part: Part) -> None:
    """Give an intact file that was copied or restored its original time, so that readers trust it again."""
    with suppress(OSError, StoreError):
        if part.written and path.stat().st_mtime_ns != part.written:
            check(path, part, thorough=True)
            os.utime(path, ns=(part.written, part.written))


def checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while chunk := file.read(_READ_BYTES):
            total = zlib.crc32(chunk, total)
    return total


@lru_cache(4096)
def _checksum_as_of(path: Path, *_version: int) -> int:
    return checksum(path)
