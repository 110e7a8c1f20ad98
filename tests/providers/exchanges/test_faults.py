from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from mdlake.config import ProviderSettings
from mdlake.providers.contract import Cause
from mdlake.providers.exchanges import Binance, Bybit, Coinbase, Kraken, Okx
from tests.providers.exchanges.conftest import HOUR, MIDNIGHT, ask, failure, fetch_all, minutes, on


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
