"""The tasks that ask a provider about many symbols at once, and the choice to batch single requests."""

from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import partial

import polars as pl

from mdlake.model.calendars import local_date
from mdlake.model.enums import ActionKind
from mdlake.model.schemas import Columns
from mdlake.model.timeframes import Timeframe
from mdlake.providers.contract import (
    BULK_ACTIONS,
    BULK_BARS,
    BulkPage,
    BulkRequest,
    Cause,
    Page,
    Provider,
    ProviderError,
    Request,
)
from mdlake.providers.request_queue import ProviderTask, run_tasks
from mdlake.providers.tasks import Download, Fetched

KINDS = (ActionKind.SPLIT, ActionKind.DIVIDEND)
_LONG_WEEKEND = timedelta(days=4)
_BATCH_COST = 2  # one request for the bars, and one for the actions

Job = tuple[Provider, Request]


@dataclass(frozen=True)
class BulkReply:
    """The outcome of a `BulkRequest`. After an error it has no rows, since a part could pass for all."""

    request: BulkRequest
    page: BulkPage
    error: ProviderError | None = None
    halted: bool = False


class BulkDownload(ProviderTask[BulkReply]):
    """The task of fetching every page that one of a provider's bulk methods gives."""

    def __init__(
        self,
        provider: Provider,
        method: Callable[[BulkRequest], BulkPage],
        columns: Columns,
        request: BulkRequest,
    ) -> None:
        super().__init__(provider, str(request.last))
        self.request, self._due, self._method, self._columns = request, request, method, columns
        self._pages: list[pl.DataFrame] = []
        self._cursors: list[object] = []

    @classmethod
    def of_actions(
        cls, provider: Provider, request: BulkRequest, kinds: tuple[ActionKind, ...]
    ) -> "BulkDownload":
        return cls(provider, partial(_actions, provider, kinds), BULK_ACTIONS, request)

    def advance(self) -> BulkReply | None:
        page = self._method(self._due)
        self.failures = 0
        if page.rows.schema != self._columns:
            raise TypeError(f"its rows have the columns {dict(page.rows.schema)}")
        self._pages.append(page.rows)
        if page.cursor is None:
            return BulkReply(self.request, replace(page, rows=pl.concat(self._pages)))
        if page.cursor in self._cursors:
            raise ProviderError(Cause.BAD_REPLY, f"{self.provider.name} repeats a page. Try again later.")
        self._cursors.append(page.cursor)
        self._due = replace(self._due, cursor=page.cursor)
        return None

    def result(self, error: ProviderError, halted: bool = False) -> BulkReply:
        return BulkReply(self.request, BulkPage(pl.DataFrame(schema=self._columns)), error, halted)

    def run(self, while_waiting: Callable[[], None] = lambda: None) -> BulkReply:
        """Run this task by itself."""
        [reply] = run_tasks([self], while_waiting)
        return reply


def _actions(provider: Provider, kinds: tuple[ActionKind, ...], request: BulkRequest) -> BulkPage:
    """Fetch a page of actions, and drop those that were not asked for. A factor counts as a split."""
    page = provider.bulk_actions(request, kinds)
    family = pl.col("kind").replace(ActionKind.FACTOR.value, ActionKind.SPLIT.value)
    asked = pl.col("date").is_between(request.first or date.min, request.last)
    return replace(page, rows=page.rows.filter(asked, family.is_in([kind.value for kind in kinds])))


def fetch_cheaply(
    jobs: Sequence[Job], while_waiting: Callable[[], None] = lambda: None
) -> Generator[Fetched, None, None]:
    """Yield one result for each request, and send requests together where that takes fewer.

    If a symbol spoils a batch, each half is sent again, so that no other symbol's bars are lost.
    """
    groups = _batches(jobs)
    while groups:
        tasks = [_Single(*group[0]) if len(group) == 1 else _Batch(group) for group in groups]
        groups = []
        with closing(run_tasks(tasks, while_waiting)) as outcomes:
            for outcome in outcomes:
                yield from outcome.results
                groups += outcome.again


@dataclass(frozen=True)
class _Outcome:
    results: Sequence[Fetched] = ()
    again: Sequence[Sequence[Job]] = ()  # the groups of requests that must be sent again


