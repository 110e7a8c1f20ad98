"""Loopback crypto exchanges, each paging as its real counterpart does.

with FakeBinance() as fake:
    fake.serve("BTC/USDT", bars, timeframe="5m")  # ts or date, and OHLCV
    fake.now = datetime(...)                      # hides bars that open later
    fake.max_rows = 30                            # gives fewer rows than it was asked for
"""

import json
import math
from bisect import bisect_left, bisect_right
from datetime import datetime

import polars as pl

from tests.fakes.server import Loopback

OHLCV = ["open", "high", "low", "close", "volume"]
MINUTES = {"1m": 1, "5m": 5, "15m": 15, "30m": 30, "1h": 60, "4h": 240, "1d": 1440}
STEPS = {timeframe: minutes * 60_000 for timeframe, minutes in MINUTES.items()}


class FakeExchange(Loopback):
    """Holds rows in the venue's own layout, oldest first. Times in arguments are epoch milliseconds.

    It starts with `listed` pairs that have no bars.
    """

    markets_path = None
    listed = ("BTC/USDT",)
    recorded_pair = "BTC/USDT"
    separator = ""
    time_unit = 1

    def __init__(self):
        super().__init__()
        self.now = None
        self.max_rows = math.inf
        self._pairs = {}
        self._rows = {}
        self._served = set()
        for pair in self.listed:
            self._keep(pair, "1d", [])

    def replay(self, wire):
        """Serve the real exchange's recorded candles, from the folder of recordings."""
        self._keep(self.recorded_pair, *self._recording(lambda name: json.loads((wire / name).read_bytes())))

    def serve(self, pair, bars, timeframe="1d"):
        """Replace a pair's bars. Daily ones follow from intraday ones, until they are served too."""
        key = "ts" if "ts" in bars.columns else "date"
        bars = bars.select(pl.col(key).dt.epoch("ms").alias("time"), pl.col(OHLCV).cast(float)).sort("time")
        self._served.add((pair, timeframe))
        frames = {timeframe: bars} if (pair, "1d") in self._served else {timeframe: bars, "1d": _days(bars)}
        for name, frame in frames.items():
            self._keep(pair, name, [self._row(STEPS[name], *bar) for bar in frame.iter_rows()])

    @property
    def candle_requests(self):
        return [(path, query) for path, query in self.requests if self.is_candles(path, query)]

    def is_candles(self, path, query):
        """For the `when` of a fault."""
        return path != self.markets_path

    def answer(self, path, query):
        if path == self.markets_path:
            return 200, self._markets(), {}
        status, body = self._candles(path, query) or (404, "Not found")
        return status, body, {}

    def _id(self, base, quote):
        return base + self.separator + quote

    def _keep(self, pair, timeframe, rows):
        currencies = pair.split("/")
        self._pairs[self._id(*currencies)] = currencies
        self._rows[self._id(*currencies), timeframe] = sorted(rows, key=self._time)

    def _time(self, row):
        return int(row[0]) * self.time_unit

    def _between(self, pair, timeframe, first=-math.inf, last=math.inf):
        rows = self._rows.get((pair, timeframe), [])
        last = min(float(last), self.now.timestamp() * 1000 if self.now else math.inf)
        start = bisect_left(rows, float(first), key=self._time)
        return rows[start : bisect_right(rows, last, key=self._time)]

    def _oldest(self, rows, limit):
        return rows[: min(limit, self.max_rows)]

    def _newest(self, rows, limit):
        return rows[-min(limit, self.max_rows) :]


class FakeBinance(FakeExchange):
    markets_path = "/api/v3/exchangeInfo"
    listed = ("BTC/USDT", "ETH/USDT", "ETH/BTC")
    _recorded_markets = None

    def block_region(self):
        """Answer as Binance does to an address in the US."""
        self.fail(451, body={"code": 0, "msg": "Service unavailable from a restricted location."})

    def _recording(self, read):
        self._recorded_markets = read("binance/exchangeInfo_8_symbols.json")
        return "1m", read("binance/klines.json")

    def _row(self, step, time, *values):
        return [time, *map(_text, values), time + step - 1, "0", 1, "0", "0", "0"]

    def _markets(self):
        common = {"status": "TRADING", "isSpotTradingAllowed": True, "permissions": ["SPOT"]}
        common |= {"baseAssetPrecision": 8, "quotePrecision": 8, "orderTypes": ["LIMIT"]}
        common["filters"] = [{"filterType": "PRICE_FILTER", "tickSize": "0.01"}]
        symbols = [
            common | {"symbol": name, "baseAsset": base, "quoteAsset": quote}
            for name, (base, quote) in self._pairs.items()
        ]
        return self._recorded_markets or {"timezone": "UTC", "symbols": symbols}

    def _candles(self, path, query):
        if path != "/api/v3/klines":
            return None
        if query["symbol"] not in self._pairs:
            return 400, {"code": -1121, "msg": "Invalid symbol."}
        bounds = query.get("startTime", 0), query.get("endTime", math.inf)
        rows = self._between(query["symbol"], query["interval"], *bounds)
        take = self._oldest if "startTime" in query else self._newest
        return 200, take(rows, min(int(query.get("limit", 500)), 1000))


