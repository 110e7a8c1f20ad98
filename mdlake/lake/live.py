"""Live feeds and their monitors."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from threading import Event

import polars as pl
from msgspec.structs import replace

from mdlake.lake.base import Base
from mdlake.live.normalizer import read_quarantine
from mdlake.live.status import LiveStatus, Stage, read_live_status
from mdlake.model.arguments import Symbols, as_list
from mdlake.model.errors import UsageError

Handler = Callable[[pl.DataFrame], object]


class Live(Base):
    def stream(
        self,
        symbols: Symbols = None,
        *,
        depth: bool = False,
        redundant: bool = False,
        only: str | Iterable[str] = (),
        consumers: Mapping[str, Handler] | None = None,
        seconds: float | None = None,
        stop: Event | None = None,
    ) -> Counter[str]:
        """Stream ticks into the lake until Ctrl-C, for `seconds`, or until `stop` is set.

        Each of `consumers` gets every batch of ticks, in a thread of its own. Returns the counts of
        `live_status`.
        """
        from mdlake.live import stages as streaming

        if unknown := [name for name in as_list(only) if name not in list(Stage)]:
            raise UsageError(f"There is no stage {unknown[0]!r}. The stages are {', '.join(Stage)}.")
        if seconds is not None and not seconds > 0:
            raise UsageError(f"A stream cannot run for {seconds} seconds. Give a number above zero.")
        settings, stages = self.settings, [Stage(name) for name in as_list(only)]
        chosen = replace(
            settings.stream,
            symbols=settings.stream.symbols if symbols is None else tuple(as_list(symbols)),
            depth=depth or settings.stream.depth,
            redundant=redundant or settings.stream.redundant,
        )
        deadline, stop = time.monotonic() + (seconds or math.inf), stop or Event()
        return streaming.stream(
            self._store,
            replace(settings, stream=chosen),
            self._clock,
            stages,
            consumers or {},
            lambda: stop.is_set() or time.monotonic() > deadline,
        )

    def consume(self, name: str, handle: Handler, *, replay: bool = False, stop: Event | None = None) -> None:
        """Give `handle` each batch of a stream that runs through Redis, until Ctrl-C or `stop`.

        A `name` goes on from where it left off. A new one starts now, or with `replay` at the oldest batch.
        """
        from mdlake.live import stages as streaming

        streaming.consume(self._store, self.settings, name, handle, replay, stop or Event())

    def forget_consumer(self, name: str) -> None:
        """Stop keeping ticks in Redis for a consumer that will not return."""
        from mdlake.live import stages as streaming

        streaming.forget(self._store, self.settings, name)

    def live_status(self) -> LiveStatus:
        """What `mdlake stream` is doing, in whichever process it runs. Cheap enough to call each second."""
        return read_live_status(self._store.snapshot())

    def live_quarantine(self) -> pl.DataFrame:
        """The newest messages that feeds sent and that could not be used."""
        return read_quarantine(self.path)
