"""Tiingo's end-of-day API on loopback, in the shape of its recorded replies."""

import re
from datetime import date

import polars as pl

from tests.fakes.vendor import KEYS, PRICES, FakeVendor, day

PATH = re.compile(r"/tiingo/daily/(.+)/prices")


class FakeTiingo(FakeVendor):
    spent = 200, "You have run over your hourly request allocation. Contact us to have it lifted."

    def check_key(self, query):
        if query.get("authorization") != f"Token {KEYS['TIINGO_API_KEY']}":
            return 403, {"detail": "Invalid token."}
        return None

    def over_quota(self):
        return self.spent

    def respond(self, path, query):
        symbol = asked[1].upper() if (asked := PATH.fullmatch(path)) else ""
        if self.rows_of("symbol", symbol).is_empty():
            return 404, {"detail": f"Error: Ticker '{symbol}' not found"}
        bars = self.history(
            symbol, day(query.get("startDate"), date.min), day(query.get("endDate"), date.max)
        )
        value, scale = pl.col("value"), pl.col("scale")
        actions = (
            self.actions.filter(symbol=symbol)
            .group_by("date")
            .agg(
                divCash=value.filter(kind="dividend").sum(), splitFactor=value.filter(kind="split").product()
            )
        )
        rows = self.with_scale(bars if "startDate" in query else bars.tail(1)).join(
            actions, "date", "left", maintain_order="left"
        )
        return 200, rows.select(
            pl.col("date").dt.strftime("%Y-%m-%dT00:00:00.000Z"),
            *PRICES,
            pl.col("volume").cast(pl.Int64),
            *((pl.col(name) / scale).alias(f"adj{name.title()}") for name in PRICES),
            pl.col("divCash").fill_null(0.0),
            pl.col("splitFactor").fill_null(1.0),
            adjVolume=(pl.col("volume") * scale).cast(pl.Int64),
        ).write_json()
