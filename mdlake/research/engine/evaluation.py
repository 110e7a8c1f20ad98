"""Evaluate expressions on stored bars, for batches of instruments in parallel.

1. Each instrument gets an `anchor` day: that of its checkpoint, or else the first day that is wanted.
2. `History.read` reads its bars from there, and the earlier ones that the plan needs.
3. `InputReader.attach` adds the columns that come from outside the bars.
4. `Plan.run` computes the outputs.
5. An instrument that turns out to need more history goes round again with four times as much, or with all
   of it if most instruments did.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TypeVar

import polars as pl

from mdlake.expr.graph import Node
from mdlake.expr.plan import Plan
from mdlake.model.parallel import side_by_side
from mdlake.model.schemas import ID, time_schema
from mdlake.model.timeframes import Timeframe
from mdlake.prices import segments
from mdlake.research.engine import checkpoints
from mdlake.research.engine.history import Batch, History
from mdlake.research.engine.inputs import InputReader
from mdlake.store.snapshot import Snapshot

Finished = TypeVar("Finished")


def evaluate(
    snapshot: Snapshot,
    timeframe: Timeframe,
    outputs: Mapping[str, Node],
    spans: pl.DataFrame,
    universe: str | None = None,
) -> Iterator[pl.DataFrame]:
    """Yield `instrument_id`, the time columns and the outputs for each span's bars.

    `spans` is `history.stored_series` with the columns `since` and `until` added. No output may be
    cross-sectional. Ranks inside a window are among the members of `universe`.
    """
    history, stored = History(snapshot, timeframe), checkpoints.read_note(snapshot, timeframe).depths
    plan = Plan(outputs, stored=stored)
    reader = InputReader(snapshot, timeframe, plan.externals, universe)
    if plan.resumed:
        resumable = checkpoints.with_checkpoints(snapshot, timeframe, plan, spans).drop_nulls("anchor")
        yield from from_anchors(history, plan, resumable, reader.attach)
        spans, plan = spans.join(resumable, ID, "anti", maintain_order="left"), Plan(outputs)
    yield from from_anchors(history, plan, spans.with_columns(anchor="since"), reader.attach)


def from_anchors(
    history: History, plan: Plan, spans: pl.DataFrame, attach: Callable[[pl.DataFrame], pl.DataFrame]
) -> Iterator[pl.DataFrame]:
    """Yield the outputs from each span's `since` to its `until`, and on `plan.depth` earlier bars."""

    def compute(plan: Plan, batch: Batch) -> tuple[pl.DataFrame, list[int]]:
        rows, unsettled, _ = plan.run(attach(batch.rows), batch.runs, [ID, *history.timeframe.time_columns])
        start = (batch.since - plan.depth).clip(batch.runs.first)
        wanted = segments.between(rows, start[~unsettled], batch.runs.end[~unsettled])
        return wanted, batch.spans[ID].filter(unsettled).to_list()

    if plan.unresumed and not spans.is_empty():
        spans = checkpoints.anchored_safely(history.snapshot, history.timeframe, plan, spans)
    while not spans.is_empty():
        unsettled = []
        for rows, ids in in_batches(history, plan, spans, partial(compute, plan)):
            unsettled += ids
            yield rows
        if not unsettled:
            return
        most, spans = 2 * len(unsettled) > spans.height, spans.filter(pl.col(ID).is_in(unsettled))
        spans, plan = (spans.with_columns(anchor="first"), plan) if most else (spans, plan.more_patient())


def in_batches(
    history: History, plan: Plan, spans: pl.DataFrame, compute: Callable[[Batch], Finished]
) -> Iterator[Finished]:
    """Read the bars that the plan needs, and call `compute` on several batches of them at a time."""

    def work(group: pl.DataFrame) -> list[Finished]:
        return [compute(batch) for batch in history.read(group, plan.columns, plan.lookback)]

    for finished in side_by_side(work, history.groups(spans, plan.lookback)):
        yield from finished


def no_rows(timeframe: Timeframe, outputs: Mapping[str, Node]) -> pl.DataFrame:
    """Return an empty frame with the columns that `evaluate` yields."""
    dtypes = {name: each.dtype for name, each in outputs.items()}
    return pl.DataFrame(schema={ID: pl.Int32(), **time_schema(timeframe), **dtypes})


def split_ranked(outputs: Mapping[str, Node]) -> tuple[dict[str, Node], dict[str, Node]]:
    """Separate the outputs that need only the instrument itself from those that need its peers."""
    ranked = {name: each for name, each in outputs.items() if each.ranked}
    return {name: each for name, each in outputs.items() if name not in ranked}, ranked


def wanted_rows(computed: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """Keep the rows from each span's `since` to its `until`."""
    if computed.is_empty():
        return computed
    near = spans.filter(pl.col(ID).is_between(computed[ID][0], computed[ID][-1]))
    return segments.between(computed, *segments.positions(computed, near, since="left", until="right"))
