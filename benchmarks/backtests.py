"""Backtests and a factor beside vectorbt and Alphalens, with their answers compared; then grids and memory.

`python -m benchmarks.backtests real` makes the same comparison on the 505 real stocks, and with `record`
after it, saves the peers' answers for the tests. `python -m benchmarks.backtests chance` counts how often the
best of 100 combinations is rated favourable on markets that have no edge.
"""

import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import polars as pl

from benchmarks.market import LAST_STORED, cached, large_lake, market, night_of
from benchmarks.peers.__main__ import outcome
from benchmarks.peers.environments import python_of
from benchmarks.peers.strategies import BARS, MOMENTUM, MONTHLY, RSI_2
from benchmarks.timing import in_fresh_process, peak_gigabytes, report, seconds
from mdlake import Backtest, DoubtWarning, Factor, Lake
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables

ROOT = Path(__file__).resolve().parents[1]
REAL_STOCKS = ROOT.parent / "shared" / "data" / "universe" / "sp500_2013_2018"
RECORDED = ROOT / "tests" / "studies" / "peers_answers.parquet"
INSTRUMENTS, CHANCE_MARKETS, TOLERANCE = 2_000, 200, 1e-6
NOTES = """\
mdlake's times include adjusting the prices, the verdict with its 20 random portfolios, the warnings and every
table. The peers read prices that are already adjusted, and give only the figures that are compared.
"""
# Each job's title, its peer, the least ratio of their time to ours, and our call.
JOBS: dict[str, tuple[str, str, float, Callable[[Lake], Backtest | Factor]]] = {
    "monthly": ("Top 20 by momentum, monthly", "vectorbt", 15, lambda lake: lake.backtest(**MONTHLY)),
    "signals": ("RSI-2 with 20 places", "vectorbt", 5, lambda lake: lake.backtest(**RSI_2)),
    "factor": ("Momentum's IC and quintiles", "alphalens", 20, lambda lake: lake.factor(MOMENTUM)),
}
GRIDS = {
    "monthly": MONTHLY
    | {"rank": "lag(returns(n), k)", "params": {"n": range(60, 260, 20), "k": range(1, 31, 3)}},
    "signals": RSI_2
    | {
        "entry": "rsi(2) < x and close > sma(close, 200)",
        "exit": "close > sma(close, k)",
        "params": {"x": range(2, 12), "k": range(3, 13)},
    },
}


def answer(result: Backtest | Factor) -> pl.DataFrame:
    """Lay a result out as the peers do: each day's equity and each trade's profit, or each day's IC."""
    if isinstance(result, Backtest):
        equity = result.equity.select("date", symbol=pl.lit("equity"), value="equity")
        trades = result.trades.select("symbol", date="entry_date", value="profit", until="exit_date")
        return pl.concat([equity, trades], how="diagonal")
    return pl.concat(
        getattr(result, name).select("date", symbol=pl.format(f"{name} {{}}D", "horizon"), value=name)
        for name in ("ic", "spread")
    )


def differences(theirs: pl.DataFrame, ours: pl.DataFrame) -> pl.DataFrame:
    """List the rows that differ. The peers' equity begins in the warm-up, and their IC ends earlier."""
    daily = pl.col("symbol").str.contains("equity| ")
    first, last = ours["date"].min(), theirs["date"].max()
    both = theirs.filter(~daily | (pl.col("date") >= first)).join(
        ours.filter(~daily | (pl.col("date") <= last)), ["symbol", "date"], "full", coalesce=True
    )
    apart = (pl.col("value") - pl.col("value_right")).abs() / pl.col("value").abs().clip(1)
    ends = pl.col("until").cast(pl.Date).ne_missing(pl.col("until_right")) if "until" in both else False
    return both.with_columns(apart=apart).filter((apart > TOLERANCE).fill_null(True) | ends)


