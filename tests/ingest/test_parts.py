"""A merge that would read many stored bars goes a few instruments at a time, with the same result."""

import polars as pl
import pytest
from pytest import approx

from mdlake.ingest import merge
from tests.support import Desk, actions, closes, daily, sessions

DAYS, SYMBOLS = sessions(51), ["AAA", "BBB", "CCC", "DDD", "EEE", "FFF"]
WALK = [100 + (day * 7) % 11 for day in range(51)]


@pytest.fixture
def windows(monkeypatch):
    """Limit a merge to two histories, and list how many stored bars each one reads."""
    sizes, read_window = [], merge.read_window

    def counting(*arguments):
        sizes.append((window := read_window(*arguments)).height)
        return window

    monkeypatch.setattr("mdlake.ingest.parts._ROWS_AT_ONCE", 100)
    monkeypatch.setattr(merge, "read_window", counting)
    return sizes


def histories(days=50):
    return pl.concat(daily(WALK[:days], symbol) for symbol in SYMBOLS)


def test_a_providers_short_history_over_a_long_import(tmp_path, yahoo, windows):
    desk = Desk(tmp_path, yahoo)
    desk.lake.ingest(histories())
    for symbol in SYMBOLS:
        desk.serve(daily(WALK[45:], symbol, DAYS[45]), actions((DAYS[50], "dividend", 1.0)))

    run = desk.refresh(DAYS[50])

    assert (run.succeeded, run.inserted, run.unchanged, run.new_actions) == (6, 6, 30, 6)
    assert max(windows) == 100
    for symbol in SYMBOLS:
        assert closes(desk.lake, symbol) == WALK
        assert closes(desk.lake, symbol, adjusted=True)[0] == approx(100 * (1 - 1 / WALK[49]))


def test_a_few_traded_bars_over_an_adjusted_import(lake, windows):
    lake.ingest(histories(), basis="splits")
    halved = [WALK[48] * 2, WALK[49], WALK[50]]

    lake.ingest(pl.concat(daily(halved, symbol, DAYS[48], split=[1.0, 2.0, 1.0]) for symbol in SYMBOLS))

    assert max(windows) == 100
    for symbol in SYMBOLS:
        assert closes(lake, symbol) == [2 * close for close in WALK[:49]] + WALK[49:]
        assert closes(lake, symbol, adjusted=True) == approx(WALK)


def test_a_file_of_actions_alone(lake, tmp_path, windows):
    lake.ingest(histories())
    lines = [f"{symbol},{DAYS[day]},1" for symbol in SYMBOLS for day in (1, 49)]
    (file := tmp_path / "dividends.csv").write_text("\n".join(["symbol,date,dividend", *lines]))

    lake.import_files(file)

    assert max(windows) == 150  # the third history begins just below the limit
    first = 100 * (1 - 1 / WALK[0]) * (1 - 1 / WALK[48])
    assert [closes(lake, symbol, adjusted=True)[0] for symbol in SYMBOLS] == approx([first] * 6)
