"""Publishing events, and receiving those of other programs from Redis or from the lake's own log."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Self

import polars as pl

from mdlake.config import Settings
from mdlake.events import KINDS, FillEvent, GapFillRequest, Notice, Shared, wire
from mdlake.events.redis import TIMEOUT_SECONDS, RedisError, connect, reaching_redis
from mdlake.gaps.review import take_request
from mdlake.ledger import event_log
from mdlake.ledger.fills import record_fill
from mdlake.ledger.runs import Clock
from mdlake.model.arguments import MOST_ROWS
from mdlake.model.errors import MdlakeError
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import Store
from mdlake.store.tables.ledger import EVENTS
from mdlake.store.transaction import Transaction

if TYPE_CHECKING:
    from redis.client import PubSub

# A connection that is cut by sleep or by a router raises no error, so an idle one is pinged this often.
_PING_SECONDS = 30

Messages = list[tuple[str, str | bytes]]  # each event's kind and JSON


def publish(store: Store, settings: Settings, clock: Clock, event: Shared) -> bool:
    """Act on an event, log it and send it. Return False for a fill that is already recorded."""
    event = wire.accepted(event)
    with store.transaction() as tx:
        if new := _act_on(tx, settings, clock, event):
            event_log.log(tx, [event], store.bus.origin, clock())
    if new:
        store.bus.publish(event)
    try:
        event_log.send(store, settings, clock(), fresh=int(new))
    except RedisError as error:
        raise RedisError(f"{error} The lake has the event, and its next run sends it.") from None
    return new


def past_events(snapshot: Snapshot, kinds: Collection[type[Shared]], last: int) -> pl.DataFrame:
    names = [each.kind for each in kinds] or list(KINDS)
    return snapshot.scan(EVENTS).filter(pl.col("kind").is_in(names)).tail(min(last, MOST_ROWS)).collect()


def _act_on(tx: Transaction, settings: Settings, clock: Clock, event: Shared) -> bool:
    """Record a fill or reopen gaps. Return False for a duplicate fill."""
    if isinstance(event, GapFillRequest):
        take_request(tx, settings, clock(), event)
    return record_fill(tx, event, clock()) if isinstance(event, FillEvent) else True


class Listener:
    """The events that others publish from now on. The lake acts on each, and passes it to the bus."""

    def __init__(
        self, store: Store, settings: Settings, clock: Clock, kinds: Collection[type[Shared]] = ()
    ) -> None:
        self._store, self._settings, self._clock = store, settings, clock
        self._kinds = tuple(kinds or KINDS.values())
        self._seen = event_log.newest(store.snapshot())
        self._client = connect(settings.redis) if settings.redis.url else None
        self._fills: set[tuple[str, str]] = set()
        self._channels: PubSub | None = None
        self._redis_is_down, self._pinged, self._last_heard = False, False, time.monotonic()
        if self._client:
            self._guarded(self._subscribe, 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Shared]:
        with self:
            while True:
                yield from self.poll()

    def poll(self, seconds: float = 0.5) -> list[Shared]:
        """Return the events that have arrived, waiting at most `seconds`. A malformed one gives a notice."""
        messages = self._guarded(self._from_redis, seconds) if self._client else self._from_log(seconds)
        events = [event for kind, text in messages if (event := self._receive(kind, text))]
        for event in events:
            self._store.bus.publish(event)
        return [event for event in events if isinstance(event, self._kinds)]

    def close(self) -> None:
        if self._channels:
            with suppress(RedisError), reaching_redis():
                self._channels.close()
        self._channels = None

    def _receive(self, kind: str, text: str | bytes) -> Shared | None:
        try:
            found = wire.decode(text, kind)
            # An event that names a lake was already recorded by that lake.
            if not found.lake and isinstance(found.event, FillEvent | GapFillRequest):
                with self._store.transaction() as tx:
                    _act_on(tx, self._settings, self._clock, found.event)
        except MdlakeError as error:
            self._store.bus.publish(Notice(f"Skipped an event on {kind}. {error}"))
            return None
        if isinstance(found.event, FillEvent):
            # Another listener may have recorded it first, so the table cannot show a duplicate.
            if (fill := (found.event.broker, found.event.fill_id)) in self._fills:
                return None
            self._fills.add(fill)
        return None if found.origin == self._store.bus.origin else found.event

    def _from_log(self, seconds: float) -> Messages:
        if event_log.newest(self._store.snapshot()) == self._seen:
            time.sleep(seconds)
        snapshot = self._store.snapshot()
        rows, self._seen = event_log.logged_after(snapshot, self._seen), event_log.newest(snapshot)
        return rows.select("kind", "json").rows()

    def _guarded(self, step: Callable[[float], Messages], seconds: float) -> Messages:
        """Call Redis, and give one notice when an outage begins and one when it ends."""
        try:
            with reaching_redis():
                messages = step(seconds)
        except RedisError as error:
            self.close()
            if not self._redis_is_down:
                self._store.bus.publish(Notice(f"{error} Events are missed until it is back."))
            self._redis_is_down = True
            time.sleep(seconds)
            return []
        if self._redis_is_down:
            self._store.bus.publish(Notice("Redis is back."))
        self._redis_is_down = False
        return messages

    def _subscribe(self, _: float) -> Messages:
        assert self._client
        self._channels = self._client.pubsub()
        self._channels.subscribe(*KINDS)
        if not all(self._channels.get_message(timeout=TIMEOUT_SECONDS) for _ in KINDS):
            raise RedisError("Redis did not answer in time.")
        self._pinged, self._last_heard = False, time.monotonic()
        return []

    def _from_redis(self, seconds: float) -> Messages:
        if not self._channels:
            return self._subscribe(seconds)
        if message := self._channels.get_message(timeout=seconds):
            self._pinged, self._last_heard = False, time.monotonic()
            return [(message["channel"].decode(), message["data"])] if message["type"] == "message" else []
        if time.monotonic() - self._last_heard > _PING_SECONDS:
            if self._pinged:
                raise RedisError("Redis has stopped answering.")
            self._channels.ping()
            self._pinged, self._last_heard = True, time.monotonic()
        return []
