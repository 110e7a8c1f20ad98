"""What every provider promises, each through its real client library."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from mdlake.model.calendars import day_start
from mdlake.model.schemas import ACTIONS, bar_schema
from mdlake.model.timeframes import Timeframe
from mdlake.providers.contract import Cause, Provider, ProviderError
from mdlake.providers.registry import NAMES, recognise
from mdlake.providers.tasks import fetch_all
from tests.fakes import exchanges
from tests.fakes.alpaca import FakeAlpaca
from tests.fakes.archive import FakeArchive
from tests.fakes.databento import FakeDatabento
from tests.fakes.eodhd import FakeEodhd
from tests.fakes.massive import FakeMassive
from tests.fakes.server import Loopback, use_proxy
from tests.fakes.tiingo import FakeTiingo
from tests.fakes.yahoo import FakeYahoo
from tests.providers.asking import actions, ask, connect, fetch, page, utc

NOW = utc("2024-03-15 23:58")
DAY = timedelta(days=1)
ACTED = actions((date(2023, 3, 1), "dividend", 0.77), (date(2023, 6, 1), "split", 7.0))
DAILY_ONLY = ["eodhd", "tiingo"]
REMOTE = [name for name in NAMES if name != "simulated"]
VENDORS = {"massive": FakeMassive, "eodhd": FakeEodhd, "tiingo": FakeTiingo, "alpaca": FakeAlpaca}
SHARES = {"yahoo": FakeYahoo, "databento": FakeDatabento, **VENDORS}
COINS = {
    "binance": exchanges.FakeBinance,
    "kraken": exchanges.FakeKraken,
    "coinbase": exchanges.FakeCoinbase,
    "okx": exchanges.FakeOkx,
    "bybit": exchanges.FakeBybit,
    "binance_archive": FakeArchive,
}


@dataclass
class Source:
    provider: Provider
    server: Loopback | None
    symbols: list[str]
    unknown: str

    @property
    def intraday(self):
        return next((each for each in (Timeframe.H1, Timeframe.M1) if each in self.provider.depth), None)


def bars(key, times, offset):
    """Every value tells its symbol, row and column."""
    base = pl.int_range(pl.len()) + offset
    columns = {"open": 25, "high": 90, "low": 10, "close": 57}
    prices = {name: ((base * 100 + cents) / 100).round(2) for name, cents in columns.items()}
    return pl.DataFrame({key: times}).with_columns(**prices, volume=base * 10.0)


def truth(timeframe, offset):
    if timeframe == "1d":
        return bars("date", pl.date_range(date(2022, 6, 1), NOW.date(), eager=True), offset)
    return bars("ts", pl.datetime_range(utc("2024-03-01"), NOW, timeframe, eager=True), offset)


@pytest.fixture(scope="module")
def sources():
    def start(name):
        if name == "simulated":
            return Source(connect(name, None), None, ["AAA", "BBB"], "ZZZZ")
        server = SHARES[name]() if name in SHARES else COINS[name]()
        server.now = NOW
        stack.enter_context(server)
        provider = stack.enter_context(closing(connect(name, server, paid=True)))
        shares = name in SHARES
        symbols = ["AAA", "BBB"] if shares else ["BTC/USDT", "ETH/USDT"]
        for offset, symbol in zip((100, 300), symbols, strict=True):
            spelled = provider.spell(recognise(symbol)) if shares else symbol
            for timeframe in ("1m", "1h", "1d"):
                server.serve(spelled, truth(timeframe, offset), timeframe=timeframe)
        if name == "yahoo" or name in VENDORS:
            server.serve(provider.spell(recognise("AAA")), truth("1d", 100), ACTED)
        return Source(provider, server, symbols, "ZZZZ" if shares else "ZZZZ/USDT")

    with ExitStack() as stack:
        yield cache(start)


@pytest.fixture(params=NAMES)
def source(request, sources):
    found = sources(request.param)
    yield found
    if found.server:
        found.server.heal()


remote = pytest.mark.parametrize("source", REMOTE, indirect=True)
intraday = pytest.mark.parametrize(
    "source", [each for each in NAMES if each not in DAILY_ONLY], indirect=True
)


@pytest.mark.parametrize("daily", [True, False])
def test_one_schema_in_order(source, daily):
    if (timeframe := Timeframe.D1 if daily else source.intraday) is None:
        assert fetch(source.provider, source.symbols[0], NOW, "1m").error.cause is Cause.UNSUPPORTED
        return
    got = page(source.provider, source.symbols[0], NOW, timeframe, NOW - 9 * DAY)
    assert (got.bars.schema, got.actions.schema) == (bar_schema(timeframe), ACTIONS)
    times = got.bars[timeframe.key]
    assert len(times) >= 7
    assert times.to_list() == sorted(set(times))


@remote
def test_all_history_comes_as_traded(source):
    assert_frame_equal(page(source.provider, source.symbols[0], NOW).bars, truth("1d", 100), check_exact=True)


@pytest.mark.parametrize("source", ["yahoo", *VENDORS], indirect=True)
def test_actions_come_as_they_were_paid(source):
    got = page(source.provider, source.symbols[0], NOW, start=NOW - 5 * DAY, actions_from=date(2023, 1, 1))
    assert_frame_equal(got.actions, ACTED, check_exact=True)
    assert got.action_dates == (date(2023, 1, 1), NOW.date())


def test_a_daily_range_includes_its_start_and_not_its_end(source):
    market = recognise(source.symbols[0]).market
    start, end = day_start(market, date(2024, 3, 5)), day_start(market, date(2024, 3, 8))
    for shift, days in [(timedelta(), [5, 6, 7]), (timedelta(seconds=1), [6, 7, 8])]:
        got = page(source.provider, source.symbols[0], NOW, "1d", start + shift, end + shift)
        assert got.bars["date"].dt.day().to_list() == days


@intraday
def test_an_intraday_range_includes_its_start_and_not_its_end(source):
    for seconds, minutes in [("00", [0, 1, 2]), ("01", [1, 2, 3])]:
        start, end = (utc(f"2024-03-15 15:{minute}:{seconds}") for minute in ("00", "03"))
        got = page(source.provider, source.symbols[0], NOW, "1m", start, end)
        assert got.bars["ts"].dt.minute().to_list() == minutes


@intraday
def test_pages_join_to_the_whole_range(source):
    provider, symbol = source.provider, source.symbols[0]
    timeframe, span = {"yahoo": ("1m", 12 * DAY), "simulated": ("1h", 200 * DAY)}.get(
        provider.name, ("1m", DAY)
    )
    start = NOW - min(span, provider.depth[timeframe] or span)
    middle = start + (NOW - start) / 3
    whole, *parts = (
        page(provider, symbol, NOW, timeframe, *edges).bars
        for edges in [(start, NOW), (start, middle), (middle, NOW)]
    )
    assert_frame_equal(whole, pl.concat(parts), check_exact=True)
    if source.server:
        expected = truth("1m", 100).filter(pl.col("ts").is_between(start, NOW, "left"))
        assert_frame_equal(whole, expected, check_exact=True)


def test_a_range_before_the_listing_is_an_empty_page(source):
    if source.provider.depth[Timeframe.D1]:
        start, end = NOW - 700 * DAY, NOW - 690 * DAY
    else:
        start, end = utc("2020-01-01"), utc("2020-02-01")
    got = page(source.provider, source.symbols[0], NOW, "1d", start, end)
    assert (got.bars.height, got.bars.schema) == (0, bar_schema(Timeframe.D1))


def test_an_unknown_symbol_is_named(source):
    fetched = fetch(source.provider, source.unknown, NOW)
    assert (fetched.error.cause, fetched.halted) == (Cause.UNKNOWN_SYMBOL, False)
    assert "ZZZZ" in str(fetched.error)


def test_concurrent_requests_give_the_rows_of_serial_ones(source):
    provider = source.provider
    jobs = [
        (provider, ask(provider, symbol, NOW, timeframe, NOW - days * DAY))
        for symbol in source.symbols
        for timeframe in ("1d", source.intraday or "1d")
        for days in (2, 5, 11)
    ]
    together = {result.request: result.page for result in fetch_all(jobs)}
    for job in jobs:
        (alone,) = fetch_all([job])
        assert_frame_equal(together[job[1]].bars, alone.page.bars, check_exact=True)


@remote
@pytest.mark.parametrize(
    ("fault", "cause", "wait"),
    [
        (lambda server: server.fail(429, headers={"Retry-After": 900}), Cause.RATE_LIMITED, 900),
        (lambda server: server.fail(503, body="<html>"), Cause.UNAVAILABLE, None),
        (lambda server: server.fail(451), Cause.REFUSED, None),
        (lambda server: server.fail(200, body="<html>"), Cause.BAD_REPLY, None),
        (lambda server: server.drop(), Cause.UNAVAILABLE, None),
        (lambda server: server.hang(), Cause.TIMEOUT, None),
    ],
    ids=["429", "503", "451", "html", "dropped", "hung"],
)
def test_each_fault_has_its_cause(source, fault, cause, wait):
    timeout = 0.1 if cause is Cause.TIMEOUT else 20
    fault(source.server)
    provider = connect(source.provider.name, source.server, timeout_seconds=timeout)
    with closing(provider), pytest.raises(ProviderError) as raised:
        provider.fetch(ask(provider, source.symbols[0], NOW, start=NOW - 5 * DAY))
    assert (raised.value.cause, raised.value.retry_after) == (cause, wait and pytest.approx(wait, rel=0.1))


@remote
def test_the_users_proxy_is_used(source, monkeypatch):
    direct = len(source.server.requests)
    with Loopback() as proxy:
        proxy.fail(451)
        use_proxy(monkeypatch, proxy)
        with closing(connect(source.provider.name, source.server)) as provider, pytest.raises(ProviderError):
            provider.fetch(ask(provider, source.symbols[0], NOW, start=NOW - 5 * DAY))
    assert proxy.requests and len(source.server.requests) == direct


def test_a_region_block_says_how_to_route_around_it():
    with Loopback() as server, closing(connect("binance", server)) as provider:
        server.fail(451)
        results = list(fetch_all([(provider, ask(provider, f"C{n}/USDT", NOW)) for n in range(500)]))
    (message,) = {str(result.error) for result in results}
    assert '[routes] crypto = "kraken"' in message
    assert len(server.requests) < 20
