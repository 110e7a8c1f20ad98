"""A WebSocket and a REST API on one loopback port, with scripted faults."""

import asyncio
import json
import threading
import time
from array import array
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

import polars as pl
from aiohttp import web

from tests.fakes import exchanges

PAIRS = ["BTC/USDT", "ETH/USDT"]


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

    def __init__(self, tls=None):
        self.peers, self.connections, self.requests = [], [], []
        self.times = {pair: array("q", [0]) for pair in PAIRS}
        self.forgotten = set()  # ids that REST does not serve
        self.failures = []  # a status and headers for each of the next REST calls for trades
        self.refusing = False
        self._tls = tls
        if self.listing:
            with self.listing() as rest:
                for pair in PAIRS:
                    rest.serve(
                        pair, pl.DataFrame(schema={"date": pl.Date} | dict.fromkeys(exchanges.OHLCV, float))
                    )
                self.markets = rest.answer(rest.markets_path, {})[1]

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
            return web.json_response(self.markets)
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
