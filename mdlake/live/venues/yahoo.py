"""Yahoo's price stream: snapshots with no id, size or side, and no way to fetch those missed."""

from base64 import b64decode
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from mdlake.config import ProviderSettings
from mdlake.live.venues.contract import Pair, Quote, Subscriptions, Trade, Venue, reader
from mdlake.providers.contract import incompatible
from mdlake.providers.exchanges.client import make_client

_ADDRESS = "wss://streamer.finance.yahoo.com/?version=2"
_HEARTBEAT = 7  # a quote type


class _Frame(msgspec.Struct):
    message: str


_frame = reader(_Frame).decode


class Yahoo(Venue):
    name = "yahoo"
    pairs_per_socket = 500
    renew_seconds = 15

    def client(self, settings: ProviderSettings) -> Any:
        # yfinance's own socket hides disconnects, so ccxt's plain one carries these frames too.
        from ccxt.async_support import Exchange

        own = {"id": self.name, "urls": {"api": {"ws": _ADDRESS}}}
        return make_client(self.name, lambda options: Exchange(options | own), settings)

    async def pairs(self, client: Any, symbols: Sequence[str]) -> Mapping[str, Pair]:
        try:
            from yfinance.pricing_pb2 import PricingData  # noqa: F401  (it is slow, so load it in advance)
        except ImportError as error:
            raise incompatible("yfinance", error) from error

        return {symbol: Pair(symbol, symbol) for symbol in symbols}

    def subscriptions(self, client: Any, pairs: Sequence[str], depth: bool) -> Subscriptions:
        return {client.urls["api"]["ws"]: [{"subscribe": pairs}]}

    def decode(self, frame: str | bytes) -> Sequence[Trade | Quote]:
        import numpy as np
        from yfinance.pricing_pb2 import PricingData

        def decimal(number: float) -> float:
            return float(str(np.float32(number)))  # the shortest that gives this float32

        data = PricingData.FromString(b64decode(_frame(frame).message, validate=True))
        if data.quote_type == _HEARTBEAT:
            return []
        snapshot = (data.id, None, data.time * 1000, decimal(data.price), None, None)
        if not (data.bid and data.ask):
            return [snapshot]
        bid, ask = (decimal(data.bid), float(data.bid_size)), (decimal(data.ask), float(data.ask_size))
        return [Quote(data.id, [bid], [ask]), snapshot]
