"""What followed a scan's past hits."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, timedelta

import polars as pl

from mdlake.config import Settings
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.definitions import definitions
from mdlake.research.evaluating import verdicts
from mdlake.research.missing import missing_in_range
from mdlake.research.needs import check_needs
from mdlake.research.studies.caveats import caveats
from mdlake.research.studies.limits import limits
from mdlake.research.studies.population import memberships, with_daily_bars
from mdlake.research.studies.status import STATUS, Status
from mdlake.research.studies.uncertainty import Z_95, interval, joint_quantile
from mdlake.research.studies.verdict import RATING, Rating, judge
from mdlake.store.snapshot import Snapshot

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


@dataclass(frozen=True)
class Study:
    """Returns are fractions with dividends, before costs, and a gain is positive on either side."""

    verdict: str  # in words, on the excess over random picks of the same days
    rating: Rating  # the same in one word
    expression: str
    short: bool
    hits: int
    signals: int  # the hits that are left when repeats are collapsed
    summary: pl.DataFrame = field(
        repr=False
    )  # by horizon: statistics, intervals, and a count for each status
    by_year: pl.DataFrame = field(repr=False)  # by the signal's year and horizon
    trades: pl.DataFrame = field(repr=False)  # by signal and horizon; `entry` and `exit` are as traded
    warnings: list[str]  # first what limited the span or the population, then what could bias the figures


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
    from mdlake.research.studies.trades import collapse, follow

    horizons, expression = _checked(horizons, cooldown, dates), definitions(settings).scan(scan)
    members = memberships(snapshot, universe)
    instruments = with_daily_bars(snapshot).join(members, ID, "semi", maintain_order="left")
    start, end = dates
    # A run of hits that began before the first day is a repeat on that day too.
    lead = start and max(start, date(100, 1, 1)) - timedelta(days=2 * cooldown + 10)
    notes = check_needs(snapshot, Timeframe.D1, [expression], None, end)
    found, undecided = verdicts(snapshot, settings, scan, Timeframe.D1, lead, end, universe)
    within = pl.col("date") >= (start or date.min)
    signals = collapse(snapshot, found, instruments, cooldown).filter(within)
    if signals.height * len(horizons) > MOST_TRADES:
        raise UsageError(
            f"{signals.height:,} signals at {len(horizons)} horizons are over the limit of {MOST_TRADES:,} "
            "trades. Use fewer horizons, a --cooldown or a later --start."
        )
    trades = pl.DataFrame(schema=_TRADES)
    if signals.height:
        trades = _sided(follow(snapshot, instruments, members, signals, horizons), instruments, short)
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


def _sided(trades: pl.DataFrame, instruments: pl.DataFrame, short: bool) -> pl.DataFrame:
    trades = trades.with_columns(
        excess_benchmark=pl.col("return") - pl.col("benchmark"),
        excess_universe=pl.col("return") - pl.col("universe"),
    )
    if short:  # from zero, since negating would give -0.0
        trades = trades.with_columns(
            (0 - pl.col(*_MEANS)).name.keep(), best=0 - pl.col("worst"), worst=0 - pl.col("best")
        )
    named = trades.join(instruments.select(ID, "symbol", place=pl.col("symbol").rank("ordinal")), ID)
    return named.sort("signal", "place", "horizon").select(*_TRADES)


def _statistics() -> list[pl.Expr]:
    outcome = pl.col("return")
    return [
        outcome.count().alias("trades"),
        outcome.mean().alias("mean"),
        outcome.median().alias("median"),
        (outcome > 0).mean().alias("hit_rate"),
        pl.col("best", "worst", "excess_benchmark", "excess_universe").mean(),
    ]


def summarise(trades: pl.DataFrame) -> pl.DataFrame:
    """Give each horizon's statistics, intervals and rating."""
    counts = [(pl.col("status") == each.value).sum().alias(each.name.lower()) for each in Status]
    summary = trades.group_by("horizon").agg(*_statistics(), *counts).sort("horizon")
    parts = trades.select("horizon", "signal", *_MEANS).partition_by("horizon", as_dict=True)
    for column, name in _MEANS.items():
        # The verdict rests on whichever horizon is clear of zero, so its intervals must hold all at once.
        z = joint_quantile(tuple(summary["horizon"])) if column == "excess_universe" else Z_95
        bounds = [interval(parts[h,]["signal"], parts[h,][column], h, z) for h in summary["horizon"]]
        ends = pl.DataFrame(bounds, dict.fromkeys([f"{name}_low", f"{name}_high"], pl.Float64), orient="row")
        summary = summary.hstack(ends)
    return summary.with_columns(rating=RATING)
