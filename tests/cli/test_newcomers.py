"""Wrong guesses, help, completion and other people's shells."""

import errno
import os
import re
import subprocess
import sys
from datetime import date

import polars as pl
import pytest
import typer

from mdlake.cli import app, session
from tests.cli.terminal import run
from tests.support import daily, make_lake, sessions

DAYS = sessions(3)


@pytest.fixture
def here(tmp_path, monkeypatch):
    """./lake, in which no instrument has a provider."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MDLAKE_PATH", raising=False)
    lake = make_lake(tmp_path / "lake")
    lake.ingest(daily([10, 11, 12]))
    lake.add_members("mine", "AAA")
    return lake


def test_help_lists_each_command_once_and_no_python_type():
    listed = re.findall(r"^  ([a-z]+)  ", run("--help").stdout, re.MULTILINE)
    assert sorted(listed) == sorted(typer.main.get_command(app).commands)
    assert "Check and repair:\n  status " in run("help").stdout
    printed = run("help", "export", "bars").stdout
    assert printed.startswith("Usage: mdlake export bars [OPTIONS] [SYMBOL]...\n") and "str" not in printed


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("update", "Did you mean 'refresh'?"),
        ("symbols", "Did you mean 'list'?"),
        ("add names.txt", "--file names.txt"),
        ("export bars AAA out.csv", "--to out.csv"),
        ("sql mine.sql", "--file mine.sql"),
        ("explain AAA oversold", "`mdlake explain oversold AAA`"),
        ("status --lake", "requires an argument"),
    ],
)
def test_a_wrong_guess_is_told_the_right_words(here, words, advice):
    ended = run(*words.split())
    assert ended.returncode == 2 and advice in ended.stderr


def test_the_lake_may_be_named_after_the_command(here):
    make_lake(here.path.with_name("other")).ingest(daily([5], "OTHER"))
    for words in (["--lake", "other"], ["--lake=other"]):
        assert run("sql", "select symbol from latest_1d", *words).stdout == "symbol\nOTHER\n"


def test_no_lake_is_made_inside_a_lake(here, monkeypatch):
    monkeypatch.chdir(here.path)
    ended = run("add", "AAA")
    assert (ended.returncode, (here.path / "lake").exists()) == (2, False)
    assert "--lake ." in ended.stderr


def test_after_the_demo_a_missing_lake_points_to_it(here):
    here.path.rename("demo-lake")
    assert "--lake demo-lake" in run("status").stderr


def test_list_shows_each_instrument_with_its_state_and_days(here):
    here.ingest(daily([5], "BBB"))
    here.delist("BBB", DAYS[1])
    assert here.instruments().select("symbol", "state", "timeframes", "first", "last").rows() == [
        ("AAA", "active", "1d", DAYS[0], DAYS[2]),
        ("BBB", "delisted", "1d", DAYS[0], DAYS[0]),
    ]
    assert [line.split()[0] for line in run("list", "bb").stdout.splitlines()] == ["symbol", "BBB"]


def test_a_long_list_is_added_in_a_line_for_each_kind(here):
    lines = run("add", *(f"S{number}" for number in range(30)), "BTC-USDT").stdout.splitlines()
    assert [line.split("  ")[0] for line in lines] == ["symbols", "S0, S1, S2 and 27 more", "BTC-USDT"]


def test_the_ledger_counts_removed_rows(here):
    assert "removed" not in run("runs").stdout
    here.undo(1)
    header, first, _, second = (line.split() for line in run("runs").stdout.splitlines())
    assert (header[-1], first[-1], second[-1]) == ("removed", "0", "3")
    assert "Removed      3 bars: AAA" in run("runs", 3).stdout


def test_a_scan_of_a_sunday_leaves_out_the_closed_market(here):
    here.ingest(pl.concat([daily([5], "BBB"), daily([5], "BTC-USDT", date=[date(2024, 3, 10)])]))
    result = here.scan_result("close > 0", "2024-03-10")
    assert (result.dates, result.no_bar, result.dropped.height) == ({"CRYPTO": date(2024, 3, 10)}, 0, 0)
    here.ingest(daily([5], "BTC-USDT", date=[date(2024, 3, 11)]))
    assert here.scan_result("close > 0", "2024-03-11").no_bar > 0


def test_a_tiny_price_among_large_ones_does_not_read_as_zero(here):
    query = "select if(range = 0, 0.0000123, 100 + range / 7)::double as close from range(30)"
    assert run("sql", query).stdout.split()[1:3] == ["1.23e-05", "100.14"]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("show A", "AAA"),
        ("--lake lake scan overs", "oversold"),
        ("study x --universe ", "mine"),
        ("export bars --timeframe 1", "1m 15m 1h 1d 1w"),
        ("--lake nowhere show A", ""),
    ],
)
def test_tab_offers_what_the_lake_has(here, monkeypatch, typed, offered):
    monkeypatch.setenv("_MDLAKE_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"mdlake {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split(" "))))
    ended = run()
    assert (ended.returncode, ended.stdout.split()) == (0, offered.split())


@pytest.mark.parametrize("form", ["table", "csv"])
def test_a_closed_pipe_ends_a_command_quietly(lake, form):
    reading, writing = os.pipe()
    os.close(reading)
    words = [sys.executable, "-m", "mdlake", "--lake", lake.path, "sql", "from range(9)", "--format", form]
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    ended = subprocess.run(words, stdout=writing, stderr=subprocess.PIPE, env=buffered, check=False)
    os.close(writing)
    assert (ended.returncode, ended.stderr) == (1, b"")


def test_windows_has_its_own_quotes_and_closed_pipes(monkeypatch):
    invalid = OSError(errno.EINVAL, "Invalid argument")
    monkeypatch.setattr(session, "WINDOWS", False)
    assert (session.quoted("my lake"), session.is_closed_pipe(invalid)) == ("'my lake'", False)
    monkeypatch.setattr(session, "WINDOWS", True)
    assert [session.quoted(word) for word in (r"C:\lakes\a", r"C:\R&D lake")] == [
        r"C:\lakes\a",
        r'"C:\R&D lake"',
    ]
    assert session.is_closed_pipe(invalid)
    assert not session.is_closed_pipe(OSError(errno.EINVAL, "Invalid argument", "what?.csv"))
