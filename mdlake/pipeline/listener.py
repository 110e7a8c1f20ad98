"""Publishing events, and hearing those of others: through Redis, or else from the lake's own log."""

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

# A connection that sleep or a router has cut gives no sign, so a quiet one is tried this often.
_PING_SECONDS = 30

Arrived = list[tuple[str, str | bytes]]  # each event's kind and JSON


def publish(store: Store, settings: Settings, clock: Clock, event: Shared) -> bool:
    """Act on an event, log it and send it. False for a fill that is already recorded."""
    event = wire.accepted(event)
    with store.transaction() as tx:
        if new := _take(tx, settings, clock, event):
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


def _take(tx: Transaction, settings: Settings, clock: Clock, event: Shared) -> bool:
    if isinstance(event, GapFillRequest):
        take_request(tx, settings, clock(), event)
    return record_fill(tx, event, clock()) if isinstance(event, FillEvent) else True


class Listener:
    """Others' events from now on. Each also goes to the bus, after the lake has acted on it."""

    def __init__(
        self, store: Store, settings: Settings, clock: Clock, kinds: Collection[type[Shared]] = ()
    ) -> None:
        self._store, self._settings, self._clock = store, settings, clock
        self._kinds = tuple(kinds or KINDS.values())
        self._seen = event_log.newest(store.snapshot())
        self._client = connect(settings.redis) if settings.redis.url else None
        self._fills: set[tuple[str, str]] = set()
        self._channels: PubSub | None = None
        self._away, self._pinged, self._heard = False, False, time.monotonic()
        if self._client:
            self._attend(self._subscribe, 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Shared]:
        with self:
            while True:
                yield from self.poll()

    def poll(self, seconds: float = 0.5) -> list[Shared]:
        """What has come, having waited at most so long for it. A malformed event is a notice."""
        arrived = self._attend(self._from_redis, seconds) if self._client else self._from_log(seconds)
        events = [event for kind, text in arrived if (event := self._receive(kind, text))]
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
            # One that names a lake has been dealt with there.
            if not found.lake and isinstance(found.event, FillEvent | GapFillRequest):
                with self._store.transaction() as tx:
                    _take(tx, self._settings, self._clock, found.event)
        except MdlakeError as error:
            self._store.bus.publish(Notice(f"Skipped an event on {kind}. {error}"))
            return None
        if isinstance(found.event, FillEvent):
            # Another listener may have recorded it first, so the table cannot tell a repeat.
            if (fill := (found.event.broker, found.event.fill_id)) in self._fills:
                return None
            self._fills.add(fill)
        return None if found.origin == self._store.bus.origin else found.event

    def _from_log(self, seconds: float) -> Arrived:
        if event_log.newest(self._store.snapshot()) == self._seen:
            time.sleep(seconds)
        snapshot = self._store.snapshot()
        rows, self._seen = event_log.logged_after(snapshot, self._seen), event_log.newest(snapshot)
        return rows.select("kind", "json").rows()

    def _attend(self, step: Callable[[float], Arrived], seconds: float) -> Arrived:
        """Tell of an outage once, and of its end."""
        try:
            with reaching_redis():
                arrived = step(seconds)
        except RedisError as error:
            self.close()
            if not self._away:
                self._store.bus.publish(Notice(f"{error} Events are missed until it is back."))
            self._away = True
            time.sleep(seconds)
            return []
        if self._away:
            self._store.bus.publish(Notice("Redis is back."))
        self._away = False
        return arrived

    def _subscribe(self, _: float) -> Arrived:
        assert self._client
        self._channels = self._client.pubsub()
        self._channels.subscribe(*KINDS)
        if not all(self._channels.get_message(timeout=TIMEOUT_SECONDS) for _ in KINDS):
            raise RedisError("Redis did not answer in time.")
        self._pinged, self._heard = False, time.monotonic()
        return []

    def _from_redis(self, seconds: float) -> Arrived:
        if not self._channels:
            return self._subscribe(seconds)
        if message := self._channels.get_message(timeout=seconds):
            self._pinged, self._heard = False, time.monotonic()
            return [(message["channel"].decode(), message["data"])] if message["type"] == "message" else []
        if time.monotonic() - self._heard > _PING_SECONDS:
            if self._pinged:
                raise RedisError("Redis has stopped answering.")
            self._channels.ping()
            self._pinged, self._heard = True, time.monotonic()
        return []
