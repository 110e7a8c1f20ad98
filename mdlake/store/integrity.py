"""Whether the files are what the manifest says, and copying them elsewhere."""

import zlib
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from mdlake.config import FILE_NAME
from mdlake.events import Progress
from mdlake.model.errors import StoreError, UsageError
from mdlake.store import tables, tree
from mdlake.store.manifest import (
    DATA,
    HIDDEN,
    MANIFEST,
    Manifest,
    Part,
    read_manifest,
    replace_file,
    write_manifest,
)
from mdlake.store.store import Store, is_lake
from mdlake.store.tables import Table


def sound_content(path: Path, part: Part) -> bytes | None:
    """A file's bytes, if they are those that were committed."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    return content if len(content) == part.size and zlib.crc32(content) == part.checksum else None


def damaged(root: Path, manifest: Manifest) -> Iterator[tuple[Table, Part]]:
    for table in tables.ALL:
        yield from (
            (table, part)
            for part in manifest.tables[table.folder].parts
            if sound_content(root / DATA / part.file, part) is None
        )


def back_up(store: Store, target: Path) -> tuple[int, int]:
    """Make `target` a whole copy of the newest commit. Returns how many files and bytes were new to it.

    It takes no lock on the source: committed files never change, and outlive their commit by a day.
    """
    manifest = store.snapshot().manifest
    _check_target(store.root, manifest, target)
    parts = [part for table in manifest.tables.values() for part in table.parts]
    copied = []
    with Store(target, store.bus).writing():
        (target / DATA).mkdir(parents=True, exist_ok=True)
        for done, part in enumerate(parts):
            store.bus.publish(Progress("Copying", done, len(parts)))
            copy = target / DATA / part.file
            if copy.exists() and copy.stat().st_size == part.size:
                continue
            if (content := sound_content(store.root / DATA / part.file, part)) is None:
                raise StoreError(
                    f"{part.file} is damaged, so the backup was left as it was. Run `mdlake verify`."
                )
            replace_file(copy, content)
            copied.append(part.size)
        if (settings := store.root / FILE_NAME).exists():
            replace_file(target / FILE_NAME, settings.read_bytes())
        write_manifest(target, replace(manifest, is_backup=True))
        tree.relink(target, manifest)
        for path in (target / DATA).iterdir():
            if path.name not in manifest.files():
                path.unlink()
    return len(copied), sum(copied)


def _check_target(root: Path, manifest: Manifest, target: Path) -> None:
    if target.is_relative_to(root) or root.is_relative_to(target):
        raise UsageError(f"{target} is inside the lake or around it. Choose a folder elsewhere.")
    if not is_lake(target):
        # A first backup that was cut short has only these.
        if target.is_file() or any(path.name not in (HIDDEN, FILE_NAME) for path in target.glob("[!.]*")):
            raise UsageError(
                f"{target} is not empty. Choose a new folder, or an earlier backup of this lake."
            )
        return
    there = read_manifest(target, MANIFEST)
    if there.lake_id != manifest.lake_id:
        raise UsageError(f"{target} holds another lake. Choose a new folder.")
    if not there.is_backup or there.commit > manifest.commit:
        raise UsageError(
            f"{target} has changes of its own, which a backup would overwrite. Choose a new folder."
        )
