"""Fetching bars and committing the replies. The write lock is never held during a fetch.

1. Tasks that are due for an audit are widened to the whole daily history (`collect_and_audit`).
2. Tasks that take fewer requests as part of a whole market's days go that way (`whole_market/`).
3. The others' replies are buffered as they arrive, and committed every so often (`collect`).
4. Each commit turns its replies into one batch for each timeframe and provider (`_store_replies`).
"""

import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from typing import cast

import polars as pl

from mdlake.catalog import instruments, types
from mdlake.catalog.mappings import WRONG_MARKET, describe_mismatch
from mdlake.catalog.spans import DAY
from mdlake.config import Settings
from mdlake.events import Progress
from mdlake.gaps.states import ANSWERS
from mdlake.ingest.batch import BATCH_ACTIONS, COVERAGE, NEW_UNITS, Batch
from mdlake.ingest.merge import MergeResult
from mdlake.ledger import doubts
from mdlake.ledger.counts import CORRECTED, UNIT, by_kind
from mdlake.ledger.runs import FAILED, SUCCEEDED
from mdlake.model.calendars import FIRST_DAY, local_date, with_time_columns
from mdlake.model.enums import ActionKind, AssetClass, Basis, GapState, Rank
from mdlake.model.fundamentals import SUB_UNITS
from mdlake.model.schemas import ID, bar_schema
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import audit, spin_offs
from mdlake.pipeline.commit import BLOCKED, Commit
from mdlake.pipeline.plan import MANY_ACTIONS, FetchTask, quota_is_scarce, settled_history
from mdlake.pipeline.run import Run
from mdlake.pipeline.whole_market import progress
from mdlake.pipeline.whole_market.load import load
from mdlake.pipeline.whole_market.plan import Job, choose
from mdlake.prices.missing_bars import place_of
from mdlake.providers.bulk_tasks import fetch_cheaply
from mdlake.providers.contract import Cause, HistoryCost, Page, Request
from mdlake.providers.registry import ProviderPool, provider_class, reach
from mdlake.providers.tasks import Fetched
from mdlake.store import tables
from mdlake.store.series import advance_fetched
from mdlake.store.transaction import Transaction

_EVER = datetime(1800, 1, 1, tzinfo=UTC)
_ITEM = {
    ID: pl.Int32,
    **dict.fromkeys(["symbol", "timeframe", "source", "status", "cause", "reason"], pl.String),
}
_COMMIT_ROWS = 1_000_000
# The first commits come soon, so that an early kill loses little. Later ones wait, as each rewrites files.
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 3, 120
# A long history can fail in ways that the last few days do not.
_LONG_HISTORY_ERRORS = (Cause.BAD_REPLY, Cause.TOO_OLD, Cause.TIMEOUT, Cause.UNAVAILABLE)


@dataclass(frozen=True)
class Reply:
    task: FetchTask
    fetched: Fetched

    @property
    def is_complete(self) -> bool:
        """Return whether this reply has all of the daily history that the provider has."""
        page = self.fetched.page
        return self.task.complete and not self.fetched.error and bool(page and page.bars.height)


@dataclass
class Collected:
    halted: set[str] = field(default_factory=set)  # the providers that were given up on
    # The tasks whose replies contradict stored history, by instrument.
    disputed: dict[int, FetchTask] = field(default_factory=dict)
    markets: list[Job] = field(default_factory=list)  # the whole markets that were read to the end


def collect_and_audit(run: Run, tasks: list[FetchTask], deliberate: bool) -> Collected:
    """Fetch a refresh's tasks and tonight's audits."""
    if not deliberate:
        scarce = [name for name in {each.provider for each in tasks} if quota_is_scarce(run, name)]
        tasks = audit.with_audits(run.store.snapshot(), tasks, run.settings, run.clock(), scarce)
    first = collect(run, tasks, deliberate, "Fetching")
    # Reading a disputed history now lets it be corrected one night sooner.
    read = {task.instrument_id for task in tasks if task.complete}
    unread = [
        task
        for task in first.disputed.values()
        if task.instrument_id not in read
        and task.provider not in first.halted
        and not quota_is_scarce(run, task.provider)
    ]
    if whole := list(audit.whole_histories(run.store.snapshot(), unread, run.settings).values()):
        first.halted |= collect(run, whole, False, "Reading whole histories again").halted
    return first


