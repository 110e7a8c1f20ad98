"""Fetching orders and committing what arrives in batches. The write lock is never held during a fetch."""

import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from typing import cast

import polars as pl

from mdlake.catalog import instruments
from mdlake.catalog.mappings import WRONG_MARKET, describe_mismatch
from mdlake.config import Settings
from mdlake.events import Progress
from mdlake.gaps.detection import place_of
from mdlake.gaps.states import ANSWERS, GapState
from mdlake.ingest.batch import BATCH_ACTIONS, COVERAGE, NEW_UNITS, Batch, stamp
from mdlake.ingest.merge import Merged
from mdlake.ledger import doubts
from mdlake.ledger.counts import CORRECTED, UNIT, by_kind
from mdlake.ledger.runs import FAILED, SUCCEEDED
from mdlake.model.enums import ActionKind, AssetClass, Basis
from mdlake.model.fundamentals import SUB_UNITS
from mdlake.model.schemas import ID, bar_schema
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import audit
from mdlake.pipeline.commit import BLOCKED, Commit
from mdlake.pipeline.plan import FetchTask, settled_history
from mdlake.pipeline.priority import quota_is_scarce
from mdlake.pipeline.run import Run
from mdlake.providers.contract import Cause, HistoryCost, Page
from mdlake.providers.registry import ProviderPool, provider_class
from mdlake.providers.tasks import Fetched, fetch_all
from mdlake.store import tables
from mdlake.store.series import advance_fetched
from mdlake.store.transaction import Transaction

# Storing what the providers answered.


_EVER = datetime(1800, 1, 1, tzinfo=UTC)
# A history with no actions at all, where this many are known, has lost them rather than taken them back.
_MANY_ACTIONS = 4
_ITEM = {
    ID: pl.Int32,
    **dict.fromkeys(["symbol", "timeframe", "source", "status", "cause", "reason"], pl.String),
}


@dataclass(frozen=True)
class Arrival:
    order: FetchTask
    fetched: Fetched

    @property
    def is_complete(self) -> bool:
        """Whether it holds all the daily history that the provider has."""
        page = self.fetched.page
        return self.order.complete and not self.fetched.error and bool(page and page.bars.height)


def store_arrivals(commit: Commit, arrivals: Sequence[Arrival], deliberate: bool) -> set[int]:
    """Deliver the providers' replies, and return the instruments whose stored history they contradict."""
    # An instrument may have been deleted while its bars were on their way.
    tx, catalog = commit.tx, commit.tx.read(tables.INSTRUMENTS)
    present = set(catalog[ID])
    groups = defaultdict(list)
    for arrival in sorted(arrivals, key=lambda arrival: arrival.order.instrument_id):
        if arrival.order.instrument_id in present:
            groups[arrival.order.timeframe, arrival.order.provider, arrival.order.rank].append(arrival)

    disputed: set[int] = set()
    for (timeframe, *_), group in sorted(groups.items(), key=lambda entry: -entry[0][0].length):
        items = pl.DataFrame([_item(arrival) for arrival in group], _ITEM, orient="row")
        pages = [(each.order.instrument_id, each.fetched.page) for each in group if each.fetched.page]
        if not pages:
            commit.log.record(items)
            continue
        # A bar counts as closed only if it had closed when it was requested.
        now, fills_gaps = group[0].fetched.request.now, group[0].order.fills
        delivery = _delivery(tx, group, pages, catalog, deliberate)
        if not deliberate:
            ids = pl.Series([owner for owner, _ in pages])
            delivery = replace(delivery, settled=settled_history(tx, ids, commit.settings.refresh, now))
        merged = commit.deliver(delivery, items, now=now, newest=not fills_gaps)
        disputed.update(merged.disputed)
        if not fills_gaps:
            cut_short = [each.order.instrument_id for each in group if _stopped_midway(each.fetched)]
            advance_fetched(tx, timeframe, merged.reached, cut_short)
            unsettled = [*disputed, *merged.blocked[ID]]
            _describe(tx, pages, catalog, unsettled)
            _record_new_units(commit, delivery, merged, unsettled)
            _note_checks(commit, group, delivery, merged, now)
    # A bar that waits for confirmation is missing from the lake, but not from its provider.
    heard = (each for each in arrivals if not (each.order.audit and each.order.instrument_id in disputed))
    commit.answers = pl.DataFrame([row for each in heard for row in _answers(each)], ANSWERS, orient="row")
    return disputed


