"""A lake with one pair, whose trades are written as seconds from `START`."""

from datetime import UTC, datetime, timedelta

import polars as pl

from mdlake.events import Bus
from mdlake.store.store import Store
from mdlake.store.ticks import TickStore
from tests.support import Clock, column, make_lake

START = datetime(2024, 3, 4, 15, tzinfo=UTC)


def at(seconds):
    return START + timedelta(seconds=seconds)


class Tape:
    def __init__(self, path, symbol="BTC-USDT", **options):
        self.clock = Clock(at(86_400))
        self.lake = make_lake(path, self.clock)
        self.lake.add(symbol, **options)
        self.symbol, [self.id] = symbol, column(self.lake, "select instrument_id from instruments")

    @property
    def store(self):
        """Opened afresh, as after a restart."""
        return TickStore(Store.open(self.lake.path, Bus()))

    def trades(self, *rows, venue="binance", **columns):
        """Each row is an id, a second and a price."""
        frame = {
            "instrument_id": self.id,
            "trade_id": pl.Series([None if row[0] is None else str(row[0]) for row in rows], dtype=pl.String),
            "ts": [at(row[1]) for row in rows],
            "price": [float(row[2]) for row in rows],
            "quantity": 1.0,
            "venue": venue,
        }
        return pl.DataFrame(frame | columns)

    def span(self, first, last, venue="binance", **columns):
        ends = {"first": at(first), "last": None if last is None else at(last)}
        return pl.DataFrame([{"instrument_id": self.id, "venue": venue, **ends, **columns}])

    def candles(self, timeframe="1m"):
        """After a compaction: OHLCV by the second at which each opens."""
        self.lake.compact()
        bars = self.lake.sql(f"select ts, open, high, low, close, volume from bars_{timeframe}")
        return {(ts - START).total_seconds(): tuple(values) for ts, *values in bars.rows()}
