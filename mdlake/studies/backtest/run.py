"""Backtest a portfolio.

`run_backtest` takes these steps:

1. Read the prices, each day's best signals and the exits, in one pass over the bars (`Grid`, `Picks`).
2. Simulate the portfolio, and random ones that trade when it does (`Backtester`).
3. If there are parameters, do that for each combination, and keep the best (`choose`).
4. Say whether it did better than the random portfolios (`judge`), and what could bias that.
"""

import math
from collections.abc import Iterator, Sequence
from datetime import date

import numpy as np
import polars as pl

from mdlake.config import Settings
from mdlake.model.enums import AssetClass
from mdlake.model.markets import LONGEST_CLOSURE
from mdlake.model.schemas import ID
from mdlake.model.text import name_some
from mdlake.model.timeframes import Timeframe
from mdlake.research.definitions import definitions
from mdlake.research.engine.exchange_rates import main_currency, stored_rates
from mdlake.research.missing_values import missing_in_range
from mdlake.research.requirements import check_requirements
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.studies import caveats
from mdlake.studies.backtest import performance
from mdlake.studies.backtest.caveats import portfolio_caveats
from mdlake.studies.backtest.portfolio import VARIABLE, Picks, Portfolio, Schedule
from mdlake.studies.backtest.result import Backtest
from mdlake.studies.backtest.trial import Backtester, Simulated
from mdlake.studies.backtest.verdict import judge
from mdlake.studies.intervals import Z_95, Estimate
from mdlake.studies.parameters import Params, Trial, choose, combinations
from mdlake.studies.population import memberships, with_daily_bars
from mdlake.studies.price_grid import Grid, Numbers
from mdlake.studies.rules import CompiledRules, ExitReader, Rules, check_dates, passes


def run_backtest(
    snapshot: Snapshot,
    settings: Settings,
    rules: Rules,
    portfolio: Portfolio,
    dates: tuple[date | None, date | None],
    universe: str | None,
    params: Params,
) -> Backtest:
    check_dates(dates)
    known = definitions(settings)
    tried = combinations(params, rules.texts.values(), known, VARIABLE)
    variants = [(rules.compile(known, each), portfolio.varied(each)) for each in tried]
    members = _tradable(snapshot, universe)
    instruments = with_daily_bars(snapshot).join(members, ID, "semi", maintain_order="left")
    notes = check_requirements(snapshot, Timeframe.D1, variants[0][0].expressions, None, dates[1])
    extremes = rules.stop is not None or rules.target is not None
    grid = Grid(snapshot, instruments, members, universe, dates, extremes=extremes, volumes=True)
    grid.check_filled("backtest")
    schedule = Schedule(grid, portfolio.rebalance)

    trials, rows, estimates = [], [], []
    best: tuple[float, Simulated] | None = None
    for combination, found in zip(tried, _simulations(grid, schedule, rules, variants), strict=True):
        trials.append(Trial(combination, found.days))
        rows.append(found.summary())
        estimates.append(found.excess)
        if best is None or _sharpe(trials[-1]) > best[0]:
            best = _sharpe(trials[-1]), found
    assert best
    run = best[1]
    choice = choose(trials, _sharpe, horizon=0, scale=run.sessions_a_year) if params else None
    chosen, z = (choice.best, choice.z) if choice else (0, Z_95)
    table = _with_excess(pl.concat(rows), estimates, z)
    marked = table.with_columns(best=pl.int_range(pl.len()) == chosen)
    rating, verdict = judge(run, choice, tried)

    records = run.records
    trades, fills, (symbol, benchmark) = records.trades(), records.fills(), _benchmark(run)
    curves = pl.DataFrame({"date": run.dates, "return": run.equity, "benchmark": benchmark}, nan_to_null=True)
    equity = curves.rename({"return": "equity"}).with_columns(
        drawdown=performance.drawdown(run.equity), exposure=run.exposure
    )
    low, median, high = np.quantile(run.random, [0, 0.5, 1], axis=0)
    # Compounding the mean return makes a year's figure that of the average random portfolio.
    curves = curves.with_columns(random=(1 + performance.daily_returns(run.random).mean(axis=0)).cumprod())

    held = trades.with_columns(pl.col("exit_date").fill_null(run.dates[-1]))
    undecided = run.picks.undecided
    warnings = [
        *notes,
        *missing_in_range(snapshot, settings, run.rules.entry.text, Timeframe.D1, undecided, dates, universe),
        *caveats.limits(snapshot, instruments, members, run.rules.warm_up, dates, universe),
        *run.picks.warnings(grid, run.signals),
        *_shared_start(run, schedule),
        *_early_end(grid, schedule),
        *caveats.of_trades(grid, held.with_columns(large_move=grid.large_moves(held)), instruments, members),
        *caveats.doubts(snapshot, trades[ID], "traded"),
        *portfolio_caveats(run, fills),
        *_without_benchmark(symbol, equity),
    ]
    return Backtest(
        verdict=caveats.qualified(verdict, rating, warnings),
        rating=rating,
        warnings=warnings,
        description=run.portfolio.describe(rules, run.rules),
        rules=run.rules.texts,
        params=tried[chosen],
        currency=run.conversion.currency,
        exchange_rates=run.conversion.pairs,
        benchmark=symbol,
        next_decision=grid.days[schedule.next_day],
        summary=table[chosen].with_columns(rating=pl.lit(rating.value)),
        comparison=_comparison(run, benchmark),
        equity=equity,
        random=pl.DataFrame({"date": run.dates, "low": low, "median": median, "high": high}),
        by_year=performance.by_period(curves, "year"),
        by_month=performance.by_period(curves, "year", "month"),
        drawdowns=performance.drawdowns(equity),
        trades=trades.drop(ID),
        fills=fills,
        holdings=records.holdings(),
        positions=records.positions(),
        orders=records.orders(),
        grid=pl.DataFrame(tried).hstack(marked) if choice else pl.DataFrame(),
        walk_forward=choice.walk_forward if choice else pl.DataFrame(),
    )


