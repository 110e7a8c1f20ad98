"""The public API."""

from mdlake.api.base import Folder, now, root_of
from mdlake.api.browsing import Browsing
from mdlake.api.catalog import Catalog
from mdlake.api.feeding import Feeding
from mdlake.api.files import Files
from mdlake.api.fundamentals import Fundamentals
from mdlake.api.health import Health
from mdlake.api.identity import Identity
from mdlake.api.live import Live
from mdlake.api.reading import Reading
from mdlake.api.repair import Repair
from mdlake.api.research import Research
from mdlake.api.running import Running
from mdlake.api.sharing import Sharing
from mdlake.api.studies import Studies
from mdlake.api.ticks import Ticks
from mdlake.events import Bus
from mdlake.ingest.ledger import Clock
from mdlake.ingest.report import Report
from mdlake.jobs import demo, founding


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
        founding.found(root_of(path), empty=empty)
        return cls(path, clock=clock, events=events)

    @staticmethod
    def demo(path: Folder = "demo-lake", *, clock: Clock = now, events: Bus | None = None) -> list[Report]:
        """Make or refresh a lake of simulated prices, offline."""
        return demo.demo(root_of(path), events or Bus(), clock)
