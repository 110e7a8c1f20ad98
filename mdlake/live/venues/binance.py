"""Binance's aggregate trades, which are the only ones that its REST API serves by id without a key."""

from collections.abc import Sequence
from typing import Any

import msgspec

from mdlake.live.trade_ids import Hole
from mdlake.live.venues.contract import Level, Pair, Quote, Subscriptions, Trade, TradeVenue, reader
from mdlake.providers import exchanges


class _Row(msgspec.Struct, gc=False):
    a: int
    T: int
    p: float
    q: float
    m: bool  # the buyer was the maker
    s: str = ""


class _TradeFrame(msgspec.Struct, gc=False):
    data: _Row


class _Frame(msgspec.Struct):
    stream: str = ""
    data: msgspec.Raw = msgspec.Raw()
    id: int | None = None
    error: Any = None


class _Best(msgspec.Struct):
    b: float
    B: float
    a: float
    A: float


class _Levels(msgspec.Struct):
    bids: list[Level]
    asks: list[Level]


_trade, _frame, _best, _levels = (reader(kind).decode for kind in (_TradeFrame, _Frame, _Best, _Levels))


class Binance(TradeVenue):
    name = "binance"
    provider = exchanges.Binance
    requests_per_second = 10  # of 25: 6,000 weight a minute, at 4 a call

    def subscriptions(self, client: Any, pairs: Sequence[str], depth: bool) -> Subscriptions:
        # Only the combined stream says which pair a book is of.
        address = client.urls["api"]["ws"]["spot"].removesuffix("/ws") + "/stream"
        channels = ["aggTrade", "bookTicker", "depth5@100ms"] if depth else ["aggTrade"]
        # One message per channel keeps each within the 200 streams that ccxt allows a subscription.
        messages = [
            {"method": "SUBSCRIBE", "params": [f"{pair.lower()}@{channel}" for pair in pairs], "id": number}
            for number, channel in enumerate(channels, start=1)
        ]
        return {address: messages}

    def decode(self, frame: str | bytes) -> Sequence[Trade | Quote]:
        try:
            row = _trade(frame).data
        except msgspec.ValidationError:
            return self._other(frame)
        return ((row.s, row.a, row.T * 1000, row.p, row.q, "sell" if row.m else "buy"),)

    async def page(self, client: Any, pair: Pair, hole: Hole | None) -> list[Trade]:
        bounds = {"fromId": hole.after + 1, "limit": 1000} if hole else {"limit": 1}
        reply = await client.publicGetAggTrades({"symbol": pair.rest, **bounds})
        return [
            (pair.socket, row.a, row.T * 1000, row.p, row.q, "sell" if row.m else "buy")
            for row in msgspec.convert(reply, list[_Row], strict=False)
        ]

    def _other(self, frame: str | bytes) -> list[Quote]:
        message = _frame(frame)
        pair, _, channel = message.stream.partition("@")
        if channel == "bookTicker":
            best = _best(message.data)
            return [Quote(pair.upper(), [(best.b, best.B)], [(best.a, best.A)])]
        if channel.startswith("depth5"):
            book = _levels(message.data)
            return [Quote(pair.upper(), book.bids, book.asks, levels=True)]
        if channel == "aggTrade":
            _trade(frame)  # raises, and says what is wrong with it
        if message.error or not (message.stream or message.id):
            raise ValueError("not a message of the stream")
        return []
