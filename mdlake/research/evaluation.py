"""Runs programs on stored bars.

1. `checkpoints.resumed` finds where each instrument can go on from; the others start at their first bar.
2. `history.batches` reads the bars from there, and those before it that windows reach back to.
3. `Program.apply` makes one query for each slice of a batch, and the slices run side by side.
"""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from mdlake.model.frames import slices
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research import checkpoints, history
from mdlake.research.graph import ROW, Node
from mdlake.research.notes import read_note
from mdlake.research.program import Program, collect_all
from mdlake.store.snapshot import Snapshot

_SLICE_ROWS = 60_000  # small enough for a slice's columns to stay in the processor's cache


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
    for group, resuming in groups:
        for rows in history.batches(snapshot, timeframe, group, columns, program.lookback):
            pieces = slices(rows, ID, _SLICE_ROWS)
            if resuming:
                pieces = (piece.hstack(_spread(group, list(program.state_schema), piece)) for piece in pieces)
            queries = (program.apply(piece.set_sorted(ID), resuming) for piece in pieces)
            yield from collect_all(query.select(*keys, *program.outputs, *also) for query in queries)


def wanted_rows(computed: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    return computed.filter(computed["date"] >= _spread(spans, ["since"], computed)["since"])


def _spread(spans: pl.DataFrame, columns: list[str], rows: pl.DataFrame) -> pl.DataFrame:
    """Each instrument's values on each of its rows."""
    owners = spans.select(columns)[spans[ID].search_sorted(rows[ID].unique(maintain_order=True))]
    return owners[rows[ID].rle_id()]
