"""A backtest's tear sheet."""

from collections.abc import Iterator

import polars as pl

from mdlake.render.backtest import COMPARED, IN_GRID, MONTHS, by_reason, money_summary
from mdlake.render.cells import fixed, share
from mdlake.render.html import figures
from mdlake.render.html.document import Document
from mdlake.render.html.elements import (
    Column,
    Content,
    Html,
    change,
    column,
    columns,
    folded,
    note,
    panel,
    price,
    rough_change,
    sentence,
    shaded,
    table,
    tag,
    tiles,
    value,
    warnings,
)
from mdlake.render.html.parameters import parameter_panels
from mdlake.studies.backtest.result import Backtest

_MOST_DRAWDOWNS, _MOST_ROWS, _LOGARITHMIC_FROM = 5, 200, 4


def draw_backtest(document: Document, result: Backtest) -> None:
    document.begin("backtest", "Backtest", sentence(result.description))
    document.add(tag("aside.verdict", result.verdict), warnings(result.warnings))
    if result.trades.height:
        row = result.summary.row(0, named=True)
        headline: dict[str, Content] = {
            "Total return": rough_change(row["total_return"]),
            "Yearly return": rough_change(row["cagr"]),
            "Sharpe ratio": fixed(row["sharpe"]),
            "Max drawdown": rough_change(row["max_drawdown"]),
            "Closed trades": value(row["trades"]),
            "Hit rate": share(row["hit_rate"]),
            "Expectancy": change(row["expectancy"]),
            "Profit factor": fixed(row["profit_factor"]),
            "Invested": share(row["exposure"]),
        }
        document.add(
            tiles(headline),
            _curves(document, result),
            columns(_comparison(result), _years(document, result)),
            _months(result),
            columns(_trades(document, result)),
            parameter_panels(result.grid, list(result.params), IN_GRID, result.walk_forward),
        )
    document.add(_holdings_and_orders(document, result))


def _curves(document: Document, result: Backtest) -> Iterator[Html]:
    equity, random, days = result.equity, result.random, result.equity["date"]
    edge = {"line": {"width": 0}, "hoverinfo": "skip"}
    traces = [
        figures.line(days, random["low"], "") | edge | {"showlegend": False},
        figures.line(days, random["high"], "Range of random portfolios")
        | edge
        | {"fill": "tonexty", "fillcolor": f"{figures.GREY}30"},
        *[figures.line(days, equity["benchmark"], str(result.benchmark), figures.ORANGE)]
        * bool(equity["benchmark"].count()),
        figures.line(days, equity["equity"], "Strategy"),
    ]
    lowest = min(equity.select(pl.min("equity")).item(), random.select(pl.min("low")).item())
    logarithmic = 0 < _LOGARITHMIC_FROM * lowest < equity.select(pl.max("equity")).item()
    curves = figures.figure(traces, ",.0f", type="log" if logarithmic else "linear")
    title = f"Equity in {result.currency}" + ", on a logarithmic scale" * logarithmic
    yield panel(title, document.plot(curves, 380), note(money_summary(result)))
    drawdown = figures.line(days, equity["drawdown"], "Drawdown", figures.RED, filled=True)
    invested = figures.line(days, equity["exposure"], "Invested", figures.GREY, filled=True)
    yield columns(
        panel("Drawdown", document.plot(figures.figure([drawdown], figures.PERCENT), 190)),
        panel(
            "Share of the equity invested", document.plot(figures.figure([invested], figures.PERCENT), 190)
        ),
    )


def _comparison(result: Backtest) -> Html:
    names = pl.Series(["Strategy", result.benchmark, "Random"])
    compared = result.comparison.with_columns(portfolio=names).drop_nulls("total_return")
    rows = [[label, *map(form, compared[name])] for label, (name, form) in COMPARED.items()]
    shown = [
        column(name, f"column_{at}", style="text" * (not at))
        for at, name in enumerate(["", *compared["portfolio"]])
    ]
    falls = [
        column("Peak", "peak", style="text"),
        column("Trough", "trough", style="text wide"),
        column("Recovered", "recovered", lambda day: str(day or "not yet"), "text"),
        column("Depth", "depth", rough_change),
        column("Sessions", "sessions"),
    ]
    return panel(
        "Compared with the benchmark and the median random portfolio",
        table(pl.DataFrame(rows, orient="row"), shown),
        tag("h3.later", "Deepest drawdowns"),
        table(result.drawdowns.head(_MOST_DRAWDOWNS), falls),
    )


