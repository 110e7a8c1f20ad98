"""What the catalog tells expressions about each instrument."""

import polars as pl

from mdlake.catalog.search import directory
from mdlake.model.facts import SUB_UNITS
from mdlake.model.schemas import ID
from mdlake.model.terms import AssetClass
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

_PENNY_STOCKS = {"USD": 5.0} | dict.fromkeys(SUB_UNITS, 100.0)


def catalog(snapshot: Snapshot, names: bool = False) -> pl.DataFrame:
    """Give a row for each instrument. Its `name` comes only on request, since that reads the fundamentals."""
    columns = [ID, "symbol", "market", "asset_class", "currency", "benchmark"]
    unit, stock = pl.col("currency"), pl.col("asset_class") == AssetClass.EQUITY.value
    listed = snapshot.read(tables.INSTRUMENTS, columns=columns)
    if names:
        listed = listed.join(directory(snapshot).select("symbol", "name"), "symbol", maintain_order="left")
    return listed.with_columns(
        price_floor=pl.when(stock).then(unit.replace_strict(_PENNY_STOCKS, default=1.0)).otherwise(0.0),
        # An index is no peer of the stocks on its market.
        peer_group=pl.col(ID).min().over("market", "asset_class"),
    )
