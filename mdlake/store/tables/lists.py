"""The tables of the lists, such as sp500, that refreshes keep current."""

from mdlake.model.schemas import ID
from mdlake.store.tables.table import DATE, SERIAL, TEXT, Table

# The lists that the lake follows, each with the run that last updated it and the day that it described.
LISTS = Table(
    "lists",
    {"run": SERIAL, "list": TEXT, "date": DATE},
    ("run", "list"),
    on_merge="keep",
    on_purge="keep",
    derived=False,
    synced=False,
)

# The memberships as each list gave them, without the user's edits. A purged instrument keeps its rows, so
# that the list does not add it again. `issuer` is null for a membership that only the list's history has.
LIST_ENTRIES = Table(
    "list_entries",
    {ID: SERIAL, "list": TEXT, "ticker": TEXT, "issuer": TEXT, "first": DATE, "last": DATE},
    (ID, "list", "ticker", "first"),
    on_merge="move",
    on_purge="keep",
    derived=False,
    synced=False,
)

# The instruments that a list brought, and that the user has not added by name. `asked` names the providers,
# separated by commas, that had no bars for one.
FROM_LISTS = Table(
    "from_lists",
    {ID: SERIAL, "asked": TEXT},
    (ID,),
    on_merge="drop",
    on_purge="delete",
    derived=False,
    synced=False,
)

TABLES = [LISTS, LIST_ENTRIES, FROM_LISTS]
