"""The lake's files, as the product and outside readers see them."""

import errno
import importlib
import json
import os
import pkgutil
import shutil
import subprocess
import sysconfig
import threading
import time
from datetime import UTC, date, datetime
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import pytest
from filelock import FileLock

from mdlake import Lake, StoreError, UsageError
from mdlake.events import Notice
from mdlake.store import tables
from tests.support import Clock, closes, column, daily, intraday, make_lake, outcomes, sessions

DUCKDB = Path(sysconfig.get_path("scripts")) / "duckdb"


def shell(path, query):
    """The stock shell, started in another folder."""
    command = [DUCKDB, "-init", path / "views.sql", "-noheader", "-csv", "-c", query]
    return subprocess.run(command, capture_output=True, text=True, check=True, cwd=path.anchor).stdout.split()


def test_a_glob_shows_each_row_once_while_periods_roll_over(lake):
    bars = daily([100 + day % 5 for day in range(700)], start=date(2022, 1, 3))
    for start in range(0, 700, 90):
        lake.ingest(bars[max(start - 5, 0) : start + 90])
    files = pl.read_parquet(lake.path / "bars/timeframe=1d/**/*.parquet", hive_partitioning=True)
    assert files.sort("date")["close"].to_list() == closes(lake) == bars["close"].to_list()
    assert set(files["period"]) == {"2022", "2023", "2024", "recent"}


def test_a_night_leaves_cold_files_alone(lake):
    bars = daily([100] * 600, start=date(2022, 1, 3))
    lake.ingest(bars[:-1])
    cold = {path: path.stat().st_ino for path in lake.path.glob("bars/*=1d/period=[a2]*/*")}
    lake.ingest(bars[-6:])
    assert len(cold) == 3
    assert {path: path.stat().st_ino for path in cold} == cold


def test_patching_one_hourly_bar_changes_only_that_bar(lake):
    start = datetime(2024, 3, 1, tzinfo=UTC)
    bars = intraday([100 + hour / 10 for hour in range(24 * 12)], start, 60, "BTC-USDT")
    for day in range(12):
        lake.ingest(bars[24 * day : 24 * day + 24], "1h")
    assert outcomes(lake.ingest(bars[7].with_columns(volume=99.0), "1h")) == {"updated": 1}
    stored = lake.bars("BTC-USDT", "1h").collect()
    assert stored["close"].to_list() == bars["close"].to_list()
    assert stored["volume"].to_list() == [10] * 7 + [99] + [10] * (24 * 12 - 8)


def test_files_use_only_types_that_other_engines_read(lake):
    lake.ingest(daily([10, 5, -1], split=[0.0, 2.0, 0.0]))
    kinds = {
        str(field.type) for path in lake.path.glob("[!.]*/**/*.parquet") for field in pq.read_schema(path)
    }
    plain = {"int8", "int32", "int64", "double", "bool", "date32[day]", "timestamp[us, tz=UTC]"}
    assert kinds - {"string", "large_string", "string_view"} <= plain


@pytest.mark.parametrize("name", ["a[1]", "l*", "wh?t", "it's", "instrument_id=7/close=1", "ö %20 $bars"])
def test_the_lakes_path_is_only_a_path(tmp_path, name):
    for sibling in ("a1", "lake", "what"):
        make_lake(tmp_path / sibling).ingest(daily([99]))
    lake = make_lake(tmp_path / name)
    lake.ingest(daily([10]))
    assert closes(lake) == column(lake, "select close from adjusted_1d") == [10]
    assert shell(lake.path, "select close from adjusted_1d") == ["10.0"]


def test_every_view_of_an_empty_lake_can_be_read_in_the_shell(lake):
    views = shell(lake.path, "show tables")
    assert {"bars_1d", "adjusted_5m", "features_1h", "latest_1w", "actions", "scan_hits"} <= set(views)
    assert set(shell(lake.path, ";".join(f"select count(*) from {view}" for view in views))) == {"0"}


