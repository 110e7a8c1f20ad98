"""The page of a market's breadth, and the parts of it that the digest shows."""

import polars as pl

from mdlake.render.cells import share
from mdlake.render.html import figures
from mdlake.render.html.document import Document
from mdlake.render.html.elements import (
    Content,
    Html,
    columns,
    panel,
    tag,
    tiles,
    value,
)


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
