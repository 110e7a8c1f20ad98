"""List the language's functions and names, for `mdlake functions`, the manual and autocompletion."""

from functools import cache

import polars as pl

from mdlake.config import Settings
from mdlake.expr.fields import FIELDS
from mdlake.expr.functions import FUNCTIONS, all_indicators
from mdlake.expr.terms import COLUMNS
from mdlake.research.definitions import Definitions, definitions

_PAGE = """# Functions

`mdlake functions` and `Lake.functions()` give this list, and this page is generated from the same source.
`x` and `y` can be any expression, and `n` is a number of bars. "Bars" is how many bars the example needs
before it has a value. [Expressions](expressions.md) has the rules that they all follow.
"""


def function_table() -> pl.DataFrame:
    """List the functions, then the names. `bars` is how many bars the example needs to have a value."""
    blank = Definitions({}, {})
    names = {name: f"The bar's {name}, as traded." for name in COLUMNS}
    names |= {name: field.doc for name, field in FIELDS.items()}
    entries = [(each.name, each.family, each.usage, each.example, each.doc) for each in FUNCTIONS.values()]
    families = sorted(entries, key=lambda entry: entry[1])
    families += [(name, "names", name, name, doc) for name, doc in names.items()]
    rows = [
        (name, family, usage, example, blank.value(example).term.node.warmup + 1, doc)
        for name, family, usage, example, doc in families
    ]
    # The user's own indicators are not run just to be listed, so their `bars` is unknown.
    own = [(f.name, f.family, f.usage, f.example, None, f.doc) for f in all_indicators().values()]
    columns = ["name", "family", "function", "example", "bars", "meaning"]
    return pl.DataFrame([*rows, *own], columns, orient="row")


def scan_table(settings: Settings) -> pl.DataFrame:
    known = definitions(settings)
    rows = [
        (name, scan.text, scan.term.node.warmup + 1, layout.columns, layout.sort, layout.descending)
        for (name, scan), layout in zip(known.scans.items(), known.layouts.values(), strict=True)
    ]
    schema = {
        "scan": str,
        "expression": str,
        "bars": int,
        "columns": list[str],
        "sort": str,
        "descending": bool,
    }
    return pl.DataFrame(rows, schema, orient="row")


def manual_page() -> str:
    """Build docs/functions.md, which `just docs` writes."""
    lines = [_PAGE]
    for (family,), rows in function_table().drop_nulls("bars").group_by("family", maintain_order=True):
        lines += [
            f"## {family.capitalize()}\n",
            "| Written as | Meaning | Example | Bars |",
            "|---|---|---|---|",
        ]
        cells = rows.select("function", "meaning", "example", "bars").iter_rows()
        lines += [*("| `{}` | {} | `{}` | {} |".format(*row) for row in cells), ""]
    return "\n".join(lines)


def vocabulary(settings: Settings) -> dict[str, str]:
    """Map each name that can complete an expression to a line that describes it."""
    known = definitions(settings)
    own = {name: f"{name} = {each.text}" for name, each in (known.features | known.scans).items()}
    return _functions(*all_indicators()) | own


@cache
def _functions(*_indicators: str) -> dict[str, str]:
    rows = function_table().select("name", "function", "meaning").rows()
    return {name + "(" * ("(" in usage): f"{usage}  {meaning}" for name, usage, meaning in rows}
