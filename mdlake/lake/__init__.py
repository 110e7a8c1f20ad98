"""The public API."""

from mdlake.events import Bus
from mdlake.lake.base import Folder, now, root_of
from mdlake.lake.browsing import Browsing
from mdlake.lake.catalog import Catalog
from mdlake.lake.files import Files
from mdlake.lake.fundamentals import Fundamentals
from mdlake.lake.identity import Identity
from mdlake.lake.live import Live
from mdlake.lake.reading import Reading
from mdlake.lake.refresh import Feeding
from mdlake.lake.repair import Repair
from mdlake.lake.research import Research
from mdlake.lake.schedule import Running
from mdlake.lake.status import Health
from mdlake.lake.studies import Studies
from mdlake.lake.sync import Sharing
from mdlake.lake.ticks import Ticks
from mdlake.ledger.report import Report
from mdlake.ledger.runs import Clock
from mdlake.pipeline import create


class Lake(
    Reading,
    Research,
    Feeding,
    Files,
    Catalog,
    Identity,
    Fundamentals,
    Health,
    Repair,
    Studies,
    Live,
    Ticks,
    Running,
    Sharing,
    Browsing,
):
    """A folder of market data. Each call reads the newest commit and the current `lake.toml`.

    `path` defaults to `$MDLAKE_PATH`, then `./lake`. `clock` gives the time with its zone, for replays
    and tests. Progress, notices and alerts go to `events`.
    """

    def __repr__(self) -> str:
        return f"Lake({str(self.path)!r})"

    @classmethod
    def init(
        cls, path: Folder = None, *, empty: bool = False, clock: Clock = now, events: Bus | None = None
    ) -> "Lake":
        """Make a lake with a commented `lake.toml` and, unless `empty`, the starter instruments."""
        create.found(root_of(path), empty=empty)
        return cls(path, clock=clock, events=events)

    @staticmethod
    def demo(path: Folder = "demo-lake", *, clock: Clock = now, events: Bus | None = None) -> list[Report]:
        """Make or refresh a lake of simulated prices, offline."""
        return create.demo(root_of(path), events or Bus(), clock)
