"""Where each instrument's smoothers can go on from.

A checkpoint is their state before the first bar of an `anchor` day. It holds while no bar up to and
including that day has changed, so it is kept a little further back than a refresh reads again.
"""

from itertools import chain

import polars as pl

from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.engine.program import Program
from mdlake.research.language.graph import ROW
from mdlake.research.language.smoothing import STEP
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot


def checkpoint_schema(program: Program) -> dict[str, pl.DataType]:
    return {ID: pl.Int32(), "anchor": pl.Date(), **program.state_schema}


def resumed(snapshot: Snapshot, timeframe: Timeframe, program: Program, spans: pl.DataFrame) -> pl.DataFrame:
    """`spans` with the checkpoint of each that can resume in time for its `since` day, and else nulls."""
    stored = snapshot.read(tables.feature_state(timeframe), spans[ID], columns=[*checkpoint_schema(program)])
    anchor, changed = pl.col("anchor"), pl.col("changed_from")
    usable = stored.join(spans, ID).filter(anchor <= pl.col("since"), changed.is_null() | (anchor < changed))
    return spans.join(usable.select(stored.columns), ID, "left", maintain_order="left")


def taken(program: Program, computed: pl.DataFrame, days: int) -> pl.DataFrame:
    """New checkpoints, so many trading days before each last bar. None moves back."""
    first = (computed[ROW.key] == 0).arg_true().cast(pl.Int32)
    last = first.shift(-1, fill_value=computed.height) - 1
    day = computed["date"].rle_id().cast(pl.Int32)
    wanted = day.search_sorted(day.gather(last) - days, "left").cast(pl.Int32)
    present = first - computed[STEP].gather(first)
    anchor = wanted.zip_with(wanted > present, present)
    states = (smoother.state(computed, first, anchor - 1) for smoother in program.smoothers.values())
    keys = computed[ID].gather(first), computed["date"].gather(anchor).alias("anchor")
    return pl.DataFrame([*keys, *chain.from_iterable(states)])
