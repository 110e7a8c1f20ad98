"""Splits and dividends: bars stay as traded, and adjustment happens once."""

from datetime import UTC, date, datetime

import polars as pl
import pytest
from pytest import approx

from tests.support import actions, closes, column, daily, intraday, outcomes, sessions

DAYS = sessions(60)


def test_a_split_that_rescales_the_providers_past_revises_nothing(desk):
    desk.serve(daily([100] * 30 + [50]), actions((DAYS[30], "split", 2)))
    desk.refresh(DAYS[29])
    report = desk.refresh(DAYS[30])
    assert outcomes(report) == {"inserted": 1, "unchanged": 5}
    assert report.actions.rows() == [("AAA", DAYS[30], "split", 2.0)]
    assert closes(desk.lake) == [100] * 30 + [50]
    assert closes(desk.lake, adjusted=True) == [50] * 31
    assert desk.lake.bars("AAA").collect()["volume"].to_list() == [2000] * 30 + [1000]
    assert desk.lake.sql("from revisions").is_empty()


def test_a_reverse_split_is_undone_and_scans_see_the_traded_price(desk):
    desk.serve(daily([1.98, 17.66], start=date(2025, 8, 29)), actions((date(2025, 9, 2), "split", 0.1)))
    desk.refresh(date(2025, 9, 2))
    assert closes(desk.lake) == [1.98, 17.66]
    assert desk.lake.bars("AAA", end="2025-08-29").collect()["close"].to_list() == approx([19.80])
    assert desk.lake.features({"move": "returns(1)"}).collect()["move"][1] == approx(-0.108, abs=5e-4)
    assert desk.lake.scan("close > 5", on="2025-08-29").is_empty()
    assert desk.lake.scan("close > 5", on="2025-09-02")["symbol"].to_list() == ["AAA"]


def test_a_range_that_ends_before_a_split_is_still_as_traded(desk):
    desk.serve(daily([1.98, 17.66], start=date(2025, 8, 29)), actions((date(2025, 9, 2), "split", 0.1)))
    desk.lake.map("AAA", "yahoo", "AAA", end="2025-08-29")
    desk.refresh(date(2025, 9, 2))
    assert closes(desk.lake) == [1.98]


def test_volumes_rounded_by_a_reverse_split_are_not_revisions(desk):
    volumes = [1234.0, 5677.0, 9013.0, 100.0]
    desk.serve(daily([2, 2.1, 2.05, 41], volume=volumes), actions((DAYS[3], "split", 0.05)))
    desk.refresh(DAYS[2])
    assert outcomes(desk.refresh(DAYS[3])) == {"inserted": 1, "unchanged": 3}
    assert column(desk.lake, "select volume from bars_1d order by date") == volumes


@pytest.mark.parametrize("nights", [[1, 2], [2]], ids=["nightly", "first load"])
def test_prices_that_contradict_a_split_are_held_and_the_split_is_kept(desk, nights):
    desk.serve(daily([100, 100, 50, 50]), actions((DAYS[2], "split", 2)), scaled=True)
    report = [desk.refresh(DAYS[night]) for night in nights][-1]
    assert report.quarantined >= 2
    assert desk.lake.features({"move": "returns(1)"}).collect().filter(pl.col("move") != 0).is_empty()

    desk.serve(daily([100, 100, 50, 50]), scaled=True)
    assert desk.refresh(DAYS[3]).status == "done"
    assert desk.lake.sql("select date, kind, value from actions").rows() == [(DAYS[2], "split", 2.0)]
    assert closes(desk.lake, adjusted=True) == [50] * 4


def test_a_phantom_split_goes_when_the_provider_withdraws_it(desk):
    desk.serve(daily([100] * 4), actions((DAYS[2], "split", 2)), scaled=True)
    desk.refresh(DAYS[1])
    assert desk.refresh(DAYS[2]).failures["cause"].to_list() == ["continuity"]
    desk.serve(daily([100] * 4))
    desk.refresh(DAYS[3])
    desk.refresh(DAYS[4])
    assert desk.lake.sql("from actions").is_empty()
    assert closes(desk.lake, adjusted=True) == [100] * 4
    assert desk.lake.sql("select kind, value, reason from revisions").rows() == [("split", 2.0, "removed")]


@pytest.mark.parametrize("arrivals", [["both"], ["split", "dividend"], ["dividend", "split"]])
def test_a_split_and_a_dividend_on_one_day(lake, arrivals):
    columns = {"split": {"split": [None, 2.0]}, "dividend": {"dividend": [None, 1.0]}}
    columns["both"] = columns["split"] | columns["dividend"]
    for arrival in arrivals:
        lake.ingest(daily([100, 49], **columns[arrival]))
    assert lake.bars("AAA").collect()["factor"].to_list() == approx([0.49, 1])
    assert lake.features({"move": "returns(1)"}).collect()["move"][1] == 0
    assert column(lake, "select flags from bars_1d order by date") == [None, None]


@pytest.mark.parametrize("dividend", [3.0, 2.0, -1.0, float("inf")])
def test_an_impossible_dividend_is_quarantined_and_the_bars_are_kept(lake, dividend):
    report = lake.ingest(daily([2, 2], dividend=[0.0, dividend]))
    assert outcomes(report) == {"inserted": 2}
    assert lake.sql("select kind, value from quarantine").rows() == [("dividend", dividend)]
    assert column(lake, "select factor from adjusted_1d") == [1, 1]


def test_a_bad_dividend_does_not_replace_a_good_one(lake):
    lake.ingest(daily([20, 19], dividend=[0.0, 1.0]))
    lake.ingest(daily([20, 19], dividend=[0.0, 100.0]))
    assert column(lake, "select value from actions") == [1]
    assert closes(lake, adjusted=True) == approx([19, 19])


