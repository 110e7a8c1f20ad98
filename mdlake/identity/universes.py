"""Changing a universe's members. Each ticker means the instrument that had it on the row's date."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta

import polars as pl

from mdlake.catalog import lists
from mdlake.catalog.instruments import row_of
from mdlake.catalog.resolver import RowResolver, resolve, resolve_or_register
from mdlake.catalog.spans import Span
from mdlake.catalog.tickers import Tickers
from mdlake.catalog.universes import Universe, check_exists
from mdlake.formats.lists import Memberships
from mdlake.ledger.runs import UNIVERSE
from mdlake.model.errors import UsageError
from mdlake.model.markets import Market
from mdlake.model.schemas import ID
from mdlake.pipeline import Context
from mdlake.pipeline.run import Kind, start_run
from mdlake.store.transaction import Transaction


@dataclass(frozen=True)
class MembershipChange:
    form: str  # how the input was read: list, spans, events, snapshots or holdings
    named: int  # the instruments in it
    changed: int  # those whose membership changed
    added: tuple[str, ...]  # the symbols that the lake did not know; they have no provider


@contextmanager
def universe_run(context: Context, universe: str) -> Iterator[Transaction]:
    """Open the transaction of a run that changes a universe."""
    with start_run(context, UNIVERSE, Kind.CATALOG) as run, run.last_commit() as commit:
        yield commit.tx
        commit.log.add_message(f"Changed the members of {universe}.")


def add_members(
    tx: Transaction, universe: str, given: Memberships, market: Market | None, today: date | None
) -> MembershipChange:
    """Add memberships. Spans from a file replace the stored ones; typed ones pass `today` and are added."""
    members, rows = Universe(tx, universe), given.rows
    tickers, added = resolve_or_register(tx, rows["symbol"].unique(maintain_order=True), market, None)
    resolver = RowResolver(tx, tickers)
    rows = resolver.assign_latest(rows)
    if given.form == "list":
        members.add_members(rows[ID])
    elif given.form == "spans":
        rows = rows.with_columns(pl.Series(ID, _instruments_for_spans(Tickers(tx), tickers, rows), pl.Int32))
        if not today:
            members.spans.update({member: [] for member in rows[ID]})
        for member, first, last in rows.select(ID, "first", "last").iter_rows():
            # A former member that is added without dates rejoins today, and keeps its past.
            again = today and not first and not last and members.spans[member] not in ([], [Span()])
            members.add(member, Span.of(today if again else first, last))
    elif given.form == "events":
        # A member that leaves is looked up by the ticker that it had on its last day.
        day_before = pl.col("date") - pl.duration(days=(~pl.col("joins")).cast(pl.Int32))
        rows = resolver.assign_by_date(rows.with_columns(day="date", date=day_before))
        events: dict[int, list[tuple[date, bool]]] = defaultdict(list)
        for member, day, joins in rows.select(ID, "day", "joins").iter_rows():
            events[member].append((day, joins))
        for member, own in events.items():
            members.apply_changes(member, own)
    else:
        rows = resolver.assign_by_date(rows)
        members.apply_snapshots({day: set(ids) for day, ids in rows.group_by("date").agg(ID).iter_rows()})
    return MembershipChange(given.form, rows[ID].n_unique(), members.save(tx), tuple(added))


def _instruments_for_spans(known: Tickers, tickers: dict[str, str], spans: pl.DataFrame) -> list[int]:
    """Resolve each ticker within its span, preferring an instrument that was listed when the span began."""
    found = []
    for text, first, last in spans.select("symbol", "first", "last").iter_rows():
        ticker, span = tickers[text], Span.of(first, last)
        candidates = known.candidates(ticker, span)
        alive = [each for each in candidates if first and known.life(each).has(first)]
        found.append((alive or candidates or [known.instrument_on(ticker, span.last)])[-1])
    return found


def typed_memberships(symbols: list[str], first: date | None, last: date | None) -> Memberships:
    if first and last and first > last:
        raise UsageError(f"The membership would end on {last}, before it starts on {first}. Swap the dates.")
    rows = pl.DataFrame({"symbol": symbols}, {"symbol": pl.String})
    return Memberships("spans", rows.with_columns(first=pl.lit(first, pl.Date), last=pl.lit(last, pl.Date)))


def remove_members(tx: Transaction, universe: str, symbols: list[str] | None, day: date, forget: bool) -> int:
    """End memberships from `day`, or `forget` them on all dates. Return how many changed."""
    check_exists(tx, universe)
    if symbols is None:
        lists.unfollow(tx, universe)
    members, day_before = Universe(tx, universe), None if forget else day - timedelta(days=1)
    for member in list(members.spans) if symbols is None else resolve(tx, symbols, day_before, day_before):
        if not members.spans[member]:
            symbol = row_of(tx, member)["symbol"]
            raise UsageError(f"{symbol} has never been in {universe}. Nothing was changed.")
        if forget:
            members.spans[member] = []
        members.remove(member, day)
    return members.save(tx)
