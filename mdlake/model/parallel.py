"""Run single-threaded steps on several threads, to keep the other cores busy."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_WORKERS = min(os.cpu_count() or 1, 4)  # more would only wait for the GIL
_WORTH_A_THREAD = 100_000  # rows


def batch_rows(rows: float, most: int) -> int:
    """Choose a batch size of at most `most` rows, so that all the threads get an equal share of `rows`."""
    threads = max(min(_WORKERS, int(rows // _WORTH_A_THREAD)), 1)
    return math.ceil(rows / (threads * math.ceil(rows / most / threads))) if rows else most


def ahead(items: Iterator[Item], after: Callable[[Item], bool] = lambda _: True) -> Iterator[Item]:
    """Make the next item while the caller works on this one, unless `after` is false for this one."""
    with ThreadPoolExecutor(1) as worker:
        coming = worker.submit(next, items, None)
        while (item := coming.result()) is not None:
            early = worker.submit(next, items, None) if after(item) else None
            yield item
            coming = early or worker.submit(next, items, None)


def side_by_side(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Map `work` over `items` on several threads, running only a few items ahead of the caller."""
    items = iter(items)
    if len(first := list(islice(items, 2))) < 2:
        yield from map(work, first)
        return
    with ThreadPoolExecutor(_WORKERS) as workers:
        coming: deque[Future[Result]] = deque()
        for item in chain(first, items):
            coming.append(workers.submit(work, item))
            if len(coming) > 2 * _WORKERS:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
