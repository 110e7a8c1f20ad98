"""Series that have only a close, and bars whose open is unknown."""

import polars as pl
import pytest

from mdlake import InputError, UsageError
from tests.support import PRICES, closes, column, daily, make_lake, outcomes, sessions

DAYS = sessions(40)


def close_only(values, **options):
    return daily(values, **options).select("symbol", "date", "close")


def ranged(values, **options):
    return daily(values, **options).with_columns(high=pl.col("close") + 1, low=pl.col("close") - 1)


def prices(lake, timeframe="1d"):
    return lake.sql(f"select {', '.join(PRICES)}, flags from bars_{timeframe} order by date").rows()


def test_a_series_with_only_a_close_is_stored_and_extended(lake):
    assert outcomes(lake.ingest(close_only([4.1, 4.2]))) == {"inserted": 2}
    assert outcomes(lake.ingest(close_only([4.1, 4.2, 4.2]))) == {"inserted": 1, "unchanged": 2}
    assert prices(lake) == [(None, None, None, close, None) for close in (4.1, 4.2, 4.2)]


def test_a_provider_may_give_only_closes(desk):
    desk.serve(daily([10, 11, 12], open=None, high=None, low=None, volume=None))
    desk.refresh(DAYS[1])
    assert outcomes(desk.refresh(DAYS[2])) == {"inserted": 1, "unchanged": 2}
    assert prices(desk.lake)[-1] == (None, None, None, 12, None)


def test_a_series_that_has_the_other_prices_still_needs_them(lake):
    lake.ingest(ranged([10, 11]))
    assert outcomes(lake.ingest(close_only([11, 12], start=DAYS[1]))) == {"quarantined": 2}
    holed = pl.concat([close_only([10], symbol="BBB"), ranged([10, 11], symbol="BBB")[1:]], how="diagonal")
    assert outcomes(lake.ingest(holed)) == {"inserted": 1, "quarantined": 1}
    assert set(lake.quarantine()["reason"]) == {"missing price"}


def test_a_series_may_gain_the_other_prices_later(lake):
    lake.ingest(close_only([10, 11]))
    lake.ingest(ranged([12, 13], start=DAYS[2]))
    assert outcomes(lake.ingest(close_only([10, 11]))) == {"unchanged": 2}
    assert outcomes(lake.ingest(lake.bars("AAA", adjusted=False))) == {"unchanged": 4}


def test_a_strict_gate_needs_all_four_prices(tmp_path):
    lake = make_lake(tmp_path, settings="[gate]\nstrict = true")
    assert outcomes(lake.ingest(close_only([10, 11]))) == {"quarantined": 2}
    assert outcomes(lake.ingest(ranged([10, 11], symbol="BBB", open=0.0))) == {"quarantined": 2}


@pytest.mark.parametrize("close", [0, -1, float("inf")])
def test_a_lone_close_is_still_checked(lake, close):
    assert outcomes(lake.ingest(close_only([10, close]))) == {"inserted": 1, "quarantined": 1}


@pytest.mark.parametrize("frame", [daily([1]).drop("low"), close_only([1]).with_columns(Open=1.0)])
def test_a_frame_with_some_of_the_other_prices_is_refused(lake, frame):
    with pytest.raises(InputError, match="or close alone"):
        lake.ingest(frame)


@pytest.mark.parametrize("symbol", ["JNJ", "VIX"])
def test_an_open_of_zero_is_stored_as_unknown(lake, tmp_path, symbol):
    assert outcomes(lake.ingest(ranged([10, 11], symbol=symbol, open=[0.0, 11.0]))) == {"inserted": 2}
    assert prices(lake) == [(None, 11, 9, 10, "no_open"), (11, 12, 10, 11, None)]
    copy = make_lake(tmp_path / "copy")
    copy.ingest(lake.bars(symbol, adjusted=False))
    assert prices(copy) == prices(lake)


def test_an_open_of_zero_inside_the_range_is_a_price(lake):
    lake.ingest(ranged([0.5], symbol="US10Y", open=0.0))
    assert prices(lake) == [(0, 1.5, -0.5, 0.5, None)]


def test_an_unknown_open_never_replaces_a_known_one(lake):
    lake.ingest(ranged([10]))
    assert outcomes(lake.ingest(ranged([10], open=0.0))) == {"skipped": 1}
    assert prices(lake) == [(10, 11, 9, 10, None)]


def test_a_fix_needs_only_the_prices_that_the_series_has(lake):
    lake.ingest(close_only([10, 11]))
    lake.fix("AAA", DAYS[1], close=10.5)
    lake.fix("AAA", DAYS[2], close=10.7)
    assert closes(lake) == [10, 10.5, 10.7]
    with pytest.raises(UsageError, match="no high, low"):
        lake.fix("AAA", DAYS[1], open=10.4)


def test_a_fix_can_correct_a_bar_with_no_open_or_give_it_one(lake):
    lake.ingest(ranged([10, 11], open=0.0))
    lake.fix("AAA", DAYS[0], close=10.5)
    lake.fix("AAA", DAYS[1], open=10.8)
    assert prices(lake) == [(None, 11, 9, 10.5, "no_open"), (10.8, 12, 10, 11, None)]


def test_closes_alone_show_a_split_that_was_not_applied(lake):
    frame = close_only([100] * 6).with_columns(split=pl.Series([0.0, 0, 0, 4, 0, 0]))
    assert outcomes(lake.ingest(frame)) == {"inserted": 3, "quarantined": 3}


def test_a_repeated_day_is_flagged_until_it_is_corrected(lake):
    lake.ingest(ranged([10, 11]))
    report = lake.ingest(ranged([11, 12], start=DAYS[2]))
    assert report.checks.select("outcome", "reason").rows() == [("flagged", "repeats the bar before it")]
    assert column(lake, "select flags from bars_1d order by date") == [None, None, "repeated_bar", None]
    lake.ingest(ranged([11.5], start=DAYS[2]))
    assert column(lake, "select flags from bars_1d") == [None] * 4


@pytest.mark.parametrize(
    "frame", [daily([10, 10]), ranged([10, 10], volume=0.0), ranged([10, 10], volume=[5.0, 6.0])]
)
def test_a_quiet_day_is_no_repeat(lake, frame):
    lake.ingest(frame)
    assert column(lake, "select flags from bars_1d") == [None] * 2
