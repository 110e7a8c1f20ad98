"""The tables of bars and actions, and of what a merge records about them."""

from functools import cache

from mdlake.model.schemas import ID, INSTANT, Columns, time_schema
from mdlake.model.timeframes import Timeframe
from mdlake.store.tables.table import COUNT, DATE, FLAG, NUMBER, OHLCV_COLUMNS, RANK, SERIAL, TEXT, Table


@cache
def bars(timeframe: Timeframe) -> Table:
    columns: Columns = {
        ID: SERIAL,
        **time_schema(timeframe),
        **OHLCV_COLUMNS,
        "source": TEXT,
        "flags": TEXT,
        "basis": TEXT,
        "adjusted_to": DATE,  # the day that an adjusted file's prices were true on
        "rank": RANK,
        "run": SERIAL,
        # Cumulative from the first action on, so that a new action leaves earlier bars alone.
        "forward": NUMBER,
        "forward_split": NUMBER,
    }
    return Table(
        "bars",
        columns,
        (ID, timeframe.key),
        timeframe,
        timeframe,
        part_rows=1_000_000,
        on_merge="reconcile",
        on_purge="delete",
        derived=False,
        synced=True,
    )


SERIES = Table(
    "series",
    {
        ID: SERIAL,
        "timeframe": TEXT,
        "first": DATE,
        "last": DATE,
        "bars": COUNT,
        "has_volume": FLAG,
        "adjusted_to": DATE,  # the latest of its bars'; null if all came in as traded
        "fetched_to": INSTANT,  # the opening of the newest valid bar that a provider gave
        "changed_from": DATE,  # features from this day on are out of date
    },
    (ID, "timeframe"),
    on_merge="drop",
    on_purge="delete",
    derived=True,
    synced=True,
)
# Each instrument's forward factors on its newest stored day: dividing by them adjusts to today.
SCALES = Table(
    "scales",
    {ID: SERIAL, "scale": NUMBER, "split_scale": NUMBER},
    (ID,),
    on_merge="drop",
    on_purge="delete",
    derived=True,
    synced=True,
)
ACTIONS = Table(
    "actions",
    {
        ID: SERIAL,
        "date": DATE,
        "kind": TEXT,
        "value": NUMBER,
        "step": NUMBER,  # what it multiplies earlier prices by
        "source": TEXT,
        "adjusted_to": DATE,  # a dividend from an adjusted file was per share of this day
        "rank": RANK,
        "run": SERIAL,
    },
    (ID, "date", "kind"),
    on_merge="reconcile",
    on_purge="delete",
    derived=False,
    synced=True,
)
ACTION_COVERAGE = Table(
    "action_coverage",
    {ID: SERIAL, "kind": TEXT, "source": TEXT, "first": DATE, "last": DATE, "rank": RANK},
    (ID, "kind", "source", "first"),
    on_merge="move",
    on_purge="delete",
    derived=False,
    synced=False,
)

# Bars, or with a null timeframe actions, that the user removed and that no source may bring back.
REMOVALS = Table(
    "removals",
    {
        ID: SERIAL,
        "timeframe": TEXT,
        "date": DATE,
        "ts": INSTANT,
        "kind": TEXT,
        "run": SERIAL,
        "lifted_by": SERIAL,
    },
    (ID, "date", "ts"),
    on_merge="fill",
    on_purge="delete",
    derived=False,
    synced=False,
)

TABLES = [*map(bars, Timeframe), SERIES, SCALES, ACTIONS, ACTION_COVERAGE, REMOVALS]
