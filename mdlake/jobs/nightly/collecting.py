"""Fetching orders and committing what arrives in batches. The write lock is never held during a fetch."""

import time
from collections import defaultdict
from collections.abc import Callable, Generator
from contextlib import closing

from mdlake.config import Settings
from mdlake.events import Progress
from mdlake.ingest.ledger import Run
from mdlake.ingest.plan import Order
from mdlake.jobs.closing import catch_up
from mdlake.jobs.nightly import late_splits
from mdlake.jobs.nightly.arrivals import Arrival, store_arrivals
from mdlake.model.schemas import ID
from mdlake.providers.fetching import fetch_all
from mdlake.providers.pool import ProviderPool

_BATCH_ROWS = 1_000_000
# Commits start frequent, so that little is lost to an early kill, and thin out, since each rewrites files.
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 3, 120


class _Batch:
    def __init__(self, run: Run, settings: Settings, deliberate: bool) -> None:
        self._run, self._settings, self._deliberate = run, settings, deliberate
        self._arrivals: list[Arrival] = []
        self.with_late_splits: dict[int, list[Arrival]] = defaultdict(list)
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
            late = set(late_splits.find(tx, arrivals)[ID])
            for arrival in (each for each in arrivals if each.order.instrument_id in late):
                self.with_late_splits[arrival.order.instrument_id].append(arrival)
            ready = [each for each in arrivals if each.order.instrument_id not in late]
            answers = store_arrivals(tx, self._run, self._settings, ready, self._deliberate)
            catch_up(tx, self._settings, self._run, answers)
        self._rows, self._wait, self._since = 0, min(2 * self._wait, _LONGEST_WAIT_SECONDS), time.monotonic()


def collect(run: Run, settings: Settings, orders: list[Order], deliberate: bool, task: str) -> set[str]:
    """Fetch and store every order. Returns the providers that were given up on."""
    halted, batch = set(), _Batch(run, settings, deliberate)
    total = sum(len(order.requests) for order in orders)
    run.store.bus.publish(Progress(task, 0, total))
    try:
        with closing(fetch(run.providers, settings, orders, batch.commit_if_due)) as arrivals:
            for done, arrival in enumerate(arrivals, 1):
                if arrival.fetched.halted:
                    halted.add(arrival.fetched.provider)
                batch.add(arrival)
                run.store.bus.publish(Progress(task, done, total))
                if done < total:
                    batch.commit_if_due()
    except KeyboardInterrupt:
        batch.commit()
        raise
    run.store.bus.publish(Progress("Storing bars and features", 0, None))
    batch.commit()
    for done, waiting in enumerate(batch.with_late_splits.values()):
        run.store.bus.publish(
            Progress("Reading history again for late splits", done, len(batch.with_late_splits))
        )
        whole = list(fetch(run.providers, settings, late_splits.whole_history(run, settings, waiting)))
        with run.step() as tx:
            catch_up(tx, settings, run, late_splits.store(tx, run, settings, whole, waiting, deliberate))
    return halted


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
