"""What every part of `Lake` works with."""

import os
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from mdlake.catalog import resolver, routing
from mdlake.catalog.tickers import Tickers
from mdlake.config import Settings, load_settings
from mdlake.events import Bus, Notice
from mdlake.ledger.runs import Clock
from mdlake.model.arguments import Day, Symbols, as_date, as_list, as_path
from mdlake.model.errors import StoreError
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.memo import memoized
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import Store
from mdlake.store.tables.catalog import RETIREMENT

if TYPE_CHECKING:
    from mdlake.pipeline.derived_timeframes import Unstored
    from mdlake.repair.as_of import AsOfReader

Folder = str | os.PathLike[str] | None


def now() -> datetime:
    return datetime.now(UTC)


def root_of(path: Folder) -> Path:
    return as_path(path or os.environ.get("MDLAKE_PATH") or "lake")


def ids_of(snapshot: Snapshot, symbols: Symbols, start: Day = None, end: Day = None) -> list[int] | None:
    """With dates, a reused ticker stands for whoever held it then."""
    if symbols is None:
        return None
    return resolver.resolve(snapshot, as_list(symbols), as_date(start), as_date(end))


def has_finer(snapshot: Snapshot, timeframe: Timeframe) -> bool:
    return any(each.length < timeframe.length and snapshot.has(tables.bars(each)) for each in Timeframe)


@memoized(tables.SERIES)
def _only_finer(snapshot: Snapshot) -> dict[Timeframe, set[int]]:
    """List, for each timeframe, the instruments that have no such bars but do have finer ones."""
    series = snapshot.read(tables.SERIES, columns=[ID, "timeframe", "bars"]).filter(pl.col("bars") > 0)
    found: dict[Timeframe, set[int]] = {}
    finer: set[int] = set()
    for timeframe in Timeframe:
        stored = set(series.filter(timeframe=timeframe.value)[ID])
        found[timeframe], finer = finer - stored, finer | stored
    return found


class Base:
    def __init__(self, path: Folder = None, *, clock: Clock = now, events: Bus | None = None) -> None:
        self.path = root_of(path)
        self.events = events or Bus()
        self._clock: Clock = lambda: clock().astimezone(UTC)
        self._store = Store.open(self.path, self.events)
        self._retirements_followed = 0
        self._snapshot()  # finishes a purge or a merge that was cut short

    @property
    def settings(self) -> Settings:
        settings = load_settings(self.path)
        routing.check_providers(settings)
        return settings

    def _snapshot(self, as_of: int | None = None, ids: list[int] | None = None) -> Snapshot:
        """The newest commit, or the prices, of `ids` at least, as they were known when run `as_of` ended."""
        snapshot = self._store.snapshot()
        retirements = snapshot.manifest.serials.get(RETIREMENT, 0)
        if retirements != self._retirements_followed and not snapshot.manifest.is_backup:
            try:
                if self._store.tick_folder().snapshot().manifest.serials.get(RETIREMENT, 0) < retirements:
                    self._update_ticks()
                self._retirements_followed = retirements
            except StoreError as error:  # a full disk or damaged ticks must not keep anyone from the bars
                self.events.publish(Notice(str(error)))
        return snapshot if as_of is None else self._past.at(snapshot, self.settings, as_of, ids)

    def _update_ticks(self) -> None:
        """Carry committed purges and merges over to the tick store."""
        from mdlake.store.ticks import TickStore

        try:
            TickStore(self._store).follow_catalog()
        except StoreError as error:
            cause = getattr(error.__cause__, "strerror", None) or str(error).rstrip(".")
            raise StoreError(
                f"A purge or merge is committed, but its ticks could not be deleted or moved yet: {cause}. "
                "Until then they are kept, but not shown. Every mdlake command tries again."
            ) from error

    def _holders(self, symbols: Symbols) -> list[int] | None:
        """Every instrument that these symbols may have stood for."""
        snapshot = self._store.snapshot()
        if (ids := ids_of(snapshot, symbols)) is None:
            return None
        # Where tickers have changed hands, it takes the whole past to say who held one.
        return None if Tickers(snapshot).dated.keys() & ids else ids

    def _having(self, snapshot: Snapshot, timeframe: Timeframe, ids: list[int] | None = None) -> Snapshot:
        """With `timeframe` built for the instruments that have only finer bars."""
        if not has_finer(snapshot, timeframe):
            return snapshot
        lacking = _only_finer(snapshot)[timeframe]
        if not (lacking if ids is None else lacking.intersection(ids)):
            return snapshot
        return self._unstored.with_built(snapshot, self.settings, timeframe, ids)

    # These load the merge and the research engine, which most commands do without.
    @cached_property
    def _past(self) -> "AsOfReader":
        from mdlake.repair.as_of import AsOfReader

        return AsOfReader()

    @cached_property
    def _unstored(self) -> "Unstored":
        from mdlake.pipeline.derived_timeframes import Unstored

        return Unstored(self._store, self._clock)
