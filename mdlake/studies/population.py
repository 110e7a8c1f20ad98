"""Find the instruments that an analysis covers, and the days on which each is included."""

from datetime import date

import polars as pl

from mdlake.catalog.types import is_stock
from mdlake.model.enums import AssetClass
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.engine.history import stored_series
from mdlake.research.scan_days import SCANNED, members
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot


def with_daily_bars(snapshot: Snapshot, ids: list[int] | None = None) -> pl.DataFrame:
    """List the instruments that have daily bars, with their `first` and `last` days before any delisting."""
    series = stored_series(snapshot, Timeframe.D1, ids).select(ID, "first", "last", "bars")
    found = snapshot.read(tables.INSTRUMENTS, ids).join(series, ID, maintain_order="left")
    found = found.with_columns(last=pl.min_horizontal("last", pl.col("delisted") - pl.duration(days=1)))
    return found.filter(pl.col("first") <= pl.col("last"))


def memberships(snapshot: Snapshot, universe: str | None) -> pl.DataFrame:
    """List `instrument_id, joined, left`, both days included. The default is every scanned instrument."""
    catalog = snapshot.read(tables.INSTRUMENTS).filter(SCANNED)
    if universe is None:
        return catalog.select(ID, joined=date.min, left=date.max)
    return members(snapshot, universe).join(catalog, ID, "semi", maintain_order="left")


def alike(snapshot: Snapshot, members: pl.DataFrame) -> pl.DataFrame:
    """Leave out indices, and also funds, warrants and the like from any market that has stocks."""
    stock = is_stock(snapshot)
    traded = members.filter(pl.col("asset_class") != AssetClass.MACRO.value)
    return traded.filter(stock | ~stock.any().over("market"))
