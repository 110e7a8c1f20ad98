"""`breadth` and `show`."""

from datetime import UTC, date, datetime

import polars as pl
import pytest

from tests.support import daily, intraday, make_lake, sessions

DAYS = sessions(80)


def test_breadth_agrees_with_the_files(sp500, data):
    files = [pl.read_csv(path) for path in (data / "universe/sp500_2013_2018").iterdir()]
    tapes = [bars.filter(pl.col("date") <= "2018-02-05") for bars in files]
    moves = [bars["close"][-1] - bars["close"][-2] for bars in tapes]
    grown = [bars for bars in tapes if bars.height >= 200]
    days = sp500.breadth(start="2018-02-01", end="2018-02-05")
    last = days.row(-1, named=True)
    assert (days.height, last["date"], last["members"]) == (3, date(2018, 2, 5), 505)
    assert (last["advancing"], last["declining"]) == (sum(x > 0 for x in moves), sum(x < 0 for x in moves))
    above = sum(bars["close"][-1] > bars["close"].tail(200).mean() for bars in grown)
    assert last["above_200"] == pytest.approx(above / len(grown))
    lows = sum(bars["low"][-1] == bars["low"].tail(252).min() for bars in tapes if bars.height >= 252)
    assert (last["new_lows"], last["ad_line"]) == (lows, days["advancing"].sum() - days["declining"].sum())


def test_breadth_counts_members_by_day_and_a_split_is_no_decline(lake):
    lake.ingest(daily([10, 11, 6, 7], split=[1, 1, 2, 1]))
    lake.ingest(daily([10, 9, 8, 7], "BBB"))
    lake.add_members("mine", "AAA")
    lake.add_members("mine", "BBB", start=DAYS[2], end=DAYS[2])
    counts = lake.breadth("mine").select("members", "advancing", "declining").rows()
    assert counts == [(1, 0, 0), (1, 1, 0), (2, 1, 1), (1, 1, 0)]


def test_show_keeps_bars_and_averages_on_one_basis(tmp_path):
    lake = make_lake(tmp_path, settings='[scans]\ncheap = "close < 60"\ndear = "close > 60"\n')
    bars = daily([100] * 59 + [50], split=[1] * 59 + [2], low=[100.0] * 5 + [101.0] + [100.0] * 53 + [50.0])
    run = lake.ingest(bars).run
    adjusted, traded = lake.show("AAA"), lake.show("AAA", adjusted=False, bars=3)
    assert adjusted.bars.select("close", "sma_50").tail(2).rows() == [pytest.approx((50, 50))] * 2
    assert traded.bars["sma_20"].to_list() == pytest.approx([100, 100, 50]) == traded.bars["close"].to_list()
    assert (traded.change, traded.scans, traded.marks) == (0, ["cheap"], {DAYS[59]: "S"})
    assert traded.features["sma_20"] == pytest.approx(50)
    assert (traded.health.quarantined, traded.health.last_run["run"]) == (1, run)


def test_show_of_other_timeframes_and_of_no_bars(lake):
    lake.ingest(intraday(range(100, 130), datetime(2024, 3, 4, 14, 30, tzinfo=UTC)), "5m")
    assert lake.show("AAA", "5m").bars["sma_20"][-1] == pytest.approx(119.5)
    empty = lake.show("AAA", "1m")
    assert (empty.bars.height, empty.features, empty.change) == (0, {}, None)


def test_show_survives_a_feature_that_needs_a_missing_series(tmp_path):
    lake = make_lake(tmp_path, settings='[features]\nb = "beta(3)"\ns = "sma(close, 2)"\n[scans]\n')
    lake.ingest(daily([10, 11, 12, 13, 15]))
    shown = lake.show("AAA")
    assert (shown.features, shown.scans) == ({"b": None, "s": pytest.approx(14)}, [])
