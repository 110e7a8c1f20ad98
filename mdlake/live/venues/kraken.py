"""Kraken's second WebSocket API. Its REST API pages by time, under other names for the pairs."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

import msgspec

from mdlake.live.trade_ids import Hole
from mdlake.live.venues.contract import Pair, Quote, Subscriptions, Trade, TradeVenue, microseconds, reader
from mdlake.providers import exchanges


class _Row(msgspec.Struct):
    symbol: str
    trade_id: int
    timestamp: datetime
    price: float
    qty: float
    side: Literal["buy", "sell"]


class _Best(msgspec.Struct):
    symbol: str
    bid: float
    bid_qty: float
    ask: float
    ask_qty: float


class _Frame(msgspec.Struct):
    channel: str | None = None
    method: str | None = None
    error: str | None = None
    data: msgspec.Raw = msgspec.Raw()


_frame, _rows, _bests = (reader(kind).decode for kind in (_Frame, list[_Row], list[_Best]))
_RENAMED = {"XBT": "BTC", "XDG": "DOGE"}  # the list of pairs still has the first API's names
_SIDES = {"b": "buy", "s": "sell"}


class Kraken(TradeVenue):
    name = "kraken"
    provider = exchanges.Kraken
    requests_per_second = 0.5  # of about 1

    def socket_name(self, market: Mapping[str, Any]) -> str:
        # Not ccxt's symbol: its LUNA is Kraken's LUNA2, and Kraken's LUNA is another coin.
        return "/".join(_RENAMED.get(code, code) for code in (market["wsId"] or "").split("/"))

    def subscriptions(self, client: Any, pairs: Sequence[str], depth: bool) -> Subscriptions:
        trades: dict[str, object] = {"channel": "trade", "snapshot": False}
        best: dict[str, object] = {"channel": "ticker", "event_trigger": "bbo"}
        return {
            client.urls["api"]["ws"]["publicV2"]: [
                {"method": "subscribe", "params": {**channel, "symbol": pairs}}
                for channel in ([trades, best] if depth else [trades])
            ]
        }

    def decode(self, frame: str | bytes) -> Sequence[Trade | Quote]:
        message = _frame(frame)
        if message.channel == "trade":
            return [
                (row.symbol, row.trade_id, microseconds(row.timestamp), row.price, row.qty, row.side)
                for row in _rows(message.data)
            ]
        if message.channel == "ticker":
            return [Quote(b.symbol, [(b.bid, b.bid_qty)], [(b.ask, b.ask_qty)]) for b in _bests(message.data)]
        if message.error or not (message.channel or message.method):
            raise ValueError(message.error or "not a message of the stream")
        return []

    async def page(self, client: Any, pair: Pair, hole: Hole | None) -> list[Trade]:
        # In nanoseconds, and a millisecond early because trades share an instant.
        bounds = {"since": (hole.since - 1000) * 1000, "count": 1000} if hole else {"count": 1}
        reply = await client.publicGetTrades({"pair": pair.rest, **bounds})
        return [
            (pair.socket, int(number), round(float(time) * 1e6), float(price), float(size), _SIDES[side])
            for price, size, time, side, _, _, number in reply["result"][pair.rest]
        ]
