"""The tables of doubts, of pending corrections, and of when each history was last audited."""

from mdlake.model.schemas import ID, INSTANT
from mdlake.store.tables.table import DATE, NUMBER, OHLCV_COLUMNS, SERIAL, TEXT, Table

DOUBTS = Table(
    "doubts",
    {
        ID: SERIAL,
        "cause": TEXT,
        "date": DATE,  # the trading day that the evidence is about
        "since": INSTANT,
        "level": TEXT,
        "reason": TEXT,
        "command": TEXT,  # with SYMBOL in place of the symbol, which may change
        "settled_by": SERIAL,  # the run; a settled row stays, so that the same evidence raises no new doubt
    },
    (ID, "cause", "date"),
    on_merge="drop",
    on_purge="delete",
    derived=True,
    synced=False,
)
AUDITS = Table(
    "audits",
    {
        ID: SERIAL,
        "audited": INSTANT,  # when the provider's whole daily history was last read
        "start": DATE,  # the first day that the user asked for; null for the whole history
    },
    (ID,),
    on_merge="drop",
    on_purge="delete",
    derived=True,
    synced=False,
)
# Daily bars, or actions with their `kind`, that a provider now gives differently from the lake.
# An action that it no longer lists has a null `value`.
PENDING_CORRECTIONS = Table(
    "pending_corrections",
    {ID: SERIAL, "date": DATE, "kind": TEXT, **OHLCV_COLUMNS, "value": NUMBER, "seen": INSTANT},
    (ID, "date", "kind"),
    on_merge="drop",
    on_purge="delete",
    derived=True,
    synced=False,
)
# When a fallback was last asked about an instrument: for its spin-offs, or for its older history.
FALLBACK_READS = Table(
    "fallback_reads",
    {
        ID: SERIAL,
        "provider": TEXT,
        "purpose": TEXT,
        "read": INSTANT,
        "through": DATE,  # the day of the newest bar at that time
    },
    (ID, "provider", "purpose"),
    on_merge="drop",
    on_purge="delete",
    derived=True,
    synced=False,
)

TABLES = [DOUBTS, AUDITS, PENDING_CORRECTIONS, FALLBACK_READS]
