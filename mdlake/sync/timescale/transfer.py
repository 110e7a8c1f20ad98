"""Bringing the database to the lake's newest commit.

1. Wait for any other sync, and only then read the lake, so that an older commit never follows a newer one.
2. Refuse another lake's database, and make what is missing (`Schema`).
3. Set the pieces that the database records against those of the commit (`Replica`).
4. Load the pieces whose instruments no view shows yet, each in its own transaction. A first sync is nearly
   all of this kind, so an interrupted one resumes.
5. In one transaction, send the other pieces' changed rows (`Fingerprints`) and delete what has gone. Bars,
   scales, actions and symbols therefore turn over together.
6. Do the same for the ticks, which commit apart and depend on no scale.
"""

from collections import Counter
from collections.abc import Iterable

import polars as pl

from mdlake.events import Notice, Progress
from mdlake.model.schemas import ID
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot, may_hold
from mdlake.store.store import Store
from mdlake.store.ticks import TickStore
from mdlake.sync.timescale.database import Database
from mdlake.sync.timescale.pieces import Piece
from mdlake.sync.timescale.relations import LAKE, TICKS, Relation
from mdlake.sync.timescale.replica import Replica
from mdlake.sync.timescale.schema import Schema

_COUNTS = {"table": pl.String, "rows": pl.Int64, "sent": pl.Int64}


class Transfer:
    def __init__(self, database: Database, store: Store) -> None:
        self._database, self._bus, self._ticks = database, store.bus, TickStore(store)
        self._snapshot = store.snapshot()
        self._schema = Schema(database, self._snapshot, self._ticks.snapshot())
        self._sent: Counter[str] = Counter()
        self._changed: dict[str, int] = {}
        self._done = self._total = 0

    def run(self, afresh: bool) -> pl.DataFrame:
        """Returns `table, rows, sent` for each table that changed."""
        if (self._schema.commit or 0) > self._snapshot.manifest.commit:
            self._bus.publish(Notice("The database was ahead of this lake, and is being taken back to it."))
        self._schema.prepare(afresh)
        shown = self._database.run(f"select {ID} from {Relation(tables.INSTRUMENTS).stored} order by 1")
        replicas = self._load_unseen(LAKE, self._snapshot, [each for (each,) in shown])
        with self._database.transaction():
            for relation in LAKE:
                self._settle(relation, self._snapshot, replicas.get(relation))
            self._schema.publish()

        self._load_unseen([TICKS], self._ticks.snapshot(), [])
        with self._database.transaction():
            # A running stream may have superseded today's files by now.
            self._settle(TICKS, self._ticks.snapshot(), None)
        counts = [(name, rows, self._sent[name]) for name, rows in self._changed.items()]
        return pl.DataFrame(counts, _COUNTS, orient="row")

    def _load_unseen(
        self, relations: Iterable[Relation], snapshot: Snapshot, shown: list[int]
    ) -> dict[Relation, Replica]:
        replicas = {
            each: Replica(self._database, each, snapshot) for each in relations if self._schema.fits(each)
        }
        self._total += sum(piece.rows for replica in replicas.values() for piece in replica.lacking)
        for relation, replica in replicas.items():
            for piece in list(replica.lacking) if relation.chunk_days else []:
                seen = any(may_hold(part, shown, None, None) for part in piece.parts)
                if not seen and not piece.may_meet(replica.unsettled):
                    with self._database.transaction():
                        self._send(replica, piece)
        return replicas

    def _settle(self, relation: Relation, snapshot: Snapshot, replica: Replica | None) -> None:
        if not self._schema.fits(relation):
            self._schema.reshape(relation)
            if relation is TICKS:
                self._schema.publish()
        replica = replica or Replica(self._database, relation, snapshot)
        for piece in list(replica.lacking):
            self._send(replica, piece)
        if replica.unsettled.height:
            self._changed[relation.name] = replica.rows
        replica.drop_superseded()

    def _send(self, replica: Replica, piece: Piece) -> None:
        self._bus.publish(Progress("Syncing", self._done, max(self._total, self._done + piece.rows)))
        if sent := replica.send(piece):
            self._sent[replica.relation.name] += sent
            self._changed[replica.relation.name] = replica.rows
        self._done += piece.rows
