"""The table that every screen uses, so that all of them have the same keys."""

from bisect import bisect_right
from dataclasses import dataclass
from typing import ClassVar

import polars as pl
from textual import events
from textual.content import Content
from textual.geometry import Region
from textual.message import Message

from mdlake import Cursor
from mdlake.model.text import printable
from mdlake.tui.session import FAILURES, Keys, Row, error_text, key
from mdlake.tui.widgets.dialogs import PageDialog, Prompt, titled
from mdlake.tui.widgets.table import Look, Sheet, Table

_AHEAD = 2_000
_USUAL = Look()


@dataclass
class _GridMessage(Message):
    grid: "Grid"

    @property
    def control(self) -> "Grid":
        return self.grid


class Grid(Table, can_focus=True, inherit_bindings=False):
    BINDINGS: ClassVar[Keys] = [
        key("down,j", "move(1)", "Down", show=False),
        key("up,k", "move(-1)", "Up", show=False),
        key("right,l", "across(1)", "Next column", show=False),
        key("left,h", "across(-1)", "Previous column", show=False),
        key("pagedown", "page(1)", "Next page", show=False),
        key("pageup", "page(-1)", "Previous page", show=False),
        key("g,home", "first", "First row", show=False),
        key("G,end", "last", "Last row", show=False),
        key("enter", "open", "Open the row", show=False),
        key("space", "cell", "Show the whole cell", show=False),
        key("y", "copy", "Copy the cell", show=False),
        key("s", "sort", "Sort", "Sort by this column: ascending, descending or unsorted"),
        key("slash", "filter", "Filter", "Show only the rows that contain some text"),
        key("e", "export", "Export", "Export these rows to a file"),
    ]

    class Moved(_GridMessage):
        """Says that the cursor has moved, or that the rows have changed."""

    @dataclass
    class Opened(_GridMessage):
        row: Row

    class Exported(_GridMessage):
        """Asks the screen to export the rows."""

    @dataclass
    class NeedsRows(Message):
        """Asks a query to fetch this many rows, or all of them if `rows` is None."""

        rows: int | None

    def __init__(self, id: str, title: str, help: str, look: Look = _USUAL, classes: str = "pane") -> None:
        super().__init__(look, id, classes)
        self.help = help
        self._sought: Row | None = None
        titled(self, title)

    @property
    def current(self) -> Row | None:
        return self.sheet.row(self.at) if len(self.sheet) else None

    def values(self, column: str) -> list[str]:
        """List a column's distinct values, in the order shown."""
        return self.sheet.frame[column].drop_nulls().unique(maintain_order=True).to_list()

    def show(
        self,
        rows: pl.DataFrame | Cursor,
        empty: str = "None.",
        *,
        afresh: bool = False,
        look: Look | None = None,
    ) -> None:
        """Show new rows. The order, the filter and the cursor's row are kept, unless `afresh`."""
        old = self.sheet
        sought = self._sought or (None if afresh or (old.look.keeps_top and not self.at) else self.current)
        self.sheet, self.message, self._sought = Sheet(rows, look or old.look), empty, None
        if not afresh and (old.order or old.filter):
            self.sheet.arrange(
                old.order if old.order and old.order[0] in self.sheet.names else None, old.filter
            )
        if afresh:
            self.at = self.column = 0
        found = self.sheet.find(sought) if sought else None
        self.move_to(self.at if found is None else found, follow=afresh or found not in (None, self.at))

    def tell(self, message: str) -> None:
        """Show a message instead of the rows, so that outdated rows never stay on screen."""
        self.show(pl.DataFrame(), message)

    def seek(self, **row: object) -> None:
        """Move the cursor to a matching row when the next rows arrive."""
        self._sought, self.sheet.filter = dict(row), ""

    def move_to(self, at: int, column: int | None = None, follow: bool = True) -> None:
        sheet = self.sheet
        self.at = max(min(at, len(sheet) - 1), 0)
        self.column = max(min(self.column if column is None else column, len(sheet.names) - 1), 0)
        if len(sheet):
            for near in (self.at - self.size.height, self.at, self.at + self.size.height):
                sheet.texts(max(min(near, len(sheet) - 1), 0))  # formatting these rows sets the column widths
        self.measure()
        if follow:
            self._follow()
            self.call_after_refresh(self._follow)
        self._caption()
        self.refresh()
        self.post_message(self.Moved(self))
        self._request_rows(self.at)

    def on_resize(self) -> None:
        self._caption()

    def _caption(self) -> None:
        sheet = self.sheet
        place = f"{self.at + 1:,} of {len(sheet):,}{'+' * (not sheet.complete)}" if len(sheet) else ""
        kept = f"containing “{sheet.filter}”  " if sheet.filter else ""
        wider = "more columns ←→  " * bool(
            place and self.edges[-1] - 1 > self.scrollable_content_region.width
        )
        self.border_subtitle = (
            Content(kept + (self._meaning() or wider) + place) if sheet.look.header or kept else ""
        )

    def _meaning(self) -> str:
        """Spell out the cursor's column if its heading does not."""
        sheet = self.sheet
        if not len(sheet):
            return ""
        heading, name = sheet.headings[self.column], sheet.names[self.column]
        meaning = sheet.look.meanings.get(name, name)
        return printable(f"{heading}: {meaning}  ") * (meaning != heading)

    def _follow(self) -> None:
        if len(self.sheet) and self.size.height:
            left, right = self.edges[self.column : self.column + 2]
            left = max(left - self.pinned, 0)
            width = min(right - left, self.scrollable_content_region.width)
            cell = Region(left, self.at, width, 1 + self.sheet.look.header)
            self.scroll_to_region(cell, animate=False, immediate=True, force=True)

    def _request_rows(self, at: int) -> None:
        if not self.sheet.complete and at + _AHEAD > len(self.sheet):
            self.post_message(self.NeedsRows(at + 2 * _AHEAD))

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._request_rows(int(new_value))

    def arrange_rows(self, order: tuple[str, bool] | None, text: str) -> None:
        try:
            self.sheet.arrange(order, text)
        except FAILURES as error:
            self.notify(error_text(error), severity="warning", markup=False)
        self.move_to(0)

    def on_click(self, event: events.Click) -> None:
        if not len(self.sheet) or (spot := event.get_content_offset(self)) is None:
            return
        column = bisect_right(self.edges, spot.x + self.scroll_offset.x * (spot.x >= self.pinned)) - 1
        if self.sheet.look.header and spot.y == 0:
            self.move_to(self.at, column)
            self.action_sort()
        elif (at := spot.y + self.scroll_offset.y - self.sheet.look.header) < len(self.sheet):
            self.move_to(at, column)
            if event.chain == 2:
                self.action_open()

    def action_move(self, rows: int) -> None:
        self.move_to(self.at + rows)

    def action_across(self, columns: int) -> None:
        self.move_to(self.at, self.column + columns)

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(self.size.height - 2, 1))

    def action_first(self) -> None:
        self.move_to(0)

    def action_last(self) -> None:
        self.move_to(len(self.sheet))
        if not self.sheet.complete:
            self.post_message(self.NeedsRows(None))

    def action_open(self) -> None:
        if row := self.current:
            self.post_message(self.Opened(self, row))

    @property
    def _cell_column(self) -> str:
        """Name the cursor's column. A table with no header has no column cursor, so use its last column."""
        return self.sheet.names[self.column if self.sheet.look.header else -1]

    def action_cell(self) -> None:
        if row := self.current:
            name = self._cell_column
            self.app.push_screen(PageDialog.of(name, "null" if row[name] is None else str(row[name])))

    def action_copy(self) -> None:
        if row := self.current:
            value = row[self._cell_column]
            self.app.copy_to_clipboard("" if value is None else str(value))
            self.notify("Copied the cell.", timeout=2)

    def action_sort(self) -> None:
        if len(self.sheet):
            name = self.sheet.names[self.column]
            turns = {(name, False): (name, True), (name, True): None}
            self.arrange_rows(turns.get(self.sheet.order or ("", False), (name, False)), self.sheet.filter)

    def action_filter(self) -> None:
        question = Prompt(
            "Filter", "Show only the rows that contain this text. Leave it empty for all.", self.sheet.filter
        )
        question.open(self.app, lambda text: self.arrange_rows(self.sheet.order, text))

    def action_export(self) -> None:
        if len(self.sheet):
            self.post_message(self.Exported(self))
