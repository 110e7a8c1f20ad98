"""EODHD's API on loopback, in the shape of its recorded replies. Its symbols are like AAPL.US."""

from datetime import date

import polars as pl

from tests.fakes.vendor import KEYS, PRICES, FakeVendor, as_json, day, terms

WARNING = {"warning": "Data is limited by one year as you have free subscription"}


class FakeEodhd(FakeVendor):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.renames = []  # old code, new code, day
        self.delisted = []  # codes

    def check_key(self, query):
        return None if query.get("api_token") == KEYS["EODHD_API_KEY"] else (401, "Unauthenticated")

    def over_quota(self):
        return 402, "You exceeded your daily API requests limit."

    def respond(self, path, query):
        if query.get("fmt") != "json":
            return 200, "Date,Open,High,Low,Close,Adjusted_close,Volume\n"
        kind, _, subject = path.removeprefix("/api/").partition("/")
        first, last = day(query.get("from"), date.min), day(query.get("to"), date.max)
        if kind == "symbol-change-history":
            return 200, [
                {"exchange": "US", "old_symbol": old, "new_symbol": new, "effective": str(on)}
                for old, new, on in self.renames
                if first <= on <= last
            ]
        if kind == "exchange-symbol-list":
            return 200, [
                {"Code": code, "Type": "Common Stock"} for code in self.delisted if query["delisted"]
            ]
        if kind == "eod-bulk-last-day":
            return 200, self._whole_exchange(subject, day(query["date"]), query.get("type", "eod"))
        if self.rows_of("symbol", subject).is_empty():
            return 404, "Ticker Not Found."
        if kind == "eod":
            rows = self._bars(self.history(subject, first, last))
        else:
            days = pl.col("date").is_between(max(first, self.first_day), last)
            rows = self._actions(self.actions.filter(days, symbol=subject), kind == "splits")
        listed = as_json(rows.drop("symbol"))
        if first < self.first_day:
            listed = [*listed[:-1], (listed[-1] if listed else {}) | WARNING]
        return 200, listed

    def _whole_exchange(self, exchange, on, kind):
        if kind == "eod":
            # A day without trading is answered with the last one that had any.
            latest = self.daily["date"].filter(self.daily["date"] <= min(on, self.today)).max()
            rows = self._bars(self.rows_of("date", latest))
        else:
            rows = self._actions(self.actions.filter(date=on), kind == "splits").rename(
                {"value": "dividend"}, strict=False
            )
        code = pl.col("symbol").str.strip_suffix(f".{exchange}")
        own = rows.filter(pl.col("symbol") != code).with_columns(
            code=code, exchange_short_name=pl.lit(exchange)
        )
        return own.drop("symbol").write_json()

    def _bars(self, bars):
        scale = pl.col("scale")
        return self.with_scale(bars).select(
            "symbol",
            "date",
            *PRICES,
            adjusted_close=(pl.col("close") / scale).round(4),
            volume=(pl.col("volume") * scale).round().cast(pl.Int64),
        )

    def _actions(self, actions, splits):
        rows = actions.filter(kind="split" if splits else "dividend").sort("date")
        if splits:
            ratios = ["{:f}/{:f}".format(*terms(ratio)) for ratio in rows["value"]]
            return rows.select("symbol", "date").with_columns(split=pl.Series(ratios, dtype=pl.String))
        return self.with_scale(rows).select(
            "symbol",
            "date",
            "currency",
            value=(pl.col("value") / pl.col("scale")).round(5),
            unadjustedValue="value",
        )
