"""The manifest lists the files of every table. Replacing it is the commit."""

import os
import stat
import sys
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import msgspec

from mdlake.model.errors import StoreError
from mdlake.store.tables.table import Cuts

FORMAT = 1
UNKNOWN_WRITER = "unknown"

# Relative to the lake.
TICK_FOLDER = "ticks"  # a store of its own, laid out like the lake
HIDDEN = ".store"
DATA = f"{HIDDEN}/data"
MANIFEST = f"{HIDDEN}/manifest.json"
SPARE_MANIFEST = f"{HIDDEN}/manifest.spare.json"

_SEAL = b',"crc":'  # the last key: a checksum of all the bytes before it
_PAUSES = [0.001 * 2**attempt for attempt in range(10)]  # a second in all
_Result = TypeVar("_Result")


class Part(msgspec.Struct, frozen=True, omit_defaults=True):
    """One immutable Parquet file, with the range of its leading key and of its dates."""

    file: str
    number: int  # names it in the visible tree
    rows: int
    size: int
    checksum: int  # CRC-32
    low: int = 0
    high: int = 0
    period: str | None = None
    first: date | None = None
    last: date | None = None
    since: int = 0  # a tick file's range of times, in microseconds from 1970
    until: int = 0
    written: int = 0  # the file's modification time then, in nanoseconds


class TableFiles(msgspec.Struct, frozen=True, omit_defaults=True):
    parts: tuple[Part, ...] = ()  # by period, then by leading key
    cuts: Cuts | None = None
    note: str | None = None  # about the whole table, such as which features it holds


_NO_FILES = TableFiles()


class Manifest(msgspec.Struct):
    format: int
    lake_id: str
    commit: int = 0
    writer: str = UNKNOWN_WRITER  # tells this commit from another copy's of the same number; see lineage.py
    is_backup: bool = False  # until something is committed to it
    serials: dict[str, int] = {}
    tables: dict[str, TableFiles] = {}

    def files_of(self, folder: str) -> TableFiles:
        """Return a table's files. A lake has none for a table that is newer than its last commit."""
        return self.tables.get(folder, _NO_FILES)

    def parts(self) -> list[Part]:
        return [part for table in self.tables.values() for part in table.parts]

    def files(self) -> set[str]:
        return {part.file for part in self.parts()}


class DamagedManifest(StoreError):
    pass


class _Version(msgspec.Struct):
    format: int


def read_manifest(root: Path, name: str = MANIFEST) -> Manifest:
    try:
        return _decoded(root, with_retries((root / name).read_bytes))
    except (OSError, msgspec.DecodeError) as error:
        raise DamagedManifest(
            f"Cannot read the lake's manifest {root / name}: {error}. Run `mdlake verify --repair`."
        ) from error


@lru_cache(4)
def _decoded(root: Path, text: bytes) -> Manifest:
    """Decode a manifest. Readers share the result, and a transaction changes its own copy."""
    version = msgspec.json.decode(text, type=_Version).format
    if version > FORMAT:
        raise StoreError(
            f"The lake at {root} has format {version}, from a newer mdlake; this one reads format "
            f"{FORMAT}. Upgrade mdlake to open it. Nothing was changed."
        )
    body, sealed, seal = text.rpartition(_SEAL)
    if sealed and seal != b"%d}" % zlib.crc32(body):  # the earliest lakes have none
        raise msgspec.DecodeError("it differs from its checksum")
    return msgspec.json.decode(text, type=Manifest)


def write_manifest(root: Path, manifest: Manifest) -> None:
    _sync_folder(root / DATA)
    body = msgspec.json.encode(manifest).removesuffix(b"}")
    content = b"%s%s%d}" % (body, _SEAL, zlib.crc32(body))
    replace_file(root / MANIFEST, content)
    _sync_folder(root / HIDDEN)
    # The commit stands even if the disk has no room left for the spare.
    with suppress(OSError):
        replace_file(root / SPARE_MANIFEST, content)


def replace_file(path: Path, content: bytes, mode: int | None = None) -> None:
    """Replace a file atomically. The caller must hold the write lock."""
    draft = path.with_name(f".{path.name}.draft")
    draft.unlink(missing_ok=True)
    write_file(draft, content, mode)
    with_retries(lambda: draft.replace(path))


def with_retries(access: Callable[[], _Result]) -> _Result:
    """Retry for a second, since Windows cannot replace a file that is open, or open one being replaced."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            return access()
        time.sleep(pause)
    return access()


def write_file(path: Path, content: bytes | memoryview, mode: int | None = None) -> None:
    with path.open("wb") as file:
        if mode is not None:
            with suppress(OSError):  # some drives have no modes
                # Windows cannot replace a read-only file.
                path.chmod(mode if os.name == "posix" else mode | stat.S_IWRITE)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
            if sys.platform == "darwin":  # its fsync leaves the data in the drive's cache
                import fcntl

                with suppress(OSError):  # network drives may lack this
                    fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        finally:
            os.close(descriptor)
