"""Opening paths, globs, folders, archives and standard input, down to the plain files inside them.

The `check_` functions refuse a file that would use up the machine's memory or disk.
"""

import glob
import gzip
import io
import re
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import IO

from mdlake.formats.rows import ENCODING, Ignored, NeedsOptions, Refusal
from mdlake.model.errors import InputError, UsageError

MB = 2**20
GB = 2**30

FILE_BYTES = 256 * GB
WHOLE_BYTES = 1 * GB  # a JSON document or a workbook, which cannot be read a piece at a time
EXPANSION = 200  # prices compress about 5 to 1, and flat ones 30 to 1
ARCHIVE_DEPTH = 2
COLUMNS = 50_000
LINE_CHARS = 4 * MB
CHUNK_BYTES = 64 * MB  # this much is read at a time, of one large file or of many small ones
CHUNK_ROWS = 3_000_000

STDIN, STDIN_NAME = "-", "standard input"
SUFFIXES = frozenset(
    ".csv .tsv .txt .tab .dat .prn .mst .parquet .pq .feather .arrow .ipc .json .jsonl .ndjson "
    ".xlsx .xlsm .xls .ods .gz .zip".split()
)
_DAMAGE = (EOFError, ValueError, RuntimeError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile)
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "content.xml"}

_ALWAYS_READ = 5_000_000  # cells in the rectangle

_EMPTIEST = 50  # beyond that, at least one cell in this many must be filled

# A tag that closes itself is a cell with a style and no value.
_EXCEL_CELL = re.compile(rb"""<(?:\w+:)?c\s[^>]*?\br=["']([A-Za-z]+)(\d+)[^>]*(?<!/)>""")

_OPEN_DOCUMENT_TAG = re.compile(rb"<table:(table|table-row|table-cell|covered-table-cell)(?=[\s/>])([^>]*)>")

_REPEATS = re.compile(rb"""number-(?:rows|columns)-repeated=["'](\d+)""")


@dataclass(frozen=True)
class Source:
    """One file's bytes: in memory if it is small, else on disk."""

    name: str
    stem: str  # the file's own name, without the suffixes that name its format
    content: bytes | Path

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size

    def open(self) -> IO[bytes]:
        return io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content.open("rb")

    def starts_with(self, *signatures: bytes) -> bool:
        with self.open() as stream:
            return stream.read(8).startswith(signatures)

    @contextmanager
    def text(self, encoding: str | None) -> Iterator[IO[str]]:
        try:
            with io.TextIOWrapper(self.open(), encoding or "utf-8-sig") as stream:
                yield stream
        except UnicodeError:
            raise NeedsOptions(
                f"It is not {encoding or 'UTF-8'} text, so it needs --encoding, such as cp1252 (Western "
                "Windows), cp1254 (Turkish), gbk (Chinese) or cp932 (Japanese).",
                {"encoding": "utf-16" if self.starts_with(b"\xff\xfe", b"\xfe\xff") else ENCODING},
            ) from None


def find_files(paths: Iterable[str | Path]) -> list[Path | Ignored]:
    """List the files that the user means, each once. A name that exists is never read as a pattern."""
    found: list[Path | Ignored] = []
    for given in paths:
        path = Path(given).expanduser()
        literal = str(given) == STDIN or path.exists()
        matches = [path] if literal else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        if not matches:
            raise UsageError(f"There is no file or folder {str(given)!r}.")
        for match in matches:
            if not match.is_dir() or str(match) == STDIN:
                found.append(match)
                continue
            for file in sorted(match.rglob("*")):
                if not file.is_dir() and not _hidden(file.relative_to(match)):
                    found.append(file if file.suffix.lower() in SUFFIXES else Ignored(str(file)))
    return list(dict.fromkeys(found))


def _hidden(path: PurePath) -> bool:
    return any(part.startswith((".", "~$", "__MACOSX")) for part in path.parts if part != "..")


def open_sources(path: Path) -> Iterator[Source | Refusal | Ignored]:
    """Yield the plain files in a path. A large unpacked one is deleted when the next is requested."""
    name = STDIN_NAME if str(path) == STDIN else str(path)
    try:
        if str(path) == STDIN:
            with _rereadable(sys.stdin.buffer, FILE_BYTES) as content:
                yield from _unpack(Source(name, "", content), 0)
        elif path.is_file() and (size := path.stat().st_size) > CHUNK_BYTES:
            check_size(size, FILE_BYTES, "a file")
            yield from _unpack(Source(name, stem_of(path.name), path), 0)
        else:
            with path.open("rb") as stream, _rereadable(stream, FILE_BYTES) as content:
                yield from _unpack(Source(name, stem_of(path.name), content), 0)
    except OSError as error:
        yield Refusal(name, f"It cannot be read: {error.strerror}.")
    except InputError as error:
        yield Refusal(name, str(error))


