"""Checkpoints, from which stateful indicators resume without reading the whole history.

A checkpoint is their state before the first bar of its `anchor` day. It is valid until a bar on or before
that day changes, so it is placed a little earlier than the days that a refresh reads again.

An indicator that has no checkpoint starts in the middle of the history, early enough to forget what it
missed. That would take longer after a price far larger than any since, so a checkpoint also records the
`PRICE_RANGE`, and an instrument with an extreme one is computed from its first bar.
"""

import msgspec
import numpy as np
import polars as pl

from mdlake.expr.functions.volume import obv
from mdlake.expr.graph import node, walk
from mdlake.expr.kernels.stateful import FIRST_BAR, running_highest, running_lowest
from mdlake.expr.plan import Plan
from mdlake.expr.terms import CLOSE, HIGH, LOW
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.prices.segments import Index
from mdlake.research.engine.history import Batch
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

_WIDEST_RANGE = 10_000


def _range(high: pl.Expr, highest_close: pl.Expr, low: pl.Expr, lowest_close: pl.Expr) -> pl.Expr:
    return pl.max_horizontal(high, highest_close) / pl.min_horizontal(low, lowest_close)


# The highest adjusted price so far, divided by the lowest.
PRICE_RANGE = node(
    _range,
    *(running_highest(each.adjusted, FIRST_BAR) for each in (HIGH, CLOSE)),
    *(running_lowest(each.adjusted, FIRST_BAR) for each in (LOW, CLOSE)),
)
# These never forget and have no parameters, so they get checkpoints whether or not anything uses them yet.
UNFORGETTING = [each for each in walk([PRICE_RANGE, obv().node]) if each.state]


def with_checkpoints(
    snapshot: Snapshot, timeframe: Timeframe, plan: Plan, spans: pl.DataFrame
) -> pl.DataFrame:
    """Add each span's checkpoint, or nulls if it has no valid one on or before its `since` day."""
    columns = [ID, "anchor", *plan.state_columns]
    stored = snapshot.read(tables.feature_state(timeframe), spans[ID], columns=columns)
    anchor, changed = pl.col("anchor"), pl.col("changed_from")
    usable = stored.join(spans, ID).filter(anchor <= pl.col("since"), changed.is_null() | (anchor < changed))
    return spans.join(usable[columns], ID, "left", maintain_order="left")


def anchored_safely(
    snapshot: Snapshot, timeframe: Timeframe, plan: Plan, spans: pl.DataFrame
) -> pl.DataFrame:
    """Move the anchor to the first bar, unless the plan's `unresumed` indicators can start in mid-history."""
    forgetting = all(each.state and each.state.unknown for each in plan.unresumed)
    if not forgetting or not read_note(snapshot, timeframe).depths:
        return spans.with_columns(anchor="first")
    ranges = snapshot.read(tables.feature_state(timeframe), spans[ID], columns=[ID, "price_range"])
    usual = ranges[ID].filter(ranges["price_range"].is_between(1, _WIDEST_RANGE))
    safe = pl.col(ID).is_in(usual.implode()) & pl.col("changed_from").is_null()
    return spans.with_columns(anchor=pl.when(safe).then("anchor").otherwise("first"))


def next_anchors(batch: Batch, days: int) -> Index:
    """Find each new checkpoint's row, `days` trading days before the last. A checkpoint never moves back."""
    day = batch.rows["date"].rle_id().to_numpy().astype(np.int32)
    rows: Index = np.searchsorted(day, day[batch.runs.end - 1] - days).clip(batch.runs.anchor)
    return rows


# Raise this when a formula's results or a kernel's state change: every lake then rebuilds its features.
VERSION = 6


class Note(msgspec.Struct):
    """Identifies the stored features by formula, not by name, so that a stale column is never used."""

    version: int = VERSION
    history: int | str | None = None
    features: list[tuple[str, str]] = []  # each column's name and its node's key
    scan_inputs: list[str] = []  # the keys of the other nodes that the table of that name holds
    depths: dict[str, int] = {}  # the stateful indicators that the checkpoints cover

    def text(self) -> str:
        return msgspec.json.encode(self, order="deterministic").decode()


def read_note(snapshot: Snapshot, timeframe: Timeframe) -> Note:
    text = snapshot.note(tables.features(timeframe))
    note = msgspec.json.decode(text, type=Note) if text else Note()
    return note if note.version == VERSION else Note()