def peers_bars(lake: Lake) -> pl.DataFrame:
    """Adjust the opens and closes from each instrument's first day, as backtests and factors do.

    Prices in cents often give two stocks the same return. The last digit of the adjusted prices decides
    whether those tie in rank, so prices that are adjusted to today would move some days' IC by over 1e-6.
    """
    snapshot = lake._snapshot()
    bars = snapshot.read(tables.bars(Timeframe.D1), columns=[ID, "date", "open", "close", "forward"])
    named = bars.join(snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol"]), ID)
    return named.select("symbol", "date", pl.col("open", "close") * pl.col("forward"))


def compare(lake: Lake, targets: bool) -> dict[str, pl.DataFrame] | None:
    """Return the peers' answers if all of them agree with ours."""
    answers = {}
    with tempfile.TemporaryDirectory() as folder:
        bars = peers_bars(lake).to_pandas()
        for price in ("open", "close"):
            wide = bars.pivot(index="date", columns="symbol", values=price)
            wide.to_parquet(Path(folder, f"{price}-{BARS}"), compression="lz4")
        for name, (title, peer, target, call) in JOBS.items():
            print(title, flush=True)
            if (python := python_of(peer)) is None:
                print(f"  NOT MEASURED: {peer} could not be installed.")
                continue
            theirs, ours = outcome(python, peer, name, Path(folder), []), answer(call(lake))
            took = seconds(lambda call=call: call(lake), 5)
            report(f"  {peer}", theirs.seconds, "s")
            report("  mdlake", took, "s")
            if (wrong := differences(theirs.answer, ours)).height:
                print(f"  THE ANSWERS DIFFER in {wrong.height:,} rows:\n{wrong.sort('date')}")
                continue
            agreed = f"  times faster; {theirs.answer.height:,} values compared and equal"
            report(agreed, theirs.seconds / took, "x", target if targets else None, at_least=True)
            answers[name] = theirs.answer
    return answers if len(answers) == len(JOBS) else None


def peak_memory(path: Path, name: str) -> float:
    JOBS[name][3](Lake(path))
    return peak_gigabytes()


def count_flukes() -> None:
    from tests.studies.no_edge import GRID, load_markets, random_market

    markets = {f"chance{seed}": random_market(seed) for seed in range(CHANCE_MARKETS)}
    lake = Lake(
        cached(f"chance-{CHANCE_MARKETS}", lambda path: load_markets(Lake.init(path, empty=True), markets))
    )
    results = (lake.backtest(**GRID, universe=name).summary for name in markets)
    found = pl.concat(results).select(pl.mean("excess"), edges=(pl.col("rating") == "favourable").sum())
    report(
        f"The best of 100, mean yearly excess on {CHANCE_MARKETS} markets", found["excess"].item() * 100, "%"
    )
    report("  rated favourable", found["edges"].item() / CHANCE_MARKETS * 100, "%")
    singles = {
        "backtest": lambda name: lake.backtest(
            "rsi(2) < 10", rank="-rsi(2)", top=4, exit="rsi(2) > 70", stop="atr(14)", universe=name
        ),
        "study": lambda name: lake.study("rsi(2) < 10", exit="rsi(2) > 70", stop="atr(14)", universe=name),
        "factor": lambda name: lake.factor("returns(20)", universe=name),
    }
    for kind, call in singles.items():
        flukes = sum(call(name).rating != "inconclusive" for name in markets)
        report(f"A single {kind}, rated favourable or unfavourable", flukes / CHANCE_MARKETS * 100, "%")


def main(words: list[str]) -> int:
    warnings.simplefilter("ignore", DoubtWarning)
    if "chance" in words:
        count_flukes()
        return 0
    print(NOTES)
    if "real" in words:
        answers = compare(
            Lake(cached("sp500", lambda path: Lake.init(path, empty=True).import_files(REAL_STOCKS))), False
        )
        if answers and "record" in words:
            jobs = [each.with_columns(job=pl.lit(name)) for name, each in answers.items()]
            pl.concat(jobs, how="diagonal").write_parquet(RECORDED, compression_level=19)
        return not answers

    def build(path: Path) -> None:
        Lake.init(path, empty=True, clock=lambda: night_of(LAST_STORED)).ingest(
            market(instruments=INSTRUMENTS)
        )

    lake = Lake(cached(f"market-{INSTRUMENTS}", build))
    answers = compare(lake, True)
    for name, grid in GRIDS.items():
        single = seconds(lambda name=name: JOBS[name][3](lake), 3)
        took = seconds(lambda grid=grid: lake.backtest(**grid))
        report(f"A grid of 100 combinations ({name}), in single runs", took / single, "x", 20)
    for name in JOBS:
        report(
            f"Peak memory on 5,000 instruments ({name})",
            in_fresh_process(peak_memory, large_lake(), name),
            "GB",
            2,
        )
    return not answers


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
