"""Coinbase Exchange. It gives the maker's side of a trade, so the side is reversed here."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

import msgspec

from mdlake.live.trade_ids import Hole
from mdlake.live.venues.contract import Pair, Quote, Subscriptions, Trade, TradeVenue, microseconds, reader
from mdlake.providers import exchanges


class _Row(msgspec.Struct):
    trade_id: int
    time: datetime
    price: float
    size: float
    side: Literal["buy", "sell"]

    def trade(self, pair: str) -> Trade:
        taker = "buy" if self.side == "sell" else "sell"
        return pair, self.trade_id, microseconds(self.time), self.price, self.size, taker


class _Best(msgspec.Struct):
    best_bid: float
    best_bid_size: float
    best_ask: float
    best_ask_size: float


class _Frame(msgspec.Struct):
    type: str
    product_id: str = ""
    reason: str = "the venue reports an error"


_frame, _row, _best = (reader(kind).decode for kind in (_Frame, _Row, _Best))


class Coinbase(TradeVenue):
    name = "coinbase"
    provider = exchanges.Coinbase
    requests_per_second = 4  # of 10

    def socket_name(self, market: Mapping[str, Any]) -> str | None:
        # It goes on listing a delisted pair, and refuses a whole subscription that names one.
        return None if market["info"]["status"] == "delisted" else str(market["id"])

    def subscriptions(self, client: Any, pairs: Sequence[str], depth: bool) -> Subscriptions:
        channels = ["matches", "ticker"] if depth else ["matches"]
        return {client.urls["api"]["ws"]: [{"type": "subscribe", "product_ids": pairs, "channels": channels}]}

    def decode(self, frame: str | bytes) -> Sequence[Trade | Quote]:
        message = _frame(frame)
        if message.type in ("match", "last_match"):
            return [_row(frame).trade(message.product_id)]
        if message.type == "ticker":
            best = _best(frame)
            bid, ask = (best.best_bid, best.best_bid_size), (best.best_ask, best.best_ask_size)
            return [Quote(message.product_id, [bid], [ask])]
        if message.type == "error":
            raise ValueError(message.reason)
        return []

    async def page(self, client: Any, pair: Pair, hole: Hole | None) -> list[Trade]:
        # `after` is the next page of a list that runs newest first.
        bounds = {"after": hole.before, "limit": 1000} if hole else {"limit": 1}
        reply = await client.publicGetProductsIdTrades({"id": pair.rest, **bounds})
        return [row.trade(pair.socket) for row in msgspec.convert(reply, list[_Row], strict=False)]
