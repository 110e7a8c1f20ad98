"""An explanation of a scan: the verdict, then each clause with its values."""

import polars as pl
from rich.text import Text

from mdlake.render.cells import figure
from mdlake.render.page import Page
from mdlake.studies.explain import Explanation, Verdict

_MARKS = {True: ("yes", "green"), False: ("NO", "bold red"), None: ("?", "bold magenta")}
_GROUPS = {"and": "all of", "or": "any of", "not": "not"}


def draw_explanation(page: Page, result: Explanation) -> None:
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
        for detail in _details(clause):
            page.paragraph(detail, "dim", f"{indent}       ")
    if result.hindsight:
        page.heading("The result was different when it was first scanned")
        page.paragraph(result.hindsight.reason)


def explanation_rows(result: Explanation) -> pl.DataFrame:
    whole = {name: getattr(result, name) for name in ("symbol", "date", "hit", "reason", "run")}
    whole |= {"cause": result.cause.value, "hindsight": result.hindsight and result.hindsight.reason}
    parts = [
        {"depth": each.depth, "clause": each.text, "holds": each.holds, "values": "; ".join(_details(each))}
        for each in result.clauses
    ]
    return pl.DataFrame(
        [whole | part for part in parts or [dict.fromkeys(["depth", "clause", "holds", "values"])]]
    )


def _details(clause: Verdict) -> list[str]:
    values = [f"{text} = {figure(value, 8)}" for text, value in clause.values.items()]
    return [*values, *clause.sources] + [f"warming up, bars missing: {clause.missing_bars:,}"] * bool(
        clause.missing_bars
    )
