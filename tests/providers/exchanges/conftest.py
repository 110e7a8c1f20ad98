from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from mdlake.config import ProviderSettings
from mdlake.model.schemas import bar_schema
from mdlake.model.symbols import identify
from mdlake.model.timeframes import Timeframe
from mdlake.providers.contract import ProviderError, Request
from mdlake.providers.exchanges import Binance, Bybit, Coinbase, Kraken, Okx, recognise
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
def fake(venue):
    with FAKES[venue]() as server:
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
