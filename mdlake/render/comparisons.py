"""Results that compare instruments: pairs, correlations and breadth."""

import polars as pl
from rich.text import Text

from mdlake.render import charts
from mdlake.render.cells import figure, fixed, share
from mdlake.render.page import Page
from mdlake.studies.pairs import Correlations, Pairs, Panel

_LEVEL, _EXTREMES = 0.05, 10
_COUNTS = {
    "members": "Members",
    "advancing": "Up",
    "declining": "Down",
    "new_highs": "Highs",
    "new_lows": "Lows",
}


def draw_pairs(page: Page, result: Pairs, top: int) -> None:
    page.paragraph(pairs_heading(result), "bold")
    page.print()
    rows = [
        [a, b, figure(hedge, 3), fixed(statistic), chance(p), chance(q), fixed(life, 1), fixed(z)]
        for a, b, hedge, statistic, p, q, _, life, z in result.table.head(top).rows()
    ]
    page.table([["a", "b", "hedge ratio", "statistic", "p", "q", "half-life", "z-score"], *rows], 2)
    page.print()
    if result.table.height > 1:
        page.paragraph(f"{pairs_verdict(result)} Name two symbols to see their spread.")
    elif result.tested:
        _spread(page, result)


def pairs_heading(result: Pairs) -> str:
    return f"Cointegration of {'log ' * result.logs}prices: {_span(result.panel)}"


def pairs_verdict(result: Pairs) -> str:
    """Say whether a single pair passes, or how many of several do."""
    passing, surviving = ((result.table[name] < _LEVEL).sum() for name in ("p_value", "q_value"))
    if result.table.height > 1:
        return (
            f"Of {result.tested:,} pairs, {passing:,} have p below {_LEVEL}. Chance alone would give about "
            f"{result.tested * _LEVEL:,.0f}. The q value allows for the number of pairs tested, and "
            f"it is below {_LEVEL} for {surviving:,}."
        )
    if passing:
        return "It passes at 5%. If you picked this pair from many, judge it by its q in that larger test."
    return "It fails at 5%: nothing shows that this spread reverts."


def spread_name(result: Pairs, a: str, b: str, hedge: float) -> str:
    first, second = (f"log {name}" if result.logs else name for name in (a, b))
    return f"z-score of {first} {'-' if hedge >= 0 else '+'} {figure(abs(hedge), 3)} x {second}"


def pair_warnings(result: Pairs) -> list[str]:
    untested = result.table.height - result.tested
    why = f"Pairs not tested, because one price is almost a multiple of the other: {untested:,}."
    return result.panel.warnings + [why] * bool(untested)


def draw_correlations(page: Page, result: Correlations) -> None:
    symbols = result.panel.symbols
    page.paragraph(f"Correlation of daily returns: {_span(result.panel)}", "bold")
    page.print()
    if max(map(len, symbols)) + sum(max(len(symbol), 5) + 2 for symbol in symbols) <= page.width:
        page.table([["", *symbols], *([name, *map(fixed, row)] for name, *row in result.matrix.rows())])
    else:
        ranked = result.table.drop_nulls()
        ends = pl.concat([ranked.head(_EXTREMES), ranked.tail(_EXTREMES)])
        page.print(charts.bars({f"{a} {b}": value for a, b, value in ends.rows()}, page.width, fixed))
        page.print()
        page.paragraph(
            f"These are the highest and lowest of {ranked.height:,} pairs, whose mean is "
            f"{ranked.select(pl.mean('correlation')).item():.2f}. --format csv prints the matrix."
        )


def draw_breadth(page: Page, days: pl.DataFrame) -> None:
    """Chart the largest market, and list the last day of every market."""
    latest = days.group_by("market").last().sort("members", "market", descending=[True, False])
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


def _spread(page: Page, result: Pairs) -> None:
    a, b, hedge = result.table.select("a", "b", "hedge_ratio").row(0)
    spread, name = result.spread(a, b), spread_name(result, a, b, hedge)
    band = ("±2", [-2.0] * spread.height, [2.0] * spread.height)
    page.print(
        charts.lines(spread["date"].to_list(), {name: spread["z_score"].to_list()}, page.width, 16, band=band)
    )
    page.print()
    page.paragraph(pairs_verdict(result))


def _span(panel: Panel) -> str:
    days = panel.closes["date"]
    return f"{len(panel.symbols):,} symbols, {len(days):,} bars, {days[0]} to {days[-1]}"


def chance(value: float | None) -> str:
    return "<0.0001" if value is not None and value < 1e-4 else fixed(value, 4)
