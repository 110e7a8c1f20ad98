"""Huge numbers, absurd dates, odd paths and a wrong clock give a result, or an error that names the cause."""

import os
from datetime import date

import polars as pl
import pytest

from mdlake import Lake, MdlakeError, UsageError
from tests.cli.terminal import run
from tests.support import closes, column, daily, make_lake, mdlake, sessions

HUGE, FIRST, LAST = 10**20, "0001-01-01", "9999-12-31"
posix = pytest.mark.skipif(os.name != "posix", reason="Windows allows no such names")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    lake = make_lake(tmp_path_factory.mktemp("extremes"))
    prices = {"AAA": [100 + day % 7 for day in range(40)], "BBB": [100 + day % 5 for day in range(40)]}
    lake.ingest(pl.concat(daily(each, symbol) for symbol, each in prices.items()))
    return lake.path


@pytest.mark.parametrize(
    ("words", "rows"),
    [
        (["scan", "close > 0", "--limit", HUGE], 2),
        (["scan", "close > 0", "--offset", HUGE], 0),
        (["scan", "close > 0", "--start", FIRST, "--end", LAST, "--limit", HUGE, "--offset", 1], 79),
        (["runs", "--last", HUGE], 1),
        (["pairs", "--top", HUGE], 1),
        (["export", "ticks", "--start", FIRST, "--end", LAST], 0),
    ],
)
def test_a_huge_bound_is_no_bound(path, words, rows):
    done = run("--lake", path, *words, "--format", "csv")
    assert (done.returncode, len(done.stdout.splitlines()) - 1) == (0, rows)


def test_huge_counts_in_python(path):
    assert Lake(path).show("AAA", bars=HUGE).bars.height == 40
    assert Lake(path).past_events(last=HUGE).equals(Lake(path).past_events(last=1000))


@pytest.mark.parametrize(
    "words",
    [
        ["fix", "AAA", "--on", FIRST, "--split", 2],
        ["fix", "AAA", "--on", LAST, "--split", 2],
        ["fix", "AAA", "--on", f"{LAST} 23:59", "--timeframe", "1h", "--close", 2],
        ["map", "AAA", "yahoo", "X", "--from", LAST],
        ["map", "AAA", "yahoo", "X", "--to", FIRST],
        ["universe", "add", "mine", "AAA", "--from", LAST],
        ["universe", "remove", "mine", "AAA", "--on", FIRST],
    ],
)
def test_an_absurd_date_is_not_stored(path, words):
    done = run("--lake", path, *words)
    assert (done.returncode, "is out of range" in done.stderr) == (2, True)


def test_other_systems_open_ends_are_open(lake):
    lake.add("AAA")
    lake.map("AAA", "yahoo", "X", start=FIRST, end=date.max)
    assert lake.mappings().rows() == [("AAA", "yahoo", "X", None, None)]


@pytest.mark.parametrize(
    ("size", "content", "message"),
    [(10**9, b"select 1", "larger than 16 MB"), (100, b"PAR1", "is not text"), (0, b"", "is empty")],
)
def test_a_file_that_is_no_query_is_refused(path, tmp_path, size, content, message):
    with (tmp_path / "query.sql").open("wb") as file:
        file.write(content)
        file.truncate(size)
    done = run("--lake", path, "sql", "--file", tmp_path / "query.sql")
    assert (done.returncode, message in done.stderr) == (2, True)


def test_a_query_that_powershell_saved(path, tmp_path):
    (tmp_path / "query.sql").write_text("select 7 as n", encoding="utf-16")
    assert run("--lake", path, "sql", "--file", tmp_path / "query.sql").stdout.split() == ["n", "7"]


@posix
def test_any_character_may_be_in_a_lakes_path(tmp_path):
    lake = make_lake(tmp_path / "a\\b" / 'it\'s "q" $x [1]*? /* %20#\né=1;\\')
    lake.ingest(daily([1, 2]))
    assert closes(lake) == column(lake, "select close from bars_1d order by date") == [1, 2]
    shell = mdlake("--lake", lake.path, "sql", "--format", "csv", stdin="select sum(close) n from bars_1d;")
    assert shell.stdout.split() == ["n", "3.0"]
    assert "path has a backslash" in (lake.path / "views.sql").read_text(encoding="utf-8")


@posix
@pytest.mark.parametrize("name", ["bad\udcff", "nul\0"])
def test_a_path_that_cannot_be_used_is_refused(lake, tmp_path, name):
    for call in (Lake.init, lake.backup, lake.mirror, lambda path: lake.export("bars", f"{path}.csv")):
        with pytest.raises(UsageError, match="cannot be used"):
            call(tmp_path / name)


def test_a_clock_that_was_set_back_is_named(desk):
    days = sessions(20)
    desk.serve(daily(range(100, 120)))
    desk.refresh(days[-2])
    with pytest.raises(MdlakeError, match=f"The clock says {days[0]}.*fetched bars of {days[-2]}"):
        desk.refresh(days[0])
    with pytest.raises(MdlakeError, match="The clock says"):
        desk.lake.fill_gaps()
    assert (desk.lake.status().exit_code, desk.lake.status().troubles) == (3, ["clock"])
    assert desk.refresh(days[-1]).inserted == 1
