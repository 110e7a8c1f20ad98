"""The methods of `Lake` for what keeps running: streams, the scheduler, events and the Redis cache."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from threading import Event
from typing import TYPE_CHECKING

import polars as pl

from mdlake.events import Shared
from mdlake.lake.base import Base, ids_of, symbol_of
from mdlake.model.arguments import Symbols, as_list

if TYPE_CHECKING:
    from mdlake.live.compaction import Compacted
    from mdlake.live.status import LiveStatus
    from mdlake.pipeline.listener import Listener
    from mdlake.schedule.scheduler import Scheduler
    from mdlake.sync.cache import Cache, Price, Sentiment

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

        Each of `consumers` gets every batch of ticks, in its own thread. The result has the same counts as
        `live_status`.
        """
        from mdlake.live import stages

        chosen = None if symbols is None else as_list(symbols)
        settings = self.settings.with_stream(chosen, depth, redundant)
        return stages.stream(
            self._store, settings, self._clock, as_list(only), consumers or {}, seconds, stop or Event()
        )

    def consume(self, name: str, handle: Handler, *, replay: bool = False, stop: Event | None = None) -> None:
        """Pass each batch of a stream that runs through Redis to `handle`, until Ctrl-C or `stop`.

        A consumer with a known `name` resumes where it left off. A new one starts now, or with `replay` at
        the oldest batch.
        """
        from mdlake.live import stages

        stages.consume(self._store, self.settings, name, handle, replay, stop or Event())

    def forget_consumer(self, name: str) -> None:
        """Stop keeping ticks in Redis for a consumer that will not return."""
        from mdlake.live import stages

        stages.forget(self._store, self.settings, name)

    def live_status(self) -> LiveStatus:
        """Report what `mdlake stream` is doing, in any process. It is cheap enough to call every second."""
        from mdlake.live.status import read_live_status

        return read_live_status(self._store.snapshot())

    def live_quarantine(self) -> pl.DataFrame:
        """List the newest feed messages that could not be used."""
        from mdlake.live.quarantine import read_quarantine

        return read_quarantine(self.path)

    def compact(self) -> Compacted:
        """Merge small tick files and build the candles that are due. A stream does this every minute."""
        from mdlake.live import compaction

        return compaction.compact(self._context)

    def schedule(self, stop: Event | None = None) -> None:
        """Run the lake's jobs until Ctrl-C, or until `stop` is set. Each outcome is published as a notice."""
        self.scheduler().run(stop or Event())

    def scheduler(self) -> Scheduler:
        """Return a scheduler for your own loop. Enter it with `with`, and call `tick` every few seconds."""
        from mdlake.schedule.scheduler import Scheduler

        return Scheduler(self._context)

    def next_runs(self) -> pl.DataFrame:
        """Return `job, next, last, status, run, message` for the running scheduler, or one started now."""
        from mdlake.schedule.timetable import next_runs

        return next_runs(self.path, self._snapshot(), self._clock())

    def startup_entry(self, system: str) -> str:
        """Return the entry that makes "systemd", "launchd", "cron" or "windows" start the scheduler."""
        from mdlake.schedule.startup_entries import startup_entry

        return startup_entry(system, self.path)

    def publish(self, event: Shared) -> bool:
        """Record an event, then send it to `events` and to Redis. Return False for a duplicate fill."""
        from mdlake.pipeline import listener

        return listener.publish(self._store, self.settings, self._clock, event)

    def listen(self, *kinds: type[Shared]) -> Listener:
        """Return an iterator over the events that others publish from now on, of these kinds or of all."""
        from mdlake.pipeline.listener import Listener

        return Listener(self._store, self.settings, self._clock, kinds)

    def past_events(self, *kinds: type[Shared], last: int = 20) -> pl.DataFrame:
        """Return `event, raised, kind, json` for the `last` events that this lake raised, oldest first."""
        from mdlake.pipeline import listener

        return listener.past_events(self._snapshot(), kinds, last)

    def fills(self, symbols: Symbols = None) -> pl.DataFrame:
        """List your recorded fills in time order, with prices as traded.

        The columns are `symbol, date, ts, side, quantity, price, fee, broker, fill_id, order_id`.
        """
        from mdlake.ledger import fills

        snapshot = self._snapshot()
        return fills.read_fills(snapshot, ids_of(snapshot, symbols))

    def live_price(self, symbol: str) -> Price | None:
        """Return the price that a refresh or a stream put in Redis in the last 30 seconds, if any."""
        with self._cache() as cache:
            return cache.price(symbol_of(self._snapshot(), symbol))

    def sentiment(self, symbol: str) -> Sentiment | None:
        """Return the score that `set_sentiment` stored in the last hour. Without Redis, it is None."""
        with self._cache() as cache:
            return cache.sentiment(symbol_of(self._snapshot(), symbol))

    def set_sentiment(self, symbol: str, score: float, source: str | None = None) -> None:
        """Store a score from -1 to 1 in Redis for an hour."""
        with self._cache() as cache:
            cache.check_sentiment(score)
            cache.set_sentiment(symbol_of(self._snapshot(), symbol), score, self._clock(), source)

    def _cache(self) -> closing[Cache]:
        from mdlake.sync.cache import Cache

        return closing(Cache(self.settings))
