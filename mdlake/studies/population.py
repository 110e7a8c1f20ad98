"""The instruments that a question is about, and the days on which each of them counts."""

from datetime import date

import polars as pl

from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.engine.history import stored_series
from mdlake.research.scan_days import SCANNED, members
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot


def with_daily_bars(snapshot: Snapshot, ids: list[int] | None = None) -> pl.DataFrame:
    """Instruments with the `first` and `last` days of their daily bars, which end before any delisting."""
    series = stored_series(snapshot, Timeframe.D1, ids).select(ID, "first", "last", "bars")
    found = snapshot.read(tables.INSTRUMENTS, ids).join(series, ID, maintain_order="left")
    found = found.with_columns(last=pl.min_horizontal("last", pl.col("delisted") - pl.duration(days=1)))
    return found.filter(pl.col("first") <= pl.col("last"))


def memberships(snapshot: Snapshot, universe: str | None) -> pl.DataFrame:
    """`instrument_id, joined, left`, both days included. With no universe, all that is scanned."""
    catalog = snapshot.read(tables.INSTRUMENTS).filter(SCANNED)
    if universe is None:
        return catalog.select(ID, joined=date.min, left=date.max)
    return members(snapshot, universe).join(catalog, ID, "semi", maintain_order="left")


def some(names: list[str], shown: int = 5) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown:,} more" if len(names) > shown else "")
