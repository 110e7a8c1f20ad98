"""A factor's page: its returns by quantile, and its IC by horizon, delay, day, year and sector."""

import polars as pl

from mdlake.model.text import counted
from mdlake.render.cells import share
from mdlake.render.factor import factor_scope, signed_ic
from mdlake.render.html import figures
from mdlake.render.html.document import Document
from mdlake.render.html.elements import (
    Column,
    Html,
    change,
    column,
    columns,
    panel,
    signed_bar,
    table,
    tag,
    warnings,
)
from mdlake.render.html.figures import CATEGORIES, SIGNED_PERCENT
from mdlake.studies.factor import Factor

_IC, _SMOOTHING = "+.3~f", 63


def draw_factor(document: Document, result: Factor) -> None:
    summary = result.summary
    document.begin(
        "factor", "Factor", tag("code", result.expression), factor_scope(result) if summary.height else None
    )
    document.add(tag("aside.verdict", result.verdict), warnings(result.warnings))
    if summary.is_empty():
        return
    longest = summary["horizon"][-1]
    held = f"held {counted(longest, 'day')}"

    def bars(rows: pl.DataFrame, x: str, y: str, name: str, numbers: str) -> Html:
        return document.plot(figures.figure([figures.bars(rows[x], rows[y], name)], numbers, CATEGORIES), 240)

    quantiles, years = (rows.filter(horizon=longest) for rows in (result.quantiles, result.by_year))
    daily = [result.ic.filter(horizon=each) for each in summary["horizon"]]
    smoothed = [
        figures.line(
            rows["date"],
            rows["ic"].rolling_mean(_SMOOTHING, min_samples=_SMOOTHING // 3),
            counted(days, "day"),
            figures.colour(at),
        )
        for at, (days, rows) in enumerate(zip(summary["horizon"], daily, strict=True))
    ]
    by_horizon = [
        column("Days held", "horizon", style="text"),
        column("Mean IC", "ic", signed_ic),
        column("Days above zero", "hit_rate", share),
        column("Top less bottom", "spread", change),
        Column("95% interval", lambda row: [change(row["spread_low"]), " to ", change(row["spread_high"])]),
        column("Top's turnover", "turnover", share),
    ]
    first = counted(summary["horizon"][0], "day")
    document.add(
        columns(
            panel(
                f"Excess by rising quantile, {held}",
                bars(quantiles, "quantile", "excess", "Excess", SIGNED_PERCENT),
            ),
            panel("Mean IC, with 95% intervals", document.plot(figures.estimates(summary, "ic", _IC), 240)),
            panel(f"IC over {first}, by the days of delay", bars(result.decay, "delay", "ic", "IC", _IC)),
        ),
        panel("By horizon", table(summary, by_horizon)),
        panel(f"IC, as a mean of {_SMOOTHING} days", document.plot(figures.figure(smoothed, _IC))),
        columns(
            panel(f"IC by year, {held}", bars(years, "year", "ic", "IC", _IC)), _sectors(result, longest)
        ),
    )


def _sectors(result: Factor, horizon: int) -> Html | None:
    rows = result.by_sector.filter(horizon=horizon).sort("ic", descending=True, nulls_last=True)
    if rows.is_empty():
        return None
    largest = rows.select(pl.col("ic").abs().max()).item()
    shown = [
        column("Sector", "sector", style="text name"),
        column("Stocks", "instruments", "{:,.0f}".format),
        column("", "ic", lambda ic: signed_bar(ic, largest), "wide"),
        column("IC", "ic", signed_ic),
    ]
    return panel(f"IC within each sector, held {counted(horizon, 'day')}", table(rows, shown))
