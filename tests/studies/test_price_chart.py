"""The bars of a chart, and the expressions that are drawn with them."""

import shutil
from datetime import date

import polars as pl
import pytest

from mdlake import Lake, UsageError
from mdlake.model.schemas import OHLCV
from tests.pages.support import figures_of
from tests.support import Clock, daily, make_lake, night_of, sessions

# From Monday 4 March 2024 to Wednesday 8 May. Friday 29 March is a holiday.
DAYS = sessions(47)
SPLIT = DAYS.index(date(2024, 4, 3))


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = make_lake(tmp_path_factory.mktemp("chart") / "lake", Clock(night_of(DAYS[-1])))
    closes = [(100.0 + at) * (2 if at < SPLIT else 1) for at in range(47)]
    split = [2.0 if at == SPLIT else 1.0 for at in range(47)]
    lake.ingest(pl.concat([daily(closes, "AAA", split=split), daily(range(50, 97), "BBB")], how="diagonal"))
    return lake


def test_each_expression_is_adjusted_by_its_own_units(lake):
    asked = {"overlays": ["lag(close, 1)", "close - 2"], "panes": ["v=volume", "returns(1)", 'of("BBB")']}
    adjusted, traded = (lake.show("AAA", adjusted=each, details=False, **asked) for each in (True, False))
    assert adjusted.overlays.row(1) == (100, 100) and traded.overlays.row(1) == (200, 200)
    assert adjusted.panes.row(1) == pytest.approx((2000, 0.01, 51))
    assert traded.panes.row(1) == pytest.approx((1000, 0.01, 51))


def test_another_instruments_prices_are_adjusted_for_its_own_splits(lake):
    panes = ['of("AAA")', 'close / of("AAA")', 'of("AAA", volume)']
    adjusted = lake.show("BBB", details=False, panes=panes).panes
    assert adjusted[panes[0]].to_list() == pytest.approx(range(100, 147))
    assert adjusted.row(0) == pytest.approx((100, 0.5, 2000))
    assert lake.show("BBB", end=DAYS[5], details=False, panes=panes).panes.row(0) == adjusted.row(0)
    assert lake.show("BBB", "1w", details=False, panes=panes).panes.row(0)[0] == 104
    assert lake.show("BBB", adjusted=False, details=False, panes=panes).panes.row(0) == (200, 0.25, 1000)


@pytest.mark.parametrize("adjusted", [True, False])
def test_weeks_are_the_lakes_own_and_then_the_week_under_way(lake, adjusted):
    chart = lake.show("AAA", "1w", adjusted=adjusted, overlays="sma(close, 2)")
    columns = ["date", "open", "high", "low", "close", "volume"]
    weeks = lake.bars("AAA", "1w", adjusted=adjusted).select(columns).collect().rows()
    assert chart.bars.select(columns).rows() == weeks
    assert chart.candles.select(columns).rows() == [*weeks, (DAYS[-1], 144, 146, 144, 146, 3000)]
    means = lake.features({"mean": "sma(close, 2)"}, "AAA", "1w").collect()
    expected = means["mean"] * means["factor"] if adjusted else means["mean"]
    assert chart.overlays.to_series().to_list() == pytest.approx([*expected, 144.5])
    assert (chart.change, chart.candles["change"][-1]) == pytest.approx((143 / 138 - 1, 146 / 143 - 1))


def test_lines_skip_a_period_that_lacks_a_session_as_scans_do(tmp_path):
    days = sessions(130)
    lake = make_lake(tmp_path / "lake", Clock(night_of(days[-1])))
    bars = pl.concat(daily([100 + at * at % 7 for at in range(130)], symbol) for symbol in ("AAA", "BBB"))
    lake.ingest(bars.remove(symbol="AAA", date=date(2024, 5, 15)))
    for interval, function, skipped in (
        ("1w", "weekly", date(2024, 5, 17)),
        ("1mo", "monthly", date(2024, 5, 31)),
    ):
        chart = lake.show("AAA", interval, overlays=["sma(close, 2)", "ema(close, 3)"], details=False)
        assert skipped in chart.candles["date"] and skipped not in chart.bars["date"]
        [figure] = figures_of(chart.write_html())
        assert [figure["times"][at] for at, *_ in figure["marks"]] == [str(skipped)]
        texts = {name: f"{function}({each})" for name, each in zip("ab", chart.overlays.columns, strict=True)}
        scanned = lake.features(texts, "AAA").select("date", "a", "b").collect()
        drawn = chart.overlays.with_columns(chart.candles["date"]).head(-1).join(scanned, "date")
        assert drawn.height >= 5 and drawn["b"].count()
        assert drawn[:, :2].to_numpy() == pytest.approx(drawn["a", "b"].to_numpy(), nan_ok=True)


def test_weeks_that_the_lake_stores_are_the_ones_drawn(lake, tmp_path):
    own = Lake(shutil.copytree(lake.path, tmp_path / "copy"), clock=Clock(night_of(DAYS[-1])))
    weeks = own.bars("BBB", "1w").select("symbol", "date", *OHLCV).collect().with_columns(volume=7.0)
    own.ingest(weeks, "1w")
    chart = own.show("BBB", "1w", bars=3, panes="volume")
    assert chart.bars["date", "volume"].equals(weeks["date", "volume"].tail(3))
    assert chart.panes["volume"].to_list() == [7, 7, 7, 3000]


def test_months_count_months_unless_they_need_another_instrument(lake):
    chart = lake.show("AAA", "1mo", overlays="sma(close, 2)", panes='of("BBB")')
    assert chart.candles.select("date", "open", "close").rows() == [
        (date(2024, 3, 29), 100, 118),
        (date(2024, 4, 30), 119, 140),
        (DAYS[-1], 141, 146),
    ]
    assert chart.overlays.to_dict(as_series=False) == {"sma(close, 2)": [None, 129, 143]}
    assert chart.panes.to_dict(as_series=False) == {'of("BBB"), daily': [68, 90, 96]}


def test_a_chart_that_ends_early_sees_nothing_later(lake):
    chart = lake.show("BBB", "1w", end=DAYS[6], bars=2, overlays="close", details=False)
    assert (chart.candles["close"].to_list(), chart.overlays["close"].to_list()) == ([54, 56], [54, 56])
    with pytest.raises(UsageError, match="is text"):
        lake.show("AAA", panes="market")


def test_a_star_among_the_columns_adds_what_the_scan_mentions(lake):
    hits = lake.scan("returns(1) > 0 and close > sma(close, 3)", columns=["*", "up=returns(1)"])
    assert hits.columns == ["symbol", "date", "close", "up", "sma(close, 3)"]


@pytest.mark.parametrize(("symbol", "months"), [("US10Y", 2), ("AAA", 1)])
def test_a_bond_holiday_costs_only_a_stock_its_month(tmp_path, symbol, months):
    days = [day for day in sessions(44, date(2024, 9, 3)) if day != date(2024, 10, 14)]
    lake = make_lake(tmp_path / "lake", clock=Clock(night_of(days[-1])))
    lake.ingest(daily([4 + at / 100 for at in range(len(days))], symbol, date=days))
    counted = lake.show(symbol, "1mo", details=False).bars["date"].to_list()
    assert counted == [date(2024, 9, 30), date(2024, 10, 31)][:months]
