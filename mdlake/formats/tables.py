"""Opening CSV, Parquet, Feather, workbooks and JSON as tables, which all have one interface."""

import csv
import io
import json
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any
from zipfile import BadZipFile

import polars as pl

from mdlake.formats import sources
from mdlake.formats.columns import role_of
from mdlake.formats.rows import UNREADABLE, Refusal
from mdlake.formats.sources import Source, check_extent, open_sources
from mdlake.model.errors import InputError

if TYPE_CHECKING:
    from fastexcel import ExcelReader

HEAD_ROWS = 60
OVERFLOW = "overflow"  # whatever a row holds beyond the header's last column
Head = list[list[str]]

Record = dict[str, Any]
_LINES_AT_ONCE = 200_000

_JSON = re.compile(r"\s*(\{|\[\s*[\[{\]\"])")


@dataclass(frozen=True)
class Table(ABC):
    """A table's first rows as text, in `head`, and all its cells in `blocks`.

    In a block, columns are named by position: "0", "1" and so on.
    """

    name: str
    stem: str
    sheet: str | None
    head: Head
    size: int
    separator: str | None  # of a text table

    unit = "row"

    @abstractmethod
    def blocks(self, skip: int, width: int, floats: Sequence[int] = ()) -> Iterator[pl.DataFrame]:
        """Yield the rows after the first `skip` of the head. Columns in `floats` may come as numbers."""

    def first_line(self, skip: int) -> int:
        return skip + 1

    def refuse_overflow(self, cells: pl.DataFrame, first_line: int) -> None:
        """Refuse a row with more cells than the header, since its values may be in the wrong columns."""
        if OVERFLOW in cells and cells[OVERFLOW].count():
            for row in (cells[OVERFLOW].str.strip_chars() != "").arg_true():
                place = f"{self.unit.capitalize()} {first_line + row}"
                raise InputError(f"{place} has more cells than the header. Quote those with commas.")

    @abstractmethod
    def may_have_decimal_commas(self, columns: Sequence[int]) -> bool:
        """Tell whether it is worth searching these columns for their decimal mark."""

    @property
    @abstractmethod
    def kind(self) -> object:
        """Return a key that is equal for tables whose blocks can be concatenated."""


@dataclass(frozen=True)
class FrameTable(Table):
    schema: pl.Schema
    chunks: Callable[[], Iterator[pl.DataFrame]]
    named: bool  # the head's first row is the frame's column names, not one of its rows

    def blocks(self, skip: int, width: int, floats: Sequence[int] = ()) -> Iterator[pl.DataFrame]:
        skip = max(skip - self.named, 0)
        for chunk in self.chunks():
            yield chunk.slice(skip).rename({name: str(at) for at, name in enumerate(chunk.columns)})
            skip = 0

    def first_line(self, skip: int) -> int:
        return skip + 1 - self.named

    def may_have_decimal_commas(self, columns: Sequence[int]) -> bool:
        return any(self.schema.dtypes()[at] == pl.String for at in columns)

    @property
    def kind(self) -> object:
        return tuple(self.schema.dtypes())


