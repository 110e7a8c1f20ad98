"""One group's reading of the stream. It outlasts the stream being away."""

import time
from collections.abc import Callable
from threading import Event

from mdlake.events.connection import RedisError
from mdlake.live.stream.batch import Batch
from mdlake.live.stream.contract import START, Position, Stream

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

    def read(self, wait: float = 0) -> Batch | None:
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
        return Batch.decode([entry for position, entry in delivery if position > seen])

    def acknowledge(self) -> None:
        """All that was read is dealt with. If the stream is away, the next call tells it."""
        try:
            if self._unacknowledged:
                self._stream.acknowledge(self.name, self._unacknowledged)
                self._unacknowledged.clear()
        except RedisError as error:
            self.problem = str(error)

    def run(self, handle: Callable[[Batch], object], stop: Event, every: float = 0) -> None:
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

    def _step(self, handle: Callable[[Batch], object], wait: float) -> bool:
        if batch := self.read(wait):
            handle(batch)
        self.acknowledge()
        return batch is not None
