"""Frames on stdout, as an aligned table, CSV or JSON."""

import math
import sys

import polars as pl

from mdlake.cli.app import Format
from mdlake.cli.session import CONTROL_CHARACTERS, printable, say

_MOST_ROWS = 2_000
_EXACT_DECIMALS = 8


def show(frame: pl.DataFrame, form: Format) -> None:
    if form is Format.JSON:
        print(frame.write_json())
    elif form is Format.CSV:
        frame.with_columns(_as_text(column) for column in frame if _is_exotic(column)).write_csv(sys.stdout)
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
            *_as_text(column).str.replace_all(f"{CONTROL_CHARACTERS}|\n", " ").fill_null(""),
        ]
        width = max(map(len, cells))
        padded.append(
            [cell.rjust(width) if column.dtype.is_numeric() else cell.ljust(width) for cell in cells]
        )
    header, *rows = (indent + "  ".join(row).rstrip() for row in zip(*padded, strict=True))
    return "\n".join([f"\x1b[1m{header}\x1b[0m" if sys.stdout.isatty() else header, *rows])


def _is_exotic(column: pl.Series) -> bool:
    return column.dtype.is_nested() or column.dtype in (pl.Duration, pl.Binary)


def _as_text(column: pl.Series) -> pl.Series:
    if column.dtype.is_float():
        decimals = _decimals(column)
        return pl.Series(
            column.name, [value if value is None else f"{value:.{decimals}f}" for value in column], pl.String
        )
    if isinstance(column.dtype, pl.Datetime):
        return column.dt.to_string("%Y-%m-%d %H:%M:%S" + ("%:z" if column.dtype.time_zone else ""))
    if _is_exotic(column):
        return pl.Series(
            column.name, [value if value is None else str(value) for value in column.to_list()], pl.String
        )
    return column.cast(pl.String)


def _decimals(column: pl.Series) -> int:
    """As many as show every value exactly, or else four significant digits of a small one."""
    sizes = column.filter(column.is_finite() & (column != 0)).abs()
    for decimals in range(_EXACT_DECIMALS + 1):
        if ((sizes.round(decimals) - sizes).abs() <= sizes * 1e-13).all():
            return decimals
    small = sizes.sort()[len(sizes) // 10]
    return min(max(3 - math.floor(math.log10(small)), 2 if small < 1e5 else 0), 12)
