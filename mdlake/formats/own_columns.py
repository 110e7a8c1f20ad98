"""Reading the user's own numbers, such as a rating or a model's score, from a table of fundamentals."""

import keyword
import re
import unicodedata

import polars as pl

from mdlake.formats.columns import plain, role_of
from mdlake.formats.numbers_and_dates import parse_days, parse_numbers, unreadable
from mdlake.model.errors import InputError

PREFIX = "my_"  # goes before a name that could not be used as it is
PERIOD_END = "period_end"
_PERIOD_HEADINGS = {"periodend", "periodending", "fiscalperiodend"}


def numeric_columns(columns: dict[str, pl.Series]) -> dict[str, pl.Series]:
    """Choose, by heading, the columns in which most cells are numbers."""
    if {"open", "high", "low", "close"} <= set(map(role_of, columns)):
        return {}  # these are bars, which `mdlake import` reads
    return {
        heading: cells
        for heading, cells in columns.items()
        if plain(heading) not in _PERIOD_HEADINGS and _is_numeric(cells)
    }


def _is_numeric(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype.is_numeric()
    numbers = parse_numbers(cells, ".")
    if numbers.count() < cells.count():
        numbers = numbers.fill_null(parse_numbers(cells, ","))
    return numbers.count() > unreadable(cells, numbers).sum()


def read_own(columns: dict[str, pl.Series], mark: str, date_format: str | None) -> dict[str, pl.Series]:
    """Parse the numeric columns, and the one that gives their period, which is named `period_end`."""
    found = {
        heading: parse_numbers(cells, mark).alias(heading)
        for heading, cells in numeric_columns(columns).items()
    }
    if found and (period := next((each for each in columns if plain(each) in _PERIOD_HEADINGS), None)):
        found[period] = parse_days(columns[period], date_format).alias(PERIOD_END)
    for heading, values in found.items():
        if (bad := columns[heading].filter(unreadable(columns[heading], values))).len():
            raise InputError(
                f"It has {bad[0]!r} under {heading!r}, which cannot be read. Correct or clear it."
            )
    return found


def name_for(heading: str) -> str:
    """Turn a heading into a name that an expression can use, such as `short_interest`."""
    text = unicodedata.normalize("NFKC", heading.replace("%", " pct").lower())
    name = "".join(letter if f"a{letter}".isidentifier() else "_" for letter in text)
    name = re.sub("_+", "_", name).strip("_")
    return name if name.isidentifier() and not keyword.iskeyword(name) else PREFIX + name
