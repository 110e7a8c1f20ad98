"""Study what happened after a scan's past hits.

`run_study` takes these steps:

1. Find every hit (`all_hits`), and drop those that repeat a recent one (`first_hits`).
2. Simulate a trade for each signal and horizon (`simulate_trades`).
3. Compute each horizon's statistics and confidence intervals (`summarise`).
4. Say whether the picks did better than random picks of the same days (`judge`).
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, timedelta
from enum import StrEnum
from typing import Any

import polars as pl

from mdlake.config import Settings
from mdlake.model.drawable import Drawable
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.model.text import counted
from mdlake.model.timeframes import Timeframe
from mdlake.research.definitions import definitions
from mdlake.research.missing_values import missing_in_range
from mdlake.research.requirements import check_requirements
from mdlake.research.scans import all_hits
from mdlake.store.snapshot import Snapshot
from mdlake.studies.caveats import caveats, limits
from mdlake.studies.intervals import Z_95, interval, joint_quantile
from mdlake.studies.population import memberships, with_daily_bars
from mdlake.studies.trades import STATUS, Status, first_hits, simulate_trades

_ROUNDING = 1e-9
_EXCESS, _LOW, _HIGH = (pl.col(f"excess_universe{end}") for end in ("", "_low", "_high"))
LONGEST_HORIZON, MOST_HORIZONS, MOST_TRADES = 1_000, 12, 10_000_000
_MEANS = {"return": "mean", "excess_benchmark": "excess_benchmark", "excess_universe": "excess_universe"}
_TRADES = {
    "symbol": pl.String(),
    "signal": pl.Date(),
    "horizon": pl.Int32(),
    "status": STATUS,
    "entry_date": pl.Date(),
    "entry": pl.Float64(),
    "exit_date": pl.Date(),
    **dict.fromkeys(["exit", "return", "best", "worst", "excess_benchmark", "excess_universe"], pl.Float64()),
    "large_move": pl.Boolean(),
    "no_open": pl.Boolean(),
    ID: pl.Int32(),
}


class Rating(StrEnum):
    FAVOURABLE = "favourable"
    UNFAVOURABLE = "unfavourable"
    MIXED = "mixed"  # favourable at one horizon and unfavourable at another
    INCONCLUSIVE = "inconclusive"  # the excess could be chance
    UNRATED = "unrated"  # there is too little to judge


# The rating of one horizon's row in the summary.
RATING = (
    pl.when(_LOW > _ROUNDING)
    .then(pl.lit(Rating.FAVOURABLE.value))
    .when(_HIGH < -_ROUNDING)
    .then(pl.lit(Rating.UNFAVOURABLE.value))
    .when(_HIGH - _LOW > _ROUNDING)
    .then(pl.lit(Rating.INCONCLUSIVE.value))
    .otherwise(pl.lit(Rating.UNRATED.value))
)


@dataclass(frozen=True)
class Study(Drawable):
    """A study's results. Returns are fractions, with dividends and before costs. Any gain is positive."""

    verdict: str  # says whether the picks did better than random picks of the same days
    rating: Rating  # the same in one word
    expression: str
    short: bool
    hits: int
    signals: int  # the hits that are left once repeats are dropped
    summary: pl.DataFrame = field(repr=False)  # by horizon: statistics, intervals and counts by status
    by_year: pl.DataFrame = field(repr=False)  # by the signal's year and horizon
    trades: pl.DataFrame = field(repr=False)  # by signal and horizon; `entry` and `exit` are as traded
    warnings: list[str]  # first what limited the coverage, then what could bias the figures


def run_study(
    snapshot: Snapshot,
    settings: Settings,
    scan: str,
    horizons: Iterable[int],
    short: bool,
    cooldown: int,
    dates: tuple[date | None, date | None],
    universe: str | None,
) -> Study:
    horizons, expression = _checked(horizons, cooldown, dates), definitions(settings).scan(scan)
    members = memberships(snapshot, universe)
    instruments = with_daily_bars(snapshot).join(members, ID, "semi", maintain_order="left")
    start, end = dates
    # Start early, since a hit on the first day may repeat one from just before it.
    lead = start and max(start, date(100, 1, 1)) - timedelta(days=2 * cooldown + 10)
    notes = check_requirements(snapshot, Timeframe.D1, [expression], None, end)
    found, undecided = all_hits(snapshot, settings, scan, Timeframe.D1, lead, end, universe)
    within = pl.col("date") >= (start or date.min)
    signals = first_hits(snapshot, found, instruments, cooldown).filter(within)
    if signals.height * len(horizons) > MOST_TRADES:
        raise UsageError(
            f"{signals.height:,} signals at {len(horizons)} horizons are over the limit of {MOST_TRADES:,} "
            "trades. Use fewer horizons, a --cooldown or a later --start."
        )
    trades = pl.DataFrame(schema=_TRADES)
    if signals.height:
        trades = _with_excess_returns(
            simulate_trades(snapshot, instruments, members, signals, horizons), instruments, short
        )
    by_year = trades.group_by(pl.col("signal").dt.year().alias("year"), "horizon").agg(_statistics())
    hits, summary = found.filter(within).height, summarise(trades)
    rating, verdict = judge(summary, hits, short)
    warnings = [
        *notes,
        *missing_in_range(snapshot, settings, scan, Timeframe.D1, undecided.filter(within), dates, universe),
        *limits(snapshot, instruments, members, expression.term.node.warmup, start, universe),
        *caveats(snapshot, trades, instruments, members, universe),
    ]
    return Study(
        verdict,
        rating,
        expression.text,
        short,
        hits,
        signals.height,
        summary,
        by_year.sort("year", "horizon"),
        trades.drop(ID, "no_open"),
        warnings,
    )


