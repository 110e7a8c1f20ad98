"""The connection to the database. Every call has a time limit, and no error shows the password."""

import socket
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from typing import Any

import polars as pl
import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from mdlake.model.errors import MdlakeError, UsageError

BATCH_ROWS = 250_000  # in one statement, so that a slow server can be told from a dead one

_ENCODED_ROWS = 25_000
_CONNECT_SECONDS, _STATEMENT_SECONDS, _GRACE_SECONDS = 5, 60, 2
_SYNC_LOCK = int.from_bytes(b"mdlake")  # the advisory lock that lets one sync run at a time
_SETTINGS = {
    "jit": "off",
    "default_transaction_isolation": "read committed",
    "client_min_messages": "error",
    # A client that vanished must not keep the sync lock.
    "idle_in_transaction_session_timeout": "10min",
    "idle_session_timeout": "10min",
    "timescaledb.max_tuples_decompressed_per_dml_transaction": "0",
}
_TYPES: dict[type[pl.DataType], str] = {
    pl.Boolean: "boolean",
    pl.Int8: "smallint",
    pl.Int16: "smallint",
    pl.Int32: "integer",
    pl.Int64: "bigint",
    pl.Float64: "double precision",
    pl.Date: "date",
    pl.Datetime: "timestamptz",
    pl.String: "text",
}


class ServerError(MdlakeError):
    """The sync failed, so the database is behind the lake. The lake itself is unharmed."""

    exit_code = 3


class Database:
    def __init__(self, connection: psycopg.Connection[Any], patience: float) -> None:
        self._connection, self._patience = connection, patience

    def run(self, statement: str, values: Sequence[object] | None = None) -> list[tuple[Any, ...]]:
        with self._watched():
            cursor = self._connection.execute(statement.encode(), values, binary=values is not None)
            return cursor.fetchall() if cursor.description else []

    def copy(self, table: str, rows: pl.DataFrame) -> None:
        from mdlake.sync.timescale.binary_copy import HEADER, TRAILER, encode  # slow to import

        statement = f"copy {table} from stdin (format binary)".encode()
        with ThreadPoolExecutor(1) as encoder:  # works ahead while the server takes the last block
            for batch in rows.iter_slices(BATCH_ROWS):
                blocks = encoder.map(encode, batch.iter_slices(_ENCODED_ROWS))
                with self._watched(), self._connection.cursor().copy(statement) as copy:
                    copy.write(HEADER)
                    for block in blocks:
                        copy.write(block)
                    copy.write(TRAILER)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Run a transaction. An error closes the connection, which rolls back without waiting."""
        self.run("begin")
        yield
        self.run("commit")

    def set_up(self) -> None:
        """Set the session up, and wait until no other sync is running."""
        self.run(
            "select set_config(name, value, false) "
            "from unnest(%s::text[], %s::text[]) as wanted (name, value) join pg_settings using (name)",
            [list(_SETTINGS), list(_SETTINGS.values())],
        )
        [(limit,)] = self.run("select setting::integer from pg_settings where name = 'statement_timeout'")
        limit = limit or _STATEMENT_SECONDS * 1000
        self._patience = limit / 1000 + _GRACE_SECONDS
        self.run(f"set statement_timeout = {limit}")
        try:
            self.run(f"select pg_advisory_lock({_SYNC_LOCK})")
        except (psycopg.errors.QueryCanceled, psycopg.errors.LockNotAvailable):
            raise TimeoutError("another sync is still running") from None

    @contextmanager
    def _watched(self) -> Iterator[None]:
        """Close the socket if a call takes too long, since a frozen server enforces no timeout itself."""
        late = threading.Event()
        with socket.fromfd(self._connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as line:

            def hang_up() -> None:
                late.set()
                with suppress(OSError):
                    line.shutdown(socket.SHUT_RDWR)

            watchdog = threading.Timer(self._patience, hang_up)
            watchdog.start()
            try:
                yield
            except psycopg.Error:
                if late.is_set():
                    raise TimeoutError(f"no answer in {self._patience:g} s") from None
                raise
            finally:
                watchdog.cancel()


@contextmanager
def connected(url: str) -> Iterator[Database]:
    options = {"connect_timeout": str(_CONNECT_SECONDS), "application_name": "mdlake"} | _parsed(url)
    try:
        address = make_conninfo(**options | {"client_encoding": "utf8"})
        with closing(psycopg.connect(address, autocommit=True, prepare_threshold=None)) as connection:
            database = Database(connection, _CONNECT_SECONDS)
            database.set_up()
            yield database
    except (psycopg.Error, TimeoutError) as error:
        place = ":".join(filter(None, [options.get("host", "the default host"), options.get("port")]))
        cause = _cause(error)
        if password := options.get("password"):
            cause = cause.replace(password, "***")
        raise ServerError(
            f"TimescaleDB at {place} failed: {' '.join(cause.split()).rstrip('.')}. "
            "Run `mdlake sync` once that is fixed."
        ) from None


def _cause(error: Exception) -> str:
    if isinstance(error, psycopg.Error) and error.diag.message_primary:
        return "; ".join(filter(None, [error.diag.message_primary, error.diag.message_detail]))
    return str(error).partition("\n")[0].rpartition("failed: ")[2]


def _parsed(url: str) -> dict[str, str]:
    # The parser's own message quotes the URL, and a stray @ or / makes a host or a name of a password.
    with suppress(psycopg.Error, UnicodeError):
        options = {name: str(value) for name, value in conninfo_to_dict(url).items()}
        if not any("@" in options.get(name, "") for name in ("host", "port", "dbname")):
            return options
    raise UsageError(
        "[timescale] url should look like postgresql://USER:PASSWORD@HOST:PORT/DATABASE. "
        "Percent-encode @ / % and spaces in the password, or leave it out and set PGPASSWORD."
    )


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def sql_type(kind: pl.DataType) -> str:
    return _TYPES[type(kind)]
