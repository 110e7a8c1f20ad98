"""OKX. Its `trades` channel merges trades and skips their ids, so `trades-all` is read."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from mdlake.live.trade_ids import Hole
from mdlake.live.venues.contract import Pair, Quote, Subscriptions, Trade, TradeVenue, reader
from mdlake.providers import exchanges


class _Row(msgspec.Struct, rename="camel"):
    inst_id: str
    trade_id: int
    ts: int
    px: float
    sz: float
    side: Literal["buy", "sell"]

    def trade(self) -> Trade:
        return self.inst_id, self.trade_id, self.ts * 1000, self.px, self.sz, self.side


class _Book(msgspec.Struct):
    bids: list[list[float]]
    asks: list[list[float]]


class _Frame(msgspec.Struct):
    event: str | None = None
    msg: str = "the venue reports an error"
    arg: dict[str, str] = {}
    data: msgspec.Raw = msgspec.Raw()


_frame, _rows, _books = (reader(kind).decode for kind in (_Frame, list[_Row], list[_Book]))


class Okx(TradeVenue):
    name = "okx"
    provider = exchanges.Okx
    requests_per_second = 5  # of 10

    def subscriptions(self, client: Any, pairs: Sequence[str], depth: bool) -> Subscriptions:
        channels = {"business": "trades-all", "public": "books5"} if depth else {"business": "trades-all"}
        return {
            client.get_url(channel, access): [
                {"op": "subscribe", "args": [{"channel": channel, "instId": pair} for pair in pairs]}
            ]
            for access, channel in channels.items()
        }

    def decode(self, frame: str | bytes) -> Sequence[Trade | Quote]:
        if frame == "pong":
            return []
        message = _frame(frame)
        if message.event == "error":
            raise ValueError(message.msg)
        if message.event:
            return []
        if message.arg["channel"] != "books5":
            return [row.trade() for row in _rows(message.data)]
        return [
            Quote(
                message.arg["instId"],
                [(price, size) for price, size, *_ in book.bids],
                [(price, size) for price, size, *_ in book.asks],
                levels=True,
            )
            for book in _books(message.data)
        ]

    async def page(self, client: Any, pair: Pair, hole: Hole | None) -> list[Trade]:
        # The list runs newest first, so `after` means older than.
        bounds = {"after": hole.before, "limit": 100} if hole else {"limit": 1}
        reply = await client.publicGetMarketHistoryTrades({"instId": pair.rest, "type": 1, **bounds})
        return [row.trade() for row in msgspec.convert(reply["data"], list[_Row], strict=False)]
