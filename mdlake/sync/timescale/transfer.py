"""Bring the database up to the lake's newest commit.

1. Wait for any other sync, and only then read the lake, so that an older commit never follows a newer one.
2. Refuse another lake's database, and create what is missing (`Schema`).
3. Compare the pieces that the database has recorded with those of the commit (`Replica`).
4. Load the pieces whose instruments no view shows yet, each in its own transaction. A first sync is nearly
   all of this kind, so an interrupted one resumes.
5. In one transaction, send the other pieces' changed rows (`Fingerprints`) and delete what has gone. Bars,
   scales, actions and symbols therefore change together.
6. Do the same for the ticks, which are committed separately and need no adjustment.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import polars as pl

from mdlake.events import Notice, Progress
from mdlake.model.schemas import ID
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot, may_hold
from mdlake.store.store import Store
from mdlake.store.ticks import TickStore
from mdlake.sync.timescale.database import BATCH_ROWS, Database, quoted, sql_type
from mdlake.sync.timescale.pieces import (
    LAKE,
    PIECES,
    SEGMENT,
    TICKS,
    Fingerprints,
    Piece,
    Relation,
    pieces_of,
    read_segments,
)
from mdlake.sync.timescale.schema import Schema

_COUNTS = {"table": pl.String, "rows": pl.Int64, "sent": pl.Int64}


class Replica:
    """One table in the database, and the statements that bring it up to a commit of the lake."""

    def __init__(self, database: Database, relation: Relation, snapshot: Snapshot) -> None:
        self._database, self.relation = database, relation
        wanted = {piece.name: piece for piece in pieces_of(relation, snapshot)}
        recorded = dict(
            database.run(
                f"select name, case when name <> all(%s) then segments end from {PIECES} where relation = %s",
                [list(wanted), relation.name],
            )
        )
        self.rows = sum(piece.rows for piece in wanted.values())
        self.missing = [piece for name, piece in wanted.items() if name not in recorded]
        self.superseded = [name for name in recorded if name not in wanted]
        # The rows of superseded pieces that no new piece has accounted for yet.
        self.unmatched = read_segments([recorded[name] for name in self.superseded])

    def send(self, piece: Piece) -> int:
        """Send a piece's new and changed rows, and return their number."""
        fingerprints = Fingerprints(piece)
        fresh, revised = fingerprints.rows, fingerprints.rows.clear()
        if piece.may_overlap(self.unmatched):
            fresh, revised, met = fingerprints.against(self.unmatched)
            self.unmatched = self.unmatched.join(met, SEGMENT, "anti", maintain_order="left")
            for segments in _batches(met.join(revised, SEGMENT, "semi", maintain_order="left")):
                self._replace(segments, revised.join(segments, SEGMENT, "semi").drop(SEGMENT))
        self._database.copy(self.relation.stored, fresh)
        self._database.run(
            f"insert into {PIECES} values (%s, %s, %s)",
            [self.relation.name, piece.name, fingerprints.serialized()],
        )
        self.missing.remove(piece)
        return fresh.height + revised.height

    def drop_superseded(self) -> None:
        for segments in _batches(self.unmatched):
            self._delete(segments)
        if self.superseded:
            self._database.run(
                f"delete from {PIECES} where relation = %s and name = any(%s)",
                [self.relation.name, self.superseded],
            )

    def _replace(self, segments: pl.DataFrame, rows: pl.DataFrame) -> None:
        table, time = self.relation.stored, self.relation.time
        if not self.relation.unique:
            self._delete(segments)
            self._database.copy(table, rows)
            return
        names = [quoted(name) for name in rows.columns if name not in (ID, time)]
        old, new = (", ".join(f"{side}.{name}" for name in names) for side in ("t", "excluded"))
        with staged(self._database, "incoming", rows):
            self._delete(
                segments, f"not exists (select from incoming i where (i.{ID}, i.{time}) = (t.{ID}, t.{time}))"
            )
            self._database.run(
                f"insert into {table} as t table incoming on conflict ({ID}, {time}) "
                f"do update set ({', '.join(names)}) = ({new}) where ({old}) is distinct from ({new})"
            )

    def _delete(self, segments: pl.DataFrame, condition: str = "true") -> None:
        time = self.relation.time
        within = f"t.{time} between s.first and s.last" if time else "true"
        with staged(self._database, "stale", segments.select(ID, "first", "last")):
            self._database.run(
                f"delete from {self.relation.stored} t using stale s where t.{ID} = s.{ID} and {within} "
                f"and {bounds(segments, time, 'first', 'last')} and {condition}"
            )


