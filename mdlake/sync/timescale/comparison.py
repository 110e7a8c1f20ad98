"""Compare the lake with the database value by value, without using fingerprints or changing anything."""

from collections import Counter

import polars as pl

from mdlake.events import Bus, Progress
from mdlake.model.schemas import ID
from mdlake.model.text import name_some
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import Store
from mdlake.store.ticks import TickStore
from mdlake.sync.timescale.database import BATCH_ROWS, Database
from mdlake.sync.timescale.pieces import LAKE, TICKS, Relation, pieces_of
from mdlake.sync.timescale.schema import Schema
from mdlake.sync.timescale.transfer import bounds, staged

_COLUMNS = {
    "table": pl.String,
    **dict.fromkeys(["lake", "database", "missing", "extra"], pl.Int64),
    "symbols": pl.String,
}


def compare(database: Database, store: Store) -> pl.DataFrame:
    snapshot, ticks = store.snapshot(), TickStore(store).snapshot()
    schema = Schema(database, snapshot, ticks)
    symbols = dict(snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol"]).rows())
    found = []
    for relation, source in [(TICKS, ticks), *((each, snapshot) for each in LAKE)]:
        ours, theirs, same = _counts(database if schema.fits(relation) else None, relation, source, store.bus)
        missing, extra = ours - same, theirs - same
        names = sorted(symbols.get(each, f"id {each}") for each in missing + extra)
        if ours or theirs:
            totals = (each.total() for each in (ours, theirs, missing, extra))
            found.append((relation.name, *totals, name_some(names) or None))
    return pl.DataFrame(found, _COLUMNS, orient="row")


def _counts(
    database: Database | None, relation: Relation, snapshot: Snapshot, bus: Bus
) -> tuple[Counter[int], Counter[int], Counter[int]]:
    """Count each instrument's rows in the lake, in the database, and equal in both."""
    ours, theirs, same = Counter[int](), Counter[int](), Counter[int]()
    pieces, time = pieces_of(relation, snapshot), relation.time
    if database:
        theirs.update(dict(database.run(f"select {ID}, count(*) from {relation.stored} group by 1")))
    for done, piece in enumerate(pieces):
        bus.publish(Progress(f"Comparing {relation.name}", done, len(pieces)))
        rows = piece.read()
        ours.update(dict(rows[ID].value_counts().rows()))
        if not database or not theirs:
            continue
        for batch in rows.sort(relation.table.key).iter_slices(BATCH_ROWS):
            stored = f"select * from {relation.stored} t where {bounds(batch, time, time or '', time or '')}"
            with staged(database, "incoming", batch):
                alike = f"select {ID}, count(*) from (table incoming intersect all {stored}) alike group by 1"
                same.update(dict(database.run(alike)))
    return ours, theirs, same
