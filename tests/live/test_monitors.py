"""The monitors on a replayed clock."""

from datetime import UTC, datetime

import polars as pl
import pytest

from mdlake.config import StreamSettings
from mdlake.live.health import Pulse
from mdlake.live.monitors import Watch
from mdlake.live.status import Stage, claim, write_state
from mdlake.live.stream.contract import COLUMNS, Heard, TickBatch
from mdlake.live.subscription import Subscription, routes
from mdlake.model.markets import MARKETS
from tests.support import mdlake

NOON = datetime(2026, 7, 2, 16, tzinfo=UTC).timestamp()  # in New York, before a long weekend
A, B = (Subscription(number, name, "binance", name, MARKETS["CRYPTO"]) for number, name in enumerate("AB"))


def ticks(times, received, instrument=0, filled=False):
    def instants(seconds):
        return [int(each * 1e6) for each in seconds]

    given = {
        "instrument_id": instrument,
        "ts": instants(times),
        "received": instants([received] * len(times)),
    }
    given |= {"price": 1.0, "venue": "binance", "snapshot": False, "filled": filled}
    return pl.DataFrame(dict.fromkeys(COLUMNS) | given).cast(COLUMNS)


def watching(*subscriptions, redundant=False, start=NOON, **settings):
    return Watch(routes(subscriptions, redundant), StreamSettings(**settings), start)


def step(watch, now, frame, heard=()):
    watch.see(TickBatch(frame, list(heard)), now)
    return [(alert.kind, alert.instrument) for alert in watch.check(now)]


@pytest.mark.parametrize("fault", ["silent", "late"])
def test_lag_is_judged_by_each_instruments_own_pace(fault):
    watch = watching(A, B, start=NOON - 3600, skew_seconds=1000)
    history = [ticks([NOON - ago for ago in range(100, 0, -1)], NOON)]
    history += [ticks([NOON - ago for ago in range(3600, 0, -300)], NOON, instrument=1)]
    alerts = step(watch, NOON - 0.5, pl.concat(history))
    for now in range(int(NOON) + 10, int(NOON) + 200, 10):
        alerts += step(watch, now, ticks([max(now - 60, NOON)], now)[: int(fault == "late")])
    assert alerts == [("HEARTBEAT_LAG", 0)]
    state = watch.state(now)
    assert [row["state"] for row in state.prices] == ["late", "live"] and "binance" in state.reconnects
    assert step(watch, now + 1, ticks([now], now + 1, filled=True)) == []  # the socket is still quiet
    assert step(watch, now + 2, ticks([now + 2], now + 2)) == [("HEARTBEAT_LAG_RECOVERED", 0)]


def test_a_closed_market_is_quiet_until_it_has_reopened():
    pulse = Pulse(Subscription(0, "SPY", "yahoo", "SPY", MARKETS["US"]), ("yahoo",), NOON)
    close, reopening = NOON + 4 * 3600, datetime(2026, 7, 6, 13, 30, tzinfo=UTC).timestamp()
    for ago in range(60, 0, -1):
        pulse.beat(close - ago, close - ago)
    assert not any(pulse.check(now, 30) for now in range(int(close), int(reopening) + 21, 20))
    assert "SPY is 45 s behind" in pulse.check(reopening + 45, 30).message


def test_a_thin_real_pair_raises_no_alarm_in_two_days(data):
    times = (pl.read_parquet(data / "crypto/freqtrade/XRP_ETH-trades.parquet")["timestamp"] / 1000).to_list()
    pulse = Pulse(A, ("binance",), times[0])
    for time in times:
        assert pulse.check(time, 30) is None  # just before a trade is when the lag is longest
        pulse.beat(time, time)
    assert pulse.check(time + 3600, 30)


@pytest.mark.parametrize(("offset", "expected"), [(0, []), (3, ["CLOCK_SKEW"]), (-3, ["CLOCK_SKEW"])])
def test_real_receive_times_pass_and_a_wrong_clock_does_not(wire, offset, expected):
    frames = pl.read_ndjson(wire / "binance/ws_futures_aggTrade_kline.jsonl", infer_schema_length=None)
    trades = frames.select("recv", pl.col("msg").struct["data"].struct["T"] / 1000).drop_nulls()
    watch, alerts = watching(A, start=trades["recv"][0]), []
    for received, time in trades.rows():
        alerts += step(watch, received + offset, ticks([time], received + offset))
    assert [kind for kind, _ in alerts] == expected
    [skew] = watch.state(received).skew
    delays = sorted((trades["recv"] - trades["T"] + offset) * 1000)
    found = skew["min_ms"], skew["p50_ms"], skew["max_ms"]
    assert found == pytest.approx((delays[0], delays[len(delays) // 2], delays[-1]), abs=0.01)
    later = received + 70
    ended = step(watch, later, ticks([later - 0.1] * 30, later))
    assert ended == [(f"{kind}_RECOVERED", None) for kind in expected]


@pytest.mark.parametrize(("share", "expected"), [(1, []), (0.8, [("FEED_DRIFT", 0)])])
def test_drift_tells_a_lossy_twin_from_one_a_second_behind(data, share, expected):
    trades = pl.read_parquet(data / "crypto/trades/binance_btcusdt-trades.parquet")
    counts = trades.group_by(pl.col("timestamp").dt.epoch("s")).len().sort("timestamp")["len"].to_list()
    watch, alerts = watching(A, redundant=True), []
    for second, (ahead, behind) in enumerate(zip(counts * 3, [0, *counts * 3], strict=False)):
        heard = [Heard("binance/a", 0, ahead), Heard("binance/b", 0, round(behind * share))]
        alerts += step(watch, NOON + second, TickBatch().ticks, heard if second else heard[:1])
    assert alerts == expected
    assert list(watch.state(NOON).reconnects) == ["binance/b"] * len(expected)


def test_only_the_skew_believes_a_stamp_from_the_future():
    watch = watching(A, start=NOON - 100, skew_seconds=1000)
    step(watch, NOON, ticks([NOON - ago for ago in range(50, 0, -1)], NOON))
    step(watch, NOON, ticks([NOON + 3600], NOON))
    step(watch, NOON + 1, ticks([NOON + 1], NOON + 1).with_columns(price=2.0))
    step(watch, NOON + 2, ticks([NOON + 3600], NOON + 2, filled=True))
    state = watch.state(NOON + 2)
    assert (state.prices[0]["price"], state.skew[0]["min_ms"]) == (2, -3_600_000)
    assert step(watch, NOON + 40, TickBatch().ticks) == [("HEARTBEAT_LAG", 0)]


def test_status_lists_the_open_incidents(lake):
    watch = watching(A)
    with claim(lake.path, Stage.MONITORS):
        watch.check(NOON + 1000)
        write_state(lake.path, Stage.MONITORS, watch.state(NOON + 1000))
        assert lake.status().incidents.select("kind", "subject").rows() == [("HEARTBEAT_LAG", "A")]
        assert "HEARTBEAT_LAG since 2026-07-02 16:16 UTC: A" in mdlake("--lake", lake.path, "status").stdout
    assert lake.status().incidents.is_empty()
