"""Where each instrument's recursions can go on from.

A checkpoint is their state before the first bar of an `anchor` day. It holds while no bar up to and
including that day has changed, so it is kept a little further back than a refresh reads again. Beside it
lie the instrument's peaks, which bound what a recursion without a checkpoint could have met.
"""

import polars as pl

from mdlake.model.schemas import ID, PRICES
from mdlake.model.timeframes import Timeframe
from mdlake.research.engine.program import PEAKS, Program, collect_all
from mdlake.research.history import regular_bars
from mdlake.research.language.graph import PEAK_PRICE, PEAK_VOLUME, ROW, STEP, column, node
from mdlake.research.language.recursion import Recursion
from mdlake.research.language.terms import TRADED
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot


def _largest(forward: pl.Expr, *prices: pl.Expr) -> pl.Expr:
    return pl.max_horizontal(price.abs() for price in prices) * forward


# Outputs that `taken` reads.
SIZES = {
    f"_{PEAK_PRICE}": node(_largest, *map(column, ["forward", *PRICES])),
    f"_{PEAK_VOLUME}": TRADED.adjusted,
}
_GREATEST = [pl.col(size).max().alias(peak) for size, peak in zip(SIZES, PEAKS, strict=True)]


def checkpoint_schema(program: Program) -> dict[str, pl.DataType]:
    return {ID: pl.Int32(), "anchor": pl.Date(), **program.state_schema, **PEAKS}


def working_columns(program: Program) -> list[str]:
    return [ROW.key, STEP, *(name for each in program.recursions.values() for name in each.working_columns)]


def resumed(snapshot: Snapshot, timeframe: Timeframe, program: Program, spans: pl.DataFrame) -> pl.DataFrame:
    """`spans` with the checkpoint of each that can resume in time for its `since` day, and else nulls."""
    stored = snapshot.read(tables.feature_state(timeframe), spans[ID], columns=[*checkpoint_schema(program)])
    anchor, changed = pl.col("anchor"), pl.col("changed_from")
    usable = stored.join(spans, ID).filter(anchor <= pl.col("since"), changed.is_null() | (anchor < changed))
    return spans.join(usable.select(stored.columns), ID, "left", maintain_order="left")


def peaked(snapshot: Snapshot, timeframe: Timeframe, spans: pl.DataFrame) -> pl.DataFrame:
    """Those of `spans` whose peaks are current, with them."""
    stored = snapshot.read(tables.feature_state(timeframe), spans[ID], columns=[ID, *PEAKS])
    return spans.filter(pl.col("changed_from").is_null()).join(stored, ID, maintain_order="left")


def skipping(snapshot: Snapshot, timeframe: Timeframe, spans: pl.DataFrame, day: pl.Expr) -> pl.DataFrame:
    """`resumed` spans, with an anchor on `day` for those that lack one. Only for a program with no recursion.

    All that it needs of the bars before is their peaks, which take one pass in any order.
    """
    if (fresh := spans.filter(pl.col("anchor").is_null(), day > pl.col("first"))).is_empty():
        return spans
    sizes = Program(SIZES).apply(regular_bars(snapshot, timeframe, fresh[ID], None, None))
    peaks = sizes.group_by(ID).agg(_GREATEST).collect()
    return spans.update(fresh.select(ID, anchor=day).join(peaks, ID), ID)


def taken(program: Program, computed: pl.DataFrame, days: int) -> pl.DataFrame:
    """New checkpoints, so many trading days before each last bar. None moves back.

    The peaks are those of the `computed` rows alone.
    """
    day = pl.col("date").rle_id().cast(pl.Int32)
    first = (pl.col(ROW.key) == 0).arg_true().cast(pl.Int32)
    last = first.shift(-1).fill_null(computed.height) - 1
    wanted = day.search_sorted(day.gather(last) - days, "left").cast(pl.Int32)
    present = first - pl.col(STEP).gather(first)
    places = computed.select(_first=first, _anchor=pl.max_horizontal(wanted, present))
    start, anchor = (pl.lit(each) for each in places)

    def states(recursions: list[Recursion], thorough: bool) -> list[pl.Expr]:
        rows = [(each, anchor - 1 - each.depth) for each in recursions]
        return [part for each, row in rows for part in each.state(row.clip(0), row >= start, thorough)]

    keys = pl.col(ID).gather(start), pl.col("date").gather(anchor).alias("anchor")
    every = list(program.recursions.values())
    found, peaks = collect_all(
        [
            computed.lazy().select(*keys, *states(every, thorough=False)),
            computed.lazy().group_by(pl.col(ID).set_sorted(), maintain_order=True).agg(_GREATEST),
        ]
    )
    flags = found.select(each.unfinished().any().alias(each.node.key) for each in every)
    if unfinished := [each for each in every if flags[each.node.key].item()]:
        found = found.with_columns(computed.select(states(unfinished, thorough=True)))
    return found.hstack(peaks.drop(ID))
