"""Track which trades have been received, using the consecutive ids that venues give them.

A hole is a range of missing ids. Times are in microseconds.
"""

from bisect import bisect_right
from dataclasses import dataclass, replace
from operator import attrgetter

import polars as pl

from mdlake.model.schemas import ID
from mdlake.store.ticks import TickStore

Key = tuple[int, str]  # instrument and venue
_RENUMBERED = 60_000_000  # an old id this long after the newest trade means that the venue restarted its ids


@dataclass(eq=False)
class Hole:
    """The missing ids between `after` and `before`. If a hole is split, each part keeps its `span`."""

    after: int
    before: int
    since: int  # the time of trade `after`
    span: tuple[int, int]
    lost: bool = False
    due: float | None = None  # when to ask for it next, on the budget's clock
    tries: int = 0

    @property
    def size(self) -> int:
        return max(self.before - self.after - 1, 0)


class Tape:
    """The trade ids received for one instrument at one venue: `low` to `high`, except for `holes`."""

    def __init__(self, trade_id: int, time: int, resumed: bool = False) -> None:
        """Start with one trade. If `resumed`, count all earlier trades as received too."""
        self.low, self.low_time = 0 if resumed else trade_id, time
        self.high, self.high_time = trade_id, time
        self.holes: list[Hole] = []  # in order of id
        self.touched: list[Hole] = []  # new and changed holes; the tape's user clears this list

    def admit(self, first: int, last: int, first_time: int, last_time: int) -> bool:
        """Record a run of consecutive ids, and return whether any of them was new."""
        new = self._fill(first, last, last_time)
        if last > self.high:
            if first > self.high + 1:
                self._add(Hole(self.high, first, self.high_time, _span(self.high_time, first_time)))
        elif not new and last_time > self.high_time + _RENUMBERED:
            for hole in self.holes:
                hole.lost = True
            seam = Hole(self.high, first, self.high_time, (self.high_time, first_time), lost=True)
            self.touched += [*self.holes, seam]
            self.holes, self.low = [], 0
        elif first >= self.low:
            return new
        if first < self.low:
            if last < self.low - 1:
                self._add(Hole(last, self.low, last_time, _span(last_time, self.low_time)))
            self.low, self.low_time = first, first_time
            if last <= self.high:
                return True
        self.high, self.high_time = last, last_time
        return True

    def overlapping(self, after: int, before: int) -> list[Hole]:
        """Return the holes that have any id between these two."""
        start = bisect_right(self.holes, after + 1, key=attrgetter("before"))
        return self.holes[start : bisect_right(self.holes, before - 2, key=attrgetter("after"))]

    def reopen(self, hole: Hole) -> None:
        """Count these ids as missing again, whatever was known of them."""
        self._fill(hole.after + 1, hole.before - 1, hole.span[1])
        self._add(hole)

    def _add(self, hole: Hole) -> None:
        self.holes.insert(bisect_right(self.holes, hole.after, key=attrgetter("after")), hole)
        self.touched.append(hole)

    def _fill(self, first: int, last: int, last_time: int) -> bool:
        met = self.overlapping(first - 1, last + 1)
        for hole in met:
            self.touched.append(hole)
            if hole.after + 1 < first and last < hole.before - 1:
                rest = replace(hole, after=last, since=last_time)
                hole.before = first
                self._add(rest)
            elif hole.after + 1 < first:
                hole.before = first
            elif last < hole.before - 1:
                hole.after, hole.since = last, last_time
            else:
                self.holes.remove(hole)
        return bool(met)


def stored_holes(store: TickStore) -> list[tuple[Key, Hole]]:
    """Read the open holes as of the tick store's last commit."""
    ids = pl.col("after_id", "before_id").cast(pl.Int64, strict=False)
    rows = store.holes().filter(state="open").select(ID, "venue", ids, pl.col("first", "last").dt.epoch("us"))
    return [
        ((instrument, venue), Hole(after, before, first, (first, last)))
        for instrument, venue, after, before, first, last in rows.drop_nulls().iter_rows()
    ]


def stored_tapes(store: TickStore) -> dict[Key, Tape]:
    """Rebuild the tapes from the last commit, so that trades lost in a crash count as missing."""
    newest = store.checkpoints().select(
        ID, "venue", pl.col("trade_id").cast(pl.Int64, strict=False), pl.col("ts").dt.epoch("us")
    )
    tapes = {
        (instrument, venue): Tape(trade_id, time, resumed=True)
        for instrument, venue, trade_id, time in newest.drop_nulls().iter_rows()
    }
    for key, hole in stored_holes(store):
        if key in tapes:
            tapes[key].reopen(hole)
    return tapes


def _span(one: int, other: int) -> tuple[int, int]:
    return min(one, other), max(one, other)
