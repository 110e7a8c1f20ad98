"""Support interactive SQL: a cursor over a query's result, the query history, and saved queries."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import polars as pl

from mdlake.model.errors import MdlakeError, UsageError
from mdlake.store import views
from mdlake.store.manifest import HIDDEN
from mdlake.store.snapshot import Snapshot

_BATCH_ROWS = 10_000
_HISTORY_FILE, _HISTORY_LENGTH = f"{HIDDEN}/query-history.json", 200


def view_names() -> list[str]:
    return sorted(views.definitions())


class Cursor:
    """A query's result, fetched only as far as it is read and kept on disk.

    Nothing runs before the first `fetch`. Any thread may `cancel`, or read the rows fetched so far.
    """

    def __init__(self, snapshot: Snapshot, sql: str) -> None:
        import duckdb

        self.fetched, self.complete = 0, False
        self._snapshot, self._connection = snapshot, duckdb.connect()
        self._folder = TemporaryDirectory(prefix="mdlake-", ignore_cleanup_errors=True)
        self._files: list[Path] = []
        self._batches = self._run(sql)
        self._fetching = threading.Lock()
        self._failure: MdlakeError | None = None

    def fetch(self, rows: int | None = None) -> None:
        """Fetch until there are at least this many `rows`, or until the end."""
        with self._fetching:
            while not self.complete and (rows is None or self.fetched < rows):
                with self._failing_for_good():
                    batch = next(self._batches, None)
                    if batch is None:
                        self.complete = True
                    else:
                        path = Path(self._folder.name, f"{len(self._files)}.parquet")
                        batch.write_parquet(path, compression="lz4", statistics=False)
                        self._files.append(path)
                        self.fetched += batch.height

    def rows(self) -> pl.LazyFrame:
        """Scan the rows fetched so far. They can be read until `close`."""
        if not self._files:
            return pl.LazyFrame()
        return pl.scan_parquet(list(self._files), glob=False, hive_partitioning=False)

    def cancel(self) -> None:
        """Make the current `fetch` and every later one raise an error. The fetched rows stay."""
        if not self._failure:
            self._failure = MdlakeError("The query was cancelled.")
            self._connection.interrupt()

    def close(self) -> None:
        self.cancel()
        # An interrupt is lost if it comes between two statements.
        while not self._fetching.acquire(timeout=0.05):
            self._connection.interrupt()
        self._connection.close()
        self._folder.cleanup()
        self._fetching.release()

    @contextmanager
    def _failing_for_good(self) -> Iterator[None]:
        """Remember any failure, so that a result that broke off is never taken for a complete one."""
        if self._failure:
            raise self._failure
        try:
            yield
        except Exception as error:
            self._failure = self._failure or UsageError(str(error))
            raise self._failure from None

    def _run(self, sql: str) -> Iterator[pl.DataFrame]:
        views.create(self._connection, self._snapshot, sql)
        if self._failure:
            raise self._failure
        if (result := views.relation(self._connection, sql)) is None:
            return
        names = (
            result.limit(0).pl().columns if len(set(result.columns)) < len(result.columns) else result.columns
        )
        reader = result.to_arrow_reader(_BATCH_ROWS)
        yield pl.DataFrame(reader.schema.empty_table().rename_columns(names))
        for batch in reader:
            batch.validate(full=True)  # a 39-digit integer would panic Polars, and only when it is read
            yield pl.DataFrame(batch.rename_columns(names))


def recall(root: Path) -> list[str]:
    """List the queries that were run in the terminal UI, newest first."""
    try:
        return msgspec.json.decode((root / _HISTORY_FILE).read_bytes(), type=list[str])
    except (OSError, msgspec.DecodeError):
        return []


def remember(root: Path, query: str) -> None:
    queries = list(dict.fromkeys([query, *recall(root)]))
    with suppress(OSError):  # a read-only lake still answers
        (root / _HISTORY_FILE).write_bytes(msgspec.json.encode(queries[:_HISTORY_LENGTH]))


def saved_queries(root: Path) -> list[Path]:
    package = Path(__file__).resolve().parents[1]
    # A wheel has the examples inside the package, and a clone has them beside it.
    examples = package / "queries" if (package / "queries").exists() else package.parent / "queries"
    folders = dict.fromkeys([root / "queries", Path("queries").resolve(), examples])
    return [file for folder in folders for file in sorted(folder.glob("*.sql"))]
