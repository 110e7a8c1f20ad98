"""The methods of `Lake` that say whether the data can be trusted, and that correct it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from datetime import date, datetime
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

import polars as pl

from mdlake.events import Bus, GapFillRequest
from mdlake.lake.base import Base, Folder, ids_of, now, root_of
from mdlake.model.arguments import Day, Symbols, as_date, as_moment, as_path
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.store import Store, is_lake

if TYPE_CHECKING:
    from mdlake.ledger.report import Report
    from mdlake.ledger.runs import Clock
    from mdlake.status import Status

_Method = TypeVar("_Method")


def _defaulting_to_this_lake(method: _Method) -> _Method:
    """Let a class method that is called on a lake default to that lake's path, clock and events."""

    class Method(classmethod):  # type: ignore[type-arg]
        def __get__(self, lake: Base | None, owner: type | None = None) -> Callable[..., Any]:
            call = super().__get__(lake, owner)
            if lake is None:
                return call
            own = {"clock": lake._clock, "events": lake.events}
            return wraps(call)(lambda path=None, **options: call(path or lake.path, **own | options))

    return cast(_Method, Method(cast(Any, method).__func__))


class Quality(Base):
    def status(self) -> Status:
        """Report whether last night's data can be trusted, and what needs attention."""
        from mdlake.status import read_status

        return read_status(self._store, self.settings, self._clock())

    def runs(self) -> pl.DataFrame:
        """List every run, oldest first, with its status and its counts."""
        return self._store.snapshot().read(tables.RUNS)

    def report(self, run: int) -> Report:
        """Return the report of an earlier run."""
        from mdlake.ledger.report import read_report

        return read_report(self._store.snapshot(), run)

    def removals(self) -> pl.DataFrame:
        """Return `run, removed` for each run that removed bars or actions from the lake."""
        from mdlake.ledger.report import read_removals

        return read_removals(self._store.snapshot())

    def gaps(
        self, symbols: Symbols = None, timeframe: str | None = None, state: str | Iterable[str] | None = None
    ) -> pl.DataFrame:
        """List the missing bars. Filled and quarantined gaps appear if `state` names them or is "all"."""
        from mdlake.gaps import review

        snapshot, only = self._store.snapshot(), Timeframe(timeframe) if timeframe else None
        states = review.states_named(state)
        return review.current(snapshot, self.settings, self._clock(), ids_of(snapshot, symbols), only, states)

    def fill_gaps(
        self, symbols: Symbols = None, timeframe: str | None = None, *, again: bool = False
    ) -> Report:
        """Fetch missing bars from the provider, then its fallback. `again` also retries those they lacked."""
        from mdlake.ledger.runs import check_clock
        from mdlake.pipeline import backfill

        ids, only = ids_of(self._store.snapshot(), symbols), Timeframe(timeframe) if timeframe else None
        check_clock(self._store.snapshot(), self._clock())
        return backfill.fill_gaps(self._context, ids, only, again)

    def request_fill(self, request: GapFillRequest) -> int:
        """Make the next refresh or fill fetch the gaps that overlap a window. Return how many there are."""
        from mdlake.gaps import review

        with self._store.transaction() as tx:
            return review.take_request(tx, self.settings, self._clock(), request)

    def quarantine(
        self,
        symbols: Symbols = None,
        *,
        start: Day = None,
        end: Day = None,
        timeframe: str | None = None,
        check: str | None = None,
        run: int | None = None,
        settled: bool = False,
    ) -> pl.DataFrame:
        """List the matching quarantined rows.

        With `settled`, it also lists those that were later replaced, released or discarded.
        """
        from mdlake.repair import release

        snapshot, only = self._store.snapshot(), Timeframe(timeframe) if timeframe else None
        ids = ids_of(snapshot, symbols, start, end)
        return release.entries(snapshot, ids, as_date(start), as_date(end), only, check, run, settled)

    def release(self, rows: pl.DataFrame) -> Report:
        """Store rows from `quarantine()` unchanged."""
        from mdlake.repair.release import release

        return release(self._context, rows)

    def discard(self, rows: pl.DataFrame) -> Report:
        """Discard rows from `quarantine()`. They stay on record, and raise no more alerts."""
        from mdlake.repair.release import discard

        return discard(self._context, rows)

    def fix(
        self,
        symbol: str,
        on: date | datetime | str,
        timeframe: str = "1d",
        *,
        remove: str | None = None,
        confirm: bool = False,
        **values: float,
    ) -> Report:
        """Set a bar's `open`, `high`, `low`, `close` or `volume`, or a `split`, `dividend` or `factor`.

        `remove` deletes the "bar", or an action of the named kind. `confirm` changes no price, and closes
        the doubts about that day. No later fetch or import overwrites a fix.
        """
        from mdlake.repair.fix import fix

        return fix(self._context, symbol, as_moment(on), Timeframe(timeframe), values, remove, confirm)

    def undo(self, run: int) -> Report:
        """Undo a run's changes to bars and actions, as a new run. Rows that changed again since are kept."""
        from mdlake.repair.undo import undo

        return undo(self._context, run)

    def verify(
        self, symbols: Symbols = None, *, deep: bool = False, provider: str | None = None
    ) -> pl.DataFrame:
        """Check the files, factors and features, and return a row for each problem, with its remedy.

        `deep` also compares the daily history of `symbols` with their provider's, or with that of `provider`.
        """
        from mdlake.repair import compare, verify

        snapshot = self._store.snapshot()
        problems = verify.verify(snapshot, self.settings, self.events)
        if (deep or provider) and not problems:
            problems = compare.compare_history(self._context, snapshot, ids_of(snapshot, symbols), provider)
        return verify.as_frame(problems)

    @_defaulting_to_this_lake
    @classmethod
    def repair(
        cls, path: Folder = None, *, backup: Folder = None, clock: Clock = now, events: Bus | None = None
    ) -> list[str]:
        """Repair what `verify` finds, and return what was done.

        `lake.repair()` repairs that lake, and `Lake.repair(path)` also works on one that no longer opens.
        """
        from mdlake.repair import recover

        root = root_of(path)
        earlier = Store.open(root_of(backup), Bus()).root if backup else None
        done = recover.repair_manifest(Store(root, events or Bus()), earlier) if is_lake(root) else []
        return done + recover.repair(cls(root, clock=clock, events=events)._context, earlier)

    def backup(self, folder: str | os.PathLike[str]) -> tuple[int, int]:
        """Make `folder` a complete copy that opens as a lake. Return how many files and bytes were copied."""
        from mdlake.repair.backup import back_up

        self._snapshot()  # applies pending purges and merges to the ticks
        return back_up(self._store, as_path(folder))
