"""Study what happened after a scan's past hits.

`run_study` takes these steps:

1. Find every hit, and drop those that repeat a recent one (`Signals`).
2. Simulate a trade for each signal and horizon (`Simulator`).
3. If there are parameters, do that for each combination, and keep the best (`choose`).
4. Compute each horizon's statistics and confidence intervals (`summarise`).
5. Say whether the picks did better than random picks of the same days (`judge`).
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any, NamedTuple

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
from mdlake.store.snapshot import Snapshot
from mdlake.studies.caveats import limits, of_study, qualified
from mdlake.studies.intervals import Z_95, Estimate, estimate, interval, joint_quantile
from mdlake.studies.objections import Edge, by_costs
from mdlake.studies.parameters import Combination, Params, Trial, choose, combinations, describe
from mdlake.studies.population import memberships, with_daily_bars
from mdlake.studies.price_grid import Grid
from mdlake.studies.rules import (
    REASONS,
    CompiledRules,
    ExitReader,
    Rules,
    check_dates,
    passes,
    trade_statistics,
)
from mdlake.studies.trades import STATUS, Signals, Simulator, Status
from mdlake.studies.verdicts import ROUNDING, Rating, better_or_worse, with_ratings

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
    "reason": REASONS,
    "sessions": pl.Int32(),
    "no_open": pl.Boolean(),
    ID: pl.Int32(),
}


@dataclass(frozen=True)
class Study(Drawable):
    """A study's results. Returns are fractions, with dividends and after `cost_bps`. Any gain is positive."""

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
    cost_bps: float
    rules: dict[str, str]  # the expressions of the entry, and of any exit, stop and target
    exits: pl.DataFrame = field(repr=False)  # by horizon and reason: the trades' number, mean and sessions
    params: Combination  # the best combination, to which all the above belongs; empty without parameters
    grid: pl.DataFrame = field(repr=False)  # by combination and horizon
    walk_forward: pl.DataFrame = field(repr=False)  # by period: the best until then, and its excess


class _Run(NamedTuple):
    """One combination's signals and trades."""

    rules: CompiledRules
    reader: Signals
    hits: int
    signals: pl.DataFrame
    trades: pl.DataFrame


