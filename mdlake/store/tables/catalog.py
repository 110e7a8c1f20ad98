"""The tables of instruments, their symbols and their universes. A null `first` or `last` is an open end."""

from mdlake.model.schemas import ID
from mdlake.store.tables.table import DATE, FLAG, SERIAL, TEXT, Table

INSTRUMENTS = Table(
    "instruments",
    {
        ID: SERIAL,
        "symbol": TEXT,
        "name": TEXT,
        "asset_class": TEXT,
        "market": TEXT,
        "calendar": TEXT,
        "zone": TEXT,
        "currency": TEXT,
        "benchmark": TEXT,
        "provider": TEXT,  # null: never fetched
        "pinned": FLAG,  # the provider was chosen for it, and does not follow [routes]
        "timeframes": TEXT,
        "active": FLAG,
        "delisted": DATE,  # the first day on which it no longer traded
    },
    (ID,),
    on_merge="reconcile",
    on_purge="delete",
    derived=False,
    synced=True,
)
PROVIDER_SYMBOLS = Table(
    "provider_symbols",
    {ID: SERIAL, "provider": TEXT, "provider_symbol": TEXT, "first": DATE, "last": DATE},
    (ID, "provider", "first"),
    on_merge="reconcile",
    on_purge="delete",
    derived=False,
    synced=True,
)
MEMBERS = Table(
    "members",
    {ID: SERIAL, "universe": TEXT, "first": DATE, "last": DATE},
    (ID, "universe", "first"),
    on_merge="reconcile",
    on_purge="delete",
    derived=False,
    synced=True,
)

# The symbols that an instrument traded under.
SYMBOLS = Table(
    "symbols",
    {ID: SERIAL, "traded_as": TEXT, "first": DATE, "last": DATE},
    (ID, "first"),
    on_merge="reconcile",
    on_purge="delete",
    derived=False,
    synced=True,
)

# The kind of security, where it is known, and who said so.
INSTRUMENT_TYPES = Table(
    "instrument_types",
    {ID: SERIAL, "type": TEXT, "source": TEXT},
    (ID,),
    on_merge="fill",
    on_purge="delete",
    derived=False,
    synced=True,
)

# The user's notes, numbered in order. The table's folder is not `notes`, which a user may have already.
NOTES = Table(
    "instrument_notes",
    {ID: SERIAL, "note": SERIAL, "date": DATE, "text": TEXT},
    (ID, "note"),
    on_merge="move",
    on_purge="delete",
    derived=False,
    synced=False,
)

# The instruments that were purged, or merged into a `successor`, numbered in order. The tick store commits
# apart from the catalog, and follows this record.
RETIREMENT = "retirement"
RETIRED = Table(
    "retired",
    {RETIREMENT: SERIAL, ID: SERIAL, "successor": SERIAL},
    (RETIREMENT,),
    on_merge="keep",
    on_purge="keep",
    derived=False,
    synced=False,
)

TABLES = [INSTRUMENTS, PROVIDER_SYMBOLS, MEMBERS, SYMBOLS, INSTRUMENT_TYPES, NOTES, RETIRED]
