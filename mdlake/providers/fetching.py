"""Many requests at once: providers side by side, each inside its own budget."""

import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from queue import Empty, Full, Queue

from mdlake.providers.contract import Provider, Request
from mdlake.providers.download import Fetched
from mdlake.providers.lane import Lane

__all__ = ["Fetched", "fetch_all"]

_AHEAD = 32  # results that may wait for a slow consumer
_POLL_SECONDS = 0.1  # an endless wait cannot be interrupted on Windows


def fetch_all(
    jobs: Sequence[tuple[Provider, Request]], while_waiting: Callable[[], None] = lambda: None
) -> Generator[Fetched, None, None]:
    """One result for each job, as they complete. Closing the generator abandons the rest at once."""
    requests = defaultdict(list)
    for provider, request in jobs:
        requests[provider].append(request)
    lanes = [Lane(provider, its_requests) for provider, its_requests in requests.items()]
    results: Queue[Fetched | BaseException] = Queue(_AHEAD)
    closed = threading.Event()

    def deliver(result: Fetched | BaseException) -> None:
        while not closed.is_set():
            with suppress(Full):
                return results.put(result, timeout=_POLL_SECONDS)
        return None

    def work(lane: Lane) -> None:
        try:
            for fetched in lane.work():
                deliver(fetched)
        except BaseException as fault:  # or the consumer would wait for ever
            deliver(fault)

    try:
        # Daemon threads, since a pool would hold up the exit until a hung socket timed out.
        for lane in lanes:
            for _ in range(lane.workers):
                threading.Thread(target=work, args=(lane,), name="mdlake-fetch", daemon=True).start()
        for _ in jobs:
            yield _next(results, while_waiting)
    finally:
        for lane in lanes:
            lane.stop()
        closed.set()


def _next(results: Queue[Fetched | BaseException], while_waiting: Callable[[], None]) -> Fetched:
    while True:
        with suppress(Empty):
            result = results.get(timeout=_POLL_SECONDS)
            if isinstance(result, BaseException):
                raise result
            return result
        while_waiting()
