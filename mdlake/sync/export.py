"""Write any frame to a file, which appears either complete or not at all."""

import json
import os
import shutil
import sys
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import polars.selectors as cs

from mdlake.config import FILE_NAME
from mdlake.formats import tradingview
from mdlake.model.arguments import as_path
from mdlake.model.errors import MdlakeError, UsageError, suggest
from mdlake.model.spreadsheets import guard, with_text_guarded, write_workbook
from mdlake.model.symbols import identify
from mdlake.store.store import owned_by_a_lake

STDOUT = "-"


class FileFormat(StrEnum):
    CSV = "csv"
    TSV = "tsv"
    PARQUET = "parquet"
    JSON = "json"
    JSONL = "jsonl"
    XLSX = "xlsx"
    WATCHLIST = "watchlist"

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise UsageError(
            f"There is no format {value!r}.{suggest(str(value), cls)} Use one of {', '.join(cls)}."
        )

    @classmethod
    def of(cls, path: str | Path, given: str | None) -> "FileFormat":
        if given or str(path) == STDOUT:
            return cls((given or "csv").lower())
        suffix = Path(path).suffix.lower().lstrip(".")
        name = {"txt": "watchlist", "ndjson": "jsonl"}.get(suffix, suffix)
        if name not in list(cls):
            raise UsageError(
                f"The name {Path(path).name!r} does not show the format. End it in .csv, .tsv, .parquet, "
                ".json, .jsonl, .xlsx or .txt (a watchlist), or pass --format."
            )
        return cls(name)


def write(
    rows: pl.DataFrame | pl.LazyFrame, path: str | Path, file_format: str | None, plain: bool, lake: Path
) -> int:
    """Write `rows` to `path`, or to standard output if that is "-". Return the number of rows.

    Text in a CSV file is escaped so that a spreadsheet cannot run it as a formula, unless `plain` is set.
    """
    target, to_stdout = as_path(path), str(path) == STDOUT
    # The lake's own lake.toml may be a link to a file elsewhere.
    if not to_stdout and (owned_by_a_lake(target) or target == (lake / FILE_NAME).resolve()):
        raise UsageError(
            f"{path} is among a lake's own files, so it was left alone. Export to another place."
        )
    kind = FileFormat.of(path, file_format)
    if not to_stdout and (target.is_dir() or not target.parent.is_dir()):
        problem = "is a folder" if target.is_dir() else "is in a folder that does not exist"
        raise UsageError(f"{path} {problem}. Name a file in a folder that exists.")
    replaceable = not to_stdout and (target.is_file() or not Path(path).expanduser().exists())
    heights: list[int] = []

    def count(batch: pl.DataFrame) -> pl.DataFrame:
        heights.append(batch.height)
        return batch

    try:
        beside = target.parent if replaceable else None
        with TemporaryDirectory(prefix=".mdlake-", dir=beside, ignore_cleanup_errors=True) as folder:
            draft = Path(folder, f"draft.{kind}")
            _write(rows.lazy().map_batches(count, streamable=True), draft, kind, plain)
            with draft.open("r+b") as written:
                if replaceable:
                    os.fsync(written.fileno())
                elif to_stdout:
                    shutil.copyfileobj(written, sys.stdout.buffer)
                else:  # a pipe or a device, which must not be replaced by a file
                    with Path(path).open("wb") as stream:
                        shutil.copyfileobj(written, stream)
            if replaceable:
                if target.exists():
                    shutil.copymode(target, draft)
                draft.replace(target)
    except BrokenPipeError:
        raise
    except (OSError, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise MdlakeError(
            f"{path} could not be written ({cause}). Any existing file is unchanged."
        ) from error
    return sum(heights)


def _write(rows: pl.LazyFrame, path: Path, kind: FileFormat, plain: bool) -> None:
    if kind is not FileFormat.PARQUET:
        rows = rows.with_columns(cs.binary().bin.encode("hex"))
    match kind:
        case FileFormat.PARQUET:
            rows.sink_parquet(path)
        case FileFormat.JSONL:
            rows.sink_ndjson(path)
        case FileFormat.JSON:
            _write_array(rows, path)
        case FileFormat.XLSX:
            write_workbook(_flat(rows), path)
        case FileFormat.WATCHLIST:
            path.write_text(",".join(_watchlist(rows)), encoding="utf-8")
        case FileFormat.CSV | FileFormat.TSV:
            rows = _flat(rows) if plain else with_text_guarded(_flat(rows), guard)
            separator = "," if kind is FileFormat.CSV else "\t"
            zoned = cs.datetime(time_zone="*").dt.to_string("%Y-%m-%dT%H:%M:%S%.f%:z")
            rows.with_columns(zoned).sink_csv(path, separator=separator)


def _write_array(rows: pl.LazyFrame, path: Path) -> None:
    with path.open("wb") as stream:
        opening = b"[\n"
        for batch in rows.collect_batches():
            if batch.height:
                stream.write(opening + batch.write_ndjson().rstrip("\n").replace("\n", ",\n").encode())
                opening = b",\n"
        stream.write(b"[]\n" if opening == b"[\n" else b"\n]\n")


def _flat(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Convert to text the types that a spreadsheet cell cannot hold."""
    return rows.with_columns(
        cs.nested().map_batches(_as_json, pl.String, is_elementwise=True),
        cs.duration().dt.to_string("iso"),
        (cs.categorical() | cs.enum()).cast(pl.String),
    )


def _as_json(cells: pl.Series) -> pl.Series:
    texts = (None if cell is None else json.dumps(cell, default=str) for cell in cells.to_list())
    return pl.Series(cells.name, texts, pl.String)


def _watchlist(rows: pl.LazyFrame) -> Iterable[str]:
    if "symbol" not in rows.collect_schema():
        raise UsageError("A watchlist needs a column named symbol. For a table, export to .csv.")
    symbols = rows.select(pl.col("symbol").cast(pl.String).drop_nulls().unique(maintain_order=True)).collect()
    return (tradingview.spell(identify(symbol)) for symbol in symbols.to_series())
