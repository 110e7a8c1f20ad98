"""A factor: its verdict and warnings, and its IC by horizon, quantile, delay, year and sector."""

import polars as pl

from mdlake.model.text import counted, printable
from mdlake.render import charts
from mdlake.render.cells import percent, share
from mdlake.render.page import Page
from mdlake.render.parameters import Form
from mdlake.studies.factor import Factor


def signed_ic(value: float | None) -> str:
    return "-" if value is None else f"{value:+z.3f}"


_FIGURES: dict[str, tuple[str, Form]] = {
    "Mean IC": ("ic", signed_ic),
    "Days with an IC above zero": ("hit_rate", share),
    "Top quantile less bottom": ("spread", percent),
    "  95% interval, from": ("spread_low", percent),
    "  to": ("spread_high", percent),
    "Top quantile's turnover": ("turnover", share),
}


def draw_factor(page: Page, result: Factor) -> None:
    page.paragraph(result.verdict, "bold")
    page.warn(result.warnings)
    if (summary := result.summary).is_empty():
        return
    longest = summary["horizon"][-1]
    page.print()
    page.paragraph(result.expression)
    page.paragraph(factor_scope(result))
    page.print()
    rows = [[label, *map(form, summary[name])] for label, (name, form) in _FIGURES.items()]
    page.table([["Days held", *map(str, summary["horizon"])], *rows])

    page.heading("Mean IC, with 95% intervals")
    ends = summary["horizon", "ic_low", "ic", "ic_high"].rows()
    estimates = {
        f"{horizon:>{len(str(longest))}}d": (low, middle, high) for horizon, low, middle, high in ends
    }
    page.print(charts.intervals(estimates, page.width, signed_ic))
    page.paragraph(
        "● differs from zero; ○ could be chance. The intervals allow for overlapping returns.", "dim"
    )

    held = f"holding for {counted(longest, 'day')}"
    quantiles = result.quantiles.filter(horizon=longest).reverse()
    captions = {
        f"{quantile:>8} {percent(mean):>8}": excess
        for quantile, mean, excess in quantiles["quantile", "mean", "excess"].rows()
    }
    _bars(
        page,
        f"By quantile, highest values first, {held}",
        ["Quantile     Mean", "Over all of them"],
        captions,
        percent,
    )

    first = counted(summary["horizon"][0], "day")
    page.heading(f"Decay: the IC over {first}, if the factor is acted on late")
    page.table(
        [
            ["Days late", *map(str, result.decay["delay"])],
            ["IC", *(signed_ic(each).replace("0.", ".") for each in result.decay["ic"])],
        ]
    )

    years = result.by_year.filter(horizon=longest)
    captions = {
        f"{year} {percent(spread):>8}": ic for year, spread, ic in years["year", "spread", "ic"].rows()
    }
    _bars(page, f"By year, {held}", ["Year   Spread", "IC"], captions, signed_ic)
    if (sectors := result.by_sector.filter(horizon=longest).sort("ic", descending=True)).height:
        names = sectors.select(
            pl.format("{} ({})", "sector", pl.col("instruments").round().cast(int))
        ).to_series()
        _bars(
            page,
            f"IC within each sector, {held}",
            [],
            dict(zip(map(printable, names), sectors["ic"], strict=True)),
            signed_ic,
        )


def factor_scope(result: Factor) -> str:
    summary, days = result.summary, result.ic["date"]
    return (
        f"It ranked about {summary['instruments'][0]:,.0f} instruments on each of {summary['days'][0]:,} "
        f"days, {days[0]} to {days[-1]}. Returns run from the next open, and are before costs."
    )


def _bars(page: Page, title: str, header: list[str], values: dict[str, float | None], form: Form) -> None:
    page.heading(title)
    if header:
        page.table([header], labels=2)
    page.print(charts.bars(values, page.width, form))
