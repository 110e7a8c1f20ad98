"""Candlestick charts: one instrument's large one, and a scan's grid of small ones."""

from collections.abc import Iterator

import polars as pl

from mdlake.catalog.instruments import described
from mdlake.catalog.notes import note_table
from mdlake.model.schemas import ID, OHLCV
from mdlake.model.text import counted
from mdlake.render.html import figures
from mdlake.render.html.cards import AVERAGE_NAMES, as_text, card, legend, small_charts, written
from mdlake.render.html.document import Document
from mdlake.render.html.elements import (
    Column,
    Content,
    Html,
    change,
    column,
    columns,
    facts,
    frame_columns,
    note,
    panel,
    price,
    table,
    tag,
    value,
    warnings,
)
from mdlake.render.profile import data_notes
from mdlake.render.quarters import HEADINGS
from mdlake.render.scans import scan_summary
from mdlake.research.scans import NEW, STATUS, ScanResult
from mdlake.store import tables
from mdlake.studies.price_chart import AVERAGES, PriceChart
from mdlake.studies.profile import Profile

_MOST_CHARTS, _MOST_ROWS, _MOST_FACTS, _RECENT_ACTIONS = 500, 2_000, 4, 8


def draw_chart(document: Document, chart: PriceChart) -> None:
    instrument, snapshot = chart.instrument, document.source.snapshot
    symbol, ids = instrument["symbol"], [instrument[ID]]
    about = described(snapshot, ids)["name", "sector", "market", "currency"].row(0)
    document.begin(f"chart-{symbol}", symbol, " · ".join(filter(None, about)))
    if chart.candles.is_empty():
        document.add(note(f"It has no {chart.interval} bars. Load some with `mdlake refresh` or `import`."))
        return
    last, basis = chart.candles.row(-1, named=True), "adjusted to today" if chart.adjusted else "as traded"
    when = f"{value(last[chart.timeframe.key])} · {chart.interval} bars, {basis}"
    when += " · the last is incomplete" * (not last["complete"])
    quote = tag("p.quote", tag("b", price(last["close"])), change(last["change"]), tag("small", when))
    figure = document.keep(_large_chart(chart, snapshot.read(tables.ACTIONS, ids)))
    document.add(tag("section.panel", quote, tag("div.chart", data_figure=figure)))


def draw_profile(document: Document, profile: Profile) -> None:
    draw_chart(document, profile)
    company = {name: each for name, each in profile.fundamentals.items() if name != "name"}
    actions = profile.actions.reverse().head(_RECENT_ACTIONS).rows()
    sections: dict[str, dict[str, Content]] = {
        "Features": {name: value(each) for name, each in profile.features.items()},
        "Fundamentals": {name.replace("_", " "): value(each) for name, each in company.items()},
        "Dividends and splits": {f"{day} {kind}": value(size) for day, kind, size in actions},
    }
    lists = {"Saved scans": profile.scans, "Universes": profile.universes}
    state = [
        facts({title: ", ".join(names) for title, names in lists.items() if names}),
        map(note, data_notes(profile)),
    ]
    shown = (panel(title, facts(values)) for title, values in sections.items() if values)
    notes = note_table(document.source.snapshot, [profile.instrument[ID]])
    document.add(
        panel("Notes", written(notes)) if notes.height else None,
        _quarters(document, profile.quarters),
        columns(shown, panel("In this lake", state)),
    )


def _quarters(document: Document, quarters: pl.DataFrame) -> Html | None:
    if quarters.is_empty():
        return None
    currency = quarters["currency"][-1]
    rows = quarters.filter(pl.col("currency").eq_missing(currency))
    shown = [
        column(heading, name, price if name == "eps" else value, "wide" * (at > 2))
        for at, (name, heading) in enumerate(HEADINGS.items())
        if rows[name].count()
    ]
    ends = rows["period_end"].dt.to_string("%b %Y")
    colours = {"revenue": figures.BLUE, "net_income": figures.GREEN}
    bars = [figures.bars(ends, rows[name], HEADINGS[name], colour) for name, colour in colours.items()]
    return columns(
        panel(f"Quarters, in {currency}", document.plot(figures.figure(bars, x=figures.CATEGORIES))),
        panel(
            "As last restated",
            table(rows.reverse(), [column("Quarter to", "period_end", style="text"), *shown]),
        ),
    )


