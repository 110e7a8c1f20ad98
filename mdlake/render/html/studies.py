"""Pages that test an idea: a study, a backtest's tear sheet and a factor."""

import polars as pl

from mdlake.model.text import counted
from mdlake.render.cells import share
from mdlake.render.html import figures
from mdlake.render.html.document import Document
from mdlake.render.html.elements import change, column, columns, panel, table, tag, warnings
from mdlake.render.study import study_scope
from mdlake.studies.study import Study


def draw_study(document: Document, result: Study) -> None:
    scope = study_scope(result) if result.signals else None
    document.begin("study", "Study", tag("code", result.expression), scope)
    document.add(tag("aside.verdict", result.verdict))
    summary = result.summary.filter(pl.col("trades") > 0)
    if summary.height:
        horizon = summary["horizon"][-1]
        held, years = counted(horizon, "day"), result.by_year.filter(pl.col("trades") > 0, horizon=horizon)
        has_peers = summary["excess_universe"].count() > 0
        name, title = ("excess_universe", "Over random picks") if has_peers else ("mean", "Mean return")
        estimates = figures.bars([counted(each, "day") for each in summary["horizon"]], summary[name], title)
        above, below = summary[f"{name}_high"] - summary[name], summary[name] - summary[f"{name}_low"]
        estimates["error_y"] = {
            "array": above.to_list(),
            "arrayminus": below.to_list(),
            "color": figures.GREY,
        }
        yearly = figures.bars(years["year"], years[name], title)
        returns = figures.histogram(result.trades.filter(horizon=horizon)["return"], "Trades")
        shown = [
            column("Days held", "horizon"),
            column("Trades", "trades"),
            column("Mean", "mean", change),
            column("Median", "median", change),
            column("Hit rate", "hit_rate", share),
            column("Over random picks", "excess_universe", change),
            column("Over benchmark", "excess_benchmark", change),
            column("Best excursion", "best", change),
            column("Worst excursion", "worst", change),
        ]
        document.add(
            columns(
                panel(
                    f"{title}, with 95% intervals",
                    document.plot(figures.figure([estimates], figures.SIGNED_PERCENT)),
                ),
                panel(
                    f"{title} by year, held {held}",
                    document.plot(figures.figure([yearly], figures.SIGNED_PERCENT, figures.CATEGORIES)),
                ),
                panel(f"Trades by their return, held {held}", document.plot(returns)),
            ),
            panel("By horizon", table(summary, shown)),
        )
    document.add(warnings(result.warnings))
