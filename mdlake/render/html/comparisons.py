"""Pages that compare instruments: breadth and pairs."""

import polars as pl

from mdlake.render.cells import fixed, share
from mdlake.render.comparisons import chance, pair_warnings, pairs_heading, pairs_verdict, spread_name
from mdlake.render.html import figures
from mdlake.render.html.document import Document
from mdlake.render.html.elements import (
    Content,
    Html,
    column,
    columns,
    note,
    panel,
    table,
    tag,
    tiles,
    value,
    warnings,
)
from mdlake.studies.pairs import Pairs

_MOST_SPREADS, _MOST_PAIRS = 6, 15


def draw_breadth(document: Document, days: pl.DataFrame) -> None:
    if days.is_empty():
        document.begin("breadth", "Breadth", "No member has a daily bar in this range.")
        return
    document.begin("breadth", "Breadth", f"{days['date'].min()!s} to {days['date'].max()!s}")
    for rows in by_size(days):
        last, dates = rows.row(-1, named=True), rows["date"]
        axis = figures.by_session(dates)
        advances = figures.figure(
            [figures.line(dates, rows["ad_line"], "Advances less declines")], ",d", axis
        )
        extremes = figures.figure(
            [
                figures.bars(dates, rows["new_highs"], "New highs", figures.GREEN),
                figures.bars(dates, -rows["new_lows"], "New lows", figures.RED),
            ],
            ",d",
            axis,
        )
        extremes["layout"]["barmode"] = "relative"
        document.add(
            tag("h2", last["market"], tag("small", f"{last['members']:,} members on {last['date']}")),
            tiles(
                {"Advancing": value(last["advancing"]), "Declining": value(last["declining"])}
                | breadth_figures(rows)
            ),
            panel("Members above their averages", above_averages(document, rows, 320)),
            columns(
                panel("Advance-decline line", document.plot(advances)),
                panel("52-week highs and lows", document.plot(extremes)),
            ),
        )


def by_size(days: pl.DataFrame) -> list[pl.DataFrame]:
    """Split breadth by market, the largest first."""
    return sorted(days.partition_by("market"), key=lambda rows: -rows["members"][-1])


def breadth_figures(rows: pl.DataFrame) -> dict[str, Content]:
    last = rows.row(-1, named=True)
    return {
        "New highs": value(last["new_highs"]),
        "New lows": value(last["new_lows"]),
        "Above 50-day": share(last["above_50"]),
        "Above 200-day": share(last["above_200"]),
    }


def above_averages(document: Document, rows: pl.DataFrame, height: int) -> Html:
    shares = [
        figures.line(rows["date"], rows[f"above_{bars}"], f"Above {bars}-day", colour)
        for bars, colour in ((50, figures.BLUE), (200, figures.PURPLE))
    ]
    axis = figures.by_session(rows["date"])
    drawn = figures.figure(shares, ".0%", axis, range=[0, 1.02], dtick=0.25)
    return document.plot(figures.with_levels(drawn, 0.5), height)


def draw_pairs(document: Document, result: Pairs) -> None:
    document.begin("pairs", "Pairs", pairs_heading(result))
    if result.tested:
        document.add(tag("aside.verdict", pairs_verdict(result)))
    shown = [
        *(column(side, side, document.symbol, "text") for side in "ab"),
        column("Hedge ratio", "hedge_ratio", lambda ratio: fixed(ratio, 3)),
        column("Statistic", "statistic", fixed, "wide"),
        column("p", "p_value", chance),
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
