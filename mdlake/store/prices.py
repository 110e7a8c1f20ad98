"""Bars by symbol, as the `bars_*` and `adjusted_*` views show them."""

from collections.abc import Iterable
from datetime import date

import polars as pl

from mdlake.model.schemas import ID, OHLCV, PRICES
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot


def labels(snapshot: Snapshot, ids: Iterable[int] | None = None) -> pl.DataFrame:
    """`instrument_id, symbol, scale, split_scale` of the instruments that have bars."""
    symbols = snapshot.read(tables.INSTRUMENTS, ids, columns=[ID, "symbol"])
    return symbols.join(snapshot.read(tables.SCALES), ID, maintain_order="left")


def labelled(rows: pl.LazyFrame, known: pl.DataFrame) -> pl.LazyFrame:
    """Add `symbol`, `factor` and `split_scale` to rows that have `instrument_id` and `forward`."""
    return rows.join(known.lazy(), ID, maintain_order="left").with_columns(
        factor=pl.col("forward") / pl.col("scale")
    )


def bars(
    snapshot: Snapshot,
    timeframe: Timeframe,
    ids: list[int] | None,
    start: date | None,
    end: date | None,
    adjusted: bool,
) -> pl.LazyFrame:
    """Each instrument's bars together and in time order."""
    rows = snapshot.scan(tables.bars(timeframe), ids, start, end)
    if ids is None or len(ids) > 1:
        rows = rows.sort(ID, maintain_order=True)
    rows = labelled(rows, labels(snapshot, ids))
    leading = ["symbol", *timeframe.time_columns, *OHLCV, "source", "flags"]
    if not adjusted:
        return rows.select(*leading, ID, "basis", "run")
    return (
        rows.with_columns(split_factor=pl.col("forward_split") / pl.col("split_scale"))
        .with_columns(pl.col(PRICES) * pl.col("factor"), pl.col("volume") / pl.col("split_factor"))
        .select(*leading, "factor", "split_factor", ID)
    )
