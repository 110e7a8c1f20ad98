"""Headings, paragraphs, tables and charts on stdout. Nothing is read as markup."""

import io
import math
import sys
import textwrap
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.text import Text

from mdlake.cli.session import printable, say

_NARROWEST, _WIDEST = 40, 120


class Page:
    def __init__(self) -> None:
        # A pipe with a narrow encoding loses the drawing characters, and keeps the figures.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")
        self._console = Console()
        self.width = min(max(self._console.width, _NARROWEST), _WIDEST)

    def print(self, text: Text | None = None) -> None:
        self._console.print(text or "", soft_wrap=True)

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

    def warn(self, warnings: Iterable[str]) -> None:
        for number, warning in enumerate(warnings):
            say("\n" * (not number) + "! " + "\n  ".join(self.wrapped(warning, 2)))

    def wrapped(self, text: str, indent: int = 0) -> list[str]:
        room = max(self.width - indent, 20)
        return textwrap.wrap(printable(text), room, break_long_words=False, break_on_hyphens=False)


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:+.2%}"


def share(value: float | None) -> str:
    return "-" if value is None else f"{value:.0%}"


def fixed(value: float | None, decimals: int = 2) -> str:
    return "-" if value is None else f"{value:.{decimals}f}"


def figure(value: object, digits: int = 6) -> str:
    """A value of the language, to so many significant digits."""
    if value is None:
        return "undefined"
    if not isinstance(value, float):
        return str(value)
    decimals = max(digits - 1 - math.floor(math.log10(abs(value) or 1)), 0)
    if decimals > 14 or abs(value) >= 1e15:
        return f"{value:.{digits}g}"
    return f"{value:,.{decimals}f}".rstrip("0").rstrip(".") if decimals else f"{value:,.0f}"
