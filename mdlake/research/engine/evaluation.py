"""Runs programs on stored bars.

1. `checkpoints.resumed` finds where each instrument's recursions can go on from. The others try a tail of
   their history (`_on_tails`), and those for which that proves too short start at their first bar.
2. `history.batches` reads the bars from there, and those before it that windows reach back to.
3. `Supplier.attach` adds the columns that come from elsewhere.
4. `Program.apply` makes one query for each slice of a batch, and the slices run side by side.
"""

from collections.abc import Generator, Iterator, Mapping, Sequence
from itertools import chain

import polars as pl

from mdlake.model.frames import slices
from mdlake.model.pipelining import ahead
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research import history
from mdlake.research.engine import checkpoints
from mdlake.research.engine.notes import read_note
from mdlake.research.engine.program import DOUBT, Program, collect_all
from mdlake.research.engine.supplier import Supplier
from mdlake.research.language.graph import ROW, Node
from mdlake.research.language.recursion import Start
from mdlake.store import runs
from mdlake.store.snapshot import Snapshot

_SLICE_ROWS = 125_000  # smaller ones cost more to plan, and larger ones leave the processor's cache
_STRETCHES = (1, 3)


def evaluate(
    snapshot: Snapshot, timeframe: Timeframe, outputs: Mapping[str, Node], spans: pl.DataFrame
) -> Iterator[pl.DataFrame]:
    """`instrument_id`, the time columns and the outputs, on each instrument's bars from `since` to `until`.

    `spans` is `history.stored_series` with those two columns. No output may be ranked.
    """
    stored = read_note(snapshot, timeframe).depths
    program = Program(outputs, depths=stored)
    if not program.recursions:
        spans = spans.with_columns(anchor="since")
    elif stored and program.depths.items() <= stored.items():
        resumable = checkpoints.resumed(snapshot, timeframe, program, spans).drop_nulls("anchor")
        yield from _wanted(snapshot, timeframe, program, resumable)
        spans = spans.join(resumable, ID, "anti", maintain_order="left")
    if program.recursions and all(each.memory for each in program.recursions.values()):
        spans = yield from _on_tails(snapshot, timeframe, outputs, spans)
    yield from _wanted(snapshot, timeframe, program, spans)


def _on_tails(
    snapshot: Snapshot, timeframe: Timeframe, outputs: Mapping[str, Node], spans: pl.DataFrame
) -> Generator[pl.DataFrame, None, pl.DataFrame]:
    """Yields the instruments whose earlier bars are proved not to matter, and returns the other spans."""
    if spans.is_empty() or read_note(snapshot, timeframe).history is None:
        return spans
    first, last, since = (pl.col(name).cast(pl.Int32) for name in ("first", "last", "since"))
    bars_before = pl.col("bars") * (since - first) / (last - first + 1)
    for stretch in _STRETCHES:
        program = Program(outputs, stretch=stretch)
        if (long := spans.filter(bars_before > program.lookback)).is_empty():
            break
        tried = checkpoints.peaked(snapshot, timeframe, long).with_columns(anchor="since")
        proved = set(tried[ID])
        for rows in run(snapshot, timeframe, program, tried, [DOUBT]):
            doubted = rows[ID].filter(rows[DOUBT]).unique().to_list()
            proved -= set(doubted)
            rows = wanted_rows(rows.drop(DOUBT), tried)
            yield rows.filter(~pl.col(ID).is_in(doubted)) if doubted else rows
        spans = spans.filter(~pl.col(ID).is_in(proved))
    return spans


def _wanted(
    snapshot: Snapshot, timeframe: Timeframe, program: Program, spans: pl.DataFrame
) -> Iterator[pl.DataFrame]:
    if not spans.is_empty():
        whole = (spans["since"] <= spans["first"]).all()
        for computed in run(snapshot, timeframe, program, spans):
            yield computed if whole else wanted_rows(computed, spans)


def run(
    snapshot: Snapshot, timeframe: Timeframe, program: Program, spans: pl.DataFrame, also: Sequence[str] = ()
) -> Iterator[pl.DataFrame]:
    """Slices of whole instruments, with the bars that warm them up. `also` are working columns to keep."""
    keys = [ID, *timeframe.time_columns]
    columns = [*keys, *(name for name in program.columns if name not in (ROW.key, *keys))]
    supplier = Supplier(snapshot, timeframe, program.supplied, evaluate)
    anchored = spans.get_column("anchor", default=pl.repeat(None, spans.height, eager=True)).is_not_null()
    groups = [
        (spans.filter(anchored), program.anchored_start if program.recursions else Start.FIRST_BAR),
        (spans.filter(~anchored).with_columns(anchor="first"), Start.FIRST_BAR),
    ]

    def computed_batches() -> Iterator[list[pl.DataFrame]]:
        for group, start in groups:
            batches = history.batches(snapshot, timeframe, group, columns, program.lookback)
            for rows in ahead(map(supplier.attach, batches)):
                if start is not Start.FIRST_BAR:
                    rows = rows.hstack(runs.spread(group.select(ID, *program.state_schema), rows))
                queries = (
                    program.apply(piece.set_sorted(ID), start) for piece in slices(rows, ID, _SLICE_ROWS)
                )
                yield collect_all(query.select(*keys, *program.outputs, *also) for query in queries)

    return chain.from_iterable(ahead(computed_batches()))


def wanted_rows(computed: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """The rows from each span's `since` to its `until`, without the bars that were read only to warm up."""
    if computed.is_empty():
        return computed
    near = spans.filter(pl.col(ID).is_between(computed[ID][0], computed[ID][-1]))
    return runs.between(computed, *runs.positions(computed, near, since="left", until="right"))