def by_instrument(owned: Sequence[tuple[int, pl.DataFrame]]) -> pl.DataFrame:
    """One frame of several, each with its `instrument_id`."""
    owners = pl.DataFrame([(owner, rows.height) for owner, rows in owned], [ID, "rows"], orient="row")
    ids = owners.filter(pl.col("rows") > 0).select(pl.col(ID).cast(pl.Int32).repeat_by("rows").explode())
    return ids.hstack(pl.concat([rows for _, rows in owned], rechunk=True))


def _answers(arrival: Arrival) -> Iterator[tuple[object, ...]]:
    order, request, error = arrival.order, arrival.fetched.request, arrival.fetched.error
    name, timeframe = order.provider, order.timeframe
    depth = provider_class(name).depth.get(timeframe)
    start = request.start or _EVER
    oldest = min(max(start, request.now - depth), request.end) if depth else start
    reached = request.end
    if error and error.cause is not Cause.TOO_OLD:
        reached = max(oldest, (arrival.fetched.missing or (None,))[0] or oldest)
    elif error and not arrival.fetched.page:
        oldest = reached
    verdicts = [
        (start, oldest, GapState.TOO_OLD, f"{name} keeps no {timeframe} bars that old"),
        (oldest, reached, GapState.EMPTY, f"{name} has no bars for it"),
        (reached, request.end, GapState.FAILED, str(error)),
    ]
    for first, end, state, cause in verdicts:
        if first < end:
            span = (place_of(instant, timeframe, request.listing.market) for instant in (first, end))
            yield order.instrument_id, timeframe.value, *span, state.value, cause, name


def _delivery(
    tx: Transaction,
    group: list[Arrival],
    pages: list[tuple[int, Page]],
    catalog: pl.DataFrame,
    deliberate: bool,
) -> Batch:
    order, timeframe = group[0].order, group[0].order.timeframe
    complete = pl.Series(ID, [each.order.instrument_id for each in group if each.is_complete], pl.Int32)
    bars = by_instrument([(owner, page.bars) for owner, page in pages]).select(ID, *bar_schema(timeframe))
    if corrected := [(owner, page.close_sources) for owner, page in pages if page.close_sources is not None]:
        bars = bars.join(
            by_instrument(corrected).unique([ID, "date"]), [ID, "date"], "left", maintain_order="left"
        )
    return Batch(
        timeframe,
        order.provider,
        Basis.TRADED,
        order.rank,
        stamp(bars, timeframe, catalog),
        by_instrument([(owner, page.actions) for owner, page in pages]).select(*BATCH_ACTIONS),
        _coverage(tx, pages, complete, order.provider),
        deliberate,
        complete=complete,
        new_units=_new_units(pages, catalog),
    )


def _coverage(
    tx: Transaction, pages: list[tuple[int, Page]], complete: pl.Series, source: str
) -> pl.DataFrame:
    """List the days for which the pages have all actions. History that a provider has dropped is not."""
    known = tx.read(tables.ACTIONS, complete).filter(source=source).group_by(ID).len()
    many, whole = set(known.filter(pl.col("len") >= _MANY_ACTIONS)[ID]), set(complete)
    spans = []
    for owner, page in pages:
        if not page.action_dates or (owner in many and page.actions.is_empty()):
            continue
        first, last = page.action_dates
        if owner in whole:
            first = max(first, cast(date, page.bars["date"].min()))
        spans += [(owner, kind.value, first, last) for kind in (ActionKind.SPLIT, ActionKind.DIVIDEND)]
    return pl.DataFrame(spans, COVERAGE, orient="row").filter(pl.col("first") <= pl.col("last"))


def _new_units(pages: list[tuple[int, Page]], catalog: pl.DataFrame) -> pl.DataFrame:
    """Find the instruments that the provider now quotes in another unit of their currency, as GBP for GBp."""
    labels, changed = dict(catalog.select(ID, "currency").iter_rows()), {}
    for owner, page in pages:
        old, new = (SUB_UNITS.get(label or "", (label, 1)) for label in (labels[owner], page.currency))
        if old[0] == new[0] and old[1] != new[1]:
            changed[owner] = new[1] / old[1]
    return pl.DataFrame(list(changed.items()), NEW_UNITS, orient="row")


