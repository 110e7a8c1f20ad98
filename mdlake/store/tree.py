"""Keep the visible Hive folders and `views.sql`, which show other programs the newest commit."""

import os
import shutil
from pathlib import Path

import msgspec

from mdlake.store.manifest import DATA, HIDDEN, Manifest, Part, replace_file, with_retries
from mdlake.store.tables.table import RECENT
from mdlake.store.tables.ticks import TICKS
from mdlake.store.views import stock_shell_script

VIEWS = "views.sql"
_RECORD = f"{HIDDEN}/tree.json"


class _Record(msgspec.Struct):
    """The data file that each visible name stood for when the tree was last complete."""

    links: dict[str, str] = {}


def is_linked(root: Path, manifest: Manifest) -> bool:
    return _linked(root, manifest) == _links(manifest)


def is_current(root: Path, manifest: Manifest) -> bool:
    return is_linked(root, manifest) and not _stale_script(root, manifest)


def relink(root: Path, manifest: Manifest) -> None:
    """Bring the tree to `manifest`. The caller holds the write lock."""
    wanted, linked = _links(manifest), _linked(root, manifest)
    # Rows only ever move out of a recent period or into a new file, so in this order none shows twice.
    changed = sorted(
        (name for name in wanted if linked.get(name) != wanted[name]),
        key=lambda name: (name not in linked, f"period={RECENT}" not in name),
    )
    for name in linked.keys() - wanted.keys():
        with_retries((root / name).unlink)
    for name in changed:
        _link(root / DATA / wanted[name], root / name, draft=root / HIDDEN / "link.draft")
    if linked != wanted:
        replace_file(root / _RECORD, msgspec.json.encode(_Record(wanted)))
    if script := _stale_script(root, manifest):
        replace_file(root / VIEWS, script)


def _stale_script(root: Path, manifest: Manifest) -> bytes | None:
    """Return the right text of `views.sql`, or None if it has it. A tick store has no script of its own."""
    if TICKS.folder in manifest.tables:
        return None
    script = stock_shell_script(root, manifest).encode()
    return None if _read(root / VIEWS) == script else script


def visible_name(folder: str, part: Part) -> str:
    period = f"period={part.period}/" if part.period else ""
    return f"{folder}/{period}part-{part.number}.parquet"


def _links(manifest: Manifest) -> dict[str, str]:
    return {
        visible_name(folder, part): part.file
        for folder, table in manifest.tables.items()
        for part in table.parts
    }


def _linked(root: Path, manifest: Manifest) -> dict[str, str | None]:
    """Map each visible file that exists to the data file that it is known to be."""
    try:
        known = msgspec.json.decode(_read(root / _RECORD), type=_Record).links
    except msgspec.DecodeError:
        known = {}
    names = (
        f"{table}{folder.removeprefix(top).replace(os.sep, '/')}/{file}"
        for table in manifest.tables
        for top in [f"{root}/{table}"]  # `Path` would take longer than the disk does
        for folder, _, files in os.walk(top)
        for file in files
        if file.startswith("part-") and file.endswith(".parquet")
    )
    return {name: known.get(name) for name in names}


def _link(source: Path, target: Path, draft: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft.unlink(missing_ok=True)
    try:
        draft.hardlink_to(source)
    except OSError:  # exFAT and some network drives have no hard links
        shutil.copyfile(source, draft)
    with_retries(lambda: draft.replace(target))


def _read(path: Path) -> bytes:
    try:
        return with_retries(path.read_bytes)
    except FileNotFoundError:
        return b""
