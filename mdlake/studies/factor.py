"""Measure how well an expression ranks instruments by their later returns.

`run_factor` takes these steps:

1. Read the prices and the factor's values (`Grid`).
2. On each day, rank the members of each market by the factor and by their returns (`rank_days`).
3. Combine the markets, and summarise the days with intervals that allow for overlapping returns.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date
from numbers import Integral

import numpy as np
import polars as pl

from mdlake.catalog.fundamentals import known_on
from mdlake.config import Settings
from mdlake.expr.graph import Node
from mdlake.model.drawable import Drawable
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.model.text import counted
from mdlake.model.timeframes import Timeframe
from mdlake.research.definitions import definitions
from mdlake.research.requirements import check_requirements
from mdlake.store.snapshot import Snapshot
from mdlake.studies import caveats
from mdlake.studies.factor_ranks import FEWEST_INSTRUMENTS, Ranked, rank_days
from mdlake.studies.intervals import Z_95, interval, joint_quantile
from mdlake.studies.population import memberships, with_daily_bars
from mdlake.studies.price_grid import Batch, Grid
from mdlake.studies.rules import check_dates
from mdlake.studies.study import checked_horizons
from mdlake.studies.verdicts import Rating, better_or_worse, with_ratings

MOST_QUANTILES = 20
_LATE = 0.2  # of the whole span


@dataclass(frozen=True)
class Factor(Drawable):
    """A factor's results. Returns are fractions, from the next open to the horizon's close, before costs."""

    verdict: str  # says whether it ranks better than a random order
    rating: Rating  # the same in one word; unfavourable means that the lowest values did best
    warnings: list[str]
    expression: str
    symbols: list[str] = field(repr=False)  # of the instruments that were ranked
    summary: pl.DataFrame = field(repr=False)  # by horizon: the mean IC and spread, intervals and turnover
    ic: pl.DataFrame = field(repr=False)  # date, horizon, ic: Spearman's correlation with the return
    spread: pl.DataFrame = field(repr=False)  # date, horizon, spread: the top quantile less the bottom one
    quantiles: pl.DataFrame = field(repr=False)  # horizon, quantile, mean, excess; quantile 1 is the lowest
    decay: pl.DataFrame = field(repr=False)  # delay, ic: at the first horizon, of values that many days old
    by_year: pl.DataFrame = field(repr=False)  # year, horizon, ic, spread
    by_sector: pl.DataFrame = field(repr=False)  # sector, horizon, instruments, ic: ranked within the sector


class _Values:
    """Holds the factor's value in each cell, or NaN."""

    def __init__(self, grid: Grid, node: Node) -> None:
        self.nodes, self.cells = [node], np.full(len(grid.prices.member), np.nan)

    def take(self, batch: Batch) -> None:
        self.cells[batch.cell] = batch.numbers(self.nodes[0])


def run_factor(
    snapshot: Snapshot,
    settings: Settings,
    text: str,
    horizons: Iterable[int],
    quantiles: int,
    dates: tuple[date | None, date | None],
    universe: str | None,
) -> Factor:
    horizons, expression = checked_horizons(horizons), definitions(settings).value(text)
    check_dates(dates)
    if not isinstance(quantiles, Integral) or not 2 <= quantiles <= MOST_QUANTILES:
        raise UsageError(f"The number of quantiles is a whole number from 2 to {MOST_QUANTILES}.")
    if expression.term.text:
        raise UsageError(
            f"A factor must be a number, such as `returns(126)`, but `{expression.text}` is text."
        )
    members = memberships(snapshot, universe)
    instruments = with_daily_bars(snapshot).join(members, ID, "semi", maintain_order="left")
    notes = check_requirements(snapshot, Timeframe.D1, [expression], None, dates[1])
    grid = Grid(snapshot, instruments, members, universe, (dates[0], None))  # a return may run past the end
    grid.check_filled("rank")
    grid.read([values := _Values(grid, expression.term.node)])

    def ranked(rows: pl.DataFrame, with_history: bool) -> list[Ranked]:
        groups = rows.partition_by("peers")
        asked = horizons, quantiles, dates[1], with_history
        return [rank_days(grid, values.cells, each["row"].to_numpy(), *asked) for each in groups]

    groups = ranked(grid.instruments, True)
    days = _combined([each.days for each in groups], "date", "horizon")
    by_quantile = _combined([each.quantiles for each in groups], "horizon", "quantile")
    summary = _summarise(days).join(
        _combined([each.turnover for each in groups], "horizon").drop("weight"),
        "horizon",
        "left",
        maintain_order="left",
    )
    rating, verdict = _judge(summary, quantiles)

    sectors = known_on(snapshot, None, None).select(ID, "sector").drop_nulls()
    by_sector = [pl.DataFrame(schema={"sector": str, "horizon": pl.Int32, "instruments": float, "ic": float})]
    for (sector,), rows in grid.instruments.join(sectors, ID, maintain_order="left").group_by("sector"):
        own = _combined([each.days for each in ranked(rows, False)], "date", "horizon")
        means = own.group_by("horizon").agg(instruments=pl.mean("weight"), ic=pl.mean("ic"))
        by_sector.append(means.select(pl.lit(sector).alias("sector"), pl.all()))

    used = grid.instruments[np.concatenate([each.rows for each in groups])]
    warnings = [
        *notes,
        *caveats.limits(snapshot, instruments, members, expression.term.node.warmup, dates, universe),
        *_coverage(grid, used, days, expression.term.node.warmup),
        *(caveats.survivors(grid, instruments, members) if days.height else ()),
        *caveats.before_joining(grid, used.select(ID, since=pl.col("first").clip(dates[0] or date.min))),
        *caveats.unknown_dividends(snapshot, used),
        *caveats.doubts(snapshot, used[ID], "ranked"),
    ]
    by_year = days.group_by(pl.col("date").dt.year().alias("year"), "horizon").agg(pl.mean("ic", "spread"))
    return Factor(
        caveats.qualified(verdict, rating, warnings),
        rating,
        warnings,
        expression.text,
        used["symbol"].sort().to_list(),
        summary,
        days.select("date", "horizon", "ic"),
        days.select("date", "horizon", "spread"),
        by_quantile.drop("weight"),
        _combined([each.decay for each in groups], "delay").drop("weight"),
        by_year.sort("year", "horizon"),
        pl.concat(by_sector).sort("sector", "horizon"),
    )


