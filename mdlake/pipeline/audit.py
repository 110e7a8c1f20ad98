"""Audits, which read an instrument's whole daily history again in place of its last few days.

An instrument in doubt is audited on the next night, and then at growing intervals. The others take turns.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import cast

import polars as pl

from mdlake.config import Settings
from mdlake.ledger import doubts
from mdlake.ledger.doubts import NIGHT, Cause
from mdlake.model import calendars
from mdlake.model.schemas import ID, INSTANT
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import evidence
from mdlake.pipeline.plan import FetchTask, mappings_by_provider, split_by_symbol
from mdlake.providers.contract import HistoryCost
from mdlake.providers.registry import provider_class, reach
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction

# A correction needs a second night, and a long weekend may lie before it.
_DAYS_TO_CONFIRM = 4
_LONGEST_BACKOFF_DAYS = 24
# At least this many instruments that were never audited are read each night.
_FIRST_AUDITS = 50
_INACTIVE_AFTER = timedelta(days=7)
_AUDITED = pl.col("audited")


def with_audits(
    snapshot: Snapshot,
    tasks: list[FetchTask],
    settings: Settings,
    now: datetime,
    scarce: Collection[str],
) -> list[FetchTask]:
    """Widen the tasks of the instruments that are due for an audit to their whole daily history.

    `scarce` lists the providers whose quota has recently run out.
    """
    ordinary = {task.instrument_id: task for task in reversed(tasks) if _can_be_audited(task)}
    routine = {name for name in {task.provider for task in tasks} if _audits_routinely(name, name in scarce)}
    free = [each for each, task in ordinary.items() if task.provider in routine]
    fetched = snapshot.read(tables.SERIES, ordinary).drop_nulls("fetched_to")
    audits = fetched.select(ID).unique().join(snapshot.read(tables.AUDITS), ID, "left")
    days = settings.refresh.audit_days
    period = max(days - _DAYS_TO_CONFIRM, 1) if days else None
    due = _due_for_doubts(snapshot, audits, period, now)
    if period:
        daily = audits.filter(pl.col(ID).is_in(free)).join(
            fetched.filter(timeframe="1d").select(ID, "fetched_to"), ID
        )
        due |= _due_routinely(daily, period, now)
    whole = whole_histories(snapshot, [ordinary[each] for each in due], settings)
    # Daily bars come first, since they bring the actions that the other timeframes are adjusted by.
    planned = []
    for task in tasks:
        if (audit := whole.get(task.instrument_id)) and task is ordinary[task.instrument_id]:
            planned += [replace(audit, in_place_of=task)] if task.timeframe is Timeframe.D1 else [audit, task]
        else:
            planned.append(task)
    return planned


def whole_histories(
    snapshot: Snapshot, tasks: Collection[FetchTask], settings: Settings
) -> dict[int, FetchTask]:
    """Make a task for all the daily bars of each task's instrument, under its current provider symbol."""
    tasks = [task for task in tasks if _can_be_audited(task)]
    ids = [task.instrument_id for task in tasks]
    if not ids:
        return {}
    known = snapshot.read(tables.AUDITS, ids).select(ID, "start")
    # If no audit has recorded where the history begins, do not fetch before the first known day.
    firsts = [
        snapshot.read(tables.SERIES, ids).select(ID, start="first"),
        snapshot.read(tables.QUARANTINE, ids).drop_nulls("timeframe").select(ID, start="date"),
    ]
    oldest = pl.concat(firsts).group_by(ID).agg(pl.col("start").min().clip(calendars.FIRST_DAY, None))
    starts = dict(oldest.iter_rows()) | dict(known.iter_rows())
    mappings, whole = mappings_by_provider(snapshot, ids), {}
    for task in tasks:
        request, day = task.requests[-1], starts.get(task.instrument_id)
        market, depth = request.listing.market, reach(task.provider, Timeframe.D1, settings)
        start = day and calendars.day_start(market, day)
        own = mappings[task.instrument_id, task.provider]
        for symbol, first, end in split_by_symbol(own, market, start, request.end):
            if depth and first and first <= request.now - depth:
                first = None
            daily = replace(
                request,
                provider_symbol=symbol,
                timeframe=Timeframe.D1,
                start=first,
                end=end,
                actions_from=None,
            )
            whole[task.instrument_id] = replace(
                task, timeframe=Timeframe.D1, requests=[daily], complete=True, audit=True
            )
    return whole


