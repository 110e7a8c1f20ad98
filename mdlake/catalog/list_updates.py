"""Applying a downloaded list to the catalog.

1. A list that is older than the last one, or that has lost too many members, is refused.
2. An issuer that has moved to another ticker is renamed.
3. Each ticker is resolved to an instrument, which is added if need be, and given its former tickers.
4. Memberships are dated, from the list's own history and from what earlier updates saw.
5. Only the difference from the last update is applied to the universe, so the user's edits stay.
6. New members get a provider, and whatever the list says about them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import count

import polars as pl

from mdlake.catalog import ciks, fundamentals, instruments, lists, renames, routing, tickers, types
from mdlake.catalog.delistings import last_bar, set_delisting
from mdlake.catalog.lists import Entry
from mdlake.catalog.spans import DAY, Span, joined, within, without
from mdlake.catalog.tickers import Tickers, TickerSpan
from mdlake.catalog.universes import Universe
from mdlake.config import Settings
from mdlake.model.enums import AssetClass
from mdlake.model.errors import MdlakeError, UsageError
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID
from mdlake.model.symbols import identify
from mdlake.model.text import name_some
from mdlake.providers.lists.contract import MemberList
from mdlake.providers.registry import open_provider
from mdlake.store import tables
from mdlake.store.transaction import Transaction

_FEW = 3
# How much of a list can plausibly go: overnight in exchange for new members, and in each further year.
_TURNOVER, _YEARLY_TURNOVER, _YEARLY_SHRINKAGE = 0.25, 0.35, 0.1
# A list can still show a ticker this long after it has ended.
_LAG = timedelta(days=30)
_IS_US_EQUITY = (pl.col("market") == "US") & (pl.col("asset_class") == AssetClass.EQUITY.value)


@dataclass(frozen=True)
class ListUpdate:
    """What an update of a list did. The tickers are the list's own."""

    name: str
    date: date  # the day that the list describes
    members: int
    past_members: int
    without_bars: int  # the past members that have no daily bar from the time when they were members
    joined: tuple[str, ...]
    left: tuple[str, ...]
    renamed: dict[str, str]  # new tickers by old
    notes: tuple[str, ...]
    run: int

    @property
    def changes(self) -> str:
        """Name those that joined, left or were renamed. The text is empty if there are none."""
        renamed = [f"{old} to {new}" for old, new in self.renamed.items()]
        groups = {"joined": self.joined, "left": self.left, "renamed": renamed}
        return "; ".join(
            f"{len(each):,} {verb} ({name_some(each, 3)})" for verb, each in groups.items() if each
        )


def apply_list(
    tx: Transaction, settings: Settings, name: str, listed: MemberList, source: str, run: int
) -> ListUpdate:
    """Bring a list's universe and instruments up to date, and follow the list from now on."""
    stored, last_day = lists.entries_of(tx, name), lists.followed(tx).get(name)
    was = {entry.ticker: entry for entry in stored if entry.is_current}
    issuers: dict[str, str | None] = dict(listed.members.select("ticker", "issuer").iter_rows())
    for taken in tx.read(tables.INSTRUMENTS).remove(_IS_US_EQUITY)["symbol"]:
        issuers.pop(taken, None)
    _check_plausible(name, listed, was.keys() if last_day else (), last_day or listed.day)

    notes = [] if last_day else _set_aside(tx, name)
    joining_days, change_day = _days_of_change(listed, was)
    renamed = _follow_renames(tx, settings, was, issuers, change_day, notes)
    current = _resolve_members(tx, stored, issuers, renamed, listed.day)
    _record_former_tickers(tx, listed.history, current)
    spans = _known_spans(tx, stored, listed, current)
    undated = not stored and listed.history.is_empty()
    _apply_members(spans, current, joining_days, date.min if undated else change_day)
    earlier = {(entry.instrument_id, entry.ticker): entry.issuer for entry in stored if entry.issuer}
    known_issuers = earlier | {(number, ticker): issuers[ticker] for ticker, number in current.items()}
    entries = [
        Entry(*key, known_issuers.get(key) if span.last > listed.history_end else None, span)
        for key, own in spans.items()
        for span in joined(own)
    ]
    lists.store_entries(tx, name, stored, entries)
    lists.follow(tx, name, listed.day, run)
    update_universe(tx, name, stored if last_day else [], entries)

    before = {entry.instrument_id for entry in was.values()} if last_day else set()
    joiners = {ticker: number for ticker, number in current.items() if number not in before}
    _start_fetching(
        tx, settings, list(joiners.values()), {each.instrument_id for each in set(entries) - set(stored)}
    )
    _describe(tx, listed, joiners, source, run)
    leaving = before - set(current.values())
    return ListUpdate(
        **lists.list_table(tx).filter(list=name).rename({"list": "name"}).row(0, named=True),
        joined=tuple(joiners),
        left=tuple(sorted(ticker for ticker, entry in was.items() if entry.instrument_id in leaving)),
        renamed=renamed,
        notes=tuple(notes),
        run=run,
    )


