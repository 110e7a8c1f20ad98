"""Which instrument traded under which ticker, and when.

`Tickers.candidates` is the one rule for what a ticker means on given days. The functions below it record
ticker changes, and pass a ticker from a delisted instrument to a new one. An instrument with no row in the
`symbols` table has had its own symbol on every date.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import date
from itertools import count
from typing import NamedTuple

import polars as pl

from mdlake.catalog import instruments, mappings
from mdlake.catalog.instruments import ids_by_symbol
from mdlake.catalog.spans import DAY, Span, joined, without
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.model.symbols import Listing, numbered
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction


class TickerSpan(NamedTuple):
    """The days on which an instrument traded under a ticker."""

    span: Span
    ticker: str
    instrument_id: int


class Tickers:
    """The ticker history in one snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.ids = ids_by_symbol(snapshot)
        self.symbols = {instrument_id: symbol for symbol, instrument_id in self.ids.items()}
        self.dated: dict[int, list[TickerSpan]] = defaultdict(list)
        self._by_ticker: dict[str, list[TickerSpan]] = defaultdict(list)
        rows = snapshot.read(tables.SYMBOLS).iter_rows()
        for each in sorted(
            TickerSpan(Span.of(*days), ticker, instrument_id) for instrument_id, ticker, *days in rows
        ):
            self.dated[each.instrument_id].append(each)
            self._by_ticker[each.ticker].append(each)

    def knows(self, ticker: str) -> bool:
        return ticker in self.ids or ticker in self._by_ticker

    def is_dated(self, ticker: str) -> bool:
        return ticker in self._by_ticker

    def of(self, instrument_id: int) -> list[TickerSpan]:
        """List the tickers that an instrument has had, oldest first."""
        return self.dated.get(instrument_id) or [
            TickerSpan(Span(), self.symbols[instrument_id], instrument_id)
        ]

    def newest(self, instrument_id: int) -> TickerSpan:
        symbol = self.symbols[instrument_id]
        return max(self.of(instrument_id), key=lambda each: (each.span.last, each.ticker == symbol))

    def life(self, instrument_id: int) -> Span:
        """Return the days from an instrument's listing to its delisting."""
        return Span(self.of(instrument_id)[0].span.first, self.newest(instrument_id).span.last)

    def under(self, ticker: str) -> list[TickerSpan]:
        """List a ticker's spans, oldest first. A numbered symbol such as AAA.1 means one instrument."""
        if ticker in self._by_ticker:
            return self._by_ticker[ticker]
        return [TickerSpan(Span(), ticker, self.ids[ticker])] if ticker in self.ids else []

    def unused_spans(self, ticker: str) -> list[Span]:
        """List the days on which no instrument had a ticker."""
        return without([Span()], *(each.span for each in self.under(ticker)))

    def candidates(self, ticker: str, days: Span) -> list[int]:
        """List the instruments that a ticker can mean on some days, oldest first.

        They are those that had the ticker on one of the days. If none did, they are those that had it at
        another time and were listed then, since most sources file a whole history under one ticker.
        """
        spans = self.under(ticker)
        return [each.instrument_id for each in spans if each.span.meets(days)] or [
            each.instrument_id for each in spans if self.life(each.instrument_id).meets(days)
        ]

    def instrument_on(self, ticker: str, day: date) -> int:
        """Find the instrument that a ticker means on a day. With no candidate, take its next or last one."""
        if found := self.candidates(ticker, Span(day, day)):
            return found[-1]
        spans = self.under(ticker)
        return next((each for each in spans if each.span.first > day), spans[-1]).instrument_id

    def present_or_former(self, symbol: str, day: date) -> int:
        """Find the instrument that has a symbol now or, if it was not listed on `day`, the one that was."""
        named = self.ids.get(symbol)
        return named if named and self.life(named).has(day) else self.instrument_on(symbol, day)

    def timeline(self, ticker: str) -> list[tuple[date, int]]:
        """List the days on which the result of `instrument_on` changes, each with the new instrument."""
        spans = [span for each in self.under(ticker) for span in (each.span, self.life(each.instrument_id))]
        changes = {date.min, *(s.first for s in spans), *(s.last + DAY for s in spans if s.last < date.max)}
        line: list[tuple[date, int]] = []
        for day in sorted(changes):
            if not line or line[-1][1] != self.instrument_on(ticker, day):
                line.append((day, self.instrument_on(ticker, day)))
        return line

    def find(self, ticker: str, days: Span) -> int:
        """Find the one instrument that a user means by a ticker. Prefer the one that has that symbol now."""
        spans, found = self.under(ticker), set(self.candidates(ticker, days))
        if self.ids.get(ticker) in found:
            return self.ids[ticker]
        if len(possible := found or {each.instrument_id for each in spans}) == 1:
            return possible.pop()
        asked = f"on {days.first}" if days.first == days.last else str(days)
        problem = "stood for several instruments" if found else f"stood for nothing in this lake {asked}"
        history = "; ".join(map(self.describe, spans))
        raise UsageError(f"{ticker} {problem}. It was {history}. Name one of them.")

    def describe(self, dated: TickerSpan) -> str:
        return f"{self.symbols[dated.instrument_id]} {dated.span}"


