"""Cointegration tests and correlations in the Redis cache.

Each is stored with a digest of the data that it came from, and is served only for that same data.
"""

from collections.abc import Callable
from contextlib import closing, suppress
from datetime import date, datetime
from hashlib import sha256

import msgspec
import polars as pl

from mdlake.config import Settings
from mdlake.events import Bus, Notice
from mdlake.events.redis import RedisError
from mdlake.studies.pairs import Correlations, Pairs, Panel, correlate, find_pairs
from mdlake.sync.cache import COINTEGRATION_LIFE, CORRELATION_LIFE, Cache, Value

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
        """Test pairs for cointegration. Only a single pair is cached, as many are faster to compute."""
        if len(panel.symbols) > 2:
            return find_pairs(panel, logs)
        key, about = f"cointegration:{'/'.join(panel.symbols)}", self._describe(panel)
        [cached] = self._cache.get([key], _Cointegration)
        if cached and (cached.data, cached.logs) == (about.data, logs):
            row = pl.DataFrame([msgspec.structs.asdict(cached)]).drop(*about.__struct_fields__, "logs")
            return Pairs(row.with_columns(pl.col(pl.Null).cast(pl.Float64)), panel, logs)
        found = find_pairs(panel, logs)
        value = _Cointegration(**msgspec.structs.asdict(about), logs=logs, **found.table.row(0, named=True))
        self._cache.put({key: value}, COINTEGRATION_LIFE)
        return found

    def correlations(self, panel: Panel) -> Correlations:
        if len(panel.symbols) > _MOST_SYMBOLS:
            return correlate(panel)
        about = self._describe(panel)
        [cached] = self._cache.get(["correlation_matrix"], _Matrix)
        if cached and cached.data == about.data:
            with suppress(IndexError, pl.exceptions.ShapeError):
                return _correlations(cached.matrix, panel)
        found = correlate(panel)
        rows = [list(row[1:]) for row in found.matrix.iter_rows()]
        value = _Matrix(**msgspec.structs.asdict(about), symbols=panel.symbols, matrix=rows)
        self._cache.put({"correlation_matrix": value}, CORRELATION_LIFE)
        return found

    def _describe(self, panel: Panel) -> _Result:
        """Describe a result's input, with a digest of the lake's id and every symbol, day and close."""
        content = msgspec.json.encode([self._lake_id, panel.closes.to_dict(as_series=False)])
        days = panel.closes["date"]
        return _Result(self._now, sha256(content).hexdigest(), days[0], days[-1], len(days))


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
