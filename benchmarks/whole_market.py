"""Two years of 5,000 stocks from a loopback Massive, and then the nights that follow, without the waits.

The server runs in another process, and its replies are made before the clock starts. Each has 12,000 rows,
as the real market's do. `just bench whole_market STOCKS` tries another size.
"""

import multiprocessing
import os
import sys
import tempfile
import time
from datetime import date, timedelta
from itertools import islice, product
from multiprocessing.connection import Connection
from pathlib import Path
from string import ascii_uppercase

import numpy as np
import polars as pl

from benchmarks.timing import peak_gigabytes, report, seconds
from mdlake import Lake
from tests.fakes.lists import FakeLists
from tests.fakes.massive import GROUPED, FakeMassive
from tests.fakes.vendor import KEYS
from tests.support import Clock, night_of, sessions

NIGHTS = 3
DAYS = sessions(500 + NIGHTS, date(2023, 3, 1))
ROWS_PER_STOCK = 2.4  # funds, warrants and the like, which the lake does not track, make up the rest


def symbols(count: int) -> list[str]:
    return ["".join(letters) + "Q" for letters in islice(product(ascii_uppercase, repeat=3), count)]


def market(count: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Bars as traded, and actions. Half of the symbols pay quarterly, and one in 30 splits each year."""
    bars = pl.DataFrame({"symbol": symbols(count)}).with_row_index("number")
    bars = bars.join(
        pl.DataFrame({"date": DAYS}).with_row_index("day"), how="cross", maintain_order="left_right"
    )
    chance, rows = np.random.default_rng(17), bars.height
    bars = bars.with_columns(
        split=np.where(chance.random(rows) < 1 / 7_500, chance.choice([2.0, 4.0, 0.1], rows), 1.0),
        move=chance.normal(0, 0.02, rows),
        volume=chance.integers(1e4, 1e7, rows).astype(float),
    )
    close = 60 * (pl.col("move").cum_sum().exp() / pl.col("split").cum_prod()).over("number")
    prices = {"open": 0.998, "high": 1.01, "low": 0.99, "close": 1}
    bars = bars.with_columns(close=close).with_columns(
        (pl.col("close") * ratio).round(2).alias(name) for name, ratio in prices.items()
    )
    pays = (pl.col("number") % 2 == 0) & (pl.col("day") % 63 == pl.col("number") % 63)
    actions = [
        bars.filter(pl.col("split") != 1).select("symbol", "date", kind=pl.lit("split"), value="split"),
        bars.filter(pays).select("symbol", "date", kind=pl.lit("dividend"), value=pl.col("close") / 200),
    ]
    # One thinly traded symbol in 50 has no trade on a tenth of its days.
    quiet = (pl.col("number") % 50 == 1) & (pl.col("volume") < 1e6) & (pl.col("day") < 490)
    return bars.remove(quiet), pl.concat(actions).with_columns(pl.col("value").round(4))


def serve(count: int, pipe: Connection) -> None:
    """Send the address, and then answer each new time with the number of requests since the last."""
    with FakeMassive() as massive:
        massive.serve_all(*market(count))
        for day in DAYS:
            massive.replay(str(day), massive.respond(f"{GROUPED}{day}", {"adjusted": "false"})[1].encode())
        pipe.send(massive.url)
        while now := pipe.recv():
            pipe.send(len(massive.requests))
            massive.now, massive.requests = now, []


def add_list(stocks: int) -> None:
    with tempfile.TemporaryDirectory() as folder, FakeLists() as nasdaq:
        nasdaq.directory(DAYS[0], symbols(stocks))
        Path(folder, "lake.toml").write_text(f'[providers.nasdaq]\nurl = "{nasdaq.url}"\n', encoding="utf-8")
        lake = Lake.init(folder, empty=True, clock=lambda: night_of(DAYS[0]))
        for title in ("Adding us-stocks", "Updating it"):
            report(title, seconds(lambda: lake.add_list("us-stocks")), "s")


def main(stocks: int = 5_000) -> None:
    os.environ.update(KEYS)
    count, clock = round(stocks * ROWS_PER_STOCK), Clock()
    context = multiprocessing.get_context("spawn")
    pipe, far_end = context.Pipe()
    context.Process(target=serve, args=(count, far_end), daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "lake.toml").write_text(
            f'[routes]\nequity = "massive"\n[providers.massive]\nurl = "{pipe.recv()}"\n'
            "requests_per_second = 10000\n",
            encoding="utf-8",
        )
        lake = Lake.init(folder, empty=True, clock=clock)
        lake.add(symbols(stocks))

        def night(title: str, day: date, most_seconds: int, most_requests: int | None) -> None:
            clock.now = night_of(day) + timedelta(hours=6)
            pipe.send(clock.now)
            pipe.recv()
            started, used = time.perf_counter(), time.process_time()
            run = lake.refresh()
            took, used = time.perf_counter() - started, time.process_time() - used
            pipe.send(clock.now)
            print(f"{title}: {run.received:,} rows received, {run.inserted:,} inserted")
            report("  requests", pipe.recv(), "", most_requests)
            report("  time", took, "s", most_seconds)
            report("  processor time", used, "s")
            current = lake.bars(start=day).select(pl.len()).collect().item()
            if (run.status, current, verdict := lake.status().verdict) != ("done", stocks, "trusted"):
                sys.exit(
                    f"The run is {run.status}, {current:,} stocks are current, and the lake is {verdict}."
                )

        night("The first load", DAYS[-NIGHTS - 1], 60, None)
        report("  peak memory", peak_gigabytes(), "GB")
        for number, day in enumerate(DAYS[-NIGHTS:], 1):
            night(f"Night {number}", day, 5, 12)
    pipe.send(None)
    add_list(stocks)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
