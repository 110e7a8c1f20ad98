"""Binance answers 451 in the US. Its default hosts are only inspected here, or replaced by loopback."""

import asyncio
from contextlib import ExitStack
from datetime import timedelta

import pytest

from mdlake.config import ProviderSettings
from mdlake.events import Notice
from mdlake.live.venues import VENUES
from mdlake.providers.exchanges.client import DEFAULT_HOSTS
from tests.fakes.exchanges import FakeBinance, FakeCoinbase, FakeKraken, FakeOkx
from tests.providers.asking import flat_bars, utc
from tests.support import Clock, closes, make_lake

NOW = utc("2024-03-08 03:00")
DAYS = [NOW.date() - timedelta(days=back) for back in (3, 2, 1)]
KINDS = {"binance": FakeBinance, "okx": FakeOkx, "kraken": FakeKraken, "coinbase": FakeCoinbase}
PUBLIC = ("https://data-api.binance.vision/api/v3", "wss://data-stream.binance.vision/stream")


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (None, PUBLIC),
        ("https://data-api.binance.vision/", PUBLIC),
        ("http://127.0.0.1:9", ("http://127.0.0.1:9/api/v3", "ws://127.0.0.1:9/stream")),
    ],
)
def test_the_addresses_that_would_be_called(url, expected):
    client = VENUES["binance"].client(ProviderSettings(url=url))
    [socket] = VENUES["binance"].subscriptions(client, ["BTCUSDT"], False)
    assert (client.sign("klines")["url"].removesuffix("/klines"), socket) == expected
    asyncio.run(client.close())


@pytest.fixture
def fakes(monkeypatch):
    with ExitStack() as stack:
        servers = {name: stack.enter_context(kind()) for name, kind in KINDS.items()}
        url = servers["binance"].url
        monkeypatch.setitem(DEFAULT_HOSTS, "binance", (url, url.replace("http", "ws")))
        for server in servers.values():
            server.now = NOW
        servers["okx"].serve("BTC/USDT", flat_bars(DAYS, [70, 71, 72]))
        servers["okx"].serve("SOL/USDT", flat_bars(DAYS, [10, 11, 12]))
        servers["okx"].serve("ETH/USD", flat_bars(DAYS, [20, 21, 22]))
        servers["kraken"].serve("ETH/USDT", flat_bars(DAYS, [30, 31, 32]))
        yield servers


def lake_with(path, fakes, *symbols, mirror=False):
    """Every exchange is on loopback, and Binance has no `url` unless `mirror` is set."""
    servers = {name: server for name, server in fakes.items() if mirror or name != "binance"}
    lake = make_lake(path, Clock(NOW), **servers)
    lake.add(list(symbols), timeframes="1d")
    return lake


def providers(lake):
    return dict(lake.sql("select symbol, provider from instruments").rows())


def test_each_starter_pair_moves_to_the_first_exchange_that_has_it(tmp_path, fakes):
    fakes["binance"].block_region()
    lake, notices = lake_with(tmp_path, fakes, "BTC-USDT", "ETH-USDT"), []
    lake.events.subscribe(Notice, lambda notice: notices.append(notice.message))
    report = lake.refresh()
    assert (report.exit_code, report.inserted, report.failures.height) == (0, 6, 0)
    assert providers(lake) == {"BTC-USDT": "okx", "ETH-USDT": "kraken"}
    assert (closes(lake, "BTC-USDT"), closes(lake, "ETH-USDT")) == ([70, 71, 72], [30, 31, 32])
    assert "okx supplies BTC-USDT" in notices[0] and "kraken supplies ETH-USDT" in notices[1]
    assert lake.status().troubles == []

    asked = len(fakes["binance"].requests)
    assert (lake.refresh().exit_code, len(fakes["binance"].requests)) == (0, asked)
    lake.add("BTC-USDT", provider="binance")
    assert providers(lake)["BTC-USDT"] == "binance"


def test_other_pairs_and_those_that_nobody_serves_stay_and_fail(tmp_path, fakes):
    fakes["binance"].block_region()
    fakes["kraken"].fail(403)
    lake = lake_with(tmp_path, fakes, "BTC-USDT", "ETH-USDT", "SOL-USDT")
    failures = lake.refresh().failures
    assert providers(lake) == {"BTC-USDT": "okx", "ETH-USDT": "binance", "SOL-USDT": "binance"}
    assert sorted(failures["symbol"]) == ["ETH-USDT", "SOL-USDT"]
    assert all("[routes] crypto" in reason for reason in failures["reason"])


@pytest.mark.parametrize(("status", "mirror"), [(451, True), (418, False)])
def test_a_mirror_or_a_passing_ban_moves_nothing(tmp_path, fakes, status, mirror):
    fakes["binance"].fail(status)
    lake = lake_with(tmp_path, fakes, "BTC-USDT", mirror=mirror)
    assert lake.refresh().exit_code == 1
    assert (providers(lake), fakes["okx"].requests) == ({"BTC-USDT": "binance"}, [])
