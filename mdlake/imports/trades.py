"""Loading files of trades, and building candles from them.

A candle is built only where the lake is known to have every trade. Few files say when their recording began
and ended, so a file covers the time from its first trade to its last, and more only if there is evidence.
"""

from datetime import UTC, datetime, timedelta
from typing import cast

import polars as pl

from mdlake.catalog.resolver import RowResolver
from mdlake.events import Progress
from mdlake.formats.rows import Reading
from mdlake.formats.trades import TickFile
from mdlake.imports.bars import Loader, record_success
from mdlake.live import compaction
from mdlake.model import calendars
from mdlake.model.calendars import with_time_columns
from mdlake.model.markets import MARKETS, Market
from mdlake.model.schemas import ID
from mdlake.model.ticks import SPANS, TAPE, in_trade_order
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline.run import Run
from mdlake.store import tables
from mdlake.store.tables.ticks import TICKS
from mdlake.store.tick_files import TickSnapshot
from mdlake.store.ticks import TickStore

_TS, _NUMBER = pl.col("ts"), pl.col("trade_id").cast(pl.Int64, strict=False)
_INSTANT, _DAY = timedelta.resolution, timedelta(days=1)
_CLOSED = timedelta(hours=1)  # a longer pause means that the market was closed
_EDGE = 1000  # trades at either end of a file, whose pace tells how far it may reach
_PLACE = _TS.rank("ordinal").over(TAPE)
_AT_AN_EDGE = (_PLACE <= _EDGE) | (pl.len().over(TAPE) < _PLACE + _EDGE)


def load_ticks(loader: Loader, file: TickFile) -> tuple[int, int]:
    """Store a file's ticks. Return how many were new, and how many were stored already."""
    store, reading = TickStore(loader.run.store), file.reading
    resolver, catalog = _resolve_symbols(loader, reading)
    edges, new, seen = TICKS.empty().select(*TAPE, "ts", "trade_id"), 0, 0
    for batch in file.batches():
        loader.run.store.bus.publish(Progress("Storing ticks", seen, reading.rows))
        ticks = resolver.assign_by_date(
            with_time_columns(resolver.assign_latest(batch).drop_nulls(ID), Timeframe.M1, catalog)
        )
        new, seen = new + store.append(ticks, whole=True), seen + ticks.height
        edges = pl.concat([edges, TICKS.conform(ticks).select(edges.columns)]).filter(_AT_AN_EDGE)
    if file.unbroken:
        covered = _coverage(store.snapshot(), edges, catalog, reading.vendor)
        store.append(pl.DataFrame(), covered=covered)
    return new, seen - new


def _resolve_symbols(loader: Loader, reading: Reading) -> tuple[RowResolver, pl.DataFrame]:
    with loader.run.commit(catch_up=False) as commit:
        tx = commit.tx
        resolver = RowResolver(
            tx, loader.identify(tx, reading.symbols, reading.market, reading.asset_class, {})
        )
        catalog = tx.read(tables.INSTRUMENTS, resolver.latest.values())
        record_success(commit, catalog[ID], compaction.SOURCE, Timeframe.M1)
    return resolver, catalog


def _coverage(
    stored: TickSnapshot, edges: pl.DataFrame, catalog: pl.DataFrame, vendor: str | None
) -> pl.DataFrame:
    """Find the spans in which a file has every trade, from its first and last trades, the `edges`."""
    markets, spans = dict(catalog[ID, "market"].rows()), []
    for (instrument, venue), trades in in_trade_order(edges).group_by(TAPE):
        market = MARKETS[markets[instrument]]
        if vendor == "lean":  # a file for each whole day
            first, last = (calendars.local_date(market, trades["ts"][at]) for at in (0, -1))
            reach = calendars.day_start(market, first), calendars.day_start(market, last + _DAY) - _INSTANT
        else:
            reach = (
                _reach(stored, trades.head(_EDGE), market, -1),
                _reach(stored, trades.tail(_EDGE), market, 1),
            )
        spans.append((instrument, venue, *(each.astimezone(UTC) for each in reach)))
    return pl.DataFrame(spans, SPANS, orient="row")


def _reach(stored: TickSnapshot, trades: pl.DataFrame, market: Market, direction: int) -> datetime:
    """Find how far coverage reaches before `trades` if `direction` is -1, or after them if it is 1."""
    instrument, venue, end, number = trades.select(*TAPE, _TS, _NUMBER).row(0 if direction < 0 else -1)
    inside: datetime = end - direction * _INSTANT  # a cut can fall between two trades of one instant
    longest_pause = trades.select(_TS.diff().filter(_TS.diff() < _CLOSED).max()).item() or timedelta(0)
    if number is not None and trades.select((_NUMBER.diff() == 1).all()).item():
        beyond = stored.ticks([instrument], *sorted([end, end + direction * _CLOSED])).filter(venue=venue)
        steps = (_NUMBER - number) * direction
        nearest = beyond.select(_TS, steps=steps).filter(pl.col("steps") > 0).bottom_k(1, by="steps")
        for time, step in nearest.collect().rows():
            if step == 1:
                return cast(datetime, time)
            if abs(time - end) <= 2 * longest_pause:  # trades are missing between the two files
                return inside
    near = [
        edge
        for edge in _natural_ends(market, end)
        if timedelta(0) <= (edge - end) * direction <= longest_pause
    ]
    if not near:
        return inside
    # A day and a session end just before their last instant.
    return max(near) if direction < 0 else min(near) - _INSTANT


def _natural_ends(market: Market, near: datetime) -> list[datetime]:
    """List the times at which files are split on purpose: local and UTC midnight, opens and closes."""
    days = [near.date() + shift * _DAY for shift in (-1, 0, 1, 2)]
    sessions = calendars.sessions(market, days[0], days[-1]).select(
        "open", "break_start", "break_end", "close"
    )
    return [
        *(calendars.day_start(zone, day) for zone in (market, MARKETS["CRYPTO"]) for day in days),
        *(moment for row in sessions.rows() for moment in row if moment),
    ]


def build_candles(run: Run) -> None:
    store = TickStore(run.store)
    run.store.bus.publish(Progress("Building candles", 0, None))
    store.merge()
    now = run.clock()
    with store.changes(now) as ticks:
        batches = compaction.due(run.store.snapshot(), ticks, now)
        with run.commit(catch_up=False) as commit:
            compaction.deliver(commit, batches)
