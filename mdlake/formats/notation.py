"""How a table writes its numbers and dates, for bars, trades and fundamentals alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from mdlake.formats.dates import CLOCK, OFFSET, find_day_order, from_datetimes, parse_timestamps
from mdlake.formats.numbers import find_decimal, parse_numbers
from mdlake.formats.options import Options
from mdlake.formats.tables import Table


@dataclass(frozen=True)
class Notation:
    """How one table writes its numbers and dates."""

    decimal: str
    day_order: str | None
    date_format: str | None

    def numbers(self, cells: pl.Series) -> pl.Series:
        return parse_numbers(cells, self.decimal)

    def timestamps(self, cells: pl.Series, days: pl.Series | None = None) -> pl.DataFrame:
        """Parse cells to `at` and `offset`. With `days`, the cells are milliseconds since midnight."""
        if days is None:
            return parse_timestamps(cells, self.day_order, self.date_format)
        since = (self.numbers(cells) * 1000).round().cast(pl.Int64, strict=False).cast(OFFSET)
        return from_datetimes(days.cast(CLOCK) + since)


def find_notation(
    table: Table,
    skip: int,
    width: int,
    numbers: Sequence[int],
    prices: Sequence[int],
    dates: int | None,
    options: Options,
) -> Notation:
    """Work out the notation of the columns at these positions, from as few rows as will show it."""

    def head(*columns: int) -> list[str]:
        return [row[at] for row in table.head[skip:] if len(row) > max(columns, default=0) for at in columns]

    def rest(*columns: int) -> Iterator[pl.Series]:
        for block in table.blocks(skip, width):
            yield from block.select(map(str, columns)).select(pl.col(pl.String))

    later = rest(*numbers) if table.may_have_decimal_commas(numbers) else ()
    decimal = options.decimal or find_decimal(head(*numbers), later, head(*prices), table.separator)
    order = None if options.date_format or dates is None else find_day_order(head(dates), rest(dates))
    return Notation(decimal, order, options.date_format)
