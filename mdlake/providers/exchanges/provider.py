"""What all exchange providers share: the ccxt client, the list of pairs, and paging through candles.

Venues page in one of two ways, by cursor or by window. In both, an empty, short or repeated reply is never
taken for the end of the data.
"""

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from http.cookiejar import DefaultCookiePolicy
from threading import Lock
from typing import Any, ClassVar

import polars as pl

from mdlake.config import ProviderSettings
from mdlake.model.enums import AssetClass
from mdlake.model.errors import suggest
from mdlake.model.schemas import OHLCV
from mdlake.model.symbols import Listing
from mdlake.model.timeframes import Timeframe
from mdlake.providers.contract import Cause, HistoryCost, Page, Provider, ProviderError, Request, as_bars
from mdlake.providers.exchanges.client import by_symbol, failure, from_exception, make_client

# A quote currency has three letters or more, and is not a preferred series or warrant: BRK/B, BAC/PRA.
_PAIR = re.compile(r"([^\W_][\w.]*)/(?!(?:PR|WS)[A-Z]$)([A-Z0-9]{3,})(:[A-Z0-9]+)?")

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MILLISECOND = timedelta(milliseconds=1)
BEFORE_ANY_VENUE = datetime(2013, 1, 1, tzinfo=UTC)

_SMALLEST_WINDOW = 25  # one freak reply must not slow the rest of a run to a crawl
_WINDOWS_WORTH_WALKING = 10


@dataclass(frozen=True)
class Span:
    """Candles of one pair that open in [start, end). Times are in epoch milliseconds."""

    pair: str  # the venue's own id
    timeframe: Timeframe
    start: int
    end: int
    now: int

    @property
    def step(self) -> int:
        return self.timeframe.length // MILLISECOND

    def slot(self, time: int) -> int:
        """Return the first time at or after `time` at which a candle can open."""
        return time + -time % self.step

    def cut(self, candles: pl.DataFrame) -> pl.DataFrame:
        return candles.filter(pl.col("time").is_between(self.start, self.end, closed="left"))


class Exchange(Provider):
    """A spot venue.

    Candles come from ccxt's endpoint methods. Its `fetch_ohlcv` converts row by row, and hides the
    rows that show a page to be repeated.
    """

    asset_classes = frozenset({AssetClass.CRYPTO})
    history_cost = HistoryCost.CHEAP
    ccxt_id: ClassVar[str]
    columns: ClassVar[Sequence[str | None]] = OHLCV  # what follows the time in a row
    time_unit: ClassVar[int] = 1  # in milliseconds
    market_query: ClassVar[Mapping[str, str]] = {}
    error_codes: ClassVar[Mapping[str, Cause]] = {}

    def __init__(self, settings: ProviderSettings) -> None:
        super().__init__(settings)
        self._lock = Lock()
        self._client: Any = None
        self._markets: dict[str, Any] = {}

    @classmethod
    def spell(cls, listing: Listing) -> str | None:
        base, _, quote = listing.ticker.rpartition("-")
        spot = listing.asset_class is AssetClass.CRYPTO and listing.symbol == listing.ticker
        return f"{base}/{quote}" if spot and base and quote else None

    def fetch(self, request: Request) -> Page:
        self._check_depth(request)
        try:
            market = self._market(request.provider_symbol)
            start = max(request.start or BEFORE_ANY_VENUE, BEFORE_ANY_VENUE)
            span = Span(market["id"], request.timeframe, *map(_epoch, (start, request.end, request.now)))
            candles, resume = self._page(span) if span.start < span.end else (self._frame([]), span.end)
        except ProviderError:
            raise
        except Exception as error:  # on a malformed reply ccxt's parsers can raise anything
            raise from_exception(self.name, error, self.error_codes) from error
        more = span.slot(resume) < min(span.end, span.now)
        return Page(
            as_bars(candles, pl.col("time") * 1000, request.timeframe),
            next_start=EPOCH + resume * MILLISECOND if more else None,
            currency=market["quote"],
        )

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    @abstractmethod
    def _page(self, span: Span) -> tuple[pl.DataFrame, int]:
        """Fetch every candle from the span's start up to some later time. Return them with that time."""

    @abstractmethod
    def _rows(self, span: Span) -> Any:
        """Make one call to the venue, and return its rows as it sent them."""

    def _frame(self, rows: Any) -> pl.DataFrame:
        """Convert rows to a frame of `time` and OHLCV, oldest first."""
        if not isinstance(rows, list) or not all(isinstance(row, list) for row in rows):
            raise TypeError("candles are not a list of rows")
        columns = [
            pl.Series(name, [row[place] for row in rows], strict=False).cast(pl.Float64)
            for place, name in enumerate(self.columns, start=1)
            if name
        ]
        times = pl.Series("time", [int(row[0]) * self.time_unit for row in rows], pl.Int64)
        return pl.DataFrame([times, *columns]).sort("time", maintain_order=True)

    def _repeated(self) -> ProviderError:
        return failure(self.name, Cause.UNAVAILABLE, "sent candles of another time than was asked for")

    def _check_depth(self, request: Request) -> None:
        timeframe = request.timeframe
        self.check_serves(timeframe)
        if (depth := self.depth[timeframe]) and request.end <= request.now - depth:
            problem = f"keeps only its latest {depth // timeframe.length} {timeframe} bars"
            raise failure(self.name, Cause.TOO_OLD, problem)

    def _market(self, symbol: str) -> Any:
        with self._lock:
            self._markets = self._markets or self._load_markets()
        if symbol in self._markets:
            return self._markets[symbol]
        name = recognise(symbol) or symbol
        hint = suggest(name, filter(None, map(recognise, self._markets)))
        hint = hint or " Check the symbol, or map it to an exchange that lists it."
        raise ProviderError(Cause.UNKNOWN_SYMBOL, f"{self.name} has no spot pair {name}.{hint}")

    def _load_markets(self) -> dict[str, Any]:
        self._client = self._client or self._connect()
        # Not `load_markets`, which also asks for currencies.
        markets = self._client.fetch_markets(dict(self.market_query))
        if not markets:
            raise failure(self.name, Cause.BAD_REPLY, "listed no pairs")
        return by_symbol(markets)

    def _connect(self) -> Any:
        import ccxt

        client = make_client(self.name, getattr(ccxt, self.ccxt_id), self.settings)
        # ccxt empties the cookie jar on each call, which is safe under threads only if it stays empty.
        client.session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        return client


