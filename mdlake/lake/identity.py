"""Renames, mergers, delistings and universes."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import polars as pl

from mdlake.catalog import instruments, universes
from mdlake.catalog.resolver import resolve
from mdlake.catalog.tickers import Tickers
from mdlake.formats.memberships import Memberships, read_memberships
from mdlake.identity import delist as delisting
from mdlake.identity import merge as merging
from mdlake.identity import rename as renaming
from mdlake.identity.universes import MembershipChange, add_members
from mdlake.lake.base import Base, ids_of
from mdlake.ledger.runs import SUCCEEDED
from mdlake.model.arguments import Day, Symbols, as_date, as_list, as_stored_date, as_stored_span
from mdlake.model.calendars import FIRST_DAY
from mdlake.model.errors import UsageError
from mdlake.model.markets import find_market
from mdlake.model.schemas import ID
from mdlake.pipeline.run import conclude, one_commit
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction

_AHEAD = timedelta(days=7)  # the next trading day may lie behind a long weekend


@dataclass(frozen=True)
class Change:
    symbol: str  # the instrument's symbol afterwards
    notes: tuple[str, ...]
    run: int | None = None  # if bars were moved


class Identity(Base):
    def lookup(self, symbol: str, on: Day = None) -> str:
        """The lake's symbol for the instrument that a ticker means now, or meant on a day."""
        snapshot, day = self._store.snapshot(), as_date(on)
        return _symbol(snapshot, *resolve(snapshot, [symbol], day, day))

    def tickers(self, symbols: Symbols = None) -> pl.DataFrame:
        """`symbol, traded_as, first, last` of these tickers' holders; by default, all with dates."""
        snapshot = self._store.snapshot()
        known = Tickers(snapshot)
        holders = set(known.dated) if symbols is None else set()
        for text in as_list(symbols or []):
            holders.update(
                [each.holder for each in known.under(text.strip().upper())] or ids_of(snapshot, text) or []
            )
        rows = [(known.symbols[h], each.ticker, *each.span.stored) for h in holders for each in known.of(h)]
        schema = {"symbol": pl.String, "traded_as": pl.String, "first": pl.Date, "last": pl.Date}
        return pl.DataFrame(rows, schema, orient="row").sort("symbol", "first")

    def rename(self, old: str, new: str, on: date | str) -> Change:
        """Give an instrument the ticker that it has traded under since `on`. Both names find it."""
        day = self._recent(on)
        with self._store.transaction() as tx:
            holder, notes = renaming.rename(tx, old, new, day)
            return Change(_symbol(tx, holder), tuple(notes))

    def merge(self, old: str, into: str) -> Change:
        """Make one instrument of two that are the same security. Their common bars must match."""
        snapshot, rules = self._store.snapshot(), self.settings.gate
        [gone], [kept] = resolve(snapshot, [old]), resolve(snapshot, [into])
        change = self._as_run("merge", kept, lambda tx, run: merging.merge(tx, gone, kept, rules, run))
        self._update_ticks()
        return change

    def delist(self, symbol: str, on: date | str, *, split: bool = False) -> Change:
        """`on` is the first day without trading. With `split`, bars from then on are another company's."""
        snapshot, day, rules = self._store.snapshot(), self._recent(on), self.settings.gate
        [holder] = resolve(snapshot, [symbol])
        if split:
            return self._as_run(
                "delist", holder, lambda tx, run: delisting.split(tx, holder, day, rules, run)
            )
        with self._store.transaction() as tx:
            return Change(_symbol(tx, holder), tuple(delisting.delist(tx, holder, day)))

    def relist(self, symbol: str) -> Change:
        """Take back a delisting."""
        with self._store.transaction() as tx:
            [holder] = resolve(tx, [symbol])
            delisting.relist(tx, holder)
            return Change(_symbol(tx, holder), ())

    def universes(self, on: Day = None) -> pl.DataFrame:
        """Each universe, with its `members` on a day, all that it has `ever` had, and its `last_change`."""
        rows = universes.memberships(self._store.snapshot(), self._or_today(on))
        change = pl.max_horizontal("first", pl.col("last") + pl.duration(days=1))
        counted = rows.group_by("universe").agg(
            members=pl.col("current").sum(), ever=pl.col(ID).n_unique(), last_change=change.max()
        )
        return counted.sort("universe")

    def members(self, universe: str, on: Day = None, *, history: bool = False) -> pl.DataFrame:
        """A universe's members on a day, today by default; or with `history`, every membership."""
        snapshot = self._store.snapshot()
        universes.check_exists(snapshot, universe)
        rows = universes.memberships(snapshot, self._or_today(on)).filter(
            pl.col("current") | history, universe=universe
        )
        return rows.select("symbol", "name", "first", "last", "delisted").sort("symbol", "first")

    def add_members(
        self,
        universe: str,
        symbols: str | Iterable[str],
        *,
        start: Day = None,
        end: Day = None,
        market: str | None = None,
    ) -> MembershipChange:
        """Make members from `start` through `end`. Unknown symbols are added, with no provider."""
        first, last = as_stored_span(start, end)
        if first and last and first > last:
            raise UsageError(
                f"The membership would end on {last}, before it starts on {first}. Swap the dates."
            )
        rows = pl.DataFrame({"symbol": as_list(symbols)}, {"symbol": pl.String})
        spans = rows.with_columns(first=pl.lit(first, pl.Date), last=pl.lit(last, pl.Date))
        return self._enrol(universe, Memberships("spans", spans), market, self._clock().date())

    def remove_members(self, universe: str, symbols: Symbols, *, on: Day = None, forget: bool = False) -> int:
        """End memberships from a day (or today), or `forget` them. None means all. Returns how many."""
        day = self._or_today(as_stored_date(on))
        with self._store.transaction() as tx:
            universes.check_exists(tx, universe)
            roll, eve = universes.Roll(tx, universe), None if forget else day - timedelta(days=1)
            for member in list(roll.spans) if symbols is None else resolve(tx, as_list(symbols), eve, eve):
                if not roll.spans[member]:
                    raise UsageError(
                        f"{_symbol(tx, member)} has never been in {universe}. Nothing was changed."
                    )
                if forget:
                    roll.spans[member] = []
                roll.remove(member, day)
            return roll.save(tx)

    def load_universe(
        self,
        universe: str,
        path: str | os.PathLike[str],
        *,
        on: Day = None,
        market: str | None = None,
        encoding: str | None = None,
        date_format: str | None = None,
    ) -> MembershipChange:
        """Take memberships from a file. With `on`, its symbols are the whole universe from that day."""
        given = read_memberships(Path(path), encoding, date_format, find_market(market) if market else None)
        if day := as_stored_date(on):
            given = Memberships("snapshots", given.members_on(day))
        return self._enrol(universe, given, market, None)

    def _enrol(
        self, universe: str, given: Memberships, market: str | None, today: date | None
    ) -> MembershipChange:
        with self._store.transaction() as tx:
            return add_members(tx, universe, given, find_market(market) if market else None, today)

    def _as_run(self, command: str, holder: int, work: Callable[[Transaction, int], list[str]]) -> Change:
        settings = self.settings
        with one_commit(self._store, settings, self._clock, command) as (tx, run):
            notes, symbol = work(tx, run.number), _symbol(tx, holder)
            item = {"symbol": symbol, "status": SUCCEEDED, "timeframe": "1d", "reason": " ".join(notes)}
            run.record(tx, pl.DataFrame({ID: pl.Series([holder], dtype=pl.Int32), **item}))
            conclude(tx, settings, run)
        return Change(symbol, tuple(notes), run.number)

    def _or_today(self, day: Day) -> date:
        return as_date(day) or self._clock().date()

    def _recent(self, on: date | str) -> date:
        if not FIRST_DAY < (day := as_date(on) or date.min) <= self._clock().date() + _AHEAD:
            raise UsageError(f"Give a date between {FIRST_DAY} and a week from now, not {on}.")
        return day


def _symbol(snapshot: Snapshot, instrument_id: int) -> str:
    return str(instruments.row_of(snapshot, instrument_id)["symbol"])
