"""Where each instrument's recursions can go on from.

A checkpoint is their state before the first bar of an `anchor` day. It holds while no bar up to and
including that day has changed, so it is kept a little further back than a refresh reads again. Beside it
lie the instrument's peaks, which bound what a recursion without a checkpoint could have met.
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


# Outputs that `taken` reads.
SIZES = {
    f"_{PEAK_PRICE}": node(_largest, *map(column, ["forward", *PRICES])),
    f"_{PEAK_VOLUME}": TRADED.adjusted,
}


def checkpoint_schema(program: Program) -> dict[str, pl.DataType]:
    return {ID: pl.Int32(), "anchor": pl.Date(), **program.state_schema, **PEAKS}


def with_checkpoints(
    snapshot: Snapshot, timeframe: Timeframe, program: Program, spans: pl.DataFrame
) -> pl.DataFrame:
    """`spans` with the checkpoint of each that can resume in time for its `since` day, and else nulls."""
    stored = snapshot.read(tables.feature_state(timeframe), spans[ID], columns=[*checkpoint_schema(program)])
    anchor, changed = pl.col("anchor"), pl.col("changed_from")
    usable = stored.join(spans, ID).filter(anchor <= pl.col("since"), changed.is_null() | (anchor < changed))
    return spans.join(usable.select(stored.columns), ID, "left", maintain_order="left")


def with_peaks(snapshot: Snapshot, timeframe: Timeframe, spans: pl.DataFrame) -> pl.DataFrame:
    """Those of `spans` whose peaks are current, with them."""
    stored = snapshot.read(tables.feature_state(timeframe), spans[ID], columns=[ID, *PEAKS])
    return spans.filter(pl.col("changed_from").is_null()).join(stored, ID, maintain_order="left")


def with_peak_bounds(
    snapshot: Snapshot, timeframe: Timeframe, spans: pl.DataFrame, day: pl.Expr
) -> pl.DataFrame:
    """`resumed` spans, with an anchor on `day` for those that lack one. Only for a program with no recursion.

    All that it needs of the bars before is a bound on their peaks, which takes one pass in any order.
    """
    if (fresh := spans.filter(pl.col("anchor").is_null(), day > pl.col("first"))).is_empty():
        return spans
    extremes = pl.col(*OHLCV, "forward").abs().max(), pl.min("forward_split")
    bars = history.regular_bars(snapshot, timeframe, fresh[ID], None, None)
    peaks = _peaks(Program(SIZES).apply(bars.group_by(ID).agg(extremes).collect(), ID))
    return spans.update(fresh.select(ID, anchor=day).join(peaks, ID), ID)


def anchors(rows: pl.DataFrame, days: int) -> Index:
    """The row of each new checkpoint, so many trading days before an instrument's last. None moves back."""
    first, length = segments.bounds(rows)
    day = rows["date"].rle_id().to_numpy().astype(np.int32)
    at: Index = np.searchsorted(day, day[first + length - 1] - days).clip(
        first - rows[STEP].to_numpy()[first]
    )
    return at


def new_checkpoints(rows: pl.DataFrame, at: Index, result: Result) -> pl.DataFrame:
    """New checkpoints. The peaks are those of these `rows` alone, which have the outputs in SIZES."""
    peaks = _peaks(rows)
    anchor = rows["date"][np.minimum(at, rows.height - 1)]
    return peaks.select(ID, anchor=anchor, **result.states).hstack(peaks.drop(ID))


def _peaks(rows: pl.DataFrame) -> pl.DataFrame:
    first, _ = segments.bounds(rows)
    greatest = (as_column(np.fmax.reduceat(as_array(rows[size]), first)) for size in SIZES)
    return pl.DataFrame({ID: rows[ID][first], **dict(zip(PEAKS, greatest, strict=True))})


# What the stored tables hold, by structure and not by name, so that a reader never trusts a stale column.


# Raise this when a formula's results change: every lake then rebuilds its features.
VERSION = 3


class Note(msgspec.Struct):
    version: int = VERSION
    history: int | str | None = None
    features: list[tuple[str, str]] = []  # each column's name and its node's key
    depths: dict[str, int] = {}  # the recursions that checkpoints hold

    def text(self) -> str:
        return msgspec.json.encode(self, order="deterministic").decode()


def read_note(snapshot: Snapshot, timeframe: Timeframe) -> Note:
    text = snapshot.note(tables.features(timeframe))
    note = msgspec.json.decode(text, type=Note) if text else Note()
    return note if note.version == VERSION else Note()
