"""The stream without Redis. Memory is bounded, so a consumer too far behind skips the oldest entries."""

import time
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Sequence
from itertools import islice
from operator import itemgetter
from threading import Condition

from mdlake.config import StreamSettings
from mdlake.live.stream.contract import START, Entries, Entry, Position, Stream


class MemoryStream(Stream):
    transport = "in process"

    def __init__(self, settings: StreamSettings) -> None:
        self.skipped: Counter[str] = Counter()  # entries that each group never saw
        self._settings = settings
        self._entries: deque[tuple[Position, Entry]] = deque()
        self._size = 0
        self._newest = START
        self._done: dict[str, Position] = {}
        self._changed = Condition()

    def append(self, entries: Sequence[Entry]) -> Position:
        with self._changed:
            for entry in entries:
                following = Position(self._newest.milliseconds, self._newest.number + 1)
                self._newest = max(Position(_milliseconds(), 0), following)
                self._entries.append((self._newest, entry))
                self._size += len(entry.ticks)
            while self._size > self._settings.buffer_mb * 1e6 and len(self._entries) > 1:
                dropped = self._drop()
                self.skipped.update(group for group, done in self._done.items() if done < dropped)
            self._changed.notify_all()
            return self._newest

    def newest(self) -> Position:
        return self._newest

    def join(self, group: str, replay: bool) -> None:
        with self._changed:
            self._done.setdefault(group, START if replay else self._newest)

    def forget(self, group: str) -> bool:
        with self._changed:
            return self._done.pop(group, None) is not None

    def fetch(self, group: str, after: Position, count: int, wait: float) -> Entries:
        with self._changed:
            after = max(after, self._done[group])
            self._changed.wait_for(lambda: self._newest > after, wait)
            return self._past(after, count)

    def acknowledge(self, group: str, positions: Sequence[Position]) -> None:
        with self._changed:
            self._done[group] = max(positions)

    def lags(self) -> dict[str, float]:
        with self._changed:
            now = _milliseconds()
            return {
                group: max((now - at.milliseconds for at, _ in self._past(done, 1)), default=0) / 1000
                for group, done in self._done.items()
            }

    def trim(self) -> None:
        with self._changed:
            aged = Position(_milliseconds() - int(self._settings.replay_seconds * 1000), 0)
            edge = min([aged, *self._done.values()])
            while self._entries and self._entries[0][0] <= edge:
                self._drop()

    def close(self) -> None:
        with self._changed:
            self._entries.clear()

    def _past(self, position: Position, count: int) -> Entries:
        start = bisect_right(self._entries, position, key=itemgetter(0))
        return list(islice(self._entries, start, start + count))

    def _drop(self) -> Position:
        position, entry = self._entries.popleft()
        self._size -= len(entry.ticks)
        return position


def _milliseconds() -> int:
    return time.time_ns() // 1_000_000
