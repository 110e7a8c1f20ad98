"""Syncing to a real TimescaleDB, which .ci/services installs. An argument sets fewer instruments."""

import statistics
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import psycopg

from benchmarks.market import (
    DAYS,
    INSTRUMENTS,
    LAST_STORED,
    SPARE_DAYS,
    large_lake,
    market,
    night_of,
    scratch_copy,
)
from benchmarks.timing import command_seconds, report, seconds
from mdlake import Lake
from mdlake.sync.timescale import binary_copy
from tests.sync.server import TimescaleServer, is_installed, query


def connect(path: Path, url: str) -> None:
    (path / "lake.toml").write_text(f'[timescale]\nurl = "{url}"\n')


def bare_copy(path: Path, url: str) -> float:
    """The daily bars alone, already encoded, into the empty table that a sync makes."""
    with tempfile.TemporaryDirectory() as folder:
        empty = Lake.init(folder, empty=True)
        connect(empty.path, url)
        empty.sync()
    took = 0.0
    with psycopg.connect(url) as connection:
        for file in sorted(
            (path / "bars" / "timeframe=1d").rglob("*.parquet"),
            key=lambda each: each.parent.name != "period=archive",
        ):
            content = binary_copy.encode(pl.read_parquet(file, hive_partitioning=False))

            def send(content: memoryview = content) -> None:
                with connection.cursor().copy("copy mdlake_store.bars_1d from stdin (format binary)") as copy:
                    for block in (binary_copy.HEADER, content, binary_copy.TRAILER):
                        copy.write(block)

            took += seconds(send)
        took += seconds(connection.commit)
    query(url, "drop schema mdlake, mdlake_store cascade; checkpoint")
    return took


def first_sync_and_nights(server: TimescaleServer, path: Path, instruments: int) -> None:
    bare = bare_copy(path, server.new_database())
    connect(path, url := server.new_database())
    first = seconds(Lake(path).sync)
    report(f"A bare COPY of {instruments * 5_040:,} bars", bare, "s")
    report("The first sync of that lake", first, "s")
    report("  against the bare COPY", first / bare, "x", 1.5)
    query(url, "checkpoint")

    recent, nights = market(DAYS[-SPARE_DAYS - 5], DAYS[-1], instruments), []
    for at in range(-SPARE_DAYS, -SPARE_DAYS + 22):  # enough for the recent period to roll over
        lake = Lake(path, clock=lambda day=DAYS[at]: night_of(day))
        (path / "lake.toml").write_text("")
        lake.ingest(recent.filter(pl.col("date").is_between(DAYS[at - 5], DAYS[at])))
        connect(path, url)
        nights.append(seconds(lake.sync))
    report(f"A night's sync of {instruments:,} instruments, median of 22", statistics.median(nights), "s", 3)
    report("  the slowest of them", max(nights), "s", 3)
    report("A sync with nothing to send, as a process", command_seconds("--lake", path, "sync"), "s")
    report("sync --check, which must pass", command_seconds("--lake", path, "sync", "--check"), "s")


def five_minutes(server: TimescaleServer, days: int) -> float:
    """The sync of one new bar for each of ten pairs, after `days` of them."""
    end = datetime(2026, 12, 1, 12, tzinfo=UTC)
    times = pl.datetime_range(end - timedelta(days), end, "5m", eager=True)
    prices = dict.fromkeys(["open", "high", "low", "close"], 100 + np.sin(np.arange(len(times))))
    bars = pl.concat(
        pl.DataFrame({"symbol": f"C{n}-USDT", "ts": times, **prices, "volume": 1.0}) for n in range(10)
    )
    url, took = server.new_database(), []
    with tempfile.TemporaryDirectory() as folder:
        lake = Lake.init(folder, empty=True, clock=lambda: end + timedelta(minutes=6))
        for since, until in zip([times[0], *times[-9:]], times[-10:], strict=True):
            (lake.path / "lake.toml").write_text("")
            lake.ingest(bars.filter(pl.col("ts").is_between(since, until)), "5m")
            connect(lake.path, url)
            took.append(seconds(lake.sync))
    return statistics.median(took[1:])


def main() -> None:
    if not is_installed():
        print("Skipped: this needs root, and the TimescaleDB that .ci/services installs.")
        return
    with TimescaleServer(durable=True) as server:
        if sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder:
                lake = Lake.init(folder, empty=True, clock=lambda: night_of(LAST_STORED))
                lake.ingest(market(instruments=int(sys.argv[1])))
                first_sync_and_nights(server, lake.path, int(sys.argv[1]))
        else:
            with scratch_copy(large_lake()) as path:
                first_sync_and_nights(server, path, INSTRUMENTS)
        week, year = five_minutes(server, 7), five_minutes(server, 365)
    report("A five-minute job's sync, after a week", week, "s")
    report("  after a year", year, "s", round(week * 1.5, 3))


if __name__ == "__main__":
    main()
