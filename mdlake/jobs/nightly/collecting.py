"""Fetching orders and committing what arrives in batches. The write lock is never held during a fetch."""

import time
from contextlib import ExitStack, closing

from mdlake.config import Settings
from mdlake.events import Progress
from mdlake.ingest.ledger import Run
from mdlake.ingest.plan import Order
from mdlake.jobs.closing import catch_up
from mdlake.jobs.nightly.arrivals import Arrival, store_arrivals
from mdlake.providers.fetching import fetch_all
from mdlake.providers.registry import open_provider

_BATCH_ROWS = 1_000_000
# Commits start frequent, so that little is lost to an early kill, and thin out, since each rewrites files.
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 3, 120


class _Batch:
    def __init__(self, run: Run, settings: Settings, deliberate: bool) -> None:
        self._run, self._settings, self._deliberate = run, settings, deliberate
        self.arrivals: list[Arrival] = []
        self._rows, self._wait, self._since = 0, _FIRST_WAIT_SECONDS, time.monotonic()

    def add(self, arrival: Arrival) -> None:
        self.arrivals.append(arrival)
        self._rows += arrival.fetched.page.bars.height if arrival.fetched.page else 0

    def commit_if_due(self) -> None:
        if self._rows >= _BATCH_ROWS or time.monotonic() - self._since >= self._wait:
            self.commit()

    def commit(self) -> None:
        arrivals, self.arrivals = self.arrivals, []
        if not arrivals:
            return
        with self._run.step() as tx:
            answers = store_arrivals(tx, self._run, self._settings, arrivals, self._deliberate)
            catch_up(tx, self._settings, self._run, answers)
        self._rows, self._wait, self._since = 0, min(2 * self._wait, _LONGEST_WAIT_SECONDS), time.monotonic()


def collect(run: Run, settings: Settings, orders: list[Order], deliberate: bool, task: str) -> set[str]:
    """Fetch and store every order. Returns the providers that were given up on."""
    halted = set()
    order_of = {id(request): order for order in orders for request in order.requests}
    batch = _Batch(run, settings, deliberate)
    with ExitStack() as stack:
        providers = {
            name: stack.enter_context(closing(open_provider(name, settings)))
            for name in {order.provider for order in orders}
        }
        jobs = [(providers[order.provider], request) for order in orders for request in order.requests]
        run.store.bus.publish(Progress(task, 0, len(jobs)))
        results = stack.enter_context(closing(fetch_all(jobs, while_waiting=batch.commit_if_due)))
        try:
            for done, fetched in enumerate(results, 1):
                if fetched.halted:
                    halted.add(fetched.provider)
                batch.add(Arrival(order_of[id(fetched.request)], fetched))
                run.store.bus.publish(Progress(task, done, len(jobs)))
                if done < len(jobs):
                    batch.commit_if_due()
        except KeyboardInterrupt:
            results.close()
            batch.commit()
            raise
    run.store.bus.publish(Progress("Storing bars and features", 0, None))
    batch.commit()
    return halted
