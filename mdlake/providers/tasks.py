"""The two tasks that the request queue runs: downloading bars page by page, and asking for fundamentals."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta

import polars as pl

from mdlake.model.fundamentals import Facts
from mdlake.model.schemas import bar_schema
from mdlake.model.symbols import Listing
from mdlake.model.timeframes import Timeframe
from mdlake.providers.contract import Cause, Page, Provider, ProviderError, Request
from mdlake.providers.request_queue import ProviderTask, run_tasks

_LONG_WEEKEND = timedelta(days=4)


@dataclass(frozen=True)
class Fetched:
    """The outcome of a request. It has both a page and an error if only part of the range was fetched."""

    provider: str
    request: Request
    page: Page | None
    error: ProviderError | None
    missing: tuple[datetime | None, datetime] | None  # the range that was not fetched
    halted: bool  # the provider was halted, and all its remaining requests have this same error


def fetch_all(
    jobs: Sequence[tuple[Provider, Request]], while_waiting: Callable[[], None] = lambda: None
) -> Generator[Fetched, None, None]:
    """Yield one result for each request as it completes. Closing the generator abandons the rest at once."""
    return run_tasks((Download(*job) for job in jobs), while_waiting)


class Download(ProviderTask[Fetched]):
    """The task of fetching every page of one request."""

    def __init__(self, provider: Provider, request: Request) -> None:
        super().__init__(provider, request.provider_symbol)
        self.request = request
        self._pages: list[Page] = []
        self.due = request  # for the next page
        self._too_old: ProviderError | None = None

    def begin(self) -> Fetched | None:
        """Limit the request to the history that the provider keeps. Return the result if none is left."""
        request = self.request
        try:
            self.provider.check_serves(request.timeframe)
        except ProviderError as error:
            return self.result(error)
        depth = self.provider.reach(request.timeframe, self.provider.settings)
        if depth is None or (request.start is not None and request.start >= request.now - depth):
            return None
        oldest = request.now - depth
        self.due = replace(request, start=oldest)
        if request.start is not None or request.end <= oldest:
            self._too_old = too_old(self.provider, request.timeframe, oldest)
        return self.result(self._too_old) if request.end <= oldest else None

    def advance(self) -> Fetched | None:
        """Fetch one page, and return the result if it was the last."""
        due = self.due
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
        self.due = replace(due, start=page.next_start, actions_from=None)
        return None

    def finish(self, page: Page) -> Fetched:
        """Return the result, given the one page that a request for many symbols has brought."""
        self._pages.append(page)
        return self.result()

    def result(self, error: ProviderError | None = None, halted: bool = False) -> Fetched:
        request, missing = self.request, None
        if error is not None:
            missing = (self.due.start if self._pages else request.start, request.end)
        elif self._too_old and (depth := self.provider.reach(request.timeframe, self.provider.settings)):
            error, missing = self._too_old, (request.start, request.now - depth)
        page = _join(self._pages, request.timeframe.key) if self._pages else None
        return Fetched(self.provider.name, request, page, error, missing, halted)


def too_old(provider: Provider, timeframe: Timeframe, oldest: datetime) -> ProviderError:
    """Return the error for bars from before the `oldest` that a provider serves."""
    name, since = provider.name, f"{timeframe} bars only from {oldest:%Y-%m-%d %H:%M %Z}"
    if not provider.has_plans:
        return ProviderError(Cause.TOO_OLD, f"{name} keeps {since}. Import earlier ones from a file.")
    return ProviderError(
        Cause.TOO_OLD,
        f"{name}'s plan has {since}. For earlier ones, name a provider under [fallbacks] in lake.toml. "
        f"If your plan goes further back, set history_days under [providers.{name}].",
    )


def _join(pages: list[Page], key: str) -> Page:
    """Join several pages into one. Rows that disagree are all kept, for the quality gate to check."""
    if len(pages) == 1:
        return replace(pages[0], next_start=None)
    close_sources = [page.close_sources for page in pages if page.close_sources is not None]
    return Page(
        _without_overlap([page.bars for page in pages]).sort(key, maintain_order=True),
        _without_overlap([page.actions for page in pages]).sort("date", "kind", maintain_order=True),
        _unbroken(sorted(page.action_dates for page in pages if page.action_dates)),
        currency=next((page.currency for page in pages if page.currency), None),
        name=next((page.name for page in pages if page.name), None),
        close_sources=pl.concat(close_sources).unique("date", keep="last") if close_sources else None,
        zone=pages[0].zone,
        asset_class=pages[0].asset_class,
        type=pages[0].type,
    )


def _without_overlap(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate the frames, dropping the rows that a later page repeats."""
    page = pl.col("page")
    rows = pl.concat(frame.with_columns(page=pl.lit(number, pl.Int32)) for number, frame in enumerate(frames))
    return rows.filter(page == page.max().over(frames[0].columns)).drop("page")


def _unbroken(spans: list[tuple[date, date]]) -> tuple[date, date] | None:
    """Return the latest unbroken range of days that `spans` cover.

    A range that included uncovered days would make the merge delete the stored actions on those days.
    """
    if not spans:
        return None
    first, last = spans[0]
    for start, end in spans:
        first, last = start if start - last > _LONG_WEEKEND else first, max(last, end)
    return first, last


@dataclass(frozen=True)
class Answer:
    """The outcome of a request for fundamentals."""

    inquiry: "Inquiry"
    fundamentals: Facts | None  # None, with no error, if the provider has none
    error: ProviderError | None = None
    halted: bool = False


class Inquiry(ProviderTask[Answer]):
    """The task of fetching one company's fundamentals."""

    reveals_quota = False  # fundamentals may have a lower limit of their own

    def __init__(self, provider: Provider, listing: Listing, symbol: str, now: datetime) -> None:
        super().__init__(provider, symbol)
        self.listing, self.now = listing, now

    def advance(self) -> Answer:
        return Answer(self, self.provider.facts(self.listing, self.symbol, self.now))

    def result(self, error: ProviderError, halted: bool = False) -> Answer:
        return Answer(self, None, error, halted)
