"""The tables of missing bars, of derived timeframes and of recent session closes."""

import polars as pl

from mdlake.model.enums import GapState
from mdlake.model.schemas import ID, INSTANT
from mdlake.store.tables.table import COUNT, DATE, SERIAL, TEXT, Table

GAPS = Table(
    "gaps",
    {
        ID: SERIAL,
        "timeframe": TEXT,
        # The first and last missing bar: its opening, or its date at midnight in UTC.
        "first": INSTANT,
        "last": INSTANT,
        "bars": COUNT,
        "state": TEXT,
        "cause": TEXT,
        "first_date": DATE,
        "last_date": DATE,
        "source": TEXT,  # the provider whose answer the state reflects
        "asked": TEXT,  # the providers that have given a final answer, each followed by a comma
        "attempts": SERIAL,  # failed attempts
        "retry_at": INSTANT,
        "requested": INSTANT,  # null unless a fill request waits to be served
        "run": SERIAL,  # the run that last asked for it, or filled it
    },
    (ID, "timeframe", "first"),
    on_merge="drop",
    on_purge="delete",
    derived=True,
    synced=True,
)
UNFILLED = pl.col("state") != GapState.FILLED.value

# The series that are derived, each from the `finer` timeframe.
DERIVED_TIMEFRAMES = Table(
    "recipes",
    {ID: SERIAL, "timeframe": TEXT, "finer": TEXT},
    (ID, "timeframe"),
    on_merge="fill",
    on_purge="delete",
    derived=False,
    synced=False,
)
# Closing times around today. Loading a calendar takes longer than all the rest of `status`.
CLOSES = Table(
    "closes",
    {"year": SERIAL, "market": TEXT, "date": DATE, "close": INSTANT},
    ("year", "market", "date"),
    on_merge="keep",
    on_purge="keep",
    derived=True,
    synced=False,
)

TABLES = [GAPS, DERIVED_TIMEFRAMES, CLOSES]
