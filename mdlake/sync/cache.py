"""The Redis cache of live prices and sentiment. Values are JSON with a time, and keys use our symbols."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, TypeVar, cast

import msgspec
from msgspec import Meta

from mdlake.config import Settings
from mdlake.events.redis import TIMEOUT_SECONDS, connect, reaching_redis
from mdlake.model.errors import UsageError

if TYPE_CHECKING:
    from redis import Redis


Instant = Annotated[datetime, Meta(tz=True)]
Value = TypeVar("Value")

PRICE_LIFE = timedelta(seconds=30)
COINTEGRATION_LIFE, CORRELATION_LIFE, SENTIMENT_LIFE = (timedelta(hours=hours) for hours in (4, 1, 1))
_IN_FLIGHT = timedelta(seconds=TIMEOUT_SECONDS)  # another process may set a price while ours is on its way

# A refresh's last close must not replace the stream's newer trade. Without their Z, times sort as text.
# A cached price with a time in the future is always replaced.
_SET_UNLESS_OLDER = """
for at, key in ipairs(KEYS) do
  local value = ARGV[at + 2]
  local read, cached = pcall(function() return cjson.decode(redis.call('GET', key)).ts:sub(1, -2) end)
  if not read or cached > ARGV[2] or cached <= cjson.decode(value).ts:sub(1, -2) then
    redis.call('SET', key, value, 'EX', ARGV[1])
  end
end
"""


class Price(msgspec.Struct, frozen=True):
    symbol: str
    price: float  # as traded
    ts: Instant  # when it traded, or when its bar closed
    source: str  # the venue or provider
    bid: float | None = None
    ask: float | None = None


class Sentiment(msgspec.Struct, frozen=True):
    symbol: str
    score: Annotated[float, Meta(ge=-1, le=1)]
    ts: Instant
    source: str | None = None


class Cache:
    """A client of the cache, which is always empty if `[redis] url` is not set.

    While Redis is down, each call raises `RedisError` within 2 seconds.
    """

    def __init__(self, settings: Settings) -> None:
        self._server = settings.redis
        self.enabled = bool(settings.redis.url)

    def set_prices(self, prices: Iterable[Price]) -> None:
        """Store prices in one round trip, unless newer ones are cached. This call blocks."""
        now = datetime.now(UTC)
        in_utc = [msgspec.structs.replace(each, ts=min(each.ts.astimezone(UTC), now)) for each in prices]
        if self.enabled and in_utc:
            keys = [f"price:{each.symbol}:live" for each in in_utc]
            with reaching_redis():
                values, latest = map(msgspec.json.encode, in_utc), f"{now + _IN_FLIGHT:%Y-%m-%dT%H:%M:%S.%f}"
                self._client.eval(_SET_UNLESS_OLDER, len(keys), *keys, PRICE_LIFE.seconds, latest, *values)

    def price(self, symbol: str) -> Price | None:
        return self.get([f"price:{symbol}:live"], Price)[0]

    def check_sentiment(self, score: float) -> None:
        """Refuse a score that is out of range, or that this lake has nowhere to store."""
        if not isinstance(score, int | float) or not -1 <= score <= 1:
            raise UsageError(f"A sentiment score is a number from -1 to 1, not {score!r}.")
        if not self.enabled:
            raise UsageError("Sentiment is kept in Redis. Give lake.toml a [redis] table with its url.")

    def set_sentiment(self, symbol: str, score: float, now: datetime, source: str | None) -> None:
        self.put({f"sentiment:{symbol}": Sentiment(symbol, float(score), now, source)}, SENTIMENT_LIFE)

    def sentiment(self, symbol: str) -> Sentiment | None:
        return self.get([f"sentiment:{symbol}"], Sentiment)[0]

    def put(self, values: Mapping[str, msgspec.Struct], life: timedelta) -> None:
        if self.enabled:
            with reaching_redis(), self._client.pipeline(transaction=False) as batch:
                for key, value in values.items():
                    batch.set(key, msgspec.json.encode(value), ex=life)
                batch.execute()

    def get(self, keys: list[str], kind: type[Value]) -> list[Value | None]:
        """Read values, with None for any that is absent or is not a `kind`, as anyone may write to Redis."""
        if not self.enabled:
            return [None] * len(keys)
        with reaching_redis():
            return [_decoded(text, kind) for text in cast(list[bytes | None], self._client.mget(keys))]

    def close(self) -> None:
        if "_client" in vars(self):
            self._client.close()

    @cached_property
    def _client(self) -> "Redis":
        return connect(self._server)


def _decoded(text: bytes | None, kind: type[Value]) -> Value | None:
    try:
        return msgspec.json.decode(text, type=kind) if text else None
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
