"""Events in one process, through the lake's log, and through a real Redis."""

import json
import math
import re
from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mdlake import Lake, UsageError
from mdlake.events import (
    KINDS,
    ArbitrageDiscovery,
    DataQualityAlert,
    FillEvent,
    GapFillRequest,
    Notice,
    RetrainingTrigger,
    wire,
)
from tests.support import Desk, column, daily, intraday, make_lake, mdlake, sessions

DAYS = sessions(80)
FILL = FillEvent("AAA", "buy", 10, 101.5, datetime(2024, 3, 6, 0, 30, tzinfo=UTC), "F-1", "ibkr")


def heard(lake, kind):
    lake.events.subscribe(kind, (events := []).append)
    return events


def drained(listener, polls=12):
    return [event for _ in range(polls) for event in listener.poll(0.01)]


def test_the_manual_shows_valid_json_for_every_kind():
    page = (Path(__file__).parents[2] / "docs/automation.md").read_text(encoding="utf-8")
    examples = [wire.decode(line).event for line in re.findall(r'^\{"type".*', page, re.MULTILINE)]
    assert {each.kind for each in examples} == set(KINDS)
    assert [wire.decode(wire.encode(each)).event for each in examples] == examples


def test_a_request_is_published_only_once_its_gap_can_be_read(desk):
    desk.serve(daily(range(100, 130)))
    desk.refresh(DAYS[10])
    seen = []
    desk.lake.events.subscribe(
        GapFillRequest, lambda _: seen.append(column(desk.lake, "select bars from gaps"))
    )
    desk.yahoo.fail(503)
    desk.refresh(DAYS[20])
    assert seen == [[10]]


def test_held_bars_name_the_commands_for_their_symbol(desk):
    desk.serve(daily(range(100, 130)))
    desk.refresh(DAYS[10])
    desk.serve(daily([close * 0.6 for close in range(100, 130)]))
    reason = desk.refresh(DAYS[11]).failures["reason"].item()
    assert "`mdlake quarantine AAA`" in reason
    assert "`mdlake fix AAA --on DAY --split RATIO`" in reason


def test_a_fill_is_recorded_once_dated_by_its_market_and_follows_a_rename(lake):
    assert [lake.publish(FILL), lake.publish(FILL)] == [True, False]  # before the lake knows the symbol
    lake.ingest(daily([100, 101, 102]))
    with pytest.raises(UsageError, match="other values"):
        lake.publish(replace(FILL, quantity=11))
    assert lake.publish(replace(FILL, broker="another", side="sell"))
    lake.rename("AAA", "BBB", on="2024-03-06")
    rows = lake.fills("BBB").select("symbol", "date", "side", "quantity").rows()
    assert rows == [("BBB", date(2024, 3, 5), "buy", 10), ("BBB", date(2024, 3, 5), "sell", 10)]


@pytest.mark.parametrize(
    "fault",
    [
        {"side": "long"},
        {"quantity": 0},
        {"price": math.nan},
        {"ts": datetime(2024, 3, 6)},
        {"fill_id": ""},
        {"fee": np.float32("nan")},
        {"quantity": "3"},
        {"price": np.ones(2)},
    ],
)
def test_a_bad_fill_is_refused(lake, fault):
    with pytest.raises(UsageError):
        lake.publish(replace(FILL, **fault))
    assert lake.fills().is_empty()


def test_a_fill_may_hold_the_values_of_numpy_and_pandas(lake):
    given = {"quantity": np.int64(10), "price": np.float64(2), "fee": np.float32(0.5)}
    assert lake.publish(replace(FILL, **given, ts=pd.Timestamp(FILL.ts), side=np.str_("buy")))
    assert lake.fills().select(*given, "ts").rows() == [(10, 2, 0.5, FILL.ts)]


def test_a_listener_skips_what_is_malformed_and_records_a_repeated_fill_once(tmp_path, redis):
    lake = make_lake(tmp_path, settings=redis.settings)
    notices, text = heard(lake, Notice), wire.encode(FILL)
    bad = [
        b"\xff",
        "[]",
        "{}",
        text.replace("101.5", '"dear"'),
        text.replace("FILL_EVENT", "GAP_FILL_REQUEST"),
    ]
    with lake.listen(FillEvent) as listener:
        for message in [*bad, text, text]:
            redis.client().publish("FILL_EVENT", message)
        assert drained(listener) == [FILL]
    assert [notice.message[:30] for notice in notices] == ["Skipped an event on FILL_EVENT"] * len(bad)
    assert lake.fills().height == 1


