"""Bars that should exist and do not."""

from mdlake.model.schemas import ID, INSTANT
from mdlake.store.tables.table import COUNT, SERIAL, TEXT, Table

GAPS = Table(
    "gaps",
    {ID: SERIAL, "timeframe": TEXT, "first": INSTANT, "last": INSTANT, "bars": COUNT, "state": TEXT},
    (ID, "timeframe", "first"),
)

TABLES = [GAPS]
