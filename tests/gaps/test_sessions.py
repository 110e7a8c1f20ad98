"""A day on which a market traded is a session, whatever its calendar says."""

from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

from tests.support import PRICES

BUDGET_DAY = date(2026, 2, 1)  # a Sunday on which India traded
INDIA = [date(2026, 1, day) for day in (27, 28, 29, 30)] + [date(2026, 2, day) for day in (1, 2, 3, 4)]
# Qatar trades from Sunday to Thursday, and has no calendar. It closed for Eid from 19 to 23 March 2026.
QATAR = [date(2026, 3, day) for day in (8, 9, 10, 11, 12, 15, 16, 17, 18, 24, 25, 26)]


def bars(symbol, days, first=100.0):
    prices = [first + number for number in range(len(days))]
    return pl.DataFrame({"symbol": symbol, "date": days, **dict.fromkeys(PRICES, prices), "volume": 1000.0})


def without(days, *left_out):
    return [day for day in days if day not in left_out]


def gaps(lake):
    return lake.gaps().select("symbol", "first_date", "last_date").rows()


@pytest.mark.parametrize("first", [True, False])
def test_a_stock_that_lacks_an_extra_session_has_a_gap(lake, first):
    loads = [
        bars("CCC.XNSE", without(INDIA, BUDGET_DAY)),
        pl.concat(bars(s, INDIA) for s in ("A.NS", "B.NS")),
    ]
    for rows in loads if first else reversed(loads):
        lake.ingest(rows)
    assert gaps(lake) == [("CCC.XNSE", BUDGET_DAY, BUDGET_DAY)]


def test_one_stray_bar_makes_no_session(lake):
    others = [bars(symbol, without(INDIA, BUDGET_DAY)) for symbol in ("B.NS", "C.NS")]
    lake.ingest(pl.concat([bars("A.NS", INDIA), *others]))
    assert gaps(lake) == []


def test_a_study_enters_on_an_extra_session(lake):
    lake.ingest(bars("A.NS", INDIA))
    trades = lake.study("close == 103", horizons=[2]).trades
    assert trades.select("entry_date", "exit_date").rows() == [(BUDGET_DAY, date(2026, 2, 2))]


def test_a_scan_looks_at_an_extra_session(lake):
    lake.ingest(bars("A.NS", INDIA[:5]))
    assert lake.scan("close > lag(close, 1)")["date"].to_list() == [BUDGET_DAY]


def test_a_study_passes_over_a_holiday_that_no_calendar_knows(lake):
    lake.ingest(bars("QNBK.QA", QATAR))
    trades = lake.study("close == 108", horizons=[2]).trades
    assert trades.select("entry_date", "exit_date").rows() == [(date(2026, 3, 24), date(2026, 3, 25))]


def test_without_a_calendar_a_gap_is_a_day_on_which_the_others_traded(lake):
    missed = date(2026, 3, 15)
    lake.ingest(pl.concat([bars("QNBK.QA", QATAR), bars("IQCD.QA", without(QATAR, missed))]))
    assert gaps(lake) == [("IQCD.DSMD", missed, missed)]


def test_a_month_ends_on_its_last_sunday_session(lake):
    days = [date(2026, 5, 27), date(2026, 5, 28), date(2026, 5, 31), date(2026, 6, 1)]
    lake.ingest(bars("QNBK.QA", days))
    assert lake.features({"month": "monthly(close)"}).collect()["month"].to_list()[-1] == 102


def evening(day):
    return datetime(2026, 3, day, 18, tzinfo=UTC)


def test_a_holiday_that_no_calendar_knows_makes_nothing_stale(desk):
    for symbol in ("QNBK.QA", "IQCD.QA"):
        desk.serve(bars(symbol, QATAR), zone="Asia/Qatar", currency="QAR")
    for day in (18, 23, 24):
        report = desk.refresh(evening(day))
        assert (report.exit_code, desk.lake.status().exit_code, gaps(desk.lake)) == (0, 0, [])
        assert desk.lake.sql("select * from run_items where cause = 'stale'").is_empty()


def test_without_a_calendar_missed_nights_and_a_long_silence_still_show(desk):
    desk.serve(bars("QNBK.QA", QATAR), zone="Asia/Qatar", currency="QAR")
    desk.refresh(evening(10))
    desk.clock.now = evening(17)
    assert desk.lake.status().exit_code != 0
    desk.refresh(evening(26) + timedelta(days=28))
    assert desk.lake.sql("select * from run_items where cause = 'stale'").height == 1
