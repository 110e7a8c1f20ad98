from datetime import timedelta

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from mdlake.providers.contract import ProviderError
from mdlake.providers.exchanges import Binance, Bybit, Coinbase, Okx
from tests.providers.exchanges.conftest import (
    HOUR,
    MIDNIGHT,
    MINUTE,
    ask,
    fetch_all,
    minutes,
    numbered,
    on,
    with_history,
)


@pytest.mark.parametrize("max_rows", [7, 30, 100])
def test_short_pages_are_not_the_end(provider, fake, morning, max_rows):
    fake.max_rows = max_rows
    assert_frame_equal(fetch_all(provider, ask()), morning)


@on(Coinbase, Okx, Bybit)
def test_empty_windows_are_not_the_end(provider, morning):
    provider.window = 30
    assert_frame_equal(fetch_all(provider, ask()), morning)


@on(Binance)
def test_a_cursor_venue_that_looks_only_30_minutes_ahead(provider, fake, morning):
    def narrowed(path, query, answer=fake.answer):
        if "startTime" in query:
            query = query | {"endTime": int(query["startTime"]) + 30 * 60_000 - 1}
        return answer(path, query)

    fake.answer, fake.max_rows = narrowed, 30
    assert_frame_equal(fetch_all(provider, ask()), morning)


def test_a_repeated_page_loses_nothing(provider, fake, morning):
    fake.max_rows = 30
    first = provider.fetch(ask(end=MIDNIGHT + 30 * MINUTE))
    status, body, _ = fake.answer(*fake.requests[-1])
    fake.fail(status, times=1, body=body)
    rest = ask(start=MIDNIGHT + 30 * MINUTE)
    try:
        bars = fetch_all(provider, rest)
    except ProviderError as error:
        assert error.cause.transient
        bars = fetch_all(provider, rest)
    assert_frame_equal(pl.concat([first.bars, bars]), morning)


@on(Coinbase)
def test_candles_before_an_empty_window_are_cut(provider, fake, morning):
    fake.fail(200, body=[[int(MIDNIGHT.timestamp()), 1, 4, 2, 3, 5]], when=fake.is_candles)
    page = provider.fetch(ask(start=MIDNIGHT + 6 * HOUR, end=MIDNIGHT + 7 * HOUR))
    assert (page.bars.height, page.next_start) == (0, None)


@on(Binance)
@pytest.mark.parametrize("max_rows", [1, 1000])
def test_off_grid_bars_keep_their_times(provider, fake, max_rows):
    # Opening times of BTCUSDT hours around the outage of February 2018.
    opens = [1518048000000, 1518168494789, 1518172094789, 1518319694789, 1518321600000, 1518325200000]
    bars = numbered(pl.Series(opens).cast(pl.Datetime("ms", "UTC")))
    fake.serve("BTC/USDT", bars, "1h")
    fake.max_rows = max_rows
    assert_frame_equal(fetch_all(provider, ask("BTC/USDT", "1h", None)), bars)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(
    runs=st.lists(st.tuples(st.integers(0, 9000), st.integers(1, 400)), max_size=4),
    seconds=st.tuples(st.integers(-600, 20_000), st.integers(0, 600_000)),
    max_rows=st.sampled_from([40, 1000]),
)
@with_history
def test_any_range_gives_exactly_its_bars(provider, fake, runs, seconds, max_rows):
    bars = minutes(sorted({offset for first, count in runs for offset in range(first, first + count)}))
    fake.serve("ETH/USDT", bars, "1m")
    fake.max_rows = max_rows
    start, end = (MIDNIGHT + timedelta(seconds=offset) for offset in sorted(seconds))
    expected = bars.filter(pl.col("ts").is_between(start, end, closed="left"))
    assert_frame_equal(fetch_all(provider, ask(start=start, end=end)), expected)
