"""What the gate holds, flags and skips, for each asset class."""

import dataclasses
from datetime import UTC, date, datetime

import polars as pl
import pytest

from mdlake import InputError, MarketData
from mdlake.events import DataQualityAlert
from tests.support import closes, column, daily, make_lake, outcomes, sessions

DAYS = sessions(20)
NAN, SATURDAY = float("nan"), date(2024, 3, 9)


def after_a_good_bar(symbol, bar, day=DAYS[1]):
    rows = [(symbol, DAYS[0], 10, 11, 9, 10, 500), (symbol, day, *bar)]
    schema = {"symbol": pl.String, "date": pl.Date} | dict.fromkeys(
        ["open", "high", "low", "close", "volume"], pl.Float64
    )
    return pl.DataFrame(rows, schema, orient="row")


@pytest.mark.parametrize(
    ("symbol", "bar", "day", "check"),
    [
        ("AAA", (None, 11, 9, 10, 5), DAYS[1], "completeness"),
        ("AAA", (10, 11, 9, NAN, 5), DAYS[1], "completeness"),
        ("AAA", (10, float("inf"), 9, 10, 5), DAYS[1], "completeness"),
        ("AAA", (10, 11, 9, 10, 5), date(2031, 3, 4), "freshness"),
        ("AAA", (10, 11, 9, 10, 5), date(24, 3, 4), "freshness"),
        ("AAA", (10, 10, 10, 10, 0), SATURDAY, "freshness"),
        ("AAA", (10, 9, 11, 10, 5), DAYS[1], "validity"),
        ("AAA", (10, 11, 9, 10, -5), DAYS[1], "validity"),
        ("AAA", (0, 0, 0, 25, 5), DAYS[1], "validity"),
        ("BTC-USDT", (1, 1, -1, 1, 5), DAYS[1], "validity"),
        ("AAA", (10, 11, 9, 11.01, 5), DAYS[1], "consistency"),
        ("VIX", (8.9, 11, 9, 10, 0), DAYS[1], "consistency"),
    ],
)
def test_quarantined(lake, symbol, bar, day, check):
    report = lake.ingest(after_a_good_bar(symbol, bar, day))
    assert outcomes(report) == {"inserted": 1, "quarantined": 1}
    assert report.checks.select("check_name", "rows").rows() == [(check, 1)]
    assert lake.sql("select symbol, date, check_name, run from quarantine").rows() == [
        (symbol, day, check, report.run)
    ]


FLAGGED = [
    ("AAA", (10, 11, 9, 10, None), DAYS[1], "no_volume"),
    ("AAA", (10, 11, 9, 10, 0), DAYS[1], "zero_volume"),
    ("AAA", (10, 11, 9, 10, 5), SATURDAY, "closed_day"),
    ("AAA", (10, 11, 4, 4, 5), DAYS[1], "large_move"),
    ("GC.FUT", (10, 11, 9, 11.5, 5), DAYS[1], "outside_range"),
    ("EUR-USD", (10, 11, 9, 11.01, 0), DAYS[1], "outside_range"),
]
CLEAN = [
    ("EUR-USD", (10, 11, 9, 10, 0), DAYS[1], None),
    ("VIX", (10, 21, 9, 20, None), DAYS[1], None),
    ("US10Y", (0.1, 0.1, -0.1, 0, 0), DAYS[1], None),
    ("BTC-USDT", (10, 11, 9, 10, 5), SATURDAY, None),
    ("AAA", (8, 8.1, 7.888531208038331, 7.88853120803833, 5), DAYS[1], None),
]


@pytest.mark.parametrize(("symbol", "bar", "day", "flags"), FLAGGED + CLEAN)
def test_kept(lake, symbol, bar, day, flags):
    assert outcomes(lake.ingest(after_a_good_bar(symbol, bar, day))) == {"inserted": 2}
    assert column(lake, "select flags from bars_1d order by date") == [None, flags]


@pytest.mark.parametrize(("symbol", "bar", "day", "flags"), FLAGGED + CLEAN)
def test_strict_quarantines_what_would_be_flagged(tmp_path, symbol, bar, day, flags):
    lake = make_lake(tmp_path, settings="[gate]\nstrict = true")
    assert lake.ingest(after_a_good_bar(symbol, bar, day)).quarantined == (flags is not None)


def test_a_future_may_trade_below_zero(lake):
    lake.ingest(after_a_good_bar("CL.FUT", (17.73, 17.85, -40.32, -37.63, 5)))
    assert closes(lake, "CL.FUT") == [10, -37.63]


def test_the_minimum_volume_is_a_setting_of_the_asset_class(tmp_path):
    lake = make_lake(tmp_path, settings="[gate.equity]\nmin_volume = 100")
    report = lake.ingest(
        pl.concat([after_a_good_bar(symbol, (10, 11, 9, 10, 99)) for symbol in ("AAA", "BTC-USDT")])
    )
    assert report.checks.select("symbol", "check_name").rows() == [("AAA", "volume")]


