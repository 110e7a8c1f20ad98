"""The lake as it was known after an earlier run."""

import tempfile
import threading
from pathlib import Path

from mdlake.config import Settings
from mdlake.ingest import editing, reverting
from mdlake.model.errors import UsageError
from mdlake.research.stored import update_features
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction


class Past:
    """Takes later runs back in a scratch folder, which lasts for as long as the process may read it."""

    _scratch: tempfile.TemporaryDirectory[str] | None = None

    def __init__(self) -> None:
        self._latest: tuple[tuple[int, int, Settings], Snapshot] | None = None
        self._working = threading.Lock()

    def at(self, snapshot: Snapshot, settings: Settings, run: int) -> Snapshot:
        if snapshot.read(tables.RUNS, [run]).is_empty():
            raise UsageError(f"There is no run {run}. `mdlake runs` lists them.")
        asked = (snapshot.manifest.commit, run, settings)
        with self._working:
            if self._latest is None or self._latest[0] != asked:
                Past._scratch = Past._scratch or tempfile.TemporaryDirectory(
                    prefix="mdlake-", ignore_cleanup_errors=True
                )
                what_if = Transaction(snapshot.root, snapshot.manifest, Path(Past._scratch.name))
                editing.apply(
                    what_if, reverting.back_to_run(snapshot, run), settings.gate, what_if.serial("run")
                )
                update_features(what_if, settings)
                self._latest = asked, what_if
            return self._latest[1]
