"""Create a lake's folder, open it, and commit to it under the write lock."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path

from filelock import FileLock, Timeout

from mdlake.config import FILE_NAME
from mdlake.events import Bus, Notice
from mdlake.model.errors import StoreError, UsageError
from mdlake.store import lineage, tables, tree
from mdlake.store.files import check, mark_intact
from mdlake.store.manifest import (
    DATA,
    FORMAT,
    HIDDEN,
    MANIFEST,
    SPARE_MANIFEST,
    TICK_FOLDER,
    Manifest,
    read_manifest,
    write_manifest,
)
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables import ticks
from mdlake.store.tick_files import TickTransaction
from mdlake.store.transaction import Transaction

_GRACE_SECONDS = 24 * 3600
_SILENT_WAIT_SECONDS = 1
_SCRUB_DAYS = 30


def is_lake(root: Path) -> bool:
    """Return whether a folder is a lake, even one that lost its manifest, so that nothing overwrites it."""
    signs = (MANIFEST, SPARE_MANIFEST, f"{tables.INSTRUMENTS.folder}/part-0.parquet")
    return any((root / sign).exists() for sign in signs)


def owned_by_a_lake(path: Path) -> bool:
    """Return whether a resolved path is, or lies in, one of the files and folders that some lake keeps."""
    own = {FILE_NAME, HIDDEN, TICK_FOLDER, tree.VIEWS, *(table.name for table in tables.ALL)}
    return any(each.name.lower() in own and is_lake(each.parent) for each in (path, *path.parents))


class Store:
    tables = tables.ALL
    _transaction_type = Transaction

    def __init__(self, root: Path, bus: Bus) -> None:
        self.root = root
        self.bus = bus

    @classmethod
    def open(cls, root: Path, bus: Bus) -> "Store":
        if not is_lake(root):
            state = "is not a lake" if root.exists() else "does not exist"
            raise UsageError(
                f"{root} {state}. Make a lake there with `mdlake init`, or name another with --lake."
            )
        store = cls(root, bus)
        store._repair_tree(read_manifest(root))
        with suppress(StoreError):  # damaged ticks must not make the bars unreadable
            folder = store.tick_folder()
            folder._repair_tree(read_manifest(folder.root))
        return store

    def _repair_tree(self, manifest: Manifest) -> None:
        if not tree.is_current(self.root, manifest):
            # A writer that holds the lock repairs the tree itself, and a read-only lake still opens.
            with suppress(OSError), self._lock().acquire(blocking=False):
                tree.relink(self.root, read_manifest(self.root))

    def tick_folder(self) -> "TickFolder":
        """Open the tick store. Every lake has one, since DuckDB cannot make a view over no file."""
        folder = TickFolder(self.root / TICK_FOLDER, self.bus)
        if not folder.exists():
            with folder.writing():
                if not folder.exists():
                    with folder._first_transaction():
                        pass
        return folder

    @contextmanager
    def creation(self) -> Iterator[Transaction]:
        """Open the first transaction of a new lake."""
        with self.writing():
            if is_lake(self.root):
                raise UsageError(f"{self.root} is already a lake. Add to it with `mdlake add`.")
            with self._first_transaction() as transaction:
                yield transaction
        self.tick_folder()

    @contextmanager
    def _first_transaction(self) -> Iterator[Transaction]:
        (self.root / DATA).mkdir(parents=True, exist_ok=True)
        with self._committing(Manifest(FORMAT, uuid.uuid4().hex)) as transaction:
            for table in self.tables:
                transaction.reset(table, table.empty())
            yield transaction

    def snapshot(self) -> Snapshot:
        return Snapshot(self.root, read_manifest(self.root))

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Hold the write lock, and commit if the block ends without an error."""
        with self.writing(), self._committing(read_manifest(self.root)) as transaction:
            yield transaction

    def sweep(self) -> None:
        """Delete the files that no recent commit has listed."""
        with self.writing():
            listed, now = {part.file: part for part in read_manifest(self.root).parts()}, time.time()
            for path in (self.root / DATA).iterdir():
                if path.name in listed:
                    mark_intact(path, listed[path.name])
                elif (seen := path.stat()).st_mtime < now - self._grace(seen.st_size):
                    with suppress(PermissionError):  # Windows keeps a file that a reader has open
                        path.unlink()

    def scrub(self, day: date) -> None:
        """Check a thirtieth of the files for corruption, so that a month of refreshes checks them all."""
        self._scrub(day)
        try:
            self.tick_folder()._scrub(day)
        except StoreError as error:  # damaged ticks must not make the bars unreadable
            self.bus.publish(Notice(str(error)))

    def _scrub(self, day: date) -> None:
        for part in read_manifest(self.root).parts():
            if part.checksum % _SCRUB_DAYS == day.toordinal() % _SCRUB_DAYS:
                check(self.root / DATA / part.file, part, thorough=True)

    def _grace(self, size: int) -> float:
        """Return how many seconds a file of this size is kept after the last commit that listed it."""
        return _GRACE_SECONDS

    def _lock(self) -> FileLock:
        return FileLock(self.root / HIDDEN / "write.lock")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the write lock."""
        lock = self._lock()
        try:
            try:
                lock.acquire(timeout=_SILENT_WAIT_SECONDS)
            except Timeout:
                self.bus.publish(Notice("Waiting for another process to finish writing to this lake."))
                lock.acquire()
            yield
        finally:
            lock.release()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the write lock, and explain any failure of the disk."""
        try:
            with self.locked():
                yield
        except OSError as error:
            raise StoreError(
                f"Cannot write to the lake at {self.root}: {error.strerror or error}. It is whole, at its "
                "last commit. Free some disk space or check the folder, then run again."
            ) from error

    @contextmanager
    def _committing(self, base: Manifest) -> Iterator[Transaction]:
        transaction, folder = self._transaction_type(self.root, base), self.root / DATA
        manifest = transaction.manifest
        try:
            yield transaction
            if manifest != base:
                # A new table changes no format: an older lake reads it as empty.
                for table in self.tables:
                    if table.folder not in manifest.tables:
                        transaction.reset(table, table.empty())
                lineage.advance(self.root, manifest)
                manifest.is_backup = False
                # The grace period for readers of older commits starts now.
                for name in base.files() - manifest.files():
                    with suppress(FileNotFoundError):
                        os.utime(folder / name)
                write_manifest(self.root, manifest)
        finally:
            # An interrupt can land on either side of the commit, so ask the disk which it was.
            committed = read_manifest(self.root) if (self.root / MANIFEST).exists() else base
            for name in transaction.written - committed.files():
                with suppress(PermissionError):  # still mapped on Windows, and left for `sweep`
                    (folder / name).unlink(missing_ok=True)
            if committed.commit:
                self._show(committed)

    def _show(self, manifest: Manifest) -> None:
        try:
            tree.relink(self.root, manifest)
        except OSError as error:
            self.bus.publish(
                Notice(f"views.sql shows older data until the next mdlake command can relink it: {error}")
            )


class TickFolder(Store):
    """Ticks have their own manifest and lock, so that a stream and a refresh never wait for each other."""

    tables = ticks.TABLES
    _transaction_type = TickTransaction

    def exists(self) -> bool:
        signs = (MANIFEST, SPARE_MANIFEST, ticks.TICKS.folder)
        return any((self.root / sign).exists() for sign in signs)

    def _grace(self, size: int) -> float:
        # A stream supersedes several small files every second.
        return 300 if size < 2**20 else 3600
