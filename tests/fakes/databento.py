"""Databento's historical API on loopback, with a bill."""

from base64 import b64encode
from datetime import UTC, datetime

import polars as pl

from tests.fakes.server import Loopback

KEY = "db-" + "NotARealKey".ljust(29, "0")
DATA = "/v0/timeseries.get_range"
RECORD_TYPES = {"ohlcv-1m": 33, "ohlcv-1h": 34, "ohlcv-1d": 35}
PRICES = ["open", "high", "low", "close"]


class FakeDatabento(Loopback):
    def __init__(self):
        super().__init__()
        self.first, self.last = datetime(2020, 6, 1, tzinfo=UTC), datetime(2030, 1, 1, tzinfo=UTC)
        self.advertised_last = None  # where the metadata says that the data ends, if not at `last`
        self.licensed_until = None  # later data needs a licence that the account lacks
        self.price = 0.0  # of any data call
        self.status = 200
        self._records = {}

    def serve(self, symbol, bars, timeframe="1d"):
        schema = f"ohlcv-{timeframe}"
        self._records[symbol, schema] = bars.select(
            pl.col("date" if timeframe == "1d" else "ts").dt.epoch("ns").alias("ts_event"),
            pl.lit(RECORD_TYPES[schema]).alias("rtype"),
            pl.lit(95).alias("publisher_id"),
            (pl.col("contract") if "contract" in bars.columns else pl.lit(1)).alias("instrument_id"),
            (pl.col(PRICES) * 1e9).round().cast(pl.Int64).fill_null(2**63 - 1),
            pl.col("volume").cast(pl.Int64),
            pl.lit(symbol).alias("symbol"),
        )

    def replay(self, symbol, schema, path):
        self._records[symbol, schema] = pl.read_csv(path)

    @property
    def purchases(self):
        return [query for path, query in self.requests if path == DATA]

    def answer(self, path, query):
        if query.get("authorization") != "Basic " + b64encode(f"{KEY}:".encode()).decode():
            return 401, {"detail": "Authentication failed."}, {}
        if path == "/v0/metadata.get_dataset_range":
            last = self.advertised_last or self.last
            return 200, {"start": stamp(self.first), "end": stamp(last)}, {}
        start, end = (datetime.fromisoformat(query[edge]) for edge in ("start", "end"))
        if start < self.first:
            return refusal("data_start_before_available_start")
        if end > self.last:
            return refusal("data_end_after_available_end", available_end=stamp(self.last))
        if self.licensed_until and end > self.licensed_until:
            return refusal("dataset_unavailable_range", available_end=stamp(self.licensed_until))
        if (records := self._records.get((query["symbols"], query["schema"]))) is None:
            return refusal("symbology_invalid_request")
        if path == "/v0/metadata.get_cost":
            return 200, str(self.price), {}
        if path != DATA or (query["encoding"], query["compression"]) != ("csv", "none"):
            return 400, {"detail": "Bad request."}, {}
        edges = (int(edge.timestamp()) * 10**9 for edge in (start, end))
        return self.status, records.filter(pl.col("ts_event").is_between(*edges, "left")).write_csv(), {}


def stamp(instant):
    return f"{instant:%Y-%m-%dT%H:%M:%S}.000000000Z"


def refusal(case, **payload):
    return (
        422,
        {"detail": {"case": case, "message": case, "status_code": 422, "payload": payload or None}},
        {},
    )
