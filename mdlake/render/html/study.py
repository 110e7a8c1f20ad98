"""A study's page: its excess returns with their intervals, its years and its trades."""

import polars as pl

from mdlake.model.text import counted
from mdlake.render.cells import fixed, share
from mdlake.render.html import figures
from mdlake.render.html.document import Document
from mdlake.render.html.elements import (
    change,
    column,
    columns,
    panel,
    table,
    tag,
    warnings,
)
from mdlake.render.html.figures import CATEGORIES, SIGNED_PERCENT
from mdlake.render.html.parameters import parameter_panels
from mdlake.render.study import IN_GRID, study_scope
from mdlake.studies.study import Study


def draw_study(document: Document, result: Study) -> None:
    scope = study_scope(result) if result.signals else None
    document.begin("study", "Study", tag("code", result.expression), scope)
    document.add(tag("aside.verdict", result.verdict), warnings(result.warnings))
    if (summary := result.summary.filter(pl.col("trades") > 0)).is_empty():
        return
    horizon = summary["horizon"][-1]
    held, years = counted(horizon, "day"), result.by_year.filter(pl.col("trades") > 0, horizon=horizon)
    has_peers = summary["excess_universe"].count() > 0
    name, title = ("excess_universe", "Over random picks") if has_peers else ("mean", "Mean return")
    yearly = figures.figure([figures.bars(years["year"], years[name], title)], SIGNED_PERCENT, CATEGORIES)
    returns = figures.histogram(result.trades.filter(horizon=horizon)["return"], "Trades")
    by_horizon = [
        column("Days held", "horizon", style="text"),
        column("Trades", "trades"),
        column("Mean", "mean", change),
        column("Over random picks", "excess_universe", change),
        column("Over benchmark", "excess_benchmark", change),
        column("Median", "median", change),
        column("Hit rate", "hit_rate", share),
        column("Profit factor", "profit_factor", fixed),
        column("Best excursion", "best", change),
        column("Worst excursion", "worst", change),
    ]
    by_exit = [
        column("Reason", "reason", style="text"),
        column("Trades", "trades"),
        column("Mean", "mean", change),
        column("Sessions", "sessions", lambda mean: fixed(mean, 1)),
    ]
    exits = result.exits.filter(horizon=horizon)
    document.add(
        columns(
            panel(
                f"{title}, with 95% intervals",
                document.plot(figures.estimates(summary, name, SIGNED_PERCENT)),
            ),
            panel(f"{title} by year, held {held}", document.plot(yearly)),
            panel(f"Trades by their return, held {held}", document.plot(returns)),
        ),
        panel("By horizon", table(summary, by_horizon)),
        panel(f"How the trades ended, within {held}", table(exits, by_exit)) if exits.height > 1 else None,
        parameter_panels(result.grid, [*result.params, "horizon"], IN_GRID, result.walk_forward)
        if result.params
        else None,
    )
