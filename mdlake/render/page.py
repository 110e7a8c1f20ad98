"""Headings, paragraphs, tables and charts, one below the other. Nothing is read as markup."""

import textwrap
from collections.abc import Sequence

from rich.text import Text

from mdlake.model.text import printable


class Page:
    def __init__(self, width: int) -> None:
        self.width = width
        self.lines: list[Text] = []

    def print(self, text: Text | None = None) -> None:
        self.lines.append(text or Text())

    def paragraph(self, text: str, style: str = "", lead: str = "") -> None:
        """Later lines hang below the end of `lead`."""
        for number, line in enumerate(self.wrapped(text, len(lead))):
            self.print(Text.assemble((" " * len(lead) if number else lead, "bold"), (line, style)))

    def heading(self, text: str) -> None:
        self.print()
        self.paragraph(text, "bold")

    def table(self, rows: Sequence[Sequence[str]], labels: int = 1) -> None:
        """The first row is the header. The first `labels` columns are set left, and the others right."""
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for number, row in enumerate(rows):
            cells = [
                cell.ljust(width) if at < labels else cell.rjust(width)
                for at, (cell, width) in enumerate(zip(row, widths, strict=True))
            ]
            self.print(Text(printable("  ".join(cells).rstrip()), "" if number else "bold"))

    def wrapped(self, text: str, indent: int = 0) -> list[str]:
        room = max(self.width - indent, 20)
        return textwrap.wrap(printable(text), room, break_long_words=False, break_on_hyphens=False)
