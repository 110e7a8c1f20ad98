"""Mirror the lake's Hive-partitioned Parquet files to a folder or an S3-compatible store.

The mirror's record lists the files that mdlake wrote there, and no other file is ever replaced or removed.
A name enters the record before its file is written, so an interrupted mirror resumes and leaves no orphan.
"""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
from filelock import FileLock

from mdlake.events import Progress
from mdlake.model.arguments import as_path
from mdlake.model.errors import MdlakeError, StoreError, UsageError
from mdlake.store.integrity import read_if_intact
from mdlake.store.manifest import HIDDEN, Part, replace_file
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import Store
from mdlake.store.ticks import TickStore
from mdlake.store.tree import visible_name

_S3 = "s3://"
_CONNECT_SECONDS, _SILENCE_SECONDS, _ATTEMPTS = 5, 20, 2

RECORD = "_mdlake.json"  # Spark and Trino ignore names that start with an underscore
_RECORD_EVERY_SECONDS = 10


@dataclass(frozen=True)
class Mirrored:
    files: int
    sent: int
    bytes_sent: int
    removed: int


class _Record(msgspec.Struct):
    lake_id: str
    commit: int | None = None  # null while the files are changing
    files: dict[str, str | None] = {}  # the data file that each name holds, if that is certain


def mirror(store: Store, target: str | os.PathLike[str], endpoint: str | None) -> Mirrored:
    """Bring the mirror at `target` up to the lake's newest commit."""
    try:
        place = destination(os.fspath(target), endpoint, store.root)
        with FileLock(store.root / HIDDEN / "mirror.lock"):
            return _update(store, place)
    except OSError as error:
        cause = " ".join(str(error.strerror or error).split()).rstrip(".")
        raise MdlakeError(f"The mirror at {target} failed: {cause}. Run it again to go on.") from None


def _update(store: Store, place: "Folder | Bucket") -> Mirrored:
    snapshot, sizes = store.snapshot(), place.sizes()
    # Ticks go first, since a running stream supersedes their files within minutes.
    wanted = dict([*_files(TickStore(store).snapshot(), store.root), *_files(snapshot, store.root)])
    record = _read_record(place, snapshot) if RECORD in sizes else _Record(snapshot.manifest.lake_id)
    if foreign := sorted(wanted.keys() & sizes.keys() - record.files.keys()):
        raise UsageError(f"{foreign[0]} is there already, and mdlake did not write it. Choose another place.")

    def save() -> None:
        place.write(RECORD, msgspec.json.encode(record))

    stale = [name for name in record.files if name not in wanted and name in sizes]
    changed = {
        name: (source, part)
        for name, (source, part) in wanted.items()
        if (record.files.get(name), sizes.get(name)) != (part.file, part.size)
    }
    if stale or changed:
        record.commit = None
        record.files |= dict.fromkeys(changed)
        save()
    for name in stale:
        place.delete(name)
    saved = time.monotonic()
    for done, (name, (source, part)) in enumerate(changed.items()):
        store.bus.publish(Progress("Mirroring", done, len(changed)))
        if (content := read_if_intact(source.path(part), part)) is None:
            raise StoreError(
                f"The lake's file {part.file} is damaged, and was not sent. Run `mdlake verify`."
            )
        place.write(name, content)
        record.files[name] = part.file
        if time.monotonic() - saved > _RECORD_EVERY_SECONDS:
            saved = time.monotonic()
            save()
    if record.commit != snapshot.manifest.commit:
        record.commit, record.files = snapshot.manifest.commit, {name: record.files[name] for name in wanted}
        save()
    return Mirrored(len(wanted), len(changed), sum(part.size for _, part in changed.values()), len(stale))


def _files(snapshot: Snapshot, lake: Path) -> Iterator[tuple[str, tuple[Snapshot, Part]]]:
    for folder, table in snapshot.manifest.tables.items():
        for part in reversed(table.parts):
            yield (snapshot.root / visible_name(folder, part)).relative_to(lake).as_posix(), (snapshot, part)


def _read_record(place: "Folder | Bucket", snapshot: Snapshot) -> _Record:
    try:
        record = msgspec.json.decode(place.read(RECORD), type=_Record)
    except msgspec.DecodeError:
        raise UsageError(f"The mirror's {RECORD} is damaged. Empty that place, or choose another.") from None
    if record.lake_id != snapshot.manifest.lake_id:
        raise UsageError("That place mirrors another lake, and was left alone. Choose another.")
    return record


def destination(target: str, endpoint: str | None, lake: Path) -> "Folder | Bucket":
    """Check the user's target, and open it as a folder or a bucket."""
    if target.startswith(_S3):
        prefix = target.removeprefix(_S3).rstrip("/")
        endpoint = endpoint or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        if "@" in f"{prefix.partition('/')[0]}{endpoint}" or ":" in prefix or "?" in prefix:
            raise UsageError(
                "Give s3://BUCKET/PREFIX alone. The server goes in --endpoint, and the keys in "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        if {"", ".", ".."} & set(prefix.split("/")):
            raise UsageError(f"{target} should look like s3://BUCKET/PREFIX.")
        return Bucket(prefix, endpoint)
    if endpoint or "://" in target or target in ("", "-"):
        raise UsageError(
            "A mirror goes to a folder or to s3://BUCKET/PREFIX. Use --endpoint only with s3://."
        )
    root = as_path(target)
    if root.is_relative_to(lake) or lake.is_relative_to(root):
        raise UsageError(f"{root} is inside the lake or contains it. Choose a folder elsewhere.")
    if root.is_file():
        raise UsageError(f"{root} is a file. Choose a folder.")
    return Folder(root)


class Folder:
    """A local folder. As in a `Bucket`, a file appears there either complete or not at all."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def sizes(self) -> dict[str, int]:
        paths = (Path(folder, name) for folder, _, names in os.walk(self._root) for name in names)
        return {path.relative_to(self._root).as_posix(): path.lstat().st_size for path in paths}

    def read(self, name: str) -> bytes:
        return (self._root / name).read_bytes()

    def write(self, name: str, content: bytes) -> None:
        (self._root / name).parent.mkdir(parents=True, exist_ok=True)
        replace_file(self._root / name, content)

    def delete(self, name: str) -> None:
        (self._root / name).unlink()


class Bucket:
    """A prefix in an S3-compatible store. Credentials come from AWS's usual variables and files."""

    def __init__(self, prefix: str, endpoint: str | None) -> None:
        from pyarrow import fs

        self._prefix = prefix
        self._everything = fs.FileSelector(prefix, recursive=True, allow_not_found=True)
        self._files = fs.S3FileSystem(
            endpoint_override=endpoint,
            connect_timeout=_CONNECT_SECONDS,
            request_timeout=_SILENCE_SECONDS,
            retry_strategy=fs.AwsStandardS3RetryStrategy(_ATTEMPTS),
            allow_delayed_open=True,
        )

    def sizes(self) -> dict[str, int]:
        found = self._files.get_file_info(self._everything)
        return {each.path.removeprefix(f"{self._prefix}/"): each.size for each in found if each.is_file}

    def read(self, name: str) -> bytes:
        with self._files.open_input_stream(f"{self._prefix}/{name}") as stream:
            return bytes(stream.read())

    def write(self, name: str, content: bytes) -> None:
        with self._files.open_output_stream(f"{self._prefix}/{name}") as stream:
            stream.write(content)

    def delete(self, name: str) -> None:
        self._files.delete_file(f"{self._prefix}/{name}")
