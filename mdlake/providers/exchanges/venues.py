"""Each venue's limits and candle call.

A page can take a second or third call (see `provider`), so the rates leave room for those.
"""

from types import MappingProxyType
from typing import Any

from mdlake.model.timeframes import Timeframe
from mdlake.providers.contract import Cause
from mdlake.providers.exchanges.provider import CursorExchange, Span, WindowExchange

# Venues disagree on the day that starts a week.
_TIMEFRAMES: list[Timeframe] = [timeframe for timeframe in Timeframe if timeframe is not Timeframe.W1]
_ALL_HISTORY = MappingProxyType(dict.fromkeys(_TIMEFRAMES))


class Binance(CursorExchange):
    name = ccxt_id = "binance"
    depth = _ALL_HISTORY
    requests_per_second = 20  # of 50: 6,000 weight a minute, at 2 a call
    concurrency = 8
    market_query = MappingProxyType({"showPermissionSets": "false"})  # most of the reply's size

    def _rows(self, span: Span, latest: bool = False) -> Any:
        bounds = {} if latest else {"startTime": span.start}
        query = {"symbol": span.pair, "interval": span.timeframe.value, "limit": 1000}
        return self._client.publicGetKlines({**query, **bounds, "endTime": span.end - 1})


class Kraken(CursorExchange):
    name = ccxt_id = "kraken"
    # Asked for anything older, it sends its latest 720 candles and no error.
    depth = MappingProxyType({timeframe: 720 * timeframe.length for timeframe in _TIMEFRAMES})
    requests_per_second = 0.8  # of about 1
    concurrency = 1
    columns = ("open", "high", "low", "close", None, "volume")
    time_unit = 1000
    error_codes = MappingProxyType({"EQuery:Unknown asset pair": Cause.UNKNOWN_SYMBOL})

    def _rows(self, span: Span, latest: bool = False) -> Any:
        bounds = {} if latest else {"since": (span.slot(span.start) - span.step) // 1000}  # it is exclusive
        query = {"pair": span.pair, "interval": self._client.timeframes[span.timeframe], **bounds}
        return self._client.publicGetOHLC(query)["result"][span.pair]


class Coinbase(WindowExchange):
    name = "coinbase"
    ccxt_id = "coinbaseexchange"
    depth = MappingProxyType(dict.fromkeys(map(Timeframe, ["1m", "5m", "15m", "1h", "1d"])))
    requests_per_second = 3  # of 10
    concurrency = 3
    columns = ("low", "high", "open", "close", "volume")
    time_unit = 1000
    error_codes = MappingProxyType({"NotFound": Cause.UNKNOWN_SYMBOL})

    def _rows(self, span: Span) -> Any:
        query = {
            "id": span.pair,
            "granularity": self._client.timeframes[span.timeframe],
            "start": self._client.iso8601(span.start),
            "end": self._client.iso8601(span.slot(span.end) - span.step),  # inclusive
        }
        # Coinbase may send candles from before `start`, so a reply of only those is either an
        # empty window or a repeated page. A second one settles it.
        for _ in range(2):
            rows = self._client.publicGetProductsIdCandles(query)
            if rows == [] or max(row[0] for row in rows) * self.time_unit >= span.start:
                return rows
        return []


class Okx(WindowExchange):
    name = ccxt_id = "okx"
    depth = _ALL_HISTORY
    requests_per_second = 3  # of 10
    concurrency = 3

    def _rows(self, span: Span) -> Any:
        client = self._client
        # Plain 1D follows Hong Kong's day.
        bar = client.timeframes[span.timeframe] if span.timeframe.intraday else "1Dutc"
        # Both bounds are exclusive, and named for a list that runs newest first.
        query = {"instId": span.pair, "bar": bar, "before": span.start - 1, "after": span.end, "limit": 300}
        recent = span.start > span.now - 1000 * span.step  # that endpoint holds 1,440 candles
        call = client.publicGetMarketCandles if recent else client.publicGetMarketHistoryCandles
        return call(query)["data"]


class Bybit(WindowExchange):
    name = ccxt_id = "bybit"
    depth = _ALL_HISTORY
    requests_per_second = 10  # of 120
    concurrency = 4
    window = 1000
    error_codes = MappingProxyType({r"\b10016\b": Cause.UNAVAILABLE})

    def _rows(self, span: Span) -> Any:
        query = {
            "category": "spot",
            "symbol": span.pair,
            "interval": self._client.timeframes[span.timeframe],
            "start": span.start,
            "end": span.end - 1,
            "limit": 1000,
        }
        return self._client.publicGetV5MarketKline(query)["result"]["list"]
