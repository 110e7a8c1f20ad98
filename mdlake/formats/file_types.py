"""Which format a source is in, and the tables that it holds."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from string import ascii_uppercase
from typing import TYPE_CHECKING
from zipfile import BadZipFile

import polars as pl

from mdlake.formats import sources
from mdlake.formats.rows import UNREADABLE, Refusal
from mdlake.formats.sources import Source, open_sources
from mdlake.formats.tables import HEAD_ROWS, Table, frame_table, json_table, text_table
from mdlake.model.errors import InputError

if TYPE_CHECKING:
    from fastexcel import ExcelReader

# How far a workbook's cells reach.
#
# The workbook reader allocates the whole rectangle around a sheet's cells, and aborts if it cannot.
# So one stray cell in a far corner has to be found first.


_ALWAYS_READ = 5_000_000  # cells in the rectangle
_EMPTIEST = 50  # beyond that, at least one cell in this many must be filled
# A tag that closes itself is a cell with a style and no value.
_EXCEL_CELL = re.compile(rb"""<(?:\w+:)?c\s[^>]*?\br=["']([A-Za-z]+)(\d+)[^>]*(?<!/)>""")
_OPEN_DOCUMENT_TAG = re.compile(rb"<table:(table|table-row|table-cell|covered-table-cell)(?=[\s/>])([^>]*)>")
_REPEATS = re.compile(rb"""number-(?:rows|columns)-repeated=["'](\d+)""")


def check_extent(workbook: bytes) -> None:
    """Refuse a workbook with a sheet that is huge and nearly empty."""
    if not workbook.startswith(b"PK"):  # the old .xls format is too small for that
        return
    with zipfile.ZipFile(io.BytesIO(workbook)) as archive:
        for name in archive.namelist():
            if name == "content.xml":
                _check_open_document(_chunks(archive, name))
            elif name.lower().startswith("xl/") and name.lower().endswith(".xml"):
                _check_excel_sheet(_chunks(archive, name))


def _check_excel_sheet(chunks: Iterable[bytes]) -> None:
    rows = columns = filled = 0
    for chunk in chunks:
        if cells := _EXCEL_CELL.findall(chunk):
            letters, numbers = map(set, zip(*cells, strict=True))
            columns = max(columns, *map(_column_number, letters))
            rows, filled = max(rows, *map(int, numbers)), filled + len(cells)
    _check(rows, columns, filled)


def _check_open_document(chunks: Iterable[bytes]) -> None:
    row = column = rows = columns = filled = 0
    for tag, attributes in (each for chunk in chunks for each in _OPEN_DOCUMENT_TAG.findall(chunk)):
        count = int(repeats[1]) if (repeats := _REPEATS.search(attributes)) else 1
        if tag == b"table":
            _check(rows, columns, filled)
            row = rows = columns = filled = 0
        elif tag == b"table-row":
            row, column = row + count, 0
        else:
            column += count
            if b"office:value" in attributes:
                rows, columns, filled = row, max(columns, column), filled + 1
    _check(rows, columns, filled)


def _check(rows: int, columns: int, filled: int) -> None:
    if rows * columns > max(_ALWAYS_READ, filled * _EMPTIEST):
        raise InputError(
            f"A sheet reaches as far as {_column_name(columns)}{rows}, with only {filled:,} cells filled. "
            "Delete the stray cells below or beside its table (Ctrl+End goes there), or save it as CSV."
        )


def _chunks(archive: zipfile.ZipFile, name: str) -> Iterator[bytes]:
    """Yield a member's text in pieces that split no tag."""
    rest = b""
    with archive.open(name) as stream:
        while piece := stream.read(sources.MB):
            whole, bracket, rest = (rest + piece).rpartition(b">")
            yield whole + bracket


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters.upper()[::-1]))


def _column_name(number: int) -> str:
    before, last = divmod(number - 1, 26)
    return (_column_name(before) if before else "") + ascii_uppercase[last]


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
        return frame_table(source, lambda: chunks(sources.CHUNK_ROWS), next(chunks(HEAD_ROWS)), named=True)


def _feather(source: Source) -> Table:
    def scan() -> pl.LazyFrame:
        content = io.BytesIO(source.content) if isinstance(source.content, bytes) else source.content
        return pl.scan_ipc(content, glob=False, hive_partitioning=False)

    def chunks() -> Iterator[pl.DataFrame]:
        for start in range(0, scan().select(pl.len()).collect().item(), sources.CHUNK_ROWS):
            yield scan().slice(start, sources.CHUNK_ROWS).collect()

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

    sources.check_whole(source.size)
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
