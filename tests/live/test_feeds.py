"""Feeds through the real ccxt client, against loopback venues."""

import json
import time
from itertools import pairwise

import pytest

from mdlake import UsageError
from tests.fakes.server import use_proxy
from tests.fakes.sockets import (
    LiveBinance,
    LiveCoinbase,
    LiveKraken,
    LiveOkx,
    LiveYahoo,
    price_of,
    quantity_of,
)
from tests.live.support import (
    BTC,
    ETH,
    assert_stored_once,
    holes,
    live_lake,
    notices,
    stored_ids,
    streaming,
    until,
)
from tests.support import column


@pytest.mark.parametrize(
    ("kind", "sockets", "levels"),
    [(LiveBinance, 1, True), (LiveOkx, 2, True), (LiveCoinbase, 1, False), (LiveKraken, 1, False)],
)
def test_every_exchange_gives_one_schema_and_fills_a_drop(tmp_path, kind, sockets, levels):
    with kind() as fake:
        lake = live_lake(tmp_path, fake)
        with streaming(lake, fake, depth=True, sockets=sockets):
            fake.say(fake.quotes(BTC), to=fake.listeners[:1])
            fake.send(BTC, fake.trade(BTC, 3, at=time.time() - 30), to=fake.listeners[:1])
            until(lambda: len(stored_ids(lake)) == 3)
            for ago in range(20, 0, -1):  # more than a page
                fake.trade(BTC, 60, at=time.time() - ago)
            fake.drop()  # and no trade follows to show what was missed
            until(lambda: len(stored_ids(lake)) == 1203)
    assert_stored_once(lake, fake)
    ticks = lake.ticks()
    book = '{"bids":[[99.5,2.0],[99.0,7.0]],"asks":[[100.5,3.0]]}' if levels else None
    quoted = ticks.select("bid", "bid_size", "ask", "ask_size", "depth").rows()
    assert quoted == [(99.5, 2, 100.5, 3, book)] * 3 + [(None,) * 5] * 1200
    assert set(ticks["venue", "snapshot"].rows()) == {(fake.provider, False)}
    assert (ticks["received"] >= ticks["ts"]).all()
    assert {state for *_, state in holes(lake)} <= {"filled"}


def test_a_restored_connection_is_not_taken_for_complete_data(tmp_path, binance):
    lake = live_lake(tmp_path, binance)
    minute = time.time() // 60 * 60 - 180
    for offset in (-1, 1, 2, 3, 4, 5, 6, 7, 61):
        binance.trade(BTC, at=minute + offset)
    binance.failures = [(503, {})] * 1000
    with streaming(lake, binance):
        binance.send(BTC, [1, 2, 3])
        until(lambda: stored_ids(lake) == [1, 2, 3])
        binance.drop()
        until(lambda: binance.listeners)
        binance.send(BTC, [7, 8, 9])
        until(lambda: holes(lake) == [("3", "7", "open")])
        assert lake.compact().candles == 0
        binance.failures.clear()
        until(lambda: holes(lake) == [("3", "7", "filled")])
    assert_stored_once(lake, binance)
    candles = lake.bars("BTC-USDT", "1m").collect()
    assert candles.select("open", "close").rows() == [(price_of(2), price_of(8))]


def test_a_restart_goes_on_from_the_checkpoint_inside_the_budget(tmp_path, binance):
    lake = live_lake(tmp_path, binance, provider="requests_per_second = 10\n")
    with streaming(lake, binance):
        binance.send(BTC, binance.trade(BTC, 5))
        until(lambda: len(stored_ids(lake)) == 5)
    binance.trade(BTC, 2500)
    binance.failures = [(429, {"retry-after": "1"})]
    with streaming(lake, binance):
        until(lambda: len(stored_ids(lake)) == 2505)
    assert_stored_once(lake, binance)
    times, queries = zip(*binance.requests, strict=True)
    assert [query.get("fromId") for query in queries] == [None, None, "6", "1006", "2006"]
    assert times[1] - times[0] >= 1  # lower bounds, which load cannot break
    assert times[4] - times[0] >= 1.3


@pytest.mark.parametrize(("forgotten", "hours_ago"), [({4, 5}, 0), (set(), 25)])
def test_a_hole_that_cannot_be_filled_is_recorded(tmp_path, binance, forgotten, hours_ago):
    lake = live_lake(tmp_path, binance)
    said, binance.forgotten = notices(lake), forgotten
    binance.trade(BTC, 3, at=time.time() - hours_ago * 3600)
    binance.trade(BTC, 4)
    with streaming(lake, binance) as running:
        binance.send(BTC, [1, 2, 3, 6, 7])
        until(lambda: holes(lake) == [("3", "6", "lost")])
    assert stored_ids(lake) == [1, 2, 3, 6, 7]
    assert running.result()["lost"] == 2
    assert lake.sql("select symbol, state from tick_gaps").rows() == [("BTC-USDT", "lost")]
    assert any("BTC-USDT: 2 missed trades are recorded as a gap" in each for each in said)


