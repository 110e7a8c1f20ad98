"""What reaches the database, and how little is sent."""

import json
import shutil
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest

from mdlake import Lake
from mdlake.events import Bus
from mdlake.model.errors import UsageError
from mdlake.store.store import Store
from mdlake.store.ticks import TickStore
from tests.fakes.sec import company
from tests.support import Clock, daily, intraday, make_lake, mdlake, sessions

QUERIES = Path(__file__).parents[2] / "queries" / "timescale"
START = date(2021, 6, 1)
MIDNIGHT = datetime(2024, 3, 5, tzinfo=UTC)


def history(days, symbol="AAA", **columns):
    return daily([100 + day % 7 for day in range(days)], symbol, START, **columns)


def sent(lake, table="bars_1d"):
    return lake.sync().filter(table=table)["sent"].sum()


def trade(lake, seconds, price=10.0, **columns):
    [(holder,)] = lake.sql("select instrument_id from instruments where symbol = 'BTC-USDT'").rows()
    ticks = {"instrument_id": holder, "ts": [MIDNIGHT + timedelta(seconds=each) for each in seconds]}
    store = TickStore(Store.open(lake.path, Bus()))
    store.append(pl.DataFrame(ticks | {"price": price, "quantity": 2.0, "venue": "binance"} | columns))
    return store


@pytest.mark.filterwarnings("ignore:.*bars yet")
def test_every_view_equals_duckdbs(tmp_path, copy):
    Lake.demo(tmp_path, clock=Clock())
    with (tmp_path / "lake.toml").open("a", encoding="utf-8") as settings:
        settings.write(f"\n{copy.settings}")
    lake = Lake(tmp_path)
    lake.add_members("o'clock", lake.sql("select symbol from instruments limit 2")["symbol"])
    (facts := tmp_path / "AAPL.json").write_text(json.dumps(company()), encoding="utf-8")
    assert lake.import_fundamentals(facts).written
    lake.sync()
    views = copy.query("select viewname from pg_views where schemaname = 'mdlake' and viewname != 'synced'")
    assert len(views) == 34
    copy.assert_equals(lake, *(name for (name,) in views))
    assert lake.sync().is_empty()


def test_only_changed_rows_are_sent(shared, copy):
    bars = pl.concat([history(760), history(760, "BBB")])
    days = bars["date"].unique().sort()
    shared.ingest(bars.filter(pl.col("date") <= days[699]))
    assert sent(shared) == 1400
    shared.ingest(bars.filter(pl.col("date").is_between(days[695], days[700])))
    assert sent(shared) == 2
    shared.fix("AAA", days[699], volume=5)
    assert sent(shared) == 1
    # Recent days move to their year's file, and the files that the database knew are gone.
    shared.ingest(bars)
    listed = Store.open(shared.path, Bus()).snapshot().manifest.files()
    for path in (shared.path / ".store" / "data").iterdir():
        if path.name not in listed:
            path.unlink()
    assert sent(shared) == 2 * 59
    shared.fix("BBB", days[3], volume=5)
    assert sent(shared) == (days.dt.year() == 2021).sum()
    copy.assert_equals(shared)


def test_renames_merges_purges_and_a_restored_backup_arrive(shared, copy, tmp_path):
    shared.ingest(
        pl.concat([history(30), history(40, "BBB").tail(20), daily([5, 6], "CCC", date(1962, 1, 2))])
    )
    shared.backup(tmp_path / "backup")
    shared.sync()
    for change in (
        lambda: shared.merge("AAA", "BBB"),
        lambda: shared.rename("BBB", "DDD", "2026-11-02"),
        lambda: shared.remove("CCC", purge=True),
    ):
        change()
        shared.sync()
        copy.assert_equals(shared, "adjusted_1d", "symbols", "instruments", "latest_1d")
    shutil.rmtree(shared.path)
    restored = Lake(shutil.copytree(tmp_path / "backup", shared.path), clock=Clock())
    restored.ingest(history(3, "EEE"))  # its run and commit numbers have been used before
    restored.sync()
    copy.assert_equals(restored)
    assert restored.check_sync().select("missing", "extra").sum().row(0) == (0, 0)


def test_feature_columns_follow_the_settings(shared, copy):
    for features in ('avg = "sma(close, 2)"', 'Order = "close > 101"\nuser = "count(close > 101, 2)"', ""):
        (shared.path / "lake.toml").write_text(f"{copy.settings}[features]\n{features}", encoding="utf-8")
        shared.ingest(history(5))
        shared.sync()
        copy.assert_equals(shared, "latest_1d")
        assert ("Order" in copy.view("latest_1d").columns) == ("Order" in features)


