"""What the fakes of the official vendors share: one traded history, which each serves in its own way."""

import json
from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import polars as pl

from tests.fakes.server import Loopback

KEYS = {
    "MASSIVE_API_KEY": "not-a-real-massive-key",
    "POLYGON_API_KEY": "",
    "EODHD_API_KEY": "not-a-real-eodhd-key",
    "TIINGO_API_KEY": "not-a-real-tiingo-key",
    "APCA_API_KEY_ID": "not-a-real-alpaca-id",
    "APCA_API_SECRET_KEY": "not-a-real-alpaca-secret",
}
NEW_YORK = "America/New_York"
PRICES = ["open", "high", "low", "close"]
_VALUES = dict.fromkeys([*PRICES, "volume"], pl.Float64)
_DAILY = {"symbol": pl.String, "date": pl.Date, **_VALUES}
_ACTIONS = {
    "symbol": pl.String,
    "date": pl.Date,
    "kind": pl.String,
    "value": pl.Float64,
    "currency": pl.String,
}


class FakeVendor(Loopback):
    """Serves what had traded by `now`, under the vendor's own symbols. Actions are announced in advance.

    Subclasses override `respond`. A test may also replace the frames `daily` and `actions`.
    """

    def __init__(self, now=datetime(2100, 1, 1, tzinfo=UTC)):
        super().__init__()
        self.now = now
        self.daily, self.actions = pl.DataFrame(schema=_DAILY), pl.DataFrame(schema=_ACTIONS)
        self.intraday = {}  # by symbol and timeframe
        self.first_day = date.min  # the oldest day that the plan has
        self.quota = None  # how many more requests are answered
        self.page_rows = None  # makes pages shorter than the limit that was asked for
        self._recordings, self._parts = {}, {}

    def serve(self, symbol, bars, actions=None, *, timeframe="1d"):
        """Replace one symbol's bars, and with daily ones its actions, which may have a `currency`."""
        if timeframe != "1d":
            self.intraday[symbol, timeframe] = bars.select("ts", *_VALUES).cast(_VALUES)
        else:
            named = pl.lit(symbol).alias("symbol")
            self.serve_all(bars.with_columns(named), None if actions is None else actions.with_columns(named))

    def serve_all(self, bars, actions=None):
        """Replace the daily bars and the actions of every symbol in `bars`. Both frames have `symbol`."""
        replaced = pl.col("symbol").is_in(bars["symbol"].unique().implode())
        self.daily = pl.concat([self.daily.remove(replaced), bars.select(*_DAILY).cast(_DAILY)])
        given = [] if actions is None else [actions]
        self.actions = pl.concat([self.actions.remove(replaced), *given], how="diagonal_relaxed")

    def replay(self, path, body, status=200):
        """Answer every request whose path ends in `path` with a body, or with each of a tuple in turn."""
        self._recordings[path] = status, list(body) if isinstance(body, tuple) else [body]

    @property
    def today(self):
        return self.now.astimezone(ZoneInfo(NEW_YORK)).date()

    def answer(self, path, query):
        if refusal := self.check_key(query):
            return *refusal, {}
        if self.quota is not None:
            if self.quota <= 0:
                return *self.over_quota(), {}
            self.quota -= 1
        for ending, (status, bodies) in self._recordings.items():
            if path.endswith(ending):
                return status, bodies.pop(0) if len(bodies) > 1 else bodies[0], {}
        return *self.respond(path, query), {}

    def rows_of(self, column, value):
        """Select the daily bars of a symbol or a date, from parts that are kept until `daily` changes."""
        if self._parts.get(column, (None,))[0] is not self.daily:
            self._parts[column] = self.daily, self.daily.partition_by(column, as_dict=True)
        return self._parts[column][1].get((value,), self.daily.clear())

    def history(self, symbol, first, last):
        days = max(first, self.first_day), min(last, self.today)
        return self.rows_of("symbol", symbol).filter(pl.col("date").is_between(*days)).sort("date")

    def with_scale(self, rows):
        """Add `scale`, the product of the splits after each row's date that have happened by now."""
        splits = self.actions.filter(pl.col("date") <= self.today, kind="split")
        scale = pl.lit(1.0)
        for symbol, day, ratio in splits.select("symbol", "date", "value").iter_rows():
            scale *= pl.when(pl.col("date") < day, symbol=symbol).then(ratio).otherwise(1.0)
        return rows.with_columns(scale=scale)


def day(text, default=None):
    return date.fromisoformat(text[:10]) if text else default


def as_json(rows):
    return json.loads(rows.write_json())


def terms(ratio):
    """Give a split as new shares and old shares, in the way that companies declare them."""
    return (ratio, 1) if ratio >= 1 else (1, round(1 / ratio, 6))
