"""What the vendors share: keys, plans and their limits, and reading a reply."""

import logging
import math
import os
import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import date, datetime, timedelta
from typing import Any, ClassVar
from urllib.parse import quote

import msgspec
import polars as pl

from mdlake.config import ProviderSettings
from mdlake.model.enums import AssetClass
from mdlake.model.errors import UsageError
from mdlake.model.markets import MARKETS
from mdlake.model.symbols import Listing
from mdlake.model.timeframes import Timeframe
from mdlake.providers.contract import Cause, Page, Provider, ProviderError, Request
from mdlake.providers.http import Http, Reply
from mdlake.providers.vendors.rows import Span
from mdlake.providers.yahoo import symbols

Query = Mapping[str, Any]
US = MARKETS["US"]

_EXCERPT = 200
_KEY_SHAPE = re.compile(r"[!-~]+")
_KEY_IN_ADDRESS = re.compile(r"(api_token=)[^&\s\"']+")
_US_ISSUE = re.compile(r"([A-Z]+)(?:\.(?:(PR)([A-Z]?)|(WS)(?:\.([A-Z]))?|(U|RT)))((?:\.[A-Z]+)*)")
_TICKER_SHAPE = re.compile(r"[A-Z]{1,6}([.-][A-Z]{1,3})*")
_EARLIER_OWNER = re.compile(r".+\.[0-9]+")
_SILENCE = timedelta(days=30)  # a symbol with no bar in so long is not known to the vendor
_RATE_WITHIN = timedelta(days=7)
_REFUSED = (401, 402, 403, 451)


def _hide_keys(record: logging.LogRecord) -> bool:
    if (text := record.getMessage()) != (hidden := _KEY_IN_ADDRESS.sub(r"\1***", text)):
        record.msg, record.args = hidden, ()
    return True


# httpx logs every address, and httpcore the headers of a reply, which may repeat the address.
for _logger in ("httpx", "httpcore.http11"):
    logging.getLogger(_logger).addFilter(_hide_keys)


class Gone(ProviderError):
    """The vendor has nothing at that address."""