def collect(run: Run, tasks: list[FetchTask], deliberate: bool, title: str) -> Collected:
    """Fetch and store every task, in the way that takes the fewest requests.

    `deliberate` means that the user asked for these very days. `title` labels the progress bar.
    """
    jobs, others = choose(run, tasks, deliberate)
    ended = [load(run, job, title) for job in jobs]
    collected = _collect_by_symbol(run, others, deliberate, title) if others or not jobs else Collected()
    collected.halted |= {job.provider.name for job, end in zip(jobs, ended, strict=True) if end is None}
    collected.markets = [job for job in ended if job and job.is_tracked]
    return collected


def _collect_by_symbol(run: Run, tasks: list[FetchTask], deliberate: bool, title: str) -> Collected:
    """Fetch and store every task by itself. If an audit fails, the last few days are fetched instead."""
    halted, buffer, unaudited = set(), _ReplyBuffer(run, deliberate), []
    total = sum(len(task.requests) for task in tasks)
    run.store.bus.publish(Progress(title, 0, total))
    try:
        with closing(fetch(run.providers, run.settings, tasks, buffer.commit_if_due)) as replies:
            for done, reply in enumerate(replies, 1):
                task, fetched = reply.task, reply.fetched
                if fetched.halted:
                    halted.add(fetched.provider)
                if not (task.audit and fetched.error):
                    buffer.add(reply)
                elif task.in_place_of and fetched.error.cause in _LONG_HISTORY_ERRORS and not fetched.halted:
                    unaudited.append(task.in_place_of)
                elif task.in_place_of:
                    buffer.add(Reply(task, replace(fetched, page=None, missing=None)))
                run.store.bus.publish(Progress(title, done, total))
                if done < total:
                    buffer.commit_if_due()
    except KeyboardInterrupt:
        buffer.commit()
        raise
    run.store.bus.publish(Progress("Storing bars and features", 0, None))
    buffer.commit()
    again = _collect_by_symbol(run, unaudited, deliberate, title) if unaudited else Collected()
    return Collected(halted | again.halted, buffer.disputed | again.disputed)


def fetch(
    pool: ProviderPool,
    settings: Settings,
    tasks: list[FetchTask],
    while_waiting: Callable[[], None] = lambda: None,
) -> Generator[Reply, None, None]:
    """Yield the reply to each request as it arrives."""
    task_of = {id(request): task for task in tasks for request in task.requests}
    providers = {name: pool.open(name, settings.provider(name)) for name in {each.provider for each in tasks}}
    jobs = [(providers[task.provider], request) for task in tasks for request in task.requests]
    with closing(fetch_cheaply(jobs, while_waiting=while_waiting)) as results:
        for fetched in results:
            yield Reply(task_of[id(fetched.request)], fetched)


class _ReplyBuffer:
    """The replies that have arrived since the last commit."""

    def __init__(self, run: Run, deliberate: bool) -> None:
        self._run, self._deliberate = run, deliberate
        self._replies: list[Reply] = []
        self.disputed: dict[int, FetchTask] = {}
        self._rows, self._wait, self._since = 0, _FIRST_WAIT_SECONDS, time.monotonic()

    def add(self, reply: Reply) -> None:
        self._replies.append(reply)
        self._rows += reply.fetched.page.bars.height if reply.fetched.page else 0

    def commit_if_due(self) -> None:
        if self._rows >= _COMMIT_ROWS or time.monotonic() - self._since >= self._wait:
            self.commit()

    def commit(self) -> None:
        replies, self._replies = self._replies, []
        if not replies:
            return
        with self._run.commit() as commit:
            _clear_blockages(commit, [each.task.instrument_id for each in replies if each.task.audit])
            disputed = _store_replies(commit, replies, self._deliberate)
            _record_requests(commit.tx, self._answered(replies, disputed))
        self.disputed |= {
            each.task.instrument_id: each.task for each in replies if each.task.instrument_id in disputed
        }
        self._rows, self._wait, self._since = 0, min(2 * self._wait, _LONGEST_WAIT_SECONDS), time.monotonic()

    def _answered(self, replies: list[Reply], disputed: set[int]) -> list[tuple[FetchTask, Request]]:
        """Select the answered daily requests whose days a later run could otherwise ask for again."""
        run, names = self._run, {each.task.provider for each in replies}
        opened = [run.providers.open(name, run.settings.provider(name)) for name in names]
        tracked = {
            each.name for each in opened if each.has_plans or each.bulk.markets or each.bulk.listing_changes
        }
        daily = [
            each
            for each in replies
            if each.task.timeframe is Timeframe.D1
            and (
                each.task.extends
                or (each.task.provider in tracked and each.task.rank is Rank.PROVIDER and not each.task.fills)
            )
        ]
        failed = {
            each.task.instrument_id
            for each in daily
            if (each.fetched.error and not each.fetched.error.cause.is_final)
            or (each.task.instrument_id in disputed and not each.task.extends)
        }
        return [(each.task, each.fetched.request) for each in daily if each.task.instrument_id not in failed]