def _years(document: Document, result: Backtest) -> Html:
    years = result.by_year
    series = [
        ("return", "Strategy", figures.BLUE),
        ("benchmark", str(result.benchmark), figures.ORANGE),
        ("random", "Random", figures.GREY),
    ]
    bars = [figures.bars(years["year"], years[name], *look) for name, *look in series if years[name].count()]
    return panel(
        "Returns by year",
        document.plot(figures.figure(bars, figures.SIGNED_PERCENT, figures.CATEGORIES), 380),
    )


def _months(result: Backtest) -> Html:
    returns = {(year, month): each for year, month, each in result.by_month["year", "month", "return"].rows()}
    usual = result.by_month.select(pl.col("return").abs().quantile(0.95)).item()

    def month(number: int) -> Column:
        def cell(row: dict[str, int]) -> Content:
            found = returns.get((row["year"], number))
            return None if found is None else shaded(f"{found * 100:.1f}", found / (usual or 1))

        return Column(MONTHS[number - 1], cell, "heat")

    shown = [
        column("", "year", str, "text"),
        column("Year", "return", rough_change, "total"),
        *map(month, range(1, 13)),
    ]
    return panel("Returns by month, in percent", table(result.by_year, shown))


def _trades(document: Document, result: Backtest) -> Iterator[Html]:
    yield panel(
        "Trades by their return", document.plot(figures.histogram(result.trades["return"], "Trades"), 220)
    )
    shown = [
        column("Reason", "reason", lambda reason: reason or "still open", "text"),
        column("Trades", "len"),
        column("Won", "won", share),
        column("Mean", "return", change),
        column("Sessions", "sessions", lambda mean: fixed(mean, 1), "wide"),
        column("Profit", "profit", "{:+,.0f}".format),
    ]
    yield panel("Trades by how they ended", table(by_reason(result.trades), shown))


def _holdings_and_orders(document: Document, result: Backtest) -> Iterator[Content]:
    symbol, day = column("Symbol", "symbol", document.symbol, "text"), result.equity["date"][-1]
    shares, last = column("Shares", "shares", "{:,.2f}".format), column("Price", "price", price)
    orders = [
        symbol,
        column("Action", "action", style="text"),
        column("Reason", "reason", style="text wide"),
        shares,
        last,
        *_present(result.orders, {"stop_distance": "Stop, away", "target_distance": "Target, away"}),
    ]
    held = [
        symbol,
        shares,
        last,
        column("Weight", "weight", "{:.1%}".format),
        *_present(result.positions, {"stop": "Stop", "target": "Target"}),
    ]
    due = [
        _listing(result.orders, orders),
        note("The sizes are estimates at the last close, since the open sets the real ones."),
    ]
    none = note(f"There are none. Instruments are next chosen at the close of {result.next_decision}.")
    yield columns(
        panel(f"Orders for the next open after {day}", due if result.orders.height else none),
        panel(f"Held at the close of {day}", _listing(result.positions, held))
        if result.positions.height
        else None,
    )
    trades = [
        symbol,
        column("Entered", "entry_date", style="text"),
        column("At", "entry", price),
        column("Left", "exit_date", style="text"),
        column("At", "exit", price),
        column("Reason", "reason", style="text"),
        column("Return", "return", change),
    ]
    if result.trades.height:
        newest = result.trades.sort("entry_date", descending=True, maintain_order=True)
        yield folded("The newest trades", panel("Prices are as traded", _listing(newest, trades)))


def _present(rows: pl.DataFrame, headings: dict[str, str]) -> list[Column]:
    return [column(heading, name, price) for name, heading in headings.items() if rows[name].count()]


def _listing(rows: pl.DataFrame, shown: list[Column]) -> Content:
    cut = note(f"These are the first {_MOST_ROWS} of {rows.height:,}.") if rows.height > _MOST_ROWS else None
    return table(rows.head(_MOST_ROWS), shown), cut
