"""Every stored table.

To add one, define it in the file for its area and put it in that file's `TABLES`. To give it a view, add a
query to `store/sql/`. Purging, merging, repair, backup and sync then follow the table's policies.
"""

from mdlake.store.tables import (
    audits,
    catalog,
    fundamentals,
    gaps,
    ledger,
    lists,
    market_days,
    prices,
    research,
)
from mdlake.store.tables.audits import AUDITS, DOUBTS, PENDING_CORRECTIONS
from mdlake.store.tables.catalog import INSTRUMENTS, MEMBERS, PROVIDER_SYMBOLS, SYMBOLS
from mdlake.store.tables.fundamentals import FUNDAMENTALS, METRICS
from mdlake.store.tables.gaps import GAPS
from mdlake.store.tables.ledger import ALERTS, OUTCOMES, QUARANTINE, REVISIONS, RUN_CHECKS, RUN_ITEMS, RUNS
from mdlake.store.tables.prices import ACTION_COVERAGE, ACTIONS, REMOVALS, SCALES, SERIES, bars
from mdlake.store.tables.research import SCAN_HITS, feature_state, features, latest
from mdlake.store.tables.table import Table

ALL = [
    table
    for area in (catalog, lists, prices, audits, market_days, gaps, fundamentals, research, ledger)
    for table in area.TABLES
]

__all__ = [
    "ACTIONS",
    "ACTION_COVERAGE",
    "ALERTS",
    "ALL",
    "AUDITS",
    "DOUBTS",
    "FUNDAMENTALS",
    "GAPS",
    "INSTRUMENTS",
    "MEMBERS",
    "METRICS",
    "OUTCOMES",
    "PENDING_CORRECTIONS",
    "PROVIDER_SYMBOLS",
    "QUARANTINE",
    "REMOVALS",
    "REVISIONS",
    "RUNS",
    "RUN_CHECKS",
    "RUN_ITEMS",
    "SCALES",
    "SCAN_HITS",
    "SERIES",
    "SYMBOLS",
    "Table",
    "bars",
    "feature_state",
    "features",
    "latest",
]
