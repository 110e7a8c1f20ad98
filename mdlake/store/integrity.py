"""Find the files that differ from what the manifest says, and restore them or set them aside."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from mdlake.model.errors import StoreError
from mdlake.store import files, tables, tree
from mdlake.store.manifest import (
    DATA,
    HIDDEN,
    Manifest,
    Part,
    read_manifest,
    replace_file,
)
from mdlake.store.tables import Table, ticks

_SET_ASIDE = f"{HIDDEN}/damaged"
_TABLES = {table.folder: table for table in (*tables.ALL, *ticks.TABLES)}

File = tuple[Table, Part]


def read_if_intact(path: Path, part: Part) -> bytes | None:
    """Read a file's bytes, or return None if they are not those that were committed."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    return content if len(content) == part.size and zlib.crc32(content) == part.checksum else None


def damaged(root: Path, manifest: Manifest) -> Iterator[File]:
    """Find the damaged data files of a lake or of its tick folder."""
    return (file for file in _files(manifest) if not _is_intact(root / DATA / file[1].file, file[1]))


def damaged_in_tree(root: Path, manifest: Manifest) -> list[tuple[Path, File]]:
    """Find the visible files that are not links to their data file, and differ from it."""
    found = []
    for table, part in _files(manifest):
        visible = root / tree.visible_name(table.folder, part)
        with suppress(FileNotFoundError):  # opening the lake links it again
            if not visible.samefile(root / DATA / part.file) and not _is_intact(visible, part):
                found.append((visible, (table, part)))
    # A writer may have moved the tree on meanwhile.
    return found if found and read_manifest(root) == manifest and tree.is_current(root, manifest) else []


def restore(root: Path, manifest: Manifest, backup: Path | None) -> tuple[list[str], list[File]]:
    """Replace damaged files with intact copies from the visible tree or a backup. Hold the write lock.

    Return what was done, and the files that have no such copy.
    """
    done, lost = [], []
    for table, part in list(damaged(root, manifest)):
        visible = root / tree.visible_name(table.folder, part)
        copies = [visible, *([backup / DATA / part.file] if backup else [])]
        if content := next(filter(None, (read_if_intact(copy, part) for copy in copies)), None):
            replace_file(root / DATA / part.file, content)
            visible.unlink(missing_ok=True)
            done.append(f"Restored {part.file} from an intact copy.")
        else:
            lost.append((table, part))
    for visible, _ in damaged_in_tree(root, manifest):
        visible.unlink()
        done.append(f"Replaced {visible.relative_to(root).as_posix()}.")
    return done, lost


def set_aside(root: Path, file: File, wanted: bool) -> None:
    """Keep what is left of a file. If its rows are still `wanted`, a later repair can look for them."""
    (table, part), folder = file, root / _SET_ASIDE
    folder.mkdir(exist_ok=True)
    with suppress(FileNotFoundError):
        replace_file(folder / part.file, (root / DATA / part.file).read_bytes())
    if wanted:
        replace_file(folder / f"{part.file}.json", msgspec.json.encode((table.folder, part)))


def given_up(root: Path) -> list[File]:
    """List the files that were set aside with wanted rows, and that no backup has been searched for yet."""
    notes = (path.read_bytes() for path in sorted((root / _SET_ASIDE).glob("*.json")))
    described = (msgspec.json.decode(note, type=tuple[str, Part]) for note in notes)
    return [(_TABLES[folder], part) for folder, part in described]


def stop_wanting(root: Path, lost: Iterable[File]) -> None:
    for _, part in lost:
        (root / _SET_ASIDE / f"{part.file}.json").unlink(missing_ok=True)


def _files(manifest: Manifest) -> Iterator[File]:
    for folder, table in _TABLES.items():
        yield from ((table, part) for part in manifest.files_of(folder).parts)


def _is_intact(path: Path, part: Part) -> bool:
    try:
        files.check(path, part, thorough=True)
    except (StoreError, OSError):
        return False
    return True