def _record_new_units(commit: Commit, delivery: Batch, merged: Merged, unsettled: list[int]) -> None:
    """Count a new unit as a correction where it changed stored bars, so that `undo` finds it."""
    if (units := delivery.new_units.remove(pl.col(ID).is_in(unsettled))).height:
        changed = units.join(merged.counts.filter(outcome="updated"), ID, "semi")
        counts = by_kind(changed.with_columns(kind=pl.lit(UNIT)), CORRECTED)
        timeframe = pl.lit(delivery.timeframe.value)
        commit.log.record(pl.DataFrame(schema=_ITEM), counts.with_columns(timeframe=timeframe))


def _note_checks(
    commit: Commit, group: list[Arrival], delivery: Batch, merged: Merged, now: datetime
) -> None:
    """Record the whole histories that were read, and settle the doubts that they have answered."""
    audit.record(commit.tx, [each.order for each in group if each.is_complete], now)
    checked = delivery.complete
    # Where a whole history costs money, the overlap is the only second read that there will be.
    if (
        delivery.timeframe is Timeframe.D1
        and provider_class(delivery.source).history_cost is HistoryCost.MONEY
    ):
        checked = delivery.bars[ID].unique()
    if checked.len():
        days = delivery.bars.group_by(ID).agg(first=pl.col("date").min())
        agreeing = days.filter(
            pl.col(ID).is_in(checked.implode()), ~pl.col(ID).is_in(merged.disputed.implode())
        )
        doubts.settle_confirmed(commit.tx, agreeing, merged.unconfirmed, commit.run, now)


def _item(arrival: Arrival) -> tuple[object, ...]:
    order, fetched = arrival.order, arrival.fetched
    series = (order.instrument_id, order.symbol, order.timeframe.value, order.provider)
    if fetched.error is None and (page := fetched.page):
        listing, now = fetched.request.listing, fetched.request.now
        if mismatch := describe_mismatch(listing, order.provider, page.zone, page.asset_class, now):
            return (*series, SUCCEEDED, WRONG_MARKET, mismatch)
    # A gap keeps its own account of failures.
    if fetched.error is None or order.fills:
        return (*series, SUCCEEDED, None, None)
    reason = str(fetched.error)
    if fetched.page and fetched.missing:
        first, last = fetched.missing
        reason += f" Not fetched: {_minute(first) if first else 'the start'} to {_minute(last)} UTC."
    return (*series, FAILED, fetched.error.cause.value, reason)


def _minute(instant: datetime) -> str:
    return f"{instant.astimezone(UTC):%Y-%m-%d %H:%M}"


def _stopped_midway(fetched: Fetched) -> bool:
    return fetched.missing is not None and fetched.missing[1] >= fetched.request.end


def _describe(
    tx: Transaction, pages: list[tuple[int, Page]], catalog: pl.DataFrame, unsettled: list[int]
) -> None:
    """Take names from the provider, and the quote unit where the symbol does not settle it.

    A unit belongs to its prices, so it waits while those of the `unsettled` instruments do.
    """
    told = pl.DataFrame(
        [(owner, page.name, page.currency) for owner, page in pages],
        {ID: pl.Int32, "name": pl.String, "currency": pl.String},
        orient="row",
    )
    priced = catalog.filter(pl.col("asset_class").is_in([AssetClass.EQUITY.value, AssetClass.FUTURE.value]))
    priced = priced.remove(pl.col(ID).is_in(unsettled))
    instruments.update(
        tx, told.with_columns(pl.when(pl.col(ID).is_in(priced[ID].implode())).then("currency"))
    )


_BATCH_ROWS = 1_000_000
# Commits start frequent, so that little is lost to an early kill, and thin out, since each rewrites files.
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 3, 120
# A long history can fail in ways that the last few days do not.
_AUDIT_FAULTS = (Cause.BAD_REPLY, Cause.TOO_OLD, Cause.TIMEOUT, Cause.UNAVAILABLE)


@dataclass
class Collected:
    halted: set[str] = field(default_factory=set)  # the providers that were given up on
    disputed: dict[int, FetchTask] = field(
        default_factory=dict
    )  # those whose reply contradicts stored history


