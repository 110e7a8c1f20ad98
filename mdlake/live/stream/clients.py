"""One group's reading of the stream. It outlasts the stream being away."""

import time
from collections import deque
from collections.abc import Callable
from threading import Condition, Event, Thread

from mdlake.events.redis import RedisError
from mdlake.live.stream.contract import START, Entry, Lost, Position, Stream, TickBatch

_MOST_ENTRIES = 256
_WAIT_SECONDS = 0.2


class Consumer:
    """`offset` is where its own durable record ends: entries up to there are not delivered again."""

    def __init__(self, stream: Stream, name: str, *, replay: bool = False, offset: Position = START) -> None:
        stream.join(name, replay)
        self.name = name
        self.position = START
        self.behind = False  # the last read may have left entries waiting
        self.problem: str | None = None
        self._stream = stream
        self._offset = offset if offset <= stream.newest() else START  # else it is of another stream
        self._unacknowledged: list[Position] = []

    def read(self, wait: float = 0) -> TickBatch | None:
        """All that is waiting, up to a bound, as one batch."""
        try:
            delivery = self._stream.fetch(self.name, self.position, _MOST_ENTRIES, wait)
        except RedisError as error:
            self.problem, self.behind = str(error), False
            time.sleep(wait)
            return None
        self.problem = None
        # Entries left pending come in reads of their own, so a short read proves nothing at first.
        self.behind = len(delivery) == _MOST_ENTRIES or (bool(delivery) and self.position == START)
        if not delivery:
            return None
        # A Redis that was killed can forget its last deliveries, and make them again.
        seen, self.position = max(self._offset, self.position), max(self.position, delivery[-1][0])
        self._unacknowledged += [position for position, _ in delivery]
        return TickBatch.decode([entry for position, entry in delivery if position > seen])

    def acknowledge(self) -> None:
        """All that was read is dealt with. If the stream is away, the next call tells it."""
        try:
            if self._unacknowledged:
                self._stream.acknowledge(self.name, self._unacknowledged)
                self._unacknowledged.clear()
        except RedisError as error:
            self.problem = str(error)

    def run(self, handle: Callable[[TickBatch], object], stop: Event, every: float = 0) -> None:
        """Hand over each batch and then acknowledge it, until `stop` is set and what came before is read.

        With `every`, entries gather for that many seconds; without, each is handed over as it comes.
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


# Publishing that never blocks a feed: entries wait here, up to a bound, while the stream is away.


_MOST_WAITING_ENTRIES = 64
_RETRY_SECONDS = 0.2


class Outbox:
    """Past `megabytes` the oldest entries go.

    Where ticks have ids, the writer then finds a hole, which REST fills. Of the others it is told.
    """

    def __init__(self, stream: Stream, megabytes: float) -> None:
        self.position = START  # of the last entry published
        self.problem: str | None = None
        self.outages = 0  # those that are over
        self._stream, self._limit = stream, megabytes * 1e6
        self._waiting: deque[tuple[Entry, list[Lost]]] = deque()  # each with what dropping it would lose
        self._dropped: dict[tuple[int, str], Lost] = {}  # by instrument and venue
        self._size = 0
        self._deadline: float | None = None
        self._changed = Condition()
        self._sender = Thread(target=self._send, name="outbox", daemon=True)
        self._sender.start()

    def put(self, batch: TickBatch) -> None:
        entry, at_stake = batch.encode(), batch.untraceable()
        with self._changed:
            self._waiting.append((entry, at_stake))
            self._size += len(entry.ticks)
            while self._size > self._limit and len(self._waiting) > 1:
                self._drop()
            self._changed.notify()

    def close(self, patience: float) -> None:
        """Publish what waits. If the stream is away, give up after `patience` seconds."""
        with self._changed:
            self._deadline = time.monotonic() + patience
            self._changed.notify()
        self._sender.join()

    def _take(self) -> tuple[Entry, list[Lost]]:
        entry, at_stake = self._waiting.popleft()
        self._size -= len(entry.ticks)
        return entry, at_stake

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
