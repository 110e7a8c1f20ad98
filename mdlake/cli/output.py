"""Frames on stdout, as an aligned table, CSV or JSON."""

import sys

import polars as pl

from mdlake.charts.cells import as_cells, as_text, is_exotic
from mdlake.cli.app import Format
from mdlake.cli.session import say
from mdlake.model.wording import printable

_MOST_ROWS = 2_000


def show(frame: pl.DataFrame, form: Format) -> None:
    if form is Format.JSON:
        print(frame.write_json())
    elif form is Format.CSV:
        frame.with_columns(as_text(column) for column in frame if is_exotic(column)).write_csv(sys.stdout)
    elif frame.width:
        print(table(frame.head(_MOST_ROWS)))
        if frame.height > _MOST_ROWS:
            say(f"These are the first {_MOST_ROWS:,} of {frame.height:,} rows. --format csv prints them all.")


def table(frame: pl.DataFrame, indent: str = "") -> str:
    """Numbers right-aligned, and no value ever cut short."""
    padded = []
    for column in frame:
        cells = [
            printable(column.name),
            *as_cells(column),
        ]
        width = max(map(len, cells))
        padded.append(
            [cell.rjust(width) if column.dtype.is_numeric() else cell.ljust(width) for cell in cells]
        )
    header, *rows = (indent + "  ".join(row).rstrip() for row in zip(*padded, strict=True))
    return "\n".join([f"\x1b[1m{header}\x1b[0m" if sys.stdout.isatty() else header, *rows])
