"""Backups. Each is a complete copy of one commit, in a folder that opens as a lake."""

import stat
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from mdlake.config import FILE_NAME
from mdlake.events import Bus, Progress
from mdlake.model.errors import StoreError, UsageError
from mdlake.store import integrity, lineage, tree
from mdlake.store.files import check, mark_intact
from mdlake.store.manifest import (
    DATA,
    HIDDEN,
    MANIFEST,
    SPARE_MANIFEST,
    TICK_FOLDER,
    DamagedManifest,
    read_manifest,
    replace_file,
    write_manifest,
)
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import Store, is_lake, owned_by_a_lake

_FOLDERS = [Path(store, folder) for store in (".", TICK_FOLDER) for folder in (".", HIDDEN, DATA)]


def back_up(store: Store, target: Path) -> tuple[int, int]:
    """Make `target` a complete copy of the newest commit. Return how many files and bytes were copied.

    The source is not locked, since committed files never change and are kept for a while after their commit.
    """
    try:
        _check_target(store, target)
        _make_folders(store.root, target)
        with Store(target, store.bus).locked(), Store(target / TICK_FOLDER, store.bus).locked():
            _check_target(store, target)  # another backup may have held the lock
            copied = _update(store, target)
    except OSError as error:
        raise StoreError(
            f"The backup to {target} was not finished: {error.strerror or error}. The lake is unchanged. "
            "Free some disk space there or check the folder, then run it again."
        ) from error
    return len(copied), sum(copied)


def _update(store: Store, target: Path) -> list[int]:
    # Ticks are read first, so that the lake's copy has their instruments and candles.
    copies = [(store.tick_folder().snapshot(), target / TICK_FOLDER), (store.snapshot(), target)]
    copied = [size for source, folder in copies for size in _copy_files(source, folder, store.bus)]
    if (settings := store.root / FILE_NAME).exists():
        replace_file(target / FILE_NAME, settings.read_bytes(), _mode(settings))
    # If this is cut short, a first backup is not yet a lake, and a later one has no ticks newer than its
    # catalog.
    for source, folder in reversed(copies) if is_lake(target) else copies:
        _commit(source, folder)
    return copied


def _copy_files(source: Snapshot, target: Path, bus: Bus) -> list[int]:
    """Copy the files that `target` lacks or has damaged, and return their sizes.

    Small ones go first, since a running writer deletes those soonest.
    """
    parts = [(folder, part) for folder, table in source.manifest.tables.items() for part in table.parts]
    copied = []
    for done, (folder, part) in enumerate(sorted(parts, key=lambda each: each[1].size)):
        bus.publish(Progress("Copying", done, len(parts)))
        original, copy = source.root / DATA / part.file, target / DATA / part.file
        with suppress(StoreError, OSError):
            check(copy, part, thorough=True)
            continue
        if (content := integrity.read_if_intact(original, part)) is None:
            with suppress(StoreError):
                check(original, part, thorough=True)  # marks the file, so that readers stop trusting it
            raise StoreError(
                f"The lake's file {part.file} is damaged, so the backup was not brought up to date. "
                "Run `mdlake verify`."
            )
        replaces_damaged = copy.exists()
        replace_file(copy, content, _mode(original))
        mark_intact(copy, part)
        if replaces_damaged:
            with suppress(PermissionError):  # open on Windows
                (target / tree.visible_name(folder, part)).unlink(missing_ok=True)
        copied.append(part.size)
    return copied


def _commit(source: Snapshot, target: Path) -> None:
    manifest = replace(source.manifest, is_backup=True)
    lineage.copy_ancestors(source, target)
    write_manifest(target, manifest)
    tree.relink(target, manifest)
    if damaged := integrity.damaged_in_tree(target, manifest):  # on a drive with no hard links
        for path, _ in damaged:
            with suppress(PermissionError):  # open on Windows, and left for the next backup
                path.unlink()
        tree.relink(target, manifest)
    listed = manifest.files()
    for path in (target / DATA).iterdir():
        if path.name not in listed:
            with suppress(PermissionError):  # open on Windows, and left for the next backup
                path.unlink()


def _make_folders(root: Path, target: Path) -> None:
    """Make the backup's folders, and close them to everyone who cannot enter the lake's."""
    for name in _FOLDERS:
        folder, allowed = target / name, _mode(root / name) | stat.S_IRWXU
        existed = folder.exists()
        folder.mkdir(allowed, parents=True, exist_ok=True)
        with suppress(OSError):  # some drives have no modes
            folder.chmod(_mode(folder) & allowed if existed else allowed)


def _mode(path: Path) -> int:
    return stat.S_IMODE(path.stat().st_mode)


def _check_target(store: Store, target: Path) -> None:
    """Refuse a folder in which a backup would overwrite anything that the lake never had."""
    root, ticks = store.root, store.tick_folder()
    if target.is_relative_to(root) or root.is_relative_to(target):
        raise UsageError(f"{target} is inside the lake or around it. Choose a folder elsewhere.")
    if owned_by_a_lake(target):
        raise UsageError(f"{target} is among another lake's own files. Choose a folder elsewhere.")
    there, ticks_there = _last_commit(target), _last_commit(target / TICK_FOLDER)
    if there is None:
        # A first backup that was cut short has only these.
        own = (FILE_NAME, TICK_FOLDER) if (target / HIDDEN).exists() else ()
        if target.is_file() or any(path.name not in own for path in target.glob("[!.]*")):
            raise UsageError(
                f"{target} is not empty. Choose a new folder, or an earlier backup of this lake."
            )
    elif there.manifest.lake_id != store.snapshot().manifest.lake_id:
        raise UsageError(f"{target} holds another lake. Choose a new folder.")
    elif integrity.given_up(root) or integrity.given_up(ticks.root):
        raise UsageError(
            f"{target} may be the only copy of rows that a repair gave up. Take them back first, with "
            f"`mdlake verify --repair --from {target}`, or choose a new folder."
        )
    for source, copy in [(store, there), (ticks, ticks_there)]:
        if copy is None or (source is ticks and not any(part.rows for part in copy.manifest.parts())):
            continue
        if not copy.manifest.is_backup:
            raise UsageError(
                f"{target} has changes of its own, which a backup would overwrite. Choose a new folder."
            )
        if not lineage.descends(source.snapshot(), copy):
            raise UsageError(
                f"{target} has changes that this lake never had: it is the backup of another copy of the "
                "lake, or of a later state. A backup would overwrite them. Choose a new folder."
            )


def _last_commit(folder: Path) -> Snapshot | None:
    """Return what an earlier backup holds, or None if there is none."""
    if not is_lake(folder):
        return None
    for name in (MANIFEST, SPARE_MANIFEST):
        with suppress(DamagedManifest):
            return Snapshot(folder, read_manifest(folder, name))
    raise UsageError(
        f"Both manifests in {folder} are unreadable, so it is not known what a backup would overwrite. "
        "Choose a new folder."
    )