def test_malformed_messages_are_quarantined_and_the_feed_goes_on(tmp_path, binance):
    lake = live_lake(tmp_path, binance)
    binance.trade(BTC, 3)
    good = json.loads(binance.frame(BTC, 2))
    faults = [
        {"p": "NaN"},
        {"p": "-1"},
        {"p": "x"},
        {"q": "0"},
        {"T": 5},
        {"a": 2**70},
        {"s": "NOPE"},
        {"m": None},
    ]
    bad = ["{broken", "[]", "", *(good | {"data": good["data"] | fault} for fault in faults)]
    with streaming(lake, binance) as running:
        binance.say([binance.frame(BTC, 1), *bad, {"result": None, "id": 1}, binance.frame(BTC, 3)])
        until(lambda: len(stored_ids(lake)) == 3)  # the spoiled one comes by REST
        assert lake.live_quarantine()["message"].head(3).to_list() == bad[:3]
        binance.say(["x" * 5000] * 2000)
        until(lambda: lake.live_status().counts["quarantined"] == len(bad) + 2000)
    assert_stored_once(lake, binance)
    assert running.result()["quarantined"] == len(bad) + 2000
    assert len(binance.connections) == 1
    assert lake.live_quarantine()["message"].str.len_bytes().sum() <= 2e6


def test_reconnecting_backs_off(tmp_path, binance):
    lake = live_lake(tmp_path, binance, provider="backoff_seconds = 0.04\n")
    said = notices(lake)
    with streaming(lake, binance):
        binance.refusing = True
        binance.drop()
        until(lambda: len(binance.connections) >= 5)
        binance.refusing = False
        until(lambda: len(said) == 2)
    waits = [later - earlier for earlier, later in pairwise(binance.connections[1:5])]
    assert all(wait >= 0.04 * 2**failures for failures, wait in enumerate(waits))
    assert said[0].startswith("binance is not connected") and said[1] == "binance is connected again."


def test_a_quiet_twin_drifts_and_trades_are_still_stored_once(tmp_path, binance):
    lake = live_lake(tmp_path, binance, drift_seconds=1)

    def trade_until(count):
        binance.send(BTC, binance.trade(BTC, 20))
        return lake.live_status().alerts.height >= count

    with streaming(lake, binance, redundant=True, sockets=2):
        binance.listeners[0].muted = True
        until(lambda: trade_until(2))
        until(lambda: len(stored_ids(lake)) == len(binance.times[BTC]) - 1)
    assert_stored_once(lake, binance)
    assert lake.sql("select kind, symbol from alerts order by raised").rows() == [
        ("FEED_DRIFT", "BTC-USDT"),
        ("FEED_DRIFT_RECOVERED", "BTC-USDT"),
    ]
    assert len(binance.connections) == 3


def test_yahoo_gives_snapshots_and_a_drop_is_a_gap(tmp_path):
    with LiveYahoo() as fake:
        lake = live_lake(tmp_path, fake, ["BRK.B"])
        with streaming(lake, fake, "BRK.B"):
            assert fake.listeners[0].asked == [{"subscribe": ["BRK-B"]}]
            fake.say([fake.snapshot("BRK-B", 451.17)] * 2)
            until(lambda: lake.ticks().height)
            fake.drop()
            until(lambda: holes(lake) == [(None, None, "lost")])
    columns = "symbol", "price", "quantity", "trade_id", "snapshot"
    assert lake.ticks().select(columns).rows() == [("BRK.B", 451.17, None, None, True)]


def test_an_unlisted_pair_holds_up_no_other(tmp_path, binance):
    lake = live_lake(tmp_path, binance, ["ETH-USDT", "NOPE-USDT"])
    said = notices(lake)
    with streaming(lake, binance):
        assert binance.listeners[0].asked[0]["params"] == ["ethusdt@aggTrade"]
        binance.send(ETH, binance.trade(ETH))
        until(lambda: stored_ids(lake, "ETH-USDT"))
    assert said[0].startswith("binance has no spot pair NOPE-USDT")
    with pytest.raises(UsageError, match="binance has no spot pair NOPE-USDT"):
        lake.stream("NOPE-USDT")