def _check_plausible(name: str, listed: MemberList, was: Iterable[str], last_day: date) -> None:
    if listed.day < last_day:
        raise MdlakeError(f"The list {name} is dated {listed.day}, and the lake has that of {last_day}.")
    before, now, years = set(was), set(listed.members["ticker"]), (listed.day - last_day).days / 365
    if not now:
        raise MdlakeError(f"The list {name} came without any member. Try again later.")
    may_shrink = max(_FEW, len(before) * (listed.tolerance + years * _YEARLY_SHRINKAGE))
    may_leave = max(_FEW, len(before) * (_TURNOVER + years * _YEARLY_TURNOVER))
    if len(before) - len(now) > min(may_shrink, len(before) / 2) or len(before - now) > may_leave:
        raise MdlakeError(
            f"The list {name} would lose {len(before - now):,} of its {len(before):,} members and gain "
            f"{len(now - before):,}, which is not plausible. If it is right, run "
            f"`mdlake universe drop {name}` and `mdlake add --list {name}`."
        )


def _set_aside(tx: Transaction, name: str) -> list[str]:
    """Give another name to a universe that the user made under the list's name, since the two would mix."""
    members = tx.read(tables.MEMBERS)
    if (own := members.filter(universe=name)).is_empty():
        return []
    spare = next(f"{name}-{n}" for n in count(1) if f"{name}-{n}" not in members["universe"])
    tx.swap(tables.MEMBERS, own.select(ID, "universe"), own.with_columns(universe=pl.lit(spare)))
    return [f"The lake already had a universe {name}. That one is now called {spare}."]


def _days_of_change(listed: MemberList, was: Mapping[str, Entry]) -> tuple[dict[str, date], date]:
    """Return the days on which new members say that they joined, and the day for all other changes."""
    dated = listed.members.filter(pl.col("joined").is_between(listed.history_end, listed.day, "right"))
    days = {ticker: day for ticker, day in dated.select("ticker", "joined").iter_rows() if ticker not in was}
    # An index keeps its size, so its leavers had gone by the time that its newest member joined.
    return days, max(days.values(), default=max(listed.day, listed.history_end + DAY))


def _follow_renames(
    tx: Transaction,
    settings: Settings,
    was: Mapping[str, Entry],
    issuers: Mapping[str, str | None],
    day: date,
    notes: list[str],
) -> dict[str, str]:
    """Rename each member whose issuer has one ticker before and another now. Return new tickers by old."""

    def only_tickers(by_ticker: Mapping[str, str | None]) -> dict[str, str]:
        counts = Counter(by_ticker.values())
        return {issuer: ticker for ticker, issuer in by_ticker.items() if issuer and counts[issuer] == 1}

    before, now = only_tickers({ticker: entry.issuer for ticker, entry in was.items()}), only_tickers(issuers)
    moves = {old: now[issuer] for issuer, old in before.items() if issuer in now and now[issuer] not in was}
    renamed = {}
    for old, new in moves.items():
        known, instrument_id = Tickers(tx), was[old].instrument_id
        # The user, a provider or another list may have renamed it first.
        ticker = known.newest(instrument_id).ticker if instrument_id in known.symbols else new
        if ticker == old:
            # A ticker that passes straight to another company never ends, so no provider lists that.
            if old not in issuers and _provider_renames(tx, settings, instrument_id):
                continue
            try:
                notes += renames.rename(tx, instrument_id, new, day)
            except UsageError:
                notes.append(f"{old} seems to be {new} now. If so, run `mdlake merge {old} {new}`.")
                continue
        if ticker in (old, new):
            renamed[old] = new
    return renamed


