"""Who is asked for a gap, how often, and what becomes of it."""

from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

from mdlake.events import GapFillRequest
from tests.fakes.exchanges import FakeBinance, FakeCoinbase, FakeKraken
from tests.support import Clock, closes, column, daily, intraday, make_lake, night_of, sessions

DAYS = sessions(200)
WALK = [100 + (day * 7) % 11 for day in range(200)]
WHOLE = daily(WALK)
MIDNIGHT = datetime(2024, 3, 4, tzinfo=UTC)


def without(bars, *rows):
    return bars.filter(~pl.int_range(pl.len()).is_in(rows))


def states(lake):
    return lake.sql("select bars, state from gaps order by first").rows()


def reaching_back(path, query):
    return int(query.get("period1", 2**40)) < night_of(DAYS[40]).timestamp()


@pytest.fixture
def holed(desk):
    """The provider has every bar, and the lake lacks two old ones that no refresh would come back to."""
    desk.serve(WHOLE)
    desk.refresh(DAYS[150], start=DAYS[22])
    desk.requests = []
    desk.lake.events.subscribe(GapFillRequest, desk.requests.append)
    desk.lake.ingest(WHOLE[:20])
    desk.yahoo.requests.clear()
    return desk


def test_a_gap_raises_one_request_that_stays_until_a_refresh_serves_it(holed):
    first, last = (datetime.combine(day, datetime.min.time(), UTC) for day in DAYS[20:22])
    assert holed.requests == [GapFillRequest("AAA", "1d", first, last)]
    assert column(holed.lake, "select kind from gap_requests") == ["GAP_FILL_REQUEST"]
    report = holed.refresh(DAYS[150])
    assert (report.inserted, report.unchanged, report.exit_code) == (2, 5 + 6, 0)
    assert closes(holed.lake) == WALK[:151]
    assert (states(holed.lake), holed.lake.sql("from gap_requests").height) == ([(2, "filled")], 0)
    assert len(holed.requests) == 1


def test_a_failed_fill_is_tried_after_growing_pauses_and_fails_no_night(holed):
    holed.yahoo.fail(500, when=reaching_back)
    tried = []
    for hour in range(7):
        holed.yahoo.requests.clear()
        assert holed.refresh(night_of(DAYS[150]) + timedelta(hours=hour)).exit_code == 0
        tried += [hour] * any(reaching_back(*request) for request in holed.yahoo.requests)
    assert (tried, states(holed.lake), holed.lake.status().exit_code) == ([0, 1, 5], [(2, "failed")], 0)
    assert holed.lake.fill_gaps().exit_code != 0
    holed.yahoo.heal()
    assert (holed.lake.fill_gaps().inserted, states(holed.lake)) == (2, [(2, "filled")])


def test_a_halt_is_not_asked_for_again_unless_someone_requests_it(desk):
    desk.serve(without(WHOLE, 20, 21))
    for day in DAYS[150:152]:
        desk.refresh(day)
    desk.lake.fill_gaps()
    assert (len(desk.yahoo.charts), states(desk.lake)) == (2, [(2, "empty at the provider")])
    desk.serve(WHOLE)
    assert desk.lake.request_fill(GapFillRequest("AAA", "1d", night_of(DAYS[0]), night_of(DAYS[30]))) == 1
    desk.refresh(DAYS[151])
    assert states(desk.lake) == [(2, "filled")]


def test_another_companys_prices_fill_nothing(holed):
    holed.yahoo.serve("AAA", daily([3 * close for close in WALK]))
    holed.lake.fill_gaps()
    assert states(holed.lake) == [(2, "quarantined")]


def test_bars_beyond_the_providers_memory_are_too_old_without_a_call(desk):
    desk.lake.ingest(without(intraday([10] * 9, MIDNIGHT + timedelta(hours=15)), 4), "5m")
    desk.serve(WHOLE)
    desk.refresh(DAYS[150])
    assert (len(desk.yahoo.charts), states(desk.lake)) == (1, [(1, "too old")])


def test_an_hour_that_the_exchange_lacks_is_one_gap_and_is_settled(tmp_path):
    bars = intraday([1] * 480, MIDNIGHT, minutes=1).filter(pl.col("ts").dt.hour() != 6)
    with FakeCoinbase() as coinbase:
        coinbase.max_rows = 30
        coinbase.serve("BTC/USDT", bars, timeframe="1m")
        clock = Clock(MIDNIGHT + timedelta(hours=8))
        lake = make_lake(tmp_path, clock, '[routes]\ncrypto = "coinbase"', coinbase=coinbase)
        lake.add("BTC-USDT")
        assert lake.refresh(timeframe="1m", start="2024-03-04").inserted == 420
        coinbase.requests.clear()
        lake.fill_gaps()
        assert (states(lake), coinbase.requests) == ([(60, "empty at the provider")], [])


def test_a_thin_stocks_empty_minutes_share_one_request(desk):
    minutes = intraday([10] * 389, MIDNIGHT + timedelta(hours=14, minutes=30), minutes=1)
    desk.lake.ingest(minutes.gather_every(2), "1m")
    desk.serve(WHOLE[:1])
    desk.yahoo.serve("AAA", minutes, timeframe="1m")
    desk.clock.now = desk.yahoo.now = night_of(DAYS[0])
    assert (desk.lake.gaps().height, desk.lake.fill_gaps().inserted, desk.lake.gaps().height) == (194, 194, 0)
    assert [query["interval"] for _, query in desk.yahoo.charts].count("1m") == 1


def test_the_fallback_fills_what_the_provider_lacks_and_replaces_nothing(tmp_path):
    days = pl.date_range(date(2024, 3, 1), date(2024, 3, 20), eager=True)
    with FakeBinance() as binance, FakeKraken() as kraken:
        binance.serve("BTC/USDT", without(daily(WALK[:20], date=days), 5, 9))
        kraken.serve("BTC/USDT", without(daily([close + 0.01 for close in WALK[:20]], date=days), 9))
        clock = Clock(datetime(2024, 3, 21, tzinfo=UTC))
        lake = make_lake(tmp_path, clock, '[fallbacks]\ncrypto = "kraken"', binance=binance, kraken=kraken)
        lake.add("BTC-USDT")
        lake.refresh()
        kraken.requests.clear()
        lake.refresh()
        assert kraken.requests == []
    assert column(lake, "select date from bars_1d where source = 'kraken'") == [days[5]]
    assert states(lake) == [(1, "filled"), (1, "empty at the provider")]
