from datetime import date, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from mdlake.providers.contract import ProviderError
from tests.providers.asking import ask, connect, page, utc

NOW = utc("2026-12-18 23:00")
DAY = timedelta(days=1)
SHARES = [f"S{number}" for number in range(50)]
BAD = (pl.col("high") < pl.col("low")) | pl.col("close").is_null()
market = connect("simulated", None)


@pytest.fixture(scope="module")
def pages():
    return {symbol: page(market, symbol, NOW) for symbol in SHARES}


def test_the_seed_and_the_symbol_decide_everything(pages):
    assert page(connect("simulated", None), "S0", NOW).bars.equals(pages["S0"].bars)
    assert not page(connect("simulated", None, seed=1), "S0", NOW).bars.equals(pages["S0"].bars)
    assert not pages["S1"].bars.equals(pages["S0"].bars)


def test_it_keeps_the_real_calendars(pages):
    days = set(pages["S0"].bars["date"])
    assert (date(2025, 1, 8) in days, date(2025, 1, 9) in days) == (True, False)
    assert sum(day.year == 2024 for day in days) == 252
    assert page(market, "BTC-USDT", NOW, start=utc("2024-01-01"), end=utc("2025-01-01")).bars.height == 366
    assert page(market, "S0", NOW, "30m", utc("2025-12-24"), utc("2025-12-25")).bars.height == 7


@pytest.mark.parametrize(
    ("symbol", "low", "high", "has_volume"),
    [
        ("VIX", 7, 60, False),
        ("US10Y", 2, 7, False),
        ("DXY", 85, 120, False),
        ("EUR-USD", 0.9, 1.4, False),
        ("BTC-USDT", 15_000, 250_000, True),
        ("SPY", 250, 900, True),
    ],
)
def test_levels_look_right(symbol, low, high, has_volume):
    bars = page(market, symbol, NOW).bars
    assert low < bars["close"].min() < bars["close"].max() < high
    assert (bars["volume"].sum() > 0) == has_volume


def test_only_the_last_three_days_ever_change(pages):
    changed = 0
    for symbol, later in pages.items():
        earlier = page(market, symbol, NOW - 30 * DAY)
        settled = earlier.bars.height - 3
        assert earlier.bars.head(settled).equals(later.bars.head(settled))
        assert earlier.actions.equals(later.actions.head(earlier.actions.height))
        final = later.bars["close"][settled : settled + 3]
        assert not ((earlier.bars["close"].tail(3) / final - 1).abs() > 0.003).any()
        changed += not earlier.bars["close"].tail(3).equals(final)
    assert 3 <= changed <= 30


def test_a_handful_of_bars_are_bad_and_some_are_corrected(pages):
    lasting = sum(got.bars.filter(BAD).height for got in pages.values())
    assert 2 <= lasting <= 12
    nights = [
        page(market, symbol, NOW - back * DAY, start=NOW - 9 * DAY)
        for symbol in SHARES
        for back in (1, 2, 3, 4)
    ]
    assert any(got.bars.tail(1).filter(BAD).height for got in nights)
    assert not any(got.bars.tail(5).head(4).filter(BAD).height for got in pages.values())


def test_prices_are_as_traded_across_actions(pages):
    events = pl.concat(
        got.bars.select("date", step=pl.col("close").shift() / pl.col("open")).join(got.actions, on="date")
        for got in pages.values()
    )
    splits = events.filter(kind="split")
    assert (splits["step"] / splits["value"]).is_between(0.9, 1.1).all()
    assert splits["date"].max() > NOW.date() - 60 * DAY
    assert events.filter(kind="dividend").height > 500


@pytest.mark.parametrize("timeframe", ["1m", "5m", "15m", "30m", "1h", "4h"])
def test_intraday_bars_add_up_to_daily_ones_across_a_split(pages, timeframe):
    splits = [
        (day, symbol) for symbol, got in pages.items() for day in got.actions.filter(kind="split")["date"]
    ]
    day, symbol = max(split for split in splits if split[0] < NOW.date() - 12 * DAY)
    start = utc(str(day - 5 * DAY))
    bars = page(market, symbol, NOW, timeframe, start, start + 10 * DAY).bars
    days = bars.group_by(date=pl.col("ts").dt.date(), maintain_order=True).agg(
        pl.first("open"), pl.max("high"), pl.min("low"), pl.last("close"), pl.sum("volume")
    )
    assert days["date"].min() < day < days["date"].max()
    assert_frame_equal(days, pages[symbol].bars.join(days, on="date", how="semi"), check_exact=True)


def test_the_unfinished_bar_holds_what_has_traded_so_far():
    now = utc("2026-12-17 16:07")
    today = page(market, "S0", now).bars.row(-1, named=True)
    early, late = (page(market, "S0", at, "5m", utc("2026-12-17")).bars for at in (now, NOW))
    assert (today["date"], early["ts"][-1]) == (now.date(), utc("2026-12-17 16:05"))
    assert (today["close"], today["volume"]) == (early["close"][-1], early["volume"].sum())
    assert early.head(-1).equals(late.head(early.height - 1))
    assert early["volume"][-1] < late["volume"][early.height - 1]


def test_outages_end_on_a_retry():
    provider, outages = connect("simulated", None), 0
    for number in range(150):
        request = ask(provider, f"S{number}", NOW, start=NOW - DAY)
        try:
            provider.fetch(request)
        except ProviderError as error:
            outages += error.cause.transient
            assert provider.fetch(request).bars.height == 1
    assert 1 <= outages <= 15
