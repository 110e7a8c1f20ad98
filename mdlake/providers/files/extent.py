"""How far a workbook's cells reach.

The workbook reader allocates the whole rectangle around a sheet's cells, and aborts the process if it cannot.
So one stray cell in a far corner has to be found first.
"""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from string import ascii_uppercase

from mdlake.model.errors import InputError
from mdlake.providers.files import limits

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
        while piece := stream.read(limits.MB):
            whole, bracket, rest = (rest + piece).rpartition(b">")
            yield whole + bracket


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters.upper()[::-1]))


def _column_name(number: int) -> str:
    before, last = divmod(number - 1, 26)
    return (_column_name(before) if before else "") + ascii_uppercase[last]
