import subprocess
import sys
from datetime import UTC, date, datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from mdlake.config import ProviderSettings
from mdlake.model.schemas import OHLCV
from mdlake.model.symbols import identify
from mdlake.model.timeframes import Timeframe
from mdlake.providers.contract import Cause
from mdlake.providers.exchanges import Binance, Coinbase, Kraken, Okx, recognise
from mdlake.providers.exchanges.client import make_client
from tests.providers.exchanges.conftest import (
    MIDNIGHT,
    MINUTE,
    NOON,
    ask,
    failure,
    fetch_all,
    numbered,
    on,
    with_history,
)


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

    urls = make_client("binance", ccxt.pro.binance, ProviderSettings(url="http://127.0.0.1:9/")).urls["api"]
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
def test_recorded_minutes(provider, fake, wire, count, seconds, values):
    fake.replay(wire)
    first = datetime.fromtimestamp(seconds, UTC)
    bars = fetch_all(provider, ask("BTC/USDT", start=first, end=first + 721 * MINUTE))
    assert (bars.height, bars.row(0)) == (count, (first, *values))


@on(Coinbase)
def test_recorded_days(provider, fake, wire):
    fake.replay(wire)
    bars = fetch_all(provider, ask("BTC/EUR", "1d", None))
    assert bars["date"].to_list() == [date(2021, 1, day) for day in range(1, 8)]
    assert bars.row(0)[1:] == (23706.73, 24250, 23512.7, 24070.97, 1830.04655405)


@on(Binance, Kraken, Coinbase, Okx)
def test_recordings_read_as_ccxt_itself_reads_them(venue, fake, provider, wire):
    import ccxt

    fake.replay(wire)
    timeframe = Timeframe.D1 if venue is Coinbase else Timeframe.M1
    since = {Binance: 1634943780, Kraken: 1762777020, Coinbase: 1609459200, Okx: 1747093980}[venue]
    client = make_client(venue.name, getattr(ccxt, venue.ccxt_id), provider.settings)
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