def _provider_renames(tx: Transaction, settings: Settings, instrument_id: int) -> bool:
    """Tell whether to leave a rename to a provider that lists them, since it knows the exact day."""
    provider = instruments.row_of(tx, instrument_id)["provider"]
    has_bars = provider and last_bar(tx, instrument_id)
    return bool(has_bars) and "US" in open_provider(provider, settings).bulk.listing_changes


def _resolve_members(
    tx: Transaction,
    stored: list[Entry],
    issuers: Mapping[str, str | None],
    renamed: Mapping[str, str],
    day: date,
) -> dict[str, int]:
    """Find or add the instrument for each current ticker."""
    known = Tickers(tx)
    staying = {
        renamed.get(each.ticker, each.ticker): each.instrument_id for each in stored if each.is_current
    }
    found = {
        ticker: number
        for ticker, number in staying.items()
        # A purged member stays out, unless the user has added its ticker again.
        if ticker in issuers and (number in known.symbols or not known.knows(ticker))
    }
    found |= _register(tx, [ticker for ticker in issuers if ticker not in found and not known.knows(ticker)])
    former = {(entry.instrument_id, entry.ticker): entry.issuer for entry in stored}
    for ticker in sorted(issuers.keys() - found.keys()):
        span, _, number = known.under(ticker)[-1]
        newest = known.newest(number).ticker
        was_member = (number, ticker) in former
        if span.last < day and newest == ticker and issuers[ticker] == former.get((number, ticker), ""):
            set_delisting(tx, number, None)  # the same issuer is back
        elif span.last < day and (
            was_member or span.last < day - _LAG or (newest != ticker and newest in issuers)
        ):
            number, _ = tickers.add_issuer(tx, ticker, Span(span.last + DAY))
        found[ticker] = number
    return {ticker: found[ticker] for ticker in issuers}


def _register(tx: Transaction, new: Iterable[str]) -> dict[str, int]:
    return instruments.register(tx, (identify(each, MARKETS["US"], AssetClass.EQUITY) for each in new))


def _record_former_tickers(tx: Transaction, history: pl.DataFrame, current: Mapping[str, int]) -> None:
    """Give members the tickers that they had before, unless one of those may also mean another company."""
    known, found = Tickers(tx), {}
    repeated = set(history.filter(pl.col("ticker").is_duplicated())["ticker"])
    for (ticker,), rows in history.drop_nulls("now").sort("last").group_by("now"):
        if (number := current.get(ticker)) not in known.symbols or number in known.dated:
            continue
        if repeated & {ticker, *rows["ticker"]} or any(map(known.knows, rows["ticker"])):
            continue
        firsts, lasts = [date.min, *(day + DAY for day in rows["last"])], [*rows["last"], date.max]
        spans = zip([*rows["ticker"], ticker], firsts, lasts, strict=True)
        found[number] = [TickerSpan(Span(first, last), each, number) for each, first, last in spans]
    if found:
        tickers.record(tx, found)


def _known_spans(
    tx: Transaction, stored: list[Entry], listed: MemberList, current: Mapping[str, int]
) -> dict[tuple[int, str], list[Span]]:
    """Collect memberships by instrument and ticker: the list's history, and the stored ones after its end."""
    spans: dict[tuple[int, str], list[Span]] = defaultdict(list)
    later = Span(listed.history_end + DAY) if listed.history.height else Span()
    by_ticker = defaultdict(list)
    for entry in stored:
        spans[entry.instrument_id, entry.ticker] += within([entry.span], later)
        by_ticker[entry.ticker].append(entry)
    if listed.history.is_empty():
        return spans
    known = Tickers(tx)
    unseen = listed.history.remove(pl.col("now").is_in(list(current)))["ticker"].unique(maintain_order=True)
    if _register(tx, (ticker for ticker in unseen if ticker not in by_ticker and not known.knows(ticker))):
        known = Tickers(tx)
    for ticker, first, last, now in listed.history.iter_rows():
        span = Span.of(first, last or (listed.history_end if stored else None))
        # Days that were resolved before keep their instrument, which may have been corrected since.
        met = [entry for entry in by_ticker[ticker] if entry.span.meets(span)]
        for entry in met:
            spans[entry.instrument_id, ticker] += within([entry.span], span)
        if met:
            number = met[-1].instrument_id
        elif now in current:
            number = current[now]
        elif not last and ticker in current:
            number = current[ticker]
        elif known.knows(ticker):
            number = known.instrument_on(ticker, min(span.last, listed.history_end))
        else:
            number = by_ticker[ticker][-1].instrument_id  # it was purged
        spans[number, ticker] += without([span], *(entry.span for entry in met))
    return spans


