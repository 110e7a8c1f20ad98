"""Reading the user's own numbers, such as a rating or a model's score, from a table of fundamentals."""

import keyword
import re
import unicodedata
from collections.abc import Collection

import polars as pl

from mdlake.formats.columns import plain, role_of
from mdlake.formats.dates import parse_days
from mdlake.formats.numbers import decimal_mark, parse_numbers, unreadable
from mdlake.model.errors import InputError

PREFIX = "my_"  # goes before a name that could not be used as it is
PERIOD_END = "period_end"
_PERIOD_HEADINGS = {"periodend", "periodending", "fiscalperiodend"}
Column = tuple[str, pl.Series]  # a heading and its cells


def numeric_columns(columns: list[Column], names: Collection[str]) -> list[Column]:
    """Choose the columns in which most cells are numbers, and those with one of these `names`."""
    if {"open", "high", "low", "close"} <= {role_of(heading) for heading, _ in columns}:
        return []  # these are bars, which `mdlake import` reads
    return [
        (heading, cells)
        for heading, cells in (_without_percent_signs(*each) for each in columns)
        if (name := name_for(heading)) != PREFIX
        and plain(heading) not in _PERIOD_HEADINGS
        and (name in names or PREFIX + name in names or _is_numeric(cells))
    ]


def _without_percent_signs(heading: str, cells: pl.Series) -> Column:
    """Move the sign from the cells to the heading, so that the name tells 12 per cent from 0.12."""
    if cells.dtype != pl.String or not cells.str.contains("%", literal=True).any():
        return heading, cells
    return heading if "%" in heading else f"{heading} %", cells.str.replace("%", "", literal=True)


def _is_numeric(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype.is_numeric()
    numbers = parse_numbers(cells, ".")
    if numbers.count() < cells.count():
        numbers = numbers.fill_null(parse_numbers(cells, ","))
    return numbers.count() > unreadable(cells, numbers).sum()


def read_own(
    numeric: list[Column], others: list[Column], mark: str | None, date_format: str | None
) -> tuple[pl.DataFrame, list[str]]:
    """Parse the `numeric` columns and, among the `others`, their `period_end`. Say why any was left out."""
    read, errors = [], []
    for heading, cells in numeric:
        try:
            if len(twins := [other for other, _ in numeric if name_for(other) == name_for(heading)]) > 1:
                raise InputError(
                    f"The columns {twins[0]!r} and {twins[1]!r} would both be {name_for(heading)}. "
                    "Rename one of them."
                )
            read.append(_checked(heading, cells, parse_numbers(cells, mark or require_decimal_mark([cells]))))
        except InputError as error:
            errors.append(str(error))
    if read and (period := next((each for each in others if plain(each[0]) in _PERIOD_HEADINGS), None)):
        try:
            read.append(_checked(*period, parse_days(period[1], date_format)).alias(PERIOD_END))
        except InputError as error:
            return pl.DataFrame(), [str(error)]
    return pl.DataFrame(read), [*dict.fromkeys(errors)]


def _checked(heading: str, cells: pl.Series, values: pl.Series) -> pl.Series:
    if (bad := cells.filter(unreadable(cells, values))).len():
        raise InputError(f"It has {bad[0]!r} under {heading!r}, which cannot be read. Correct or clear it.")
    return values.alias(heading)


def find_decimal_mark(columns: list[pl.Series]) -> tuple[str | None, str | None]:
    """Return the mark that these columns show, or else a cell that could have either."""
    return decimal_mark(
        cell for column in columns if column.dtype == pl.String for cell in column.drop_nulls()
    )


def require_decimal_mark(columns: list[pl.Series]) -> str:
    mark, doubtful = find_decimal_mark(columns)
    if doubtful:
        raise InputError(
            f"{doubtful!r} could have a decimal point or a thousands mark. Pass --decimal . or ,"
        )
    return mark or "."


def is_among(heading: str, own: pl.DataFrame) -> bool:
    """Tell whether the column under this heading is one of those that `read_own` returned."""
    return (PERIOD_END if plain(heading) in _PERIOD_HEADINGS else heading) in own or f"{heading} %" in own


def name_for(heading: str) -> str:
    """Turn a heading into a name that an expression can use, such as `short_interest`."""
    text = unicodedata.normalize("NFKC", heading.replace("%", " pct").lower())
    name = "".join(letter if f"a{letter}".isidentifier() else "_" for letter in text)
    name = re.sub("_+", "_", name).strip("_")
    return name if name.isidentifier() and not keyword.iskeyword(name) else PREFIX + name
