"""The two ends of the stream: `Outbox` publishes and `Consumer` reads. Both survive a Redis outage."""

import time
from collections import deque
from collections.abc import Callable
from threading import Condition, Event, Thread

from mdlake.events.redis import RedisError
from mdlake.live.stream.contract import START, Entry, Lost, Position, Stream, TickBatch

_MOST_ENTRIES = 256
_WAIT_SECONDS = 0.2

_MOST_WAITING_ENTRIES = 64
_RETRY_SECONDS = 0.2


class Outbox:
    """Publishes batches from a thread of its own, so that a feed never waits for the stream.

    While the stream is down, entries wait here. Beyond `megabytes`, the oldest are dropped. The writer then
    finds a hole in the trade ids, which the backfill fills. Dropped ticks that have no ids are reported as
    lost.
    """

    def __init__(self, stream: Stream, megabytes: float) -> None:
        self.position = START  # of the last entry published
        self.problem: str | None = None
        self.outages = 0  # how many outages have ended
        self._stream, self._limit = stream, megabytes * 1e6
        self._waiting: deque[tuple[Entry, list[Lost]]] = deque()  # each with what dropping it would lose
        self._dropped: dict[tuple[int, str], Lost] = {}  # by instrument and venue
        self._size = 0
        self._deadline: float | None = None
        self._changed = Condition()
        self._sender = Thread(target=self._send, name="outbox", daemon=True)
        self._sender.start()

    def put(self, batch: TickBatch) -> None:
        entry, losses = batch.encode(), batch.losses_without_ids()
        with self._changed:
            self._waiting.append((entry, losses))
            self._size += len(entry.ticks)
            while self._size > self._limit and len(self._waiting) > 1:
                self._drop()
            self._changed.notify()

    def close(self, patience: float) -> None:
        """Publish the waiting entries. If the stream is down, give up after `patience` seconds."""
        with self._changed:
            self._deadline = time.monotonic() + patience
            self._changed.notify()
        self._sender.join()

    def _take(self) -> tuple[Entry, list[Lost]]:
        entry, losses = self._waiting.popleft()
        self._size -= len(entry.ticks)
        return entry, losses

    def _drop(self) -> None:
        for lost in self._take()[1]:
            key = lost.instrument, lost.venue
            known = self._dropped.get(key, lost)
            self._dropped[key] = Lost(*key, min(known.first, lost.first), max(known.last, lost.last))

    def _send(self) -> None:
        while entries := self._next():
            while not self._publish(entries):
                if self._deadline and time.monotonic() > self._deadline:
                    return
                time.sleep(_RETRY_SECONDS)

    def _next(self) -> list[Entry]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._deadline)
            holes, self._dropped = list(self._dropped.values()), {}
            entries = [self._take()[0] for _ in range(min(len(self._waiting), _MOST_WAITING_ENTRIES))]
        return [TickBatch(lost=holes).encode(), *entries] if holes else entries

    def _publish(self, entries: list[Entry]) -> bool:
        try:
            self.position = self._stream.append(entries)
        except RedisError as error:
            self.problem = str(error)
            return False
        self.outages += self.problem is not None
        self.problem = None
        return True


class Consumer:
    """One group's reader. Entries up to `offset`, which it has already stored, are not delivered again."""

    def __init__(self, stream: Stream, name: str, *, replay: bool = False, offset: Position = START) -> None:
        stream.join(name, replay)
        self.name = name
        self.position = START
        self.behind = False  # the last read may have left entries waiting
        self.problem: str | None = None
        self._stream = stream
        self._offset = offset if offset <= stream.newest() else START  # a later one is from another stream
        self._unacknowledged: list[Position] = []

    def read(self, wait: float = 0) -> TickBatch | None:
        """Read the waiting entries, up to a limit, as one batch."""
        try:
            entries = self._stream.fetch(self.name, self.position, _MOST_ENTRIES, wait)
        except RedisError as error:
            self.problem, self.behind = str(error), False
            time.sleep(wait)
            return None
        self.problem = None
        # Entries left pending come in reads of their own, so a short read proves nothing at first.
        self.behind = len(entries) == _MOST_ENTRIES or (bool(entries) and self.position == START)
        if not entries:
            return None
        # A Redis that was killed can forget its last deliveries, and make them again.
        seen, self.position = max(self._offset, self.position), max(self.position, entries[-1][0])
        self._unacknowledged += [position for position, _ in entries]
        return TickBatch.decode([entry for position, entry in entries if position > seen])

    def acknowledge(self) -> None:
        """Tell the stream that all entries read are dealt with. If it is down, the next call tries again."""
        try:
            if self._unacknowledged:
                self._stream.acknowledge(self.name, self._unacknowledged)
                self._unacknowledged.clear()
        except RedisError as error:
            self.problem = str(error)

    def run(self, handle: Callable[[TickBatch], object], stop: Event, every: float = 0) -> None:
        """Pass each batch to `handle` and acknowledge it. Once `stop` is set, read what is left and return.

        With `every`, entries gather for that many seconds. Without it, each is handled as it comes.
        """
        while not stop.wait(0 if self.behind else every):
            self._step(handle, 0 if every else _WAIT_SECONDS)
        try:
            end = self._stream.newest()
        except RedisError:
            return
        while self.position < end and self._step(handle, 0):
            pass

    def _step(self, handle: Callable[[TickBatch], object], wait: float) -> bool:
        if batch := self.read(wait):
            handle(batch)
        self.acknowledge()
        return batch is not None
