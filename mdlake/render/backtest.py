"""A backtest: its verdict and warnings, its figures, equity, months and trades, and the next orders."""

import math

import polars as pl
from rich.text import Text

from mdlake.render import charts
from mdlake.render.canvas import DOWN, UP
from mdlake.render.cells import figure, fixed, percent, share
from mdlake.render.page import Page
from mdlake.render.parameters import Form, draw_grid, draw_walk_forward
from mdlake.studies.backtest.result import Backtest

MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()
_MOST_ROWS, _CHART_ROWS, _LOGARITHMIC_FROM = 50, 15, 8


def _signed(value: float | None) -> str:
    return "-" if value is None else f"{value:+,.1%}"


def _unsigned(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


COMPARED: dict[str, tuple[str, Form]] = {
    "Total return": ("total_return", _signed),
    "Yearly return (CAGR)": ("cagr", _signed),
    "Volatility": ("volatility", _unsigned),
    "Sharpe ratio": ("sharpe", fixed),
    "Deepest drawdown": ("max_drawdown", _signed),
}
IN_GRID: dict[str, tuple[str, Form]] = {
    "Sharpe ratio": ("sharpe", fixed),
    "CAGR": ("cagr", _signed),
    "Drawdown": ("max_drawdown", _signed),
    "Over random": ("excess", _signed),
    "Trades": ("trades", "{:,}".format),
}


def draw_backtest(page: Page, result: Backtest) -> None:
    page.paragraph(result.verdict, "bold")
    page.warn(result.warnings)
    page.print()
    page.paragraph(result.description)
    if result.trades.height:
        _figures(page, result)
        _equity(page, result)
        _months(page, result)
        _drawdowns(page, result.drawdowns)
        _trades(page, result)
        if result.grid.height > 1:
            draw_grid(page, result.grid, list(result.params), IN_GRID)
            draw_walk_forward(page, result.walk_forward, "Over random, a year")
        _positions(page, result)
    _orders(page, result)


def money_summary(result: Backtest) -> str:
    row = result.summary.row(0, named=True)
    converted = f", converted by {', '.join(result.exchange_rates)}," if result.exchange_rates else ""
    return (
        f"From {row['start']} to {row['end']}, {result.equity['equity'][0]:,.0f} "
        f"{result.currency}{converted} became {row['equity']:,.0f}, after {row['costs']:,.0f} in costs. On "
        f"average {share(row['exposure'])} was invested, and the portfolio turned over "
        f"{fixed(row['turnover'], 1)} times a year."
    )


def _figures(page: Page, result: Backtest) -> None:
    page.paragraph(money_summary(result))
    page.print()
    compared = result.comparison.with_columns(
        portfolio=pl.Series(["Strategy", result.benchmark, "Random, median"])
    )
    compared = compared.drop_nulls("total_return")
    rows = [[label, *map(form, compared[name])] for label, (name, form) in COMPARED.items()]
    page.table([["", *compared["portfolio"]], *rows])


def _equity(page: Page, result: Backtest) -> None:
    curves = result.equity.select("date", "benchmark", strategy="equity").hstack(result.random.drop("date"))
    logarithmic = curves.select(
        (pl.max("strategy") > _LOGARITHMIC_FROM * pl.min("strategy"))
        & (pl.min("low") > 0)
        & (pl.min("strategy") > 0)
    ).item()
    if logarithmic:
        curves = curves.with_columns(pl.exclude("date").log10())
    series = {"strategy": curves["strategy"].to_list()}
    if curves["benchmark"].count():
        series[str(result.benchmark)] = curves["benchmark"].to_list()
    band = "the best and worst random portfolios", curves["low"].to_list(), curves["high"].to_list()
    label = (lambda value: f"{round(10**value, 2 - math.floor(value)):,.0f}") if logarithmic else None
    page.heading(f"Equity in {result.currency}" + ", on a logarithmic scale" * logarithmic)
    page.print(
        charts.lines(curves["date"].to_list(), series, page.width, _CHART_ROWS, band=band, label=label)
    )


def _months(page: Page, result: Backtest) -> None:
    def cell(value: float | None, width: int) -> tuple[str, str]:
        if value is None:
            return " " * width, ""
        text = next(
            (each for n in (1, 0) if len(each := f"{value * 100:.{n}f}") < width), f"{value * 100:.0f}"
        )
        return " " + text.rjust(width - 1), UP if value > 0 else DOWN if value < 0 else ""

    months = {
        (year, month): value for year, month, value in result.by_month["year", "month", "return"].rows()
    }
    other = "benchmark" if result.by_year["benchmark"].count() else "random"
    name, width = str(result.benchmark) if other == "benchmark" else "Random", 6 if page.width >= 92 else 5
    page.heading("Returns by month and year, in percent")
    page.print(
        Text("Year" + "".join(each.rjust(width) for each in MONTHS) + f"   Year {name[:8]:>8}", "bold")
    )
    for year, whole, compared in result.by_year["year", "return", other].rows():
        cells = [cell(months.get((year, month)), width) for month in range(1, 13)]
        page.print(Text.assemble(str(year), *cells, cell(whole, 7), cell(compared, 9)))


def _drawdowns(page: Page, drawdowns: pl.DataFrame) -> None:
    if drawdowns.height:
        page.heading("Deepest drawdowns")
        rows = [
            [str(peak), str(trough), str(recovered or "not yet"), _signed(depth), f"{sessions:,}"]
            for peak, trough, recovered, depth, sessions in drawdowns.head(3).rows()
        ]
        page.table([["Peak", "Trough", "Recovered", "Depth", "Sessions"], *rows], labels=3)


def by_reason(trades: pl.DataFrame) -> pl.DataFrame:
    """Give `reason, len, won, return, sessions, profit` for each way in which trades ended."""
    won = (pl.col("profit") > 0).mean().alias("won")
    groups = trades.group_by("reason").agg(pl.len(), won, pl.mean("return", "sessions"), pl.sum("profit"))
    return groups.sort("reason", nulls_last=True)


def _trades(page: Page, result: Backtest) -> None:
    row, groups = result.summary.row(0, named=True), by_reason(result.trades)
    rows = [
        [
            reason or "still open",
            f"{count:,}",
            share(won),
            percent(mean),
            f"{sessions:,.1f}",
            f"{profit:+,.0f}",
        ]
        for reason, count, won, mean, sessions, profit in groups.rows()
    ]
    page.heading("Trades, by how they ended")
    page.table([["Reason", "Trades", "Hit rate", "Mean return", "Sessions", "Profit"], *rows])
    if row["trades"]:
        page.paragraph(
            f"The {row['trades']:,} closed trades had a hit rate of {share(row['hit_rate'])}, an expectancy "
            f"of {percent(row['expectancy'])} and a profit factor of {fixed(row['profit_factor'])}."
        )


def _positions(page: Page, result: Backtest) -> None:
    if result.positions.height:
        page.heading(f"Held at the close of {result.equity['date'][-1]}")
        forms: dict[str, Form] = {
            "shares": "{:,.2f}".format,
            "price": figure,
            "weight": _unsigned,
            "sessions": str,
        }
        _listing(page, result.positions, ["symbol"], forms | {"stop": figure, "target": figure})


def _orders(page: Page, result: Backtest) -> None:
    page.heading(f"Orders for the next open after {result.equity['date'][-1]}")
    if result.orders.is_empty():
        later = result.next_decision
        page.paragraph(f"There are none. Instruments are next chosen at the close of {later}.")
        return
    forms: dict[str, Form] = {"shares": "{:,.2f}".format, "price": figure, "value": "{:,.0f}".format}
    orders = result.orders.rename({"stop_distance": "stop", "target_distance": "target"})
    _listing(page, orders, ["action", "symbol", "reason"], forms | {"stop": _away, "target": _away})
    page.paragraph("The sizes are estimates at the last close, since the open sets the real ones.", "dim")


def _away(distance: float | None) -> str:
    return "" if distance is None else f"{figure(distance, 4)} away"


def _listing(page: Page, rows: pl.DataFrame, labels: list[str], forms: dict[str, Form]) -> None:
    """Draw a table without the columns that are all null."""
    shown, forms = rows.head(_MOST_ROWS), {name: form for name, form in forms.items() if rows[name].count()}
    cells = [*(shown[name] for name in labels), *(map(form, shown[name]) for name, form in forms.items())]
    page.table([[name.capitalize() for name in (*labels, *forms)], *zip(*cells, strict=True)], len(labels))
    if rows.height > _MOST_ROWS:
        page.paragraph(
            f"These are the first {_MOST_ROWS} of {rows.height:,}. --table prints them all.", "dim"
        )
