"""The writer stage, which stores ticks.

It tracks trade ids independently of the normalizer, so it also notices ticks that the stream itself lost.
"""

from collections.abc import Iterator, Sequence
from threading import Event

import polars as pl

from mdlake.config import StreamSettings
from mdlake.live.status import State
from mdlake.live.stream import Consumer, Stream, TickBatch
from mdlake.live.stream.contract import START, WRITER, Position
from mdlake.live.trade_ids import Hole, Key, Tape, stored_tapes
from mdlake.model.schemas import ID, Columns
from mdlake.model.ticks import HOLES, SPANS, TAPE
from mdlake.store.ticks import TickStore

Row = tuple[object, ...]


class Writer:
    def __init__(self, store: TickStore, stream: Stream, settings: StreamSettings) -> None:
        self._store, self._settings = store, settings
        self._tapes = stored_tapes(store)
        self._stored = 0
        offset = store.offset(WRITER)
        self._consumer = Consumer(
            stream, WRITER, replay=True, offset=Position.parse(offset) if offset else START
        )

    def run(self, stop: Event) -> None:
        self._consumer.run(self._commit, stop, self._settings.commit_seconds)

    def state(self) -> State:
        return State(problem=self._consumer.problem, counts={"stored": self._stored})

    def _commit(self, batch: TickBatch) -> None:
        """Store a batch's ticks, holes, covered time and offset in one commit, before acknowledging it."""
        if batch.ticks.is_empty() and not batch.lost:
            return
        moved = self._follow(batch.ticks)
        holes: list[Row] = []
        for instrument, venue, first, last, after, before in batch.lost:
            if after is None or before is None:
                holes.append((instrument, venue, first, last, None, None, "lost"))
            elif tape := self._tapes.get((instrument, venue)):
                for hole in tape.overlapping(after, before):
                    hole.lost = True
                    tape.touched.append(hole)
        holes += [row for key, tape in self._tapes.items() for row in _hole_rows(key, tape)]
        # More trades may share the instant of the first or the last.
        covered = [(*key, tape.low_time + bool(tape.low), tape.high_time - 1) for key, tape in moved.items()]
        self._stored += self._store.append(
            batch.ticks,
            offset=(WRITER, str(self._consumer.position)),
            holes=_frame(holes, HOLES),
            covered=_frame(covered, SPANS),
        )

    def _follow(self, ticks: pl.DataFrame) -> dict[Key, Tape]:
        """Enter the trades on their tapes, as runs of consecutive ids."""
        number, time = pl.col("trade_id"), pl.col("ts")
        runs = (
            ticks.lazy()
            .select(*TAPE, number.cast(pl.Int64), time.dt.epoch("us"))
            .drop_nulls()
            .sort(ID, number)
            .with_columns(run=(number.diff().fill_null(0) > 1).cum_sum())
            .group_by(*TAPE, "run")
            .agg(first=number.min(), last=number.max(), since=time.min(), until=time.max())
            .sort("since", "first")
            .collect(engine="in-memory")
        )
        moved = {}
        for instrument, venue, _, first, last, since, until in runs.iter_rows():
            moved[instrument, venue] = tape = self._tapes.setdefault((instrument, venue), Tape(first, since))
            tape.admit(first, last, since, until)
        return moved


def _hole_rows(key: Key, tape: Tape) -> Iterator[Row]:
    """Yield a row for each changed hole. The parts of a hole that was split share one row."""
    touched: dict[int, list[Hole]] = {}
    for hole in tape.touched:
        touched.setdefault(hole.span[0], []).append(hole)
    tape.touched.clear()
    left: dict[int, list[Hole]] = {}
    for hole in tape.holes if touched else []:
        left.setdefault(hole.span[0], []).append(hole)
    for first, changed in touched.items():
        parts = left.get(first, [])
        waiting, lost = [hole for hole in parts if not hole.lost], [h for h in parts or changed if h.lost]
        state, shown = ("open", waiting) if waiting else ("lost", lost) if lost else ("filled", changed)
        last = max(hole.span[1] for hole in [*parts, *changed])
        after, before = min(hole.after for hole in shown), max(hole.before for hole in shown)
        yield (*key, first, last, str(after), str(before), state)


def _frame(rows: Sequence[Row], columns: Columns) -> pl.DataFrame:
    in_microseconds = columns | {"first": pl.Int64(), "last": pl.Int64()}
    return pl.DataFrame(rows, in_microseconds, orient="row").cast(pl.Schema(columns))
