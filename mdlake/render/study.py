"""A study: its verdict, its returns by horizon with their confidence intervals, and its years."""

import polars as pl

from mdlake.model.text import counted
from mdlake.render import charts
from mdlake.render.cells import fixed, percent, share
from mdlake.render.page import Page
from mdlake.render.parameters import Form, draw_grid, draw_walk_forward
from mdlake.studies.rules import describe_exits
from mdlake.studies.study import Study

_FIGURES: dict[str, tuple[str, Form]] = {
    "Mean return": ("mean", percent),
    "  over random picks": ("excess_universe", percent),
    "  over the benchmark": ("excess_benchmark", percent),
    "Median return": ("median", percent),
    "Hit rate": ("hit_rate", share),
    "Profit factor": ("profit_factor", fixed),
    "Best excursion, mean": ("best", percent),
    "Worst excursion, mean": ("worst", percent),
}
IN_GRID: dict[str, tuple[str, Form]] = {
    "Excess over random picks": ("excess", percent),
    "Expectancy": ("expectancy", percent),
    "Profit factor": ("profit_factor", fixed),
    "Trades": ("trades", "{:,}".format),
}
_COUNTS = {
    "trades": "Trades",
    "late_exit": "  exited late, after a gap",
    "delisted": "  delisted, at last close",
    "stopped": "  data ended, at last close",
    "pending": "Pending",
    "no_entry": "No open to enter at",
}


def draw_study(page: Page, result: Study) -> None:
    page.paragraph(result.verdict, "bold")
    page.warn(result.warnings)
    if result.signals:
        page.print()
        _figures(page, result)
        _estimates(page, result.summary)
        _exits(page, result)
        _years(page, result)
        if result.params:
            draw_grid(page, result.grid, [*result.params, "horizon"], IN_GRID)
            draw_walk_forward(page, result.walk_forward, "Over random picks")


def study_scope(result: Study) -> str:
    days, ways = result.trades["signal"], describe_exits(result.rules)
    exits = f" A trade ends at its horizon, or {', or '.join(ways)}." if ways else ""
    costs = f"after costs of {result.cost_bps:g} bps a side" if result.cost_bps else "before costs"
    return (
        f"{result.signals:,} signals from {result.hits:,} hits, {days[0]} to {days[-1]}, "
        f"{'sold short' if result.short else 'bought'} at the next open.{exits} Returns are {costs}."
    )


def _figures(page: Page, result: Study) -> None:
    summary = result.summary
    page.paragraph(result.expression)
    page.paragraph(study_scope(result))
    page.print()
    rows = [["Days held", *map(str, summary["horizon"])]]
    rows += [
        [label, *map(form, summary[name])]
        for label, (name, form) in _FIGURES.items()
        if summary[name].count()
    ]
    rows += [
        [label, *map("{:,}".format, summary[name])] for name, label in _COUNTS.items() if summary[name].sum()
    ]
    page.table(rows)


def _estimates(page: Page, summary: pl.DataFrame) -> None:
    digits = len(str(summary["horizon"][-1]))
    columns = ["horizon", "excess_universe_low", "excess_universe", "excess_universe_high"]
    estimates = {
        f"{horizon:>{digits}}d": (low, middle, high)
        for horizon, low, middle, high in summary.drop_nulls("excess_universe").select(columns).rows()
    }
    if estimates:
        page.heading("Excess over random picks of the same days, with 95% intervals")
        page.print(charts.intervals(estimates, page.width, percent))
        wider = f" The intervals are widened, as {summary.height} horizons were tried." * (summary.height > 1)
        thin = any(low is None for low, _, _ in estimates.values())
        few = " A missing interval means that the trades cover too few separate periods." if thin else ""
        page.paragraph(f"● differs from zero; ○ could be chance.{wider}{few}", "dim")


def _exits(page: Page, result: Study) -> None:
    horizon = result.summary["horizon"][-1]
    if describe_exits(result.rules) and (exits := result.exits.filter(horizon=horizon)).height:
        page.heading(f"How the trades ended, with a horizon of {counted(horizon, 'day')}")
        rows = [
            [reason, f"{count:,}", percent(mean), f"{sessions:.1f}"]
            for reason, count, mean, sessions in exits["reason", "trades", "mean", "sessions"].rows()
        ]
        page.table([["Reason", "Trades", "Mean", "Sessions"], *rows])


def _years(page: Page, result: Study) -> None:
    horizon = result.summary["horizon"][-1]
    years = result.by_year.filter(pl.col("trades") > 0, horizon=horizon)
    if years.is_empty():
        return
    drawn, title = (
        ("excess_universe", "Over random picks") if years["excess_universe"].count() else ("mean", "Mean")
    )
    rows = {
        f"{row['year']} {row['trades']:>8,} {percent(row['mean']):>8} {percent(row['median']):>8} "
        f"{share(row['hit_rate']):>9}": row[drawn]
        for row in years.iter_rows(named=True)
    }
    page.heading(f"By year, holding for {counted(horizon, 'day')}")
    page.table([["Year   Trades     Mean   Median  Hit rate", title]])
    page.print(charts.bars(rows, page.width, percent))
