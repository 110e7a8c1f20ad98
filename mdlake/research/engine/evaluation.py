"""Runs programs on stored bars.

1. `checkpoints.resumed` finds where each instrument can go on from; the others start at their first bar.
2. `history.batches` reads the bars from there, and those before it that windows reach back to.
3. `Program.apply` makes one query for each slice of a batch, and the slices run side by side.
"""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import TypeVar

import polars as pl

from mdlake.model.frames import slices
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research import history, runs
from mdlake.research.engine import checkpoints
from mdlake.research.engine.notes import read_note
from mdlake.research.engine.program import Program, collect_all
from mdlake.research.language.graph import ROW, Node
from mdlake.store.snapshot import Snapshot

Item = TypeVar("Item")
_SLICE_ROWS = 125_000  # smaller ones cost more to plan, and larger ones leave the processor's cache


def evaluate(
    snapshot: Snapshot, timeframe: Timeframe, outputs: Mapping[str, Node], spans: pl.DataFrame
) -> Iterator[pl.DataFrame]:
    """`instrument_id`, the time columns and the outputs, on each instrument's bars from `since` to `until`.

    `spans` is `history.stored_series` with those two columns.
    """
    stored = read_note(snapshot, timeframe).depths
    program = Program(outputs, depths=stored)
    if not program.smoothers:
        spans = spans.with_columns(anchor="since")
    elif program.depths.items() <= stored.items():
        spans = checkpoints.resumed(snapshot, timeframe, program, spans)
    for computed in run(snapshot, timeframe, program, spans):
        yield wanted_rows(computed, spans).select(ID, *timeframe.time_columns, *outputs)


def run(
    snapshot: Snapshot, timeframe: Timeframe, program: Program, spans: pl.DataFrame, also: Sequence[str] = ()
) -> Iterator[pl.DataFrame]:
    """Slices of whole instruments, with the bars that warm them up. `also` are working columns to keep."""
    keys = [ID, *timeframe.time_columns]
    columns = [*keys, *(name for name in program.columns if name != ROW.key)]
    anchored = spans.get_column("anchor", default=pl.repeat(None, spans.height, eager=True)).is_not_null()
    groups = [
        (spans.filter(anchored), bool(program.smoothers)),
        (spans.filter(~anchored).with_columns(anchor="first"), False),
    ]

    def computed_batches() -> Iterator[list[pl.DataFrame]]:
        for group, resuming in groups:
            for rows in _ahead(history.batches(snapshot, timeframe, group, columns, program.lookback)):
                pieces = slices(rows, ID, _SLICE_ROWS)
                if resuming:
                    states = group.select(ID, *program.state_schema)
                    pieces = (piece.hstack(runs.spread(states, piece)) for piece in pieces)
                queries = (program.apply(piece.set_sorted(ID), resuming) for piece in pieces)
                yield collect_all(query.select(*keys, *program.outputs, *also) for query in queries)

    return chain.from_iterable(_ahead(computed_batches()))


def wanted_rows(computed: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """Leaves out the bars that were read only to warm up."""
    near = spans.filter(pl.col(ID).is_between(computed[ID][0], computed[ID][-1]))
    return runs.between(computed, *runs.positions(computed, near, since="left", until="right"))


def _ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Makes the next item while the caller works on this one, so that serial steps leave no core idle."""
    with ThreadPoolExecutor(1) as worker:
        coming = worker.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = worker.submit(next, items, None)
            yield item
