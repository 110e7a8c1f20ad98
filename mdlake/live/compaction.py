"""Merge small tick files, and build the candles that new trades have made final."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain
from threading import Event

import polars as pl

from mdlake.events import Notice
from mdlake.ingest.batch import Batch
from mdlake.live import candles
from mdlake.live.status import State
from mdlake.model.enums import Basis, Rank
from mdlake.model.errors import MdlakeError
from mdlake.model.schemas import ID
from mdlake.model.ticks import TAPE
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import Context
from mdlake.pipeline.commit import Commit
from mdlake.pipeline.run import Kind, continue_run
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables import ticks as tick_tables
from mdlake.store.tick_files import TickSnapshot
from mdlake.store.ticks import TickStore

SOURCE, COMMAND = "ticks", "candles"


@dataclass(frozen=True)
class Compacted:
    """What one compaction did."""

    files: int  # how many fewer tick files there are
    candles: int  # how many were built, including those for which a better source's bar takes precedence
    withdrawn: int  # how many stored candles were removed because some of their trades are missing
    run: int | None  # None if no bar was affected


@dataclass(frozen=True)
class CandleBatch:
    """The candles to store and to withdraw in one timeframe."""

    timeframe: Timeframe
    bars: pl.DataFrame
    withdrawn: pl.DataFrame


def compact(context: Context, covered: pl.DataFrame | None = None) -> Compacted:
    """Merge tick files and store the final candles. `covered` adds periods whose trades are all stored."""
    ticks, now = TickStore(context.store), context.clock()
    if covered is not None:
        ticks.append(pl.DataFrame(), covered=covered)
    ticks.follow_catalog()
    files = ticks.merge()
    with ticks.changes(now) as snapshot:
        if not (batches := due(context.store.snapshot(), snapshot, now)):
            return Compacted(files, 0, 0, None)
        with continue_run(context, COMMAND, Kind.CANDLES) as commit:
            deliver(commit, batches)
    built, withdrawn = sum(each.bars.height for each in batches), sum(e.withdrawn.height for e in batches)
    return Compacted(files, built, withdrawn, commit.run)


def due(lake: Snapshot, ticks: TickSnapshot, now: datetime) -> list[CandleBatch]:
    """Build the candles that the tick store's changes affect, reading only those candles' trades."""
    changed = ticks.read(tick_tables.CHANGES).with_columns(pl.col("last").clip(upper_bound=now))
    instruments = lake.read(tables.INSTRUMENTS, changed[ID])
    if instruments.is_empty():
        return []
    coverage, holes = (ticks.read(table, changed[ID]) for table in (tick_tables.COVERAGE, tick_tables.HOLES))
    minutes = candles.on_one_venue(candles.minutes_in(changed), coverage, instruments)
    wanted = {each: candles.timeframes_of(listed) for each, listed in instruments[ID, "timeframes"].rows()}
    final, incomplete = {}, {}
    for timeframe in Timeframe:
        if ids := [each for each, timeframes in wanted.items() if timeframe in timeframes]:
            slots = candles.slots(minutes, timeframe, instruments.filter(pl.col(ID).is_in(ids)))
            incomplete[timeframe] = candles.with_holes(slots, holes)
            final[timeframe] = candles.covered(slots, coverage, now).join(
                incomplete[timeframe], [*TAPE, "ts"], "anti"
            )
    traded = _traded_minutes(ticks, candles.parts_of(pl.concat(final.values())))
    batches = (
        CandleBatch(timeframe, candles.build(slots, traded), _stored(lake, timeframe, incomplete[timeframe]))
        for timeframe, slots in final.items()
    )
    return [batch for batch in batches if batch.bars.height or batch.withdrawn.height]


def deliver(commit: Commit, batches: list[CandleBatch]) -> None:
    """Withdraw the candles that lack trades, and pass the new ones through the quality gate."""
    for batch in batches:
        # The batch was made without the write lock, so the lake may have changed since.
        commit.withdraw(batch.timeframe, _stored(commit.tx, batch.timeframe, batch.withdrawn))
        items = commit.tx.read(tables.INSTRUMENTS, batch.bars[ID], columns=[ID, "symbol"])
        if items.height:
            bars = batch.bars.join(items, ID, "semi", maintain_order="left")
            commit.deliver(Batch(batch.timeframe, SOURCE, Basis.TRADED, Rank.TICKS, bars), items)


def _traded_minutes(ticks: TickSnapshot, wanted: pl.DataFrame) -> pl.DataFrame:
    """Aggregate the wanted minutes' trades one day at a time, so that the days between are not read."""
    minute, needed = pl.col("minute"), [*TAPE, "ts", "trade_id", "price", "quantity"]
    days = wanted.group_by(day=minute.dt.date()).agg(
        pl.col(ID).unique(), start=minute.min(), end=minute.max() + timedelta(minutes=1)
    )
    pieces = (
        piece
        for _, ids, start, end in days.rows()
        for piece in ticks.in_pieces(ids, start, end - timedelta.resolution)
    )
    return candles.by_minute(
        piece.filter(~pl.col("snapshot")).select(needed).collect()
        for piece in chain([ticks.ticks_in([])], pieces)
    )


def _stored(lake: Snapshot, timeframe: Timeframe, slots: pl.DataFrame) -> pl.DataFrame:
    """Select the slots whose stored bar was built from ticks."""
    if slots.is_empty():
        return slots
    bars = lake.scan(tables.bars(timeframe), slots[ID], min(slots["date"])).filter(source=SOURCE)
    return slots.join(bars.select(ID, "ts").collect(), [ID, "ts"], "semi")


class Compactor:
    """The stream's stage that compacts every `compact_seconds`."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._candles = 0
        self._problem: str | None = None

    def run(self, stop: Event) -> None:
        stopping = False
        while not stopping:
            stopping = stop.wait(self._context.settings.stream.compact_seconds)
            try:
                self._candles += compact(self._context).candles
                self._problem = None
            except MdlakeError as error:  # keep streaming, since the candles can be built later
                known, self._problem = self._problem, f"Candles are not being built: {error}"
                if not known:
                    self._context.store.bus.publish(Notice(self._problem))

    def state(self) -> State:
        return State(problem=self._problem, counts={"candles": self._candles})