def test_an_empty_placeholder_is_skipped_with_its_reason(lake):
    report = lake.ingest(after_a_good_bar("AAA", (None,) * 5))
    assert report.checks.select("outcome", "reason").rows() == [("skipped", "empty placeholder row")]
    assert lake.sql("from quarantine").is_empty()


def test_a_bad_row_never_replaces_a_good_one(lake):
    lake.ingest(daily([24, 25]))
    lake.ingest(daily([25], start=DAYS[1], open=0.0, high=0.0, low=0.0))
    assert column(lake, "select low from bars_1d order by date") == [24, 25]


def test_a_provider_that_loses_a_volume_does_not_spoil_the_bar(desk):
    desk.serve(daily([10, 11]))
    desk.refresh(DAYS[1])
    desk.serve(daily([10, 11, 12], volume=[1000.0, 0.0, 1000.0]))
    assert outcomes(desk.refresh(DAYS[2])) == {"inserted": 1, "unchanged": 1, "skipped": 1}
    assert column(desk.lake, "select volume from bars_1d") == [1000] * 3


def test_three_failures_raise_one_alert_and_seeing_them_again_raises_none(desk):
    heard = []
    desk.lake.events.subscribe(DataQualityAlert, heard.append)
    desk.serve(daily([10] * 6, high=[10.0, 10.0, 9.0, 9.0, 9.0, 10.0]))
    desk.serve(daily([10] * 6, symbol="BBB", high=[10.0, 10.0, 10.0, 9.0, 9.0, 10.0]))
    first = desk.refresh(DAYS[5])
    assert [(alert.run, alert.symbol) for alert in heard] == [(first.run, "AAA")]

    second = desk.refresh(DAYS[5])
    assert (first.quarantined, second.quarantined, second.skipped) == (5, 0, 5)
    assert desk.lake.sql("select kind, symbol from alerts").rows() == [("DATA_QUALITY_ALERT", "AAA")]
    assert desk.lake.sql("from quarantine").height == 5


def test_a_corrected_row_closes_its_quarantine_entry(lake):
    lake.ingest(daily([10, 10], high=[10.0, 9.0]))
    lake.ingest(daily([10, 10]))
    assert column(lake, "select state from quarantine") == ["replaced"]


def test_of_rows_that_disagree_the_last_is_kept_and_flagged(lake):
    report = lake.ingest(pl.concat([daily([10, 11]), daily([10, 12])]))
    assert outcomes(report) == {"inserted": 2, "quarantined": 1, "skipped": 1}
    assert lake.sql("select close, flags from bars_1d order by date").rows() == [
        (10, None),
        (12, "contradicted"),
    ]


def test_a_series_that_stops_is_stale_and_a_backfill_is_not(desk):
    desk.serve(daily([10] * 5))
    desk.serve(daily([10] * 20, symbol="BBB"))
    assert desk.refresh(DAYS[7]).items["cause"].to_list() == [None, None]
    report = desk.refresh(DAYS[8])
    assert report.items.select("symbol", "cause").rows() == [("AAA", "stale"), ("BBB", None)]
    assert desk.lake.ingest(daily([1], symbol="OLD", start=date(2001, 3, 1))).items["cause"].to_list() == [
        None
    ]


def test_market_data_values_are_frozen_and_take_the_same_path(lake):
    bar = MarketData("THYAO.IS", datetime(2024, 3, 4, tzinfo=UTC), 10, 11, 9, 10.5, 100, "EQUITY", "mine")
    with pytest.raises(dataclasses.FrozenInstanceError):
        bar.close = 1
    report = lake.ingest([bar, dataclasses.replace(bar, ticker="AAA", high=1)])
    assert outcomes(report) == {"inserted": 1, "quarantined": 1}
    assert lake.sql("select symbol, date, close, source from bars_1d").rows() == [
        ("THYAO.XIST", DAYS[0], 10.5, "mine")
    ]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (daily([1]).drop("close"), "no close column"),
        (daily([1]).with_columns(date=pl.lit("03/04/2024")), "Convert that column"),
        (daily([1]).with_columns(date=20240304), "Convert them to dates"),
        (daily([1]).with_columns(close=pl.lit("n/a")), "Convert that column"),
        (daily([1]).with_columns(symbol=700), "leading zeros"),
        (daily([1, 2]).with_columns(symbol=pl.Series(["A", None])), "Row 1 has no symbol"),
        ([{"close": 1}], "Cannot ingest a dict"),
    ],
)
def test_a_frame_that_cannot_be_read_is_refused_whole(lake, frame, message):
    with pytest.raises(InputError, match=message):
        lake.ingest(frame)
    assert lake.runs().is_empty()


def test_pandas_lazy_and_empty_frames_are_taken(lake):
    lake.ingest(daily([1]).to_pandas())
    lake.ingest(daily([1, 1.1]).lazy())
    assert outcomes(lake.ingest(daily([1]).clear())) == {}
    assert closes(lake) == [1, 1.1]
