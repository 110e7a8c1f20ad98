"""One table made ready for conversion, from a cheap look at its first rows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

import polars as pl

from mdlake.formats import fit
from mdlake.formats.layout import Layout, find_layout
from mdlake.formats.names import symbol_in
from mdlake.formats.numbers import decimal_mark
from mdlake.formats.options import Options
from mdlake.formats.rows import NeedsOptions
from mdlake.formats.tables import Table, TextTable
from mdlake.formats.timestamps import ask_for_format, day_order, day_part, day_parts, parse_day, shown_order
from mdlake.model.errors import InputError
from mdlake.model.schemas import PRICES


@dataclass(frozen=True)
class Spelling:
    decimal: str
    day_order: str | None


@dataclass(frozen=True)
class Part:
    table: Table
    skip: int
    layout: Layout
    spelling: Spelling
    symbol: str | None  # of every row, unless a column or the header tells them apart
    day: date | None  # where the rows hold only milliseconds since midnight
    other_sheets: tuple["Part", ...] = ()  # of its workbook

    @property
    def key(self) -> object:
        return self.layout, self.spelling, self.table.kind

    def place(self, row: int) -> str:
        return f"{self.table.unit} {self.table.first_line(self.skip) + row}"


def prepare(table: Table, options: Options) -> Part:
    layout, header = find_layout(table, options)
    symbol = None
    if not layout.groups[0][0] and "symbol" not in layout.roles:
        named = (symbol_in(name, layout.vendor) for name in (table.sheet, table.stem) if name)
        symbol = options.symbol or header.symbol or next(filter(None, named), None)
        if not symbol:
            raise NeedsOptions("Neither a column nor its name gives its symbol.", {"symbol": fit.SYMBOL})
    found = re.fullmatch(layout.vendor.stem, table.stem, re.IGNORECASE)
    day = parse_day(found["day"], None) if found and "day" in found.groupdict() else None
    decimal = options.decimal or _decimal(table, header.skip, layout)
    order = None if options.date_format else _order(table, header.skip, layout)
    return Part(table, header.skip, layout, Spelling(decimal, order), symbol, day)


def _decimal(table: Table, skip: int, layout: Layout) -> str:
    """The first number that can be read only one way settles it; any that disagrees is refused later."""
    rows = [row for row in table.head[skip:] if len(row) > max(layout.numeric)]
    mark, doubtful = decimal_mark(row[at] for row in rows for at in layout.numeric)
    if mark:
        return mark
    long_plain = False
    for block in table.blocks(skip, len(layout.names)):
        for column in block.select(str(at) for at in layout.numeric).select(pl.col(pl.String)):
            long_plain |= column.str.contains(r"^\s*\d{4,}\s*$").any() is True
            mark, cell = decimal_mark(column.filter(column.str.contains("[.,]")).unique(maintain_order=True))
            doubtful = doubtful or cell
            if mark:
                return mark
    if doubtful is None:
        return "."
    # Where the comma is the decimal mark, files are not separated by commas and prices carry no dollar sign.
    separator = table.separator if isinstance(table, TextTable) else None
    prices = [row[layout.roles[role]] for row in rows for role in PRICES if role in layout.roles]
    if (
        "." in doubtful
        and (separator in (",", None) or long_plain)
        and not any("," in cell for cell in prices)
    ):
        return "."
    if "$" in doubtful or (separator in (",", None) and not any("," in cell for cell in prices)):
        return "."
    raise InputError(
        f"No number shows whether {doubtful} has decimals or thousands. Pass --decimal . or --decimal ,"
    )


def _order(table: Table, skip: int, layout: Layout) -> str | None:
    at = layout.roles["date"]
    cells = [row[at] for row in table.head[skip:] if len(row) > at and row[at]]
    if cells and layout.vendor.scale == 1 and all(re.fullmatch(r"\d{6}", day_part(cell)) for cell in cells):
        raise ask_for_format([*map(day_part, cells)], ["%y%m%d", "%d%m%y", "%m%d%y"])
    order, doubtful = day_order(day_part(cell) for cell in cells if not cell[:4].isdigit())
    if order or not doubtful:
        return order

    def whole_column() -> Iterator[str]:
        for block in table.blocks(skip, len(layout.names)):
            yield from (
                day_parts(block[str(at)].unique(maintain_order=True)).drop_nulls().unique(maintain_order=True)
            )

    return shown_order(whole_column())
