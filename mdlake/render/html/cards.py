"""Cards, each with one instrument's quote and a small chart. The digest and a scan's page show them."""

from typing import Any

import polars as pl

from mdlake.model.schemas import OHLCV
from mdlake.model.timeframes import Timeframe
from mdlake.render.html import figures
from mdlake.render.html.document import Document
from mdlake.render.html.elements import Content, Html, facts, tag
from mdlake.studies import chart_bars

AVERAGE_NAMES = {name: name.replace("sma_", "SMA ") for name in chart_bars.AVERAGES}


def small_charts(document: Document, hits: pl.DataFrame, timeframe: Timeframe) -> dict[int, int]:
    """Store a chart for each row of `hits` that has a bar. Map the rows' numbers to those of the figures."""
    if hits.is_empty():
        return {}
    snapshot, settings, _ = document.source
    windows = chart_bars.around(snapshot, settings, timeframe, hits).with_columns(
        pl.col(timeframe.key).list.eval(as_text(pl.element(), timeframe)),
        pl.col(*OHLCV, *AVERAGE_NAMES).list.eval(figures.shortened(pl.element())),
    )
    symbols = hits["symbol"].to_list()

    def chart(window: dict[str, Any]) -> figures.Figure:
        times, symbol = window[timeframe.key], symbols[window["row"]]
        return figures.candles(
            symbol + " (in doubt)" * (symbol in document.in_doubt),
            times,
            {name: window[name] for name in OHLCV},
            {label: window[name] for name, label in AVERAGE_NAMES.items()},
            marks=[(window["at"], "▲", "the hit")] * (window["at"] < len(times) - 1),
        ) | {"change": window["change"]}

    return {each["row"]: document.keep(chart(each)) for each in windows.sort("row").iter_rows(named=True)}


def card(
    document: Document,
    symbol: str,
    name: str | None,
    figure: int | None,
    flags: Content,
    quote: Content,
    details: dict[str, Content],
    *below: Content,
) -> Html:
    """Show an instrument's name, its quote, a small chart and a few values."""
    return tag(
        "article.card",
        tag("div.top", tag("span", document.symbol(symbol, figure), flags), tag("span", quote)),
        tag("small.name", name),
        None if figure is None else tag("div.plot.small", data_figure=figure, data_open=figure),
        facts(details),
        below,
    )


def legend(text: str) -> Html:
    """Name the averages that the small charts show."""
    keys = (tag(f"span.key.line{at}", label) for at, label in enumerate(AVERAGE_NAMES.values()))
    return tag("p.note", keys, f"{text} Select a chart to enlarge it.")


def written(notes: pl.DataFrame) -> list[Html]:
    """Show dated notes, the newest first."""
    return [
        tag("p.written", tag("small", str(day)), " ", text)
        for day, text in notes["date", "text"].reverse().rows()
    ]


def as_text(times: pl.Expr, timeframe: Timeframe) -> pl.Expr:
    return times.dt.to_string("%Y-%m-%d %H:%M %Z" if timeframe.intraday else "%Y-%m-%d")
