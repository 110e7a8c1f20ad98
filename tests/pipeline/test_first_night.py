"""The starter lake's first refresh, against servers that have the quirks of the real ones."""

from contextlib import ExitStack
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from zoneinfo import ZoneInfo

import exchange_calendars
import numpy as np
import polars as pl
import pytest

from mdlake import Lake
from mdlake.providers.exchanges.client import DEFAULT_HOSTS
from tests.fakes.exchanges import FakeBinance, FakeCoinbase, FakeKraken, FakeOkx
from tests.support import Clock, actions, daily, night_of, sessions

NEW_YORK = "America/New_York"
US = "AAPL MSFT NVDA AMZN GOOGL META TSLA AVGO AMD NFLX BRK-B JPM V MA UNH LLY JNJ XOM CVX WMT COST PG KO HD"
SYMBOLS = {
    ("XNYS", NEW_YORK, "USD"): f"{US} SPY QQQ ^VIX ^TNX DX-Y.NYB",
    ("XIST", "Europe/Istanbul", "TRY"): "THYAO.IS GARAN.IS AKBNK.IS ASELS.IS BIMAS.IS KCHOL.IS TUPRS.IS "
    "EREGL.IS XU100.IS",
    ("XMAD", "Europe/Madrid", "EUR"): "SAN.MC BBVA.MC IBE.MC ITX.MC TEF.MC REP.MC ^IBEX",
}
# When the first hourly bar opens in New York, and how many a day has.
HOURS = {"SPY": (time(9, 30), 7), "QQQ": (time(9, 30), 7), "^TNX": (time(8, 20), 7)}
HOURS |= {"^VIX": (time(3), 14), "DX-Y.NYB": (time(0), 17)}


@cache
def trading_days(calendar, first, last):
    return [day.date() for day in exchange_calendars.get_calendar(calendar, start=first, end=last).sessions]


def walk(key, times, seed):
    closes = (100 + np.random.default_rng(seed).normal(0, 0.1, len(times)).cumsum()).round(2)
    prices = {"open": closes - 0.05, "high": closes + 0.25, "low": closes - 0.25, "close": closes}
    return pl.DataFrame({key: times, **prices, "volume": 1e6 + np.arange(len(times))}).with_columns(
        pl.col(prices).round(2)
    )


def serve_starter_set(yahoo, exchange, today):
    """JNJ goes back to 1969, with a few broken bars in 1975. NVDA has split 60-for-1."""
    for (calendar, zone, currency), symbols in SYMBOLS.items():
        for seed, symbol in enumerate(symbols.split()):
            first = date(1969, 6, 2) if symbol == "JNJ" else today - timedelta(days=90)
            days = trading_days(calendar, first, today)
            bars, events = walk("date", days, seed), None
            if symbol == "JNJ":
                broken = pl.col("date").is_between(date(1975, 3, 3), date(1975, 3, 7))
                bars = bars.with_columns(high=pl.when(broken).then(pl.col("low") - 1).otherwise("high"))
            if symbol == "NVDA":
                scale = pl.when(pl.col("date") < days[30]).then(1).otherwise(60)
                bars = bars.with_columns((pl.col("open", "high", "low", "close") / scale).round(2))
                events = actions((days[10], "dividend", 0.16), (days[30], "split", 60.0))
            yahoo.serve(symbol, bars, events, zone=zone, currency=currency)
            if symbol in HOURS:
                opening, count = HOURS[symbol]
                starts = [datetime.combine(day, opening, ZoneInfo(zone)).astimezone(UTC) for day in days[-5:]]
                hours = [start + timedelta(hours=hour) for start in starts for hour in range(count)]
                yahoo.serve(symbol, walk("ts", hours, seed), timeframe="1h")
    midnight = datetime.combine(today - timedelta(days=2), time(), UTC)
    for seed, pair in enumerate(["BTC/USDT", "ETH/USDT"]):
        times = [midnight + timedelta(minutes=5 * step) for step in range(3 * 288)]
        exchange.serve(pair, walk("ts", times, seed), timeframe="5m")


def starter_lake(path, servers, clock=None):
    """The default settings, but for the hosts and the waits."""
    path.mkdir()
    tables = [
        f'[providers.{name}]\nurl = "{server.url}"\nrequests_per_second = 5000\nbackoff_seconds = 0.001\n'
        for name, server in servers.items()
    ]
    (path / "lake.toml").write_text("".join(tables), encoding="utf-8")
    return Lake.init(path, **{"clock": clock} if clock else {})


@pytest.fixture
def exchanges(monkeypatch):
    """Binance blocks this region. It has no `url`, so its default host is replaced."""
    kinds = {"okx": FakeOkx, "kraken": FakeKraken, "coinbase": FakeCoinbase}
    with ExitStack() as stack:
        binance = stack.enter_context(FakeBinance())
        binance.block_region()
        monkeypatch.setitem(DEFAULT_HOSTS, "binance", (binance.url, binance.url.replace("http", "ws")))
        yield {name: stack.enter_context(kind()) for name, kind in kinds.items()}


def test_the_first_refresh_succeeds_and_is_trusted(tmp_path, yahoo, exchanges):
    today, clock = date(2024, 3, 7), Clock()
    serve_starter_set(yahoo, exchanges["okx"], today)
    yahoo.use_every_quirk()
    yahoo.companies["AAPL"] = {"assetProfile": {"sector": "Technology"}}
    lake = starter_lake(tmp_path / "lake", exchanges | {"yahoo": yahoo}, clock)

    # First while New York trades, so that its last row is live, and then that night.
    for now, newest in [
        (datetime(2024, 3, 7, 18, 10, tzinfo=UTC), date(2024, 3, 6)),
        (night_of(today), today),
    ]:
        clock.now = yahoo.now = exchanges["okx"].now = now
        report, status = lake.refresh(), lake.status()
        assert (report.exit_code, report.succeeded, report.failures.rows()) == (0, 47, [])
        assert (status.verdict, status.troubles, report.alerts.rows()) == ("trusted", [], [])
        assert lake.bars("AAPL").collect()["date"].max() == newest

    assert lake.fundamentals("AAPL").height == 1
    old = lake.bars("JNJ", end="1969-12-31").collect()
    assert old.height == old["open"].null_count() > 100
    assert lake.sql("select count(*) from quarantine").item() == 5
    nvda = lake.bars("NVDA", adjusted=False).collect()["close"].head(30)
    assert nvda.to_list() == pytest.approx(walk("date", range(30), 2)["close"].to_list(), abs=1e-4)


def test_only_recent_faults_of_a_provider_raise_an_alert(desk):
    days = sessions(30)
    for symbol, broken in {"OLD": days[:4], "NEW": days[-3:], "BOTH": [*days[:4], *days[-2:]]}.items():
        high = pl.when(pl.col("date").is_in(broken)).then(1.0).otherwise("high")
        desk.serve(daily(range(100, 130), symbol).with_columns(high=high))
    report = desk.refresh(days[-1])
    assert report.quarantined == 13
    assert report.alerts.select("symbol", "message").rows() == [("NEW", "3 rows quarantined: high below low")]
