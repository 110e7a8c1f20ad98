"""Breadth: the largest market as a chart, and every market's last day."""

import polars as pl
from rich.text import Text

from mdlake import charts
from mdlake.cli.app import Format
from mdlake.cli.drawings.page import Page
from mdlake.cli.output import show
from mdlake.cli.session import say
from mdlake.render.cells import share

_COUNTS = {
    "members": "Members",
    "advancing": "Up",
    "declining": "Down",
    "new_highs": "Highs",
    "new_lows": "Lows",
}


def draw(days: pl.DataFrame, form: Format) -> None:
    if form is not Format.TABLE:
        show(days, form)
        return
    if days.is_empty():
        say("No member has a daily bar in this range. Check --start and --end.")
        return
    page, latest = Page(), days.group_by("market").last().sort("members", "market", descending=[True, False])
    largest = days.filter(market=latest["market"][0])
    page.paragraph(f"{latest['market'][0]}: the share of members above their averages", "bold")
    series = {
        "above the 50-day": largest["above_50"].to_list(),
        "above the 200-day": largest["above_200"].to_list(),
    }
    page.print(charts.lines(largest["date"].to_list(), series, page.width, 16, label=share))
    page.print()
    lead = "Advance-decline line  "
    page.print(Text(lead) + charts.sparkline(largest["ad_line"].to_list(), page.width - len(lead)))
    page.print()
    rows = [
        [
            row["market"],
            str(row["date"]),
            *(f"{row[name]:,}" for name in _COUNTS),
            share(row["above_50"]),
            share(row["above_200"]),
        ]
        for row in latest.iter_rows(named=True)
    ]
    page.table([["Market", "Day", *_COUNTS.values(), "Above 50", "Above 200"], *rows], 2)
