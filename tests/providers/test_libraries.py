"""Client libraries whose newer releases lack what mdlake uses."""

from contextlib import closing
from pathlib import Path

import ccxt
import pytest

from mdlake.providers.contract import TESTED, Cause
from tests.fakes.exchanges import FakeBinance
from tests.providers.asking import connect, fetch, flat_bars, utc

NOW = utc("2024-03-08 23:00")


@pytest.mark.parametrize("missing", ["on_rest_response", "http_proxy_callback", "publicGetKlines"])
def test_a_missing_part_of_ccxt_is_named(monkeypatch, missing):
    for owner in ccxt.binance.__mro__:
        # ccxt copies each name into camel case whenever it makes a client.
        for name in {missing, missing.replace("publicGetKlines", "public_get_klines")} & set(vars(owner)):
            monkeypatch.delattr(owner, name)
    with FakeBinance() as server, closing(connect("binance", server)) as binance:
        server.serve("BTC/USDT", flat_bars([NOW.date()], [1]))
        error = fetch(binance, "BTC/USDT", NOW).error
    assert error.cause is Cause.REFUSED
    assert missing in str(error) and 'pip install "ccxt==' in str(error)


def test_the_releases_that_errors_recommend_are_the_pinned_ones():
    pins = (Path(__file__).parents[2] / "constraints.txt").read_text(encoding="utf-8")
    assert all(f"\n{library}=={release}." in pins for library, release in TESTED.items())
