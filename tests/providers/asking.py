"""Requests and bars for provider tests."""

from datetime import UTC, datetime

import polars as pl

from mdlake.config import ProviderSettings, Settings
from mdlake.model.schemas import ACTIONS
from mdlake.model.timeframes import Timeframe
from mdlake.providers.contract import Request
from mdlake.providers.registry import open_provider, recognise
from mdlake.providers.tasks import fetch_all


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def connect(name, server, **settings):
    """A provider that can only reach `server`, and hardly waits."""
    assert server or name == "simulated"
    defaults = {"url": server and server.url, "requests_per_second": 1e6, "backoff_seconds": 0.001}
    return open_provider(name, Settings(providers={name: ProviderSettings(**defaults | settings)}))


def ask(provider, symbol, now, timeframe="1d", start=None, end=None, actions_from=None):
    listing = recognise(symbol)
    return Request(
        listing, provider.spell(listing), Timeframe(timeframe), start, end or now, now, actions_from
    )


def fetch(provider, *arguments, **options):
    (fetched,) = fetch_all([(provider, ask(provider, *arguments, **options))])
    return fetched


def page(provider, *arguments, **options):
    fetched = fetch(provider, *arguments, **options)
    assert fetched.error is None
    return fetched.page


def flat_bars(times, closes, volume=1000.0):
    key = "ts" if isinstance(times[0], datetime) else "date"
    prices = pl.Series(closes, dtype=pl.Float64)
    return pl.DataFrame(
        {key: times, **dict.fromkeys(["open", "high", "low", "close"], prices), "volume": volume}
    )


def actions(*rows):
    return pl.DataFrame(list(rows), ACTIONS, orient="row")
