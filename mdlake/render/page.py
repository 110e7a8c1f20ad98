"""A page of headings, paragraphs, tables and charts. No text on it is read as markup."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import polars as pl
from rich.console import Console
from rich.text import Text

from mdlake.model.text import printable
from mdlake.render.cells import aligned, as_cells

_NARROWEST, _WIDEST = 40, 120


class Page:
    def __init__(self, width: int) -> None:
        self.width = width
        self.lines: list[Text] = []

    def print(self, text: Text | None = None) -> None:
        self.lines.append(text or Text())

    def paragraph(self, text: str, style: str = "", lead: str = "") -> None:
        """Wrap text after `lead`, and indent the following lines to match."""
        for number, line in enumerate(self.wrapped(text, len(lead))):
            self.print(Text.assemble((" " * len(lead) if number else lead, "bold"), (line, style)))

    def heading(self, text: str) -> None:
        self.print()
        self.paragraph(text, "bold")

    def warn(self, warnings: Iterable[str]) -> None:
        for number, warning in enumerate(warnings):
            if not number:
                self.print()
            self.paragraph(warning, "yellow", "! ")

    def table(self, rows: Sequence[Sequence[str]], labels: int = 1) -> None:
        """Print rows under the first, which is the header. The first `labels` columns are left-aligned."""
        to_right = [at >= labels for at in range(len(rows[0]))]
        for number, line in enumerate(aligned(zip(*rows, strict=True), to_right)):
            self.print(Text(printable(line), "" if number else "bold"))

    def wrapped(self, text: str, indent: int = 0) -> list[str]:
        room = max(self.width - indent, 20)
        return textwrap.wrap(printable(text), room, break_long_words=False, break_on_hyphens=False)


class TerminalPage(Page):
    """A page that prints each line to stdout at once, and passes its warnings to `say`."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._console, self._say = Console(), say
        super().__init__(min(max(self._console.width, _NARROWEST), _WIDEST))

    def print(self, text: Text | None = None) -> None:
        self._console.print(text or "", soft_wrap=True)

    def warn(self, warnings: Iterable[str]) -> None:
        for number, warning in enumerate(warnings):
            self._say("\n" * (not number) + "! " + "\n  ".join(self.wrapped(warning, 2)))


Drawing = Callable[[Page], None]


def table_of(rows: pl.DataFrame) -> Drawing:
    cells = zip(*map(as_cells, rows), strict=True)
    return partial(Page.table, rows=[rows.columns, *cells], labels=rows.width)


def prose(text: str) -> Drawing:
    def draw(page: Page) -> None:
        for line in printable(text).split("\n"):
            page.print(Text(line))

    return draw
