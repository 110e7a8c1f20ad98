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


def assert_same_weeks(lake, symbol):
    """Check that `weekly()` counts the bars of the 1w timeframe, and return their dates."""
    texts = {"close_": "close", "total": "obv()", "top": "all_time_high()", "mean": "sma(close, 2)"}
    weeks = lake.features(texts, symbol, "1w").collect().select("date", *texts)
    days = lake.features({name: f"weekly({text})" for name, text in texts.items()}, symbol).collect()
    seen = days.select(*texts).drop_nulls("close_").unique(maintain_order=True)
    assert seen.rows() == weeks.select(*texts).rows()
    return weeks["date"].to_list()


@pytest.mark.parametrize(
    ("symbol", "first", "first_week_end"),
    [
        ("AAA", date(2024, 3, 6), date(2024, 3, 15)),
        ("AAA", date(2024, 3, 8), date(2024, 3, 15)),
        ("AAA", date(2024, 2, 20), date(2024, 2, 23)),  # the day after a holiday
        ("BTC-USDT", date(2024, 3, 5), date(2024, 3, 17)),
        ("BTC-USDT", date(2024, 3, 4), date(2024, 3, 10)),
    ],
)
def test_a_first_week_counts_only_if_it_is_whole(lake, symbol, first, first_week_end):
    every_day = pl.date_range(first, date(2024, 3, 24), eager=True)
    days = every_day if symbol == "BTC-USDT" else every_day.filter(every_day.dt.weekday() < 6)
    lake.ingest(daily(range(100, 100 + len(days)), symbol, date=days))
    assert assert_same_weeks(lake, symbol)[0] == first_week_end
    eve = days[days.index_of(first_week_end) - 1]
    found = lake.explain("weekly(close) > 0", symbol, eve)
    assert (found.cause, found.clauses[0].missing_bars) == ("warming up", 1)
    assert lake.scan_result("weekly(close) > 0", eve).warming_up == 1
    assert lake.scan("weekly(close) > 0", first_week_end).height == 1


def test_a_bond_holiday_costs_a_yield_no_week(lake):
    days = [day for day in sessions(15, date(2024, 10, 7)) if day != date(2024, 10, 14)]
    lake.ingest(daily([4 + at / 100 for at in range(14)], "US10Y", date=days))
    assert len(assert_same_weeks(lake, "US10Y")) == 3