def _record_requests(tx: Transaction, answered: list[tuple[FetchTask, Request]]) -> None:
    """Record the days that were asked for by symbol. The last of them may not have been published yet."""
    rows = []
    for task, request in answered:
        market = request.listing.market
        start, end = request.start and local_date(market, request.start), local_date(market, request.end)
        whole = task.extends or (task.complete and not task.audit)
        days = start or FIRST_DAY, end - DAY, start if whole else None
        rows.append((task.provider, task.instrument_id, request.provider_symbol, *days, whole))
    progress.extend_fetched(tx, pl.DataFrame(rows, progress.REQUESTED, orient="row"))


def _clear_blockages(commit: Commit, ids: list[int]) -> None:
    """Forget that the overlap blocked these series in this run, so that their whole histories decide."""
    items = commit.tx.read(tables.RUN_ITEMS, [commit.run] if ids else [])
    blocked = items.filter(pl.col(ID).is_in(ids), timeframe=Timeframe.D1.value, cause=BLOCKED)
    if blocked.height:
        commit.tx.put(
            tables.RUN_ITEMS, blocked.with_columns(status=pl.lit(SUCCEEDED), cause=None, reason=None)
        )


def _store_replies(commit: Commit, replies: Sequence[Reply], deliberate: bool) -> set[int]:
    """Deliver the providers' replies, and return the instruments whose stored history they contradict."""
    # An instrument may have been deleted while its bars were on their way.
    tx, catalog = commit.tx, commit.tx.read(tables.INSTRUMENTS)
    present = set(catalog[ID])
    groups = defaultdict(list)
    for reply in sorted(replies, key=lambda reply: reply.task.instrument_id):
        if reply.task.instrument_id in present:
            groups[reply.task.timeframe, reply.task.provider, reply.task.rank, reply.task.extends].append(
                reply
            )

    disputed: set[int] = set()
    for (timeframe, *_), group in sorted(groups.items(), key=lambda entry: -entry[0][0].length):
        items = pl.DataFrame([_item(reply) for reply in group], _ITEM, orient="row")
        pages = [(each.task.instrument_id, each.fetched.page) for each in group if each.fetched.page]
        if not pages:
            commit.log.record(items)
            continue
        # A bar counts as closed only if it had closed when it was requested.
        now, fills_gaps = group[0].fetched.request.now, group[0].task.fills
        batch = _as_batch(tx, group, pages, catalog, deliberate)
        if not (deliberate or group[0].task.extends):
            ids = pl.Series([instrument_id for instrument_id, _ in pages])
            batch = replace(batch, settled=settled_history(tx, ids, commit.settings.refresh, now))
        merged = commit.deliver(batch, items, now=now, newest=not fills_gaps)
        disputed.update(merged.disputed)
        if group[0].task.extends and batch.rank is Rank.FALLBACK:
            spin_offs.take_from_history(commit, batch.source, pages)
        if not fills_gaps:
            cut_short = [each.task.instrument_id for each in group if _stopped_midway(each.fetched)]
            advance_fetched(tx, timeframe, merged.reached, cut_short)
            unsettled = [*disputed, *merged.blocked[ID]]
            _update_names_and_units(tx, pages, catalog, unsettled)
            types.record(tx, {instrument_id: page.type for instrument_id, page in pages}, batch.source)
            _record_new_units(commit, batch, merged, unsettled)
            _record_audits(commit, group, batch, merged, now)
    # A bar that waits for confirmation is missing from the lake, but not from its provider.
    answering = (each for each in replies if not (each.task.audit and each.task.instrument_id in disputed))
    commit.answers = pl.DataFrame(
        [row for each in answering for row in _gap_answers(each, commit.settings)], ANSWERS, orient="row"
    )
    return disputed


