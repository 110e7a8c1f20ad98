"""The tables that record what has been read from providers that serve a whole market at once."""

from mdlake.model.schemas import ID, INSTANT
from mdlake.store.tables.table import COUNT, DATE, FLAG, SERIAL, TEXT, Table

# The unbroken range of days for which a provider has been asked for an instrument's daily bars.
FETCHED_DAYS = Table(
    "fetched_days",
    {
        ID: SERIAL,
        "provider": TEXT,
        "provider_symbol": TEXT,  # the newest one that it was asked under
        "first": DATE,
        "last": DATE,
        "start": DATE,  # the first day that the user asked for; null for the whole history
        "loading": FLAG,  # days before `first` have yet to be fetched
    },
    (ID, "provider"),
    on_merge="drop",
    on_purge="delete",
    derived=False,
    synced=False,
)
# When a market's bars, splits or dividends of one day were last read.
MARKET_DAYS = Table(
    "market_days",
    {
        "year": SERIAL,
        "provider": TEXT,
        "market": TEXT,
        "kind": TEXT,
        "date": DATE,
        "read": INSTANT,
        "rows": COUNT,  # null if the request failed
    },
    ("year", "provider", "market", "kind", "date"),
    on_merge="keep",
    on_purge="keep",
    derived=True,
    synced=False,
)
# The first day on which each symbol was seen, so that a new listing needs no older days.
MARKET_SYMBOLS = Table(
    "market_symbols",
    {"year": SERIAL, "provider": TEXT, "market": TEXT, "provider_symbol": TEXT, "first": DATE},
    ("year", "provider", "market", "provider_symbol"),
    on_merge="keep",
    on_purge="keep",
    derived=True,
    synced=False,
)
# The renames and delistings that a provider lists, whether or not the lake has those tickers.
LISTING_CHANGES = Table(
    "listing_changes",
    {
        "year": SERIAL,
        "provider": TEXT,
        "market": TEXT,
        "ticker": TEXT,
        "date": DATE,  # the first day without trading under that ticker
        "new_ticker": TEXT,  # null for a delisting
        "name": TEXT,
        "type": TEXT,
        "applied": FLAG,  # it is applied only once, so that the user can overrule it
    },
    ("year", "provider", "market", "ticker", "date"),
    on_merge="keep",
    on_purge="keep",
    derived=False,
    synced=False,
)

TABLES = [FETCHED_DAYS, MARKET_DAYS, MARKET_SYMBOLS, LISTING_CHANGES]
