"""A lake that streams from loopback venues, and waiting for what it does."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime

import polars as pl

from mdlake.events import Notice
from mdlake.store.ticks import TickStore
from tests.fakes.sockets import price_of, quantity_of, taker_buys
from tests.support import make_lake

BTC, ETH = "BTC/USDT", "ETH/USDT"


def live_lake(folder, fake, symbols=("BTC-USDT",), redis=None, provider="", **stream):
    """Only the fake's venue has instruments, so nothing reaches another host."""
    lake = make_lake(folder, lambda: datetime.now(UTC), "[features]\n[scans]\n")
    settings = {"commit_seconds": 0.1} | stream
    (lake.path / "lake.toml").write_text(
        f'[routes]\ncrypto = "{fake.provider}"\n'
        f'[providers.{fake.provider}]\nurl = "{fake.url}"\n'
        + (provider or "backoff_seconds = 0.02\nmax_wait_seconds = 0.2\nrequests_per_second = 200\n")
        + "[stream]\n"
        + "".join(f"{key} = {value}\n" for key, value in settings.items())
        + (f'[redis]\nurl = "{redis.url}"\n' if redis else "")
        + "[features]\n[scans]\n"
    )
    lake.add(list(symbols))
    return lake


def until(condition, seconds=40):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return outcome


@contextmanager
def in_background(work, *arguments, **options):
    """Runs a method that takes `stop`, and raises what it raised."""
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work, *arguments, stop=stop, **options)
        try:
            yield running
        finally:
            stop.set()
            running.result()


@contextmanager
def streaming(lake, fake, *symbols, sockets=1, **options):
    until(lambda: not fake.peers)
    with in_background(lake.stream, symbols or None, **options) as running:
        until(lambda: len(fake.listeners) >= sockets or running.done())
        yield running


@contextmanager
def command(lake, *arguments):
    words = [sys.executable, "-m", "mdlake", "--lake", str(lake.path), "stream", *arguments]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def notices(lake):
    said = []
    lake.events.subscribe(Notice, lambda notice: said.append(notice.message))
    return said


def stored_ids(lake, symbol="BTC-USDT"):
    return lake.ticks(symbol)["trade_id"].cast(int).sort().to_list()


def holes(lake):
    return TickStore(lake._store).holes().select("after_id", "before_id", "state").rows()


def assert_stored_once(lake, fake, pair=BTC):
    """Every trade that the fake made, with its own time, price, size and side."""
    stored = lake.ticks(pair.replace("/", "-")).select(
        pl.col("trade_id").cast(int), pl.col("ts").dt.epoch("ms"), "price", "quantity", "side"
    )
    ids = range(1, len(fake.times[pair]))
    assert stored.sort("trade_id").to_dict(as_series=False) == {
        "trade_id": list(ids),
        "ts": list(fake.times[pair][1:]),
        "price": list(map(price_of, ids)),
        "quantity": list(map(quantity_of, ids)),
        "side": ["buy" if taker_buys(number) else "sell" for number in ids],
    }
