"""The tables of company fundamentals, dated by when they became known."""

from mdlake.model.fundamentals import FUNDAMENTAL_COLUMNS
from mdlake.model.metrics import METRIC_COLUMNS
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

# Figures from filings and from the user's files. A restatement is a new row with a later `known`.
METRICS = Table(
    "instrument_metrics",
    {ID: SERIAL, **METRIC_COLUMNS, "run": SERIAL},
    (ID, "name", "known", "period_end"),
    on_merge="fill",
    on_purge="delete",
    derived=False,
    synced=True,
)
# Figures that a later run has overwritten.
METRIC_REVISIONS = Table(
    "metric_revisions",
    {**METRICS.columns, "revised_by": SERIAL},
    (ID, "name", "known"),
    on_merge="fill",
    on_purge="delete",
    derived=False,
    synced=False,
)
# The names that the user's files have added to the language, with the run that first brought each.
METRIC_NAMES = Table(
    "metric_names",
    {"run": SERIAL, "name": TEXT},
    ("run", "name"),
    on_merge="keep",
    on_purge="keep",
    derived=False,
    synced=False,
)
# What the SEC last said of an instrument's company. A null `cik` means that none could be matched to it.
# `filing` is the newest filing whose figures are stored, and `reported` the day of the newest report.
FILERS = Table(
    "filers",
    {
        ID: SERIAL,
        "cik": TEXT,
        "asked": DATE,
        "filing": TEXT,
        "reported": DATE,
        "name": TEXT,
        "industry": TEXT,
    },
    (ID, "cik"),
    on_merge="fill",
    on_purge="delete",
    derived=False,
    synced=False,
)

TABLES = [FUNDAMENTALS, FUNDAMENTAL_REVISIONS, INQUIRIES, METRICS, METRIC_REVISIONS, METRIC_NAMES, FILERS]
