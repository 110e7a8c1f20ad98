"""An explanation: the verdict, then each clause with its values."""

import msgspec
import polars as pl
from rich.text import Text

from mdlake.cli.app import Format
from mdlake.cli.drawings.page import Page, figure
from mdlake.cli.output import show
from mdlake.research.studies.absence import Cause
from mdlake.research.studies.explanation import Explanation, Verdict

_MARKS = {True: ("yes", "green"), False: ("NO", "bold red"), None: ("?", "bold magenta")}
_GROUPS = {"and": "all of", "or": "any of", "not": "not"}


def draw(result: Explanation, form: Format) -> None:
    if form is Format.JSON:
        print(msgspec.json.encode(result, enc_hook=pl.DataFrame.to_dicts).decode())
    elif form is Format.CSV:
        show(_rows(result), form)
    else:
        _page(result)


def _page(result: Explanation) -> None:
    page = Page()
    cause = "" if result.cause in (Cause.HIT, Cause.MISS) else f": {result.cause}"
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
        page.heading("It was different on the night")
        page.paragraph(result.hindsight.reason)


def _details(clause: Verdict) -> list[str]:
    values = [f"{text} = {figure(value, 8)}" for text, value in clause.values.items()]
    return values + [f"warming up, bars missing: {clause.missing_bars:,}"] * bool(clause.missing_bars)


def _rows(result: Explanation) -> pl.DataFrame:
    whole = {name: getattr(result, name) for name in ("symbol", "date", "hit", "reason", "run")}
    whole |= {"cause": result.cause.value, "hindsight": result.hindsight and result.hindsight.reason}
    parts = [
        {"depth": each.depth, "clause": each.text, "holds": each.holds, "values": "; ".join(_details(each))}
        for each in result.clauses
    ]
    return pl.DataFrame(
        [whole | part for part in parts or [dict.fromkeys(["depth", "clause", "holds", "values"])]]
    )
