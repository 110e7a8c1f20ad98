import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from mdlake.catalog.symbols import identify
from mdlake.config import ProviderSettings
from mdlake.model.schemas import OHLCV, bar_schema
from mdlake.model.timeframes import Timeframe
from mdlake.providers.contract import Cause, ProviderError, Request
from mdlake.providers.exchanges import Binance, Bybit, Coinbase, Kraken, Okx, recognise
from mdlake.providers.exchanges.client import make_client
from tests.fakes.exchanges import FakeBinance, FakeBybit, FakeCoinbase, FakeKraken, FakeOkx

FAKES = {Binance: FakeBinance, Kraken: FakeKraken, Coinbase: FakeCoinbase, Okx: FakeOkx, Bybit: FakeBybit}
MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
MIDNIGHT = datetime(2024, 3, 1, tzinfo=UTC)
NOON = MIDNIGHT + 12 * HOUR


def on(*venues):
    return pytest.mark.parametrize("venue", venues, indirect=True, ids=lambda venue: venue.name)


with_history = on(Binance, Coinbase, Okx, Bybit)


@pytest.fixture(params=FAKES, ids=lambda venue: venue.name)
def venue(request):
    return request.param


@pytest.fixture
def fake(venue, wire):
    with FAKES[venue](wire) as server:
        yield server


@pytest.fixture
def provider(venue, fake):
    with closing(venue(ProviderSettings(url=fake.url))) as provider:
        yield provider


@pytest.fixture
def morning(fake):
    """Minute bars until noon, with none from 06:00 to 06:59."""
    bars = minutes([*range(360), *range(420, 720)])
    fake.serve("ETH/USDT", bars, "1m")
    return bars


@pytest.fixture(scope="module")
def ada(data):
    bars = pl.read_ipc(data / "crypto/freqtrade/ADA_BTC-5m.feather").rename({"date": "ts"})
    return bars.cast(bar_schema(Timeframe.M5))


def numbered(times, timeframe=Timeframe.M1):
    rows = [(time, n + 2.0, n + 4.0, n + 1.0, n + 3.0, n + 0.5) for n, time in enumerate(times)]
    return pl.DataFrame(rows, schema=bar_schema(timeframe), orient="row")


def minutes(offsets):
    return numbered([MIDNIGHT + offset * MINUTE for offset in offsets])


def ask(pair="ETH/USDT", timeframe="1m", start=MIDNIGHT, end=NOON, now=None):
    return Request(identify(recognise(pair)), pair, Timeframe(timeframe), start, end, now or end)


def fetch_all(provider, request):
    pages = [provider.fetch(request)]
    while resume := pages[-1].next_start:
        assert request.start is None or resume > request.start
        request = replace(request, start=resume)
        pages.append(provider.fetch(request))
    return pl.concat(page.bars for page in pages)


def failure(provider, request=None):
    with pytest.raises(ProviderError) as caught:
        provider.fetch(request or ask())
    assert "ccxt" not in str(caught.value) and "/USDT" not in str(caught.value)
    return caught.value


@pytest.mark.parametrize(
    ("text", "symbol"),
    [
        ("BTC/USDT", "BTC-USDT"),
        (" 1inch/usd ", "1INCH-USD"),
        ("BTC/USDT:USDT", "BTC-USDT.PERP"),
        *((text, None) for text in ["BTC-USDT", "AAPL", "BRK/B", "BTC/", "A/BBB/CCC", "BTC/USD:BTC-250328"]),
    ],
)
def test_recognise(text, symbol):
    assert recognise(text) == symbol


def test_only_spot_pairs_have_a_spelling(venue):
    symbols = ["BTC-USDT", "BTC-USDT.PERP", "EUR-USD", "AAPL"]
    assert [venue.spell(identify(symbol)) for symbol in symbols] == ["BTC/USDT", None, None, None]


def test_ccxt_loads_on_first_use():
    code = "import sys, mdlake.providers.exchanges; sys.exit('ccxt' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_url_moves_websockets_too():
    import ccxt.pro

    urls = make_client(ccxt.pro.binance, ProviderSettings(url="http://127.0.0.1:9/")).urls["api"]
    assert (urls["public"], urls["ws"]["spot"]) == ("http://127.0.0.1:9/api/v3", "ws://127.0.0.1:9/ws")


