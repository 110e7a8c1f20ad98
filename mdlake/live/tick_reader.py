"""Read stored ticks by instrument, between times that are local to each exchange."""

from datetime import MAXYEAR, MINYEAR, UTC, date, datetime, time
from zoneinfo import ZoneInfo

import polars as pl

from mdlake.model.schemas import ID
from mdlake.model.ticks import in_trade_order
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import Store
from mdlake.store.ticks import TickStore


def read_ticks(
    store: Store, lake: Snapshot, ids: list[int] | None, first: date | None, last: date | None
) -> pl.DataFrame:
    stored, instruments = TickStore(store).snapshot(), lake.read(tables.INSTRUMENTS, ids)
    scans = [
        stored.ticks(members[ID], _instant(first, zone, time.min), _instant(last, zone, time.max))
        for (zone,), members in instruments.group_by("zone")
    ]
    found = in_trade_order(pl.concat([stored.ticks_in([]), *scans]).collect())
    named = found.join(instruments.select(ID, "symbol"), ID, maintain_order="left")
    return named.select("symbol", pl.exclude("symbol", ID), ID)


def _instant(edge: date | None, zone: str, time_of_day: time) -> datetime | None:
    if edge is None:
        return None
    moment = edge if isinstance(edge, datetime) else datetime.combine(edge, time_of_day)
    if moment.year in (MINYEAR, MAXYEAR):  # a change of zone could overflow
        return datetime(moment.year, 7, 1, tzinfo=UTC)
    return moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone))