class _Batch:
    def __init__(self, run: Run, deliberate: bool) -> None:
        self._run, self._deliberate = run, deliberate
        self._arrivals: list[Arrival] = []
        self.disputed: dict[int, FetchTask] = {}
        self._rows, self._wait, self._since = 0, _FIRST_WAIT_SECONDS, time.monotonic()

    def add(self, arrival: Arrival) -> None:
        self._arrivals.append(arrival)
        self._rows += arrival.fetched.page.bars.height if arrival.fetched.page else 0

    def commit_if_due(self) -> None:
        if self._rows >= _BATCH_ROWS or time.monotonic() - self._since >= self._wait:
            self.commit()

    def commit(self) -> None:
        arrivals, self._arrivals = self._arrivals, []
        if not arrivals:
            return
        with self._run.commit() as commit:
            _clear_blockages(commit, [each.order.instrument_id for each in arrivals if each.order.audit])
            disputed = store_arrivals(commit, arrivals, self._deliberate)
        self.disputed |= {
            each.order.instrument_id: each.order for each in arrivals if each.order.instrument_id in disputed
        }
        self._rows, self._wait, self._since = 0, min(2 * self._wait, _LONGEST_WAIT_SECONDS), time.monotonic()


def collect(run: Run, orders: list[FetchTask], deliberate: bool, task: str) -> Collected:
    """Fetch and store every order. An audit that fails does not cost its instrument the new bars."""
    halted, batch, unaudited = set(), _Batch(run, deliberate), []
    total = sum(len(order.requests) for order in orders)
    run.store.bus.publish(Progress(task, 0, total))
    try:
        with closing(fetch(run.providers, run.settings, orders, batch.commit_if_due)) as arrivals:
            for done, arrival in enumerate(arrivals, 1):
                order, fetched = arrival.order, arrival.fetched
                if fetched.halted:
                    halted.add(fetched.provider)
                if not (order.audit and fetched.error):
                    batch.add(arrival)
                elif order.in_place_of and fetched.error.cause in _AUDIT_FAULTS and not fetched.halted:
                    unaudited.append(order.in_place_of)
                elif order.in_place_of:
                    batch.add(Arrival(order, replace(fetched, page=None, missing=None)))
                run.store.bus.publish(Progress(task, done, total))
                if done < total:
                    batch.commit_if_due()
    except KeyboardInterrupt:
        batch.commit()
        raise
    run.store.bus.publish(Progress("Storing bars and features", 0, None))
    batch.commit()
    again = collect(run, unaudited, deliberate, task) if unaudited else Collected()
    return Collected(halted | again.halted, batch.disputed | again.disputed)


def collect_and_audit(run: Run, orders: list[FetchTask], deliberate: bool) -> set[str]:
    """Collect a refresh's orders with tonight's audits. Returns the providers that were given up on."""
    if not deliberate:
        scarce = [name for name in {each.provider for each in orders} if quota_is_scarce(run, name)]
        orders = audit.with_audits(run.store.snapshot(), orders, run.settings.refresh, run.clock(), scarce)
    first = collect(run, orders, deliberate, "Fetching")
    # Reading a disputed history at once saves its correction a night.
    read = {order.instrument_id for order in orders if order.complete}
    unread = [
        order
        for order in first.disputed.values()
        if order.instrument_id not in read
        and order.provider not in first.halted
        and not quota_is_scarce(run, order.provider)
    ]
    if not (whole := list(audit.whole_histories(run.store.snapshot(), unread).values())):
        return first.halted
    return first.halted | collect(run, whole, False, "Reading whole histories again").halted


def _clear_blockages(commit: Commit, ids: list[int]) -> None:
    """Let a whole history decide whether a series is blocked, where this run has already read its overlap."""
    items = commit.tx.read(tables.RUN_ITEMS, [commit.run] if ids else [])
    blocked = items.filter(pl.col(ID).is_in(ids), timeframe=Timeframe.D1.value, cause=BLOCKED)
    if blocked.height:
        commit.tx.put(
            tables.RUN_ITEMS, blocked.with_columns(status=pl.lit(SUCCEEDED), cause=None, reason=None)
        )


def fetch(
    pool: ProviderPool,
    settings: Settings,
    orders: list[FetchTask],
    while_waiting: Callable[[], None] = lambda: None,
) -> Generator[Arrival, None, None]:
    """The answer to each request, as it comes."""
    order_of = {id(request): order for order in orders for request in order.requests}
    providers = {
        name: pool.open(name, settings.provider(name)) for name in {each.provider for each in orders}
    }
    jobs = [(providers[order.provider], request) for order in orders for request in order.requests]
    with closing(fetch_all(jobs, while_waiting=while_waiting)) as results:
        for fetched in results:
            yield Arrival(order_of[id(fetched.request)], fetched)
