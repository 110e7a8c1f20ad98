"""Fetching orders and committing what arrives in batches. The write lock is never held during a fetch."""

import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field, replace

import polars as pl

from mdlake.config import Settings
from mdlake.events import Progress
from mdlake.ingest import audit
from mdlake.ingest.ledger import SUCCEEDED, Run
from mdlake.ingest.plan import Order
from mdlake.jobs.closing import catch_up
from mdlake.jobs.nightly.arrivals import Arrival, store_arrivals
from mdlake.jobs.nightly.priority import quota_is_scarce
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.providers.contract import Cause
from mdlake.providers.fetching import fetch_all
from mdlake.providers.pool import ProviderPool
from mdlake.store import tables
from mdlake.store.transaction import Transaction

_BATCH_ROWS = 1_000_000
# Commits start frequent, so that little is lost to an early kill, and thin out, since each rewrites files.
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 3, 120
# A long history can fail in ways that the last few days do not.
_AUDIT_FAULTS = (Cause.BAD_REPLY, Cause.TOO_OLD, Cause.TIMEOUT, Cause.UNAVAILABLE)


@dataclass
class Collected:
    halted: set[str] = field(default_factory=set)  # the providers that were given up on
    disputed: dict[int, Order] = field(default_factory=dict)  # those whose reply contradicts stored history


class _Batch:
    def __init__(self, run: Run, settings: Settings, deliberate: bool) -> None:
        self._run, self._settings, self._deliberate = run, settings, deliberate
        self._arrivals: list[Arrival] = []
        self.disputed: dict[int, Order] = {}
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
        with self._run.step() as tx:
            _clear_blockages(
                tx, self._run, [each.order.instrument_id for each in arrivals if each.order.audit]
            )
            stored = store_arrivals(tx, self._run, self._settings, arrivals, self._deliberate)
            catch_up(tx, self._settings, self._run, stored.answers)
        self.disputed |= {
            each.order.instrument_id: each.order
            for each in arrivals
            if each.order.instrument_id in stored.disputed
        }
        self._rows, self._wait, self._since = 0, min(2 * self._wait, _LONGEST_WAIT_SECONDS), time.monotonic()


def collect(run: Run, settings: Settings, orders: list[Order], deliberate: bool, task: str) -> Collected:
    """Fetch and store every order. An audit that fails does not cost its instrument the new bars."""
    halted, batch, unaudited = set(), _Batch(run, settings, deliberate), []
    total = sum(len(order.requests) for order in orders)
    run.store.bus.publish(Progress(task, 0, total))
    try:
        with closing(fetch(run.providers, settings, orders, batch.commit_if_due)) as arrivals:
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
    again = collect(run, settings, unaudited, deliberate, task) if unaudited else Collected()
    return Collected(halted | again.halted, batch.disputed | again.disputed)


def collect_and_audit(run: Run, settings: Settings, orders: list[Order], deliberate: bool) -> set[str]:
    """Collect a refresh's orders with tonight's audits. Returns the providers that were given up on."""
    if not deliberate:
        scarce = [name for name in {each.provider for each in orders} if quota_is_scarce(run, settings, name)]
        orders = audit.with_audits(run.store.snapshot(), orders, settings.refresh, run.clock(), scarce)
    first = collect(run, settings, orders, deliberate, "Fetching")
    # Reading a disputed history at once saves its correction a night.
    read = {order.instrument_id for order in orders if order.complete}
    unread = [
        order
        for order in first.disputed.values()
        if order.instrument_id not in read
        and order.provider not in first.halted
        and not quota_is_scarce(run, settings, order.provider)
    ]
    if not (whole := list(audit.whole_histories(run.store.snapshot(), unread).values())):
        return first.halted
    return first.halted | collect(run, settings, whole, False, "Reading whole histories again").halted


def _clear_blockages(tx: Transaction, run: Run, ids: list[int]) -> None:
    """Let a whole history decide whether a series is blocked, where this run has already read its overlap."""
    items = tx.read(tables.RUN_ITEMS, [run.number] if ids else [])
    blocked = items.filter(pl.col(ID).is_in(ids), timeframe=Timeframe.D1.value, cause="continuity")
    if blocked.height:
        tx.put(tables.RUN_ITEMS, blocked.with_columns(status=pl.lit(SUCCEEDED), cause=None, reason=None))


def fetch(
    pool: ProviderPool,
    settings: Settings,
    orders: list[Order],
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