@pytest.mark.parametrize(
    ("venue", "count", "seconds", "values"),
    [
        (Binance, 10, 1634943780, (60685.22, 60729.84, 60670.9, 60719.27, 21.63272)),
        (Kraken, 721, 1762777020, (106038.2, 106038.2, 106038.2, 106038.2, 0)),
        (Okx, 2, 1747093980, (102806, 102820.5, 102783.1, 102806.1, 7164.04)),
    ],
    indirect=["venue"],
)
def test_recorded_minutes(provider, count, seconds, values):
    first = datetime.fromtimestamp(seconds, UTC)
    bars = fetch_all(provider, ask("BTC/USDT", start=first, end=first + 721 * MINUTE))
    assert (bars.height, bars.row(0)) == (count, (first, *values))


@on(Coinbase)
def test_recorded_days(provider):
    bars = fetch_all(provider, ask("BTC/EUR", "1d", None))
    assert bars["date"].to_list() == [date(2021, 1, day) for day in range(1, 8)]
    assert bars.row(0)[1:] == (23706.73, 24250, 23512.7, 24070.97, 1830.04655405)


@on(Binance, Kraken, Coinbase, Okx)
def test_recordings_read_as_ccxt_itself_reads_them(venue, fake, provider):
    import ccxt

    timeframe = Timeframe.D1 if venue is Coinbase else Timeframe.M1
    since = {Binance: 1634943780, Kraken: 1762777020, Coinbase: 1609459200, Okx: 1747093980}[venue]
    client = make_client(getattr(ccxt, venue.ccxt_id), provider.settings)
    client.set_markets(client.fetch_markets())
    expected = client.fetch_ohlcv(fake.recorded_pair, timeframe.value, since * 1000)
    start = datetime.fromtimestamp(since, UTC)
    bars = fetch_all(provider, ask(fake.recorded_pair, timeframe, start, start + 721 * timeframe.length))
    assert expected
    assert bars.select(pl.first().dt.epoch("ms"), *OHLCV).rows() == [tuple(row) for row in expected]


@with_history
def test_all_history_comes_back_whole_in_few_calls(provider, fake, ada):
    fake.serve("ADA/BTC", ada, "5m")
    fake.now = NOON
    assert_frame_equal(fetch_all(provider, ask("ADA/BTC", "5m", None)), ada, check_exact=True)
    assert len(fake.requests) < 80  # walking from 2013 would take 3,900 windows of 300


@on(Kraken)
def test_kraken_gives_what_its_depth_declares(provider, fake, ada):
    fake.serve("ADA/BTC", ada, "5m")
    fake.now = now = ada["ts"][2000] + MINUTE
    start = now - provider.depth[Timeframe.M5]
    expected = ada.filter(pl.col("ts").is_between(start, now))
    assert 600 < expected.height < 720
    assert_frame_equal(fetch_all(provider, ask("ADA/BTC", "5m", start, now)), expected, check_exact=True)
    assert failure(provider, ask("ADA/BTC", "5m", None, start, now)).cause is Cause.TOO_OLD


def test_every_declared_timeframe_is_served(provider, fake):
    for timeframe in provider.depth:
        times = [MIDNIGHT + n * timeframe.length for n in range(5)]
        bars = numbered(times if timeframe.intraday else [time.date() for time in times], timeframe)
        fake.serve("ETH/USDT", bars, timeframe)
        page = provider.fetch(ask("ETH/USDT", timeframe, times[1], times[4]))
        assert_frame_equal(page.bars, bars[1:4])
        assert (page.currency, page.next_start) == ("USDT", None)
    assert len(fake.requests) == 1 + len(provider.depth)
    assert failure(provider, ask(timeframe="1w")).cause is Cause.UNSUPPORTED


def test_the_forming_bar_is_left_for_the_gate(provider, fake, morning):
    fake.now = MIDNIGHT + 10.5 * MINUTE
    assert_frame_equal(fetch_all(provider, ask(now=fake.now)), morning[:11])


@pytest.mark.parametrize("max_rows", [7, 30, 100])
def test_short_pages_are_not_the_end(provider, fake, morning, max_rows):
    fake.max_rows = max_rows
    assert_frame_equal(fetch_all(provider, ask()), morning)


@on(Coinbase, Okx, Bybit)
def test_empty_windows_are_not_the_end(provider, morning):
    provider.window = 30
    assert_frame_equal(fetch_all(provider, ask()), morning)


