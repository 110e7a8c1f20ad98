"""Correcting the lake, and checking and copying it."""

import os
from collections.abc import Callable
from datetime import date, datetime
from functools import wraps
from typing import Any, TypeVar, cast

import polars as pl

from mdlake.catalog import resolver
from mdlake.events import Bus
from mdlake.ingest import quarantine
from mdlake.ingest.edit import Edit
from mdlake.lake.base import Base, Folder, ids_of, now, root_of
from mdlake.ledger.report import Report
from mdlake.ledger.runs import Clock, Run
from mdlake.model.arguments import Day, Symbols, as_date, as_moment, as_path, as_stored_date
from mdlake.model.enums import ActionKind
from mdlake.model.errors import UsageError
from mdlake.model.schemas import OHLCV
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import run as repairing
from mdlake.repair import fix as fixing
from mdlake.repair import recover
from mdlake.repair import release as releasing
from mdlake.repair import undo as undoing
from mdlake.repair import verify as verifying
from mdlake.repair.backup import back_up
from mdlake.repair.verify import audit
from mdlake.store.store import Store, is_lake
from mdlake.store.transaction import Transaction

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


class Repair(Base):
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
        """The held rows that match; with `settled`, also those replaced, released or discarded since."""
        snapshot, only = self._store.snapshot(), Timeframe(timeframe) if timeframe else None
        rows = releasing.entries(
            snapshot, ids_of(snapshot, symbols, start, end), as_date(start), as_date(end), only, check, run
        )
        return rows if settled else rows.filter(state=quarantine.IN_QUARANTINE)

    def release(self, rows: pl.DataFrame) -> Report:
        """Store rows of `quarantine()` as they are."""
        return self._repair("release", lambda tx, run: releasing.release(tx, run, rows))

    def discard(self, rows: pl.DataFrame) -> Report:
        """Close rows of `quarantine()` as rightly held. They stay on record, and raise nothing again."""
        return self._repair("discard", lambda tx, run: releasing.discard(tx, run, rows))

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

        `remove` takes away the "bar", or an action of that kind. No later fetch or import changes a fix.
        `confirm` changes no price, and settles the doubts about that day.
        """
        when, bars, rules = as_moment(on), Timeframe(timeframe), self.settings.gate
        day = cast(date, as_stored_date(when))
        [owner] = resolver.resolve(self._store.snapshot(), [symbol], day, day)
        prices = {name: value for name, value in values.items() if name in OHLCV}
        actions = {ActionKind(name).value: value for name, value in values.items() if name not in OHLCV}
        if bool(prices) + bool(actions) + bool(remove) + confirm != 1:
            raise UsageError(
                "A fix does one thing: give a bar's values, an action's value, what to remove, or --confirm."
            )

        def plan(tx: Transaction, run: Run) -> Edit:
            if confirm:
                return fixing.confirm(tx, run, owner, day)
            if prices:
                return fixing.set_bar(tx, run, rules, owner, bars, when, prices)
            if actions:
                return fixing.set_actions(tx, run, owner, day, actions)
            if remove == "bar":
                return fixing.remove_bar(tx, run, owner, bars, when)
            return fixing.remove_action(tx, run, owner, day, ActionKind(str(remove)))

        return self._repair("fix", plan)

    def undo(self, run: int) -> Report:
        """Take back a run's changes to bars and actions, as a new run. Rows changed again since then stay."""
        undoing.check_undoable(self._store, run)
        return self._repair("undo", lambda tx, undoing_run: undoing.undo(tx, undoing_run, run))

    def verify(
        self, symbols: Symbols = None, *, deep: bool = False, provider: str | None = None
    ) -> pl.DataFrame:
        """What is wrong with the files, factors and features, with each remedy; empty if nothing is.

        `deep` also compares the daily history of `symbols` with `provider`, by default each one's own.
        """
        snapshot, settings = self._store.snapshot(), self.settings
        problems = verifying.verify(snapshot, settings, self.events)
        if (deep or provider) and not problems:
            problems = audit(
                snapshot, settings, self.events, self._clock, ids_of(snapshot, symbols), provider
            )
        return verifying.as_frame(problems)

    @_defaulting_to_this_lake
    @classmethod
    def repair(
        cls, path: Folder = None, *, backup: Folder = None, clock: Clock = now, events: Bus | None = None
    ) -> list[str]:
        """Repair what `verify` finds, and return what was done.

        `lake.repair()` repairs that lake, and `Lake.repair(path)` also one that no longer opens.
        """
        root = root_of(path)
        earlier = Store.open(root_of(backup), Bus()).root if backup else None
        done = recover.mend_manifest(Store(root, events or Bus()), earlier) if is_lake(root) else []
        lake = cls(root, clock=clock, events=events)
        done += recover.mend(lake._store, lake.settings, earlier)
        done += recover.recover_ticks(lake._store, earlier)
        lake._repair("repair", lambda tx, run: Edit())
        return done

    def backup(self, folder: str | os.PathLike[str]) -> tuple[int, int]:
        """Make `folder` a whole, openable copy. Returns how many files and bytes had to be copied."""
        self._snapshot()  # so that the copy's ticks have followed its catalog
        return back_up(self._store, as_path(folder))

    def _repair(self, command: str, plan: repairing.Plan) -> Report:
        return repairing.repair(self._store, self.settings, self._clock, command, plan)
