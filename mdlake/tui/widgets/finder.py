"""Fuzzy search for an instrument."""

import asyncio
from typing import ClassVar

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Input

from mdlake import Lake
from mdlake.tui.session import FAILURES, Keys, key, told
from mdlake.tui.widgets.dialogs import Dialog, titled
from mdlake.tui.widgets.grid import Grid
from mdlake.tui.widgets.sheet import Look


class Finder(Dialog[str]):
    BINDINGS: ClassVar[Keys] = [key("down", "move(1)", "Down"), key("up", "move(-1)", "Up")]

    def __init__(self, lake: Lake, title: str) -> None:
        super().__init__()
        self._lake, self._heading = lake, title
        self.found = Grid("found", "", "", Look(hidden={"currency"}, header=False), classes="")
        self.found.can_focus = False

    def compose(self) -> ComposeResult:
        with titled(Vertical(classes="box"), self._heading, "↑↓ choose · enter accept · esc cancel"):
            yield Input(placeholder="Part of a symbol or a company's name", compact=True)
            yield self.found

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
        """Awaited in the order of the keys, so that Enter never takes the match of an earlier text."""
        try:
            self.found.show(await asyncio.to_thread(self._lake.search, text), "No match.", afresh=True)
        except FAILURES as error:
            self.found.tell(told(error))
