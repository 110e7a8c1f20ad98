"""States of the lake that are worked out for a reader, in a scratch folder, and never committed."""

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
    """Its folder is deleted once nothing refers to it. A lazy frame that is yet to be collected does."""

    def __init__(self, base: Snapshot) -> None:
        if len(_alive) >= _MOST_UNCOLLECTED:
            gc.collect()  # the research engine's objects refer to each other, and to their snapshot
        _alive.add(self)
        folder = tempfile.mkdtemp(prefix="mdlake-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        super().__init__(base.root, base.manifest, Path(folder))
        self._base = base  # which may have a scratch folder of its own


class ScratchSnapshots:
    """Keeps one result, since a reader tends to ask several things of the same state."""

    def __init__(self) -> None:
        self._last: tuple[object, Snapshot] | None = None
        self._working = threading.Lock()

    def of(self, snapshot: Snapshot, question: object, change: Callable[[Transaction], None]) -> Snapshot:
        """`snapshot` after `change`, which must depend on nothing but the `question`."""
        with self._working:
            if self._last is None or self._last[0] != (snapshot.manifest, question):
                tx = _Scratch(snapshot)
                change(tx)
                self._last = (snapshot.manifest, question), tx
            return self._last[1]