class Transfer:
    def __init__(self, database: Database, store: Store) -> None:
        self._database, self._bus, self._ticks = database, store.bus, TickStore(store)
        self._snapshot = store.snapshot()
        self._schema = Schema(database, self._snapshot, self._ticks.snapshot())
        self._sent: Counter[str] = Counter()
        self._changed: dict[str, int] = {}
        self._done = self._total = 0

    def run(self, afresh: bool) -> pl.DataFrame:
        """Sync, and return `table, rows, sent` for each table that changed."""
        if (self._schema.commit or 0) > self._snapshot.manifest.commit:
            self._bus.publish(
                Notice("The database was ahead of this lake, and is being rolled back to match.")
            )
        self._schema.prepare(afresh)
        shown = self._database.run(f"select {ID} from {Relation(tables.INSTRUMENTS).stored} order by 1")
        replicas = self._load_unseen(LAKE, self._snapshot, [each for (each,) in shown])
        with self._database.transaction():
            for relation in LAKE:
                self._update(relation, self._snapshot, replicas.get(relation))
            self._schema.publish()

        self._load_unseen([TICKS], self._ticks.snapshot(), [])
        with self._database.transaction():
            # A running stream may have superseded today's files by now.
            self._update(TICKS, self._ticks.snapshot(), None)
        counts = [(name, rows, self._sent[name]) for name, rows in self._changed.items()]
        return pl.DataFrame(counts, _COUNTS, orient="row")

    def _load_unseen(
        self, relations: Iterable[Relation], snapshot: Snapshot, shown: list[int]
    ) -> dict[Relation, Replica]:
        replicas = {
            each: Replica(self._database, each, snapshot) for each in relations if self._schema.fits(each)
        }
        self._total += sum(piece.rows for replica in replicas.values() for piece in replica.missing)
        for relation, replica in replicas.items():
            for piece in list(replica.missing) if relation.chunk_days else []:
                seen = any(may_hold(part, shown, None, None) for part in piece.parts)
                if not seen and not piece.may_overlap(replica.unmatched):
                    with self._database.transaction():
                        self._send(replica, piece)
        return replicas

    def _update(self, relation: Relation, snapshot: Snapshot, replica: Replica | None) -> None:
        if not self._schema.fits(relation):
            self._schema.reshape(relation)
            if relation is TICKS:
                self._schema.publish()
        replica = replica or Replica(self._database, relation, snapshot)
        for piece in list(replica.missing):
            self._send(replica, piece)
        if replica.unmatched.height:
            self._changed[relation.name] = replica.rows
        replica.drop_superseded()

    def _send(self, replica: Replica, piece: Piece) -> None:
        self._bus.publish(Progress("Syncing", self._done, max(self._total, self._done + piece.rows)))
        if sent := replica.send(piece):
            self._sent[replica.relation.name] += sent
            self._changed[replica.relation.name] = replica.rows
        self._done += piece.rows


def bounds(rows: pl.DataFrame, time: str | None, first: str, last: str) -> str:
    """Return a SQL condition on `t` that covers `rows`. It uses constants, so the planner skips chunks."""
    low, high = rows.select(low=pl.min(ID), high=pl.max(ID)).row(0)
    ids = f"t.{ID} between {low} and {high}"
    if not time:
        return ids
    start, end = rows.select(start=pl.min(first), end=pl.max(last)).row(0)
    return f"{ids} and t.{time} between '{start}' and '{end}'"


@contextmanager
def staged(database: Database, name: str, rows: pl.DataFrame) -> Iterator[None]:
    """Load `rows` into a temporary table for the length of the block."""
    columns = ", ".join(f"{quoted(column)} {sql_type(kind)}" for column, kind in rows.schema.items())
    database.run(f"create temporary table {name} ({columns})")
    database.copy(name, rows)
    database.run(f"analyze {name} ({ID})")
    yield
    database.run(f"drop table {name}")


def _batches(segments: pl.DataFrame) -> list[pl.DataFrame]:
    if segments.is_empty():
        return []
    batch = pl.col("rows").cast(pl.Int64).cum_sum() // BATCH_ROWS
    return segments.with_columns(_batch=batch).partition_by("_batch", include_key=False)