def _checked(horizons: Iterable[int], cooldown: int, dates: tuple[date | None, date | None]) -> list[int]:
    chosen = set(horizons)
    whole = all(isinstance(each, int) and 1 <= each <= LONGEST_HORIZON for each in chosen)
    if not whole or not 1 <= len(chosen) <= MOST_HORIZONS:
        raise UsageError(
            f"Give 1 to {MOST_HORIZONS} horizons, each a whole number of bars from 1 to {LONGEST_HORIZON:,}."
        )
    if not isinstance(cooldown, int) or not 0 <= cooldown <= LONGEST_HORIZON:
        raise UsageError(f"The cooldown is a whole number of bars from 0 to {LONGEST_HORIZON:,}.")
    if dates[0] and dates[1] and dates[0] > dates[1]:
        raise UsageError(f"The start, {dates[0]}, is after the end, {dates[1]}. Swap them.")
    return sorted(chosen)


def _with_excess_returns(trades: pl.DataFrame, instruments: pl.DataFrame, short: bool) -> pl.DataFrame:
    """Add the excess returns and the symbols, and reverse the signs for a short study."""
    trades = trades.with_columns(
        excess_benchmark=pl.col("return") - pl.col("benchmark"),
        excess_universe=pl.col("return") - pl.col("universe"),
    )
    if short:  # subtract from zero, since negating would give -0.0
        trades = trades.with_columns(
            (0 - pl.col(*_MEANS)).name.keep(), best=0 - pl.col("worst"), worst=0 - pl.col("best")
        )
    named = trades.join(instruments.select(ID, "symbol", place=pl.col("symbol").rank("ordinal")), ID)
    return named.sort("signal", "place", "horizon").select(*_TRADES)


def summarise(trades: pl.DataFrame) -> pl.DataFrame:
    """Compute each horizon's statistics, intervals and rating."""
    counts = [(pl.col("status") == each.value).sum().alias(each.name.lower()) for each in Status]
    summary = trades.group_by("horizon").agg(*_statistics(), *counts).sort("horizon")
    parts = trades.select("horizon", "signal", *_MEANS).partition_by("horizon", as_dict=True)
    for column, name in _MEANS.items():
        # The verdict may use any horizon, so these intervals must all hold at once.
        z = joint_quantile(tuple(summary["horizon"])) if column == "excess_universe" else Z_95
        bounds = [interval(parts[h,]["signal"], parts[h,][column], h, z) for h in summary["horizon"]]
        ends = pl.DataFrame(bounds, dict.fromkeys([f"{name}_low", f"{name}_high"], pl.Float64), orient="row")
        summary = summary.hstack(ends)
    return summary.with_columns(rating=RATING)


def _statistics() -> list[pl.Expr]:
    outcome = pl.col("return")
    return [
        outcome.count().alias("trades"),
        outcome.mean().alias("mean"),
        outcome.median().alias("median"),
        (outcome > 0).mean().alias("hit_rate"),
        pl.col("best", "worst", "excess_benchmark", "excess_universe").mean(),
    ]


def judge(summary: pl.DataFrame, hits: int, short: bool) -> tuple[Rating, str]:
    """Return the whole study's rating and verdict, from the `rating` of each horizon."""
    # For each rating, quote the horizon whose result is clearest.
    rows = summary.sort(_EXCESS.abs() / (_HIGH - _LOW), "horizon").to_dicts()
    clearest = {Rating(row["rating"]): row for row in rows}
    clear = [each for each in (Rating.FAVOURABLE, Rating.UNFAVOURABLE) if each in clearest]
    if clear:
        rating = clear[0] if len(clear) == 1 else Rating.MIXED
        found = " ".join(_comparison(clearest[each], short) for each in clear)
        return rating, f"Verdict: {rating}. {found} Chance alone would rarely give that."
    if Rating.INCONCLUSIVE in clearest:
        rated = summary.filter(rating=Rating.INCONCLUSIVE.value)
        others = ", and so could the result at every other horizon" * (rated.height > 1)
        found = _comparison(rated.row(-1, named=True), short)
        return Rating.INCONCLUSIVE, f"Verdict: inconclusive. {found} That could be chance{others}."
    return Rating.UNRATED, f"No verdict. {_why_unrated(summary, hits)}"


def _comparison(row: dict[str, Any], short: bool) -> str:
    excess, low, high = (row[f"excess_universe{end}"] for end in ("", "_low", "_high"))
    return (
        f"{'Sold short' if short else 'Held'} for {counted(row['horizon'], 'day')}, the picks did "
        f"{abs(excess):.2%} {'better' if excess >= 0 else 'worse'} than random picks of the same days, "
        f"before costs (95% interval: {low:+.2%} to {high:+.2%})."
    )


def _why_unrated(summary: pl.DataFrame, hits: int) -> str:
    if summary.is_empty():
        cause = (
            "Every hit repeats one from before the start date"
            if hits
            else "The scan has no hit in this range"
        )
        return f"{cause}, so there is nothing to study."
    if not summary["trades"].sum():
        return "No trade has both an entry and an exit yet."
    if not summary["excess_universe"].count():
        return (
            "The picks have no peers to be compared with, and their returns include the market's own move. "
            "Load other instruments of the same market, or choose a larger universe."
        )
    if summary.select((_EXCESS.abs() <= _ROUNDING).all()).item():
        return (
            "The picks did exactly as well as their peers, which happens when a scan picks all of them at "
            "once. The verdict judges the choice of instruments, not the choice of days."
        )
    return (
        "The trades fall in too few separate periods to tell an edge from chance. Study a longer date "
        "range, a shorter horizon or a looser scan."
    )
