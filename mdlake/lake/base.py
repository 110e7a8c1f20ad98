"""Opening a lake, and the snapshots that the methods of `Lake` read."""

from __future__ import annotations

import os
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mdlake.config import Settings, load_settings
from mdlake.events import Bus, Notice
from mdlake.model.arguments import Day, Symbols, as_date, as_list, as_path
from mdlake.model.errors import StoreError
from mdlake.model.timeframes import Timeframe
from mdlake.store import timeframes
from mdlake.store.store import Store, is_lake
from mdlake.store.tables.catalog import INSTRUMENTS, RETIREMENT

if TYPE_CHECKING:
    import polars as pl

    from mdlake.ledger.runs import Clock
    from mdlake.pipeline import Context
    from mdlake.repair.as_of import AsOfReader
    from mdlake.store.scratch import ScratchSnapshots
    from mdlake.store.snapshot import Snapshot

Folder = str | os.PathLike[str] | None


def now() -> datetime:
    return datetime.now(UTC)


class Base:
    def __init__(self, path: Folder = None, *, clock: Clock = now, events: Bus | None = None) -> None:
        self.path = root_of(path)
        self.events = events or Bus()
        self._clock: Clock = lambda: clock().astimezone(UTC)
        self._store = Store.open(self.path, self.events)
        self._retirements_followed = 0
        self._snapshot()  # finishes a purge or a merge that was interrupted

    @property
    def settings(self) -> Settings:
        from mdlake.catalog import metrics, routing

        settings = load_settings(self.path)
        routing.check_providers(settings)
        return metrics.with_own_names(settings, self._store.snapshot())

    @property
    def _context(self) -> Context:
        from mdlake.pipeline import Context

        return Context(self._store, self.settings, self._clock, write_digest)

    def _snapshot(self, as_of: int | None = None, ids: list[int] | None = None) -> Snapshot:
        """Return the newest commit, or the lake as it was when run `as_of` ended.

        With `ids`, only those instruments' prices are sure to be rolled back.
        """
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
        """Apply committed purges and merges to the tick store."""
        from mdlake.store.ticks import catch_up

        catch_up(self._store)

    def _with_bars(self, snapshot: Snapshot, timeframe: Timeframe, ids: list[int] | None = None) -> Snapshot:
        """Add `timeframe` bars to the snapshot for the instruments that store only finer ones."""
        if not timeframes.must_be_derived(snapshot, timeframe, ids):
            return snapshot
        from mdlake.pipeline.derived_timeframes import preview

        return preview(self._context, snapshot, self._previews, timeframe, ids)

    def _daily(self) -> Snapshot:
        return self._with_bars(self._snapshot(), Timeframe.D1)

    @cached_property
    def _past(self) -> AsOfReader:
        from mdlake.repair.as_of import AsOfReader

        return AsOfReader()

    @cached_property
    def _previews(self) -> ScratchSnapshots:
        from mdlake.store.scratch import ScratchSnapshots

        return ScratchSnapshots()


def write_digest(store: Store, settings: Settings, at: datetime, scanned: bool) -> dict[str, Any]:
    """End a refresh with its digest. The pages' code loads only then."""
    from mdlake.render.html import nightly

    return nightly.write_digest(store, settings, at, scanned)


def root_of(path: Folder) -> Path:
    return as_path(path or os.environ.get("MDLAKE_PATH") or "lake")


def lake_exists(path: Folder) -> bool:
    return is_lake(root_of(path))


def ids_of(snapshot: Snapshot, symbols: Symbols, start: Day = None, end: Day = None) -> list[int] | None:
    """Resolve symbols to ids. With dates, a reused ticker means the instrument that had it then."""
    if symbols is None:
        return None
    from mdlake.catalog import resolver

    return resolver.resolve(snapshot, as_list(symbols), as_date(start), as_date(end))


def ids_in(
    snapshot: Snapshot, symbols: Symbols, universe: str | None, start: Day, end: Day
) -> list[int] | None:
    """Resolve symbols to ids, and keep those that belonged to the universe at some time in the range."""
    ids = ids_of(snapshot, symbols, start, end)
    if universe is None:
        return ids
    from mdlake.research.frames import member_ids

    return member_ids(snapshot, universe, ids, as_date(start), as_date(end))


def shaped(
    rows: pl.LazyFrame, snapshot: Snapshot, timeframe: Timeframe, universe: str | None, wide: str | bool
) -> pl.LazyFrame:
    """Apply the arguments `universe` and `wide` to bars or features."""
    if universe is None and not wide:
        return rows
    from mdlake.research import frames

    if universe is not None:
        rows = frames.while_members(rows, snapshot, timeframe, universe)
    return (
        frames.widen(rows, timeframe, frames.only_feature(rows) if wide is True else wide) if wide else rows
    )


def id_of(snapshot: Snapshot, symbol: str, on: Day = None) -> int:
    [instrument] = ids_of(snapshot, [symbol], on, on) or []
    return instrument


def symbol_of(snapshot: Snapshot, symbol: str, on: Day = None) -> str:
    """Return the lake's own symbol for any name of an instrument."""
    return str(snapshot.read(INSTRUMENTS, [id_of(snapshot, symbol, on)])["symbol"].item())
