"""Dialogs that pick one thing: an instrument by fuzzy search, or a row of a short list."""

import asyncio
from typing import ClassVar

import polars as pl
from textual.containers import Vertical
from textual.widgets import Input

from mdlake import Lake
from mdlake.tui.session import FAILURES, Keys, Row, error_text, key
from mdlake.tui.widgets.dialogs import Dialog, titled
from mdlake.tui.widgets.grid import Grid
from mdlake.tui.widgets.table import Look


class Finder(Dialog[str]):
    BINDINGS: ClassVar[Keys] = [key("down", "move(1)", "Down"), key("up", "move(-1)", "Up")]

    def __init__(self, lake: Lake, title: str) -> None:
        self._lake = lake
        self.found = Grid("found", "", "", Look(hidden={"currency"}, header=False), classes="")
        self.found.can_focus = False
        typed = Input(placeholder="Part of a symbol or a company's name", compact=True)
        box = Vertical(typed, self.found, classes="box")
        super().__init__(titled(box, title, "↑↓ choose · enter accept · esc cancel"))

    async def on_mount(self) -> None:
        await self._search("")

    async def on_input_changed(self, event: Input.Changed) -> None:
        await self._search(event.value)

    def on_input_submitted(self) -> None:
        self.found.action_open()

    def on_grid_opened(self, event: Grid.Opened) -> None:
        self.answer(event.row["symbol"])

    def action_move(self, rows: int) -> None:
        self.found.action_move(rows)

    async def _search(self, text: str) -> None:
        """Show the matches. Searches run in the order typed, so that Enter never picks an outdated match."""
        try:
            self.found.show(await asyncio.to_thread(self._lake.search, text), "No match.", afresh=True)
        except FAILURES as error:
            self.found.tell(error_text(error))


class Picker(Dialog[Row]):
    """A short list. The cursor starts on the row whose first column is `current`."""

    def __init__(self, title: str, rows: pl.DataFrame, current: object) -> None:
        self._rows, key = rows, rows.columns[0]
        self._choices = Grid("choices", title, "", Look((key,), header=False), classes="box")
        self._choices.seek(**{key: current})
        super().__init__(self._choices)

    def on_mount(self) -> None:
        self._choices.show(self._rows)

    def on_grid_opened(self, event: Grid.Opened) -> None:
        self.answer(event.row)