class FakeKraken(FakeExchange):
    markets_path = "/0/public/AssetPairs"
    time_unit = 1000

    def _recording(self, read):
        return "1m", read("kraken/ohlc.json")["result"]["XBTUSDT"]

    def _id(self, base, quote):
        old_names = _kraken_asset(base), _kraken_asset(quote)
        if base not in old_names and quote not in old_names:
            return "".join(old_names)
        return (base + quote).replace("BTC", "XBT")

    def _row(self, step, time, *values):
        *prices, volume = map(_text, values)
        return [time // 1000, *prices, prices[-1], volume, 1]

    def _markets(self):
        common = {"pair_decimals": 1, "lot_decimals": 8, "status": "online"}
        pairs = {
            name: common
            | {"altname": name, "wsname": f"{base}/{quote}".replace("BTC", "XBT")}
            | {"base": _kraken_asset(base), "quote": _kraken_asset(quote)}
            for name, (base, quote) in self._pairs.items()
        }
        return {"error": [], "result": pairs}

    def _candles(self, path, query):
        if path != "/0/public/OHLC":
            return None
        if query["pair"] not in self._pairs:
            return 200, {"error": ["EQuery:Unknown asset pair"]}
        timeframe = {str(minutes): name for name, minutes in MINUTES.items()}[query["interval"]]
        kept = self._between(query["pair"], timeframe)[-721:]
        # The forming row comes whatever `since` says.
        rows = [row for row in kept if row[0] > int(query.get("since", 0))] or kept[-1:]
        rows = self._oldest(rows, 721) if "since" in query else rows
        return 200, {"error": [], "result": {query["pair"]: rows, "last": kept[-2][0] if kept[1:] else 0}}


class FakeCoinbase(FakeExchange):
    markets_path = "/products"
    recorded_pair = "BTC/EUR"
    separator = "-"
    time_unit = 1000

    def _recording(self, read):
        return "1d", read("coinbase/exchange_candles.json")

    def _row(self, step, time, opening, high, low, close, volume):
        return [time // 1000, low, high, opening, close, volume]

    def _markets(self):
        return [{"id": name, "status": "online"} for name in self._pairs]

    def _candles(self, path, query):
        pair = path.removeprefix("/products/").removesuffix("/candles")
        if pair not in self._pairs:
            return 404, {"message": "NotFound"}
        timeframe = {"60": "1m", "300": "5m", "900": "15m", "3600": "1h", "86400": "1d"}.get(
            query["granularity"]
        )
        if not timeframe:
            return 400, {"message": "Unsupported granularity"}
        first, last = (datetime.fromisoformat(query[name]).timestamp() * 1000 for name in ("start", "end"))
        if not 0 <= last - first <= 300 * STEPS[timeframe]:
            return 400, {"message": "granularity too small for the requested time range"}
        return 200, self._newest(self._between(pair, timeframe, first, last), 300)[::-1]


class FakeOkx(FakeExchange):
    markets_path = "/api/v5/public/instruments"
    separator = "-"

    def _recording(self, read):
        return "1m", read("okx/candles.json")["data"]

    def _row(self, step, time, *values):
        return [str(time), *map(_text, values), "0", "0", "1"]

    def _markets(self):
        pairs = [
            {"instType": "SPOT", "instId": name, "baseCcy": base, "quoteCcy": quote, "state": "live"}
            for name, (base, quote) in self._pairs.items()
        ]
        return {"code": "0", "msg": "", "data": pairs}

    def _candles(self, path, query):
        if path not in ("/api/v5/market/candles", "/api/v5/market/history-candles"):
            return None
        if query["instId"] not in self._pairs:
            return 200, {"code": "51001", "msg": "Instrument ID does not exist", "data": []}
        bars = {"1m": "1m", "5m": "5m", "15m": "15m", "30m": "30m", "1H": "1h", "4H": "4h", "1Dutc": "1d"}
        if not (timeframe := bars.get(query["bar"])):
            return 400, {"code": "51000", "msg": "Parameter bar error", "data": []}
        first, last = float(query.get("before", 0)) + 1, float(query.get("after", math.inf)) - 1
        if self.now and "history" not in path:
            first = max(first, self.now.timestamp() * 1000 - 1440 * STEPS[timeframe])
        rows = self._between(query["instId"], timeframe, first, last)
        rows = self._newest(rows, min(int(query.get("limit", 100)), 300))
        return 200, {"code": "0", "msg": "", "data": rows[::-1]}


class FakeBybit(FakeExchange):
    """There is no recording of Bybit to replay."""

    markets_path = "/v5/market/instruments-info"

    def _row(self, step, time, *values):
        return [str(time), *map(_text, values), "0"]

    def _markets(self):
        return self._listing(
            {"symbol": name, "baseCoin": base, "quoteCoin": quote, "status": "Trading"}
            for name, (base, quote) in self._pairs.items()
        )

    def _candles(self, path, query):
        if path != "/v5/market/kline":
            return None
        if query["symbol"] not in self._pairs or query["category"] != "spot":
            return 200, {"retCode": 10001, "retMsg": "Not supported symbols", "result": {}}
        intervals = {"1": "1m", "5": "5m", "15": "15m", "30": "30m", "60": "1h", "240": "4h", "D": "1d"}
        timeframe = intervals[query["interval"]]
        start = int(query.get("start", 0))
        first = start - start % STEPS[timeframe]  # the bar that holds `start` comes too
        rows = self._between(query["symbol"], timeframe, first, query.get("end", math.inf))
        return 200, self._listing(self._newest(rows, min(int(query.get("limit", 200)), 1000))[::-1])

    def _listing(self, entries):
        return {"retCode": 0, "retMsg": "OK", "result": {"category": "spot", "list": list(entries)}}


def _text(number):
    return None if number is None else repr(number)


def _kraken_asset(code):
    return {"BTC": "XXBT", "ETH": "XETH", "XRP": "XXRP", "USD": "ZUSD", "EUR": "ZEUR"}.get(code, code)


def _days(bars):
    return bars.group_by(pl.col("time") // STEPS["1d"] * STEPS["1d"], maintain_order=True).agg(
        pl.first("open"), pl.max("high"), pl.min("low"), pl.last("close"), pl.sum("volume")
    )
