"""Many requests at once: providers side by side, each inside its own budget."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from queue import Empty, Full, Queue

from mdlake.providers.contract import Provider, Request
from mdlake.providers.download import Download, Fetched
from mdlake.providers.errand import Errand, Result
from mdlake.providers.lane import Lane

__all__ = ["Fetched", "fetch_all", "run_errands"]

_AHEAD = 32  # results that may wait for a slow consumer
_POLL_SECONDS = 0.1  # an endless wait cannot be interrupted on Windows


def fetch_all(
    jobs: Sequence[tuple[Provider, Request]], while_waiting: Callable[[], None] = lambda: None
) -> Generator[Fetched, None, None]:
    """One result for each job, as they complete. Closing the generator abandons the rest at once."""
    return run_errands((Download(*job) for job in jobs), while_waiting)


def run_errands(
    errands: Iterable[Errand[Result]], while_waiting: Callable[[], None] = lambda: None
) -> Generator[Result, None, None]:
    queues: dict[Provider, deque[Errand[Result]]] = defaultdict(deque)
    for errand in errands:
        queues[errand.provider].append(errand)
    count = sum(map(len, queues.values()))
    lanes = [Lane(provider, queue) for provider, queue in queues.items()]
    results: Queue[Result | BaseException] = Queue(_AHEAD)
    closed = threading.Event()

    def deliver(result: Result | BaseException) -> None:
        while not closed.is_set():
            with suppress(Full):
                return results.put(result, timeout=_POLL_SECONDS)
        return None

    def work(lane: Lane[Result]) -> None:
        try:
            for result in lane.work():
                deliver(result)
        except BaseException as fault:  # or the consumer would wait for ever
            deliver(fault)

    try:
        # Daemon threads, since a pool would hold up the exit until a hung socket timed out.
        for lane in lanes:
            for _ in range(lane.workers):
                threading.Thread(target=work, args=(lane,), name="mdlake-fetch", daemon=True).start()
        for _ in range(count):
            yield _next(results, while_waiting)
    finally:
        for lane in lanes:
            lane.stop()
        closed.set()


def _next(results: Queue[Result | BaseException], while_waiting: Callable[[], None]) -> Result:
    while True:
        with suppress(Empty):
            result = results.get(timeout=_POLL_SECONDS)
            if isinstance(result, BaseException):
                raise result
            return result
        while_waiting()