class CursorExchange(Exchange):
    """A venue that returns the oldest candles from a given time on, skipping periods that have none."""

    @abstractmethod
    def _rows(self, span: Span, latest: bool = False) -> Any:
        """Make one call to the venue. With `latest`, ask for its newest rows, wherever the span starts."""

    def _page(self, span: Span) -> tuple[pl.DataFrame, int]:
        reply = self._frame(self._rows(span))
        candles = span.cut(reply)
        if not reply.is_empty() and reply["time"][-1] >= span.end:
            return candles, span.end
        if not candles.is_empty():
            # Advance by less than a whole step, since the candle after a misaligned one opens sooner.
            return candles, candles["time"][-1] + 1
        latest = self._frame(self._rows(span, latest=True))
        missed = span.cut(latest)
        if missed.is_empty() or latest["time"][0] <= span.slot(span.start):
            return missed, span.end
        if not reply.is_empty():
            raise self._repeated()
        # Later candles exist, and the empty reply does not say how far it looked.
        return candles, span.slot(span.start) + 1


class WindowExchange(Exchange):
    """A venue that returns the candles inside a window, and drops the oldest if there are too many."""

    window = 300  # in candles; an instance lowers it on finding that the server gives fewer

    def _page(self, span: Span) -> tuple[pl.DataFrame, int]:
        candles, resume = self._first_window(span)
        windows_left = (min(span.end, span.now) - resume) / (self.window * span.step)
        if candles.is_empty() and span.timeframe.intraday and windows_left > _WINDOWS_WORTH_WALKING:
            resume = self._skip_idle_days(replace(span, start=resume))
        return candles, resume

    def _first_window(self, span: Span) -> tuple[pl.DataFrame, int]:
        start = span.slot(span.start)
        window = replace(span, start=start, end=min(span.end, start + self.window * span.step))
        candles = self._candles(window)
        if candles.is_empty():
            return candles, max(window.end, start + 1)
        # A late first candle means a gap or a truncated reply. Only asking for the rest tells which.
        served = candles.height
        while (first := candles["time"][0]) > start:
            earlier = self._candles(replace(window, end=first))
            if earlier.is_empty():
                break
            self.window = max(served, _SMALLEST_WINDOW)
            candles = pl.concat([earlier, candles])
        return candles, candles["time"][-1] + 1

    def _candles(self, window: Span) -> pl.DataFrame:
        reply = self._frame(self._rows(window) if window.start < window.end else [])
        candles = window.cut(reply)
        if candles.is_empty() and not reply.is_empty():
            raise self._repeated()
        return candles

    def _skip_idle_days(self, span: Span) -> int:
        """Find where trading resumes from the daily candles, of which one call covers hundreds of days."""
        days = replace(span, timeframe=Timeframe.D1)
        candles, resume = self._first_window(replace(days, start=span.start - span.start % days.step))
        active = resume if candles.is_empty() else candles["time"][0]
        # The newest daily candle may not be published yet.
        return max(span.start, min(active, span.now - days.step))


def recognise(text: str) -> str | None:
    """Convert a spot pair or perpetual from ccxt's spelling to ours. Return None for any other text."""
    if not (match := _PAIR.fullmatch(text.strip().upper())):
        return None
    base, quote, settlement = match.groups()
    return f"{base}-{quote}.PERP" if settlement else f"{base}-{quote}"


def _epoch(instant: datetime) -> int:
    """Convert to epoch milliseconds, rounding up so that a half-open range keeps the same candles."""
    return -((EPOCH - instant) // MILLISECOND)
