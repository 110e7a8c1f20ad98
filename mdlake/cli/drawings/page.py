"""A page that goes to stdout, line by line."""

from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from mdlake.cli.session import say
from mdlake.render import page

_NARROWEST, _WIDEST = 40, 120


class Page(page.Page):
    def __init__(self) -> None:
        self._console = Console()
        super().__init__(min(max(self._console.width, _NARROWEST), _WIDEST))

    def print(self, text: Text | None = None) -> None:
        self._console.print(text or "", soft_wrap=True)

    def warn(self, warnings: Iterable[str]) -> None:
        for number, warning in enumerate(warnings):
            say("\n" * (not number) + "! " + "\n  ".join(self.wrapped(warning, 2)))
