"""Which format a source is in, and the tables that it holds."""

import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import BadZipFile

import polars as pl

from mdlake.model.errors import InputError
from mdlake.providers.files import limits
from mdlake.providers.files.documents import json_table
from mdlake.providers.files.extent import check_extent
from mdlake.providers.files.findings import UNREADABLE, Refusal
from mdlake.providers.files.sources import Source, open_sources
from mdlake.providers.files.tables import HEAD_ROWS, Table, frame_table, text_table

if TYPE_CHECKING:
    from fastexcel import ExcelReader

_JSON = re.compile(r"\s*(\{|\[\s*[\[{\]\"])")


def tables_by_file(path: Path, encoding: str | None) -> Iterator[list[Table]]:
    """For readers that take all of a path or nothing: a file in it that cannot be opened is an error."""
    for source in open_sources(path.expanduser()):
        if isinstance(source, Refusal):
            raise InputError(source.reason)
        if isinstance(source, Source):
            yield open_tables(source, encoding)


def open_tables(source: Source, encoding: str | None) -> list[Table]:
    if source.starts_with(b"PAR1"):
        return [_parquet(source)]
    if source.starts_with(b"ARROW1", b"FEA1"):
        return [_feather(source)]
    if source.starts_with(b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        return _sheets(source)
    with source.text(encoding) as stream:
        start = stream.read(1024)
    if "\0" in start:
        raise InputError(
            "It has zero bytes, so it is damaged or in no format that mdlake reads. If it is UTF-16 text, "
            "pass --encoding utf-16."
        )
    if re.match(r"(?i)\s*<(!doctype|html|\?xml)", start):
        raise InputError("It is a web page or XML, not a table. If a download failed, fetch it again.")
    return [json_table(source, encoding) if _JSON.match(start) else text_table(source, encoding)]


def _parquet(source: Source) -> Table:
    # Polars trusts the counts in a page's header, and a damaged one aborts the process.
    import pyarrow as pa
    import pyarrow.parquet as pq

    def chunks(rows: int) -> Iterator[pl.DataFrame]:
        content = pa.BufferReader(source.content) if isinstance(source.content, bytes) else source.content
        with _refusing_damage(pa.ArrowException), pq.ParquetFile(content) as file:
            batches = file.iter_batches(rows) if file.metadata.num_rows else [file.schema_arrow.empty_table()]
            for batch in batches:
                batch.validate(full=True)
                yield pl.DataFrame(batch)

    with _refusing_damage(StopIteration):
        return frame_table(source, lambda: chunks(limits.CHUNK_ROWS), next(chunks(HEAD_ROWS)), named=True)


def _feather(source: Source) -> Table:
    def scan() -> pl.LazyFrame:
        content = io.BytesIO(source.content) if isinstance(source.content, bytes) else source.content
        return pl.scan_ipc(content, glob=False, hive_partitioning=False)

    def chunks() -> Iterator[pl.DataFrame]:
        for start in range(0, scan().select(pl.len()).collect().item(), limits.CHUNK_ROWS):
            yield scan().slice(start, limits.CHUNK_ROWS).collect()

    with _refusing_damage():
        return frame_table(source, chunks, scan().head(HEAD_ROWS).collect(), named=True)


@contextmanager
def _refusing_damage(*more: type[Exception]) -> Iterator[None]:
    signs: tuple[type[BaseException], ...] = (*UNREADABLE, OSError, ValueError, *more)
    try:
        yield
    except InputError:
        raise
    except signs as error:
        raise InputError(f"It is damaged or cut short ({error}). Save or download it again.") from None


def _sheets(source: Source) -> list[Table]:
    import fastexcel

    limits.check_whole(source.size)
    try:
        with source.open() as stream:
            content = stream.read()
        with _refusing_damage(BadZipFile, zlib.error, EOFError, RuntimeError):
            check_extent(content)
        book = fastexcel.read_excel(content)
        if not book.sheet_names:
            raise InputError("The workbook has no sheet that can be read. Save it again.")
        return [_sheet(source, book, name) for name in book.sheet_names]
    except fastexcel.FastExcelError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"The workbook cannot be read ({cause}). Save it again, with no password.") from None


def _sheet(source: Source, book: "ExcelReader", name: str) -> Table:
    cells = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
    exact = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    # As text, numbers come rounded to nine places; as floats, text such as 0700 loses its spelling.
    cells = cells.select(
        pl.when(pl.col(column.name).cast(pl.Float64, strict=False) != column)
        .then(column.cast(pl.String))
        .otherwise(pl.col(column.name))
        .alias(column.name)
        for column in exact
    )
    return frame_table(source, lambda: iter([cells]), cells, named=False, sheet=name)