def _item(reply: Reply) -> tuple[object, ...]:
    """Make a reply's row for the ledger, in the columns of `_ITEM`."""
    task, fetched = reply.task, reply.fetched
    series = (task.instrument_id, task.symbol, task.timeframe.value, task.provider)
    if fetched.error is None and (page := fetched.page):
        listing, now = fetched.request.listing, fetched.request.now
        if mismatch := describe_mismatch(listing, task.provider, page.zone, page.asset_class, now):
            return (*series, SUCCEEDED, WRONG_MARKET, mismatch)
    # A failure to fill a gap is recorded on the gap.
    if fetched.error is None or task.fills:
        return (*series, SUCCEEDED, None, None)
    reason = str(fetched.error)
    if fetched.page and fetched.missing:
        first, last = fetched.missing
        reason += f" Not fetched: {_minute(first) if first else 'the start'} to {_minute(last)} UTC."
    return (*series, FAILED, fetched.error.cause.value, reason)


def _minute(instant: datetime) -> str:
    return f"{instant.astimezone(UTC):%Y-%m-%d %H:%M}"


def _as_batch(
    tx: Transaction,
    group: list[Reply],
    pages: list[tuple[int, Page]],
    catalog: pl.DataFrame,
    deliberate: bool,
) -> Batch:
    task, timeframe = group[0].task, group[0].task.timeframe
    complete = pl.Series(ID, [each.task.instrument_id for each in group if each.is_complete], pl.Int32)
    bars = _concat_with_ids([(instrument_id, page.bars) for instrument_id, page in pages]).select(
        ID, *bar_schema(timeframe)
    )
    if corrected := [
        (instrument_id, page.close_sources) for instrument_id, page in pages if page.close_sources is not None
    ]:
        bars = bars.join(
            _concat_with_ids(corrected).unique([ID, "date"]), [ID, "date"], "left", maintain_order="left"
        )
    return Batch(
        timeframe,
        task.provider,
        Basis.TRADED,
        task.rank,
        with_time_columns(bars, timeframe, catalog),
        _concat_with_ids([(instrument_id, page.actions) for instrument_id, page in pages]).select(
            *BATCH_ACTIONS
        ),
        _coverage(tx, pages, complete, task.provider),
        deliberate,
        complete=complete,
        new_units=_new_units(pages, catalog),
    )


def _concat_with_ids(frames: Sequence[tuple[int, pl.DataFrame]]) -> pl.DataFrame:
    """Concatenate frames, giving each its `instrument_id`."""
    sizes = pl.DataFrame(
        [(instrument_id, rows.height) for instrument_id, rows in frames], [ID, "rows"], orient="row"
    )
    ids = sizes.filter(pl.col("rows") > 0).select(pl.col(ID).cast(pl.Int32).repeat_by("rows").explode())
    return ids.hstack(pl.concat([rows for _, rows in frames], rechunk=True))


def _coverage(
    tx: Transaction, pages: list[tuple[int, Page]], complete: pl.Series, source: str
) -> pl.DataFrame:
    """List the days for which the pages have every action, without history that the provider dropped."""
    known = tx.read(tables.ACTIONS, complete).filter(source=source).group_by(ID).len()
    many, whole = set(known.filter(pl.col("len") >= MANY_ACTIONS)[ID]), set(complete)
    spans = []
    for instrument_id, page in pages:
        if not page.action_dates or (instrument_id in many and page.actions.is_empty()):
            continue
        first, last = page.action_dates
        if instrument_id in whole:
            first = max(first, cast(date, page.bars["date"].min()))
        spans += [
            (instrument_id, kind.value, first, last) for kind in (ActionKind.SPLIT, ActionKind.DIVIDEND)
        ]
    return pl.DataFrame(spans, COVERAGE, orient="row").filter(pl.col("first") <= pl.col("last"))


