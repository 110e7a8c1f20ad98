"""The scheduler, events and the cache."""

from contextlib import closing
from threading import Event
from typing import TYPE_CHECKING

import polars as pl

from mdlake.events import Shared
from mdlake.lake.base import Base, ids_of
from mdlake.ledger import fills
from mdlake.model.arguments import Symbols
from mdlake.model.errors import UsageError
from mdlake.pipeline import listener
from mdlake.pipeline.listener import Listener
from mdlake.schedule import state
from mdlake.schedule.startup_entries import startup_entry
from mdlake.store import tables
from mdlake.sync.cache import Cache, Price, Sentiment

if TYPE_CHECKING:
    from mdlake.schedule.scheduler import Scheduler


class Running(Base):
    def schedule(self, stop: Event | None = None) -> None:
        """Run the lake's jobs until `stop` is set, or until an interrupt. Each outcome is a notice."""
        self.scheduler().run(stop or Event())

    def scheduler(self) -> "Scheduler":
        """For a program with a loop of its own: enter it, and call its `tick` every few seconds."""
        from mdlake.schedule.scheduler import Scheduler

        return Scheduler(self._store, self.settings, self._clock)

    def next_runs(self) -> pl.DataFrame:
        """`job, next, last, status, run, message`: the scheduler's plan, or that of one started now."""
        from mdlake.schedule.timetable import duties

        now, known = self._clock(), state.read_roster(self.path).jobs
        if (found := state.read_schedule(self.path, now)).state == state.RUNNING:
            return found.jobs
        pasts = [
            (duty, known.get(duty.name, state.Entry()))
            for duty in duties(self._snapshot(), self.settings, now)
        ]
        return state.as_frame({duty.name: past.due(duty.first_due(past, now)) for duty, past in pasts})

    def startup_entry(self, system: str) -> str:
        """The text that has "systemd", "launchd", "cron" or "windows" start this lake's scheduler."""
        return startup_entry(system, self.path)

    def publish(self, event: Shared) -> bool:
        """Record an event, then send it to `events` and to Redis. False for a fill that is a repeat."""
        return listener.publish(self._store, self.settings, self._clock, event)

    def listen(self, *kinds: type[Shared]) -> Listener:
        """Iterate over it for others' events from now on, of these kinds or of all."""
        return Listener(self._store, self.settings, self._clock, kinds)

    def past_events(self, *kinds: type[Shared], last: int = 20) -> pl.DataFrame:
        """`event, raised, kind, json` of the newest events that this lake has raised, oldest first."""
        return listener.past_events(self._snapshot(), kinds, last)

    def fills(self, symbols: Symbols = None) -> pl.DataFrame:
        """`symbol, date, ts, side, quantity, price, fee, broker, fill_id, order_id`: as traded, by time."""
        snapshot = self._snapshot()
        return fills.read_fills(snapshot, ids_of(snapshot, symbols))

    def live_price(self, symbol: str) -> Price | None:
        """What a refresh or stream has put in Redis in the last 30 seconds."""
        with closing(Cache(self.settings)) as cache:
            return cache.price(self._canonical(symbol))

    def sentiment(self, symbol: str) -> Sentiment | None:
        """What a program has set in the last hour. None without Redis."""
        with closing(Cache(self.settings)) as cache:
            return cache.sentiment(self._canonical(symbol))

    def set_sentiment(self, symbol: str, score: float, source: str | None = None) -> None:
        """Keep a score from -1 to 1 in Redis for an hour."""
        if not isinstance(score, int | float) or not -1 <= score <= 1:
            raise UsageError(f"A sentiment score is a number from -1 to 1, not {score!r}.")
        with closing(Cache(self.settings)) as cache:
            if not cache.enabled:
                raise UsageError("Sentiment is kept in Redis. Give lake.toml a [redis] table with its url.")
            cache.set_sentiment(Sentiment(self._canonical(symbol), float(score), self._clock(), source))

    def _canonical(self, symbol: str) -> str:
        snapshot = self._snapshot()
        return str(snapshot.read(tables.INSTRUMENTS, ids_of(snapshot, symbol))["symbol"].item())
