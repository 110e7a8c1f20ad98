import gzip
from contextlib import closing
from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from mdlake.providers.contract import Cause
from tests.fakes.archive import FakeArchive, zipped
from tests.providers.asking import connect, fetch, flat_bars, page, utc
from tests.support import Clock, closes, make_lake

NOW = utc("2025-02-10 12:30")
TIMES = pl.datetime_range(utc("2024-11-20 05:00"), NOW, "1h", eager=True).to_list()
HOURS = flat_bars(TIMES, range(1000, 1000 + len(TIMES)))
DECEMBER = "ETHUSDT-1h-2024-12.zip"


@pytest.fixture
def fake():
    with FakeArchive() as server:
        server.now = NOW
        server.serve("ETH/USDT", HOURS, "1h")
        yield server


@pytest.fixture
def archive(fake):
    with closing(connect("binance_archive", fake)) as provider:
        yield provider


def hours(archive, now=NOW):
    return fetch(archive, "ETH-USDT", now, "1h", utc("2024-09-01"))


def test_months_then_days_then_the_api_across_the_change_of_unit(fake, archive):
    assert_frame_equal(hours(archive).page.bars, HOURS)
    assert DECEMBER in fake.downloads and "ETHUSDT-1h-2025-02-08.zip" in fake.downloads
    assert not any("2024-12-" in name for name in fake.downloads)
    assert sum("2024-09" in name for name in fake.downloads) == 3
    starts = [int(query["startTime"]) for _, query in fake.requests if "startTime" in query]
    assert min(starts) == utc("2025-02-09").timestamp() * 1000


def test_daily_files_stand_in_for_what_monthly_ones_lack(fake, archive):
    fake.left_out = {date(2025, 1, 1), date(2025, 1, 17), date(2025, 1, 31)}
    fake.files[DECEMBER] = None
    assert_frame_equal(hours(archive).page.bars, HOURS)


def test_a_month_that_is_not_published_yet(fake, archive):
    fake.now = now = utc("2025-02-01 03:10")
    assert_frame_equal(hours(archive, now).page.bars, HOURS.filter(pl.col("ts") < now))


def test_real_files_with_and_without_a_header(fake, archive, data):
    futures = gzip.decompress((data / "crypto/binance/FILUSDT-1m-2025-02.csv.gz").read_bytes())
    fake.files["FILUSDT-1m-2025-02.zip"] = zipped(futures)
    spot = (data / "crypto/binance/ADABTC-1m-2021-11-27.csv").read_bytes()
    fake.files["ADABTC-1m-2021-11-27.zip"] = zipped(spot)
    later = utc("2025-06-01")
    bars = page(archive, "FIL-USDT.PERP", later, "1m", utc("2025-02-01"), utc("2025-03-01")).bars
    assert (bars.height, bars.row(0)) == (28 * 1440, (utc("2025-02-01"), 4.811, 4.824, 4.808, 4.809, 60965.1))
    assert fake.requests[0][0].startswith("/data/futures/um/monthly/")
    bars = page(archive, "ADA-BTC", later, "1m", utc("2021-11-27"), utc("2021-11-28")).bars
    assert (bars.height, bars["open"][0]) == (len(spot.split()), 0.00002853)


@pytest.mark.parametrize(("status", "body"), [(200, "0" * 64), (200, "<html>"), (404, "")])
def test_daily_files_replace_a_month_that_fails_its_checksum(fake, archive, status, body):
    fake.files[DECEMBER] = zipped("1733011200000,7,7,7,7,7\n")
    fake.fail(status, body=body, when=lambda path, _: path.endswith(f"{DECEMBER}.CHECKSUM"))
    fetched = hours(archive)
    assert fetched.error is None
    assert_frame_equal(fetched.page.bars, HOURS)


@pytest.mark.parametrize(
    "packed",
    [
        lambda: zipped(b"1" * 40 * 2**20),
        lambda: b"PK",
        lambda: zipped("1733011200000,1,x,1,1,1\n"),
        lambda: zipped("1733011200,1,1,1,1,1\n"),
    ],
    ids=["huge", "cut", "garbled", "another time"],
)
def test_daily_files_replace_a_damaged_month(fake, archive, packed):
    fake.files[DECEMBER] = packed()
    assert_frame_equal(hours(archive).page.bars, HOURS)


def test_a_day_that_is_damaged_too_becomes_a_gap(tmp_path, fake):
    fake.files[DECEMBER] = fake.files["ETHUSDT-1h-2024-12-09.zip"] = b"PK"
    lake = make_lake(tmp_path, Clock(NOW), binance_archive=fake)
    lake.add("ETH-USDT", provider="binance_archive", timeframes="1h")
    lake.refresh(start="2024-11-01")
    assert len(closes(lake, "ETH-USDT", timeframe="1h")) == HOURS.height - 24 - 1
    assert lake.gaps().select("first", "bars").rows() == [(utc("2024-12-09"), 24)]


def test_a_web_page_in_place_of_the_archive_is_an_error(fake, archive):
    fake.fail(200, body="<html>Sign in</html>")
    assert hours(archive).error.cause is Cause.BAD_REPLY


def test_a_blocked_api_costs_only_the_tail(fake, archive):
    fake.fail(451, when=lambda path, _: path.startswith("/api/"))
    fetched = hours(archive)
    assert (fetched.halted, fetched.missing[0]) == (False, utc("2025-02-09"))
    assert_frame_equal(fetched.page.bars, HOURS.filter(pl.col("ts") < utc("2025-02-09")))


def test_a_lake_loads_history_here_and_goes_on_with_the_api(tmp_path, fake):
    clock = Clock(utc("2025-02-05 12:30"))
    lake = make_lake(tmp_path, clock, binance=fake, binance_archive=fake)
    lake.add("ETH-USDT", provider="binance_archive")
    assert lake.refresh(timeframe="1h", start="2024-11-01").exit_code == 0
    clock.now = NOW
    lake.add("ETH-USDT", provider="binance")
    assert lake.refresh(timeframe="1h").exit_code == 0
    assert closes(lake, "ETH-USDT", timeframe="1h") == HOURS["close"][:-1].to_list()