def test_kraken_is_asked_by_its_own_names(tmp_path):
    with LiveKraken() as fake:
        pairs = fake.markets["result"]
        for code in ("LUNA", "LUNA2", "XDG"):
            pairs[f"{code}USDT"] = pairs["XBTUSDT"] | {"base": code, "wsname": f"{code}/USDT"}
        with streaming(live_lake(tmp_path, fake, ["BTC-USDT", "DOGE-USDT", "LUNA-USDT"]), fake):
            assert fake.listeners[0].asked[0]["params"]["symbol"] == ["BTC/USDT", "DOGE/USDT", "LUNA2/USDT"]


def test_coinbase_is_not_asked_for_a_pair_that_it_has_delisted(tmp_path):
    with LiveCoinbase() as fake:
        fake.markets.append({"id": "LOOM-USDC", "status": "delisted"})
        with streaming(live_lake(tmp_path, fake, ["BTC-USDT", "LOOM-USDC"]), fake):
            assert fake.listeners[0].asked[0]["product_ids"] == ["BTC-USDT"]


def test_a_stream_takes_the_users_proxy(tmp_path, binance, monkeypatch):
    with LiveBinance() as proxy:
        use_proxy(monkeypatch, proxy)
        binance.markets = None  # so that REST, too, works only through the proxy
        with streaming(live_lake(tmp_path, binance), proxy):
            assert proxy.listeners and not binance.connections


def test_binances_files_neither_double_the_stream_nor_move_its_checkpoint(tmp_path, binance):
    lake, start = live_lake(tmp_path / "lake", binance, skew_seconds=9999), (time.time() // 60 - 10) * 60
    with streaming(lake, binance):
        for step in range(18):
            binance.send(BTC, binance.trade(BTC, at=start + 1 + step * 10))
        until(lambda: len(stored_ids(lake)) == 18)
    trades = [(n, price_of(n), quantity_of(n), binance.times[BTC][n]) for n in range(1, 19)]
    files = {
        "aggTrades": [f"{n},{price},{size},{n},{n},{ms},True,True" for n, price, size, ms in trades],
        "trades": [f"{n + 9000},{price},{size},1,{ms},True,True" for n, price, size, ms in trades],
    }
    for kind, rows in files.items():
        (file := tmp_path / f"BTCUSDT-{kind}-2024-03.csv").write_text("\n".join(rows))
        assert lake.import_files(file).new_ticks == (18 if kind == "trades" else 0)
    minutes = [sum(map(quantity_of, range(7, 13)))]  # the first and the last may be cut
    assert column(lake, "select volume from bars_1m order by ts") == pytest.approx(minutes)
    binance.trade(BTC, 5)
    with streaming(lake, binance):
        binance.send(BTC, binance.trade(BTC))
        until(lambda: stored_ids(lake)[:24] == list(range(1, 25)))


def test_snapshots_dropped_in_an_outage_are_a_gap(tmp_path, redis_server):
    with LiveYahoo() as fake:
        lake = live_lake(tmp_path, fake, ["SPY"], redis_server, buffer_mb=0.001)
        with streaming(lake, fake, "SPY"):
            redis_server.stop()
            for price in range(401, 411):
                fake.say([fake.snapshot("SPY", price)])
                time.sleep(0.03)
            redis_server.start()
            until(lambda: 410.0 in lake.ticks()["price"] and holes(lake))
    [(first, last, state)] = lake.sql('select "first", "last", state from tick_gaps').rows()
    kept = lake.ticks()["ts"]
    assert state == "lost" and len(kept) < 10 and kept[0] <= first <= last <= kept[-1]


def test_a_trade_from_the_future_spoils_no_candle_and_no_checkpoint(tmp_path, binance):
    lake, minute = live_lake(tmp_path, binance, skew_seconds=9999), time.time() // 60 * 60 - 300
    for offset in (-1, 1, 3900, 2, 61, 121):
        binance.trade(BTC, at=minute + offset)
    with streaming(lake, binance):
        binance.send(BTC, [1, 2, 3, 4])
        until(lambda: holes(lake) == [("2", "4", "lost")])
    with streaming(lake, binance):
        until(lambda: stored_ids(lake) == [1, 2, 4, 5, 6])
    assert "timestamp is in the future" in lake.live_quarantine()["reason"][0]
    assert column(lake, "select close from bars_1m") == [price_of(5)]


def test_a_clock_that_is_behind_breaks_no_coverage_at_a_restart(tmp_path, binance):
    lake = live_lake(tmp_path, binance, skew_seconds=9999)
    for count in (2, 4):
        with streaming(lake, binance):
            binance.send(
                BTC, [*binance.trade(BTC, at=time.time() + 3), *binance.trade(BTC, at=time.time() + 4)]
            )
            until(lambda count=count: len(stored_ids(lake)) == count)
    assert lake.sql("from tick_coverage").height == 1
