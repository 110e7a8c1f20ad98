"""Choosing the instruments whose whole daily history is read tonight, in place of the last few days.

An instrument in doubt is read on the next night, and then at growing intervals. The others take turns.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import cast

import polars as pl

from mdlake.config import RefreshSettings
from mdlake.ledger import doubts
from mdlake.ledger.doubts import NIGHT, Cause
from mdlake.model import calendars
from mdlake.model.schemas import ID, INSTANT
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import evidence
from mdlake.pipeline.plan import FetchTask, by_mapping, mappings_by_provider
from mdlake.providers.contract import HistoryCost
from mdlake.providers.registry import provider_class
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction

# A correction needs a second night, and a long weekend may lie before it.
_DAYS_TO_CONFIRM = 4
_LONGEST_BACKOFF_DAYS = 24
# A lake that was never audited is checked at this pace at least.
_FIRST_AUDITS = 50
_STOPPED_AFTER = timedelta(days=7)
_AUDITED = pl.col("audited")


def with_audits(
    snapshot: Snapshot,
    orders: list[FetchTask],
    settings: RefreshSettings,
    now: datetime,
    scarce: Collection[str],
) -> list[FetchTask]:
    """Have the `orders` of the instruments that are due ask for their whole daily history.

    `scarce` are the providers whose quota has lately run out.
    """
    ordinary = {order.instrument_id: order for order in reversed(orders) if _can_be_audited(order)}
    rotating = {name for name in {order.provider for order in orders} if _takes_turns(name, name in scarce)}
    free = [each for each, order in ordinary.items() if order.provider in rotating]
    fetched = snapshot.read(tables.SERIES, ordinary).drop_nulls("fetched_to")
    audits = fetched.select(ID).unique().join(snapshot.read(tables.AUDITS), ID, "left")
    period = max(settings.audit_days - _DAYS_TO_CONFIRM, 1) if settings.audit_days else None
    due = _in_doubt(snapshot, audits, period, now)
    if period:
        daily = audits.filter(pl.col(ID).is_in(free)).join(
            fetched.filter(timeframe="1d").select(ID, "fetched_to"), ID
        )
        due |= _in_turn(daily, period, now)
    whole = whole_histories(snapshot, [ordinary[each] for each in due])
    # Daily bars come first, since they bring the actions that the other timeframes are adjusted by.
    planned = []
    for order in orders:
        if (audit := whole.get(order.instrument_id)) and order is ordinary[order.instrument_id]:
            planned += (
                [replace(audit, in_place_of=order)] if order.timeframe is Timeframe.D1 else [audit, order]
            )
        else:
            planned.append(order)
    return planned


def whole_histories(snapshot: Snapshot, orders: Collection[FetchTask]) -> dict[int, FetchTask]:
    """Make an order for all the daily bars of each order's instrument, under its current provider symbol."""
    orders = [order for order in orders if _can_be_audited(order)]
    ids = [order.instrument_id for order in orders]
    if not ids:
        return {}
    known = snapshot.read(tables.AUDITS, ids).select(ID, "start")
    # Without a record of where the user had the history begin, it is not made longer.
    firsts = [
        snapshot.read(tables.SERIES, ids).select(ID, start="first"),
        snapshot.read(tables.QUARANTINE, ids).drop_nulls("timeframe").select(ID, start="date"),
    ]
    oldest = pl.concat(firsts).group_by(ID).agg(pl.col("start").min().clip(calendars.FIRST_DAY, None))
    starts = dict(oldest.iter_rows()) | dict(known.iter_rows())
    mappings, whole = mappings_by_provider(snapshot, ids), {}
    for order in orders:
        request, day = order.requests[-1], starts.get(order.instrument_id)
        market, depth = request.listing.market, provider_class(order.provider).depth[Timeframe.D1]
        start = day and calendars.day_start(market, day)
        own = mappings[order.instrument_id, order.provider]
        for symbol, first, end in by_mapping(own, market, start, request.end):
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
            whole[order.instrument_id] = replace(
                order, timeframe=Timeframe.D1, requests=[daily], complete=True, audit=True
            )
    return whole


def record(tx: Transaction, read: Sequence[FetchTask], now: datetime) -> None:
    """Note that these orders brought their instruments' whole histories."""
    if not read:
        return
    starts = [
        (order.instrument_id, start and calendars.local_date(order.requests[0].listing.market, start))
        for order in read
        for start in [order.requests[0].start]
    ]
    rows = pl.DataFrame(starts, {ID: pl.Int32, "start": pl.Date}, orient="row").unique(ID)
    # An earlier version may have stored these bars, and raised no doubt.
    evidence.review_history(tx, rows.join(tx.read(tables.AUDITS), ID, "anti")[ID], now)
    tx.put(tables.AUDITS, rows.with_columns(audited=pl.lit(now, INSTANT)))


def _takes_turns(provider: str, scarce: bool) -> bool:
    cost = provider_class(provider).history_cost
    return cost is HistoryCost.FREE or (cost is HistoryCost.CHEAP and not scarce)


def _can_be_audited(order: FetchTask) -> bool:
    provider = provider_class(order.provider)
    affordable = provider.history_cost is not HistoryCost.MONEY
    return bool(order.requests) and not order.complete and affordable and Timeframe.D1 in provider.depth


def _nights_until(now: datetime | pl.Expr, then: pl.Expr) -> pl.Expr:
    return (now - then + NIGHT).dt.total_days()


def _in_doubt(snapshot: Snapshot, audits: pl.DataFrame, period: int | None, now: datetime) -> set[int]:
    """Each wait is as long as the doubt was old at the last read, so reads come after 1, 2, 4, 8 ... days."""
    open_doubts = snapshot.read(tables.DOUBTS).filter(doubts.IS_OPEN).join(audits, ID)
    longest = min(period or _LONGEST_BACKOFF_DAYS, _LONGEST_BACKOFF_DAYS)
    most = pl.when(cause=Cause.CHANGED_HISTORY.label).then(min(longest, 2)).otherwise(longest)
    wait = _nights_until(_AUDITED, pl.col("since")).clip(1, most)
    return set(open_doubts.filter((_nights_until(now, _AUDITED) >= wait).fill_null(True))[ID])


def _in_turn(audits: pl.DataFrame, period: int, now: datetime) -> set[int]:
    """Pick those whose time is up, and enough of the next oldest that the nights share the work evenly."""
    waited = _nights_until(now, _AUDITED)
    # A symbol that its provider has forgotten is never audited, and would stay at the head of the queue.
    has_stopped = pl.col("fetched_to") < pl.col("fetched_to").max() - _STOPPED_AFTER
    stopped, audits = (
        audits.filter(has_stopped, (waited >= period).fill_null(True)),
        audits.remove(has_stopped),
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
    return {*stopped[ID], *waiting.filter(overdue | (pl.int_range(pl.len()) < share - tonight))[ID]}


def _weekdays(after: date, through: date) -> int:
    return sum((through - timedelta(days=back)).weekday() < 5 for back in range((through - after).days))
