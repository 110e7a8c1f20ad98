"""Loopback venues that stream: a WebSocket and a REST API on one port, with scripted faults.

with LiveBinance(wire) as fake:
    ids = fake.trade("BTC/USDT", 9)  # they happen, so REST has them
    fake.send("BTC/USDT", ids[:3])   # and these reach the sockets
    fake.drop()
"""

import asyncio
import json
import threading
import time
from array import array
from base64 import b64encode
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

import polars as pl
from aiohttp import web

from tests.fakes import exchanges

PAIRS = ["BTC/USDT", "ETH/USDT"]


def price_of(number):
    return (10_000 + number % 997) / 100


def quantity_of(number):
    return (1 + number % 13) / 8


def taker_buys(number):
    return number % 3 == 0


def framed(texts):
    """As WebSocket frames. Writing these in bulk is what lets one thread outrun a client."""
    bodies = (text.encode() for text in texts)
    return b"".join(
        (bytes((0x81, len(body))) if len(body) < 126 else b"\x81\x7e" + len(body).to_bytes(2)) + body
        for body in bodies
    )


@dataclass(eq=False)
class Peer:
    path: str
    transport: asyncio.Transport
    asked: list = field(default_factory=list)
    muted: bool = False


class LiveVenue:
    """Trade ids start at 1. `times` holds each trade's, in milliseconds."""

    listing = None  # the fake that knows this venue's list of pairs

    def __init__(self, wire, tls=None):
        self.peers, self.connections, self.requests = [], [], []
        self.times = {pair: array("q", [0]) for pair in PAIRS}
        self.forgotten = set()  # ids that REST does not serve
        self.failures = []  # a status and headers for each of the next REST calls for trades
        self.refusing = False
        self._tls = tls
        if self.listing:
            with self.listing(wire) as rest:
                for pair in PAIRS:
                    rest.serve(
                        pair, pl.DataFrame(schema={"date": pl.Date} | dict.fromkeys(exchanges.OHLCV, float))
                    )
                self._markets = rest.answer(rest.markets_path, {})[1]

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._do(self._start())
        return self

    def __exit__(self, *_):
        self.drop()
        self._do(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def listeners(self):
        return [peer for peer in self.peers if peer.asked and not peer.muted]

    def trade(self, pair, count=1, at=None):
        times = self.times[pair]
        times.extend([int((at or time.time()) * 1000)] * count)
        return range(len(times) - count, len(times))

    def send(self, pair, ids, to=None):
        self.say([self.frame(pair, number) for number in ids], to)

    def say(self, messages, to=None):
        self.write(framed(each if isinstance(each, str) else json.dumps(each) for each in messages), to)

    def write(self, content, to=None):
        self._do(self._write(content, self.listeners if to is None else to))

    def mute(self):
        """The present sockets stay up and answer pings, but get no more messages."""
        for peer in self.peers:
            peer.muted = True

    def drop(self):
        self._do(self._drop())

    def _do(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self):
        application = web.Application()
        application.router.add_get("/{path:.*}", self._serve)
        self._runner = web.AppRunner(application, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _write(self, content, peers):
        for peer in peers:
            if not peer.transport.is_closing():
                peer.transport.write(content)
            while not peer.transport.is_closing() and peer.transport.get_write_buffer_size() > 4e6:
                await asyncio.sleep(0.005)

    async def _drop(self):
        peers, self.peers = self.peers, []
        for peer in peers:
            peer.transport.abort()

    async def _serve(self, request):
        if "Upgrade" in request.headers:
            return await self._talk(request)
        if request.path == self.listing.markets_path:
            return web.json_response(self._markets)
        self.requests.append((time.monotonic(), dict(request.query)))
        if self.failures:
            status, headers = self.failures.pop(0)
            return web.Response(status=status, headers=headers)
        return web.json_response(self.rest(request.path, request.query))

    async def _talk(self, request):
        self.connections.append(time.monotonic())
        if self.refusing:
            return web.Response(status=503)
        socket = web.WebSocketResponse(compress=False)
        await socket.prepare(request)
        peer = Peer(request.path, request.transport, request.query.getall("streams", []))
        self.peers.append(peer)
        async for message in socket:
            if message.data == "ping":
                await socket.send_str("pong")
            else:
                peer.asked.append(json.loads(message.data))
        with suppress(ValueError):
            self.peers.remove(peer)
        return socket

    def _pair(self, name):
        return next(pair for pair in PAIRS if self.name(pair) == name)

    def _from(self, pair, first, limit):
        ids = range(int(first), len(self.times[pair]))[: int(limit)]
        return [number for number in ids if number not in self.forgotten]

    def _before(self, pair, end, limit):
        end = int(end or len(self.times[pair]))
        return self._from(pair, first := max(end - int(limit), 1), end - first)

    def _iso(self, pair, number):
        return datetime.fromtimestamp(self.times[pair][number] / 1000, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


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
