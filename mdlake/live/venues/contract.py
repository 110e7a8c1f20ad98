"""The interface of a venue's adapter: subscribe to its WebSockets, decode them, and fetch trades by REST."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, ClassVar, NamedTuple

import msgspec

from mdlake.config import ProviderSettings
from mdlake.live.trade_ids import Hole
from mdlake.providers.contract import ProviderError
from mdlake.providers.exchanges.client import by_symbol, from_exception, make_client
from mdlake.providers.exchanges.provider import Exchange

# Pair, id, exchange time in microseconds, price, quantity and the taker's side. A snapshot has no id.
# A plain tuple, because one is made for every trade.
Trade = tuple[str, int | None, int, float, float | None, str | None]
Level = tuple[float, float]  # price and size
Subscriptions = Mapping[str, Sequence[object]]  # the messages to send on each address


class Quote(NamedTuple):
    """The top of a book, best first. With `levels` false it has the best bid and ask alone."""

    pair: str
    bids: Sequence[Level]
    asks: Sequence[Level]
    levels: bool = False


class Pair(NamedTuple):
    socket: str  # its name in frames
    rest: str


class Venue(ABC):
    name: ClassVar[str]
    pairs_per_socket: ClassVar[int] = 100
    renew_seconds: ClassVar[float | None] = None  # how often subscriptions must be sent again

    @abstractmethod
    def client(self, settings: ProviderSettings) -> Any:
        """Create an asynchronous ccxt client."""

    @abstractmethod
    async def pairs(self, client: Any, symbols: Sequence[str]) -> Mapping[str, Pair]:
        """Look up the pair for each provider symbol, leaving out those that the venue does not list."""

    @abstractmethod
    def subscriptions(self, client: Any, pairs: Sequence[str], depth: bool) -> Subscriptions: ...

    @abstractmethod
    def decode(self, frame: str | bytes) -> Sequence[Trade | Quote]:
        """Decode a frame, or raise if it is malformed or reports an error. A pong gives nothing."""


class TradeVenue(Venue):
    """An exchange, whose trades have consecutive ids and can be fetched again."""

    provider: ClassVar[type[Exchange]]
    requests_per_second: ClassVar[float]  # for fills, leaving room for a refresh at the same time

    def client(self, settings: ProviderSettings) -> Any:
        import ccxt.pro

        return make_client(self.name, getattr(ccxt.pro, self.provider.ccxt_id), settings)

    async def pairs(self, client: Any, symbols: Sequence[str]) -> Mapping[str, Pair]:
        markets = by_symbol(await client.fetch_markets(dict(self.provider.market_query)))
        return {
            symbol: Pair(name, markets[symbol]["id"])
            for symbol in symbols
            if symbol in markets and (name := self.socket_name(markets[symbol]))
        }

    def failure(self, error: Exception) -> ProviderError:
        """Translate an exception from a REST call. On a malformed reply, ccxt can raise anything."""
        return from_exception(self.name, error, self.provider.error_codes)

    def socket_name(self, market: Mapping[str, Any]) -> str | None:
        """Return a pair's name in frames, or None if it must not be subscribed to."""
        return str(market["id"])

    @abstractmethod
    async def page(self, client: Any, pair: Pair, hole: Hole | None) -> list[Trade]:
        """Fetch one page of trades from either end of `hole`, or the newest trade if there is no hole."""


def reader(kind: Any) -> "msgspec.json.Decoder[Any]":
    """Create a JSON decoder that accepts numbers as text, which is how venues send most of them."""
    return msgspec.json.Decoder(kind, strict=False)


def microseconds(instant: datetime) -> int:
    if instant.tzinfo is None:
        raise ValueError("a time has no zone")
    return round(instant.timestamp() * 1e6)
