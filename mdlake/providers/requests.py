"""Many requests at once: providers side by side, each inside its own budget."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from pathlib import Path
from queue import Empty, Full, Queue

import numpy as np
import polars as pl

from mdlake.config import ProviderSettings
from mdlake.model.fundamentals import Facts
from mdlake.model.schemas import bar_schema
from mdlake.model.symbols import Listing
from mdlake.providers.contract import Cause, Page, Provider, ProviderError, Request
from mdlake.providers.quota import Quota
from mdlake.providers.registry import provider_class
from mdlake.providers.request_queue import ProviderTask, RequestQueue, Result, budget_of

# One request on its way through its pages.


_LONG_WEEKEND = timedelta(days=4)


@dataclass(frozen=True)
class Fetched:
    """What became of a request. There can be both a page and an error."""

    provider: str
    request: Request
    page: Page | None
    error: ProviderError | None
    missing: tuple[datetime | None, datetime] | None  # the range that was not fetched
    halted: bool  # the provider was given up on, and `error` is shared by all that it left undone


class Download(ProviderTask[Fetched]):
    def __init__(self, provider: Provider, request: Request) -> None:
        super().__init__(provider, request.provider_symbol)
        self.request = request
        self._pages: list[Page] = []
        self._due = request
        self._too_old: ProviderError | None = None

    def begin(self) -> Fetched | None:
        """Clamp the request to what the provider keeps. The result, if no call is needed."""
        name, request = self.provider.name, self.request
        try:
            self.provider.check_serves(request.timeframe)
        except ProviderError as error:
            return self.result(error)
        depth = self.provider.depth[request.timeframe]
        if depth is None or (request.start is not None and request.start >= request.now - depth):
            return None
        oldest = request.now - depth
        self._due = replace(request, start=oldest)
        if request.start is not None or request.end <= oldest:
            self._too_old = ProviderError(
                Cause.TOO_OLD,
                f"{name} keeps {request.timeframe} bars only from {oldest:%Y-%m-%d %H:%M %Z}. "
                "Import earlier ones from a file.",
            )
        return self.result(self._too_old) if request.end <= oldest else None

    def advance(self) -> Fetched | None:
        """Fetch one page. The result, if it was the last."""
        due = self._due
        page = self.provider.fetch(due)
        self.failures = 0
        if page.bars.schema != bar_schema(due.timeframe):
            raise TypeError(f"its bars have the columns {dict(page.bars.schema)}")
        self._pages.append(page)
        if page.next_start is None or page.next_start >= due.end:
            return self.result()
        if due.start is not None and page.next_start <= due.start:
            message = (
                f"{self.provider.name} does not page past {due.start:%Y-%m-%d %H:%M %Z}. Try again later."
            )
            raise ProviderError(Cause.BAD_REPLY, message)
        self._due = replace(due, start=page.next_start, actions_from=None)
        return None

    def result(self, error: ProviderError | None = None, halted: bool = False) -> Fetched:
        request, missing = self.request, None
        if error is not None:
            missing = (self._due.start if self._pages else request.start, request.end)
        elif self._too_old is not None and (depth := self.provider.depth[request.timeframe]):
            error, missing = self._too_old, (request.start, request.now - depth)
        page = _join(self._pages, request.timeframe.key) if self._pages else None
        return Fetched(self.provider.name, request, page, error, missing, halted)


def _join(pages: list[Page], key: str) -> Page:
    """Join pages into what one page would have held. Rows that disagree are left for the gate."""
    if len(pages) == 1:
        return replace(pages[0], next_start=None)
    return Page(
        _without_overlap([page.bars for page in pages]).sort(key, maintain_order=True),
        _without_overlap([page.actions for page in pages]).sort("date", "kind", maintain_order=True),
        _unbroken(sorted(page.action_dates for page in pages if page.action_dates)),
        currency=next((page.currency for page in pages if page.currency), None),
        name=next((page.name for page in pages if page.name), None),
        zone=pages[0].zone,
        asset_class=pages[0].asset_class,
    )


def _without_overlap(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate the frames, without the rows that a later page gives again."""
    rows, page = pl.concat(frames), pl.col("page")
    numbers = np.repeat(np.arange(len(frames)), [frame.height for frame in frames])
    return rows.with_columns(page=numbers).filter(page == page.max().over(rows.columns)).drop("page")


