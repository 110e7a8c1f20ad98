"""A new user's first night in the US, with every quirk of the real services switched on."""

from datetime import date, timedelta

import exchange_calendars
import numpy as np
import polars as pl

from mdlake import Lake
from mdlake.providers.exchanges.client import DEFAULT_HOSTS
from tests.fakes.exchanges import FakeBinance, FakeOkx
from tests.support import Clock, night_of

FIRST, INTRADAY_FROM, LAST = date(2024, 10, 1), date(2024, 10, 21), date(2024, 10, 24)
NOW = night_of(LAST)
CALENDARS = {"US": "XNYS", "FUT": "CMES", "XIST": "XIST", "XMAD": "XMAD"}
ZONES = {
    "US": "America/New_York",
    "FUT": "America/New_York",
    "XIST": "Europe/Istanbul",
    "XMAD": "Europe/Madrid",
}
# The first hourly bar of a day, and how many follow it.
HOURS = {"^TNX": (timedelta(hours=8, minutes=20), 7), "DX-Y.NYB": (timedelta(0), 24)}
STOCK_HOURS = (timedelta(hours=9, minutes=30), 7)


def bars(key, times):
    close = pl.Series(100 + np.random.default_rng(len(times)).normal(0, 0.1, len(times)).cumsum()).round(2)
    prices = {"open": close - 0.5, "high": close + 1, "low": close - 1, "close": close}
    return pl.DataFrame({key: times, **prices, "volume": 1000.0})


def serve_yahoo(yahoo, symbol, market, hourly):
    sessions = exchange_calendars.get_calendar(CALENDARS[market]).sessions_in_range(FIRST, LAST)
    days = pl.Series([session.date() for session in sessions])
    yahoo.serve(symbol, bars("date", days), zone=ZONES[market])
    if hourly:
        opening, count = HOURS.get(symbol, STOCK_HOURS)
        midnights = days.filter(days >= INTRADAY_FROM).cast(pl.Datetime).dt.replace_time_zone(ZONES[market])
        hours = [
            midnight + opening + timedelta(hours=hour) for midnight in midnights for hour in range(count)
        ]
        yahoo.serve(symbol, bars("ts", hours), timeframe="1h", zone=ZONES[market])


def test_the_first_refresh_succeeds_and_is_trusted(tmp_path, yahoo, monkeypatch):
    with FakeBinance() as binance, FakeOkx() as okx:
        monkeypatch.setitem(DEFAULT_HOSTS, "binance", (binance.url, binance.url.replace("http", "ws")))
        binance.block_region()
        yahoo.use_every_quirk(zero_opens_before=date(2024, 10, 4))
        yahoo.now = okx.now = NOW
        # The exchanges that are tried after OKX are on loopback too.
        urls = {"yahoo": yahoo.url, "okx": okx.url, "kraken": binance.url, "coinbase": binance.url}
        sections = [
            f'[providers.{name}]\nurl = "{url}"\nrequests_per_second = 5000\nbackoff_seconds = 0.001\n'
            for name, url in urls.items()
        ]
        (tmp_path / "lake.toml").write_text("".join(sections))
        lake = Lake.init(tmp_path, clock=Clock(NOW))
        listed = lake.sql(
            "select provider_symbol, market, timeframes from instruments join provider_symbols using (symbol)"
        )
        for symbol, market, timeframes in listed.iter_rows():
            if market == "CRYPTO":
                times = pl.datetime_range(NOW - timedelta(days=3, hours=23.5), NOW, "5m", eager=True)
                okx.serve(symbol, bars("ts", times), "5m")
            else:
                serve_yahoo(yahoo, symbol, market, "1h" in timeframes)
        report = lake.refresh()
    assert (report.exit_code, report.succeeded, report.quarantined) == (0, listed.height, 0)
    assert lake.gaps().is_empty()
    assert lake.status().verdict == "trusted"
