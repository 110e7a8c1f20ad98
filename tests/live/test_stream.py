"""One contract for both streams, and the tape that finds holes."""

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mdlake.config import Server, Settings, StreamSettings
from mdlake.live.stream import Consumer, MemoryStream, TickBatch, open_stream
from mdlake.live.trade_ids import Tape


def opened(url, lake="one"):
    return open_stream(Settings(redis=Server(url), stream=StreamSettings(replay_seconds=0)), lake)


@pytest.fixture(params=["in process", "redis"])
def stream(request):
    return opened(request.getfixturevalue("redis_server").url if request.param == "redis" else None)


def publish(stream, *prices):
    return stream.append([TickBatch(pl.DataFrame({"price": [float(price)]})).encode() for price in prices])


def prices(consumer):
    read = []
    while batch := consumer.read():
        read.extend(batch.ticks["price"])
    return read


def test_a_new_consumer_starts_now_unless_it_asks_for_replay(stream):
    publish(stream, 1)
    fresh, replaying = Consumer(stream, "fresh"), Consumer(stream, "replaying", replay=True)
    publish(stream, 2)
    assert (prices(fresh), prices(replaying)) == ([2], [1, 2])


def test_trimming_keeps_what_is_unread_or_unacknowledged(stream):
    quick, crashed, _ = (Consumer(stream, name) for name in ("quick", "crashed", "idle"))
    publish(stream, 1, 2)
    assert prices(crashed) == [1, 2]
    publish(stream, 3)
    assert prices(quick) == [1, 2, 3]
    quick.acknowledge()
    assert stream.lags()["quick"] == 0
    for name in ("idle", "crashed"):
        stream.trim()
        again = Consumer(stream, name)
        assert prices(again) == [1, 2, 3]
        again.acknowledge()
    while prices(Consumer(stream, "late", replay=True)):  # until the clock has moved on a millisecond
        stream.forget("late")
        stream.trim()


def test_an_offset_skips_what_was_stored_but_not_acknowledged(stream):
    offset = publish(stream, 1, 2)
    publish(stream, 3)
    assert prices(Consumer(stream, "writer", replay=True, offset=offset)) == [3]


def test_lakes_share_a_redis_without_mixing(redis_server):
    one, other = opened(redis_server.url), opened(redis_server.url, "other")
    publish(one, 1)
    publish(other, 2)
    assert prices(Consumer(other, "mine", replay=True)) == [2]


def test_in_process_memory_is_bounded():
    stream = MemoryStream(StreamSettings(buffer_mb=0.01))
    slow = Consumer(stream, "slow")
    publish(stream, *range(500))
    kept = prices(slow)
    assert 0 < len(kept) < 100 and kept == list(range(stream.skipped["slow"], 500))


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(1, 40), st.integers(0, 5))))
def test_a_tape_knows_exactly_what_is_missing(runs):
    tape, seen = Tape(20, 0), {20}
    for first, more in runs:
        ids = set(range(first, first + more + 1))
        assert tape.admit(first, first + more, 0, 0) == bool(ids - seen)
        seen |= ids
        missing = [number for hole in tape.holes for number in range(hole.after + 1, hole.before)]
        assert missing == sorted(set(range(min(seen), max(seen))) - seen)


def test_ids_that_start_again_are_not_taken_for_repeats():
    tape, hour = Tape(900, 0, resumed=True), 3_600_000_000
    assert [tape.admit(number, number, hour, hour) for number in (5, 6, 6)] == [True, True, False]
    assert [(hole.span, hole.lost) for hole in tape.touched] == [((0, hour), True)]
