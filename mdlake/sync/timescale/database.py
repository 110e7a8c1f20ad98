"""One connection, on which nothing waits for ever and no error shows the password."""

import socket
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from typing import Any

import numpy as np
import polars as pl
import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from mdlake.model.errors import MdlakeError, UsageError

BATCH_ROWS = 250_000  # in one statement, so that a slow server can be told from a dead one

_ENCODED_ROWS = 25_000
_CONNECT_SECONDS, _STATEMENT_SECONDS, _GRACE_SECONDS = 5, 60, 2
_TURN = int.from_bytes(b"mdlake")  # the advisory lock that syncs take turns on
_SETTINGS = {
    "jit": "off",
    "default_transaction_isolation": "read committed",
    "client_min_messages": "error",
    # A client that vanished must not keep its turn.
    "idle_in_transaction_session_timeout": "10min",
    "idle_session_timeout": "10min",
    "timescaledb.max_tuples_decompressed_per_dml_transaction": "0",
}


class ServerError(MdlakeError):
    """The database is behind the lake, which is unharmed."""

    exit_code = 3


class Database:
    def __init__(self, connection: psycopg.Connection[Any], patience: float) -> None:
        self._connection, self._patience = connection, patience

    def run(self, statement: str, values: Sequence[object] | None = None) -> list[tuple[Any, ...]]:
        with self._watched():
            cursor = self._connection.execute(statement.encode(), values, binary=values is not None)
            return cursor.fetchall() if cursor.description else []

    def copy(self, table: str, rows: pl.DataFrame) -> None:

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
        """An error ends the connection, which rolls back without waiting on the server."""
        self.run("begin")
        yield
        self.run("commit")

    def settle_in(self) -> None:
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
            self.run(f"select pg_advisory_lock({_TURN})")
        except (psycopg.errors.QueryCanceled, psycopg.errors.LockNotAvailable):
            raise TimeoutError("another sync is still running") from None

    @contextmanager
    def _watched(self) -> Iterator[None]:
        """A frozen server enforces no timeout of its own, so hang up on it."""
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
            database.settle_in()
            yield database
    except (psycopg.Error, TimeoutError) as error:
        place = ":".join(filter(None, [options.get("host", "the default host"), options.get("port")]))
        cause = _cause(error)
        if password := options.get("password"):
            cause = cause.replace(password, "***")
        raise ServerError(
            f"TimescaleDB at {place} failed: {' '.join(cause.split()).rstrip('.')}. "
            "Run `mdlake sync` once that is mended."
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


# Frames in PostgreSQL's binary COPY format, a column at a time.


HEADER, TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"

_NULL = pa.scalar(b"\xff" * 4, pa.large_binary())
_NOTHING = pa.scalar(b"", pa.large_binary())
_DAYS_TO_2000 = 10_957  # PostgreSQL counts from there, and Arrow from 1970
_EPOCHS = {"date": _DAYS_TO_2000, "timestamptz": _DAYS_TO_2000 * 86_400_000_000}
_LAYOUTS = {
    "boolean": "?",
    "smallint": ">i2",
    "integer": ">i4",
    "bigint": ">i8",
    "double precision": ">f8",
    "date": ">i4",
    "timestamptz": ">i8",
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


def sql_type(kind: pl.DataType) -> str:
    return _TYPES[type(kind)]


def encode(rows: pl.DataFrame) -> memoryview:
    """What goes between the header and the trailer: each row's width, then each value's size and bytes."""
    width = pa.scalar(rows.width.to_bytes(2), pa.large_binary())
    joined = pc.binary_join_element_wise(width, *map(_fields, rows), _NOTHING)
    _, offsets, content = joined.buffers()
    return memoryview(content).cast("B")[: np.frombuffer(offsets, np.int64)[rows.height]]


def _fields(column: pl.Series) -> pa.Array | pa.Scalar:
    if column.null_count() == len(column):
        return _NULL
    kind = sql_type(column.dtype)
    if kind == "text":
        sizes = _packed(column.str.len_bytes().fill_null(0).to_numpy().astype(">i4"))
        text = column.rechunk().to_arrow().cast(pa.large_binary())
        return pc.binary_join_element_wise(sizes, text, _NOTHING).fill_null(_NULL)
    values = column.to_physical().fill_null(strategy="zero").to_numpy()
    fields = np.empty(len(column), [("size", ">i4"), ("value", _LAYOUTS[kind])])
    fields["size"] = fields.itemsize - 4
    fields["value"] = values - _EPOCHS[kind] if kind in _EPOCHS else values
    packed = _packed(fields)
    return pc.if_else(column.is_null().to_numpy(), _NULL, packed) if column.has_nulls() else packed


def _packed(values: np.ndarray) -> pa.Array:
    """Each element's bytes, as they lie in memory."""
    offsets = np.arange(len(values) + 1, dtype=np.int64) * values.itemsize
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(values.view(np.uint8))]
    return pa.Array.from_buffers(pa.large_binary(), len(values), buffers)
