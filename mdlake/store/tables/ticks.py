"""The tables of the tick store, which commits apart from the rest of the lake."""

from mdlake.model import ticks
from mdlake.model.schemas import ID, INSTANT
from mdlake.model.timeframes import Timeframe
from mdlake.store.tables.table import FLAG, SERIAL, TEXT, Table

# Its periods are UTC days. Its note holds each consumer's position.
# A compaction holds one file's rows at a time, so `part_rows` sets its memory.
TICKS = Table(
    "ticks",
    ticks.TICKS,
    (ID, "ts"),
    periods=Timeframe.M1,
    part_rows=200_000,
    on_merge="reconcile",
    on_purge="delete",
    derived=False,
    synced=True,
)
# The newest trade and the greatest trade id of each instrument at each venue.
TAPES = Table(
    "tapes",
    {ID: SERIAL, "venue": TEXT, "trade_id": TEXT, "ts": INSTANT, "top_id": TEXT},
    (ID, "venue"),
    on_merge="reconcile",
    on_purge="delete",
    derived=True,
    synced=False,
)
HOLES = Table(
    "holes",
    ticks.HOLES,
    (ID, "venue", "first"),
    on_merge="reconcile",
    on_purge="delete",
    derived=False,
    synced=False,
)
# The spans in which every trade is stored, except in holes.
COVERAGE = Table(
    "coverage",
    ticks.SPANS,
    (ID, "venue", "first"),
    on_merge="reconcile",
    on_purge="delete",
    derived=False,
    synced=False,
)
# The spans whose candles are out of date. A compaction has `claimed` those that it is building.
CHANGES = Table(
    "changes",
    {**ticks.SPANS, "claimed": FLAG},
    (ID, "venue", "first"),
    on_merge="drop",
    on_purge="delete",
    derived=False,
    synced=False,
)

TABLES = [TICKS, TAPES, HOLES, COVERAGE, CHANGES]
