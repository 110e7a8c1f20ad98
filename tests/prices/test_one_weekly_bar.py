"""Every reader sees the same weekly bar, and no symbol's bars depend on another's."""

from datetime import UTC, date, datetime

import polars as pl
import pytest

from mdlake import UsageError
from mdlake.pipeline import derived_timeframes
from mdlake.prices.resample import aggregate_bars
from tests.support import OHLCV, closes, daily, intraday, sessions

DAYS = sessions(15)
# A dividend of 5 % on Wednesday puts Monday and Tuesday at 95 in Friday's prices.
PAYING = daily([100, 100, 95, 94, 93, *[93] * 10], dividend=[0, 0, 5.0, *[0] * 12])
FIRST_WEEK = pytest.approx((95, 95, 93, 93, 5000))


def first_week(lake):
    return lake.sql(f"select {', '.join(OHLCV)} from bars_1w order by date").row(0)


def test_a_week_with_a_dividend_is_in_its_last_days_prices_everywhere(lake):
    lake.ingest(PAYING)
    weekly = lake.features([f"weekly({name})" for name in OHLCV], start=DAYS[4]).collect()
    assert weekly.select(pl.selectors.starts_with("weekly")).row(0) == FIRST_WEEK
    assert lake.bars("AAA", "1w").collect().select(OHLCV).row(0) == FIRST_WEEK
    lake.build("1w")
    assert first_week(lake) == FIRST_WEEK
    assert lake.show("AAA", "1w").bars.select(OHLCV).row(0) == FIRST_WEEK


def test_a_dividend_that_is_listed_late_corrects_its_week(lake):
    lake.ingest(PAYING.drop("dividend"))
    lake.build("1w")
    lake.ingest(PAYING)
    assert first_week(lake) == FIRST_WEEK


def test_weeks_stored_under_the_old_rule_are_corrected_by_the_next_run(lake, monkeypatch):
    with monkeypatch.context() as old:
        old.setattr(derived_timeframes, "_WEEK_RULES", None)
        old.setattr(derived_timeframes, "FACTORS", ["forward_split"])
        lake.ingest(PAYING)
        lake.build("1w")
    assert first_week(lake)[1] == 100
    lake.ingest(daily([10], "BBB"))
    assert first_week(lake) == FIRST_WEEK
    assert lake.sql("select high from revisions where timeframe = '1w'").rows() == [(100,)]


def test_a_saturday_bar_is_not_seen_on_the_friday_before(lake):
    lake.ingest(pl.concat([daily([10] * 10), daily([11], date=[date(2024, 3, 9)])]))
    assert lake.bars("AAA", "1w").collect()["high"].to_list() == [10, 11]
    assert lake.features("weekly(high)").collect()["weekly(high)"].gather([4, -1]).to_list() == [10, 11]


def test_an_unknown_part_makes_the_whole_unknown():
    days = daily([10, 11, 12], open=[None, 11, 12], high=[10, None, 12], volume=[1.0, 1.0, None])
    assert days.group_by("symbol").agg(aggregate_bars()).row(0) == ("AAA", None, None, 10, 12, None)


def test_days_built_from_minutes_do_not_depend_on_another_symbol(lake):
    lake.ingest(intraday([10] * 78, datetime(2024, 3, 4, 14, 30, tzinfo=UTC)), "5m")
    assert closes(lake) == [10]
    lake.ingest(daily([20], "BBB"))
    assert closes(lake) == [10]
    assert lake.scan("close > 0")["symbol"].to_list() == ["AAA", "BBB"]


def test_features_takes_expressions_without_names(lake):
    lake.ingest(pl.concat([daily([10, 11, 12]), daily([1, 2, 3], "BBB")]))
    assert lake.features("sma(close, 2)", "AAA").collect()["sma(close, 2)"].to_list() == [None, 10.5, 11.5]
    both = lake.features(["close", "volume", "close * 2"], "BBB").collect()
    assert both.select("close", "volume", "close * 2").row(0) == (1, 1000, 2)
    for wrong in (14, {"rsi": 14}, [None]):
        with pytest.raises(UsageError, match="An expression must be text"):
            lake.features(wrong)
