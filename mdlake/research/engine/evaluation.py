"""Run a program on stored bars.

1. `checkpoints.with_checkpoints` finds where each instrument's stateful indicators can resume. Those that
   cannot try the recent tail of their history (`_on_tails`), and start from their first bar if that is too
   short.
2. `history.batches` reads the bars from there, and the earlier ones that windows need.
3. `InputReader.attach` adds the columns that come from outside the bars.
4. `Program.run` computes slices of each batch in parallel.
"""

from collections.abc import Callable, Generator, Iterator, Mapping
from typing import TypeVar

import polars as pl

from mdlake.expr.graph import Node
from mdlake.model.parallel import ahead, side_by_side
from mdlake.model.schemas import ID, time_schema
from mdlake.model.timeframes import Timeframe
from mdlake.prices import segments
from mdlake.prices.ordering import slices
from mdlake.research.engine import checkpoints, history
from mdlake.research.engine.checkpoints import read_note
from mdlake.research.engine.inputs import InputReader
from mdlake.research.engine.program import Program, Result
from mdlake.store.snapshot import Snapshot

_SLICE_ROWS = 160_000  # smaller ones wait for the GIL, and larger ones leave the processor's cache
_TAIL_MULTIPLES = (1, 3)
Finished = TypeVar("Finished")


def evaluate(
    snapshot: Snapshot, timeframe: Timeframe, outputs: Mapping[str, Node], spans: pl.DataFrame
) -> Iterator[pl.DataFrame]:
    """Yield `instrument_id`, the time columns and the outputs for each span's bars.

    `spans` is `history.stored_series` with the columns `since` and `until` added. No output may be ranked.
    """
    stored = read_note(snapshot, timeframe).depths
    program = Program(outputs, depths=stored)
    if not program.stateful:
        spans = spans.with_columns(anchor="since")
    elif stored and program.depths.items() <= stored.items():
        resumable = checkpoints.with_checkpoints(snapshot, timeframe, program, spans).drop_nulls("anchor")
        yield from _requested_rows(snapshot, timeframe, program, resumable)
        spans = spans.join(resumable, ID, "anti", maintain_order="left")
    if program.stateful and all(each.memory for each in program.stateful.values()):
        spans = yield from _on_tails(snapshot, timeframe, outputs, spans)
    yield from _requested_rows(snapshot, timeframe, program, spans)


def _on_tails(
    snapshot: Snapshot, timeframe: Timeframe, outputs: Mapping[str, Node], spans: pl.DataFrame
) -> Generator[pl.DataFrame, None, pl.DataFrame]:
    """Yield the instruments whose earlier bars provably do not matter, and return the other spans."""
    if spans.is_empty() or read_note(snapshot, timeframe).history is None:
        return spans
    first, last, since = (pl.col(name).cast(pl.Int32) for name in ("first", "last", "since"))
    bars_before = pl.col("bars") * (since - first) / (last - first + 1)
    for tail_multiple in _TAIL_MULTIPLES:
        program = Program(outputs, tail_multiple=tail_multiple)
        if (long := spans.filter(bars_before > program.lookback)).is_empty():
            break
        tried = checkpoints.with_peaks(snapshot, timeframe, long).with_columns(anchor="since")
        proved = set(tried[ID])
        for rows, unproved_ids in _computed(snapshot, timeframe, program, tried):
            proved -= set(unproved_ids)
            yield rows.filter(~pl.col(ID).is_in(unproved_ids)) if unproved_ids else rows
        spans = spans.filter(~pl.col(ID).is_in(proved))
    return spans


def _requested_rows(
    snapshot: Snapshot, timeframe: Timeframe, program: Program, spans: pl.DataFrame
) -> Iterator[pl.DataFrame]:
    if not spans.is_empty():
        yield from (rows for rows, _ in _computed(snapshot, timeframe, program, spans))


def run(
    snapshot: Snapshot,
    timeframe: Timeframe,
    program: Program,
    spans: pl.DataFrame,
    finish: Callable[[pl.DataFrame, pl.DataFrame | None], Finished],
) -> Iterator[Finished]:
    """Call `finish` in parallel on slices of whole instruments, with the state of their earlier bars."""
    reader = InputReader(snapshot, timeframe, program.externals, evaluate)
    anchored = spans.get_column("anchor", default=pl.repeat(None, spans.height, eager=True)).is_not_null()

    def pieces() -> Iterator[tuple[pl.DataFrame, pl.DataFrame | None]]:
        resumed, whole = spans.filter(anchored), spans.filter(~anchored).with_columns(anchor="first")
        for group in filter(len, (resumed, whole)):
            known = None
            if group is resumed and program.stateful:
                known = group.select(ID, *program.state_schema).sort(ID)
            batches = history.batches(snapshot, timeframe, group, program.columns, program.lookback)
            for rows in ahead(map(reader.attach, batches)):
                yield from ((piece, known) for piece in slices(rows, ID, _SLICE_ROWS))

    return side_by_side(lambda piece: finish(*piece), pieces())


def no_rows(timeframe: Timeframe, outputs: Mapping[str, Node]) -> pl.DataFrame:
    """Return an empty frame with the columns that `evaluate` yields."""
    dtypes = {name: each.dtype for name, each in outputs.items()}
    return pl.DataFrame(schema={ID: pl.Int32(), **time_schema(timeframe), **dtypes})


def split_ranked(outputs: Mapping[str, Node]) -> tuple[dict[str, Node], dict[str, Node]]:
    """Separate the outputs that need only the instrument itself from those that need its peers."""
    ranked = {name: each for name, each in outputs.items() if each.ranked}
    return {name: each for name, each in outputs.items() if name not in ranked}, ranked


def with_keys(rows: pl.DataFrame, timeframe: Timeframe, result: Result) -> pl.DataFrame:
    """Join the key columns of `rows` to the outputs that were computed from them."""
    return pl.DataFrame([*map(rows.get_column, [ID, *timeframe.time_columns]), *result.columns])


def _computed(
    snapshot: Snapshot, timeframe: Timeframe, program: Program, spans: pl.DataFrame
) -> Iterator[tuple[pl.DataFrame, list[int]]]:
    """Yield each slice's requested rows, and the instruments whose tails were too short."""
    whole = (spans["since"] <= spans["first"]).all()

    def finish(rows: pl.DataFrame, known: pl.DataFrame | None) -> tuple[pl.DataFrame, list[int]]:
        result = program.run(rows, known)
        computed = with_keys(rows, timeframe, result)
        return computed if whole else wanted_rows(computed, spans), result.unproved_ids

    return run(snapshot, timeframe, program, spans, finish)


def wanted_rows(computed: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """Keep the rows from each span's `since` to its `until`, dropping those read only to warm up."""
    if computed.is_empty():
        return computed
    near = spans.filter(pl.col(ID).is_between(computed[ID][0], computed[ID][-1]))
    return segments.between(computed, *segments.positions(computed, near, since="left", until="right"))
