"""The tables of stored features and scan hits."""

from functools import cache

from mdlake.model.schemas import ID, Columns, time_schema
from mdlake.model.timeframes import Timeframe
from mdlake.store.tables.table import DATE, NUMBER, OHLCV_COLUMNS, SERIAL, TEXT, Table


def _feature_columns(timeframe: Timeframe) -> Columns:
    return {ID: SERIAL, **time_schema(timeframe), "close": NUMBER, "forward": NUMBER}


@cache
def features(timeframe: Timeframe) -> Table:
    key = (ID, timeframe.key)
    return Table(
        "features",
        _feature_columns(timeframe),
        key,
        timeframe,
        timeframe,
        True,
        1_000_000,
        on_merge="drop",
        on_purge="delete",
        derived=True,
        synced=False,
    )


@cache
def latest(timeframe: Timeframe) -> Table:
    """Define the table of newest features. It has the whole bar too, so that a scan reads nothing else."""
    columns = _feature_columns(timeframe) | OHLCV_COLUMNS | {"forward_split": NUMBER}
    return Table(
        "latest",
        columns,
        (ID,),
        timeframe,
        open_ended=True,
        on_merge="drop",
        on_purge="delete",
        derived=True,
        synced=True,
    )


@cache
def feature_state(timeframe: Timeframe) -> Table:
    """Define the table of checkpoints, from which stateful indicators resume."""
    return Table(
        "feature_state",
        {ID: SERIAL},
        (ID,),
        timeframe,
        open_ended=True,
        on_merge="drop",
        on_purge="delete",
        derived=True,
        synced=False,
    )


# Each instrument's last two daily bars, with its features and the windows that the saved scans use. A saved
# scan of the last day, and of the day before for its marks, then computes no indicator.
SCAN_INPUTS = Table(
    "scan_inputs",
    latest(Timeframe.D1).columns,
    (ID, "date"),
    open_ended=True,
    on_merge="drop",
    on_purge="delete",
    derived=True,
    synced=False,
)
SCAN_HITS = Table(
    "scan_hits",
    {ID: SERIAL, "date": DATE, "scan": TEXT, "close": NUMBER, "expression": TEXT, "run": SERIAL},
    (ID, "date", "scan"),
    periods=Timeframe.D1,
    part_rows=1_000_000,
    on_merge="fill",
    on_purge="delete",
    derived=False,
    synced=True,
)
# The days on which the saved scans have run for each instrument. `scanned_before` is where `scanned_to` stood
# until the instrument last gained a bar.
SCAN_PROGRESS = Table(
    "scan_progress",
    {ID: SERIAL, "scanned_from": DATE, "scanned_to": DATE, "scanned_before": DATE},
    (ID,),
    on_merge="drop",
    on_purge="delete",
    derived=True,
    synced=False,
)

TABLES = [
    *(table(each) for table in (features, latest, feature_state) for each in Timeframe),
    SCAN_INPUTS,
    SCAN_HITS,
    SCAN_PROGRESS,
]