def _new_units(pages: list[tuple[int, Page]], catalog: pl.DataFrame) -> pl.DataFrame:
    """Find the instruments that the provider now quotes in another unit of their currency, as GBP for GBp."""
    labels, changed = dict(catalog.select(ID, "currency").iter_rows()), {}
    for instrument_id, page in pages:
        old, new = (
            SUB_UNITS.get(label or "", (label, 1)) for label in (labels[instrument_id], page.currency)
        )
        if old[0] == new[0] and old[1] != new[1]:
            changed[instrument_id] = new[1] / old[1]
    return pl.DataFrame(list(changed.items()), NEW_UNITS, orient="row")


def _stopped_midway(fetched: Fetched) -> bool:
    return fetched.missing is not None and fetched.missing[1] >= fetched.request.end


def _update_names_and_units(
    tx: Transaction, pages: list[tuple[int, Page]], catalog: pl.DataFrame, unsettled: list[int]
) -> None:
    """Store the names that the provider gives, and the quote units of stocks and futures.

    A unit must match the stored prices, so it stays as it is for the `unsettled` instruments.
    """
    described = pl.DataFrame(
        [(instrument_id, page.name, page.currency) for instrument_id, page in pages],
        {ID: pl.Int32, "name": pl.String, "currency": pl.String},
        orient="row",
    )
    priced = catalog.filter(pl.col("asset_class").is_in([AssetClass.EQUITY.value, AssetClass.FUTURE.value]))
    priced = priced.remove(pl.col(ID).is_in(unsettled))
    instruments.update(
        tx, described.with_columns(pl.when(pl.col(ID).is_in(priced[ID].implode())).then("currency"))
    )


def _record_new_units(commit: Commit, batch: Batch, merged: MergeResult, unsettled: list[int]) -> None:
    """Count a new unit as a correction where it changed stored bars, so that `undo` finds it."""
    if (units := batch.new_units.remove(pl.col(ID).is_in(unsettled))).height:
        changed = units.join(merged.counts.filter(outcome="updated"), ID, "semi")
        counts = by_kind(changed.with_columns(kind=pl.lit(UNIT)), CORRECTED)
        timeframe = pl.lit(batch.timeframe.value)
        commit.log.record(pl.DataFrame(schema=_ITEM), counts.with_columns(timeframe=timeframe))


def _record_audits(
    commit: Commit, group: list[Reply], batch: Batch, merged: MergeResult, now: datetime
) -> None:
    """Record the whole histories that were read, and settle the doubts that they answer."""
    audit.record(commit.tx, [each.task for each in group if each.is_complete], now)
    checked = batch.complete
    # If a whole history costs money, it is never audited, so the overlap has to confirm the stored bars.
    if batch.timeframe is Timeframe.D1 and provider_class(batch.source).history_cost is HistoryCost.MONEY:
        checked = batch.bars[ID].unique()
    if checked.len():
        days = batch.bars.group_by(ID).agg(first=pl.col("date").min())
        agreeing = days.filter(
            pl.col(ID).is_in(checked.implode()), ~pl.col(ID).is_in(merged.disputed.implode())
        )
        doubts.settle_confirmed(commit.tx, agreeing, merged.unconfirmed, commit.run, now)


def _gap_answers(reply: Reply, settings: Settings) -> Iterator[tuple[object, ...]]:
    """Yield rows of `ANSWERS`, which say why any bar that is still missing from the range was not given."""
    task, request, error = reply.task, reply.fetched.request, reply.fetched.error
    name, timeframe = task.provider, task.timeframe
    depth = reach(name, timeframe, settings)
    start = request.start or _EVER
    oldest = min(max(start, request.now - depth), request.end) if depth else start
    reached = request.end
    if error and error.cause is not Cause.TOO_OLD:
        reached = max(oldest, (reply.fetched.missing or (None,))[0] or oldest)
    elif error and not reply.fetched.page:
        oldest = reached
    ranges = [
        (start, oldest, GapState.TOO_OLD, f"{name} keeps no {timeframe} bars that old"),
        (oldest, reached, GapState.EMPTY, f"{name} has no bars for it"),
        (reached, request.end, GapState.FAILED, str(error)),
    ]
    for first, end, state, cause in ranges:
        if first < end:
            span = (place_of(instant, timeframe, request.listing.market) for instant in (first, end))
            yield task.instrument_id, timeframe.value, *span, state.value, cause, name
