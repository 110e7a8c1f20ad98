"""The page of tests for cointegration."""

from mdlake.render.cells import fixed
from mdlake.render.comparisons import chance, pair_warnings, pairs_heading, pairs_verdict, spread_name
from mdlake.render.html import figures
from mdlake.render.html.document import Document
from mdlake.render.html.elements import (
    column,
    columns,
    note,
    panel,
    table,
    tag,
    warnings,
)
from mdlake.studies.pairs import Pairs

_MOST_SPREADS, _MOST_PAIRS = 6, 15


def draw_pairs(document: Document, result: Pairs) -> None:
    document.begin("pairs", "Pairs", pairs_heading(result))
    if result.tested:
        document.add(tag("aside.verdict", pairs_verdict(result)))
    shown = [
        *(column(side, side, document.symbol, "text") for side in "ab"),
        column("Hedge", "hedge_ratio", lambda ratio: fixed(ratio, 3)),
        column("Statistic", "statistic", fixed, "wide"),
        column("p", "p_value", chance, "wide"),
        column("q", "q_value", chance),
        column("Half-life", "half_life", lambda days: fixed(days, 1)),
        column("z-score", "z_score", fixed),
    ]
    count = result.table.height
    cut = note(f"These are the strongest {_MOST_PAIRS} of {count:,}.") if count > _MOST_PAIRS else None
    document.add(panel("Tests", table(result.table.head(_MOST_PAIRS), shown), cut))
    closes = result.panel.closes
    for a, b, hedge in result.table.drop_nulls("p_value").head(_MOST_SPREADS)["a", "b", "hedge_ratio"].rows():
        spread, axis = result.spread(a, b), figures.by_session(closes["date"])
        scores = figures.figure([figures.line(spread["date"], spread["z_score"], "z-score")], ".1f", axis)
        changes = {each: closes[each] / closes[each][0] - 1 for each in (a, b)}
        moves = figures.figure(figures.lines(closes["date"], changes), figures.SIGNED_PERCENT, axis)
        document.add(
            tag("h2", document.symbol(a), " and ", document.symbol(b)),
            columns(
                panel(spread_name(result, a, b, hedge), document.plot(figures.with_levels(scores, -2, 2))),
                panel("Change in adjusted price", document.plot(moves)),
            ),
        )
    document.add(warnings(pair_warnings(result)))