@dataclass(frozen=True)
class TextTable(Table):
    separator: str
    source: Source
    encoding: str | None
    quoted: bool  # its first lines have a quotation mark
    ends: list[int]  # how many lines the first 0, 1, 2... rows of the head take up

    unit = "line"

    def blocks(self, skip: int, width: int, floats: Sequence[int] = ()) -> Iterator[pl.DataFrame]:
        for text in self.texts(skip):
            yield self.parse(text, width, floats)

    def first_line(self, skip: int) -> int:
        return self.ends[skip] + 1

    def may_have_decimal_commas(self, columns: Sequence[int]) -> bool:
        return self.separator != "," or self.quoted

    @property
    def kind(self) -> object:
        return self.separator

    def texts(self, skip: int) -> Iterator[bytes]:
        """Yield whole rows as UTF-8, a chunk at a time."""
        pieces, size = [], 0
        for piece in self._pieces(skip):
            pieces.append(piece)
            size += len(piece)
            if size >= sources.CHUNK_BYTES:
                yield b"".join(pieces)
                pieces, size = [], 0
        if pieces:
            yield b"".join(pieces)

    def _pieces(self, skip: int) -> Iterator[bytes]:
        """Yield whole rows in pieces that are small enough to stay in the processor's cache."""
        with self.source.text(self.encoding) as stream:
            for _ in range(self.ends[skip]):
                stream.readline()
            while text := stream.read(min(self.size, sources.CHUNK_BYTES, sources.MB // 16)):
                text += _line(stream)
                if '"' in text and text.count('"') % 2:  # a quoted cell runs over several lines
                    for line in islice(iter(lambda: _line(stream), ""), HEAD_ROWS):
                        text += line
                        if line.count('"') % 2:
                            break
                yield (text if text.endswith("\n") else text + "\n").encode()

    def parse(self, text: bytes, width: int, floats: Sequence[int]) -> pl.DataFrame:
        schema = {str(at): pl.Float64 if at in floats else pl.String for at in range(width)}
        try:
            return pl.read_csv(
                text,
                has_header=False,
                separator=self.separator,
                schema=schema | {OVERFLOW: pl.String},
                truncate_ragged_lines=True,
                missing_columns="insert",
                extra_columns="ignore",
            )
        except (pl.exceptions.PolarsError, OSError) as error:
            if floats:
                return self.parse(text, width, ())
            cause = str(error).splitlines()[0][:120]
            raise InputError(f"It is not well-formed CSV; look for a stray quote ({cause!r}).") from None


def _line(stream: IO[str]) -> str:
    if len(line := stream.readline(sources.LINE_CHARS)) == sources.LINE_CHARS:
        raise InputError(f"A line is longer than {sources.LINE_CHARS // sources.MB} MB. Save one bar a line.")
    return line


def open_tables(source: Source, encoding: str | None) -> list[Table]:
    """Detect a file's format from its first bytes, and return its tables."""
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


def tables_by_file(path: Path, encoding: str | None) -> Iterator[list[Table]]:
    """Yield the tables of each file in a path. Raise if any of the files cannot be opened."""
    for source in open_sources(path.expanduser()):
        if isinstance(source, Refusal):
            raise InputError(source.reason)
        if isinstance(source, Source):
            yield open_tables(source, encoding)


def text_table(source: Source, encoding: str | None) -> TextTable:
    with source.text(encoding) as stream:
        lines = list(islice(iter(lambda: _line(stream), ""), HEAD_ROWS))
    separator = _separator(lines)
    reader = csv.reader(io.StringIO("".join(lines)), delimiter=separator, skipinitialspace=True)
    head, ends = [], [0]
    try:
        for row in reader:
            head.append([cell.strip() for cell in row])
            ends.append(reader.line_num)
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} is not CSV ({error}).") from None
    sources.check_columns(max(map(len, head), default=0))
    quoted = any('"' in line for line in lines)
    return TextTable(
        source.name, source.stem, None, head, source.size, separator, source, encoding, quoted, ends
    )


def _separator(lines: list[str]) -> str:
    """Find the mark that splits the most lines. The comma comes last, because numbers have commas too."""
    bare = re.sub(r'"[^"]*"', "", "".join(lines))
    marks = [mark for mark in "\t;|," if mark in bare] or [" " if " " in bare else ","]
    if len(marks) == 1:
        return marks[0]
    rows = bare.splitlines()
    return max(marks, key=lambda mark: sum(min(row.count(mark), 2) for row in rows))


def frame_table(
    source: Source,
    chunks: Callable[[], Iterator[pl.DataFrame]],
    top: pl.DataFrame,
    named: bool,
    sheet: str = "",
) -> FrameTable:
    """Wrap frames as a table. `top` has at least the first rows, and `sheet` names one of several."""
    sources.check_columns(top.width)
    head = [["" if cell is None else str(cell).strip() for cell in row] for row in top.head(HEAD_ROWS).rows()]
    name = f"{source.name}: {sheet}" if sheet else source.name
    head = [top.columns, *head] if named else head
    return FrameTable(name, source.stem, sheet or None, head, source.size, None, top.schema, chunks, named)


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


@contextmanager
def _refusing_damage(*more: type[Exception]) -> Iterator[None]:
    signs: tuple[type[BaseException], ...] = (*UNREADABLE, OSError, ValueError, *more)
    try:
        yield
    except InputError:
        raise
    except signs as error:
        raise InputError(f"It is damaged or cut short ({error}). Save or download it again.") from None


def _feather(source: Source) -> Table:
    def scan() -> pl.LazyFrame:
        content = io.BytesIO(source.content) if isinstance(source.content, bytes) else source.content
        return pl.scan_ipc(content, glob=False, hive_partitioning=False)

    def chunks() -> Iterator[pl.DataFrame]:
        for start in range(0, scan().select(pl.len()).collect().item(), sources.CHUNK_ROWS):
            yield scan().slice(start, sources.CHUNK_ROWS).collect()

    with _refusing_damage():
        return frame_table(source, chunks, scan().head(HEAD_ROWS).collect(), named=True)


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


def json_table(source: Source, encoding: str | None) -> Table:
    """Read JSON or JSON Lines, in the shapes that pandas and the vendors' APIs write."""

    def batches() -> Iterator[list[Record]]:
        with source.text(encoding) as stream:
            lines = ((number, line) for number, line in enumerate(stream) if line.strip())
            while batch := list(islice(lines, _LINES_AT_ONCE)):
                yield [_record(_load(line, number)) for number, line in batch]

    if _is_lines(source, encoding):
        keys = list({key: None for batch in batches() for record in batch for key in record})
        top = _frame(next(batches()), keys)
        return frame_table(
            source, lambda: (_frame(batch, keys) for batch in batches()), top, _has_names(keys)
        )
    sources.check_whole(source.size)
    with source.text(encoding) as stream:
        records = _records(_load(stream.read(), 0))
    keys = list({key: None for record in records for key in record})
    whole = _frame(records, keys)
    return frame_table(source, lambda: iter([whole]), whole, _has_names(keys))


def _record(item: Any) -> Record:
    if not isinstance(item, dict):
        return {str(at): cell for at, cell in enumerate(item if isinstance(item, list) else [item])}
    record: Record = {}
    for key, value in item.items():
        for name, cell in value.items() if isinstance(value, dict) else [(key, value)]:
            record[f"{name} ({key})" if name in record else name] = cell
    return record


def _load(text: str, lines_before: int) -> Any:
    try:
        # Numbers stay as they were written, so that a ticker such as 1E3 does too.
        return json.loads(text, parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        line = lines_before + 1 if lines_before else error.lineno
        raise InputError(f"Line {line} is not valid JSON ({error.msg}, column {error.colno}).") from None
    except RecursionError:
        raise InputError("It is nested too deeply to be a table of bars.") from None


def _object(pairs: list[tuple[str, Any]]) -> Record:
    record = dict(pairs)
    if len(record) < len(pairs) and (key := next((k for k, v in pairs if record[k] != v), None)):
        raise InputError(f"An object gives {key!r} twice, with different values. Remove one.")
    return record


def _is_lines(source: Source, encoding: str | None) -> bool:
    with source.text(encoding) as stream:
        lines = filter(str.strip, iter(lambda: stream.readline(sources.LINE_CHARS), ""))
        first, second = next(lines), next(lines, None)
    try:
        return second is not None and json.loads(first) is not None
    except (ValueError, RecursionError):
        return False


def _frame(records: list[Record], keys: list[str]) -> pl.DataFrame:
    sources.check_columns(len(keys))
    cells = {key: [None if (v := record.get(key)) is None else str(v) for record in records] for key in keys}
    try:
        return pl.DataFrame([pl.Series(key or " ", values, pl.String) for key, values in cells.items()])
    except UnicodeEncodeError as error:
        raise InputError(f"The text {error.object!a:.60} has half of a character. Fix its escape.") from None


def _has_names(keys: list[str]) -> bool:
    return not all(key.isdigit() for key in keys)


def _records(node: Any) -> list[Record]:
    """Find the rows in a JSON document, however it nests them."""
    if isinstance(node, list):
        if node and all(isinstance(item, dict) and _wraps_records(item) for item in node):
            return [record for item in node for record in _records(item)]
        return [_record(item) for item in node]
    if not isinstance(node, dict) or not node:
        return []
    if isinstance(node.get("columns"), list) and isinstance(node.get("data"), list):
        index = node.get("index") or [None] * len(node["data"])
        names = ["", *map(str, node["columns"])]
        return [
            dict(zip(names, [at, *row], strict=False)) for at, row in zip(index, node["data"], strict=False)
        ]
    nested = {key: value for key, value in node.items() if isinstance(value, list | dict)}
    symbol = _symbol(node)
    if {"open", "close"} <= set(map(role_of, nested)):
        columns = {k: v if isinstance(v, dict) else dict(enumerate(v)) for k, v in nested.items()}
        index = {at: None for column in columns.values() for at in column}
        return [
            symbol | {"": str(at)} | {key: cells.get(at) for key, cells in columns.items()} for at in index
        ]
    if all(re.match(r"\d[\d/.-]{7}", key) for key in node):
        return [{"": key} | _record(value) for key, value in node.items()]
    if "close" in map(role_of, node) and not _wraps_records(node):
        return [_record(node)]
    found = {key: records for key, value in nested.items() if _has_prices(records := _records(value))}
    if len(found) > 1 or any(key.isupper() and key != "DATA" for key in found):
        return [
            record if _symbol(record) else {"symbol": key} | record for key in found for record in found[key]
        ]
    return [record if _symbol(record) else symbol | record for rows in found.values() for record in rows]


def _wraps_records(node: Record) -> bool:
    return any(isinstance(value, list) and value and isinstance(value[0], dict) for value in node.values())


def _symbol(node: Record) -> Record:
    """Find the symbol that an object, or its metadata, gives for everything in it."""
    scopes = [
        node,
        *(value for key, value in node.items() if "meta" in key.lower() and isinstance(value, dict)),
    ]
    names = (v for scope in scopes for k, v in scope.items() if role_of(k) == "symbol" and isinstance(v, str))
    return {"symbol": name} if (name := next(names, None)) else {}


def _has_prices(records: list[Record]) -> bool:
    roles = set(map(role_of, records[0])) if records else set()
    return bool(roles & {"close", "dividend", "split", "value"} or (records and "4" in records[0]))