def test_ticks_arrive_once_through_late_trades_and_merged_files(shared, copy):
    shared.add("BTC-USDT")
    trade(shared, [-5, 1, 1, 2, 4000], side=["buy", None, None, "sell", "buy"], depth='["ü\\"]')
    assert sent(shared, "ticks") == 5
    trade(shared, [4001, 9000], bid=[9.5, None])
    assert sent(shared, "ticks") == 2
    store = trade(shared, [1], 12.0)
    assert sent(shared, "ticks") == 4
    assert store.merge() and sent(shared, "ticks") == 0
    copy.assert_equals(shared, "ticks")
    assert shared.check_sync().filter(table="ticks").row(0) == ("ticks", 8, 8, 0, 0, None)
    assert copy.query((QUERIES / "hourly_candles.sql").read_text(encoding="utf-8"))[1][2:] == (
        MIDNIGHT,
        10,
        12,
        10,
        10,
        8,
        10.5,
    )
    shared.remove(shared.instruments()["symbol"], purge=True)
    shared.sync()
    assert copy.query("select count(*) from mdlake_store.ticks") == [(0,)]


def test_an_emptied_database_refills(shared, copy):
    shared.ingest(history(30))
    shared.sync()
    for emptying in (
        "truncate mdlake_store.bars_1d",
        "delete from mdlake_store.instruments",
        "truncate mdlake_store.pieces",
        "drop table mdlake_store.scales cascade",
        "drop view mdlake.adjusted_1d",
        "drop schema mdlake, mdlake_store cascade",
    ):
        copy.query(emptying)
        shared.sync()
        copy.assert_equals(shared, "adjusted_1d")


def test_another_lakes_database_is_refused(shared, copy, tmp_path):
    shared.ingest(history(3))
    shared.sync()
    other = make_lake(tmp_path / "other", settings=copy.settings)
    for attempt in (other.sync, other.check_sync, lambda: other.sync(full=True)):
        with pytest.raises(UsageError, match="belongs to another lake"):
            attempt()
    copy.assert_equals(shared, "adjusted_1d")


def test_check_finds_edits_in_the_database_and_full_mends_them(shared, copy):
    shared.ingest(pl.concat([history(4), history(4, "BBB"), history(4, "CCC")]))
    assert shared.check_sync().filter(table="bars_1d").row(0)[1:5] == (12, 0, 12, 0)
    assert copy.query("select 1 from pg_namespace where nspname like 'mdlake%'") == []
    shared.sync()
    copy.query(
        "update mdlake_store.bars_1d set low = low + 1e-12 where instrument_id = 1 and date = '2021-06-02';"
        "insert into mdlake_store.bars_1d (instrument_id, date) values (3, '1999-01-04')"
    )
    checked = mdlake("--lake", shared.path, "sync", "--check", "--format", "json")
    differing = [list(row.values()) for row in json.loads(checked.stdout) if row["symbols"]]
    assert (checked.returncode, differing) == (3, [["bars_1d", 12, 13, 1, 2, "AAA, CCC"]])
    assert mdlake("--lake", shared.path, "sync", "--full").returncode == 0
    assert shared.check_sync()["symbols"].is_null().all()


def test_hypertables_settings_and_worked_queries(shared, copy):
    shared.ingest(daily([10, 12, 8, 9, 11, 6], split=[0, 0, 0, 0, 0, 2]))
    shared.ingest(daily([5] * 6, "BBB").filter(pl.col("date") != sessions(3)[2]))
    shared.ingest(intraday([1, 1], MIDNIGHT, symbol="BTC-USDT"), "5m")
    shared.sync()
    assert copy.query("select count(*) from timescaledb_information.hypertables") == [(9,)]
    names = "shared_buffers effective_cache_size max_locks_per_transaction timescaledb.max_background_workers"
    assert [copy.query(f"show {name}")[0][0] for name in names.split()] == ["1GB", "3GB", "4096", "8"]
    weeks = copy.query((QUERIES / "weekly_bars.sql").read_text(encoding="utf-8"))
    assert weeks[0] == ("AAA", date(2024, 3, 4), 5, 6, 4, 5.5, 10_000)
    assert [row[:2] for row in copy.query((QUERIES / "missing_days.sql").read_text(encoding="utf-8"))] == [
        ("BBB", date(2024, 3, 6))
    ]