@pytest.mark.parametrize("through", ["redis", "the log"])
def test_an_event_reaches_others_and_does_not_come_back(tmp_path, request, through):
    settings = request.getfixturevalue("redis").settings if through == "redis" else ""
    lake = make_lake(tmp_path, settings=settings)
    own = heard(lake, DataQualityAlert)
    with lake.listen() as echo, Lake(tmp_path).listen(DataQualityAlert) as worker:
        lake.ingest(daily([10, -1, -1, -1, 10]))
        assert drained(echo) == []
        assert drained(worker) == own
    assert [alert.symbol for alert in own] == ["AAA"]


def test_a_listener_outlives_a_restart_of_redis(tmp_path, redis):
    lake = make_lake(tmp_path, settings=redis.settings)
    notices = heard(lake, Notice)
    with lake.listen() as listener:
        redis.stop()
        drained(listener)
        redis.start()
        drained(listener)
        redis.client().publish("FILL_EVENT", wire.encode(FILL))
        assert drained(listener) == [FILL]
    assert [notice.message.split(".")[0] for notice in notices] == [
        "Redis cannot be reached",
        "Redis is back",
    ]


def test_retraining_is_called_for_only_when_daily_features_are_new(desk):
    desk.serve(daily(range(100, 130)))
    calls = heard(desk.lake, RetrainingTrigger)
    first, _, third = (desk.refresh(day).run for day in (DAYS[10], DAYS[10], DAYS[11]))
    assert calls == [RetrainingTrigger(first, DAYS[10], 1), RetrainingTrigger(third, DAYS[11], 1)]


def test_a_watched_spread_is_reported_each_time_that_it_leaves_its_band(tmp_path, yahoo):
    random = np.random.default_rng(1)
    b = 50 * np.exp(np.cumsum(random.normal(0, 0.02, 80)))
    spread = random.uniform(-0.002, 0.002, 80)
    spread[[71, 72, 74]] = 0.03, 0.03, -0.03
    a = 2 * b * np.exp(spread)
    desk = Desk(tmp_path, yahoo, '[schedule]\npairs = [["AAA", "BBB"], ["AAA", "NOPE"]]\npair_bars = 60')
    desk.serve(daily(a))
    desk.serve(daily(b, "BBB"))
    found, notices = heard(desk.lake, ArbitrageDiscovery), heard(desk.lake, Notice)
    assert [desk.refresh(day).exit_code for day in DAYS[70:75]] == [0] * 5
    assert [(each.date, each.z_score > 0) for each in found] == [(DAYS[71], True), (DAYS[74], False)]
    y, x = np.log(a[12:72]), np.log(b[12:72])
    residuals = y - np.polyval(np.polyfit(x, y, 1), x)
    assert found[0].z_score == pytest.approx(residuals[-1] / residuals.std(ddof=1), rel=1e-3)
    assert any("AAA/NOPE" in notice.message for notice in notices)


def test_the_command_publishes_without_redis_and_show_marks_the_fills(lake):
    lake.ingest(daily([100, 101, 102]))
    lake.ingest(intraday([101] * 12, datetime(2024, 3, 5, 15, tzinfo=UTC)), "5m")
    sale = replace(FILL, side="sell", fill_id="F-2", ts=datetime(2024, 3, 5, 15, 12, tzinfo=UTC))
    lines = "\n".join([wire.encode(FILL), "nonsense", wire.encode(sale)])
    ended = mdlake("--lake", lake.path, "events", "--publish", "-", stdin=lines)
    assert (ended.returncode, ended.stderr.count("only through Redis")) == (2, 2)
    listed = mdlake("--lake", lake.path, "events", "fill_event", "--last", 5).stdout
    assert [json.loads(line)["fill_id"] for line in listed.splitlines()] == ["F-1", "F-2"]

    def marks(*options):
        page = mdlake("--lake", lake.path, "show", "AAA", *options).stdout
        return re.findall(r"^( *)([▲▼◆])", page, re.MULTILINE)

    assert marks() == [("  ", "◆")]
    assert marks("--timeframe", "5m") == [("    ", "▼")]  # the purchase came after the last bar
