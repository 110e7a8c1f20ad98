"""Define the DuckDB views and run SQL on them. The same definitions serve `views.sql` and snapshots."""

import atexit
import glob
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING

import polars as pl

from mdlake.model.errors import UsageError
from mdlake.model.schemas import INSTANT
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.manifest import TICK_FOLDER, Manifest, read_manifest
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables import Table, ticks
from mdlake.store.tables.table import COUNT, DATE, FLAG, NUMBER, RANK, SERIAL, TEXT

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

_HEADER = "-- Written by mdlake, which overwrites any change. Use it with: duckdb -init views.sql\n"
_TIME_ZONE = "set TimeZone = 'UTC';\n"
_PROMPT_LENGTH = 120
_SQL_TYPES = {
    TEXT: "varchar",
    DATE: "date",
    FLAG: "boolean",
    NUMBER: "double",
    SERIAL: "integer",
    COUNT: "bigint",
    RANK: "tinyint",
    INSTANT: "timestamptz",
}
_LISTS_VIEWS = {"show", "information_schema", "duckdb_views", "duckdb_columns", "sqlite_master"}
_idle_databases: dict[int, list["DuckDBPyConnection"]] = {}


def stock_shell_script(root: Path, manifest: Manifest) -> str:
    """Return the text of `views.sql`, which must not depend on anything that this process has made."""
    if "\\" not in root.as_posix():
        return shell_script(root, manifest)
    problem = "DuckDB cannot search a folder whose path has a backslash. Rename it, or use `mdlake sql`."
    return f"{_HEADER}select error({_literal(problem)});\n"


def shell_script(root: Path, manifest: Manifest) -> str:
    """Return SQL for views over the visible tree, so that a shell left open sees each new commit."""
    return _shell_script(root, frozenset(manifest.tables))


@lru_cache(16)
def _shell_script(root: Path, folders: frozenset[str]) -> str:
    def patterns(table: Table) -> list[str]:
        files = "period=*/part-*.parquet" if table.periods else "part-*.parquet"
        if table in ticks.TABLES:
            return [f"{_pattern(root / TICK_FOLDER)}/{table.folder}/{files}"]
        return [f"{_pattern(root)}/{table.folder}/{files}"] if table.folder in folders else []

    # To SQL, whose comments nest, these three lines are one comment. The shell runs the middle one.
    prompt = f'/* /* */\n.prompt "{_prompt(root)}> " "> "\n-- */\n'
    return "\n".join([_HEADER, prompt, _TIME_ZONE, *(_statement(name, patterns) for name in definitions())])


def _prompt(root: Path) -> str:
    """Name the folder, since a copy's `views.sql` reads the original until mdlake can rewrite it."""
    name = re.sub(r"[^\w/:.,+@~ -]", "?", root.as_posix())
    return name if len(name) <= _PROMPT_LENGTH else f"...{name[-_PROMPT_LENGTH:]}"


def _pattern(path: Path) -> str:
    """Return a glob for exactly this path."""
    for folder in (path, *path.parents) if "\\" in path.as_posix() else ():
        if "\\" in folder.name:
            return glob.escape((_link_to(folder) / path.relative_to(folder)).as_posix())
    return glob.escape(path.as_posix())


@cache
def _link_to(folder: Path) -> Path:
    """Give a folder a second name while this process lasts, since DuckDB cuts a glob at any backslash."""
    home = tempfile.mkdtemp(prefix="mdlake-")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    (link := Path(home, "link")).symlink_to(folder)
    return link


def timeframes_in(sql: str) -> list[Timeframe]:
    named = {definitions()[name][1] for name in _words(sql) & definitions().keys()}
    return [timeframe for timeframe in Timeframe if timeframe in named]


def query(snapshot: Snapshot, sql: str) -> pl.DataFrame:
    """Run the user's SQL on one commit."""
    import duckdb

    try:
        with _connection(sql) as connection:
            create(connection, snapshot, sql)
            result = relation(connection, sql)
            return pl.DataFrame(None if result is None else result.pl())
    except duckdb.Error as error:
        advice = '`mdlake sql "show tables"` lists the views.'
        if isinstance(error, duckdb.BinderException) and re.search(r"\b(features|latest)_", sql.lower()):
            advice += " A feature that is new in lake.toml gets its column at the next refresh or import."
        raise UsageError(f"{error}\n{advice}") from None


