"""Each instrument's type, such as stock, ETF or warrant. An instrument of unknown type has no row."""

from collections.abc import Mapping

import polars as pl

from mdlake.model.enums import STOCK_TYPES, InstrumentType
from mdlake.model.schemas import ID
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.catalog import INSTRUMENT_TYPES
from mdlake.store.transaction import Transaction

USER = "user"


def record(tx: Transaction, types: Mapping[int, str | None], source: str) -> None:
    """Store types by instrument id, and pass over any that is None.

    A source may fill in an unknown type or correct its own. Only the user overrules another source, so two
    sources that disagree do not take turns.
    """
    rows = [(number, InstrumentType(kind).value, source) for number, kind in types.items() if kind]
    if not rows:
        return
    given, stored = pl.DataFrame(rows, INSTRUMENT_TYPES.columns, orient="row"), tx.read(INSTRUMENT_TYPES)
    if source != USER:
        given = given.join(stored.filter(pl.col("source") != source), ID, "anti")
    if (changed := given.join(stored, given.columns, "anti")).height:
        tx.put(INSTRUMENT_TYPES, changed)


def types_of(snapshot: Snapshot) -> pl.DataFrame:
    """List `instrument_id, type` for the instruments whose type is known."""
    return snapshot.read(INSTRUMENT_TYPES, columns=[ID, "type"])


def is_stock(snapshot: Snapshot) -> pl.Expr:
    """Select the rows whose instrument is a company's share, or is of unknown type."""
    others = types_of(snapshot).remove(pl.col("type").is_in(STOCK_TYPES))
    return ~pl.col(ID).is_in(others[ID].implode())
