"""`universe` and `wide`, on bars and on features."""

import polars as pl
import pytest

from mdlake import UsageError
from tests.support import daily, make_lake, sessions

DAYS = sessions(4)


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = make_lake(tmp_path_factory.mktemp("frames"))
    prices = {"AAA": [10, 11, 12, 13], "BBB": [20, 21, 22, 23], "CCC": [30, 31, 32, 33]}
    bars = pl.concat(daily(closes, symbol) for symbol, closes in prices.items())
    lake.ingest(bars.remove(symbol="CCC", date=DAYS[1]))
    lake.add_members("club", "AAA")
    lake.add_members("club", "BBB", end=DAYS[0])
    lake.add_members("club", "BBB", start=DAYS[3])
    return lake


def wide(rows):
    return rows.collect().to_dict(as_series=False)


def test_a_wide_frame_has_a_column_for_each_symbol_and_fills_nothing_in(lake):
    assert wide(lake.bars(["CCC", "AAA"], wide=True)) == {
        "date": DAYS,
        "AAA": [10, 11, 12, 13],
        "CCC": [30, None, 32, 33],
    }
    assert wide(lake.bars("AAA", end=DAYS[0], wide="volume")) == {"date": DAYS[:1], "AAA": [1000]}
    assert wide(lake.features(["a=close + 1", "b=close > 10"], "AAA", wide="b"))["AAA"] == [
        False,
        True,
        True,
        True,
    ]
    assert wide(lake.bars(start="2025-01-01", wide=True)) == {"date": []}


def test_a_universe_keeps_each_days_members(lake):
    assert wide(lake.bars(universe="club", wide=True)) == {
        "date": DAYS,
        "AAA": [10, 11, 12, 13],
        "BBB": [20, None, None, 23],
    }
    assert lake.bars(["BBB", "CCC"], universe="club").collect()["close"].to_list() == [20, 23]
    assert lake.bars("CCC", universe="club").collect().is_empty()
    assert lake.features("rsi(2)", "CCC", universe="club").collect().is_empty()


def test_features_look_back_before_a_member_joined_and_rank_as_a_scan_does(lake):
    assert wide(lake.features("lag(close, 1)", universe="club", wide=True))["BBB"] == [None, None, None, 22]
    ranks = lake.features("place=rank(close)", universe="club").collect().sort("date", "symbol")
    hits = lake.scan("close > 0", universe="club", start=DAYS[0], columns="place=rank(close)")
    assert ranks["symbol", "date", "place"].equals(hits["symbol", "date", "place"])
    assert ranks["place"].max() == 2


def test_mistakes_are_explained(lake):
    with pytest.raises(UsageError, match="'close'"):
        lake.bars(wide="clsoe")
    with pytest.raises(UsageError, match="one expression"):
        lake.features(wide=True)
    with pytest.raises(UsageError, match="'club'"):
        lake.bars(universe="clubs")
