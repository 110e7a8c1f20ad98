"""Keeping bridges true. A bridge stands in for unknown actions, so it shrinks as they become known."""

import polars as pl

from mdlake.ingest import write
from mdlake.ingest.actions import KEY
from mdlake.ingest.checks.overlap import SLIGHT
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.prices import factors
from mdlake.prices.unadjust import IS_SPLICE
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction
from mdlake.store.window import read_window, spans_of


def keep_true(
    tx: Transaction, before: Snapshot, actions: pl.DataFrame, instruments: pl.DataFrame, run: int
) -> pl.DataFrame:
    """Make each bridge give the return that it gave `before` its bars or `actions` changed.

    Returns the actions as they then are.
    """
    bridges = actions.filter(IS_SPLICE)
    if bridges.is_empty():
        return actions
    bridges = bridges.join(
        before.read(tables.ACTIONS, bridges[ID]), [*KEY, "value"], "semi", maintain_order="left"
    )
    crossed = _crossings(before, bridges).join(
        _crossings(tx, bridges), [*KEY, "start", "end"], "right", suffix="_now"
    )
    value = pl.col("value_now") * (pl.col("growth_now") / pl.col("growth")).fill_null(1.0)
    # Within one file, or between traded prices, there is nothing to bridge.
    needless = pl.col("one_scale_now") | (value.log().abs() < SLIGHT)
    moved = crossed.filter(~needless, (value / pl.col("value_now") - 1).abs() > 1e-9)
    listed = factors.with_known_steps(
        actions.join(crossed.filter(needless), KEY, "anti").update(moved.select(*KEY, value=value), on=KEY)
    ).sort(KEY)
    if not listed.equals(actions):
        write.write_actions(tx, actions, listed, run)
        series = tx.read(tables.SERIES, bridges[ID]).filter(pl.col("bars") > 0)
        write.spread(tx, series, actions, listed, instruments, run)
    return listed


def _crossings(snapshot: Snapshot, bridges: pl.DataFrame) -> pl.DataFrame:
    """The adjusted growth from the bar before each bridge to the first bar on it."""
    same_file = pl.all_horizontal(
        pl.col(name).eq_missing(pl.col(name).shift()) for name in ("adjusted_to", "basis")
    )
    adjusted = pl.col("close") * pl.col("forward")
    steps = (
        read_window(snapshot, Timeframe.D1, spans_of(bridges))
        .select(
            ID,
            "date",
            end="date",
            start=pl.col("date").shift(),
            growth=adjusted / adjusted.shift(),
            one_scale=same_file,
        )
        .filter(pl.col(ID) == pl.col(ID).shift())
    )
    return (
        bridges.select(*KEY, "value")
        .join_asof(steps, on="date", by=ID, strategy="forward", check_sortedness=False)
        .drop_nulls()
    )
