"""A table of any length. `Sheet` holds its rows, and `Table` draws only those that are visible.

No text is read as markup. `grid.py` adds the keys.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import date
from itertools import accumulate
from typing import ClassVar

import polars as pl
from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from mdlake import Cursor
from mdlake.model.errors import UsageError
from mdlake.model.text import printable
from mdlake.render.cells import as_cells, decimals_for, percent, rounded_cells, share
from mdlake.render.page import Page
from mdlake.tui.expressions import short_heading
from mdlake.tui.session import FAILURES, Row

_BLOCK, _BLOCKS_KEPT, _WIDEST = 250, 8, 60
_HEADINGS = {"returns(1)": "change", "relative_volume": "rvol", "relative_volume(20)": "rvol"}
_SAMPLE = 20_000  # how many rows decide the decimals of a result that is only partly fetched


@dataclass(frozen=True)
class Look:
    """How a grid treats its columns, by name."""

    key: tuple[str, ...] = ()  # identifies a row, so that the cursor stays on it when the rows change
    keeps_top: bool = False  # whether a cursor on the first row moves to a new first row
    hidden: Collection[str] = ()
    percent: Collection[str] = ()
    shares: Collection[str] = ()  # percentages without a sign
    drawn: Collection[str] = ()  # small charts, which are not exported
    exported: pl.Expr | bool = True  # selects the rows to export
    header: bool = True
    plain: bool = False  # whether whole numbers have no separators, since they may be years or ids
    rounded: bool = False  # whether it is read at a glance, with short headings and few decimals
    widest: Mapping[str, int] = field(default_factory=dict)  # longer text is cut short
    abbreviations: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # for such text
    meanings: Mapping[str, str] = field(default_factory=dict)  # shown for the cursor's column


class Sheet:
    """The rows of a table, with their order and filter. They are formatted one block at a time."""

    def __init__(self, source: pl.DataFrame | Cursor, look: Look) -> None:
        self.source, self.look = source, look
        self.order: tuple[str, bool] | None = None  # a column, and whether it descends
        self.filter = ""
        self.frame = source if isinstance(source, pl.DataFrame) else source.rows().head(0).collect()
        self.names = [name for name in self.frame.columns if name not in look.hidden]
        kinds = [self.frame.schema[name] for name in self.names]
        self.numeric = [kind.is_numeric() for kind in kinds]
        self.is_text = [not (kind.is_numeric() or kind.is_temporal()) for kind in kinds]
        self.headings = _short_headings(self.names) if look.rounded else self.names
        self.widths = [cell_len(name) * look.header for name in self.headings]
        self._decimals: dict[str, tuple[int, bool]] = {}
        self._blocks: dict[int, tuple[pl.DataFrame, list[list[str]]]] = {}

    def __len__(self) -> int:
        return self.source.fetched if isinstance(self.source, Cursor) else self.frame.height

    @property
    def complete(self) -> bool:
        return not isinstance(self.source, Cursor) or self.source.complete

    def arrange(self, order: tuple[str, bool] | None, text: str) -> None:
        if isinstance(rows := self.source, Cursor):
            raise UsageError("This result is too large to sort or filter here. Use `order by` or `where`.")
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
        """Find the first row that has the same key as this one."""
        names = [name for name in self.look.key if name in row and name in self.frame.columns]
        matches = [self.frame[name].eq_missing(pl.Series([row[name]])) for name in names]
        return pl.select(pl.all_horizontal(matches).arg_true().first()).item() if names else None

    def everything(self) -> pl.LazyFrame:
        """Return all rows, for export. This runs a query to its end, so it may take a long time."""
        if isinstance(self.source, Cursor):
            self.source.fetch()
            return self.source.rows()
        rows = self.frame.filter(self.look.exported)
        return pl.DataFrame([rows[name] for name in self.names if name not in self.look.drawn]).lazy()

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
            self._choose_decimals(rows)
            texts = [self._cells(rows[name]) for name in self.names]
            for column, cells in enumerate(texts):
                whole = self.numeric[column] or column == len(texts) - 1
                most = self.look.widest.get(self.names[column], _WIDEST)
                widest = min(max(map(cell_len, cells), default=0), 400 if whole else most)
                self.widths[column] = max(self.widths[column], widest)
            self._blocks[number] = rows, texts
        return self._blocks[number]

    def _cells(self, column: pl.Series) -> list[str]:
        if column.name in self.look.percent:
            return ["" if value is None else percent(value) for value in column]
        if column.name in self.look.shares:
            return ["" if value is None else share(value) for value in column]
        if self.look.rounded and column.dtype.is_float() and isinstance(self.source, pl.DataFrame):
            return rounded_cells(column, self.source[column.name])
        if short := self.look.abbreviations.get(column.name):
            most = self.look.widest.get(column.name, _WIDEST)
            return [short.get(text, text) if len(text) > most else text for text in as_cells(column)]
        if column.dtype in (pl.Int64, pl.UInt32) and not self.look.plain:
            return ["" if value is None else f"{value:,}" for value in column]
        return as_cells(column, self._decimals.get(column.name, (None,))[0]).to_list()

    def _choose_decimals(self, block: pl.DataFrame) -> None:
        """Keep each column's decimals the same across blocks, but add more if a later value needs them."""
        floats = [name for name in self.names if block[name].dtype.is_float() and not self.look.rounded]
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


