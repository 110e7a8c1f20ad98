"""An explanation: the verdict, then each clause with its values."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from rich.text import Text

from mdlake.render.cells import figure
from mdlake.render.page import Page

_MARKS = {True: ("yes", "green"), False: ("NO", "bold red"), None: ("?", "bold magenta")}
_GROUPS = {"and": "all of", "or": "any of", "not": "not"}


class Verdict(Protocol):
    @property
    def depth(self) -> int: ...
    @property
    def kind(self) -> str: ...
    @property
    def text(self) -> str: ...
    @property
    def name(self) -> str | None: ...
    @property
    def holds(self) -> bool | None: ...
    @property
    def values(self) -> Mapping[str, object]: ...
    @property
    def missing_bars(self) -> int: ...


class Reasoned(Protocol):
    @property
    def reason(self) -> str: ...


class Explanation(Reasoned, Protocol):
    """What `Lake.explain` returns."""

    @property
    def symbol(self) -> str: ...
    @property
    def date(self) -> object: ...
    @property
    def hit(self) -> bool: ...
    @property
    def cause(self) -> str: ...
    @property
    def clauses(self) -> Sequence[Verdict]: ...
    @property
    def hindsight(self) -> Reasoned | None: ...


def explain_on(page: Page, result: Explanation) -> None:
    cause = "" if result.cause in ("hit", "miss") else f": {result.cause}"
    page.paragraph(
        f"{result.symbol} is {'a' if result.hit else 'not a'} hit on {result.date}{cause}.", "bold"
    )
    if not result.hit:
        page.paragraph(result.reason)
    if result.clauses:
        page.print()
    for clause in result.clauses:
        (mark, style), indent = _MARKS[clause.holds], "  " * clause.depth
        title = _GROUPS.get(clause.kind, clause.text) + (f" ({clause.name})" if clause.name else "")
        for number, line in enumerate(page.wrapped(title, len(indent) + 5)):
            page.print(Text.assemble(indent, (("" if number else mark).ljust(5), style), line))
        for detail in details(clause):
            page.paragraph(detail, "dim", f"{indent}       ")
    if result.hindsight:
        page.heading("It was different on the night")
        page.paragraph(result.hindsight.reason)


def details(clause: Verdict) -> list[str]:
    values = [f"{text} = {figure(value, 8)}" for text, value in clause.values.items()]
    return values + [f"warming up, bars missing: {clause.missing_bars:,}"] * bool(clause.missing_bars)
