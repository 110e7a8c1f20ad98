"""Spans of days, which include both ends. An open end is stored as null."""

from collections.abc import Iterable
from datetime import date, timedelta
from typing import NamedTuple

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
    """Sort spans, and join those that touch or overlap."""
    result: list[Span] = []
    for span in sorted(spans):
        if result and span.first - result[-1].last <= DAY:
            result[-1] = Span(result[-1].first, max(result[-1].last, span.last))
        else:
            result.append(span)
    return result


def without(spans: Iterable[Span], *cuts: Span) -> list[Span]:
    """Remove the days of the `cuts` from the spans."""
    left = list(spans)
    for cut in cuts:
        whole, left = left, []
        for span in whole:
            if span.first < cut.first:
                left.append(Span(span.first, min(span.last, cut.first - DAY)))
            if span.last > cut.last:
                left.append(Span(max(span.first, cut.last + DAY), span.last))
    return left


def within(spans: Iterable[Span], bounds: Span) -> list[Span]:
    """Keep only the days of the spans that lie within `bounds`."""
    return [
        Span(max(span.first, bounds.first), min(span.last, bounds.last))
        for span in spans
        if span.meets(bounds)
    ]