class Vendor(Provider):
    """A provider of stock prices with a JSON API, a key, and a free plan whose limits are the defaults."""

    asset_classes = frozenset({AssetClass.EQUITY})
    concurrency = 4
    has_plans = True
    origin: ClassVar[str]
    sign_up: ClassVar[str]
    # For each part of the key, the environment variables that may hold it.
    key_variables: ClassVar[tuple[tuple[str, ...], ...]]
    paid_rate: ClassVar[float]

    def __init__(self, settings: ProviderSettings) -> None:
        super().__init__(settings)
        self.http = Http(self.name, self.origin, settings)
        self._keys = [
            next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")
            for names in self.key_variables
        ]
        self._rates: dict[tuple[str, str, date], pl.DataFrame] = {}

    @property
    def default_rate(self) -> float:
        if self.settings.url:  # the plans' rates are for the vendors' own hosts, and a mirror can answer 429
            return math.inf
        return self.paid_rate if self.settings.paid else self.requests_per_second

    @classmethod
    def reach(cls, timeframe: Timeframe, settings: ProviderSettings) -> timedelta | None:
        unlimited = settings.paid and settings.history_days is None
        return None if unlimited else super().reach(timeframe, settings)

    def fetch(self, request: Request) -> Page:
        self.check_serves(request.timeframe)
        span = Span.of(request)
        if span.first > span.last:
            return span.empty()
        with self.reading():
            return self.read(span)

    def close(self) -> None:
        self.http.close()

    @abstractmethod
    def read(self, span: Span) -> Page:
        """Request one symbol's bars and actions, and make their page."""

    @abstractmethod
    def sign(self, *keys: str) -> tuple[dict[str, str], dict[str, str]]:
        """Return the headers and the query parameters that carry the key."""

    @abstractmethod
    def explain(self, reply: Reply, now: datetime) -> ProviderError | None:
        """Return the error for a reply that has a meaning of its own at this vendor."""

    def exchange_rates(self, paid: str, quoted: str, first: date, now: datetime) -> pl.DataFrame:
        """Request the `date, close` of a currency pair since `first`."""
        raise ProviderError(Cause.UNSUPPORTED, f"{self.name} has no exchange rates.")

    def get(self, path: str, query: Query, now: datetime, symbol: str | None = None) -> Any:
        """Send one request and return its JSON. A 404 is about `symbol`, if given."""
        body = self.get_body(path, query, now, symbol)
        with self.reading():
            return msgspec.json.decode(body)

    def get_body(self, path: str, query: Query, now: datetime, symbol: str | None = None) -> bytes:
        """Send one request as `get` does, and return its body unread."""
        self._check_keys()
        headers, signature = self.sign(*self._keys)
        reply = self.http.send("GET", path, params={**query, **signature}, headers=headers)
        if error := self.explain(reply, now):
            raise error
        try:
            self.http.check(reply)
        except ProviderError as failure:
            # These vendors count by the minute, which is 120 times the usual backoff.
            if failure.cause is Cause.RATE_LIMITED and not failure.retry_after:
                failure.retry_after = min(120 * self.settings.backoff_seconds, 60)
            raise
        if reply.status == 404 and symbol:
            raise self.unknown(symbol)
        if reply.status != 200:
            raise self._failure(reply)
        return reply.body

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Report a reply of another shape as a bad reply, without quoting it, since it may hold the key."""
        try:
            yield
        except (pl.exceptions.PolarsError, AttributeError, LookupError, TypeError, ValueError):
            raise self.http.unreadable("sent a reply that cannot be read") from None

    def excerpt(self, reply: Reply) -> str:
        """Return the start of an error's message, without the key."""
        said = ""
        with suppress(msgspec.DecodeError):
            body = msgspec.json.decode(reply.body, type=dict[str, Any])
            said = str(body.get("error") or body.get("message") or body.get("detail") or "")
        for key in self._keys:
            said = said.replace(key, "***").replace(quote(key, safe=""), "***")
        return said[:_EXCERPT]

    def nothing(self, span: Span) -> Page:
        """Answer for a vendor that sends no bars, and no error, whether or not it knows the symbol."""
        if span.last == span.today and span.last - span.first >= _SILENCE:
            raise self.unknown(span.request.provider_symbol)
        return span.empty()

    def unknown(self, symbol: str) -> ProviderError:
        message = f"{self.name} has no bars for {symbol}. If it spells that otherwise, use `mdlake map`."
        return ProviderError(Cause.UNKNOWN_SYMBOL, message)

    def too_old(self) -> ProviderError:
        return ProviderError(
            Cause.TOO_OLD,
            f"Your {self.name} plan has no bars that old. Set history_days under [providers.{self.name}] "
            "in lake.toml to what it has, and name another provider under [fallbacks] for the rest.",
        )

    def in_currency(self, dividends: pl.DataFrame, quoted: str, now: datetime) -> pl.DataFrame:
        """Convert each `value` from its `currency` at the previous day's rate. Without one it is null."""
        paid = pl.col("currency").str.to_uppercase().replace("", None).fill_null(quoted)
        parts = [dividends.filter(paid == quoted)]
        for (currency,), rows in dividends.filter(paid != quoted).group_by(paid, maintain_order=True):
            key = currency, quoted, (rows["date"].sort()[0] - _RATE_WITHIN).replace(month=1, day=1)
            if key not in self._rates:
                self._rates[key] = self._rates_if_any(*key, now)
            priced = rows.sort("date").join_asof(
                self._rates[key], on="date", allow_exact_matches=False, tolerance=_RATE_WITHIN
            )
            parts.append(priced.with_columns(pl.col("value") * pl.col("close")).drop("close"))
        return pl.concat(parts)

    def _rates_if_any(self, paid: str, quoted: str, first: date, now: datetime) -> pl.DataFrame:
        try:
            with self.reading():
                rates = self.exchange_rates(quote(paid, safe=""), quoted, first, now)
        except ProviderError as error:
            if error.cause.transient:
                raise
            return pl.DataFrame(schema={"date": pl.Date, "close": pl.Float64})
        return rates.select("date", "close").filter(pl.col("close") > 0).sort("date")

    def _check_keys(self) -> None:
        for key, (variable, *_) in zip(self._keys, self.key_variables, strict=True):
            if not key:
                problem = f"needs a key. Get a free one at {self.sign_up}, and put it in"
            elif not _KEY_SHAPE.fullmatch(key):
                problem = "cannot use a key with spaces or unusual characters. Copy it again into"
            else:
                continue
            raise ProviderError(Cause.REFUSED, f"{self.name} {problem} the environment variable {variable}.")

    def _failure(self, reply: Reply) -> ProviderError:
        answered = f"{self.name} answered HTTP {reply.status}"
        variables = " and ".join(names[0] for names in self.key_variables)
        # A refusal of a key may quote it, whole or in part.
        if reply.status in _REFUSED:
            advice = f"Check the key in {variables}, and what its plan includes at {self.sign_up}."
            return ProviderError(Cause.REFUSED, f"{answered}. {advice}")
        quoted = f": {said!r}" if (said := self.excerpt(reply)) else ""
        kind = Gone if reply.status in (404, 410) else ProviderError
        return kind(Cause.BAD_REPLY, f"{answered}{quoted}. Try again later.")


def is_us_stock(listing: Listing) -> bool:
    """Return whether a listing is a US stock with a ticker of its own, which AAA.1 is not."""
    in_us = listing.asset_class is AssetClass.EQUITY and listing.market.code == US.code
    return in_us and not _EARLIER_OWNER.fullmatch(listing.ticker)


def us_symbol(listing: Listing, forms: Mapping[str, str], separator: str) -> str | None:
    """Spell a US stock. `forms` has the vendor's endings for PR, WS, U and RT, with {} for a series."""
    ticker = listing.ticker
    if not is_us_stock(listing):
        return None
    if not (parts := _US_ISSUE.fullmatch(ticker)):
        return ticker.replace(".", separator)
    root, preferred, series, warrant, issue, other, rest = parts.groups("")
    ending = forms[preferred or warrant or other].format(series or issue).rstrip("-")
    return root + ending + rest.replace(".", separator)


def our_ticker(symbol: object) -> str | None:
    """Return the lake's spelling of a vendor's upper-case US symbol, or None if it is no ticker."""
    try:
        known = isinstance(symbol, str) and _TICKER_SHAPE.fullmatch(symbol)
        return symbols.recognise(str(symbol), US, AssetClass.EQUITY).ticker if known else None
    except UsageError:
        return None
