"""The large lake that benchmarks share: 5,000 stocks over 20 years, with dividends and splits."""

import inspect
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, time
from pathlib import Path

import numpy as np
import polars as pl
from filelock import FileLock

from mdlake import Lake
from mdlake.events import Bus
from mdlake.model import calendars
from mdlake.model.markets import MARKETS
from mdlake.research.engine.checkpoints import VERSION
from mdlake.store import files, tables
from mdlake.store.store import Store

INSTRUMENTS, SPARE_DAYS = 5_000, 30
# The lake holds all but the spare days, which are there to be the next nights.
DAYS = calendars.sessions(MARKETS["US"], date(2006, 1, 1), date(2026, 12, 31))["date"].tail(
    5_040 + SPARE_DAYS
)
LAST_STORED = DAYS[-SPARE_DAYS - 1]


def night_of(day: date) -> datetime:
    return datetime.combine(day, time(23, 30), UTC)


def stock(number: int) -> pl.DataFrame:
    """One stock's bars as traded, with `dividend` and `split` columns. Stock 0 is SPY, the benchmark."""
    chance, count = np.random.default_rng(number), len(DAYS)
    split = np.where(chance.random(count) < 1 / 3_000, chance.choice([2.0, 3.0, 0.5], count), 1.0)
    pays = (np.arange(count) % 63 == number % 63) & (number % 3 > 0)
    moves = np.random.default_rng(-1 % 2**32).normal(0.0003, 0.01, count) + chance.normal(0, 0.012, count)
    close = np.maximum(chance.uniform(20, 200) * np.exp(moves.cumsum()), 5) / split.cumprod()
    opening = close * np.exp(chance.normal(0, 0.005, count))
    prices = {
        "open": opening,
        "high": np.maximum(opening, close) * (1 + chance.uniform(0, 0.01, count)),
        "low": np.minimum(opening, close) * (1 - chance.uniform(0, 0.01, count)),
        "close": close,
    }
    return pl.DataFrame(
        {
            "symbol": f"S{number:04}" if number else "SPY",
            "date": DAYS,
            **{name: values.round(2) for name, values in prices.items()},
            "volume": np.rint(chance.lognormal(13, 0.5, count)),
            "dividend": np.where(pays, (close * 0.005).round(3), 0.0),
            "split": split,
        }
    )


def market(first: date = date.min, last: date = LAST_STORED, instruments: int = INSTRUMENTS) -> pl.DataFrame:
    days = slice(DAYS.search_sorted(first), DAYS.search_sorted(last, "right"))
    return pl.concat((stock(number)[days] for number in range(instruments)), rechunk=True)


def large_lake() -> Path:
    """Only read it."""
    return cached(
        "market",
        lambda path: Lake.init(path, empty=True, clock=lambda: night_of(LAST_STORED)).ingest(market()),
    )


def cached(name: str, build: Callable[[Path], object]) -> Path:
    """A lake in the temporary folder, built again when the way of storing it changes."""
    priced = [(table.folder, table.columns) for table in tables.ALL if table.timeframe]
    layout = priced, VERSION, inspect.getsource(files.write)
    path = Path(tempfile.gettempdir(), "mdlake-benchmarks", f"{name}-{zlib.crc32(repr(layout).encode()):x}")
    path.parent.mkdir(exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not (path / "complete").exists():
            shutil.rmtree(path, ignore_errors=True)
            build(path)
            (path / "complete").touch()
    return path


@contextmanager
def scratch_copy(source: Path) -> Iterator[Path]:
    """A lake to write to. Data files never change, so the copy shares them."""

    def share(old: str, new: str) -> object:
        return os.link(old, new) if old.endswith(".parquet") else shutil.copy(old, new)

    Store(source, Bus()).sweep()  # an earlier copy's commits have touched the files that it shared
    with tempfile.TemporaryDirectory() as folder:
        yield shutil.copytree(source, Path(folder) / "lake", copy_function=share)
