"""Recorded frames, against ccxt's and yfinance's own reading of them."""

import json

import ccxt
import polars as pl
import pytest

from mdlake.events import Bus
from mdlake.live.normalizer import Normalizer
from mdlake.live.quarantine import Quarantine
from mdlake.live.stream import TickBatch
from mdlake.live.subscription import Route, Subscription
from mdlake.live.venues import VENUES
from mdlake.live.venues.contract import Pair
from mdlake.model.markets import MARKETS


@pytest.fixture
def normalize(lake):
    def run(venue, pairs, records):
        batches, quarantine = [], Quarantine(lake.path, Bus())
        normalizer = Normalizer(VENUES[venue], {}, batches.append, quarantine, depth=True)
        for number, pair in enumerate(pairs):
            normalizer.follow(Subscription(number, pair, venue, pair, MARKETS["CRYPTO"]), Pair(pair, pair))
        frames = [(int(record["recv"] * 1e9), json.dumps(record["msg"])) for record in records]
        normalizer.add_frames(Route(venue, venue, ()), frames)
        return TickBatch.decode([batch.encode() for batch in batches]).ticks, quarantine.count

    return run


def recorded(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def as_ccxt_reads(exchange, rows):
    trades = map(exchange.parse_trade, rows)
    return [tuple(trade[key] for key in ("id", "timestamp", "price", "amount", "side")) for trade in trades]


def as_read(ticks):
    return ticks.select("trade_id", pl.col("ts").dt.epoch("ms"), "price", "quantity", "side").rows()


@pytest.mark.parametrize(("name", "count"), [("ws_spot_combined", 2), ("ws_futures_aggTrade_kline", 91)])
def test_binance_trades(wire, normalize, name, count):
    records = recorded(wire / "binance" / f"{name}.jsonl")
    pairs = sorted({record["msg"]["data"]["s"] for record in records})
    trades = [record for record in records if record["msg"]["stream"].endswith("aggTrade")]
    ticks, quarantined = normalize("binance", pairs, records)
    assert (ticks.height, quarantined) == (count, 0)
    assert as_read(ticks) == as_ccxt_reads(ccxt.binance(), [each["msg"]["data"] for each in trades])
    assert [pairs[each] for each in ticks["instrument_id"]] == [each["msg"]["data"]["s"] for each in trades]
    received = [each["recv"] * 1e6 for each in trades]
    assert ticks["received"].dt.epoch("us").to_list() == pytest.approx(received, abs=2)


@pytest.mark.parametrize(("lead", "kept"), [(4, 10), (90, 4), (10**6, 0)])
def test_a_lead_that_lasts_is_put_down_to_this_machines_clock(wire, normalize, lead, kept):
    message = recorded(wire / "binance/ws_futures_aggTrade_kline.jsonl")
    message = next(each["msg"] for each in message if each["msg"]["stream"].endswith("aggTrade"))
    records = [
        {"recv": 1.7e9 + n, "msg": {"data": message["data"] | {"a": n, "T": (17 * 10**8 + n + lead) * 1000}}}
        for n in range(10)
    ]
    ticks, quarantined = normalize("binance", [message["data"]["s"]], records)
    assert (ticks.height, quarantined) == (kept, 10 - kept)


def test_a_trade_carries_the_quote_before_it(wire, normalize):
    records = recorded(wire / "binance/ws_spot_combined.jsonl")
    streams = [record["msg"]["stream"] for record in records]
    before = records[: streams.index("nknusdt@aggTrade")]
    quote = [each["msg"]["data"] for each in before if each["msg"]["stream"] == "nknusdt@bookTicker"][-1]
    ticks, _ = normalize("binance", ["NKNUSDT"], records)
    assert ticks["bid", "bid_size", "ask", "ask_size"].rows() == [tuple(float(quote[key]) for key in "bBaA")]


def test_okx_trades(wire, normalize):
    records = recorded(wire / "okx/ws_trades.jsonl")
    records = [record for record in records if record["msg"]["arg"]["instId"] == "BTC-USDT"]
    rows = {row["tradeId"]: row for record in records for row in record["msg"].get("data", [])}
    ticks, quarantined = normalize("okx", ["BTC-USDT"], records)
    assert len(rows) > 60 and quarantined == 0
    assert as_read(ticks) == as_ccxt_reads(ccxt.okx(), rows.values())


def test_krakens_retired_format_is_quarantined_and_never_misread(wire, normalize):
    records = recorded(wire / "kraken/ws_v1_trades.jsonl")
    ticks, quarantined = normalize("kraken", ["XMR/USD"], records)
    assert (ticks.height, quarantined) == (0, len(records))


def test_yahoo_snapshot(wire, normalize):
    import yfinance

    frame = json.loads((wire / "yahoo/ws_pricing_BTC-USD.json").read_text())
    expected = yfinance.WebSocket(verbose=False)._decode_message(frame["message"])
    ticks, _ = normalize("yahoo", ["BTC-USD"], [{"recv": 1.8e9, "msg": frame}])
    assert as_read(ticks) == [(None, int(expected["time"]), expected["price"], None, None)]
    assert ticks["snapshot"].all()
