"""What every part of `Lake` works with."""

import os
from datetime import UTC, datetime
from pathlib import Path

from mdlake.catalog.instruments import ids_by_symbol
from mdlake.config import Settings, load_settings
from mdlake.events import Bus
from mdlake.ingest.ledger import Clock
from mdlake.jobs import cataloguing
from mdlake.jobs.repair.past import Past
from mdlake.model.arguments import Day, Symbols, as_date, as_list
from mdlake.store import tables
from mdlake.store.memory import remembered
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import Store

Folder = str | os.PathLike[str] | None
_present_ids = remembered(tables.INSTRUMENTS)(ids_by_symbol)


def now() -> datetime:
    return datetime.now(UTC)


def root_of(path: Folder) -> Path:
    return Path(path or os.environ.get("MDLAKE_PATH") or "lake").expanduser().resolve()


def ids_of(snapshot: Snapshot, symbols: Symbols, start: Day = None, end: Day = None) -> list[int] | None:
    """With dates, a reused ticker stands for whoever held it then."""
    if symbols is None:
        return None
    if isinstance(symbols, str) and not start and not end and symbols in (known := _present_ids(snapshot)):
        return [known[symbols]]
    return cataloguing.resolve(snapshot, as_list(symbols), as_date(start), as_date(end))


class Base:
    def __init__(self, path: Folder = None, *, clock: Clock = now, events: Bus | None = None) -> None:
        self.path = root_of(path)
        self.events = events or Bus()
        self._clock: Clock = lambda: clock().astimezone(UTC)
        self._store = Store.open(self.path, self.events)
        self._past = Past()

    @property
    def settings(self) -> Settings:
        settings = load_settings(self.path)
        cataloguing.check_providers(settings)
        return settings

    def _snapshot(self, as_of: int | None = None) -> Snapshot:
        """The newest commit, or the prices as they were known when run `as_of` ended."""
        snapshot = self._store.snapshot()
        return snapshot if as_of is None else self._past.at(snapshot, self.settings, as_of)
