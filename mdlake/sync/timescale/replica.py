"""One table in the database, and the statements that bring it to a commit of the lake."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from mdlake.model.schemas import ID
from mdlake.store.snapshot import Snapshot
from mdlake.sync.timescale.binary import sql_type
from mdlake.sync.timescale.database import BATCH_ROWS, Database, quoted
from mdlake.sync.timescale.pieces import SEGMENT, Fingerprints, Piece, pieces_of, unpacked
from mdlake.sync.timescale.relations import PIECES, Relation


class Replica:
    def __init__(self, database: Database, relation: Relation, snapshot: Snapshot) -> None:
        self._database, self.relation = database, relation
        wanted = {piece.name: piece for piece in pieces_of(relation, snapshot)}
        held = dict(
            database.run(
                f"select name, case when name <> all(%s) then segments end from {PIECES} where relation = %s",
                [list(wanted), relation.name],
            )
        )
        self.rows = sum(piece.rows for piece in wanted.values())
        self.lacking = [piece for name, piece in wanted.items() if name not in held]
        self.superseded = [name for name in held if name not in wanted]
        # The rows of superseded pieces that no new piece has accounted for yet.
        self.unsettled = unpacked([held[name] for name in self.superseded])

    def send(self, piece: Piece) -> int:
        """Returns how many of its rows the database lacked."""
        prints = Fingerprints(piece)
        fresh, revised = prints.rows, prints.rows.clear()
        if piece.may_meet(self.unsettled):
            fresh, revised, met = prints.against(self.unsettled)
            self.unsettled = self.unsettled.join(met, SEGMENT, "anti", maintain_order="left")
            for segments in _batches(met.join(revised, SEGMENT, "semi", maintain_order="left")):
                self._replace(segments, revised.join(segments, SEGMENT, "semi").drop(SEGMENT))
        self._database.copy(self.relation.stored, fresh)
        self._database.run(
            f"insert into {PIECES} values (%s, %s, %s)", [self.relation.name, piece.name, prints.packed()]
        )
        self.lacking.remove(piece)
        return fresh.height + revised.height

    def drop_superseded(self) -> None:
        for segments in _batches(self.unsettled):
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


def bounds(rows: pl.DataFrame, time: str | None, first: str, last: str) -> str:
    """A condition on `t` that covers `rows`. Only constants let the planner skip chunks."""
    low, high = rows.select(low=pl.min(ID), high=pl.max(ID)).row(0)
    ids = f"t.{ID} between {low} and {high}"
    if not time:
        return ids
    start, end = rows.select(start=pl.min(first), end=pl.max(last)).row(0)
    return f"{ids} and t.{time} between '{start}' and '{end}'"


@contextmanager
def staged(database: Database, name: str, rows: pl.DataFrame) -> Iterator[None]:
    """`rows` as a temporary table."""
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
