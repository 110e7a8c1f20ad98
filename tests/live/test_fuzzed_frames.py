"""Any frame from a venue gives sound ticks, nothing, or a quarantined message, and the feed goes on."""

import json
from base64 import b64encode

import polars as pl
import pytest
from yfinance.pricing_pb2 import PricingData

from mdlake.events import Bus
from mdlake.live.normalizer import Normalizer
from mdlake.live.quarantine import Quarantine, read_quarantine
from mdlake.live.stream import TickBatch
from mdlake.live.subscription import Route, Subscription
from mdlake.live.venues import VENUES
from mdlake.live.venues.contract import Pair
from mdlake.model.markets import MARKETS
from tests.fuzzing import fuzz, mutated

MS, TIME, LEVELS = 1709564400123, "2024-03-04T15:00:00.123Z", [["10.4", "3"]]


def samples(venue, number):
    """A trade, then a quote if the venue sends them apart."""
    return {
        "binance": [
            {
                "stream": "x@aggTrade",
                "data": {"s": "X", "a": number, "T": MS, "p": "10.5", "q": "2", "m": True},
            },
            {"stream": "x@bookTicker", "data": {"s": "X", "b": "10.4", "B": "1", "a": "10.6", "A": "1"}},
        ],
        "coinbase": [
            {"type": "match", "product_id": "X", "trade_id": number, "time": TIME}
            | {"price": "10.5", "size": "2", "side": "buy"},
            {"type": "ticker", "product_id": "X", "best_bid": "10.4", "best_ask": "10.6"}
            | {"best_bid_size": "1", "best_ask_size": "1"},
        ],
        "kraken": [
            {
                "channel": "trade",
                "data": [
                    {"symbol": "X", "trade_id": number, "timestamp": TIME}
                    | {"price": 10.5, "qty": 2, "side": "buy"}
                ],
            },
            {
                "channel": "ticker",
                "data": [{"symbol": "X", "bid": 10, "bid_qty": 1, "ask": 11, "ask_qty": 1}],
            },
        ],
        "okx": [
            {
                "arg": {"channel": "trades-all"},
                "data": [
                    {"instId": "X", "tradeId": number, "ts": MS, "px": "10.5", "sz": "2", "side": "buy"}
                ],
            },
            {"arg": {"channel": "books5", "instId": "X"}, "data": [{"bids": LEVELS, "asks": LEVELS}]},
        ],
        "yahoo": [
            snapshot(PricingData(id="X", time=MS + number, price=10.5, bid=10, ask=11).SerializeToString())
        ],
    }[venue]


def snapshot(packed):
    return {"message": b64encode(packed).decode()}


@pytest.mark.parametrize("venue", VENUES)
def test_any_frame(lake, venue):
    batches, quarantine = [], Quarantine(lake.path, Bus())
    normalizer = Normalizer(VENUES[venue], {}, batches.append, quarantine, depth=True)
    normalizer.follow(Subscription(1, "X", venue, "X", MARKETS["CRYPTO"]), Pair("X", "X"))

    def frame(chance):
        sound = json.dumps(chance.choice(samples(venue, chance.randrange(10**6)))).encode()
        content = mutated(chance, sound)
        return content if chance.random() < 0.2 else content.decode(errors="replace")

    def attempt(given):
        held = quarantine.count
        batches.clear()
        normalizer.add_frames(Route(venue, venue, ()), [(MS * 10**6, given)])
        if not batches:
            return "quarantined" if quarantine.count > held else "nothing"
        ticks = TickBatch.decode([batch.encode() for batch in batches]).ticks
        amounts = pl.col("price", "quantity")
        assert ticks.select(pl.all_horizontal(amounts.is_finite() & (amounts > 0)).all()).item()
        assert ticks["ts"].dt.year().is_between(2010, 2100).all()
        return "ticks"

    assert attempt(json.dumps(samples(venue, 10**6 + 1)[0])) == "ticks"
    assert fuzz(venue, 1000, frame, attempt)["quarantined"]
    assert attempt(json.dumps(samples(venue, 10**6 + 2)[0])) == "ticks"
    assert read_quarantine(lake.path).height
    assert sum(path.stat().st_size for path in lake.path.rglob("quarantine*.jsonl")) < 2_100_000
