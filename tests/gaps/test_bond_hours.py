"""Yahoo quotes Treasury yields from 08:20 to 15:00 in New York."""

from datetime import date, datetime, time
from zoneinfo import ZoneInfo

import polars as pl

from tests.support import PRICES, sessions

NEW_YORK = ZoneInfo("America/New_York")
COLUMBUS_DAY = date(2024, 10, 14)
DAYS = [day for day in sessions(6, date(2024, 10, 9)) if day != COLUMBUS_DAY]


def bars(key, times):
    prices = [4 + place / 100 for place in range(len(times))]
    return pl.DataFrame({key: times, **dict.fromkeys(PRICES, prices), "volume": 0.0})


def test_only_a_bar_inside_the_bond_day_is_a_gap(desk):
    hours = [datetime.combine(day, time(hour, 20), NEW_YORK) for day in DAYS for hour in range(8, 15)]
    lost = hours.pop(10)
    desk.yahoo.serve("^TNX", bars("date", DAYS), zone="America/Chicago")
    desk.yahoo.serve("^TNX", bars("ts", hours), timeframe="1h", zone="America/Chicago")
    desk.lake.add("US10Y", timeframes=["1h", "1d"])
    desk.refresh(DAYS[-1])
    assert desk.lake.gaps().select("timeframe", "first", "bars").rows() == [("1h", lost, 1)]
    assert desk.lake.bars("US10Y", "1h").collect()["ts"][-1] == hours[-1]