@contextmanager
def _connection(sql: str) -> Iterator["DuckDBPyConnection"]:
    """Lend an empty database. Starting one takes longer than a small query, so they are reused.

    Only a lone `select` leaves its database fit for that: other statements may change its settings.
    """
    import duckdb

    idle = _idle_databases.setdefault(os.getpid(), [])  # a database does not survive a fork
    try:
        database = idle.pop()
    except IndexError:
        database = duckdb.connect()
    with ExitStack() as closing:
        closing.enter_context(database)
        if [each.type for each in database.extract_statements(sql)] != [duckdb.StatementType.SELECT]:
            yield database
            return
        with database.cursor() as connection:
            yield connection.begin()
            connection.rollback()  # which drops the views
        closing.pop_all()
        idle.append(database)


def create(connection: "DuckDBPyConnection", snapshot: Snapshot, sql: str) -> None:
    """Create the views that `sql` names, over one commit. Each takes a few milliseconds."""

    @cache
    def tick_snapshot() -> Snapshot:
        return Snapshot(snapshot.root / TICK_FOLDER, read_manifest(snapshot.root / TICK_FOLDER))

    def files(table: Table) -> list[str]:
        home = tick_snapshot() if table in ticks.TABLES else snapshot
        return [_pattern(home.path(part)) for part in home.parts(table)]

    connection.execute(f"{_TIME_ZONE} set enable_progress_bar = false")
    words = _words(sql)
    named = words & definitions().keys()
    for name in named if named and not words & _LISTS_VIEWS else definitions():
        connection.execute(_statement(name, files))


def relation(connection: "DuckDBPyConnection", sql: str) -> "DuckDBPyRelation | None":
    """Run `sql` and return its result, if any. Intervals become text, since Polars' cannot count months."""
    result = connection.sql(sql)
    if result is None or "INTERVAL" not in map(str, result.types):
        return result
    columns = enumerate(zip(result.columns, map(str, result.types), strict=True), 1)
    return result.project(
        ", ".join(
            f"#{at}{'::varchar' * (kind == 'INTERVAL')} as {_identifier(name)}"
            for at, (name, kind) in columns
        )
    )


def _words(sql: str) -> set[str]:
    return set(re.findall(r"\w+", sql.lower()))


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _statement(name: str, files: Callable[[Table], list[str]]) -> str:
    body, timeframe = definitions()[name]
    named = set(body.get_identifiers())
    sources = {
        table.name: _source(table, files(table))
        for table in (*tables.ALL, *ticks.TABLES)
        if table.name in named and table.timeframe in (None, timeframe)
    }
    time = ", ".join(timeframe.time_columns) if timeframe else ""
    return f"create or replace view {name} as\n{body.substitute(sources, time=time, timeframe=timeframe)};\n"


def _source(table: Table, patterns: list[str]) -> str:
    if patterns:
        return f"(from read_parquet([{', '.join(map(_literal, patterns))}], hive_partitioning = false))"
    # The table is newer than the lake's last commit.
    columns = (f"null::{_SQL_TYPES[kind]} as {_identifier(name)}" for name, kind in table.columns.items())
    return f"(select {', '.join(columns)} limit 0)"


@cache
def definitions() -> dict[str, tuple[Template, Timeframe | None]]:
    """Read each view's query from the files in sql/, by name.

    A `-- view: NAME` line opens a view, which exists once for each timeframe if `$timeframe` is in its
    name. In its query, a dollar sign and a table's name stand for that table's files.
    """
    views: dict[str, tuple[Template, Timeframe | None]] = {}
    for file in sorted((Path(__file__).parent / "sql").glob("*.sql")):
        for section in file.read_text(encoding="utf-8").split("-- view: ")[1:]:
            name, body = section.strip().split("\n", 1)
            for timeframe in Timeframe if "$timeframe" in name else [None]:
                views[Template(name).substitute(timeframe=timeframe)] = (Template(body), timeframe)
    return views
