"""Who traded under which ticker, and when.

An instrument with no row in `symbols` has held its own symbol on every date.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from typing import NamedTuple

import polars as pl

from mdlake.catalog.instruments import ids_by_symbol
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction

# Stretches of days, both ends included. An open end is stored as null.


DAY = timedelta(days=1)


class Span(NamedTuple):
    first: date = date.min
    last: date = date.max

    @classmethod
    def of(cls, first: date | None, last: date | None) -> "Span":
        return cls(first or date.min, last or date.max)

    @property
    def stored(self) -> tuple[date | None, date | None]:
        return None if self.first == date.min else self.first, None if self.last == date.max else self.last

    def has(self, day: date) -> bool:
        return self.first <= day <= self.last

    def meets(self, other: "Span") -> bool:
        return self.first <= other.last and other.first <= self.last

    def __str__(self) -> str:
        first, last = self.stored
        words = (f"from {first} " if first else "") + (f"until {last}" if last else "")
        return words.strip() or "on every date"


def joined(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that touch made one."""
    result: list[Span] = []
    for span in sorted(spans):
        if result and span.first - result[-1].last <= DAY:
            result[-1] = Span(result[-1].first, max(result[-1].last, span.last))
        else:
            result.append(span)
    return result


def without(spans: Iterable[Span], cut: Span) -> list[Span]:
    left = []
    for span in spans:
        if span.first < cut.first:
            left.append(Span(span.first, min(span.last, cut.first - DAY)))
        if span.last > cut.last:
            left.append(Span(max(span.first, cut.last + DAY), span.last))
    return left


def within(spans: Iterable[Span], bounds: Span) -> list[Span]:
    return [
        Span(max(span.first, bounds.first), min(span.last, bounds.last))
        for span in spans
        if span.meets(bounds)
    ]


class TickerSpan(NamedTuple):
    span: Span
    ticker: str
    holder: int


class Tickers:
    """The tenures of one snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.ids = ids_by_symbol(snapshot)
        self.symbols = {holder: symbol for symbol, holder in self.ids.items()}
        self.dated: dict[int, list[TickerSpan]] = defaultdict(list)
        self._by_ticker: dict[str, list[TickerSpan]] = defaultdict(list)
        rows = snapshot.read(tables.SYMBOLS).iter_rows()
        for tenure in sorted(TickerSpan(Span.of(*days), ticker, holder) for holder, ticker, *days in rows):
            self.dated[tenure.holder].append(tenure)
            self._by_ticker[tenure.ticker].append(tenure)

    def knows(self, ticker: str) -> bool:
        return ticker in self.ids or ticker in self._by_ticker

    def is_dated(self, ticker: str) -> bool:
        return ticker in self._by_ticker

    def of(self, holder: int) -> list[TickerSpan]:
        return self.dated.get(holder) or [TickerSpan(Span(), self.symbols[holder], holder)]

    def newest(self, holder: int) -> TickerSpan:
        symbol = self.symbols[holder]
        return max(self.of(holder), key=lambda tenure: (tenure.span.last, tenure.ticker == symbol))

    def life(self, holder: int) -> Span:
        return Span(self.of(holder)[0].span.first, self.newest(holder).span.last)

    def under(self, ticker: str) -> list[TickerSpan]:
        """A ticker's tenures in order. A numbered symbol was never traded, and stands for one instrument."""
        if ticker in self._by_ticker:
            return self._by_ticker[ticker]
        return [TickerSpan(Span(), ticker, self.ids[ticker])] if ticker in self.ids else []

    def vacancies(self, ticker: str) -> list[Span]:
        vacant = [Span()]
        for tenure in self.under(ticker):
            vacant = without(vacant, tenure.span)
        return vacant

    def holder(self, ticker: str, day: date) -> int:
        """Who held a ticker on a day. Failing that, a holder that then had another name; or the next one."""
        tenures = self.under(ticker)
        likeliest_first = [
            *(tenure for tenure in tenures if tenure.span.has(day)),
            *(tenure for tenure in reversed(tenures) if self.life(tenure.holder).has(day)),
            *(tenure for tenure in tenures if tenure.span.first > day),
            tenures[-1],
        ]
        return likeliest_first[0].holder

    def bearer(self, symbol: str, day: date) -> int:
        """The instrument now so named, unless on `day` the ticker was another's and it did not exist."""
        named = self.ids.get(symbol)
        return named if named and self.life(named).has(day) else self.holder(symbol, day)

    def timeline(self, ticker: str) -> list[tuple[date, int]]:
        """Each day from which `holder` gives another answer."""
        spans = [span for each in self.under(ticker) for span in (each.span, self.life(each.holder))]
        turns = {date.min, *(s.first for s in spans), *(s.last + DAY for s in spans if s.last < date.max)}
        line: list[tuple[date, int]] = []
        for day in sorted(turns):
            if not line or line[-1][1] != self.holder(ticker, day):
                line.append((day, self.holder(ticker, day)))
        return line

    def find(self, ticker: str, days: Span) -> int:
        """The one instrument that a known ticker means over these days. Of several, the one now so named."""
        tenures = self.under(ticker)
        holders = {tenure.holder for tenure in tenures if tenure.span.meets(days)}
        holders = holders or {each.holder for each in tenures if self.life(each.holder).meets(days)}
        if self.ids.get(ticker) in holders:
            return self.ids[ticker]
        if len(candidates := holders or {tenure.holder for tenure in tenures}) == 1:
            return candidates.pop()
        asked = f"on {days.first}" if days.first == days.last else str(days)
        problem = "stood for several instruments" if holders else f"stood for nothing in this lake {asked}"
        raise UsageError(
            f"{ticker} {problem}. It was {'; '.join(map(self.describe, tenures))}. Name one of them."
        )

    def describe(self, tenure: TickerSpan) -> str:
        return f"{self.symbols[tenure.holder]} {tenure.span}"


def record(tx: Transaction, tenures: Mapping[int, Iterable[TickerSpan]]) -> None:
    """Replace some instruments' tenures."""
    rows = []
    for holder, own in tenures.items():
        by_ticker = defaultdict(list)
        for tenure in own:
            by_ticker[tenure.ticker].append(tenure.span)
        rows += [(holder, name, *span.stored) for name, spans in by_ticker.items() for span in joined(spans)]
    tx.swap(
        tables.SYMBOLS,
        pl.DataFrame({ID: list(tenures)}),
        pl.DataFrame(rows, tables.SYMBOLS.columns, orient="row"),
    )