def test_a_shell_left_open_sees_each_refresh_and_blocks_none(lake):
    command = [DUCKDB, "-init", lake.path / "views.sql", "-noheader", "-csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as session:

        def ask(query):
            print(f"{query};", file=session.stdin, flush=True)
            return session.stdout.readline().strip()

        total = "select sum(close) from adjusted_1d"
        assert ask(total) == "NULL"
        lake.ingest(daily([10, 10]))
        assert ask(total) == "20.0"
        lake.ingest(daily([10, 11]))
        assert ask(total) == "21.0"
        (lake.path / "lake.toml").write_text('[features]\ntwice = "2 * close"')
        lake.ingest(daily([10, 11, 5.5], split=[0.0, 0.0, 2.0]))
        assert ask(total) == "16.0"
        assert ask("select twice from latest_1d") == "11.0"
        session.stdin.close()


def test_a_lazy_frame_keeps_reading_its_own_commit(lake):
    lake.ingest(daily([10]))
    earlier = lake.bars()
    lake.ingest(daily([11]))
    assert earlier.collect()["close"].to_list() == [10]


def test_superseded_files_go_after_a_day(lake):
    lake.ingest(daily([10]))
    lake.ingest(daily([11]))
    folder, two_days_ago = lake.path / ".store/data", time.time() - 2 * 86_400
    for path in folder.iterdir():
        os.utime(path, (two_days_ago, two_days_ago))
    old = set(folder.iterdir())
    reading = lake.bars()
    lake.ingest(daily([12]))
    assert old - set(folder.iterdir())
    assert (reading.collect()["close"].item(), closes(lake)) == (11, [12])


def test_a_moved_lake_and_a_damaged_tree_are_mended_on_opening(lake, tmp_path):
    lake.ingest(daily([10, 11]))
    moved = Path(shutil.move(lake.path, tmp_path / "elsewhere"))
    shutil.rmtree(moved / "bars")
    Lake(moved)
    assert shell(moved, "select sum(close) from bars_1d") == ["21.0"]


def test_a_drive_without_hard_links_gets_copies(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    lake = make_lake(tmp_path)
    lake.ingest(daily([10, 11]))
    assert shell(lake.path, "select sum(close) from bars_1d") == ["21.0"]


def test_a_second_writer_says_that_it_waits_and_readers_go_on(lake):
    waiting = threading.Event()
    lake.events.subscribe(Notice, lambda notice: "Waiting" in notice.message and waiting.set())
    writer = threading.Thread(target=lambda: lake.ingest(daily([10])))
    with FileLock(lake.path / ".store/write.lock"):
        writer.start()
        assert waiting.wait(30)
        assert Lake(lake.path).bars().collect().is_empty()
    writer.join()
    assert closes(lake) == [10]


def test_a_folder_that_is_no_lake_is_left_alone(tmp_path):
    (tmp_path / "runs").mkdir()
    with pytest.raises(UsageError, match=r"is not a lake.*mdlake init"):
        Lake(tmp_path)
    with pytest.raises(UsageError, match="already has a runs"):
        Lake.init(tmp_path)
    assert list(tmp_path.iterdir()) == [tmp_path / "runs"]


def test_a_lake_from_a_newer_version_is_refused_untouched(lake):
    manifest = lake.path / ".store/manifest.json"
    manifest.write_text(json.dumps({"format": 99, "tables": "laid out another way"}))
    for call in (lambda: Lake(lake.path), lambda: lake.ingest(daily([1])), lambda: lake.sql("from runs")):
        with pytest.raises(StoreError, match=r"format 99.*Upgrade mdlake"):
            call()
    assert json.loads(manifest.read_text())["format"] == 99


def test_a_lake_that_lost_its_manifest_is_never_started_afresh(lake):
    lake.ingest(daily([10]))
    (lake.path / ".store/manifest.json").unlink()
    with pytest.raises(StoreError, match="manifest"):
        Lake(lake.path)
    with pytest.raises(UsageError, match="already a lake"):
        Lake.init(lake.path)


@pytest.fixture
def small_disk(tmp_path):
    mounting = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(mounting, capture_output=True, check=False).returncode:
        pytest.skip("needs the right to mount a small tmpfs")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_at_any_point_leaves_the_last_commit(small_disk):
    lake, ballast = make_lake(small_disk / "lake", Clock()), small_disk / "ballast"
    bars = daily([100 + day % 7 for day in range(600)], start=sessions(1, date(2022, 1, 3))[0])
    lake.ingest(bars[:300])
    failures = 0
    for spare in range(0, 1 << 20, 12_288):
        ballast.write_bytes(bytes(shutil.disk_usage(small_disk).free - spare))
        try:
            lake.ingest(bars)
            break
        except StoreError as error:
            assert "No space left" in str(error)
            failures += 1
            assert closes(Lake(lake.path)) == bars["close"][:300].to_list()
            assert lake.sql("from features_1d").height == 300
        finally:
            ballast.unlink()
    assert failures > 5
    assert closes(Lake(lake.path)) == bars["close"].to_list()
    assert shell(lake.path, "select count(*) from bars_1d") == ["600"]


def test_every_defined_table_is_registered():
    modules = [
        importlib.import_module(each.name)
        for each in pkgutil.iter_modules(tables.__path__, f"{tables.__name__}.")
    ]
    defined = {
        value for module in modules for value in vars(module).values() if isinstance(value, tables.Table)
    }
    assert tables.SERIES in defined
    assert [table.name for table in defined - {*tables.ALL, *tables.ticks.TABLES}] == []


def test_a_table_must_state_each_policy():
    with pytest.raises(TypeError, match="'on_merge', 'on_purge', 'derived', and 'synced'"):
        tables.Table("notes", {}, ("id",))