def _short_headings(names: list[str]) -> list[str]:
    """Shorten each name, unless two would then be alike."""
    short = [_HEADINGS.get(name) or short_heading(name) for name in names]
    return [
        heading if short.count(heading) == 1 else name for name, heading in zip(names, short, strict=True)
    ]


def _legible(column: pl.Series) -> pl.Series:
    """Replace values that SQL has but Python cannot hold, such as the date 'infinity'."""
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


_TONES = {
    "green": "ok,new,done,succeeded,filled,live",
    "red": "!!,failed,killed,interrupted,retrying,late,x",
    "yellow": "note,partial,running,open,held,quarantined,connecting,?,q",
    "dim": "dropped,closed,─",
}
_TONE = {word: Style.parse(tone) for tone, words in _TONES.items() for word in words.split(",")}
_TONED_COLUMNS = {"status", "state"}
_SIGNS = {"+": Style(color="green"), "-": Style(color="red")}
_GAP = 2


class Table(ScrollView):
    COMPONENT_CLASSES: ClassVar[set[str]] = {"grid--header", "grid--row"}
    ALLOW_SELECT = False

    def __init__(self, look: Look, id: str | None, classes: str) -> None:
        super().__init__(id=id, classes=classes)
        self.sheet, self.message = Sheet(pl.DataFrame(), look), "Loading…"
        self.at = self.column = 0

    @property
    def edges(self) -> list[int]:
        """List where each column starts, and where the last one ends."""
        return list(accumulate((width + _GAP for width in self.sheet.widths), initial=0))

    @property
    def pinned(self) -> int:
        """Give the width of the first column if it stays in view, so that each row keeps its name."""
        return self.edges[1] if self.sheet.look.rounded and self.sheet.names else 0

    def measure(self) -> None:
        rows = len(self.sheet)
        self.virtual_size = Size(self.edges[-1], rows + self.sheet.look.header) if rows else Size(0, 2)

    def render_line(self, y: int) -> Strip:
        sheet, base, width = self.sheet, self.rich_style, self.size.width
        left, top = self.scroll_offset
        at = top + y - sheet.look.header
        if not len(sheet):
            page = Page(width - 2)
            lines = [wrapped for line in self.message.splitlines() for wrapped in page.wrapped(line) or [""]]
            segments = [Segment(f" {lines[y]}", base + Style(dim=True))] if y < len(lines) else []
        elif sheet.look.header and y == 0:
            segments = self._header()
        elif at < len(sheet):
            base = self.get_component_rich_style("grid--row") if at == self.at else base
            segments = self._row(at, base)
        else:
            segments = []
        line, pinned = Strip(segments), self.pinned if len(sheet) else 0
        return Strip.join(
            [line.crop_extend(0, pinned, base), line.crop_extend(left + pinned, left + width, base)]
        )

    def _header(self) -> list[Segment]:
        sheet, segments = self.sheet, []
        for column, name in enumerate(sheet.names):
            style = self.get_component_rich_style("grid--header")
            cell = self._fitted(printable(sheet.headings[column]).replace("\n", " "), column)
            if sheet.order and sheet.order[0] == name:
                arrow, text = "▼" if sheet.order[1] else "▲", cell.rstrip()
                cell, style = (text + arrow).ljust(len(cell)), self.rich_style
            segments.append(Segment(cell, style))
        return segments

    def _row(self, at: int, base: Style) -> list[Segment]:
        sheet, segments = self.sheet, []
        for column, (name, text) in enumerate(zip(sheet.names, sheet.texts(at), strict=True)):
            cell, style = self._fitted(text, column), base
            if (at, column) == (self.at, self.column) and self.has_focus:
                style += Style(bold=True)
                if len(sheet.names) > 1 and sheet.look.header:
                    style += self._cell_style()
            if name in sheet.look.drawn:
                runs = (run[0] for run in re.finditer(r"[▁-█]+|(.)\1*", cell))
                segments += [Segment(run, base + _TONE.get(run[0], Style(color="blue"))) for run in runs]
                continue
            if name in _TONED_COLUMNS:
                style += _TONE.get(text)
            elif name in sheet.look.percent:
                style += _SIGNS.get(text[:1]) if text.strip("+-0.%") else None
            segments.append(Segment(cell, style))
        return segments

    def _cell_style(self) -> Style:
        tint = self.get_component_styles("grid--row").background
        return Style(bgcolor=(self.background_colors[1] + tint.with_alpha(0.34)).rich_color)

    def _fitted(self, text: str, column: int) -> str:
        width, (start, end) = self.sheet.widths[column], self.edges[column : column + 2]
        left = 0 if self.pinned and not column else self.scroll_offset.x
        room = left + self.scrollable_content_region.width - start - 1
        if not self.sheet.is_text[column] and (start + 1 < left + self.pinned * bool(column) or room < width):
            return " " * (end - start)  # part of a number would read as another number
        if 0 < room < min(cell_len(text), width):
            return f" {set_cell_size(text, room - 1)}…{' ' * (width - room)} "
        if (spare := width - cell_len(text)) < 0:
            return f" {set_cell_size(text, max(width - 1, 0))}… "
        return f" {' ' * spare}{text} " if self.sheet.numeric[column] else f" {text}{' ' * spare} "
