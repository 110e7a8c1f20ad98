"""Which bars count as missing."""

import random
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from tests.support import column, daily, intraday, sessions

DAYS = sessions(60)
NEW_YORK = ZoneInfo("America/New_York")


def found(lake, *symbols):
    return lake.gaps(symbols or None).select("first", "last", "bars").rows()


def at(instants, symbol="AAA"):
    instants = [instant.astimezone(UTC) for instant in instants]
    return intraday([10] * len(instants), instants[0], symbol=symbol, ts=instants)


def test_the_universe_has_six_stocks_with_gaps(lake, data):
    lake.import_files(data / "universe/sp500_2013_2018")
    totals = dict(lake.gaps().group_by("symbol").agg(pl.col("bars").sum()).rows())
    assert totals == {"DHR": 16, "O": 16, "ES": 10, "ICE": 5, "BMY": 2, "ORCL": 2}
    assert lake.sql("from gaps order by symbol, first").equals(lake.gaps(state="all"))
    assert ("AOS", date(2014, 5, 19)) in lake.gaps(state="quarantined").select("symbol", "first_date").rows()
    status = lake.status()
    assert (status.stale.height, "stale" in status.troubles) == (505, True)


def test_real_half_days_and_clock_changes_make_no_gap(lake, data):
    lake.import_files(data / "exports/tradingview/BATS_SPY, 5.csv", symbol="SPY")
    lake.import_files(data / "intraday/us_stocks/NVDA_5min.csv.gz", symbol="NVDA", tz="America/New_York")
    assert column(lake, "select count(distinct symbol) from bars_5m") == [2]
    assert found(lake) == []


def test_the_five_holes_in_ada(lake, data):
    lake.import_files(data / "crypto/freqtrade/ADA_BTC-5m.feather", symbol="ADA-BTC")
    gaps = found(lake)
    assert (len(gaps), sum(bars for *_, bars in gaps)) == (5, 40)
    assert (datetime(2018, 1, 15, 12, tzinfo=UTC), datetime(2018, 1, 15, 14, 40, tzinfo=UTC), 33) in gaps


@pytest.mark.parametrize(
    "days", [[date(2025, 1, 8), date(2025, 1, 10)], [date(1962, 7, 3), date(1962, 7, 5)]]
)
def test_closures_and_days_before_the_calendar_make_no_gap(lake, days):
    lake.ingest(daily([1, 1], date=days))
    assert found(lake) == []


@pytest.mark.parametrize(
    ("symbol", "zone", "times"),
    [
        ("AAA", "America/New_York", "9:30 10:30 11:30 12:30 13:30 14:30 15:30"),
        ("AAA", "America/New_York", "9:00 10:00 11:00 12:00 13:00 14:00 15:00"),
        ("AAA", "America/New_York", "9:30 10:00 11:00 12:00 13:00 14:00 15:00"),
        ("0700.XHKG", "Asia/Hong_Kong", "9:30 10:30 11:30 13:00 14:00 15:00"),
        ("0700.XHKG", "Asia/Hong_Kong", "9:30 10:30 11:30 12:30 13:30 14:30 15:30"),
    ],
)
def test_any_vendors_hourly_grid_is_whole_until_a_bar_is_left_out(lake, symbol, zone, times):
    hours = [
        datetime(2022, 3, day, *map(int, time.split(":")), tzinfo=ZoneInfo(zone))
        for day in (11, 14, 15)
        for time in times.split()
    ]
    closing = hours.pop(len(hours) // 3 * 2 - 1)
    lake.ingest(at(hours, symbol), "1h")
    assert found(lake) == [(closing, closing, 1)]
    lake.ingest(at([closing], symbol), "1h")
    assert (found(lake), lake.gaps(state="filled").height) == ([], 1)


@pytest.mark.parametrize("symbol", ["EUR-USD", "ES.FUT"])
def test_weekends_and_daily_breaks_of_round_the_clock_markets_make_no_gap(lake, symbol):
    def trades(hour):
        closed = hour.weekday() == 5 or (hour.weekday() == 4 and hour.hour > 16) or hour.hour == 17
        return not closed and not (hour.weekday() == 6 and hour.hour < 18)

    hours = [datetime(2024, 3, 4, tzinfo=NEW_YORK) + timedelta(hours=hour) for hour in range(24 * 12)]
    lost = datetime(2024, 3, 12, 3, tzinfo=NEW_YORK)
    lake.ingest(at([hour for hour in hours if trades(hour) and hour != lost], symbol), "1h")
    assert found(lake) == [(lost, lost, 1)]


def test_only_a_series_that_is_fetched_has_a_tail(desk):
    for symbol in ("LIVE", "GONE", "DEAD"):
        desk.serve(daily([10] * 5, symbol))
    desk.lake.ingest(daily([10] * 5, "FILE"))
    desk.refresh(DAYS[7])
    tails = "select symbol, first_date, last_date, bars from gaps order by 1"
    assert desk.lake.sql(tails).rows() == [(name, DAYS[5], DAYS[7], 3) for name in ("DEAD", "GONE", "LIVE")]
    desk.lake.remove("GONE")
    desk.lake.delist("DEAD", DAYS[5])
    assert desk.lake.gaps()["symbol"].to_list() == ["LIVE"]
    assert desk.refresh(DAYS[9]).requested == 1
    assert desk.lake.sql(tails).rows() == [("LIVE", DAYS[5], DAYS[9], 5)]


def test_days_that_arrive_in_any_order_leave_exactly_the_others_missing(lake):
    chance, bars, stored = random.Random(4), daily([10] * 60), set()
    for _ in range(8):
        first = chance.randrange(58)
        stored |= set(days := DAYS[first : first + chance.randint(1, 6)])
        lake.ingest(bars.filter(pl.col("date").is_in(days)))
        gaps = lake.sql("select first_date, last_date, bars from gaps where state = 'open' order by 1").rows()
        listed = [day for first, last, _ in gaps for day in DAYS if first <= day <= last]
        assert listed == [day for day in DAYS if min(stored) < day < max(stored) and day not in stored]
        assert sum(bars for *_, bars in gaps) == len(listed)


def test_undoing_a_fill_opens_the_gap_again(lake):
    bars = daily([10] * 30)
    lake.ingest(pl.concat([bars[:3], bars[5:]]))
    lake.undo(lake.ingest(bars[3:5]).run)
    assert lake.sql("select first_date, bars, state from gaps").rows() == [(DAYS[3], 2, "open")]


def test_a_half_day_and_a_clock_change_in_other_vendors_minutes_make_no_gap(lake, data):
    lake.import_files([data / "intraday/lean/minute/goog", data / "intraday/ninjatrader"])
    assert dict(lake.sql("select symbol, bars from series").rows()) == {"GOOG": 1091, "SPY": 17_577}
    # GOOG's file lacks some minutes of the full day after the half day.
    assert set(lake.gaps().select("symbol", pl.col("first").dt.day()).rows()) == {("GOOG", 28)}
