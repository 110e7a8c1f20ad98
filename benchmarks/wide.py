"""The everyday commands on lakes of awkward shapes: `wide [instruments|minutes|nights]`."""

import sys
import tempfile
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.market import DAYS, market, night_of
from benchmarks.timing import command_seconds, in_fresh_process, peak_gigabytes, report, seconds
from mdlake import Lake
from mdlake.model import calendars
from mdlake.model.markets import MARKETS

LAST = DAYS[-1]


def walks(symbols: range, times: pl.Series) -> pl.DataFrame:
    chance, shape = np.random.default_rng(symbols.start), (len(symbols), len(times))
    close = pl.Series((100 * np.exp(chance.normal(0, 0.001, shape).cumsum(axis=1))).round(2).ravel())
    rows = pl.DataFrame({"symbol": [f"S{number:04}" for number in symbols]}).join(
        times.to_frame(), how="cross"
    )
    return rows.with_columns(open=close, high=close + 0.05, low=close - 0.05, close=close, volume=50_000.0)


def many_instruments(lake: Lake) -> tuple[str, pl.DataFrame]:
    """50,000 instruments over two years."""
    nights = []
    for first in range(0, 50_000, 10_000):
        rows = walks(range(first, first + 10_000), DAYS.tail(501))
        lake.ingest(rows.filter(pl.col("date") < LAST))
        nights.append(rows.filter(pl.col("date") >= DAYS[-6]))
    return "1d", pl.concat(nights)


def many_minutes(lake: Lake) -> tuple[str, pl.DataFrame]:
    """200 million minute bars: 500 stocks over 1,026 days."""
    days = calendars.sessions(MARKETS["US"], date(2020, 1, 1), LAST).tail(1_027)
    minutes = days.select(ts=pl.datetime_ranges("open", "close", "1m", closed="left"))["ts"].explode()
    nights = []
    for first in range(0, 500, 25):
        rows = walks(range(first, first + 25), minutes)
        lake.ingest(rows.filter(pl.col("ts").dt.date() < LAST), "1m")
        nights.append(rows.filter(pl.col("ts").dt.date() >= DAYS[-2]))
    return "1m", pl.concat(nights)


def many_nights(lake: Lake) -> tuple[str, pl.DataFrame]:
    """50 instruments after 1,000 nightly runs."""
    rows = market(last=LAST, instruments=50)
    lake.ingest(rows.filter(pl.col("date") < DAYS[-1_001]))
    for at in range(-1_001, -1):
        lake.ingest(rows.filter(pl.col("date").is_between(DAYS[at - 5], DAYS[at])))
    return "1d", rows.filter(pl.col("date") >= DAYS[-6])


SHAPES: dict[str, Callable[[Lake], tuple[str, pl.DataFrame]]] = {
    "instruments": many_instruments,
    "minutes": many_minutes,
    "nights": many_nights,
}


def night(path: Path, timeframe: str, rows: pl.DataFrame) -> tuple[float, float]:
    lake = Lake(path, clock=lambda: night_of(LAST))
    return seconds(lambda: lake.ingest(rows, timeframe)), peak_gigabytes()


def measure(shape: Callable[[Lake], tuple[str, pl.DataFrame]], path: Path) -> None:
    lake = Lake.init(path, empty=True, clock=lambda: night_of(LAST) - timedelta(days=1))
    timeframe, tonight = shape(lake)
    took, peak = in_fresh_process(night, path, timeframe, tonight)
    report("  A night", took, "s")
    report("  its peak memory", peak, "GB", 8)
    report("  One instrument's bars", 1e3 * seconds(lambda: lake.bars("S0007", timeframe).collect(), 3), "ms")
    commands = [
        ["status"],
        ["scan", "oversold", "--timeframe", timeframe],
        ["explain", "oversold", "S0007", "--timeframe", timeframe],
        ["show", "S0007", "--timeframe", timeframe],
        ["gaps"],
        ["runs"],
        ["sql", f"select count(*), avg(close) from adjusted_{timeframe}"],
        ["sql", f"select count(*) from latest_{timeframe}"],
    ]
    for command in commands:
        took = command_seconds("--lake", path, *command, accept=(0, 3))
        report(f"  mdlake {' '.join(command)}"[:57], took, "s")


def main() -> None:
    report("mdlake --help", 1e3 * command_seconds("--help", repeats=5), "ms", 150)
    for name in sys.argv[1:] or SHAPES:
        print(SHAPES[name].__doc__, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            measure(SHAPES[name], Path(folder))


if __name__ == "__main__":
    main()
