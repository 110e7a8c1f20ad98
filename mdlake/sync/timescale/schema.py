"""The database's tables and views, and its record of the pieces that it holds.

Each table and view carries a digest of its definition as its comment. Nothing is dropped with `cascade`,
so a user's own views are never lost.
"""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from string import Template

import psycopg

from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.views import definitions as duckdb_views
from mdlake.sync.timescale.database import Database, quoted
from mdlake.sync.timescale.pieces import ALL, LAKE_ROW, PIECES, STORE, VIEWS, Relation

_PORTABLE = {"bars", "series", "actions", "symbols", "gaps", "scan_hits", "ticks", "metrics"}

_CREATE_SCHEMAS = f"""
    create schema if not exists {STORE};
    create schema if not exists {VIEWS};
    create table if not exists {LAKE_ROW} (lake_id text primary key, commit bigint, synced_at timestamptz);
    create table if not exists {PIECES} (
        relation text, name text, segments bytea not null, primary key (relation, name)
    );
    alter table {PIECES} alter segments set storage external
"""
_COMMENTS = """
    select nspname || '.' || relname, obj_description(pg_class.oid, 'pg_class')
    from pg_class join pg_namespace on pg_namespace.oid = relnamespace where nspname in (%s, %s)
"""


class Schema:
    """The database's schema, compared with what `snapshot` needs. Another lake's database is refused."""

    def __init__(self, database: Database, snapshot: Snapshot, ticks: Snapshot) -> None:
        self._database, self._snapshot = database, snapshot
        self._digests: dict[str, str | None] = dict(database.run(_COMMENTS, [STORE, VIEWS]))
        self._definitions = {
            relation: relation.definition(snapshot if relation.table in tables.ALL else ticks)
            for relation in ALL
        }
        owners = database.run(f"select lake_id, commit from {LAKE_ROW}") if LAKE_ROW in self._digests else []
        self.commit: int | None = owners[0][1] if owners else None
        if owners and owners[0][0] != snapshot.manifest.lake_id:
            raise UsageError(
                "The database at [timescale] url belongs to another lake, and was left alone. "
                f"Name another database, or free this one with `drop schema {VIEWS}, {STORE} cascade`."
            )

    def fits(self, relation: Relation) -> bool:
        """Return whether a table exists with the definition that the lake needs."""
        return self._digests.get(relation.stored) == _digest(self._definitions[relation])

    def prepare(self, afresh: bool) -> None:
        """Create what is missing, and correct the record of pieces for tables that someone has emptied."""
        run = self._database.run
        with self._database.transaction():
            if missing := [relation for relation in ALL if relation.stored not in self._digests]:
                run("create extension if not exists timescaledb")
            if missing or not self._digests.keys() >= {LAKE_ROW, PIECES}:
                run(_CREATE_SCHEMAS)
            run(
                f"insert into {LAKE_ROW} values (%s) on conflict do nothing",
                [self._snapshot.manifest.lake_id],
            )
            for relation in missing:
                self._create(relation)
            probes = (f"(select '{each.name}' from {each.stored} limit 1)" for each in ALL)
            filled = {name for (name,) in run(" union all ".join(probes))}
            recorded = {name for (name,) in run(f"select distinct relation from {PIECES}")}
            if afresh or filled - recorded:
                run(f"truncate {PIECES}, {', '.join(relation.stored for relation in ALL)}")
                run(f"update {LAKE_ROW} set commit = null, synced_at = null")
            elif emptied := recorded - filled:
                run(f"delete from {PIECES} where relation = any(%s)", [list(emptied)])

    def reshape(self, relation: Relation) -> None:
        """Replace a table whose columns have changed with an empty one."""
        for name, query in views(self._snapshot):
            if relation.stored in query.split():
                self._database.run(f"drop view if exists {name}")
                self._digests.pop(name, None)
        self._database.run(f"drop table {relation.stored}")
        self._create(relation)

    def publish(self) -> None:
        """Bring the views up to date, and say which commit they show."""
        for name, query in views(self._snapshot):
            if self._digests.get(name) != _digest(query):
                self._database.run(f"drop view if exists {name}; create view {name} as {query}")
                self._store_digest("view", name, query)
        self._database.run(
            f"update {LAKE_ROW} set commit = %s, synced_at = clock_timestamp()",
            [self._snapshot.manifest.commit],
        )

    def _create(self, relation: Relation) -> None:
        run = self._database.run
        run(self._definitions[relation])
        self._store_digest("table", relation.stored, self._definitions[relation])
        run(f"delete from {PIECES} where relation = %s", [relation.name])
        if not relation.unique:
            run(f"create index on {relation.stored} ({', '.join(filter(None, [ID, relation.time]))})")
        if relation.chunk_days:
            self._cut_into_chunks(relation, relation.chunk_days)

    def _cut_into_chunks(self, relation: Relation, days: int) -> None:
        run, table = self._database.run, relation.stored
        [(home,)] = run(
            "select extnamespace::regnamespace::text from pg_extension where extname = 'timescaledb'"
        )
        chunks = f"{home}.by_range('{relation.time}', interval '{days} days')"
        run(f"select {home}.create_hypertable('{table}', {chunks}, create_default_indexes => false)")
        run("savepoint compression")
        try:
            run(
                f"alter table {table} set (timescaledb.compress, timescaledb.compress_segmentby = '{ID}', "
                f"timescaledb.compress_orderby = '{relation.time}')"
            )
            # Compress only days that refreshes no longer revise, and wait until the first sync is over.
            run(
                f"select {home}.add_compression_policy('{table}', interval '{min(7 * days, 60)} days', "
                "initial_start => now() + interval '1 day')"
            )
        except psycopg.errors.FeatureNotSupported:  # TimescaleDB's Apache-licensed build has no compression
            run("rollback to savepoint compression")
        run("release savepoint compression")

    def _store_digest(self, kind: str, name: str, definition: str) -> None:
        self._digests[name] = _digest(definition)
        self._database.run(f"comment on {kind} {name} is '{_digest(definition)}'")


def views(snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    """Yield each view's name and query. Where PostgreSQL cannot run DuckDB's query, sql/ has another."""
    files = Path(__file__).with_name("sql").glob("*.sql")
    respelled = {file.stem: Template(file.read_text(encoding="utf-8")) for file in files}
    for name, (query, timeframe) in duckdb_views().items():
        kind = name.removesuffix(f"_{timeframe}")
        if kind not in _PORTABLE | respelled.keys():
            continue
        words = {each.table.name: each.stored for each in ALL if each.table.timeframe in (None, timeframe)}
        if timeframe:
            words |= {"timeframe": timeframe, "time": ", ".join(timeframe.time_columns)}
        if timeframe and kind == "latest":
            table = tables.latest(timeframe)
            features = (each for each in Relation(table).columns(snapshot) if each not in table.columns)
            words["features"] = "".join(f"stored.{quoted(each)}, " for each in features)
        yield f"{VIEWS}.{name}", respelled.get(kind, query).substitute(words)
    yield f"{VIEWS}.synced", f"select lake_id, commit, synced_at from {LAKE_ROW}"


def _digest(definition: str) -> str:
    return f"Kept by mdlake: {hashlib.sha256(definition.encode()).hexdigest()[:16]}"
