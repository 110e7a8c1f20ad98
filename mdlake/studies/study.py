"""What followed a scan's past hits."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, timedelta
from enum import StrEnum
from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np
import polars as pl

from mdlake.config import Settings
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.model.text import counted
from mdlake.model.timeframes import Timeframe
from mdlake.research.definitions import definitions
from mdlake.research.missing_values import missing_in_range
from mdlake.research.requirements import check_requirements
from mdlake.research.scan_values import verdicts
from mdlake.store.snapshot import Snapshot
from mdlake.studies.caveats import caveats, limits
from mdlake.studies.population import memberships, with_daily_bars
from mdlake.studies.trades import STATUS, Status

# A study's answer in words: did its picks do better than random picks of the same days?


_ROUNDING = 1e-9
_EXCESS, _LOW, _HIGH = (pl.col(f"excess_universe{end}") for end in ("", "_low", "_high"))


class Rating(StrEnum):
    FAVOURABLE = "favourable"
    UNFAVOURABLE = "unfavourable"
    MIXED = "mixed"  # favourable at one horizon and unfavourable at another
    INCONCLUSIVE = "inconclusive"  # the excess could be chance
    UNRATED = "unrated"  # there is too little to judge


# Of one horizon's row in a summary.
RATING = (
    pl.when(_LOW > _ROUNDING)
    .then(pl.lit(Rating.FAVOURABLE.value))
    .when(_HIGH < -_ROUNDING)
    .then(pl.lit(Rating.UNFAVOURABLE.value))
    .when(_HIGH - _LOW > _ROUNDING)
    .then(pl.lit(Rating.INCONCLUSIVE.value))
    .otherwise(pl.lit(Rating.UNRATED.value))
)


def judge(summary: pl.DataFrame, hits: int, short: bool) -> tuple[Rating, str]:
    """Give the rating and the verdict of a whole study, from the `rating` of each horizon."""
    # The clearest horizon speaks for its side.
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
        cause = "Every hit repeats one from before the start" if hits else "The scan has no hit in this range"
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
            "The picks did exactly as their peers did, as happens when a scan picks all of them at once. "
            "The verdict judges which instruments are picked, not on which days."
        )
    return (
        "The trades fall in too few separate stretches of time to tell an edge from chance. "
        "Study a longer span, a shorter horizon or a looser scan."
    )


# A 95 % interval for the mean of trades that overlap and come in bursts.
#
# Hits of one week share that week's market, so they are not independent. Time is cut into blocks several
# horizons long, and the variance is that of leaving out one block at a time. Trades that run over a block's
# end tie it to the next, which adds their covariance. Student's t allows for how few blocks have weight.


_HORIZONS_TO_A_BLOCK, _SHORTEST_BLOCK = 3, 10
_FEWEST_BLOCKS = 4
_WALKS = 100_000
Z_95 = NormalDist().inv_cdf(0.975)


def interval(
    days: pl.Series, values: pl.Series, horizon: int, z: float = Z_95
) -> tuple[float | None, float | None]:
    """Nulls where the trades fall in too few stretches of time to tell. `z` is the normal quantile."""
    length = math.ceil(max(_HORIZONS_TO_A_BLOCK * horizon, _SHORTEST_BLOCK) * 7 / 5)
    if not values.count():
        return None, None
    block = days.filter(values.is_not_null()).to_physical().to_numpy() // length
    block = block - block.min()
    sizes, totals = np.bincount(block).astype(float), np.bincount(block, values.drop_nulls().to_numpy())
    count = sizes.sum()
    effective = float(count**2 / (sizes**2).sum())
    if effective < _FEWEST_BLOCKS:
        return None, None
    middle = float(totals.sum() / count)
    influence = (totals - sizes * middle) / (count - sizes)
    variance = influence @ influence + 2 * max(influence[1:] @ influence[:-1], 0)
    margin = t_quantile(effective - 1, z) * math.sqrt(variance)
    return middle - margin, middle + margin


@cache
def joint_quantile(horizons: tuple[int, ...]) -> float:
    """Give the `z` at which the intervals of all these rising horizons hold together 95 times in 100.

    Each horizon is another chance of a fluke, though not a separate one, since a longer trade contains the
    shorter. Seeded random walks, looked at after each horizon, measure that.
    """
    if len(horizons) < 2:
        return Z_95
    steps = np.random.default_rng(0).standard_normal((len(horizons), _WALKS))
    walks = (steps * np.sqrt(np.diff(horizons, prepend=0))[:, None]).cumsum(axis=0)
    return float(np.quantile(np.abs(walks / np.sqrt(horizons)[:, None]).max(axis=0), 0.95))


def t_quantile(freedom: float, z: float = Z_95) -> float:
    """Convert a normal quantile to Student's t, by its Cornish-Fisher series.

    At 97.5 % it is within 0.2 % from three degrees of freedom on.
    """
    terms = [
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    ]
    return sum(term / freedom**power for power, term in enumerate(terms))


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
    from mdlake.studies.trades import first_hits, simulate_trades

    horizons, expression = _checked(horizons, cooldown, dates), definitions(settings).scan(scan)
    members = memberships(snapshot, universe)
    instruments = with_daily_bars(snapshot).join(members, ID, "semi", maintain_order="left")
    start, end = dates
    # A run of hits that began before the first day is a repeat on that day too.
    lead = start and max(start, date(100, 1, 1)) - timedelta(days=2 * cooldown + 10)
    notes = check_requirements(snapshot, Timeframe.D1, [expression], None, end)
    found, undecided = verdicts(snapshot, settings, scan, Timeframe.D1, lead, end, universe)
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
