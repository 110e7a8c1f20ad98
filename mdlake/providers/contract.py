"""The provider contract: the request that a provider takes, the page that it returns, and its errors.

Every provider serves one symbol at a time. One that can serve many at once says so in `Provider.bulk`, and
answers a `BulkRequest` with a `BulkPage`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from enum import StrEnum
from typing import Any, ClassVar

import polars as pl

from mdlake.config import ProviderSettings
from mdlake.model.enums import ActionKind, AssetClass, InstrumentType
from mdlake.model.errors import MdlakeError
from mdlake.model.fundamentals import Facts
from mdlake.model.markets import Market
from mdlake.model.schemas import ACTIONS, INSTANT, OHLCV, Columns, bar_schema
from mdlake.model.symbols import Listing
from mdlake.model.timeframes import Timeframe


@dataclass(frozen=True)
class Request:
    """A request for one instrument's bars that open at or after `start` and before `end`.

    A daily bar counts as opening at midnight in its market's time zone.
    """

    listing: Listing
    provider_symbol: str
    timeframe: Timeframe
    start: datetime | None  # None asks for all history
    end: datetime
    now: datetime
    actions_from: date | None = None  # to re-read actions from before `start`


@dataclass(frozen=True)
class Page:
    """A provider's reply to a request.

    The bars are as traded and have the columns of `bar_schema`. Invalid and unfinished bars are left in, so
    that the quality gate can count them.
    """

    bars: pl.DataFrame
    actions: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=ACTIONS))
    action_dates: tuple[date, date] | None = None  # the days for which `actions` is complete
    next_start: datetime | None = None  # where the next page begins; None on the last
    currency: str | None = None
    name: str | None = None
    close_sources: pl.DataFrame | None = None  # `date, close_source` of the bars whose close was corrected
    # Where the provider says that the symbol trades, and what it is. The lake reports a contradiction.
    zone: str | None = None
    asset_class: AssetClass | None = None
    type: InstrumentType | None = None


@dataclass(frozen=True)
class Bulk:
    """What a provider can serve in bulk, and what that costs. The planner picks the cheaper way."""

    markets: frozenset[str] = frozenset()  # the codes of the markets that `market_day` serves
    # Costs are in the provider's own unit, which is usually one request.
    symbol_cost: float = 1  # of `fetch`, for one symbol's daily bars with its splits and dividends
    day_cost: float = 1  # of `market_day`, with that day's actions if they come by the day
    # The rows on a full page of `bulk_actions`. None means that each day takes a request of its own.
    actions_per_page: int | None = 1_000
    symbols_at_once: int = 1  # the most symbols that `bulk_bars` takes
    listing_changes: frozenset[str] = frozenset()  # the codes of the markets that `listing_changes` serves
    lists_all_delistings: bool = False  # with their types, so that they can be added to a list


@dataclass(frozen=True)
class BulkRequest:
    """A request about many symbols of one market, on the trading days from `first` through `last`."""

    market: Market
    first: date | None  # None asks for all history
    last: date
    now: datetime
    symbols: tuple[str, ...] = ()  # in the provider's spelling; none means the whole market
    cursor: Any = None  # the `cursor` of the page before, or None for the first page


@dataclass(frozen=True)
class BulkPage:
    """One page of the reply to a `BulkRequest`. Its rows may be in any order."""

    rows: pl.DataFrame
    cursor: Any = None  # whatever the provider needs to fetch the next page; None on the last
    # The columns of `market_day` that are adjusted for every split up to now. The lake undoes that.
    split_adjusted: tuple[str, ...] = ()


# The columns of a `BulkPage`. `symbol` is the provider's own spelling, and its letter case matters.
BULK_BARS: Columns = {"symbol": pl.String(), **bar_schema(Timeframe.D1)}
BULK_ACTIONS: Columns = {"symbol": pl.String(), **ACTIONS}
# Renames and delistings. Tickers are in the lake's spelling here, since the lake may not have them yet.
LISTING_CHANGES: Columns = {
    "ticker": pl.String(),
    "date": pl.Date(),  # the first day without trading under that ticker
    "new_ticker": pl.String(),  # null for a delisting
    "name": pl.String(),  # null if unknown
    "type": pl.String(),  # an `InstrumentType`, or null if unknown
}


def as_bars(rows: pl.DataFrame, opening: pl.Expr, timeframe: Timeframe) -> pl.DataFrame:
    """Select the columns of `bar_schema`, given each row's opening instant. A day is a UTC day."""
    key = timeframe.key
    return rows.select(opening.cast(INSTANT).cast(bar_schema(timeframe)[key]).alias(key), *OHLCV)


class Cause(StrEnum):
    """Why a request failed."""

    TIMEOUT = "timeout"
    RATE_LIMITED = "rate limited"
    UNAVAILABLE = "unavailable"  # no connection, or a server error
    REFUSED = "refused"  # a ban, a region block or a missing key
    UNKNOWN_SYMBOL = "unknown symbol"
    TOO_OLD = "too old"
    UNSUPPORTED = "unsupported"
    BAD_REPLY = "bad reply"

    @property
    def transient(self) -> bool:
        return self in (Cause.TIMEOUT, Cause.RATE_LIMITED, Cause.UNAVAILABLE)

    @property
    def is_final(self) -> bool:
        """Return whether this says that the provider has no bars, rather than that it could not be asked."""
        return self in (Cause.UNKNOWN_SYMBOL, Cause.TOO_OLD)


