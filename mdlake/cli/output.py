"""Frames on stdout, as an aligned table, CSV or JSON."""

import sys

import polars as pl

from mdlake.cli.app import Format
from mdlake.cli.session import say
from mdlake.model.text import printable
from mdlake.render.cells import as_cells, as_text, is_nested_or_binary

_MOST_ROWS, _CSV_ROWS = 2_000, 100_000


def show(frame: pl.DataFrame, form: Format) -> None:
    if form is Format.JSON:
        print(frame.write_json())
    elif form is Format.CSV:
        _write_csv(frame.with_columns(as_text(column) for column in frame if is_nested_or_binary(column)))
    elif frame.width:
        print(table(frame.head(_MOST_ROWS)))
        if frame.height > _MOST_ROWS:
            say(f"These are the first {_MOST_ROWS:,} of {frame.height:,} rows. --format csv prints them all.")


def _write_csv(frame: pl.DataFrame) -> None:
    """Python does the writing, as an error of Polars' own would not tell a closed pipe from a full disk."""
    from mdlake.model.spreadsheets import disarm, with_text_guarded

    frame = with_text_guarded(frame.lazy(), disarm).collect()
    sys.stdout.flush()
    for start in range(0, max(frame.height, 1), _CSV_ROWS):
        sys.stdout.buffer.write(frame.slice(start, _CSV_ROWS).write_csv(include_header=not start).encode())


def table(frame: pl.DataFrame, indent: str = "") -> str:
    """Numbers right-aligned, and no value ever cut short."""
    padded = []
    for column in frame:
        cells = [printable(column.name), *as_cells(column)]
        width = max(map(len, cells))
        padded.append(
            [cell.rjust(width) if column.dtype.is_numeric() else cell.ljust(width) for cell in cells]
        )
    header, *rows = (indent + "  ".join(row).rstrip() for row in zip(*padded, strict=True))
    return "\n".join([f"\x1b[1m{header}\x1b[0m" if sys.stdout.isatty() else header, *rows])
