"""The methods of `Lake` for instruments, their tickers, universes and fundamentals."""

from __future__ import annotations

import os
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from mdlake.lake.base import Base, id_of, ids_of, symbol_of
from mdlake.model.arguments import Day, Symbols, as_date, as_list, as_stored_date, as_stored_span
from mdlake.model.enums import AssetClass, InstrumentType
from mdlake.model.markets import Market, find_market
from mdlake.model.timeframes import Timeframe

if TYPE_CHECKING:
    from mdlake.catalog.links import Links
    from mdlake.catalog.list_updates import ListUpdate
    from mdlake.identity.change import Change
    from mdlake.identity.universes import MembershipChange
    from mdlake.pipeline.fundamentals import Learned


class Catalog(Base):
    def instruments(self, text: str = "") -> pl.DataFrame:
        """List the instruments, with their state and the dates that their bars cover.

        With `text`, list only those whose symbol or name loosely matches it.
        """
        from mdlake.catalog import overviews

        return overviews.instrument_table(self._store.snapshot(), text)

    def search(self, text: str = "") -> pl.DataFrame:
        """Return `symbol, name, asset_class, market, currency` of the loose matches of `text`, best first."""
        from mdlake.catalog import instruments

        return instruments.search(instruments.directory(self._store.snapshot()), text)

    def coverage(self) -> pl.DataFrame:
        """Return `symbol, timeframe, first, last, bars` for each stored series of the active instruments."""
        from mdlake.catalog import overviews

        return overviews.coverage_table(self._store.snapshot())

    def add(
        self,
        symbols: str | Iterable[str],
        *,
        market: str | None = None,
        asset_class: str | None = None,
        universe: str | None = None,
        timeframes: str | Iterable[str] = (),
        provider: str | None = None,
        new: bool | None = None,
        type: str | None = None,
    ) -> pl.DataFrame:
        """Add symbols, and return their rows. Each refresh fetches their daily bars and any `timeframes`.

        By default, adding a delisted ticker creates a new instrument, while the old ticker of a renamed
        instrument still means that instrument. Pass `new` to choose for yourself. `type`, such as "etf",
        overrules what lists and providers say that they are.
        """
        from mdlake.catalog import resolver

        place, kind = _market(market), AssetClass(asset_class) if asset_class else None
        also = [Timeframe(name) for name in as_list(timeframes)]
        settings, given = self.settings, InstrumentType(type.lower()) if type else None
        with self._store.transaction() as tx:
            return resolver.add(
                tx, settings, as_list(symbols), place, kind, universe, also, provider, new, given
            )

    def add_list(self, name: str, *, delisted: bool = False) -> ListUpdate:
        """Download the list "sp500", "us-stocks" or "us-etfs", and add its instruments.

        Each refresh then keeps the universe of that name current. Calling this again updates it now.
        With `delisted`, the last two also get the instruments that their provider lists as delisted.
        """
        from mdlake.pipeline.delisted import add_list_with_delisted
        from mdlake.pipeline.lists import add_list

        return (add_list_with_delisted if delisted else add_list)(self._context, name.strip().lower())

    def remove(self, symbols: str | Iterable[str], *, purge: bool = False) -> list[str]:
        """Stop fetching and scanning symbols. Their data stays, unless `purge` deletes it permanently."""
        from mdlake.catalog import instruments, resolver

        with self._store.transaction() as tx:
            removed = instruments.remove(tx, resolver.resolve(tx, as_list(symbols)), delete=purge)
        if purge:
            self._update_ticks()
        return removed

    def map(
        self,
        symbol: str,
        provider: str,
        provider_symbol: str,
        *,
        start: Day = None,
        end: Day = None,
        use: bool = False,
    ) -> None:
        """Set what a provider calls a symbol, from `start` through `end`. With `use`, fetch it from there."""
        from mdlake.catalog import routing

        settings, dates = self.settings, as_stored_span(start, end)
        with self._store.transaction() as tx:
            routing.assign(tx, settings, id_of(tx, symbol), provider, provider_symbol, dates, use)

    def mappings(self, symbols: Symbols = None) -> pl.DataFrame:
        """List what each provider calls these symbols."""
        from mdlake.catalog import overviews

        snapshot = self._store.snapshot()
        return overviews.mapping_table(snapshot, ids_of(snapshot, symbols))

    def lookup(self, symbol: str, on: Day = None) -> str:
        """Return the lake's symbol for the instrument that has a ticker now, or that had it `on` a day."""
        return symbol_of(self._store.snapshot(), symbol, on)

    def tickers(self, symbols: Symbols = None) -> pl.DataFrame:
        """Return `symbol, traded_as, first, last` for the instruments that have had these tickers.

        Without `symbols`, it lists every instrument that was renamed or delisted.
        """
        from mdlake.catalog import overviews

        return overviews.ticker_table(self._store.snapshot(), None if symbols is None else as_list(symbols))

    def rename(self, old: str, new: str, on: date | str) -> Change:
        """Give an instrument the ticker that it has traded under since `on`. Both tickers will find it."""
        from mdlake.identity.change import effective_day, rename

        day = effective_day(on, self._clock().date())
        return rename(self._context, id_of(self._store.snapshot(), old), new, day)

    def merge(self, old: str, into: str) -> Change:
        """Merge two instruments that are the same security. The bars that both have must match."""
        from mdlake.identity.merge import merge

        snapshot = self._store.snapshot()
        change = merge(self._context, id_of(snapshot, old), id_of(snapshot, into))
        self._update_ticks()
        return change

    def delist(self, symbol: str, on: date | str, *, split: bool = False) -> Change:
        """Mark an instrument as delisted. `on` is its first day without trading.

        With `split`, the bars from that day on become a new instrument, because they are another company's.
        """
        from mdlake.identity import change, delist

        day = change.effective_day(on, self._clock().date())
        step = delist.split if split else delist.delist
        return step(self._context, id_of(self._store.snapshot(), symbol), day)

    def relist(self, symbol: str) -> Change:
        """Undo a delisting."""
        from mdlake.identity.delist import relist

        return relist(self._context, id_of(self._store.snapshot(), symbol))

    def universes(self, on: Day = None) -> pl.DataFrame:
        """List the universes. `members` counts their members on a day, and `ever` adds the past ones."""
        from mdlake.catalog import overviews

        return overviews.universe_table(self._store.snapshot(), self._or_today(on))

    def members(self, universe: str, on: Day = None, *, history: bool = False) -> pl.DataFrame:
        """List a universe's members today or `on` a day. With `history`, list every membership."""
        from mdlake.catalog import overviews

        return overviews.member_table(self._store.snapshot(), universe, self._or_today(on), history)

    def add_members(
        self,
        universe: str,
        symbols: str | Iterable[str],
        *,
        start: Day = None,
        end: Day = None,
        market: str | None = None,
    ) -> MembershipChange:
        """Add members from `start` through `end`. Unknown symbols are added to the lake with no provider."""
        from mdlake.identity import universes

        given = universes.typed_memberships(as_list(symbols), *as_stored_span(start, end))
        with universes.universe_run(self._context, universe) as tx:
            return universes.add_members(tx, universe, given, _market(market), self._clock().date())

    def remove_members(self, universe: str, symbols: Symbols, *, on: Day = None, forget: bool = False) -> int:
        """End memberships from today or from `on`, and return how many changed.

        With `forget`, they are deleted for all dates. If `symbols` is None, every member is removed.
        """
        from mdlake.identity import universes

        day, chosen = self._or_today(as_stored_date(on)), None if symbols is None else as_list(symbols)
        with universes.universe_run(self._context, universe) as tx:
            return universes.remove_members(tx, universe, chosen, day, forget)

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
        """Load memberships from a file. With `on`, its symbols are the whole universe from that day."""
        from mdlake.formats.lists import Memberships, read_memberships
        from mdlake.identity import universes

        given = read_memberships(Path(path), encoding, date_format, _market(market))
        if day := as_stored_date(on):
            given = Memberships("snapshots", given.members_on(day))
        with universes.universe_run(self._context, universe) as tx:
            return universes.add_members(tx, universe, given, _market(market), None)

    def note(self, symbol: str | None = None, text: str | None = None, *, undo: bool = False) -> pl.DataFrame:
        """Write a dated note on an instrument, put it on the watchlist, and return its `symbol, date, text`.

        The watchlist is the universe `watchlist`. An empty `text` adds to it without a note. With no `text`
        the notes are only read, and with no `symbol` all of them are. `undo` deletes the newest note.
        """
        from mdlake.catalog import notes

        if undo or text is not None:
            with self._store.transaction() as tx:
                notes.change_notes(tx, ids_of(tx, symbol), text, undo, self._clock())
        snapshot = self._store.snapshot()
        return notes.note_table(snapshot, ids_of(snapshot, symbol))

    def fundamentals(self, symbols: Symbols = None, on: Day = None) -> pl.DataFrame:
        """Return each company's fundamentals as known now, or `on` a day. A company with none has no row."""
        from mdlake.research.fundamentals import fundamental_table

        snapshot, day = self._store.snapshot(), as_date(on)
        ids = ids_of(snapshot, symbols, day, day)
        return fundamental_table(snapshot, ids, day, self._clock().date())

    def refresh_fundamentals(self, symbols: Symbols = None) -> Learned:
        """Fetch fundamentals now, even if they are not due."""
        from mdlake.pipeline.fundamentals import fetch_now

        return fetch_now(self._context, ids_of(self._store.snapshot(), symbols))

    def import_fundamentals(
        self,
        path: str | os.PathLike[str] | pl.DataFrame,
        *,
        on: Day = None,
        replace: bool = False,
        market: str | None = None,
        date_format: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
    ) -> Learned:
        """Store a table of fundamentals or of your own figures, or files that you downloaded from the SEC.

        A table's rows without a date count as known `on` that day, or today.
        """
        from mdlake.formats.options import Options
        from mdlake.imports.fundamentals import load_file

        typed = {"market": market, "date_format": date_format, "decimal": decimal, "encoding": encoding}
        file = Path(path).expanduser() if isinstance(path, str | os.PathLike) else pl.DataFrame(path)
        return load_file(self._context, file, as_stored_date(on), replace, Options.parse(typed))

    def links(self, symbol: str) -> Links:
        """Return the addresses of an instrument's Yahoo and TradingView pages."""
        from mdlake.catalog.links import Links

        return Links(*self.link_table(symbol).row(0)[1:])

    def link_table(self, symbols: Symbols = None) -> pl.DataFrame:
        """Return `symbol, yahoo, tradingview`.

        A ticker that is no longer in use has no links, because its pages may be another company's by now.
        """
        from mdlake.catalog import overviews

        snapshot = self._store.snapshot()
        return overviews.link_table(snapshot, ids_of(snapshot, symbols), self._clock().date())

    def _or_today(self, day: Day) -> date:
        return as_date(day) or self._clock().date()


def _market(code: str | None) -> Market | None:
    return find_market(code) if code else None