@contextmanager
def _rereadable(stream: IO[bytes] | gzip.GzipFile, packed: int) -> Iterator[bytes | Path]:
    """Copy a stream to memory or to a temporary file, so that it can be read more than once."""
    pieces, size = [], 0
    while size <= CHUNK_BYTES and (piece := stream.read(MB // 4)):
        pieces.append(piece)
        size += len(piece)
    check_expansion(size, packed)
    if size <= CHUNK_BYTES:
        yield b"".join(pieces)
        return
    with TemporaryDirectory(prefix="mdlake-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "content")
        with path.open("wb") as copy:
            copy.writelines(pieces)
            pieces.clear()
            while piece := stream.read(MB):
                copy.write(piece)
                check_expansion(copy.tell(), packed)
        yield path


def _unpack(source: Source, depth: int) -> Iterator[Source | Refusal | Ignored]:
    try:
        if not source.starts_with(b"\x1f\x8b", b"PK\x03\x04", b"PK\x05\x06"):
            yield source
        elif depth > ARCHIVE_DEPTH:
            raise InputError("It is an archive inside too many others. Unpack it first.")
        elif source.starts_with(b"PK"):
            yield from _unzip(source, depth)
        else:
            with source.open() as packed, _rereadable(gzip.GzipFile(fileobj=packed), source.size) as content:
                yield from _unpack(Source(source.name, source.stem, content), depth + 1)
    except InputError as error:
        yield Refusal(source.name, str(error))
    except _DAMAGE as error:
        yield Refusal(source.name, f"It cannot be unpacked ({error}). Download or unpack it again.")


def _unzip(source: Source, depth: int) -> Iterator[Source | Refusal | Ignored]:
    with source.open() as packed, zipfile.ZipFile(packed) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        check_expansion(unpacked, source.size)
        if _WORKBOOK_MEMBERS.intersection(archive.namelist()):
            check_whole(unpacked)
            yield source
            return
        members = [n for n in sorted(archive.namelist()) if not n.endswith("/") and not _hidden(PurePath(n))]
        if not members:
            raise InputError("The archive is empty.")
        for member in members:
            name = source.name if len(members) == 1 else f"{source.name}: {member}"
            if len(members) > 1 and PurePath(member).suffix.lower() not in SUFFIXES:
                yield Ignored(name)
                continue
            with archive.open(member) as stream, _rereadable(stream, source.size) as content:
                yield from _unpack(Source(name, stem_of(member), content), depth + 1)


def stem_of(name: str) -> str:
    path = PurePath(name)
    return stem_of(path.stem) if path.suffix.lower() in SUFFIXES else path.name


def check_size(size: int, limit: int, what: str, advice: str = "Split it into smaller files.") -> None:
    if size > limit:
        raise InputError(f"It is larger than {limit // GB} GB, the limit for {what}. {advice}")


def check_whole(size: int) -> None:
    check_size(size, WHOLE_BYTES, "a workbook or JSON document", "Save it as CSV, JSON Lines or Parquet.")


def check_expansion(unpacked: int, packed: int) -> None:
    check_size(unpacked, FILE_BYTES, "a file")
    if unpacked > max(packed * EXPANSION, CHUNK_BYTES):
        raise InputError(
            f"It unpacks to more than {EXPANSION} times its size, which price files do not. "
            "If you trust it, unpack it yourself and import the result."
        )


def check_columns(count: int) -> None:
    if count > COLUMNS:
        raise InputError(f"It has {count:,} columns and the limit is {COLUMNS:,}. Save one bar a row.")


def check_extent(workbook: bytes) -> None:
    """Refuse a workbook with a sheet that is huge and nearly empty.

    The workbook library allocates the whole rectangle around a sheet's cells, and aborts the process if it
    cannot. So a stray cell in a far corner has to be found first.
    """
    if not workbook.startswith(b"PK"):  # the old .xls format is too small for that
        return
    with zipfile.ZipFile(io.BytesIO(workbook)) as archive:
        for name in archive.namelist():
            if name == "content.xml":
                _check_open_document(_xml_chunks(archive, name))
            elif name.lower().startswith("xl/") and name.lower().endswith(".xml"):
                _check_excel_sheet(_xml_chunks(archive, name))


def _check_open_document(chunks: Iterable[bytes]) -> None:
    row = column = rows = columns = filled = 0
    for tag, attributes in (each for chunk in chunks for each in _OPEN_DOCUMENT_TAG.findall(chunk)):
        count = int(repeats[1]) if (repeats := _REPEATS.search(attributes)) else 1
        if tag == b"table":
            _check_density(rows, columns, filled)
            row = rows = columns = filled = 0
        elif tag == b"table-row":
            row, column = row + count, 0
        else:
            column += count
            if b"office:value" in attributes:
                rows, columns, filled = row, max(columns, column), filled + 1
    _check_density(rows, columns, filled)


def _check_density(rows: int, columns: int, filled: int) -> None:
    if rows * columns > max(_ALWAYS_READ, filled * _EMPTIEST):
        from xlsxwriter.utility import xl_rowcol_to_cell

        corner = xl_rowcol_to_cell(rows - 1, columns - 1)
        raise InputError(
            f"A sheet reaches as far as {corner}, with only {filled:,} cells filled. "
            "Delete the stray cells below or beside its table (Ctrl+End goes there), or save it as CSV."
        )


def _xml_chunks(archive: zipfile.ZipFile, name: str) -> Iterator[bytes]:
    """Yield a member's text in pieces that split no tag."""
    rest = b""
    with archive.open(name) as stream:
        while piece := stream.read(MB):
            whole, bracket, rest = (rest + piece).rpartition(b">")
            yield whole + bracket


def _check_excel_sheet(chunks: Iterable[bytes]) -> None:
    rows = columns = filled = 0
    for chunk in chunks:
        if cells := _EXCEL_CELL.findall(chunk):
            letters, numbers = map(set, zip(*cells, strict=True))
            columns = max(columns, *map(_column_number, letters))
            rows, filled = max(rows, *map(int, numbers)), filled + len(cells)
    _check_density(rows, columns, filled)


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters.upper()[::-1]))
