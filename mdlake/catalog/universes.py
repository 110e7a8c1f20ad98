"""Named sets of instruments, with the dates of each membership."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import date

import polars as pl

from mdlake.catalog.spans import DAY, Span, joined, within, without
from mdlake.model.errors import UsageError, suggest
from mdlake.model.schemas import ID
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction


class Universe:
    """One universe's memberships, to be changed and then saved."""

    def __init__(self, snapshot: Snapshot, universe: str) -> None:
        if not universe.strip():
            raise UsageError("A universe needs a name, such as sp500.")
        self.universe = universe
        self.spans: dict[int, list[Span]] = defaultdict(list)
        for member, _, *days in snapshot.read(tables.MEMBERS).filter(universe=universe).iter_rows():
            self.spans[member].append(Span.of(*days))
        self._saved = {member: joined(spans) for member, spans in self.spans.items()}

    def add_members(self, members: Iterable[int]) -> None:
        """Add instruments on every date, unless they have been members before."""
        for member in members:
            self.spans[member] = self.spans[member] or [Span()]

    def add(self, member: int, span: Span) -> None:
        """Add a span of membership. It replaces a membership that has no dates."""
        others = [own for own in self.spans[member] if own != Span()]
        self.spans[member] = joined([*others, span])

    def remove(self, member: int, day: date) -> None:
        """End the membership that runs on `day`."""
        self.spans[member] = [
            kept
            for own in self.spans[member]
            for kept in (without([own], Span(day)) if own.has(day) else [own])
        ]

    def apply_changes(self, member: int, events: list[tuple[date, bool]]) -> None:
        """Apply the days on which a member joined (true) or left. The first implies its state before."""
        start, joins = min(events)
        if joins:
            self.spans[member] = [
                own for own in self.spans[member] if own.first > date.min or own.last < start
            ]
        elif not any(own.first < start for own in self.spans[member]):
            self.spans[member].append(Span(last=start - DAY))
        for day, joins in sorted(events):
            later = (own.first for own in self.spans[member] if own.first > day)
            if not joins:
                self.remove(member, day)
            elif not any(own.has(day) for own in self.spans[member]):
                self.add(member, Span(day, min(later, default=date.max)))

    def apply_snapshots(self, lists: Mapping[date, set[int]]) -> None:
        """Apply complete lists of members. The last one applies until the next known change."""
        days = sorted(lists)
        ends = (end for spans in self.spans.values() for own in spans for end in _days_before_changes(own))
        period = Span(days[0], min((end for end in ends if end >= days[-1]), default=date.max))
        self.spans.update({member: without(spans, period) for member, spans in self.spans.items()})
        since: dict[int, date] = {}
        for day in days:
            for member in since.keys() - lists[day]:
                self.spans[member].append(Span(since.pop(member), day - DAY))
            since |= dict.fromkeys(lists[day] - since.keys(), day)
        for member, day in since.items():
            self.spans[member] += within([Span(day)], period)

    def save(self, tx: Transaction) -> int:
        """Store the changes, and return the number of instruments whose membership changed."""
        now = {member: joined(spans) for member, spans in self.spans.items()}
        changed = [member for member, spans in now.items() if spans != self._saved.get(member, [])]
        if changed:
            rows = [(member, self.universe, *span.stored) for member in changed for span in now[member]]
            members = pl.DataFrame(rows, tables.MEMBERS.columns, orient="row")
            tx.swap(tables.MEMBERS, pl.DataFrame({ID: changed, "universe": self.universe}), members)
        return len(changed)


def check_exists(snapshot: Snapshot, universe: str) -> None:
    names = snapshot.read(tables.MEMBERS)["universe"].unique().sort().to_list()
    if universe not in names:
        listing = f" There are {', '.join(names)}." if names else " Make one with `mdlake add --universe`."
        raise UsageError(f"There is no universe {universe!r}.{suggest(universe, names) or listing}")


def memberships(snapshot: Snapshot, day: date) -> pl.DataFrame:
    """List every membership. It is `current` if it includes `day` and the instrument was still listed."""
    named = snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol", "name", "delisted"])
    ruled_out = pl.any_horizontal(pl.col("first") > day, pl.col("last") < day, pl.col("delisted") <= day)
    return snapshot.read(tables.MEMBERS).join(named, ID).with_columns(current=~ruled_out.fill_null(False))


def _days_before_changes(span: Span) -> list[date]:
    return [span.last, span.first - DAY] if span.first > date.min else [span.last]
