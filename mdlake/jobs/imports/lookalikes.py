"""Keeping a spot pair's bars and its perpetual's apart. Loose files of the two can look the same."""

import polars as pl

from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

# The two markets' prices stay close together, but their volumes have nothing in common.
_TOLERANCES = {"close": 1e-4, "volume": 1e-2}


def find_contradicted(snapshot: Snapshot, bars: pl.DataFrame, timeframe: Timeframe) -> pl.DataFrame:
    """Give `instrument_id, symbol, reason` where most of some month's bars differ from the stored ones."""
    first, last = bars.select(first=pl.min("date"), last=pl.max("date")).row(0)
    key = [ID, timeframe.key]
    stored = snapshot.scan(tables.bars(timeframe), bars[ID].unique(), first, last).select(*key, *_TOLERANCES)
    differs = pl.any_horizontal(
        (pl.col(name) / pl.col(f"{name}_stored") - 1).abs().fill_nan(0) > tolerance
        for name, tolerance in _TOLERANCES.items()
    )
    months = (
        bars.join(stored.collect(), key, suffix="_stored")
        .group_by(ID, month=pl.col("date").dt.strftime("%Y-%m"))
        .agg(share=differs.mean())
    )
    named = snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol"])
    pair = pl.col("symbol").str.strip_suffix(".PERP")
    reason = pl.format(
        "Its bars of {} differ from the stored ones, and a loose Binance file may be of the spot pair or of "
        "the perpetual. Say which, with --symbol {} or --symbol {}.PERP.",
        "month",
        pair,
        pair,
    )
    found = months.filter(pl.col("share") > 0.5).group_by(ID).agg(pl.min("month")).join(named, ID)
    return found.select(ID, "symbol", reason=reason)
