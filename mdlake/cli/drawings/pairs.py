"""Pairs and correlations."""

import polars as pl

from mdlake import charts
from mdlake.cli.app import Format
from mdlake.cli.drawings.page import Page
from mdlake.cli.output import show
from mdlake.render.cells import figure, fixed
from mdlake.studies.pairs import Correlations, Pairs, Panel

_LEVEL, _EXTREMES = 0.05, 10


def draw(result: Pairs, top: int, form: Format) -> None:
    page, table, top = Page(), result.table, min(top, result.table.height)
    if form is not Format.TABLE:
        show(table.head(top), form)
    else:
        page.paragraph(f"Cointegration of {'log ' * result.logs}prices: {_span(result.panel)}", "bold")
        page.print()
        rows = [
            [a, b, figure(hedge, 3), fixed(statistic), _chance(p), _chance(q), fixed(life, 1), fixed(z)]
            for a, b, hedge, statistic, p, q, _, life, z in table.head(top).rows()
        ]
        page.table([["a", "b", "hedge ratio", "statistic", "p", "q", "half-life", "z-score"], *rows], 2)
        page.print()
        (_spread if table.height == 1 else _tally)(page, result)
    untested = (
        f"Pairs not tested, as one is all but a multiple of the other: {table.height - result.tested:,}."
    )
    page.warn(result.panel.warnings + [untested] * (result.tested < table.height))


def draw_correlations(result: Correlations, form: Format) -> None:
    page, symbols = Page(), result.panel.symbols
    if form is not Format.TABLE:
        show(result.matrix, form)
    else:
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
    page.warn(result.panel.warnings)


def _tally(page: Page, result: Pairs) -> None:
    passing, surviving = ((result.table[name] < _LEVEL).sum() for name in ("p_value", "q_value"))
    page.paragraph(
        f"Of {result.tested:,} pairs, {passing:,} have p below {_LEVEL}, where chance alone gives about "
        f"{result.tested * _LEVEL:,.0f}. Going by q, which allows for the number tested, leaves "
        f"{surviving:,}. Name two symbols to see their spread."
    )


def _spread(page: Page, result: Pairs) -> None:
    if not result.tested:
        return
    a, b, hedge, p_value = result.table.select("a", "b", "hedge_ratio", "p_value").row(0)
    spread = result.spread(a, b)
    first, second = (f"log {name}" if result.logs else name for name in (a, b))
    name = f"z-score of {first} {'-' if hedge >= 0 else '+'} {figure(abs(hedge), 3)} x {second}"
    band = ("±2", [-2.0] * spread.height, [2.0] * spread.height)
    page.print(
        charts.lines(spread["date"].to_list(), {name: spread["z_score"].to_list()}, page.width, 16, band=band)
    )
    page.print()
    passes = "It passes at 5%. If this pair was picked from many, go by its q in that screen."
    page.paragraph(passes if p_value < _LEVEL else "It fails at 5%: nothing shows that this spread reverts.")


def _span(panel: Panel) -> str:
    days = panel.closes["date"]
    return f"{len(panel.symbols):,} symbols, {len(days):,} bars, {days[0]} to {days[-1]}"


def _chance(value: float | None) -> str:
    return "<0.0001" if value is not None and value < 1e-4 else fixed(value, 4)
