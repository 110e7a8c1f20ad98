"""Record which commits a lake descends from, so that two copies that have diverged can be told apart.

A copy of a lake has the same id and counts its commits on from the same number. So each commit also names
its `writer`: a random name that one process keeps while it makes consecutive commits in one folder.
A commit by a new writer first adds the previous writer and its last commit to the file of ancestors.
"""

import os
import re
import uuid
from pathlib import Path

from mdlake.model.errors import StoreError
from mdlake.store import tables
from mdlake.store.manifest import HIDDEN, UNKNOWN_WRITER, Manifest, replace_file
from mdlake.store.snapshot import Snapshot

_ANCESTORS = f"{HIDDEN}/ancestors"
_own_last_commit: dict[Path, tuple[str, int]] = {}


def advance(root: Path, manifest: Manifest) -> None:
    """Give a manifest the number and the writer of the next commit. The caller holds the write lock."""
    if _own_last_commit.get(root) != (manifest.writer, manifest.commit):
        if manifest.commit:
            add_ancestor(root, manifest)
        manifest.writer = uuid.uuid4().hex[:16]
    manifest.commit += 1
    _own_last_commit[root] = manifest.writer, manifest.commit


def add_ancestor(root: Path, manifest: Manifest) -> None:
    with (root / _ANCESTORS).open("ab") as file:
        file.write(_line(manifest.writer, manifest.commit))
        file.flush()
        os.fsync(file.fileno())


def copy_ancestors(source: Snapshot, target: Path) -> None:
    replace_file(target / _ANCESTORS, b"".join(_line(*each) for each in _ancestors(source).items()))


def descends(later: Snapshot, earlier: Snapshot) -> bool:
    """Return whether `later` is the commit `earlier`, or was made from it by further commits."""
    ours, theirs = later.manifest, earlier.manifest
    known = _ancestors(later) | {ours.writer: ours.commit}
    if ours.lake_id != theirs.lake_id or known.get(theirs.writer, 0) < theirs.commit:
        return False
    if theirs.writer != UNKNOWN_WRITER:
        return True
    # Version 0.2 named no writers, so only the files and the ledger can show that its copies have diverged.
    if ours.commit == theirs.commit:
        return ours.files() == theirs.files()
    try:
        runs = [each.read(tables.RUNS, columns=["run", "started"]) for each in (later, earlier)]
    except StoreError:  # a damaged ledger must not stop the backup or the repair that would replace it
        return True
    both = runs[0].join(runs[1], "run")
    return both["started"].equals(both["started_right"])


def _ancestors(snapshot: Snapshot) -> dict[str, int]:
    """Return each earlier writer's last commit. Lines that were added after this snapshot are left out."""
    path = snapshot.root / _ANCESTORS
    lines = re.findall(rb"\n(\w+) (\d+)", path.read_bytes() if path.exists() else b"")
    return {writer.decode(): int(last) for writer, last in lines if int(last) < snapshot.manifest.commit}


def _line(writer: str, commit: int) -> bytes:
    return f"\n{writer} {commit}".encode()  # the break comes first, in case a crash cut the last line short
