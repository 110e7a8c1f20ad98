"""Numbers, columns and frames as plain text."""

import math
from collections.abc import Iterable, Sequence

import polars as pl

from mdlake.model.text import CONTROL_CHARACTERS, printable, wrap

WIDTH, _LABEL_WIDTH = 110, 13
_EXACT_DECIMALS = 8


def as_cells(column: pl.Series, decimals: int | None = None) -> pl.Series:
    """Format each value as one line that is safe to print. A null becomes an empty string."""
    # The name is dropped because Polars reads some names as patterns.
    return as_text(column.alias(""), decimals).str.replace_all(f"{CONTROL_CHARACTERS}|\n", " ").fill_null("")


def is_nested_or_binary(column: pl.Series) -> bool:
    return column.dtype.is_nested() or column.dtype in (pl.Duration, pl.Binary)


def as_text(column: pl.Series, decimals: int | None = None) -> pl.Series:
    if column.dtype.is_float():
        places = decimals_for(column)[0] if decimals is None else decimals
        return pl.Series(column.name, [_number(value, places) for value in column.to_list()], pl.String)
    if isinstance(column.dtype, pl.Datetime):
        return column.dt.to_string("%Y-%m-%d %H:%M:%S" + ("%:z" if column.dtype.time_zone else ""))
    if is_nested_or_binary(column):
        return pl.Series(
            column.name, [value if value is None else str(value) for value in column.to_list()], pl.String
        )
    return column.cast(pl.String)


def decimals_for(column: pl.Series) -> tuple[int, bool]:
    """Choose a column's number of decimals, and say whether they show every value exactly.

    If no number does, choose enough to give the small values four significant digits.
    """
    sizes = column.alias("").filter(column.is_finite() & (column != 0)).abs()
    size = pl.first()
    exact = (
        sizes.to_frame()
        .select(
            ((size.round(decimals) - size).abs() <= size * 1e-13).all().alias(str(decimals))
            for decimals in range(_EXACT_DECIMALS + 1)
        )
        .row(0)
    )
    small = sizes.sort()[len(sizes) // 10] if len(sizes) else 0
    # Past 1e7, a float has so few decimals that a calculated value looks exact by chance.
    if any(exact[: 3 if small >= 1e7 else None]):
        return exact.index(True), True
    return min(max(3 - math.floor(math.log10(small)), 2 if small < 1e5 else 0), 12), False


def _number(value: float | None, decimals: int) -> str | None:
    if value is None:
        return None
    # A tiny price in a column of large ones must not show as zero.
    return f"{value:.3g}" if 0 < abs(value) < 10.0**-decimals / 2 else f"{value:.{decimals}f}"


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:+.2%}"


def share(value: float | None) -> str:
    return "-" if value is None else f"{value:.0%}"


def fixed(value: float | None, decimals: int = 2) -> str:
    return "-" if value is None else f"{value:.{decimals}f}"


def compact(amount: float, digits: int = 3) -> str:
    """Format a large number with a letter for its size, such as 4.37M."""
    for size, unit in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "K")):
        if abs(float(f"{amount:.{digits}g}")) >= size:
            return f"{amount / size:.{digits}g}{unit}"
    return f"{amount:.{digits}g}"


def rounded(value: float) -> str:
    """Format a value for a glance: two decimals, but three digits of a small or a very large number."""
    if not math.isfinite(value) or abs(value) >= 1e6 or 0 < abs(value) < 1e-9:
        return compact(value)
    if abs(value) >= 1e4:
        return f"{value:,.0f}"
    return f"{value:,.{max(2 - math.floor(math.log10(abs(value) or 1)), 2)}f}"


def price(value: float) -> str:
    """Format a price to the cent, or to five digits if it is below 10 and finer than that."""
    return f"{value:,.2f}" if abs(value) >= 10 or round(value, 2) == value else figure(value, 5)


def rounded_cells(values: pl.Series, column: pl.Series) -> list[str]:
    """Format some values of a column for a glance, with the same decimals wherever they show enough."""
    sizes = column.alias("").filter(column.is_finite()).abs()
    usual, whole = sizes.sort()[len(sizes) // 2] if len(sizes) else 0, (sizes == sizes.round()).all()
    decimals = 0 if whole or usual >= 1e4 else 3 if 0 < usual < 0.1 else 2

    def text(value: float) -> str:
        if column.name in ("close", "last"):
            return price(value)
        if usual >= 1e5:
            return compact(value)
        lost = abs(value) >= 1e9 or 0 < abs(value) < 10.0**-decimals
        return rounded(value) if lost else f"{value:,.{decimals}f}"

    return ["" if value is None else text(value) for value in values.to_list()]


def figure(value: object, digits: int = 6) -> str:
    """Format an expression's value, rounding a number to `digits` significant digits."""
    if value is None:
        return "undefined"
    if not isinstance(value, float):
        return str(value)
    decimals = max(digits - 1 - math.floor(math.log10(abs(value) or 1)), 0)
    if decimals > 14 or abs(value) >= 1e15:
        return f"{value:.{digits}g}"
    return f"{value:,.{decimals}f}".rstrip("0").rstrip(".") if decimals else f"{value:,.0f}"


def text_table(frame: pl.DataFrame, indent: str = "", *, bold_header: bool = False) -> str:
    """Lay out a frame with its numbers right-aligned. No value is cut short."""
    columns = [[printable(column.name), *as_cells(column)] for column in frame]
    header, *rows = (indent + line for line in aligned(columns, [each.is_numeric() for each in frame.dtypes]))
    return "\n".join([f"\x1b[1m{header}\x1b[0m" if bold_header else header, *rows])


def aligned(columns: Iterable[Sequence[str]], to_right: Iterable[bool]) -> list[str]:
    """Pad each column to its widest cell, and join the cells into lines."""
    padded = []
    for cells, right in zip(columns, to_right, strict=True):
        width = max(map(len, cells))
        padded.append([cell.rjust(width) if right else cell.ljust(width) for cell in cells])
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]


def labelled(label: str, text: str, mark: str = " ") -> str:
    """Wrap one line of a report, with its label in the margin."""
    return wrap(text, WIDTH, f"{mark} {label:<{_LABEL_WIDTH}}")
