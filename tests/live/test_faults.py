"""Every fault at once, through ccxt and Redis, with each stage in a process of its own.

MDLAKE_FAULT_TRADES=1000000 gives the full size.
"""

import os
import random
import time
from contextlib import ExitStack

from tests.live.support import BTC, ETH, assert_stored_once, command, holes, live_lake, until

TRADES = int(os.environ.get("MDLAKE_FAULT_TRADES", 30_000))
ROUNDS = 100


def mangled(ids, chance):
    """Some repeated, some left out, and some late."""
    sent = [number for number in ids if chance.random() > 0.0005]
    sent += chance.sample(sent, len(sent) // 50)
    for _ in range(len(sent) // 50):
        at = chance.randrange(len(sent) - 5)
        sent[at], sent[at + 5] = sent[at + 5], sent[at]
    return sent


def test_each_trade_is_stored_exactly_once(tmp_path, binance, redis_server):
    chance, size = random.Random(7), TRADES // ROUNDS // 2
    settings = {"buffer_mb": size * 1e-3, "quiet_seconds": 1, "replay_seconds": 0, "compact_seconds": 2}
    lake = live_lake(tmp_path, binance, ["BTC-USDT", "ETH-USDT"], redis_server, skew_seconds=600, **settings)

    def trade(rounds):
        for _ in range(rounds):
            for pair in (BTC, ETH):
                binance.send(pair, mangled(binance.trade(pair, size), chance))
            time.sleep(0.02)

    def stored():
        return lake.sql("select count(*) from ticks").item()

    with ExitStack() as running:

        def start(*stages):
            return running.enter_context(command(lake, *(f"--only={stage}" for stage in stages)))

        feeds, writer, others = start("feeds"), start("writer"), start("monitors", "compactor")
        until(lambda: binance.listeners and len(lake.live_status().stages) == 4)
        for pair in (BTC, ETH):  # a history, from which the monitor learns the pace
            for ago in range(12, 0, -1):
                binance.send(pair, binance.trade(pair, at=time.time() - ago * 0.3))
        until(stored)
        for _ in range(4):
            trade(5)
            binance.drop()
            trade(1)
            until(lambda: binance.listeners)

        trade(6)
        writer.kill()
        trade(10)
        before, writer = stored(), start("writer")
        until(lambda: stored() > before)  # a stage that starts while Redis is down exits at once

        binance.mute()
        trade(10)
        until(lambda: binance.listeners)  # only the heartbeat monitor can bring this about

        trade(10)
        redis_server.stop()
        trade(20)  # more than the buffer holds
        redis_server.start()
        trade(10)
        until(lambda: not lake.live_status().problems)
        redis_server.client().flushall()  # as if it had come back empty
        trade(10)
        for pair in (BTC, ETH):
            binance.send(pair, binance.trade(pair))

        total = TRADES + 26
        until(lambda: time.sleep(0.3) or stored() >= total, seconds=60 + TRADES / 5000)
        for process in (feeds, writer, others):
            process.terminate()
        assert [process.wait() for process in (feeds, writer, others)] == [0, 0, 0]

    assert stored() == total
    for pair in (BTC, ETH):
        assert_stored_once(lake, binance, pair)
    assert {state for *_, state in holes(lake)} == {"filled"}
    assert "HEARTBEAT_LAG" in lake.sql("select kind from alerts")["kind"]