def _large_chart(chart: PriceChart, actions: pl.DataFrame) -> figures.Figure:
    bars = chart.candles
    overlays = (
        chart.overlays if chart.overlays.width else bars[list(AVERAGES)].rename(AVERAGE_NAMES, strict=False)
    )
    actions = actions.filter(pl.col("date").is_between(bars["date"][0], bars["date"][-1]))
    marks = (
        (bars["date"].search_sorted(day, "left"), kind[0].upper(), f"{kind} {value(size)}")
        for day, kind, size in actions["date", "kind", "value"].rows()
    )
    return figures.candles(
        chart.instrument["symbol"],
        bars.select(as_text(pl.col(chart.timeframe.key), chart.timeframe)).to_series().to_list(),
        {name: figures.rounded(bars[name]) for name in OHLCV},
        {each.name: figures.rounded(each) for each in overlays},
        {each.name: figures.rounded(each) for each in chart.panes},
        [*marks, *((at, "G", "incomplete") for at in (~bars["complete"]).head(-1).arg_true())],
    )


def draw_scan(document: Document, result: ScanResult) -> None:
    hits, timeframe = result.hits, result.timeframe
    summary = " ".join(scan_summary(result)) if result.dates else "No bars to scan."
    document.begin("scan", counted(result.matched, "hit"), tag("code", result.expression), summary)
    keys = hits.select("symbol", *timeframe.time_columns).head(_MOST_CHARTS)
    companies = described(document.source.snapshot)["symbol", "name", "sector"].iter_rows()
    names = {symbol: " · ".join(filter(None, about)) for symbol, *about in companies}
    charts = small_charts(document, keys, timeframe)
    values = hits.drop(*keys.columns, STATUS, "close", strict=False)
    shown = frame_columns(values)
    dated = keys[timeframe.key].n_unique() > 1

    def cards() -> Iterator[Html]:
        for at, row in enumerate(hits.head(_MOST_CHARTS).iter_rows(named=True)):
            flags = [tag("span.flag.new", NEW)] * (row.get(STATUS) == NEW and not result.ranged)
            flags += [tag("span.flag", value(row[timeframe.key]))] * dated
            details = {each.heading: each.cell(row) for each in shown[:_MOST_FACTS]}
            day = change(document.figures[charts[at]]["change"]) if at in charts else None
            quote = tag("b", price(row["close"])), " ", day
            yield card(
                document, row["symbol"], names.get(row["symbol"]), charts.get(at), flags, quote, details
            )

    if hits.height:
        rest = f" The first {_MOST_CHARTS} have charts." * (hits.height > _MOST_CHARTS)
        cut = f"These are the first {_MOST_ROWS:,} rows." * (hits.height > _MOST_ROWS)
        listed = [
            Column("Symbol", lambda row: document.symbol(row["symbol"]), "text"),
            Column("Name", lambda row: names.get(row["symbol"]), "text name wide"),
            column("Date", timeframe.key, style="text"),
            *[column("Status", STATUS, style="text")] * (STATUS in hits),
            column("Close", "close", price),
            *shown,
        ]
        document.add(
            tag("nav", tag("a", "Charts", href="#charts"), tag("a", "Table", href="#table")),
            tag("h2", "Charts", id="charts"),
            legend(f"Closes are as traded, and charts are adjusted to today.{rest}"),
            tag("div.cards", cards()),
            tag("h2", "Table", id="table"),
            tag("section.panel", table(hits.head(_MOST_ROWS), listed), cut and note(cut)),
        )
    document.add(warnings(result.notes))