def _apply_members(
    spans: dict[tuple[int, str], list[Span]], current: Mapping[str, int], days: Mapping[str, date], day: date
) -> None:
    """End the open memberships that are no longer current on `day`, and open one for each new member."""
    for (number, ticker), own in spans.items():
        if current.get(ticker) != number:
            own[:] = [
                kept
                for span in own
                for kept in (without([span], Span(day)) if span.last == date.max else [span])
            ]
    for ticker, number in current.items():
        if not any(span.last == date.max for span in spans[number, ticker]):
            spans[number, ticker].append(Span(days.get(ticker, day)))


def update_universe(tx: Transaction, name: str, before: list[Entry], after: list[Entry]) -> None:
    """Give a universe the days that `after` adds to `before`, and take away those that it drops."""
    changed = {entry.instrument_id for entry in set(before) ^ set(after)}
    if not (changed := changed & set(instruments.ids_by_symbol(tx).values())):
        return
    old, new = _spans_by_instrument(before), _spans_by_instrument(after)
    universe = Universe(tx, name)
    for member in changed:
        kept = without(universe.spans[member], *without(old[member], *new[member]))
        universe.spans[member] = [*kept, *without(new[member], *old[member])]
    universe.save(tx)


def _spans_by_instrument(entries: list[Entry]) -> dict[int, list[Span]]:
    spans = defaultdict(list)
    for entry in entries:
        spans[entry.instrument_id].append(entry.span)
    return spans


def _start_fetching(tx: Transaction, settings: Settings, joiners: list[int], changed: set[int]) -> None:
    """Give new members a provider. Past members without bars get theirs from a refresh, if one has them."""
    with_bars = tx.read(tables.SERIES).filter(pl.col("bars") > 0)[ID]
    idle = tx.read(tables.INSTRUMENTS, {*joiners, *changed}).filter(
        "active", pl.col("provider").is_null(), pl.col("delisted").is_null()
    )
    joining = pl.col(ID).is_in(joiners)
    lists.mark_from_list(tx, idle.filter(joining | ~pl.col(ID).is_in(with_bars.implode()))[ID])
    if ids := idle.filter(joining)[ID].to_list():
        routing.start_fetching(tx, settings, ids, settings.routes.equity)


def _describe(tx: Transaction, listed: MemberList, joiners: Mapping[str, int], source: str, run: int) -> None:
    """Store the types of the instruments that the provider describes, and new members' other details."""
    catalog = tx.read(tables.INSTRUMENTS).filter(_IS_US_EQUITY)
    # An instrument that no provider keeps current may be an earlier company with the same ticker.
    live = catalog.filter(pl.col("provider").is_not_null(), pl.col("delisted").is_null())
    typed = listed.directory.join(live, left_on="ticker", right_on="symbol")
    types.record(tx, dict(typed.select(ID, "type").iter_rows()), source)
    if not joiners:
        return
    ids = pl.DataFrame(
        {"ticker": list(joiners), ID: list(joiners.values())}, {"ticker": pl.String, ID: pl.Int32}
    )
    rows = listed.members.join(ids, "ticker").join(catalog, ID, suffix="_stored")
    # Bars that ended long before the member joined may be those of an earlier company with its ticker.
    ends = tx.read(tables.SERIES, rows[ID]).group_by(ID).agg(pl.max("last"))
    rows = rows.join(rows.join(ends, ID).filter(pl.col("last") < pl.col("joined") - 30 * DAY), ID, "anti")
    instruments.update(tx, rows.filter(pl.col("name_stored").is_null()).select(ID, "name"))
    sectors = rows.drop_nulls("sector").select(ID, "sector", "industry")
    fundamentals.record(tx, sectors.with_columns(known=listed.day, source=pl.lit(source), run=run))
    if found := dict(rows.drop_nulls("cik").select(ID, "cik").iter_rows()):
        ciks.record(tx, found)