def test_a_late_dividend_from_before_the_overlap_restates_the_factors(desk):
    desk.serve(daily([100] * 30))
    desk.refresh(DAYS[28])
    desk.serve(daily([100] * 30), actions((DAYS[10], "dividend", 2)))
    report = desk.refresh(DAYS[29])
    assert (outcomes(report), report.new_actions) == ({"inserted": 1, "unchanged": 5}, 1)
    assert closes(desk.lake, adjusted=True) == approx([98] * 10 + [100] * 20)
    assert column(desk.lake, "select adj_close from features_1d order by date") == approx(
        [98] * 10 + [100] * 20
    )


def test_a_dividend_whose_date_is_corrected_counts_once(desk):
    desk.serve(daily([100] * 10), actions((DAYS[5], "dividend", 2)))
    desk.refresh(DAYS[8])
    desk.serve(daily([100] * 10), actions((DAYS[6], "dividend", 2)))
    desk.refresh(DAYS[9])
    assert closes(desk.lake, adjusted=True) == approx([98] * 6 + [100] * 4)


def test_revising_the_close_before_an_ex_date_changes_the_factor_of_all_later_bars(lake):
    lake.ingest(daily([100] * 40, dividend=[0.0] * 5 + [2.0] + [0.0] * 34))
    lake.ingest(daily([80], start=DAYS[4]))
    assert lake.bars("AAA").collect()["factor"].to_list() == approx([0.975] * 5 + [1] * 35)


def test_a_backfill_gives_a_first_dividend_its_previous_close(lake):
    lake.ingest(daily([98, 98], start=DAYS[3], dividend=[2.0, 0.0]))
    lake.ingest(daily([100] * 3))
    assert closes(lake, adjusted=True) == approx([98] * 5)


def test_the_factor_is_one_on_the_newest_day_of_any_timeframe(lake):
    lake.ingest(daily([100, 100]))
    lake.ingest(intraday([100], datetime(2024, 3, 5, 15, tzinfo=UTC)), "5m")
    lake.ingest(intraday([25], datetime(2024, 3, 6, 15, tzinfo=UTC), split=4.0), "5m")
    assert closes(lake, adjusted=True) == [25, 25]
    assert closes(lake, adjusted=True, timeframe="5m") == [25, 25]


def test_an_ex_date_after_the_newest_bar_is_not_applied_yet(lake):
    lake.ingest(daily([100, 100, None], split=[None, None, 2.0], volume=[1.0, 1.0, None]))
    assert column(lake, "select value from actions") == [2]
    assert closes(lake, adjusted=True) == [100, 100]
    lake.ingest(daily([50], start=DAYS[2]))
    assert closes(lake, adjusted=True) == [50, 50, 50]


def test_a_dividend_reaches_intraday_bars_by_the_daily_close(lake):
    lake.ingest(intraday([90, 90], datetime(2024, 3, 4, 15, tzinfo=UTC), minutes=1440), "5m")
    lake.ingest(daily([100, 95], dividend=[0.0, 5.0]))
    assert lake.bars("AAA", "5m").collect()["factor"].to_list() == approx([0.95, 1])


def test_a_provider_replaces_a_files_way_of_booking_the_same_event(desk):
    desk.lake.ingest(daily([100, 100, 50, 50], dividend=[0.0, 0.0, 50.0, 0.0]), source="vendor")
    desk.serve(daily([100, 100, 50, 50, 50]), actions((DAYS[2], "split", 2)))
    desk.refresh(DAYS[4])
    desk.lake.ingest(daily([100, 100, 50, 50], dividend=[0.0, 0.0, 50.0, 0.0]), source="vendor")
    assert desk.lake.sql("select kind, source from actions").rows() == [("split", "yahoo")]
    assert closes(desk.lake, adjusted=True) == [50] * 5


def test_the_lake_knows_on_which_days_it_has_actions_at_all(lake):
    lake.ingest(daily([10] * 3))
    assert lake.sql("from action_coverage").is_empty()
    lake.ingest(daily([10] * 3, dividend=0.0))
    lake.ingest(daily([10] * 3, start=DAYS[3], dividend=0.0))
    assert lake.sql("select kind, first, last from action_coverage").rows() == [
        ("dividend", DAYS[0], DAYS[5])
    ]


def test_a_dividend_on_the_very_first_bar_adjusts_nothing(lake):
    lake.ingest(daily([100, 101], dividend=[1.0, 0.0]))
    assert closes(lake, adjusted=True) == [100, 101]


@pytest.mark.parametrize("apart", [False, True], ids=["one file", "two files"])
def test_an_after_hours_price_is_no_close_for_a_dividend(lake, apart):
    eve = intraday([100, 104], datetime(2024, 3, 4, 20, 55, tzinfo=UTC), dividend=0.0)
    ex_day = intraday([98], datetime(2024, 3, 5, 14, 30, tzinfo=UTC), dividend=2.0)
    for bars in [eve, ex_day] if apart else [pl.concat([eve, ex_day])]:
        lake.ingest(bars, "5m")
    assert closes(lake, adjusted=True, timeframe="5m") == approx([98, 104 * 0.98, 98])


def test_two_ratios_for_one_days_split_are_both_quarantined(lake):
    bars = daily([100, 50], split=[0.0, 2.0])
    lake.ingest(pl.concat([bars, bars[1].with_columns(split=3.0)]))
    assert column(lake, "select value from quarantine order by value") == [2, 3]
    assert lake.sql("from actions").is_empty()
