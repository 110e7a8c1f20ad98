"""The provider contract: the request that a provider takes, the page that it returns, and its errors."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from enum import StrEnum
from typing import ClassVar

import polars as pl

from mdlake.config import ProviderSettings
from mdlake.model.enums import AssetClass
from mdlake.model.errors import MdlakeError
from mdlake.model.fundamentals import Facts
from mdlake.model.schemas import ACTIONS, INSTANT, OHLCV, bar_schema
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

    def __init__(self, settings: ProviderSettings) -> None:
        self.settings = settings

    @property
    def default_rate(self) -> float:
        """Return the requests per second to use when the settings give no number."""
        return self.requests_per_second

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

    def facts(self, listing: Listing, symbol: str, now: datetime) -> Facts | None:
        """Fetch a company's current fundamentals, if any. It is called only if `has_facts` is set."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release connections."""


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
