"""The Redis cache. Every value is JSON with its time, under a key with canonical symbols."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, Annotated, TypeVar, cast

import msgspec
import polars as pl
from msgspec import Meta

from mdlake.config import Settings
from mdlake.events import Bus, Notice
from mdlake.events.redis import TIMEOUT_SECONDS, RedisError, connect, reaching_redis
from mdlake.studies.pairs import Correlations, Pairs, Panel, correlate, find_pairs

if TYPE_CHECKING:
    from redis import Redis

Instant = Annotated[datetime, Meta(tz=True)]
Value = TypeVar("Value")

PRICE_LIFE = timedelta(seconds=30)
COINTEGRATION_LIFE, CORRELATION_LIFE, SENTIMENT_LIFE = (timedelta(hours=hours) for hours in (4, 1, 1))
_IN_FLIGHT = timedelta(seconds=TIMEOUT_SECONDS)  # another process may set a price while ours is on its way

# A refresh's last close must not replace the stream's newer trade. Without their Z, times sort as text.
# One that is held with a time yet to come proves nothing, and gives way.
_SET_UNLESS_OLDER = """
for at, key in ipairs(KEYS) do
  local value = ARGV[at + 2]
  local read, held = pcall(function() return cjson.decode(redis.call('GET', key)).ts:sub(1, -2) end)
  if not read or held > ARGV[2] or held <= cjson.decode(value).ts:sub(1, -2) then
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
    """With no `[redis] url` it holds nothing. While Redis is away, each call raises `RedisError` in 2 s."""

    def __init__(self, settings: Settings) -> None:
        self._server = settings.redis
        self.enabled = bool(settings.redis.url)

    def set_prices(self, prices: Iterable[Price]) -> None:
        """In one round trip. It blocks, so a coroutine calls it in a thread."""
        now = datetime.now(UTC)
        in_utc = [msgspec.structs.replace(each, ts=min(each.ts.astimezone(UTC), now)) for each in prices]
        if self.enabled and in_utc:
            keys = [f"price:{each.symbol}:live" for each in in_utc]
            with reaching_redis():
                values, latest = map(msgspec.json.encode, in_utc), f"{now + _IN_FLIGHT:%Y-%m-%dT%H:%M:%S.%f}"
                self._client.eval(_SET_UNLESS_OLDER, len(keys), *keys, PRICE_LIFE.seconds, latest, *values)

    def price(self, symbol: str) -> Price | None:
        return self.get([f"price:{symbol}:live"], Price)[0]

    def set_sentiment(self, sentiment: Sentiment) -> None:
        self.put({f"sentiment:{sentiment.symbol}": sentiment}, SENTIMENT_LIFE)

    def sentiment(self, symbol: str) -> Sentiment | None:
        return self.get([f"sentiment:{symbol}"], Sentiment)[0]

    def put(self, values: Mapping[str, msgspec.Struct], life: timedelta) -> None:
        if self.enabled:
            with reaching_redis(), self._client.pipeline(transaction=False) as batch:
                for key, value in values.items():
                    batch.set(key, msgspec.json.encode(value), ex=life)
                batch.execute()

    def get(self, keys: list[str], kind: type[Value]) -> list[Value | None]:
        """None stands for a value that is absent, or that is not a `kind`: anyone may write to Redis."""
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


# Cached cointegration tests and correlations. Each names its data, and is served for no other.


_MOST_SYMBOLS = 200  # a wider matrix is quicker to compute than to read


class _Result(msgspec.Struct):
    ts: datetime
    data: str
    first: date
    last: date
    bars: int


class _Cointegration(_Result):
    logs: bool
    a: str
    b: str
    hedge_ratio: float | None
    statistic: float | None
    p_value: float | None
    q_value: float | None
    lags: int
    half_life: float | None
    z_score: float | None


class _Matrix(_Result):
    symbols: list[str]
    matrix: list[list[float | None]]


class Results:
    def __init__(self, cache: Cache, lake_id: str, now: datetime) -> None:
        self._cache, self._lake_id, self._now = cache, lake_id, now

    def pairs(self, panel: Panel, logs: bool) -> Pairs:
        """Only a single pair is cached: many are tested together faster than they are fetched."""
        if len(panel.symbols) > 2:
            return find_pairs(panel, logs)
        key, about = f"cointegration:{'/'.join(panel.symbols)}", self._about(panel)
        [held] = self._cache.get([key], _Cointegration)
        if held and (held.data, held.logs) == (about.data, logs):
            row = pl.DataFrame([msgspec.structs.asdict(held)]).drop(*about.__struct_fields__, "logs")
            return Pairs(row.with_columns(pl.col(pl.Null).cast(pl.Float64)), panel, logs)
        found = find_pairs(panel, logs)
        value = _Cointegration(**msgspec.structs.asdict(about), logs=logs, **found.table.row(0, named=True))
        self._cache.put({key: value}, COINTEGRATION_LIFE)
        return found

    def correlations(self, panel: Panel) -> Correlations:
        if len(panel.symbols) > _MOST_SYMBOLS:
            return correlate(panel)
        about = self._about(panel)
        [held] = self._cache.get(["correlation_matrix"], _Matrix)
        if held and held.data == about.data:
            with suppress(IndexError, pl.exceptions.ShapeError):
                return _correlations(held.matrix, panel)
        found = correlate(panel)
        rows = [list(row[1:]) for row in found.matrix.iter_rows()]
        value = _Matrix(**msgspec.structs.asdict(about), symbols=panel.symbols, matrix=rows)
        self._cache.put({"correlation_matrix": value}, CORRELATION_LIFE)
        return found

    def _about(self, panel: Panel) -> _Result:
        """`data` is a digest of the lake's id and of every symbol, day and close that goes in."""
        content = msgspec.json.encode([self._lake_id, panel.closes.to_dict(as_series=False)])
        days = panel.closes["date"]
        return _Result(self._now, sha256(content).hexdigest(), days[0], days[-1], len(days))


def _correlations(matrix: list[list[float | None]], panel: Panel) -> Correlations:
    symbols = panel.symbols
    upper = [(a, symbols[j], matrix[i][j]) for i, a in enumerate(symbols) for j in range(i + 1, len(symbols))]
    table = pl.DataFrame(upper, {"a": pl.String, "b": pl.String, "correlation": pl.Float64}, orient="row")
    square = pl.DataFrame(matrix, dict.fromkeys(symbols, pl.Float64), orient="row")
    return Correlations(
        square.insert_column(0, pl.Series("symbol", symbols)),
        table.sort("correlation", descending=True, nulls_last=True, maintain_order=True),
        panel,
    )


def cached_result(
    settings: Settings, bus: Bus, lake_id: str, now: datetime, ask: Callable[[Results], Value]
) -> Value | None:
    """Get a result through Redis. If Redis is down, say so and return None, for the caller to compute it."""
    with closing(Cache(settings)) as cache:
        try:
            return ask(Results(cache, lake_id, now))
        except RedisError as error:
            bus.publish(Notice(f"{error} This result is not cached."))
            return None
