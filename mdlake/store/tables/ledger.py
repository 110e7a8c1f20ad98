"""The tables that record what each run did, quarantined and overwrote."""

from mdlake.model.schemas import ID, INSTANT, Columns
from mdlake.store.tables.table import COUNT, DATE, FLAG, NUMBER, OHLCV_COLUMNS, RANK, SERIAL, TEXT, Table

OUTCOMES = ["inserted", "updated", "unchanged", "quarantined", "skipped"]

_COUNTS: Columns = dict.fromkeys(["received", *OUTCOMES, "new_actions"], COUNT)
RUNS = Table(
    "runs",
    {
        "run": SERIAL,
        "command": TEXT,
        "status": TEXT,
        "started": INSTANT,
        "finished": INSTANT,
        "timeframes": TEXT,
        **dict.fromkeys(["requested", "succeeded", "failed"], COUNT),
        **_COUNTS,
        "features_recomputed": FLAG,
        "message": TEXT,
    },
    ("run",),
    part_rows=40_000,
    on_merge="keep",
    on_purge="keep",
    derived=False,
    synced=False,
)
RUN_ITEMS = Table(
    "run_items",
    {
        "run": SERIAL,
        "symbol": TEXT,  # or the file that could not be read
        "timeframe": TEXT,
        "source": TEXT,
        "status": TEXT,
        "cause": TEXT,
        "reason": TEXT,
        **_COUNTS,
        ID: SERIAL,
    },
    ("run", "symbol", "timeframe"),
    part_rows=40_000,
    on_merge="move",
    on_purge="keep",
    derived=False,
    synced=False,
)
RUN_CHECKS = Table(
    "run_checks",
    {
        "run": SERIAL,
        ID: SERIAL,
        "timeframe": TEXT,
        "outcome": TEXT,
        "check_name": TEXT,
        "reason": TEXT,
        "rows": COUNT,
    },
    ("run", ID),
    part_rows=40_000,
    on_merge="move",
    on_purge="keep",
    derived=False,
    synced=False,
)
# A bar, or with a null timeframe an action.
_ENTRY: Columns = {
    "timeframe": TEXT,
    "date": DATE,
    "ts": INSTANT,
    **OHLCV_COLUMNS,
    "kind": TEXT,
    "value": NUMBER,
    "source": TEXT,
    "basis": TEXT,
    "adjusted_to": DATE,
    "rank": RANK,
}
QUARANTINE = Table(
    "quarantine",
    {
        ID: SERIAL,
        **_ENTRY,
        "check_name": TEXT,
        "reason": TEXT,
        "state": TEXT,
        "run": SERIAL,
        "settled_by": SERIAL,
    },
    (ID, "date", "ts"),
    on_merge="move",
    on_purge="delete",
    derived=False,
    synced=False,
)
REVISIONS = Table(
    "revisions",
    {"run": SERIAL, ID: SERIAL, **_ENTRY, "flags": TEXT, "written_by": SERIAL, "reason": TEXT},
    ("run", ID, "date", "ts"),
    part_rows=20_000,
    journal=True,
    on_merge="move",
    on_purge="keep",
    derived=False,
    synced=False,
)
ALERTS = Table(
    "alerts",
    {"run": SERIAL, "raised": INSTANT, "kind": TEXT, ID: SERIAL, "message": TEXT},
    ("run", ID),
    part_rows=20_000,
    on_merge="move",
    on_purge="keep",
    derived=False,
    synced=False,
)
EVENTS = Table(
    "events",
    {"event": SERIAL, "raised": INSTANT, "kind": TEXT, "json": TEXT},
    ("event",),
    part_rows=20_000,
    on_merge="keep",
    on_purge="keep",
    derived=False,
    synced=False,
)
FILLS = Table(
    "fills",
    {
        "fill": SERIAL,
        "symbol": TEXT,  # as the broker gave it
        "ts": INSTANT,
        "side": TEXT,
        **dict.fromkeys(["quantity", "price", "fee"], NUMBER),
        **dict.fromkeys(["broker", "fill_id", "order_id"], TEXT),
        "received": INSTANT,
        ID: SERIAL,  # null if the lake did not know the symbol
    },
    ("fill",),
    part_rows=20_000,
    on_merge="move",
    on_purge="keep",
    derived=False,
    synced=False,
)
# Where each watched pair's spread last stood: 1 above its threshold, -1 below, or 0.
SPREADS = Table(
    "spreads",
    {ID: SERIAL, "other": SERIAL, "side": RANK},
    (ID, "other"),
    on_merge="drop",
    on_purge="delete",
    derived=False,
    synced=False,
)

TABLES = [RUNS, RUN_ITEMS, RUN_CHECKS, QUARANTINE, REVISIONS, ALERTS, EVENTS, FILLS, SPREADS]
