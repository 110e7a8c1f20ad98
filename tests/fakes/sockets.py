"""Loopback venues that stream, each in its own format.

with LiveBinance() as fake:
    ids = fake.trade("BTC/USDT", 9)  # they happen, so REST has them
    fake.send("BTC/USDT", ids[:3])   # and these reach the sockets
    fake.drop()
"""

import json
import time
from base64 import b64encode
from bisect import bisect_right

from tests.fakes import exchanges
from tests.fakes.socket_server import LiveVenue


def price_of(number):
    return (10_000 + number % 997) / 100


def quantity_of(number):
    return (1 + number % 13) / 8


def taker_buys(number):
    return number % 3 == 0


class LiveBinance(LiveVenue):
    provider, listing = "binance", exchanges.FakeBinance

    def name(self, pair):
        return pair.replace("/", "")

    def frame(self, pair, number):
        name, at = self.name(pair), self.times[pair][number]
        return (
            f'{{"stream":"{name.lower()}@aggTrade","data":{{"e":"aggTrade","E":{at},"s":"{name}",'
            f"{self._fields(pair, number)}}}}}"
        )

    def quotes(self, pair):
        name = self.name(pair)
        best = {"u": 1, "s": name, "b": "99.5", "B": "2", "a": "100.5", "A": "3"}
        book = {"lastUpdateId": 1, "bids": [["99.5", "2"], ["99", "7"]], "asks": [["100.5", "3"]]}
        return [
            {"stream": f"{name.lower()}@depth5@100ms", "data": book},
            {"stream": f"{name.lower()}@bookTicker", "data": best},
        ]

    def rest(self, path, query):
        assert path == "/api/v3/aggTrades"
        pair, limit = self._pair(query["symbol"]), query["limit"]
        ids = (
            self._from(pair, query["fromId"], limit) if "fromId" in query else self._before(pair, None, limit)
        )
        return json.loads("[" + ",".join(f"{{{self._fields(pair, number)}}}" for number in ids) + "]")

    def _fields(self, pair, n):
        return (
            f'"a":{n},"p":"{price_of(n):.8f}","q":"{quantity_of(n):.8f}","f":{2 * n},"l":{2 * n + 1},'
            f'"T":{self.times[pair][n]},"m":{"false" if taker_buys(n) else "true"},"M":true'
        )


class LiveOkx(LiveVenue):
    provider, listing = "okx", exchanges.FakeOkx

    def name(self, pair):
        return pair.replace("/", "-")

    def frame(self, pair, number):
        return {
            "arg": {"channel": "trades-all", "instId": self.name(pair)},
            "data": [self._row(pair, number)],
        }

    def quotes(self, pair):
        book = {"bids": [["99.5", "2", "0", "1"], ["99", "7", "0", "4"]], "asks": [["100.5", "3", "0", "1"]]}
        return [{"arg": {"channel": "books5", "instId": self.name(pair)}, "data": [book]}]

    def rest(self, path, query):
        assert path == "/api/v5/market/history-trades"
        pair = self._pair(query["instId"])
        ids = self._before(pair, query.get("after"), min(int(query["limit"]), 100))
        return {"code": "0", "msg": "", "data": [self._row(pair, number) for number in reversed(ids)]}

    def _row(self, pair, n):
        numbers = {"tradeId": n, "px": price_of(n), "sz": quantity_of(n), "ts": self.times[pair][n]}
        side = "buy" if taker_buys(n) else "sell"
        return {"instId": self.name(pair), "side": side} | {key: str(each) for key, each in numbers.items()}


class LiveCoinbase(LiveVenue):
    provider, listing = "coinbase", exchanges.FakeCoinbase

    def name(self, pair):
        return pair.replace("/", "-")

    def frame(self, pair, number):
        return {"type": "match", "product_id": self.name(pair), **self._row(pair, number)}

    def quotes(self, pair):
        best = {"best_bid": "99.5", "best_bid_size": "2", "best_ask": "100.5", "best_ask_size": "3"}
        return [{"type": "ticker", "product_id": self.name(pair), **best}]

    def rest(self, path, query):
        pair = self._pair(path.removeprefix("/products/").removesuffix("/trades"))
        return [self._row(pair, n) for n in reversed(self._before(pair, query.get("after"), query["limit"]))]

    def _row(self, pair, n):
        sizes = {"price": str(price_of(n)), "size": str(quantity_of(n))}
        return {
            "trade_id": n,
            "time": self._iso(pair, n),
            "side": "sell" if taker_buys(n) else "buy",
            **sizes,
        }


class LiveKraken(LiveVenue):
    provider, listing = "kraken", exchanges.FakeKraken

    def name(self, pair):
        return pair.replace("/", "").replace("BTC", "XBT")

    def frame(self, pair, n):
        row = {"symbol": pair, "side": "buy" if taker_buys(n) else "sell", "trade_id": n}
        row |= {"price": price_of(n), "qty": quantity_of(n), "timestamp": self._iso(pair, n)}
        return {"channel": "trade", "type": "update", "data": [row]}

    def quotes(self, pair):
        best = {"symbol": pair, "bid": 99.5, "bid_qty": 2, "ask": 100.5, "ask_qty": 3}
        return [{"channel": "ticker", "type": "update", "data": [best]}]

    def rest(self, path, query):
        assert path == "/0/public/Trades"
        pair = self._pair(query["pair"])
        times, ids = self.times[pair], self._before(pair, None, query["count"])
        if "since" in query:
            ids = self._from(pair, bisect_right(times, int(query["since"]) // 10**6), query["count"])
        rows = [
            [
                str(price_of(n)),
                str(quantity_of(n)),
                times[n] / 1000,
                "b" if taker_buys(n) else "s",
                "m",
                "",
                n,
            ]
            for n in ids
        ]
        return {"error": [], "result": {query["pair"]: rows, "last": str(times[-1] * 10**6)}}


class LiveYahoo(LiveVenue):
    provider = "yahoo"

    def snapshot(self, symbol, price, at=None):
        from yfinance.pricing_pb2 import PricingData

        data = PricingData(id=symbol, price=price, time=int((at or time.time()) * 1000), quote_type=8)
        return {"type": "pricing", "message": b64encode(data.SerializeToString()).decode()}
