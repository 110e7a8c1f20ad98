"""The cache in a real Redis, and refreshes while a server is away."""

import json
import socket
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from polars.testing import assert_frame_equal

from mdlake import Lake, UsageError
from mdlake.events import Notice, RetrainingTrigger
from mdlake.sync.cache import Cache, Price
from tests.servers import PASSWORD, free_port
from tests.support import Desk, closes, daily, make_lake, mdlake, sessions

DAYS = sessions(60)


def walks(lake):
    for seed, symbol in enumerate(["AAA", "BBB", "CCC"]):
        lake.ingest(daily(50 + np.cumsum(np.random.default_rng(seed).normal(0, 0.5, 60)), symbol))
    return lake


def test_a_refresh_sets_the_last_close_but_never_over_a_newer_trade(tmp_path, yahoo, redis):
    desk, client = Desk(tmp_path, yahoo, redis.settings), redis.client()
    desk.serve(daily(range(100, 130)))
    client.set("price:AAA:live", "not JSON")
    desk.refresh(DAYS[2])
    stored = {"symbol": "AAA", "price": 102, "ts": "2024-03-06T21:00:00Z", "source": "yahoo"}
    assert json.loads(client.get("price:AAA:live")) == stored | {"bid": None, "ask": None}
    assert 0 < client.ttl("price:AAA:live") <= 30

    trade = Price("AAA", 102.5, datetime(2024, 3, 6, 21, tzinfo=UTC) + timedelta(milliseconds=5), "stream")
    Cache(desk.lake.settings).set_prices([trade])
    desk.refresh(DAYS[2])
    assert desk.lake.live_price("aaa") == trade


@pytest.mark.parametrize(
    ("key", "hours", "field", "planted", "ask"),
    [
        ("cointegration:AAA/BBB", 4, "z_score", 77.0, lambda lake, **how: lake.pairs(["AAA", "BBB"], **how)),
        ("correlation_matrix", 1, "matrix", [[77.0] * 3] * 3, lambda lake, **how: lake.correlations(**how)),
    ],
    ids=["pair", "matrix"],
)
def test_a_result_is_served_only_for_its_own_data(tmp_path, redis, key, hours, field, planted, ask):
    lake, twin = (walks(make_lake(tmp_path / name, settings=redis.settings)) for name in "ab")
    client, computed = redis.client(), ask(lake)
    assert_frame_equal(ask(lake).table, computed.table)
    assert hours * 3600 - 600 < client.ttl(key) <= hours * 3600
    marked = json.dumps(json.loads(client.get(key)) | {field: planted})

    def is_served(lake, **how):
        client.set(key, marked)
        return 77 in ask(lake, **how).table.row(0)

    assert is_served(lake)
    assert not is_served(twin)
    assert not is_served(lake, bars=40)
    lake.fix("AAA", DAYS[30], dividend=0.5)
    assert not is_served(lake)

    redis.stop()
    twin.events.subscribe(Notice, (notices := []).append)
    assert_frame_equal(ask(twin).table, computed.table)
    assert len(notices) == 1


def test_a_price_held_with_a_future_time_gives_way(tmp_path, redis):
    lake = walks(make_lake(tmp_path, settings=redis.settings))
    redis.client().set("price:AAA:live", '{"ts": "2999-01-01T00:00:00Z"}')
    Cache(lake.settings).set_prices([trade := Price("AAA", 5, datetime.now(UTC), "stream")])
    assert lake.live_price("AAA") == trade


def test_each_run_that_changes_prices_drops_the_results(tmp_path, redis):
    lake, client = walks(make_lake(tmp_path, settings=redis.settings)), redis.client()

    def kept_after(change):
        lake.pairs(["AAA", "BBB"])
        lake.correlations()
        change()
        return client.exists("cointegration:AAA/BBB", "correlation_matrix")

    assert kept_after(lambda: walks(lake)) == 2
    assert kept_after(lambda: lake.fix("AAA", DAYS[30], dividend=0.5)) == 0
    assert kept_after(lambda: lake.undo(lake.runs()["run"].max())) == 0
    assert kept_after(lambda: lake.ingest(daily([50] * 60, "DDD"))) == 0
    redis.stop()
    lake.events.subscribe(Notice, (notices := []).append)
    lake.fix("BBB", DAYS[30], dividend=0.5)
    assert [notice.message.split(".")[0] for notice in notices] == ["Redis cannot be reached"]


def test_sentiment_is_kept_for_an_hour_and_shown(tmp_path, redis, lake):
    shared = make_lake(tmp_path / "shared", settings=redis.settings)
    shared.ingest(daily([10, 11]))
    shared.set_sentiment("aaa", -0.25, "news")
    assert 3000 < redis.client().ttl("sentiment:AAA") <= 3600
    assert "Sentiment     -0.25 from news" in mdlake("--lake", shared.path, "show", "AAA").stdout
    redis.client().set("sentiment:AAA", '{"score": "bullish"}')
    assert shared.sentiment("AAA") is None
    for where, score, problem in ((shared, float("nan"), "-1 to 1"), (lake, 0, "redis")):
        with pytest.raises(UsageError, match=problem):
            where.set_sentiment("AAA", score)


def test_events_wait_out_an_outage(tmp_path, yahoo, redis):
    desk = Desk(tmp_path, yahoo, redis.settings)
    desk.serve(daily(range(100, 130)))
    redis.stop()
    missed = desk.refresh(DAYS[2])
    assert (missed.exit_code, closes(desk.lake)) == (3, [100, 101, 102])
    assert desk.lake.runs()["message"][-1].startswith("Redis cannot be reached.")
    redis.start()
    with Lake(tmp_path).listen() as worker:
        assert [desk.refresh(DAYS[2]).exit_code for _ in range(2)] == [0, 0]
        assert [event for _ in range(3) for event in worker.poll(0.05)] == [
            RetrainingTrigger(missed.run, DAYS[2], 1)
        ]
    assert desk.lake.live_price("AAA").price == 102


@pytest.mark.parametrize("fault", ["hanging", "wrong password", "bad url", "timescale down"])
def test_a_server_at_fault_costs_one_line_and_no_bar(tmp_path, redis, fault):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        section, url = {
            "hanging": ("redis", f"redis://:{PASSWORD}@127.0.0.1:{mute.getsockname()[1]}"),
            "wrong password": ("redis", redis.url.replace(PASSWORD, f"{PASSWORD}x")),
            "bad url": ("redis", f"{redis.url}?{PASSWORD}=1"),
            "timescale down": ("timescale", f"postgresql://me:{PASSWORD}@127.0.0.1:{free_port()}/lake"),
        }[fault]
        settings = f'[routes]\nequity = "simulated"\n[scans]\n[{section}]\nurl = "${{SERVER}}"'
        lake = make_lake(tmp_path, settings=settings)
        lake.add("SPY")
        ended = mdlake("--lake", tmp_path, "refresh", SERVER=url)
    [line] = ended.stderr.splitlines()
    assert (ended.returncode, lake.runs().select("status", "message").row(-1)) == (3, ("partial", line))
    assert section in line.lower()
    assert PASSWORD not in line + ended.stdout
    assert closes(lake, "SPY")