def _batches(jobs: Sequence[Job]) -> list[Sequence[Job]]:
    """Group the daily requests for the same days. A group takes the place of its first request."""
    offers = {provider: provider.bulk for provider in {provider for provider, _ in jobs}}
    groups: list[list[Job]] = []
    filling: dict[object, list[Job]] = defaultdict(list)
    for provider, request in jobs:
        most = offers[provider].symbols_at_once if request.timeframe is Timeframe.D1 else 1
        days = provider, request.listing.market, request.start, request.end, request.actions_from
        if most == 1 or len(filling[days]) in (0, most):
            groups.append([])
            if most > 1:
                filling[days] = groups[-1]
        (groups[-1] if most == 1 else filling[days]).append((provider, request))
    cheapest: list[Sequence[Job]] = []
    for group in groups:
        pays = len(group) * offers[group[0][0]].symbol_cost > _BATCH_COST
        cheapest += [group] if pays else [[job] for job in group]
    return cheapest


class _Single(ProviderTask[_Outcome]):
    """The task of fetching one request by itself."""

    def __init__(self, provider: Provider, request: Request) -> None:
        super().__init__(provider, request.provider_symbol)
        self._download = Download(provider, request)

    def begin(self) -> _Outcome | None:
        fetched = self._download.begin()
        return _Outcome([fetched]) if fetched else None

    def advance(self) -> _Outcome | None:
        fetched = self._download.advance()
        self.failures = 0
        return _Outcome([fetched]) if fetched else None

    def result(self, error: ProviderError, halted: bool = False) -> _Outcome:
        return _Outcome([self._download.result(error, halted)])


class _Batch(ProviderTask[_Outcome]):
    """The task of fetching the bars and then the actions of several symbols, for the same days."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        super().__init__(jobs[0][0], jobs[0][1].provider_symbol)
        self._jobs, self._downloads = jobs, [Download(*job) for job in jobs]
        self._steps: list[BulkDownload] = []
        self._replies: list[BulkReply] = []

    def begin(self) -> _Outcome | None:
        if settled := [fetched for each in self._downloads if (fetched := each.begin())]:
            return _Outcome(settled)
        due, provider = self._downloads[0].due, self.provider
        market, symbols = due.listing.market, tuple(dict.fromkeys(each.symbol for each in self._downloads))
        first = due.start and local_date(market, due.start - timedelta.resolution) + timedelta(days=1)
        bars = BulkRequest(
            market, first, local_date(market, due.end - timedelta.resolution), due.now, symbols
        )
        actions = replace(bars, first=first and min(first, due.actions_from or first))
        self._steps = [
            BulkDownload(provider, provider.bulk_bars, BULK_BARS, bars),
            BulkDownload.of_actions(provider, actions, KINDS),
        ]
        return None

    def advance(self) -> _Outcome | None:
        reply = self._steps[len(self._replies)].advance()
        self.failures = 0
        if reply:
            self._replies.append(reply)
        return self._divide(*self._replies) if len(self._replies) == len(self._steps) else None

    def result(self, error: ProviderError, halted: bool = False) -> _Outcome:
        if halted or error.cause.transient or error.cause is Cause.REFUSED:
            return _Outcome([each.result(error, halted) for each in self._downloads])
        half = len(self._jobs) // 2
        return _Outcome(again=[self._jobs[:half], self._jobs[half:]])

    def _divide(self, bars: BulkReply, actions: BulkReply) -> _Outcome:
        """Give each request its page. A whole history with no bars is asked for alone, to learn why."""
        asked = bars.request
        days = bars.page.rows.filter(pl.col("date").is_between(asked.first or date.min, asked.last))
        own_bars, own_actions = (
            rows.sort("date", maintain_order=True).partition_by("symbol", as_dict=True, include_key=False)
            for rows in (days, actions.page.rows)
        )
        no_bars, no_actions = days.clear().drop("symbol"), actions.page.rows.clear().drop("symbol")
        results, again = [], []
        for job, download in zip(self._jobs, self._downloads, strict=True):
            key = (download.symbol,)
            if key not in own_bars and download.request.start is None:
                again.append([job])
                continue
            found, listed = own_bars.get(key, no_bars), own_actions.get(key, no_actions)
            # If the history begins later than was asked, the lack of earlier actions means nothing.
            begins = found["date"][0] if found.height else date.max
            in_time = asked.first and begins - asked.first <= _LONG_WEEKEND
            first = (in_time and actions.request.first) or begins
            results.append(
                download.finish(Page(found, listed, (first, asked.last) if found.height else None))
            )
        return _Outcome(results, again)
