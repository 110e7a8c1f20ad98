"""Named sets of instruments, with the dates of each membership. A null date is open."""

import polars as pl

from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.store import tables
from mdlake.store.transaction import Transaction


def enrol(tx: Transaction, universe: str, ids: list[int]) -> None:
    """Make members of the instruments that have never been in this universe."""
    if not universe.strip():
        raise UsageError("A universe needs a name, such as --universe sp500.")
    members = tx.read(tables.MEMBERS, ids).filter(universe=universe)
    new = sorted(set(ids) - set(members[ID]))
    tx.append(tables.MEMBERS, pl.DataFrame({ID: new, "universe": [universe] * len(new)}))