def record(tx: Transaction, history: Mapping[int, Iterable[TickerSpan]]) -> None:
    """Replace the ticker history of some instruments."""
    rows = []
    for instrument_id, own in history.items():
        by_ticker = defaultdict(list)
        for each in own:
            by_ticker[each.ticker].append(each.span)
        rows += [
            (instrument_id, name, *span.stored) for name, spans in by_ticker.items() for span in joined(spans)
        ]
    recorded = pl.DataFrame(rows, tables.SYMBOLS.columns, orient="row")
    tx.swap(tables.SYMBOLS, pl.DataFrame({ID: list(history)}), recorded)


def add_issuer(tx: Transaction, ticker: str, days: Span) -> tuple[int, str]:
    """Add an instrument for days on which a ticker was unused. Return its id and a note for the user."""
    known = Tickers(tx)
    previous = known.under(ticker)[-1]
    row = instruments.row_of(tx, previous.instrument_id)
    listing = instruments.listing_of({**row, "symbol": ticker})
    if days.last < date.max:
        listing = replace(listing, symbol=spare_symbol(listing, known))
        note = f"Another company had the ticker {ticker} {days}; it is {listing.symbol} here."
    else:
        earlier = release_ticker(tx, previous.instrument_id) if row["symbol"] == ticker else row["symbol"]
        note = f"{ticker} is a new instrument {days}. The one that had the ticker before is {earlier}."
    instrument_id = instruments.register(tx, [listing])[listing.symbol]
    record(tx, {instrument_id: [TickerSpan(days, ticker, instrument_id)]})
    if days.last < date.max:
        instruments.update(tx, pl.DataFrame({ID: instrument_id, "delisted": days.last + DAY}))
    return instrument_id, note


def release_ticker(tx: Transaction, instrument_id: int) -> str:
    """Give a delisted instrument a numbered symbol, so that its ticker is free. Return that symbol."""
    row = instruments.row_of(tx, instrument_id)
    symbol = spare_symbol(instruments.listing_of(row), Tickers(tx))
    instruments.set_symbol(tx, row, symbol)
    end_mappings(tx, instrument_id)
    return symbol


def end_mappings(tx: Transaction, instrument_id: int) -> None:
    """End a delisted instrument's provider symbols. If its provider has none left, stop fetching it."""
    row = instruments.row_of(tx, instrument_id)
    mappings.retire(tx, instrument_id, row["delisted"] - DAY)
    if tx.read(tables.PROVIDER_SYMBOLS, [instrument_id]).filter(provider=row["provider"] or "").is_empty():
        instruments.overwrite(tx, instrument_id, provider=None)


def spare_symbol(listing: Listing, known: Tickers) -> str:
    """Find the first numbered symbol, such as AAA.1, that is not in use."""
    return next(symbol for number in count(1) if not known.knows(symbol := numbered(listing, number)))