@on(Binance)
def test_a_cursor_venue_that_looks_only_30_minutes_ahead(provider, fake, morning):
    def narrowed(path, query, answer=fake.answer):
        if "startTime" in query:
            query = query | {"endTime": int(query["startTime"]) + 30 * 60_000 - 1}
        return answer(path, query)

    fake.answer, fake.max_rows = narrowed, 30
    assert_frame_equal(fetch_all(provider, ask()), morning)


def test_a_repeated_page_loses_nothing(provider, fake, morning):
    fake.max_rows = 30
    first = provider.fetch(ask(end=MIDNIGHT + 30 * MINUTE))
    status, body, _ = fake.answer(*fake.requests[-1])
    fake.fail(status, times=1, body=body)
    rest = ask(start=MIDNIGHT + 30 * MINUTE)
    try:
        bars = fetch_all(provider, rest)
    except ProviderError as error:
        assert error.cause.transient
        bars = fetch_all(provider, rest)
    assert_frame_equal(pl.concat([first.bars, bars]), morning)


@on(Coinbase)
def test_candles_before_an_empty_window_are_cut(provider, fake, morning):
    fake.fail(200, body=[[int(MIDNIGHT.timestamp()), 1, 4, 2, 3, 5]], when=fake.is_candles)
    page = provider.fetch(ask(start=MIDNIGHT + 6 * HOUR, end=MIDNIGHT + 7 * HOUR))
    assert (page.bars.height, page.next_start) == (0, None)


@on(Binance)
@pytest.mark.parametrize("max_rows", [1, 1000])
def test_off_grid_bars_keep_their_times(provider, fake, max_rows):
    # Opening times of BTCUSDT hours around the outage of February 2018.
    opens = [1518048000000, 1518168494789, 1518172094789, 1518319694789, 1518321600000, 1518325200000]
    bars = numbered(pl.Series(opens).cast(pl.Datetime("ms", "UTC")))
    fake.serve("BTC/USDT", bars, "1h")
    fake.max_rows = max_rows
    assert_frame_equal(fetch_all(provider, ask("BTC/USDT", "1h", None)), bars)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(
    runs=st.lists(st.tuples(st.integers(0, 9000), st.integers(1, 400)), max_size=4),
    seconds=st.tuples(st.integers(-600, 20_000), st.integers(0, 600_000)),
    max_rows=st.sampled_from([40, 1000]),
)
@with_history
def test_any_range_gives_exactly_its_bars(provider, fake, runs, seconds, max_rows):
    bars = minutes(sorted({offset for first, count in runs for offset in range(first, first + count)}))
    fake.serve("ETH/USDT", bars, "1m")
    fake.max_rows = max_rows
    start, end = (MIDNIGHT + timedelta(seconds=offset) for offset in sorted(seconds))
    expected = bars.filter(pl.col("ts").is_between(start, end, closed="left"))
    assert_frame_equal(fetch_all(provider, ask(start=start, end=end)), expected)


def test_bad_values_are_left_for_the_gate(provider, fake):
    bars = minutes(range(3)).with_columns(close=pl.Series([1.0, None, -2.0]))
    fake.serve("ETH/USDT", bars, "1m")
    assert_frame_equal(fetch_all(provider, ask()), bars)


@pytest.mark.parametrize(
    ("status", "cause", "advice"),
    [
        (429, Cause.RATE_LIMITED, "requests_per_second"),
        *((status, Cause.REFUSED, "[routes] crypto = ") for status in (403, 418, 451)),
        (503, Cause.UNAVAILABLE, "try again later"),
        (404, Cause.BAD_REPLY, "url"),
    ],
)
def test_statuses(provider, fake, morning, status, cause, advice):
    fake.fail(status, body="<html>No</html>", headers={"Retry-After": "7"}, when=fake.is_candles)
    error = failure(provider)
    assert (error.cause, error.retry_after) == (cause, None if status == 404 else 7)
    assert advice in str(error) and str(status) in str(error)
    assert f'"{provider.name}"' not in str(error)
    assert len(fake.candle_requests) == 1


