"""Keeping a second core busy through steps that each use one."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def ahead(items: Iterator[Item], after: Callable[[Item], bool] = lambda _: True) -> Iterator[Item]:
    """Makes the next item while the caller works on this one, but only `after` those that stand alone."""
    with ThreadPoolExecutor(1) as worker:
        coming = worker.submit(next, items, None)
        while (item := coming.result()) is not None:
            early = worker.submit(next, items, None) if after(item) else None
            yield item
            coming = early or worker.submit(next, items, None)
