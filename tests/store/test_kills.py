"""Refreshes killed at random moments, with readers running. MDLAKE_TEST_KILLS sets how many."""

import multiprocessing
import os
import random
import threading
import time
from datetime import date

import duckdb
import polars as pl
from polars.testing import assert_frame_equal

from mdlake import Lake
from tests.histories import history_without_twins
from tests.support import Clock, Desk, night_of

KILLS = int(os.environ.get("MDLAKE_TEST_KILLS", "12"))
SYMBOLS = [f"S{number}" for number in range(8)]
# Each child starts from a process that has the libraries loaded, so that kills land in the refresh itself.
PROCESSES = multiprocessing.get_context("forkserver" if os.name == "posix" else "spawn")


def refresh(path, night, started):
    lake = Lake(path, clock=Clock(night))
    lake.bars().collect()
    started.set()
    lake.refresh()


def check(lake, truths):
    """One whole commit: each series is a prefix of its truth, and the other tables agree with it."""
    rows = lake.sql(
        "select symbol, date, bars.close, adjusted.factor, features.adj_close, "
        "(select sum(inserted) from runs) as counted from bars_1d as bars "
        "join adjusted_1d as adjusted using (symbol, date) "
        "left join features_1d as features using (symbol, date) "
        "order by symbol, date"
    )
    assert set(rows["counted"]) <= {rows.height}
    for (symbol,), stored in rows.group_by("symbol"):
        truth = truths[symbol].until(stored["date"][-1])
        assert_frame_equal(stored.select("date", "close"), truth.bars.select("date", "close"), rel_tol=1e-6)
        factors = pl.Series(truth.factors())
        assert (stored["factor"] / factors - 1).abs().max() < 1e-6
        assert (stored["adj_close"] / (stored["close"] * factors) - 1).abs().fill_null(1).max() < 1e-6
    in_python = lake.bars(adjusted=False).collect()
    assert not in_python.select("symbol", "date").is_duplicated().any()
    return rows.height


def test_kills_cause_no_bad_read_and_no_lost_or_doubled_row(tmp_path, yahoo):
    if os.name == "posix":
        PROCESSES.set_forkserver_preload(["yfinance", "exchange_calendars"])
    chance, desk = random.Random(7), Desk(tmp_path, yahoo, '[feature_history]\ndaily = "all"')
    truths = {
        symbol: history_without_twins(7, symbol, 30 + 4 * KILLS, date(2021, 11, 1)) for symbol in SYMBOLS
    }
    days = truths["S0"].bars["date"].to_list()
    for truth in truths.values():
        desk.serve(truth.bars, truth.actions)
    stop, faults, reads = threading.Event(), [], []

    def read():
        while not stop.wait(0.05):
            try:
                reads.append(check(Lake(tmp_path), truths))
            except Exception as fault:
                faults.append(fault)

    reader = threading.Thread(target=read)
    reader.start()
    try:
        lifetime, kills, nights = None, 0, iter(days[30:])
        while kills < KILLS:
            yahoo.now, started = night_of(next(nights)), PROCESSES.Event()
            child = PROCESSES.Process(target=refresh, args=(tmp_path, yahoo.now, started))
            child.start()
            assert started.wait(120)
            began = time.monotonic()
            # About every fifth refresh runs to its end, and tells over what time to spread the kills.
            child.join(chance.uniform(0, lifetime) if lifetime and chance.random() < 0.8 else None)
            if child.is_alive():
                child.kill()
                child.join()
                kills += 1
            else:
                assert child.exitcode == 0
                lifetime = max(time.monotonic() - began, 0.9 * (lifetime or 0))
            check(Lake(tmp_path), truths)
    finally:
        stop.set()
        reader.join()

    assert faults == []
    assert reads == sorted(reads) and len(set(reads)) > 1
    assert desk.refresh(days[-1]).status == "done"
    assert check(desk.lake, truths) == len(days) * len(SYMBOLS)
    statuses = desk.lake.runs()["status"].to_list()
    assert set(statuses) == {"done", "interrupted"}
    print(f"{KILLS} kills, {statuses.count('interrupted')} inside a run, {len(reads)} concurrent reads")
    with duckdb.connect() as outside:
        outside.execute((tmp_path / "views.sql").read_text())
        assert outside.sql("select count(*) from adjusted_1d").fetchall() == [(len(days) * len(SYMBOLS),)]
