"""Columns as text."""

import math

import polars as pl

from mdlake.model.wording import CONTROL_CHARACTERS

_EXACT_DECIMALS = 8


def as_cells(column: pl.Series) -> pl.Series:
    """One harmless line for each value, and an empty one for a null."""
    # Unnamed, since Polars reads some names as patterns.
    return as_text(column.alias("")).str.replace_all(f"{CONTROL_CHARACTERS}|\n", " ").fill_null("")


def is_exotic(column: pl.Series) -> bool:
    return column.dtype.is_nested() or column.dtype in (pl.Duration, pl.Binary)


def as_text(column: pl.Series) -> pl.Series:
    if column.dtype.is_float():
        decimals = _decimals(column)
        return pl.Series(
            column.name, [value if value is None else f"{value:.{decimals}f}" for value in column], pl.String
        )
    if isinstance(column.dtype, pl.Datetime):
        return column.dt.to_string("%Y-%m-%d %H:%M:%S" + ("%:z" if column.dtype.time_zone else ""))
    if is_exotic(column):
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
