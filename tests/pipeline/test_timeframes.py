"""Timeframes that are built from finer ones."""

from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

from mdlake import UsageError
from tests.support import OHLCV, actions, closes, daily, intraday, make_lake, sessions

DAYS = sessions(40)
OPENING = datetime(2024, 3, 4, 14, 30, tzinfo=UTC)


def rows(lake, timeframe, *columns, symbol="AAA"):
    return lake.bars(symbol, timeframe, adjusted=False).collect().select(columns).rows()


def test_nvidias_minutes_rebuild_its_five_minute_file(tmp_path, data):
    ours, theirs = make_lake(tmp_path / "ours"), make_lake(tmp_path / "theirs")
    for lake, name in ((ours, "NVDA_1min.csv.gz"), (theirs, "NVDA_5min.csv.gz")):
        lake.import_files(data / "intraday/us_stocks" / name, symbol="NVDA", tz="America/New_York")
    ours.build("5m")
    february = f"""select ts, {", ".join(OHLCV)} from bars_5m
        where date between '2026-02-01' and '2026-02-28'
        and coalesce(flags, '') not like '%extended%' order by ts"""
    assert ours.sql(february).height == 1482
    assert ours.sql(february).equals(theirs.sql(february))


def test_a_week_with_a_split_is_in_its_last_days_prices_and_waits_for_friday(desk):
    desk.serve(daily([100, 104, 51, 49, 50, 50, 50, 50, 50, 53]), actions((DAYS[2], "split", 2)))
    desk.lake.add("AAA", timeframes="1w")
    assert desk.refresh(DAYS[8]).exit_code == 0
    assert rows(desk.lake, "1w", "date", *OHLCV) == [(DAYS[4], 50, 52, 49, 50, 7000)]
    desk.refresh(DAYS[9])
    assert closes(desk.lake, timeframe="1w") == [50, 53]
    assert (desk.lake.gaps().height, desk.lake.status().exit_code) == (0, 0)


def test_a_week_that_ends_with_a_holiday_is_built_once_it_is_over(desk):
    desk.serve(daily([10, 11, 12, 13], start=date(2024, 3, 25)))
    for day in (28, 30):
        desk.refresh(date(2024, 3, day), timeframe="1w")
    assert rows(desk.lake, "1w", "date", "close") == [(date(2024, 3, 29), 13)]


def test_four_hours_come_from_yahoos_hourly_bars(desk):
    desk.serve(daily([16]))
    desk.yahoo.serve("AAA", intraday(range(10, 17), OPENING, minutes=60), timeframe="1h")
    assert desk.refresh(DAYS[0], timeframe="4h").exit_code == 0
    assert rows(desk.lake, "4h", "ts", "open", "close") == [
        (OPENING, 10, 13),
        (OPENING + timedelta(hours=4), 14, 16),
    ]


def test_hours_start_again_after_lunch_and_end_with_a_half_day(lake):
    morning = datetime(2024, 12, 23, 1, 30, tzinfo=UTC)
    afternoon, half_day = morning + timedelta(hours=3.5), morning + timedelta(days=1)
    for start, count in ((morning, 5), (afternoon, 6), (half_day, 5)):
        lake.ingest(intraday([10] * count, start, 30, "0700.XHKG"), "30m")
    lake.build("4h")
    assert rows(lake, "4h", "ts", "volume", symbol="0700.XHKG") == [
        (morning, 50),
        (afternoon, 60),
        (half_day, 50),
    ]
    lake.build("1d")
    assert rows(lake, "1d", "volume", symbol="0700.XHKG") == [(110,), (50,)]
    assert lake.gaps().is_empty()


def test_bars_that_lie_across_ours_build_nothing(lake):
    lake.ingest(intraday([10] * 7, OPENING - timedelta(minutes=30), 60), "1h")
    assert lake.build("4h").inserted == 0


def test_built_bars_need_every_part_and_follow_their_source(lake):
    minutes = intraday([10] * 17, OPENING, 1)
    lake.ingest(pl.concat([minutes[:7], minutes[8:]]), "1m")
    lake.build("5m")
    assert rows(lake, "5m", "ts") == [(OPENING,), (OPENING + timedelta(minutes=10),)]
    late = lake.ingest(minutes[7], "1m")
    lake.ingest(intraday([10.5], OPENING + timedelta(minutes=14), 1), "1m")
    assert closes(lake, timeframe="5m") == [10, 10, 10.5]
    lake.undo(late.run)
    assert closes(lake, timeframe="5m") == [10, 10.5]


def test_a_history_that_is_replaced_is_built_again_and_a_source_outranks_it(lake):
    lake.ingest(daily([10] * 15))
    lake.build("1w")
    lake.ingest(daily([10.2], date=[DAYS[4]]), "1w", source="vendor")
    lake.ingest(daily([12] * 15))
    assert rows(lake, "1w", "close", "source") == [
        (10.2, "vendor"),
        (12, "built from 1d"),
        (12, "built from 1d"),
    ]


def test_nothing_finer_is_an_error(lake):
    lake.ingest(daily([10]))
    with pytest.raises(UsageError, match="AAA has no bars finer than 5m"):
        lake.build("5m", "AAA")


def test_building_for_the_whole_lake_covers_instruments_that_come_later(lake):
    lake.ingest(daily([10] * 5))
    built = lake.build("1w")
    lake.ingest(daily([20] * 10, "BBB"))
    assert closes(lake, "BBB", timeframe="1w") == [20, 20]
    with pytest.raises(UsageError, match="cannot be undone"):
        lake.undo(built.run)
