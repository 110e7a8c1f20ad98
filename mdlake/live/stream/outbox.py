"""Publishing that never blocks a feed: entries wait here, up to a bound, while the stream is away."""

import time
from collections import deque
from threading import Condition, Thread

from mdlake.events.connection import RedisError
from mdlake.live.stream.batch import Batch, Entry, Lost
from mdlake.live.stream.contract import START, Stream

_MOST_ENTRIES = 64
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

    def put(self, batch: Batch) -> None:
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
            entries = [self._take()[0] for _ in range(min(len(self._waiting), _MOST_ENTRIES))]
        return [Batch(lost=holes).encode(), *entries] if holes else entries

    def _publish(self, entries: list[Entry]) -> bool:
        try:
            self.position = self._stream.append(entries)
        except RedisError as error:
            self.problem = str(error)
            return False
        self.outages += self.problem is not None
        self.problem = None
        return True