def _combined(frames: list[pl.DataFrame], *keys: str) -> pl.DataFrame:
    """Average the markets' figures, each weighted by its number of instruments."""
    rows = pl.concat(frames).filter(pl.col("weight") > 0).fill_nan(None).drop_nulls()
    if len(frames) > 1:
        weight = pl.col("weight")
        means = [(pl.col(name) * weight).sum() / weight.sum() for name in rows.drop(*keys, "weight").columns]
        rows = rows.group_by(keys).agg(*means, weight.sum())
    return rows.sort(keys)


def _summarise(days: pl.DataFrame) -> pl.DataFrame:
    ic = pl.col("ic")
    summary = (
        days.group_by("horizon")
        .agg(
            days=pl.len(),
            instruments=pl.mean("weight"),
            ic=ic.mean(),
            ic_std=ic.std(),
            hit_rate=(ic > 0).mean(),
            spread=pl.mean("spread"),
        )
        .sort("horizon")
    )
    parts = days.partition_by("horizon", as_dict=True)
    # The verdict may use any horizon, so the intervals of the IC must all hold at once.
    for name, z in {"ic": joint_quantile(tuple(summary["horizon"])), "spread": Z_95}.items():
        bounds = [interval(parts[h,]["date"], parts[h,][name], h, z) for h in summary["horizon"]]
        ends = dict.fromkeys([f"{name}_low", f"{name}_high"], pl.Float64)
        summary = summary.hstack(pl.DataFrame(bounds, ends, orient="row"))
    return with_ratings(summary, "ic")


def _judge(summary: pl.DataFrame, quantiles: int) -> tuple[Rating, str]:
    if summary.is_empty():
        fewest = max(quantiles, FEWEST_INSTRUMENTS)
        return Rating.UNRATED, (
            f"No verdict. On no day did {fewest} instruments of one market have both differing values and a "
            "return. Load more instruments or more bars, or use fewer quantiles."
        )
    # For each rating, quote the horizon whose result is clearest.
    rows = summary.sort(pl.col("ic").abs() / (pl.col("ic_high") - pl.col("ic_low")), "horizon").to_dicts()
    clearest = {Rating(row["rating"]): row for row in rows}
    quoted: list[Rating] = [each for each in (Rating.FAVOURABLE, Rating.UNFAVOURABLE) if each in clearest]
    if not quoted and Rating.INCONCLUSIVE not in clearest:
        return Rating.UNRATED, (
            "No verdict. The days fall in too few separate periods to tell an edge from chance. Give a "
            "longer date range or a shorter horizon."
        )
    found = " ".join(
        f"Over {counted(row['horizon'], 'day')}, its rank correlation with returns (IC) was {row['ic']:+.3f} "
        f"(95% interval: {row['ic_low']:+.3f} to {row['ic_high']:+.3f}), and its top quantile did "
        f"{better_or_worse(row['spread'])} than its bottom one, before costs."
        for row in (clearest[each] for each in quoted or [Rating.INCONCLUSIVE])
    )
    if not quoted:
        return Rating.INCONCLUSIVE, f"Verdict: inconclusive. {found} A random order could give that IC."
    rating, hint = quoted[0] if len(quoted) == 1 else Rating.MIXED, ""
    if rating is not Rating.MIXED and clearest[rating]["ic"] * clearest[rating]["spread"] < 0:
        # Ranks ignore the size of a return, so calm stocks can rank well and still earn less.
        rating, hint = Rating.MIXED, " But the mean returns point the other way, and a portfolio earns those."
    elif rating is Rating.UNFAVOURABLE:
        hint = " The lowest values did best, so try the factor with a minus sign."
    return rating, f"Verdict: {rating}. {found} A random order would rarely give that IC.{hint}"


def _coverage(grid: Grid, used: pl.DataFrame, days: pl.DataFrame, warm_up: int) -> Iterator[str]:
    """Point out the instruments and the years for which the factor has no value."""
    if days.is_empty():
        return
    rows = grid.instruments
    if (unused := rows.filter(pl.col("bars") > warm_up + 1).join(used, ID, "anti")).height:
        yield (
            f"{unused.height:,} of {rows.height:,} instruments were never ranked, for lack of a value, an "
            f"open or enough peers: {caveats.symbols(unused)}."
        )
    [first] = grid.on_or_after(days["date"].head(1))
    if first - warm_up > _LATE * len(grid.days):
        yield (
            f"The factor can be ranked only from {days['date'][0]}, though the bars begin on {grid.days[0]}."
        )
