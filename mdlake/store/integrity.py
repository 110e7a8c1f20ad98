"""Whether the files are what the manifest says, and copying them elsewhere."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from mdlake.config import FILE_NAME
from mdlake.events import Bus, Progress
from mdlake.model.errors import StoreError, UsageError
from mdlake.store import tables, tree
from mdlake.store.manifest import (
    DATA,
    HIDDEN,
    MANIFEST,
    TICK_FOLDER,
    Manifest,
    Part,
    TableFiles,
    read_manifest,
    replace_file,
    write_manifest,
)
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import Store, is_lake
from mdlake.store.tables import Table, ticks


def sound_content(path: Path, part: Part) -> bytes | None:
    """A file's bytes, if they are those that were committed."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    return content if len(content) == part.size and zlib.crc32(content) == part.checksum else None


def damaged(root: Path, manifest: Manifest) -> Iterator[tuple[Table, Part]]:
    """Of a lake, or of its tick folder."""
    for table in (*tables.ALL, *ticks.TABLES):
        yield from (
            (table, part)
            for part in manifest.tables.get(table.folder, TableFiles()).parts
            if sound_content(root / DATA / part.file, part) is None
        )


def restore(root: Path, earlier: Snapshot | None, table: Table, part: Part) -> bool:
    """Put a sound copy, from the visible tree or a backup, in a damaged file's place."""
    visible = root / tree.visible_name(table.folder, part)
    copies = [visible, *([earlier.root / DATA / part.file] if earlier else [])]
    if content := next(filter(None, (sound_content(copy, part) for copy in copies)), None):
        replace_file(root / DATA / part.file, content)
        visible.unlink(missing_ok=True)
    return bool(content)


def set_aside(root: Path, part: Part) -> None:
    """What is left of a damaged file may still be worth something to its owner."""
    with suppress(FileNotFoundError):
        content = (root / DATA / part.file).read_bytes()
        (root / HIDDEN / "damaged").mkdir(exist_ok=True)
        replace_file(root / HIDDEN / "damaged" / part.file, content)


def back_up(store: Store, target: Path) -> tuple[int, int]:
    """Make `target` a whole copy of the newest commit. Returns how many files and bytes were new to it.

    It takes no lock on the source: committed files never change, and outlive their commit for a while.
    """
    # Ticks are read first, so that the lake's copy has their instruments and candles.
    of_ticks, of_lake = store.tick_folder().snapshot(), store.snapshot()
    _check_target(store.root, of_lake.manifest, target)
    with Store(target, store.bus).writing():
        with Store(target / TICK_FOLDER, store.bus).writing():
            copied = _copy(of_ticks, target / TICK_FOLDER, store.bus)
            copied += _copy(of_lake, target, store.bus)
            _commit(of_ticks.manifest, target / TICK_FOLDER)
        if (settings := store.root / FILE_NAME).exists():
            replace_file(target / FILE_NAME, settings.read_bytes())
        _commit(of_lake.manifest, target)
    return len(copied), sum(copied)


def _copy(source: Snapshot, target: Path, bus: Bus) -> list[int]:
    """The sizes of the files that `target` lacked. Small ones go first, since they are the first to go."""
    parts = [part for table in source.manifest.tables.values() for part in table.parts]
    (target / DATA).mkdir(parents=True, exist_ok=True)
    copied = []
    for done, part in enumerate(sorted(parts, key=lambda part: part.size)):
        bus.publish(Progress("Copying", done, len(parts)))
        copy = target / DATA / part.file
        if copy.exists() and copy.stat().st_size == part.size:
            continue
        if (content := sound_content(source.root / DATA / part.file, part)) is None:
            raise StoreError(
                f"{part.file} is damaged, so the backup was left as it was. Run `mdlake verify`."
            )
        replace_file(copy, content)
        copied.append(part.size)
    return copied


def _commit(manifest: Manifest, target: Path) -> None:
    write_manifest(target, replace(manifest, is_backup=True))
    tree.relink(target, manifest)
    listed = manifest.files()
    for path in (target / DATA).iterdir():
        if path.name not in listed:
            with suppress(PermissionError):  # open on Windows, and left for the next backup
                path.unlink()


def _check_target(root: Path, manifest: Manifest, target: Path) -> None:
    if target.is_relative_to(root) or root.is_relative_to(target):
        raise UsageError(f"{target} is inside the lake or around it. Choose a folder elsewhere.")
    if not is_lake(target):
        # A first backup that was cut short has only these.
        foreign_ticks = (target / TICK_FOLDER).exists() and not (target / TICK_FOLDER / HIDDEN).exists()
        if (
            target.is_file()
            or foreign_ticks
            or any(path.name not in (HIDDEN, FILE_NAME, TICK_FOLDER) for path in target.glob("[!.]*"))
        ):
            raise UsageError(
                f"{target} is not empty. Choose a new folder, or an earlier backup of this lake."
            )
        return
    there = read_manifest(target, MANIFEST)
    if there.lake_id != manifest.lake_id:
        raise UsageError(f"{target} holds another lake. Choose a new folder.")
    streamed = (target / TICK_FOLDER / MANIFEST).exists() and _has_own_commits(target / TICK_FOLDER)
    if streamed or not there.is_backup or there.commit > manifest.commit:
        raise UsageError(
            f"{target} has changes of its own, which a backup would overwrite. Choose a new folder."
        )


def _has_own_commits(folder: Path) -> bool:
    manifest = read_manifest(folder)
    return not manifest.is_backup and manifest.commit > 1