def run_study(
    snapshot: Snapshot,
    settings: Settings,
    rules: Rules,
    horizons: Iterable[int],
    cooldown: int,
    dates: tuple[date | None, date | None],
    universe: str | None,
    params: Params,
) -> Study:
    horizons, known = checked_horizons(horizons), definitions(settings)
    if not isinstance(cooldown, int) or not 0 <= cooldown <= LONGEST_HORIZON:
        raise UsageError(f"The cooldown is a whole number of bars from 0 to {LONGEST_HORIZON:,}.")
    check_dates(dates)
    tried = combinations(params, rules.texts.values(), known)
    compiled = [rules.compile(known, each) for each in tried]
    members = memberships(snapshot, universe)
    instruments = with_daily_bars(snapshot).join(members, ID, "semi", maintain_order="left")
    start, end = dates
    notes = check_requirements(snapshot, Timeframe.D1, compiled[0].expressions, None, end)
    # Start early, since a hit on the first day may repeat one from just before it.
    lead = start and max(start, date(100, 1, 1)) - timedelta(days=2 * cooldown + 10)
    grid = Grid(snapshot, instruments, members, universe, (lead, None), extremes=True)
    simulator = Simulator(grid, horizons)

    trials, rows = [], []
    best: tuple[float, _Run] | None = None
    for combination, found in zip(tried, _runs(simulator, rules, compiled, cooldown, dates), strict=True):
        own = _trials(grid, combination, found.trades, horizons) if params else []
        clarity = max(map(_clarity, own), default=0)
        best = (clarity, found) if best is None or clarity > best[0] else best
        trials += own
        rows += [_grid_row(trial, found.trades) for trial in own]
    assert best
    run = best[1]
    choice = choose(trials, _clarity, horizons[-1]) if trials else None

    trades = simulator.describe(run.trades, rules).select(*_TRADES)
    z = choice.z if choice else Z_95
    summary = summarise(trades, z)
    rating, verdict = judge(summary, run.hits, rules.short)
    if rating is Rating.FAVOURABLE:
        rating, objection = _challenge(grid, run.trades, summary, rules, z)
        verdict = f"{verdict.replace(Rating.FAVOURABLE, rating)} {objection}".rstrip()
    chosen, table, walked = {}, pl.DataFrame(), pl.DataFrame()
    if choice:
        chosen, walked = tried[choice.best // len(horizons)], choice.walk_forward
        table = _grid(rows, trials, choice.z).with_columns(best=pl.int_range(pl.len()) == choice.best)
        if len(tried) > 1 and rating is not Rating.UNRATED:
            judged, later = choice.judged(rating)
            verdict = verdict.replace(f"Verdict: {rating}.", f"Verdict: {judged}.")
            verdict += (
                f" This is the best of {len(tried)} combinations, {describe(chosen)}, and the interval "
                f"allows for that. {later}"
            )
            rating = judged

    entry, undecided = run.rules.entry, run.reader.undecided.filter(pl.col("date") >= (start or date.min))
    warnings = [
        *notes,
        *missing_in_range(snapshot, settings, entry.text, Timeframe.D1, undecided, dates, universe),
        *limits(snapshot, instruments, members, run.rules.warm_up, dates, universe),
        *run.reader.warnings(grid, run.signals),
        *of_study(grid, trades, instruments, members),
    ]
    by_year = trades.group_by(pl.col("signal").dt.year().alias("year"), "horizon").agg(_statistics())
    exits = (
        trades.drop_nulls("reason")
        .group_by("horizon", "reason")
        .agg(trades=pl.len(), mean=pl.mean("return"), sessions=pl.mean("sessions"))
    )
    return Study(
        qualified(verdict, rating, warnings),
        rating,
        entry.text,
        rules.short,
        run.hits,
        run.signals.height,
        summary,
        by_year.sort("year", "horizon"),
        trades.drop(ID, "no_open"),
        warnings,
        rules.cost_bps,
        run.rules.texts,
        exits.sort("horizon", "reason"),
        chosen,
        table,
        walked,
    )


def checked_horizons(horizons: Iterable[int]) -> list[int]:
    chosen = set(horizons)
    whole = all(isinstance(each, int) and 1 <= each <= LONGEST_HORIZON for each in chosen)
    if not whole or not 1 <= len(chosen) <= MOST_HORIZONS:
        raise UsageError(
            f"Give 1 to {MOST_HORIZONS} horizons, each a whole number of bars from 1 to {LONGEST_HORIZON:,}."
        )
    return sorted(chosen)


def _runs(
    simulator: Simulator,
    rules: Rules,
    compiled: Sequence[CompiledRules],
    cooldown: int,
    dates: tuple[date | None, date | None],
) -> Iterator[_Run]:
    """Make the trades of each combination."""
    grid, width = simulator.grid, len(simulator.horizons)
    [first] = grid.on_or_after(pl.Series([dates[0] or date.min]))
    [last] = grid.on_or_before(pl.Series([dates[1] or date.max]))
    for part in passes(compiled):
        group = compiled[part]
        readers = {each.signal_nodes: Signals(each, last) for each in group}
        exits = {node: ExitReader(grid, node) for node in {each.exit_node for each in group}}
        grid.read([*readers.values(), *exits.values()])
        for each in group:
            reader = readers[each.signal_nodes]
            hits = reader.collect(grid.prices, cooldown).filter(pl.col("day") >= first)
            if (signals := hits.filter("fresh")).height * width > MOST_TRADES:
                raise UsageError(
                    f"{signals.height:,} signals at {width} horizons are over the limit of {MOST_TRADES:,} "
                    "trades. Use fewer horizons, a --cooldown or a later --start."
                )
            trades = simulator.simulate(signals, rules, exits[each.exit_node].exits(rules.side))
            yield _Run(each, reader, hits.height, signals, trades)


def _trials(grid: Grid, combination: Combination, trades: pl.DataFrame, horizons: list[int]) -> list[Trial]:
    """Total one combination's excess by signal day, for each horizon."""
    totals = trades.drop_nulls("excess_universe").group_by("horizon", "day")
    days = totals.agg(excess=_EXCESS.sum(), count=pl.len(), exit_day=pl.max("exit_day")).sort("day")
    days = days.with_columns(date=grid.days.gather(days["day"]), known=grid.days.gather(days["exit_day"]))
    return [Trial(combination | {"horizon": each}, days.filter(horizon=each)) for each in horizons]


def _estimate(trial: Trial) -> Estimate:
    days = trial.days
    return estimate(days["date"], days["excess"], int(trial.labels["horizon"]), days["count"])


def _clarity(trial: Trial) -> float:
    return _estimate(trial).clarity


def _grid_row(trial: Trial, trades: pl.DataFrame) -> pl.DataFrame:
    outcome, own = pl.col("return"), trades.filter(horizon=trial.labels["horizon"])
    figures = own.select(outcome.count().alias("trades"), *trade_statistics(outcome))
    return pl.DataFrame([trial.labels]).hstack(figures)


def _grid(rows: list[pl.DataFrame], trials: list[Trial], z: float) -> pl.DataFrame:
    estimates = [(each.mean, *each.interval(z)) for each in map(_estimate, trials)]
    names = dict.fromkeys(["excess", "excess_low", "excess_high"], pl.Float64)
    return pl.concat(rows).hstack(pl.DataFrame(estimates, names, orient="row"))


def summarise(trades: pl.DataFrame, least_z: float = Z_95) -> pl.DataFrame:
    """Compute each horizon's statistics, intervals and rating. `least_z` allows for a grid's other tries."""
    counts = [(pl.col("status") == each.value).sum().alias(each.name.lower()) for each in Status]
    summary = trades.group_by("horizon").agg(*_statistics(), *counts).sort("horizon")
    parts = trades.select("horizon", "signal", *_MEANS).partition_by("horizon", as_dict=True)
    for column, name in _MEANS.items():
        # The verdict may use any horizon, so these intervals must all hold at once.
        z = max(joint_quantile(tuple(summary["horizon"])), least_z) if column == "excess_universe" else Z_95
        bounds = [interval(parts[h,]["signal"], parts[h,][column], h, z) for h in summary["horizon"]]
        ends = pl.DataFrame(bounds, dict.fromkeys([f"{name}_low", f"{name}_high"], pl.Float64), orient="row")
        summary = summary.hstack(ends)
    return with_ratings(summary, "excess_universe")


def _statistics() -> list[pl.Expr]:
    outcome = pl.col("return")
    return [
        outcome.count().alias("trades"),
        outcome.mean().alias("mean"),
        outcome.median().alias("median"),
        *trade_statistics(outcome),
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


def _challenge(
    grid: Grid, trades: pl.DataFrame, summary: pl.DataFrame, rules: Rules, least_z: float
) -> tuple[Rating, str]:
    """Let a favourable rating stand if, at some horizon, it pays its costs and holds for open trades too."""
    z, found = max(joint_quantile(tuple(summary["horizon"])), least_z), []
    rows = trades.select(
        "horizon",
        "excess_so_far",
        date=grid.days.gather(trades["day"]),
        excess=_EXCESS,
        peers=rules.side * pl.col("peers"),
    )
    favourable = summary.filter(rating=Rating.FAVOURABLE.value).sort(-_EXCESS / (_HIGH - _LOW))
    for horizon, excess in favourable["horizon", "excess_universe"].rows():
        edge = Edge(rows.filter(horizon=horizon), horizon, z)
        if objection := edge.by_open_trades(edge.rows["excess_so_far"]):
            found.append((Rating.INCONCLUSIVE, objection))
        elif objection := by_costs(2 * rules.cost, excess, "a trade"):
            found.append((Rating.MIXED, objection))
        else:  # a pick is among its own peers, which overstates its beta if they are few, so this only warns
            found.append((Rating.FAVOURABLE, edge.by_beta()))
    return min(found, key=lambda each: (each[0] is not Rating.FAVOURABLE, bool(each[1])))


def _comparison(row: dict[str, Any], short: bool) -> str:
    excess, low, high = (row[f"excess_universe{end}"] for end in ("", "_low", "_high"))
    return (
        f"{'Sold short' if short else 'Held'} for {counted(row['horizon'], 'day')}, the picks did "
        f"{better_or_worse(excess)} than random picks of the same days, "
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
    if summary.select((_EXCESS.abs() <= ROUNDING).all()).item():
        return (
            "The picks did exactly as well as their peers, which happens when a scan picks all of them at "
            "once. The verdict judges the choice of instruments, not the choice of days."
        )
    return (
        "The trades fall in too few separate periods to tell an edge from chance. Study a longer date "
        "range, a shorter horizon or a looser scan."
    )
