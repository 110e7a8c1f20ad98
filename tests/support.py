"""Builders that many tests share."""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from pathlib import Path

import exchange_calendars
import polars as pl
from msgspec.structs import replace

from mdlake import Lake
from mdlake.events import Bus
from mdlake.store.manifest import HIDDEN, TICK_FOLDER, read_manifest, write_manifest
from mdlake.store.store import Store

PRICES = ["open", "high", "low", "close"]
OHLCV = [*PRICES, "volume"]
_TEMPORARY = tempfile.gettempdir()  # before any test moves it


class Clock:
    def __init__(self, now=datetime(2026, 12, 1, 3, tzinfo=UTC)):
        self.now = now

    def __call__(self):
        return self.now


def night_of(day):
    """Well after every close in Europe and America."""
    return datetime.combine(day, time(23, 30), UTC)


@cache
def _nyse():
    return [
        day.date()
        for day in exchange_calendars.get_calendar("XNYS", start="1990-01-01", end="2028-12-31").sessions
    ]


def sessions(count, start=date(2024, 3, 4)):
    return [day for day in _nyse() if day >= start][:count]


def daily(closes, symbol="AAA", start=date(2024, 3, 4), **columns):
    """One bar for each close, on New York's trading days. Keywords replace or add columns."""
    closes = [None if close is None else float(close) for close in closes]
    frame = {
        "symbol": symbol,
        "date": sessions(len(closes), start),
        **dict.fromkeys(PRICES, closes),
        "volume": 1000.0,
    }
    return pl.DataFrame(frame | columns, strict=False)


def intraday(closes, start, minutes=5, symbol="AAA", **columns):
    instants = [start + timedelta(minutes=minutes * index) for index in range(len(closes))]
    closes = [float(close) for close in closes]
    return pl.DataFrame(
        {"symbol": symbol, "ts": instants, **dict.fromkeys(PRICES, closes), "volume": 10.0} | columns
    )


def actions(*rows):
    return pl.DataFrame(rows, {"date": pl.Date, "kind": pl.String, "value": pl.Float64}, orient="row")


def closes(lake, symbol="AAA", adjusted=False, timeframe="1d"):
    return lake.bars(symbol, timeframe, adjusted=adjusted).collect()["close"].to_list()


def column(lake, query):
    return lake.sql(query).to_series().to_list()


def outcomes(report):
    """The outcomes that occurred, having checked that they account for every row."""
    counts = {
        name: getattr(report, name) for name in ("inserted", "updated", "unchanged", "quarantined", "skipped")
    }
    assert sum(counts.values()) == report.received
    return {name: count for name, count in counts.items() if count}


def make_lake(path, clock=None, settings="", **servers):
    """An empty lake whose providers, named by keyword, are loopback servers."""
    path.mkdir(parents=True, exist_ok=True)
    sections = [
        f'[providers.{name}]\nurl = "{server.url}"\nrequests_per_second = 5000\nbackoff_seconds = 0.001\n'
        f"timeout_seconds = {getattr(server, 'timeout', 20)}\n"
        for name, server in servers.items()
    ]
    (path / "lake.toml").write_text("\n".join([settings, *sections]), encoding="utf-8")
    copy_empty_store(path, settings)
    return Lake(path, clock=clock or Clock())


def copy_empty_store(path, settings):
    """Copy what `Lake.init` stores under these settings, which is five times as quick as calling it.

    With None for `settings` the store has no feature columns yet. Opening the copy links its visible tree.
    """
    for store in ("", TICK_FOLDER):
        shutil.copytree(_empty_store(settings) / store / HIDDEN, path / store / HIDDEN)
        write_manifest(path / store, replace(read_manifest(path / store), lake_id=uuid.uuid4().hex))


@cache
def _empty_store(settings):
    folder = Path(tempfile.mkdtemp(prefix="mdlake-tests-", dir=_TEMPORARY))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    if settings is None:
        (folder / HIDDEN).mkdir()
        with Store(folder, Bus()).creation():
            return folder
    (folder / "lake.toml").write_text(settings, encoding="utf-8")
    return Lake.init(folder, empty=True).path


def mdlake(*arguments, cwd=None, stdin=None, **environment):
    """Run the command as a user would."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("MDLAKE_")}
    return subprocess.run(
        [sys.executable, "-m", "mdlake", *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        input=stdin,
        env=inherited | environment,
        check=False,
    )


class Desk:
    """A lake that is fed by a loopback Yahoo, with one clock for both."""

    def __init__(self, path, yahoo, settings=""):
        self.yahoo, self.clock = yahoo, Clock()
        self.lake = make_lake(path, self.clock, settings, yahoo=yahoo)

    def serve(self, bars, events=None, **options):
        symbol = bars["symbol"][0]
        self.yahoo.serve(symbol, bars, events, **options)
        self.lake.add(symbol, timeframes=options.get("timeframe", "1d"))

    def refresh(self, at, *arguments, **options):
        self.clock.now = self.yahoo.now = at if isinstance(at, datetime) else night_of(at)
        return self.lake.refresh(*arguments, **options)