def _unbroken(spans: list[tuple[date, date]]) -> tuple[date, date] | None:
    """Give the latest run of days that `spans` cover. Claiming a hole would delete the actions in it."""
    if not spans:
        return None
    first, last = spans[0]
    for start, end in spans:
        first, last = start if start - last > _LONG_WEEKEND else first, max(last, end)
    return first, last


# Asking a provider for one company's facts.


@dataclass(frozen=True)
class Answer:
    inquiry: "Inquiry"
    facts: Facts | None  # None, with no error, if the provider has none
    error: ProviderError | None = None
    halted: bool = False


class Inquiry(ProviderTask[Answer]):
    reveals_quota = False  # fundamentals may have a lower limit of their own

    def __init__(self, provider: Provider, listing: Listing, symbol: str, now: datetime) -> None:
        super().__init__(provider, symbol)
        self.listing, self.now = listing, now

    def advance(self) -> Answer:
        return Answer(self, self.provider.facts(self.listing, self.symbol, self.now))

    def result(self, error: ProviderError, halted: bool = False) -> Answer:
        return Answer(self, None, error, halted)


# The providers of one run. They stay open, so that its phases share connections, cookies and pauses.


class ProviderPool:
    def __init__(self, folder: Path, clock: Callable[[], datetime]) -> None:
        """`folder` holds the files in which the lake remembers each provider's quota."""
        self._folder, self._clock = folder, clock
        self._open: dict[tuple[str, ProviderSettings], Provider] = {}
        self._exits = ExitStack()

    def open(self, name: str, settings: ProviderSettings) -> Provider:
        if (name, settings) not in self._open:
            provider = self._exits.enter_context(closing(provider_class(name)(settings)))
            budget_of(provider).quota = self.quota(name, settings)
            self._open[name, settings] = provider
        return self._open[name, settings]

    def quota(self, name: str, settings: ProviderSettings) -> Quota:
        """Read what the lake knows of a provider's quota now."""
        return Quota(self._folder, name, settings.url, self._clock)

    def close(self) -> None:
        self._open.clear()
        self._exits.close()


__all__ = ["Fetched", "fetch_all", "run_tasks"]

_AHEAD = 32  # results that may wait for a slow consumer
_POLL_SECONDS = 0.1  # an endless wait cannot be interrupted on Windows


def fetch_all(
    jobs: Sequence[tuple[Provider, Request]], while_waiting: Callable[[], None] = lambda: None
) -> Generator[Fetched, None, None]:
    """One result for each job, as they complete. Closing the generator abandons the rest at once."""
    return run_tasks((Download(*job) for job in jobs), while_waiting)


def run_tasks(
    errands: Iterable[ProviderTask[Result]], while_waiting: Callable[[], None] = lambda: None
) -> Generator[Result, None, None]:
    queues: dict[Provider, deque[ProviderTask[Result]]] = defaultdict(deque)
    for errand in errands:
        queues[errand.provider].append(errand)
    count = sum(map(len, queues.values()))
    lanes = [RequestQueue(provider, queue) for provider, queue in queues.items()]
    results: Queue[Result | BaseException] = Queue(_AHEAD)
    closed = threading.Event()

    def deliver(result: Result | BaseException) -> None:
        while not closed.is_set():
            with suppress(Full):
                return results.put(result, timeout=_POLL_SECONDS)
        return None

    def work(lane: RequestQueue[Result]) -> None:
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
