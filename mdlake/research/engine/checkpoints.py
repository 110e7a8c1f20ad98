"""Checkpoints, from which stateful indicators resume without reading the whole history.

A checkpoint is their state before the first bar of its `anchor` day. It is valid until a bar on or before
that day changes, so it is placed a little earlier than the days that a refresh reads again. Each instrument's
peak price and volume are stored with it. They bound the error of an indicator that has no checkpoint and runs
on a tail.
"""

from functools import reduce

import msgspec
import numpy as np
import polars as pl

from mdlake.expr.graph import PEAK_PRICE, PEAK_VOLUME, STEP, Array, as_array, as_column, column, node
from mdlake.expr.terms import TRADED
from mdlake.model.schemas import ID, OHLCV, PRICES
from mdlake.model.timeframes import Timeframe
from mdlake.prices import segments
from mdlake.prices.segments import Index
from mdlake.research.engine import history
from mdlake.research.engine.program import PEAKS, Program, Result
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot


def _largest(forward: Array, *prices: Array) -> Array:
    return reduce(np.fmax, map(np.abs, prices)) * forward


# The outputs that `new_checkpoints` needs.
SIZES = {
    f"_{PEAK_PRICE}": node(_largest, *map(column, ["forward", *PRICES])),
    f"_{PEAK_VOLUME}": TRADED.adjusted,
}


def checkpoint_schema(program: Program) -> dict[str, pl.DataType]:
    return {ID: pl.Int32(), "anchor": pl.Date(), **program.state_schema, **PEAKS}


def with_checkpoints(
    snapshot: Snapshot, timeframe: Timeframe, program: Program, spans: pl.DataFrame
) -> pl.DataFrame:
    """Add each span's checkpoint, or nulls if it has no valid one on or before its `since` day."""
    stored = snapshot.read(tables.feature_state(timeframe), spans[ID], columns=[*checkpoint_schema(program)])
    anchor, changed = pl.col("anchor"), pl.col("changed_from")
    usable = stored.join(spans, ID).filter(anchor <= pl.col("since"), changed.is_null() | (anchor < changed))
    return spans.join(usable.select(stored.columns), ID, "left", maintain_order="left")


def with_peaks(snapshot: Snapshot, timeframe: Timeframe, spans: pl.DataFrame) -> pl.DataFrame:
    """Keep the spans whose stored peaks are current, and add those peaks."""
    stored = snapshot.read(tables.feature_state(timeframe), spans[ID], columns=[ID, *PEAKS])
    return spans.filter(pl.col("changed_from").is_null()).join(stored, ID, maintain_order="left")


def with_peak_bounds(
    snapshot: Snapshot, timeframe: Timeframe, spans: pl.DataFrame, day: pl.Expr
) -> pl.DataFrame:
    """Anchor on `day` the spans that have no checkpoint. The program must have no stateful indicator.

    Such a program needs only an upper bound on the earlier bars' peaks, which takes one unordered pass.
    """
    if (fresh := spans.filter(pl.col("anchor").is_null(), day > pl.col("first"))).is_empty():
        return spans
    extremes = pl.col(*OHLCV, "forward").abs().max(), pl.min("forward_split")
    bars = history.regular_bars(snapshot, timeframe, fresh[ID], None, None)
    peaks = _peaks(Program(SIZES).apply(bars.group_by(ID).agg(extremes).collect(), ID))
    return spans.update(fresh.select(ID, anchor=day).join(peaks, ID), ID)


def anchors(rows: pl.DataFrame, days: int) -> Index:
    """Find each new checkpoint's row, `days` trading days before the last. A checkpoint never moves back."""
    first, length = segments.bounds(rows)
    day = rows["date"].rle_id().to_numpy().astype(np.int32)
    at: Index = np.searchsorted(day, day[first + length - 1] - days).clip(
        first - rows[STEP].to_numpy()[first]
    )
    return at


def new_checkpoints(rows: pl.DataFrame, at: Index, result: Result) -> pl.DataFrame:
    """Build the checkpoints. Their peaks cover only these `rows`, which must have the SIZES outputs."""
    peaks = _peaks(rows)
    anchor = rows["date"][np.minimum(at, rows.height - 1)]
    return peaks.select(ID, anchor=anchor, **result.states).hstack(peaks.drop(ID))


def _peaks(rows: pl.DataFrame) -> pl.DataFrame:
    first, _ = segments.bounds(rows)
    greatest = (as_column(np.fmax.reduceat(as_array(rows[size]), first)) for size in SIZES)
    return pl.DataFrame({ID: rows[ID][first], **dict(zip(PEAKS, greatest, strict=True))})


# Raise this when a formula's results change: every lake then rebuilds its features.
VERSION = 3


class Note(msgspec.Struct):
    """Identifies the stored features by formula, not by name, so that a stale column is never used."""

    version: int = VERSION
    history: int | str | None = None
    features: list[tuple[str, str]] = []  # each column's name and its node's key
    depths: dict[str, int] = {}  # the stateful indicators that the checkpoints cover

    def text(self) -> str:
        return msgspec.json.encode(self, order="deterministic").decode()


def read_note(snapshot: Snapshot, timeframe: Timeframe) -> Note:
    text = snapshot.note(tables.features(timeframe))
    note = msgspec.json.decode(text, type=Note) if text else Note()
    return note if note.version == VERSION else Note()
