"""The tables of company fundamentals, dated by when they became known."""

from mdlake.model.fundamentals import FUNDAMENTAL_COLUMNS
from mdlake.model.schemas import ID
from mdlake.store.tables.table import DATE, SERIAL, TEXT, Table

# Each row is all that was known from its day until the instrument's next row. `carried` lists the
# fields that its source did not give, and that repeat the row before.
FUNDAMENTALS = Table(
    "fundamentals",
    {ID: SERIAL, "known": DATE, **FUNDAMENTAL_COLUMNS, "source": TEXT, "run": SERIAL, "carried": TEXT},
    (ID, "known"),
    on_merge="fill",
    on_purge="delete",
    derived=False,
    synced=False,
)
# Rows that a later run has overwritten.
FUNDAMENTAL_REVISIONS = Table(
    "fact_revisions",
    {**FUNDAMENTALS.columns, "revised_by": SERIAL},
    (ID, "known"),
    on_merge="fill",
    on_purge="delete",
    derived=False,
    synced=False,
)
# When a provider was last asked, and what came of it: found, none or failed.
INQUIRIES = Table(
    "inquiries",
    {ID: SERIAL, "asked": DATE, "outcome": TEXT},
    (ID,),
    on_merge="drop",
    on_purge="delete",
    derived=False,
    synced=False,
)

TABLES = [FUNDAMENTALS, FUNDAMENTAL_REVISIONS, INQUIRIES]