@pytest.mark.parametrize(
    ("venue", "status", "body", "cause"),
    [
        (Binance, 400, {"code": -1121, "msg": "Invalid symbol."}, Cause.UNKNOWN_SYMBOL),
        (Binance, 400, {"code": -1003, "msg": "Too much request weight used"}, Cause.RATE_LIMITED),
        (Kraken, 200, {"error": ["EGeneral:Too many requests"]}, Cause.RATE_LIMITED),
        (Kraken, 200, {"error": ["EService:Unavailable"]}, Cause.UNAVAILABLE),
        (Kraken, 200, {"error": ["EQuery:Unknown asset pair"]}, Cause.UNKNOWN_SYMBOL),
        (Coinbase, 404, {"message": "NotFound"}, Cause.UNKNOWN_SYMBOL),
        (Okx, 200, {"code": "50011", "msg": "Too Many Requests"}, Cause.RATE_LIMITED),
        (Okx, 200, {"code": "51001", "msg": "Instrument ID does not exist"}, Cause.UNKNOWN_SYMBOL),
        (Bybit, 200, {"retCode": 10006, "retMsg": "Too many visits!"}, Cause.RATE_LIMITED),
        (Bybit, 200, {"retCode": 10016, "retMsg": "Server error."}, Cause.UNAVAILABLE),
        (Bybit, 200, {"retCode": 10001, "retMsg": "Not supported symbols"}, Cause.UNKNOWN_SYMBOL),
        (Binance, 200, [[1709251200000, "1", "2", "one", "1", "5"]], Cause.BAD_REPLY),
        (Binance, 200, [[1709251200000, "1"]], Cause.BAD_REPLY),
    ],
    indirect=["venue"],
)
def test_errors_in_the_body(provider, fake, morning, status, body, cause):
    fake.fail(status, body=body, when=fake.is_candles)
    assert failure(provider).cause is cause


@pytest.mark.parametrize("body", ["<html>Sign in to the Wi-Fi</html>", "", {}, '[[1709251200000, "1'])
def test_a_broken_reply_is_not_taken_for_no_data(provider, fake, morning, body):
    fake.fail(200, times=1, body=body)
    assert failure(provider).cause is Cause.BAD_REPLY
    fake.fail(200, body=body, when=fake.is_candles)
    assert failure(provider).cause is Cause.BAD_REPLY


def test_markets_load_again_after_a_failure(provider, fake, morning):
    fake.drop(times=1)
    assert failure(provider).cause is Cause.UNAVAILABLE
    assert_frame_equal(fetch_all(provider, ask()), morning)


def test_timeout(venue, fake):
    fake.hang()
    with closing(venue(ProviderSettings(url=fake.url, timeout_seconds=0.05))) as provider:
        assert failure(provider).cause is Cause.TIMEOUT


def test_an_unknown_pair_names_the_nearest(provider, fake, morning):
    error = failure(provider, ask("ETHH/USDT"))
    assert error.cause is Cause.UNKNOWN_SYMBOL
    assert str(error) == f"{provider.name} has no spot pair ETHH-USDT. Did you mean 'ETH-USDT'?"
    assert not fake.candle_requests


def test_concurrent_equals_serial(provider, fake, morning):
    fake.serve("BTC/USD", minutes(range(5, 700, 2)), "1m")
    requests = [ask(pair, start=MIDNIGHT + n * HOUR) for pair in ("ETH/USDT", "BTC/USD") for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda request: fetch_all(provider, request), requests))
    for request, bars in zip(requests, together, strict=True):
        assert bars.height
        assert_frame_equal(bars, fetch_all(provider, request))
    assert len(fake.requests) == len(fake.candle_requests) + 1


@on(Binance)
def test_each_thread_gets_its_own_status(provider, fake):
    outcomes = {"ETH/BTC": (429, 3), "BTC/USDT": (429, 9), "ETH/USDT": (418, 120)}
    for pair, (status, wait) in outcomes.items():
        symbol = pair.replace("/", "")
        fake.fail(status, headers={"Retry-After": wait}, when=lambda _, q, s=symbol: q.get("symbol") == s)
    with ThreadPoolExecutor(8) as pool:
        errors = pool.map(lambda pair: failure(provider, ask(pair)), [*outcomes] * 20)
    expected = [(Cause.RATE_LIMITED, 3), (Cause.RATE_LIMITED, 9), (Cause.REFUSED, 120)]
    assert [(error.cause, error.retry_after) for error in errors] == expected * 20
