"""The command, the status and users' consumers."""

import re
import signal
import threading
from pathlib import Path

import pytest

from mdlake import Lake, MdlakeError, UsageError
from mdlake.sync.cache import Cache
from tests.fakes.sockets import price_of
from tests.live.support import (
    BTC,
    assert_stored_once,
    command,
    in_background,
    live_lake,
    notices,
    stored_ids,
    streaming,
    until,
)
from tests.servers import RedisServer


def test_ctrl_c_stores_what_was_received_and_status_is_seen_from_outside(tmp_path, binance):
    lake = live_lake(tmp_path, binance, commit_seconds=600)
    assert not lake.live_status().running
    with command(lake) as process:
        until(lambda: binance.listeners)
        binance.send(BTC, binance.trade(BTC, 500))
        until(lambda: lake.live_status().prices["ticks"].sum() == 500)
        status = lake.live_status()
        with pytest.raises(UsageError, match="Another process already runs"):
            lake.stream()
        assert lake.ticks().is_empty()
        process.send_signal(signal.SIGINT)
        assert "Stopped: 500 received, 500 stored." in process.stderr.read()
        assert process.wait() == 0
    assert_stored_once(lake, binance)
    assert status.prices["symbol", "price", "state"].rows() == [("BTC-USDT", price_of(500), "live")]
    assert status.feeds["feed", "state", "messages"].rows() == [("binance", "live", 500)]
    assert status.consumers["consumer"].to_list() == ["monitors", "writer"]
    assert (status.transport, status.skew["venue"].item()) == ("in process", "binance")
    assert not lake.live_status().running


def test_a_stuck_or_dead_consumer_holds_up_no_other(tmp_path, binance):
    lake = live_lake(tmp_path, binance)
    said, seen, release = notices(lake), [], threading.Event()
    consumers = {
        "stuck": lambda _: release.wait(),
        "dead": lambda _: 1 / 0,
        "well": lambda ticks: seen.extend(ticks["symbol", "trade_id"].rows()),
    }
    with streaming(lake, binance, consumers=consumers):
        for count in (1, 2):
            binance.send(BTC, binance.trade(BTC))
            until(lambda count=count: len(seen) == len(stored_ids(lake)) == count)
        release.set()
    assert seen == [("BTC-USDT", "1"), ("BTC-USDT", "2")]
    assert any(each.startswith("The consumer dead has stopped: ZeroDivisionError") for each in said)


def test_the_documented_consumer_runs_in_both_ways(tmp_path, binance, redis_server, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/live.md").read_text(encoding="utf-8")
    section = page.partition("## Process ticks in your own code")[2]
    inside, beside = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    lake, printed = live_lake(tmp_path, binance, redis=redis_server), []
    monkeypatch.setenv("MDLAKE_PATH", str(lake.path))
    names = {"print": lambda *words: printed.append(words)}

    def run(example, stop):
        exec(
            example.replace("seconds=60", "stop=stop").replace("=True", "=True, stop=stop"),
            names | {"stop": stop},
        )

    def send_large():
        [number] = binance.trade(BTC)
        binance.say([re.sub(r'"q":"[^"]*"', f'"q":"{number}000"', binance.frame(BTC, number))])

    with in_background(run, inside):
        until(lambda: binance.listeners)
        send_large()
        until(lambda: printed and Cache(lake.settings).price("BTC-USDT"))
    assert Cache(lake.settings).price("BTC-USDT").price == price_of(1)
    with streaming(lake, binance, only="feeds"):
        send_large()  # while the consumer is away
        until(lambda: lake.live_status().counts["received"])
    exec(inside.rpartition("Lake().stream")[0], names)
    with in_background(run, beside):
        until(lambda: len(printed) == 2)
    assert printed == [("BTC-USDT", "sell", 1000), ("BTC-USDT", "sell", 2000)]
    lake.forget_consumer("large")
    with pytest.raises(UsageError, match="no consumer 'large'"):
        lake.forget_consumer("large")


def test_a_refused_password_is_not_repeated(tmp_path, binance):
    with RedisServer(tmp_path, password="right") as server:
        server.url = server.url.replace("right", "hunter2")
        with pytest.raises(MdlakeError, match="refused the password") as refusal:
            live_lake(tmp_path / "lake", binance, redis=server).stream()
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda lake: lake.stream("BTC-USTD"), "Did you mean 'BTC-USDT'"),
        (lambda lake: lake.stream(only="feeds"), "only with Redis"),
        (lambda lake: lake.stream(only="feed"), "The stages are feeds, writer"),
        (lambda lake: lake.stream(seconds=0), "above zero"),
        (lambda lake: lake.stream(consumers={"writer": print}), "cannot name a consumer"),
        (lambda lake: lake.consume("mine", print), "need Redis"),
        (lambda lake: Lake.init(lake.path.parent / "bare", empty=True).stream(), "mdlake add BTC-USDT"),
    ],
)
def test_bad_usage_names_the_next_step(tmp_path, binance, call, message):
    with pytest.raises(UsageError, match=message):
        call(live_lake(tmp_path / "lake", binance))
    assert not binance.connections
