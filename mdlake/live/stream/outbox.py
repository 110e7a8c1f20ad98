"""Publishing that never blocks a feed: entries wait here, up to a bound, while the stream is away."""

import time
from collections import deque
from threading import Condition, Thread

from mdlake.events.connection import RedisError
from mdlake.live.stream.batch import Batch, Entry
from mdlake.live.stream.contract import START, Stream

_MOST_ENTRIES = 64
_RETRY_SECONDS = 0.2


class Outbox:
    """Past `megabytes` the oldest entries go. The writer then finds a hole, which REST fills."""

    def __init__(self, stream: Stream, megabytes: float) -> None:
        self.position = START  # of the last entry published
        self.problem: str | None = None
        self.outages = 0  # those that are over
        self._stream, self._limit = stream, megabytes * 1e6
        self._waiting: deque[Entry] = deque()
        self._size = 0
        self._deadline: float | None = None
        self._changed = Condition()
        self._sender = Thread(target=self._send, name="outbox", daemon=True)
        self._sender.start()

    def put(self, batch: Batch) -> None:
        entry = batch.encode()
        with self._changed:
            self._waiting.append(entry)
            self._size += len(entry.ticks)
            while self._size > self._limit and len(self._waiting) > 1:
                self._take()
            self._changed.notify()

    def close(self, patience: float) -> None:
        """Publish what waits. If the stream is away, give up after `patience` seconds."""
        with self._changed:
            self._deadline = time.monotonic() + patience
            self._changed.notify()
        self._sender.join()

    def _take(self) -> Entry:
        self._size -= len(self._waiting[0].ticks)
        return self._waiting.popleft()

    def _send(self) -> None:
        while entries := self._next():
            while not self._publish(entries):
                if self._deadline and time.monotonic() > self._deadline:
                    return
                time.sleep(_RETRY_SECONDS)

    def _next(self) -> list[Entry]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._deadline)
            return [self._take() for _ in range(min(len(self._waiting), _MOST_ENTRIES))]

    def _publish(self, entries: list[Entry]) -> bool:
        try:
            self.position = self._stream.append(entries)
        except RedisError as error:
            self.problem = str(error)
            return False
        self.outages += self.problem is not None
        self.problem = None
        return True
