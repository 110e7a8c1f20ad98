"""The rows behind a grid: their order, their filter, and their text, made a block at a time."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date

import polars as pl
from rich.cells import cell_len

from mdlake import Cursor
from mdlake.model.errors import UsageError
from mdlake.model.text import printable
from mdlake.render.cells import as_cells, decimals_for
from mdlake.tui.session import FAILURES, Row

_BLOCK, _BLOCKS_KEPT, _WIDEST = 250, 8, 60
_SAMPLE = 20_000  # of a result that is not all at hand, the rows that settle its decimals


@dataclass(frozen=True)
class Look:
    """How a grid treats its columns, by name."""

    key: tuple[str, ...] = ()  # these tell a row, so that the cursor stays on it when the rows change
    keeps_top: bool = False  # whether a cursor on the first row moves to a new first row
    hidden: Collection[str] = ()
    percent: Collection[str] = ()
    drawn: Collection[str] = ()  # pictures, which are not exported
    exported: pl.Expr | bool = True  # which rows
    header: bool = True
    plain: bool = False  # whether whole numbers go without separators, as they may be years or ids


class Sheet:
    def __init__(self, source: pl.DataFrame | Cursor, look: Look) -> None:
        self.source, self.look = source, look
        self.order: tuple[str, bool] | None = None  # a column, and whether it descends
        self.filter = ""
        self.frame = source if isinstance(source, pl.DataFrame) else source.rows().head(0).collect()
        self.names = [name for name in self.frame.columns if name not in look.hidden]
        self.numeric = [self.frame[name].dtype.is_numeric() for name in self.names]
        self.wordy = [
            not (kind.is_numeric() or kind.is_temporal())
            for kind in map(self.frame.schema.__getitem__, self.names)
        ]
        self.widths = [cell_len(name) * look.header for name in self.names]
        self._decimals: dict[str, tuple[int, bool]] = {}
        self._blocks: dict[int, tuple[pl.DataFrame, list[list[str]]]] = {}

    def __len__(self) -> int:
        return self.source.fetched if isinstance(self.source, Cursor) else self.frame.height

    @property
    def complete(self) -> bool:
        return not isinstance(self.source, Cursor) or self.source.complete

    def arrange(self, order: tuple[str, bool] | None, text: str) -> None:
        if isinstance(rows := self.source, Cursor):
            raise UsageError("This result is too large to rearrange here. Use `order by` or `where`.")
        if text:
            found = [as_cells(rows[name]).str.to_lowercase() for name in self.names]
            rows = rows.filter(
                pl.any_horizontal(False, *(each.str.contains(text.lower(), literal=True) for each in found))
            )
        if order:
            rows = rows[rows[order[0]].alias("").arg_sort(descending=order[1], nulls_last=True)]
        self.frame, self.order, self.filter, self._blocks = rows, order, text, {}

    def row(self, at: int) -> Row:
        return self._block(at)[0].row(at % _BLOCK, named=True)

    def texts(self, at: int) -> list[str]:
        return [column[at % _BLOCK] for column in self._block(at)[1]]

    def find(self, row: Row) -> int | None:
        """Where the first row is that agrees with this one on the key."""
        names = [name for name in self.look.key if name in row and name in self.frame.columns]
        matches = [self.frame[name].eq_missing(pl.Series([row[name]])) for name in names]
        return pl.select(pl.all_horizontal(matches).arg_true().first()).item() if names else None

    def everything(self) -> pl.LazyFrame:
        """For export. It may take long, as it runs a query to its end."""
        if isinstance(self.source, Cursor):
            self.source.fetch()
            return self.source.rows()
        rows = self.frame.filter(self.look.exported)
        return pl.DataFrame([rows[name] for name in self.names if name not in self.look.drawn]).lazy()

    def title(self, column: int) -> str:
        return printable(self.names[column]).replace("\n", " ")

    def _block(self, at: int) -> tuple[pl.DataFrame, list[list[str]]]:
        number = at // _BLOCK
        if number not in self._blocks or self._blocks[number][0].height <= at % _BLOCK:
            if len(self._blocks) >= _BLOCKS_KEPT:
                del self._blocks[next(iter(self._blocks))]
            if isinstance(self.source, Cursor):
                rows = self.source.rows().slice(number * _BLOCK, _BLOCK).collect()
            else:
                rows = self.frame.slice(number * _BLOCK, _BLOCK)
            rows = pl.DataFrame([_legible(column) for column in rows])
            self._settle_decimals(rows)
            texts = [self._cells(rows[name]) for name in self.names]
            for column, cells in enumerate(texts):
                whole = self.numeric[column] or column == len(texts) - 1
                widest = min(max(map(cell_len, cells), default=0), 400 if whole else _WIDEST)
                self.widths[column] = max(self.widths[column], widest)
            self._blocks[number] = rows, texts
        return self._blocks[number]

    def _cells(self, column: pl.Series) -> list[str]:
        if column.name in self.look.percent:
            return ["" if value is None else f"{value:+.2%}" for value in column]
        if column.dtype in (pl.Int64, pl.UInt32) and not self.look.plain:
            return ["" if value is None else f"{value:,}" for value in column]
        return as_cells(column, self._decimals.get(column.name, (None,))[0]).to_list()

    def _settle_decimals(self, block: pl.DataFrame) -> None:
        """A column keeps its decimals from block to block. Exact ones grow, and round no later value."""
        floats = [name for name in self.names if block[name].dtype.is_float()]
        if floats and not self._decimals:
            known = (
                self.source.rows().head(_SAMPLE).collect() if isinstance(self.source, Cursor) else self.source
            )
            self._decimals = {name: decimals_for(known[name]) for name in floats}
        for name in floats if isinstance(self.source, Cursor) else []:
            decimals, exact = self._decimals[name]
            if exact and (needed := decimals_for(block[name]))[0] > decimals:
                self._decimals[name] = needed
                self._blocks.clear()


def _legible(column: pl.Series) -> pl.Series:
    """SQL has values that Python cannot hold, such as the date 'infinity'."""
    illegible = pl.Series(column.name, ["(cast it to varchar)"] * len(column))
    # Converting such a date panics, and the trace would be printed over the screen.
    if column.dtype == pl.Date and not column.is_between(date.min, date.max).all():
        return illegible
    try:
        column.to_list()
        if not column.dtype.is_float():
            as_cells(column)
    except FAILURES:
        return illegible
    return column
