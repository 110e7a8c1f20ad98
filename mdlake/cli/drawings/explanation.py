"""An explanation, in each format."""

import msgspec
import polars as pl

from mdlake.cli.app import Format
from mdlake.cli.drawings.page import Page
from mdlake.cli.output import show
from mdlake.render.explanation import details, explain_on
from mdlake.studies.explain import Explanation


def draw(result: Explanation, form: Format) -> None:
    if form is Format.JSON:
        print(msgspec.json.encode(result, enc_hook=pl.DataFrame.to_dicts).decode())
    elif form is Format.CSV:
        show(_rows(result), form)
    else:
        explain_on(Page(), result)


def _rows(result: Explanation) -> pl.DataFrame:
    whole = {name: getattr(result, name) for name in ("symbol", "date", "hit", "reason", "run")}
    whole |= {"cause": result.cause.value, "hindsight": result.hindsight and result.hindsight.reason}
    parts = [
        {"depth": each.depth, "clause": each.text, "holds": each.holds, "values": "; ".join(details(each))}
        for each in result.clauses
    ]
    return pl.DataFrame(
        [whole | part for part in parts or [dict.fromkeys(["depth", "clause", "holds", "values"])]]
    )
