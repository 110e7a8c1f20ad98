"""Draws the visible lines of a sheet, so that its length costs nothing. No text is read as markup."""

import re
from itertools import accumulate
from typing import ClassVar

import polars as pl
from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from mdlake.render.page import Page
from mdlake.tui.widgets.sheet import Look, Sheet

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
        """Where each column starts, and where the last ends."""
        return list(accumulate((width + _GAP for width in self.sheet.widths), initial=0))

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
        return Strip(segments).crop_extend(left, left + width, base)

    def _header(self) -> list[Segment]:
        sheet, segments = self.sheet, []
        for column, name in enumerate(sheet.names):
            style, cell = (
                self.get_component_rich_style("grid--header"),
                self._fitted(sheet.title(column), column),
            )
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
                style += _SIGNS.get(text[:1])
            segments.append(Segment(cell, style))
        return segments

    def _cell_style(self) -> Style:
        tint = self.get_component_styles("grid--row").background
        return Style(bgcolor=(self.background_colors[1] + tint.with_alpha(0.34)).rich_color)

    def _fitted(self, text: str, column: int) -> str:
        width, (start, end) = self.sheet.widths[column], self.edges[column : column + 2]
        left = self.scroll_offset.x
        room = left + self.scrollable_content_region.width - start - 1
        if not self.sheet.wordy[column] and (start + 1 < left or room < width):
            return " " * (end - start)  # part of a number would read as another number
        if 0 < room < min(cell_len(text), width):
            return f" {set_cell_size(text, room - 1)}…{' ' * (width - room)} "
        if (spare := width - cell_len(text)) < 0:
            return f" {set_cell_size(text, max(width - 1, 0))}… "
        return f" {' ' * spare}{text} " if self.sheet.numeric[column] else f" {text}{' ' * spare} "
