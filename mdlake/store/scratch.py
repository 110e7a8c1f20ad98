"""Scratch snapshots: states of the lake that are worked out for a reader and never committed."""

import gc
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from pathlib import Path

from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction

_MOST_UNCOLLECTED = 8
_alive: weakref.WeakSet[Snapshot] = weakref.WeakSet()


class _Scratch(Transaction):
    """A transaction whose folder is deleted once nothing refers to it, not even an uncollected lazy frame."""

    def __init__(self, base: Snapshot) -> None:
        if len(_alive) >= _MOST_UNCOLLECTED:
            gc.collect()  # the research engine's objects refer to each other, and to their snapshot
        _alive.add(self)
        folder = tempfile.mkdtemp(prefix="mdlake-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        super().__init__(base.root, base.manifest, Path(folder))
        self._base = base  # which may have a scratch folder of its own


class ScratchSnapshots:
    """A cache of the last scratch snapshot, since a reader tends to ask for the same one again."""

    def __init__(self) -> None:
        self._last: tuple[object, Snapshot] | None = None
        self._working = threading.Lock()

    def of(self, snapshot: Snapshot, question: object, change: Callable[[Transaction], None]) -> Snapshot:
        """Return `snapshot` after `change`, which must depend on nothing but the `question`."""
        with self._working:
            if self._last is None or self._last[0] != (snapshot.manifest, question):
                tx = _Scratch(snapshot)
                change(tx)
                self._last = (snapshot.manifest, question), tx
            return self._last[1]