class HistoryCost(StrEnum):
    """The cost of downloading a whole daily history, which decides how often the lake audits one."""

    FREE = "free"  # no further request: every instrument is audited in turn
    CHEAP = "cheap"  # a few more requests: the same, except while the provider's quota is scarce
    REQUESTS = "requests"  # many requests, or a scarce quota: only an instrument in doubt is read again
    MONEY = "money"  # it is billed: a history is read again only when the user asks


class ProviderError(MdlakeError):
    """A failed request. `retry_after` is the wait in seconds that the provider asked for, if any."""

    def __init__(self, cause: Cause, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.cause = cause
        self.retry_after = retry_after


class QuotaSpent(ProviderError):
    """The plan allows no more requests for a while, so the provider is not called again in this run."""

    def __init__(self, message: str, wait: timedelta) -> None:
        super().__init__(Cause.RATE_LIMITED, message, wait.total_seconds())


class Provider(ABC):
    """A source of bars. It writes no files and never retries. Several threads call `fetch` at once."""

    name: ClassVar[str]
    asset_classes: ClassVar[frozenset[AssetClass]]
    depth: ClassVar[Mapping[Timeframe, timedelta | None]]  # how far back each timeframe goes; None is all
    requests_per_second: ClassVar[float]
    concurrency: ClassVar[int]
    history_cost: ClassVar[HistoryCost] = HistoryCost.REQUESTS
    has_facts: ClassVar[bool] = False
    # It serves a company's whole history under its newest ticker, and nothing under an earlier one.
    newest_ticker_only: ClassVar[bool] = False
    # Its actions include spin-offs. If they do not, the lake asks a fallback whose actions do.
    lists_spin_offs: ClassVar[bool] = False
    # `depth` is the free plan's, and `history_days` in the settings gives that of a paid one.
    has_plans: ClassVar[bool] = False

    def __init__(self, settings: ProviderSettings) -> None:
        self.settings = settings

    @property
    def default_rate(self) -> float:
        """Return the requests per second to use when the settings give no number."""
        return self.requests_per_second

    @property
    def default_concurrency(self) -> int:
        """Return how many calls to make at once when the settings give no number."""
        return self.concurrency

    @property
    def bulk(self) -> Bulk:
        """Describe what can be served in bulk with these settings. By default, nothing can."""
        return Bulk()

    @classmethod
    def reach(cls, timeframe: Timeframe, settings: ProviderSettings) -> timedelta | None:
        """Return how far back a timeframe goes with these settings, or None if there is no limit."""
        if not cls.has_plans or settings.history_days is None:
            return cls.depth.get(timeframe)
        return timedelta(days=settings.history_days) if isinstance(settings.history_days, int) else None

    def check_serves(self, timeframe: Timeframe) -> None:
        if timeframe not in self.depth:
            message = f"{self.name} has no {timeframe} bars. Use one of {', '.join(self.depth)}."
            raise ProviderError(Cause.UNSUPPORTED, message)

    @classmethod
    @abstractmethod
    def spell(cls, listing: Listing) -> str | None:
        """Return this provider's symbol for a listing, or None if it has none."""

    @abstractmethod
    def fetch(self, request: Request) -> Page:
        """Fetch the first page of a request. Raise only `ProviderError`."""

    def market_day(self, request: BulkRequest) -> BulkPage:
        """Fetch every symbol's daily bar of the day `request.last`, in the columns of `BULK_BARS`.

        A holiday, or a day that is not published yet, has no rows. A day before the plan's is `TOO_OLD`.
        """
        raise self._unsupported("a whole market's day")

    def bulk_bars(self, request: BulkRequest) -> BulkPage:
        """Fetch the daily bars of `request.symbols` as they traded, in the columns of `BULK_BARS`.

        If one symbol spoils the request, raise `UNKNOWN_SYMBOL`. The lake then asks for each half.
        """
        raise self._unsupported("many symbols at once")

    def bulk_actions(self, request: BulkRequest, kinds: tuple[ActionKind, ...]) -> BulkPage:
        """Fetch all splits or dividends, or both, by their ex-dates, in the columns of `BULK_ACTIONS`.

        A provider that has `market_day` or `bulk_bars` must have this too. Other rows are ignored.
        """
        raise self._unsupported("many symbols' splits and dividends")

    def listing_changes(self, request: BulkRequest) -> BulkPage:
        """Fetch a market's renames and delistings, in the columns of `LISTING_CHANGES`."""
        raise self._unsupported("renames and delistings")

    def facts(self, listing: Listing, symbol: str, now: datetime) -> Facts | None:
        """Fetch a company's current fundamentals, if any. It is called only if `has_facts` is set."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release connections."""

    def _unsupported(self, what: str) -> ProviderError:
        return ProviderError(Cause.UNSUPPORTED, f"{self.name} does not serve {what}.")


TESTED = {"yfinance": "1.9", "ccxt": "4.6"}


def incompatible(library: str, problem: object) -> ProviderError:
    """Return the error for a client library whose installed release lacks something that mdlake uses.

    Its cause is a refusal, because no retry can help and a refusal stops the provider with one message.
    """
    from importlib.metadata import PackageNotFoundError, version

    try:
        installed = f"{library} {version(library)}"
    except PackageNotFoundError:
        installed = library
    return ProviderError(
        Cause.REFUSED,
        f"mdlake cannot use {installed} ({problem}). Upgrade mdlake, or install the release that it was "
        f'tested with: `pip install "{library}=={TESTED[library]}.*"`.',
    )