def _tradable(snapshot: Snapshot, universe: str | None) -> pl.DataFrame:
    """List the memberships. Indices cannot be bought, so they count only in a universe or if they are all."""
    members, catalog = memberships(snapshot, universe), snapshot.read(tables.INSTRUMENTS)
    others = members.join(catalog.filter(asset_class=AssetClass.MACRO.value), ID, "anti")
    return members if universe or others.is_empty() else others


def _simulations(
    grid: Grid, schedule: Schedule, rules: Rules, variants: Sequence[tuple[CompiledRules, Portfolio]]
) -> Iterator[Simulated]:
    """Simulate each combination. Those that have the same signals or the same exit share them.

    All begin when the slowest has warmed up, or the best might only be the one that missed a bad year.
    """
    backtester = Backtester(grid, rules, schedule)
    count = min(max(each.candidates for _, each in variants), grid.instruments.height)
    compiled = [each for each, _ in variants]
    slowest, first_day = backtester.slowest(compiled), None
    for part in passes(compiled):
        group = variants[part]
        entries = {each.signal_nodes: each for each, _ in group}
        if first_day is None:
            entries[slowest.signal_nodes] = slowest
        picks = {nodes: Picks(each, schedule, count) for nodes, each in entries.items()}
        exits = {node: ExitReader(grid, node) for node in {each.exit_node for each, _ in group}}
        grid.read([*picks.values(), *exits.values()])
        if first_day is None:
            first_day = backtester.first_day(picks[slowest.signal_nodes])
        for each, portfolio in group:
            closing = exits[each.exit_node].exits(rules.side)
            yield backtester.simulate(each, portfolio, picks[each.signal_nodes], closing, first_day)


def _sharpe(trial: Trial) -> float:
    ratio = performance.sharpe_ratio(trial.days["return"].to_numpy(), 1)
    return -math.inf if ratio is None else ratio


def _with_excess(table: pl.DataFrame, estimates: Sequence[Estimate], z: float) -> pl.DataFrame:
    names = dict.fromkeys(["excess", "excess_low", "excess_high"], pl.Float64)
    return table.hstack(
        pl.DataFrame([(each.mean, *each.interval(z)) for each in estimates], names, orient="row")
    )


def _comparison(run: Simulated, benchmark: Numbers) -> pl.DataFrame:
    random = pl.DataFrame([run.figures(each) for each in run.random], performance.FIGURES).median()
    own = pl.DataFrame([run.figures(run.equity), run.figures(benchmark)], performance.FIGURES)
    return pl.DataFrame({"portfolio": ["strategy", "benchmark", "random"]}).hstack(pl.concat([own, random]))


def _benchmark(run: Simulated) -> tuple[str | None, Numbers]:
    """Put the same cash in the benchmark that most of the picks have. It is NaN where the lake lacks it."""
    grid, missing = run.records.grid, np.full(len(run.dates), np.nan)
    picked = grid.instruments[run.signals["row"]] if run.signals.height else grid.instruments
    if (symbol := picked["benchmark"].drop_nulls().mode().sort().first()) is None:
        return None, missing
    listed = grid.snapshot.read(tables.INSTRUMENTS).filter(symbol=symbol)
    bars = grid.snapshot.read(tables.bars(Timeframe.D1), listed[ID], columns=[ID, "date", "close", "forward"])
    if bars.is_empty():
        return str(symbol), missing
    found = run.dates.to_frame().join_asof(bars, on="date", tolerance=LONGEST_CLOSURE)
    values = found["close"] * found["forward"]
    own, wanted = (
        main_currency(listed["currency"].item() or run.conversion.currency)[0],
        run.conversion.currency,
    )
    if own != wanted:
        values *= stored_rates(grid.snapshot, wanted, run.dates) / stored_rates(grid.snapshot, own, run.dates)
    return str(symbol), values.to_numpy() / values.to_numpy()[0] * run.equity[0]


def _without_benchmark(symbol: str | None, equity: pl.DataFrame) -> Iterator[str]:
    if symbol and (days := equity.filter(pl.col("benchmark").is_null())["date"]).len():
        yield f"The benchmark is missing from {days[0]} to {days[-1]}. Load the daily bars of {symbol}."


def _early_end(grid: Grid, schedule: Schedule) -> Iterator[str]:
    if schedule.lagging:
        yield (
            f"The bars of {name_some(schedule.lagging)} end before the others', so the backtest stops on "
            f"{grid.days[schedule.last_day]} and its orders are out of date. Run `mdlake refresh`, or leave "
            "that market out with a --universe."
        )


def _shared_start(run: Simulated, schedule: Schedule) -> Iterator[str]:
    if run.picks.counts[schedule.days < run.records.plan.first_day].any():
        yield (
            f"Every combination begins on {run.dates[0]}, when the slowest has warmed up, so that they are "
            f"compared on the same days. To get these figures from the best one alone, add `--start "
            f"{run.dates[0]}`."
        )
