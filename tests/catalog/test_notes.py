"""Notes and the watchlist."""

from datetime import UTC, date, datetime

import polars as pl
import pytest

from mdlake import UsageError
from tests.support import Clock, daily, make_lake, mdlake

FRIDAY, SUNDAY = date(2024, 3, 8), date(2024, 3, 10)


@pytest.fixture
def lake(tmp_path):
    """It is Sunday evening in New York, and Monday in UTC."""
    lake = make_lake(tmp_path / "lake", Clock(datetime(2024, 3, 11, 1, tzinfo=UTC)))
    lake.ingest(pl.concat([daily(range(100, 105), "AAA"), daily(range(50, 55), "BBB")]))
    return lake


def test_a_note_has_its_markets_date_and_the_newest_scan_sees_the_watchlist(lake):
    assert lake.note("aaa", " it's [b]; -- up ").rows() == [("AAA", SUNDAY, "it's [b]; -- up")]
    assert lake.sql("select symbol, date, text from notes").rows() == lake.note().rows()
    assert lake.scan("close > 0", universe="watchlist")["symbol"].to_list() == ["AAA"]
    assert lake.scan("close > 0", universe="watchlist", start="2024-01-01")["date"].to_list() == [FRIDAY]


def test_reading_adds_nothing_and_notes_outlast_the_watchlist(lake):
    assert lake.note("BBB").is_empty() and lake.universes().is_empty()
    assert lake.note("BBB", "").is_empty()
    lake.note("AAA", "one")
    lake.remove_members("watchlist", "AAA")
    assert lake.members("watchlist")["symbol"].to_list() == ["BBB"]
    assert lake.note("AAA", "two")["text"].to_list() == ["one", "two"]
    assert lake.members("watchlist")["symbol"].to_list() == ["AAA", "BBB"]
    assert lake.note("AAA", undo=True)["text"].to_list() == ["one"]
    for symbol, told in (("BBB", "no note"), (None, "one symbol"), ("ZZZ", "not in this lake")):
        with pytest.raises(UsageError, match=told):
            lake.note(symbol, undo=True)


def test_notes_follow_a_merge_and_a_rename(lake):
    lake.add("CCC")
    lake.note("CCC", "first")
    lake.note("AAA", "second")
    lake.merge("CCC", "AAA")
    lake.rename("AAA", "DDD", FRIDAY)
    assert lake.note().select("symbol", "text").rows() == [("DDD", "first"), ("DDD", "second")]
    assert lake.members("watchlist")["symbol"].to_list() == ["DDD"]


def test_the_command_joins_its_words(lake):
    ended = mdlake("--lake", lake.path, "note", "aaa", "wait", "for 110")
    assert "wait for 110" in ended.stdout and "AAA is on the watchlist." in ended.stderr