def record(tx: Transaction, read: Sequence[FetchTask], now: datetime) -> None:
    """Record that these tasks read the whole history of their instruments."""
    if not read:
        return
    starts = [
        (task.instrument_id, start and calendars.local_date(task.requests[0].listing.market, start))
        for task in read
        for start in [task.requests[0].start]
    ]
    rows = pl.DataFrame(starts, {ID: pl.Int32, "start": pl.Date}, orient="row").unique(ID)
    # An earlier version may have stored these bars, and raised no doubt.
    evidence.review_history(tx, rows.join(tx.read(tables.AUDITS), ID, "anti")[ID], now)
    tx.put(tables.AUDITS, rows.with_columns(audited=pl.lit(now, INSTANT)))


def _audits_routinely(provider: str, scarce: bool) -> bool:
    cost = provider_class(provider).history_cost
    return cost is HistoryCost.FREE or (cost is HistoryCost.CHEAP and not scarce)


def _can_be_audited(task: FetchTask) -> bool:
    provider = provider_class(task.provider)
    affordable = provider.history_cost is not HistoryCost.MONEY
    return bool(task.requests) and not task.complete and affordable and Timeframe.D1 in provider.depth


def _nights_until(now: datetime | pl.Expr, then: pl.Expr) -> pl.Expr:
    return (now - then + NIGHT).dt.total_days()


def _due_for_doubts(snapshot: Snapshot, audits: pl.DataFrame, period: int | None, now: datetime) -> set[int]:
    """Pick the instruments in doubt that are due. They are read after 1, 2, 4, 8 days and so on."""
    open_doubts = snapshot.read(tables.DOUBTS).filter(doubts.IS_OPEN).join(audits, ID)
    longest = min(period or _LONGEST_BACKOFF_DAYS, _LONGEST_BACKOFF_DAYS)
    most = pl.when(cause=Cause.CHANGED_HISTORY.label).then(min(longest, 2)).otherwise(longest)
    wait = _nights_until(_AUDITED, pl.col("since")).clip(1, most)
    return set(open_doubts.filter((_nights_until(now, _AUDITED) >= wait).fill_null(True))[ID])


def _due_routinely(audits: pl.DataFrame, period: int, now: datetime) -> set[int]:
    """Pick the overdue instruments, and enough of the next oldest to spread the work evenly."""
    waited = _nights_until(now, _AUDITED)
    # A symbol that its provider has forgotten is never audited, and would stay at the head of the queue.
    is_inactive = pl.col("fetched_to") < pl.col("fetched_to").max() - _INACTIVE_AFTER
    inactive, audits = (
        audits.filter(is_inactive, (waited >= period).fill_null(True)),
        audits.remove(is_inactive),
    )
    waiting = audits.filter((waited > 0).fill_null(True)).sort("audited", ID)
    tonight = audits.height - waiting.height
    last_night = cast(datetime | None, waiting["audited"].max()) or now
    nights = max(_weekdays(last_night.date(), now.date()), 1)
    share = audits.height * nights * 7 // (5 * period)
    overdue = (
        pl.when(_AUDITED.is_null())
        .then(pl.int_range(pl.len()) < _FIRST_AUDITS - tonight)
        .otherwise(waited >= period)
    )
    return {*inactive[ID], *waiting.filter(overdue | (pl.int_range(pl.len()) < share - tonight))[ID]}


def _weekdays(after: date, through: date) -> int:
    return sum((through - timedelta(days=back)).weekday() < 5 for back in range((through - after).days))
