"""`Lake`, the public API. Its methods are grouped by subject in this package's files.

A method reads its arguments and calls the feature that does the work. It imports that feature itself, so
that opening a lake is quick and a command loads only the code that it runs.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from mdlake.events import Bus
from mdlake.lake.base import Folder, now, root_of, write_digest
from mdlake.lake.catalog import Catalog
from mdlake.lake.data import Data
from mdlake.lake.live import Live
from mdlake.lake.quality import Quality
from mdlake.lake.research import Research
from mdlake.lake.studies import Studies

if TYPE_CHECKING:
    from mdlake.ledger.report import Report
    from mdlake.ledger.runs import Clock


class Lake(Data, Research, Studies, Catalog, Quality, Live):
    """A folder of market data. Each call reads the newest commit and the current `lake.toml`.

    `path` defaults to `$MDLAKE_PATH`, and then to `./lake`. `clock` is a function that returns the current
    time with its zone, which replays and tests can replace. Progress, notices and alerts go to `events`.
    """

    def __repr__(self) -> str:
        return f"Lake({str(self.path)!r})"

    @classmethod
    def init(
        cls, path: Folder = None, *, empty: bool = False, clock: Clock = now, events: Bus | None = None
    ) -> Lake:
        """Create a lake with a commented `lake.toml`. It gets a few starter instruments, unless `empty`."""
        from mdlake.pipeline import create

        create.create_lake(root_of(path), empty=empty)
        return cls(path, clock=clock, events=events)

    @staticmethod
    def demo(path: Folder = "demo-lake", *, clock: Clock = now, events: Bus | None = None) -> list[Report]:
        """Create or refresh a lake of simulated prices. It needs no network."""
        from mdlake.pipeline import create

        return create.demo(root_of(path), events or Bus(), clock, write_digest)
