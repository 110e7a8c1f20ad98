"""Stored ticks and their candles."""

from datetime import MAXYEAR, MINYEAR, UTC, date, datetime, time
from zoneinfo import ZoneInfo

import polars as pl

from mdlake.lake.base import Base, ids_of
from mdlake.live import compaction
from mdlake.model.arguments import Day, Symbols, as_moment
from mdlake.model.schemas import ID
from mdlake.model.ticks import in_trade_order
from mdlake.store import tables
from mdlake.store.ticks import TickStore


class Ticks(Base):
    def ticks(self, symbols: Symbols = None, start: Day = None, end: Day = None) -> pl.DataFrame:
        """Ticks from `start` through `end`, as traded, each symbol's in order.

        A date, or a time with no zone, is by the exchange's clock.
        """
        lake, stored = self._snapshot(), TickStore(self._store).snapshot()
        first, last = (None if edge is None else as_moment(edge) for edge in (start, end))
        instruments = lake.read(tables.INSTRUMENTS, ids_of(lake, symbols, first, last))
        scans = [
            stored.ticks(members[ID], _instant(first, zone, time.min), _instant(last, zone, time.max))
            for (zone,), members in instruments.group_by("zone")
        ]
        found = in_trade_order(pl.concat([stored.ticks_in([]), *scans]).collect())
        named = found.join(instruments.select(ID, "symbol"), ID, maintain_order="left")
        return named.select("symbol", pl.exclude("symbol", ID), ID)

    def compact(self) -> compaction.Compacted:
        """Merge small tick files and build the candles that are due. A stream does this each minute."""
        return compaction.compact(self._store, self.settings, self._clock)


def _instant(edge: date | None, zone: str, time_of_day: time) -> datetime | None:
    if edge is None:
        return None
    moment = edge if isinstance(edge, datetime) else datetime.combine(edge, time_of_day)
    if moment.year in (MINYEAR, MAXYEAR):  # a change of zone could overflow
        return datetime(moment.year, 7, 1, tzinfo=UTC)
    return moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone))
