"""The scheduler, events and the cache."""

import polars as pl

from mdlake.api.base import Base, ids_of
from mdlake.events import Shared
from mdlake.jobs import fills, listening
from mdlake.jobs.listening import Listener
from mdlake.model.arguments import Symbols


class Running(Base):
    def publish(self, event: Shared) -> bool:
        """Record an event, then send it to `events` and to Redis. False for a fill that is a repeat."""
        return listening.publish(self._store, self.settings, self._clock, event)

    def listen(self, *kinds: type[Shared]) -> Listener:
        """Iterate over it for others' events from now on, of these kinds or of all."""
        return Listener(self._store, self.settings, self._clock, kinds)

    def fills(self, symbols: Symbols = None) -> pl.DataFrame:
        """`symbol, date, ts, side, quantity, price, fee, broker, fill_id, order_id`: as traded, by time."""
        snapshot = self._snapshot()
        return fills.read_fills(snapshot, ids_of(snapshot, symbols))
