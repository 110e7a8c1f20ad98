"""Yahoo's chart and quoteSummary services on loopback, in the shape of its recorded replies."""

import re
from collections import Counter, deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import polars as pl

from tests.fakes.server import Loopback

CHART, SUMMARY = "/v8/finance/chart/", "/v10/finance/quoteSummary/"
DEPTH_DAYS = {"1m": 30, "5m": 60, "15m": 60, "30m": 60, "1h": 730}
OPENING, SESSION = timedelta(hours=9, minutes=30), timedelta(hours=6, minutes=30)


@dataclass
class Series:
    seconds: np.ndarray
    days: np.ndarray
    values: dict
    zone: str
    currency: str
    scaled: bool


def instrument_type(symbol):
    shapes = {
        "INDEX": r"\^.+|XU\d+\.IS|DX-Y\.NYB",
        "CURRENCY": ".+=X",
        "FUTURE": ".+=F",
        "CRYPTOCURRENCY": ".+-USD",
    }
    return next((kind for kind, shape in shapes.items() if re.fullmatch(shape, symbol)), "EQUITY")


class FakeYahoo(Loopback):
    """Serves as-traded bars the way Yahoo would at `now`. Left as None, `now` hides nothing.

    Its quirks are off until they are set, one by one or with `use_every_quirk`.
    """

    def __init__(self, now=None):
        super().__init__()
        self.now = now
        self.delay = timedelta(0)  # how late the exchange's trades reach it
        self._series, self._actions, self._recordings = {}, {}, {}
        self.types = {}  # the instrumentType of symbols whose spelling does not show it
        self.companies = {}  # quoteSummary's modules, by symbol
        # With this many requests served within the window before `now`, the next gets a bare 429.
        self.quota, self.quota_window = None, timedelta(hours=1)
        self.over_quota = 0  # how many requests got that answer
        # Of every `every` requests for one symbol, the first `times` get a 401: (times, every).
        self.invalid_crumbs = None
        self.zero_opens_before = None  # a date: earlier daily bars have an open of 0
        self.six_decimals = False  # split-scaled prices and dividends are rounded to six decimals
        # The last session's daily row is stamped with its latest trade, and is partial until the close.
        # Intraday bars gain a row for that trade.
        self.live_row = False
        self._served, self._asked = deque(), Counter()

    def use_every_quirk(self, quota=950, zero_opens_before=date(1970, 1, 1)):
        self.quota, self.zero_opens_before = quota, zero_opens_before
        self.invalid_crumbs, self.six_decimals, self.live_row = (2, 5), True, True

    def serve(
        self,
        symbol,
        bars,
        actions=None,
        *,
        timeframe="1d",
        zone="America/New_York",
        currency="USD",
        scaled=False,
    ):
        """`actions` belong to the symbol, whatever the timeframe. Besides split, dividend and factor, a kind
        may be "gain", and a `currency` column is passed on. `scaled` sends bars and dividends as given.

        Intraday bars need daily ones served too if there is a split.
        """
        bars = bars.sort("date" if timeframe == "1d" else "ts")
        if timeframe == "1d":
            days = bars["date"]
            instants = (days.cast(pl.Datetime("us")) + OPENING).dt.replace_time_zone(zone)
        else:
            instants = bars["ts"]
            days = instants.dt.convert_time_zone(zone).dt.date()
        names = ["open", "high", "low", "close", "volume"]
        values = {name: bars[name].cast(pl.Float64).to_numpy() for name in names}
        series = Series(instants.dt.epoch("s").to_numpy(), days.to_numpy(), values, zone, currency, scaled)
        self._series.setdefault(symbol, {})[timeframe] = series
        self._recordings.pop(symbol, None)
        if actions is not None or timeframe == "1d":
            self._actions[symbol] = [] if actions is None else actions.to_dicts()

    def replay(self, symbol, recording, *, status=200, timeframe=None):
        """Send a file's body, or a dict as JSON, for one timeframe or all."""
        body = recording if isinstance(recording, dict) else Path(recording).read_bytes()
        self._recordings.setdefault(symbol, {})[timeframe] = (status, body, {})

    def forget(self, symbol):
        self._series.pop(symbol, None)
        self._recordings.pop(symbol, None)

    @property
    def charts(self):
        """The chart requests so far, as (symbol, query)."""
        return [(path.removeprefix(CHART), query) for path, query in self.requests if path.startswith(CHART)]

    @property
    def summaries(self):
        """The symbols whose facts were asked for so far."""
        return [path.removeprefix(SUMMARY) for path, _ in self.requests if path.startswith(SUMMARY)]

    def answer(self, path, query):
        with self._lock:
            if self._is_over_quota():
                self.over_quota += 1
                return 429, "Too Many Requests\r\n", {}
            if self.invalid_crumbs and path.startswith((CHART, SUMMARY)):
                times, every = self.invalid_crumbs
                self._asked[path] += 1
                if (self._asked[path] - 1) % every < times:
                    return refusal(401, "Unauthorized", "Invalid Crumb", "finance")
        if path.startswith(SUMMARY):
            if (modules := self.companies.get(path.removeprefix(SUMMARY))) is None:
                return refusal(404, "Not Found", "No fundamentals data found", "quoteSummary")
            asked = {name: fields for name, fields in modules.items() if name in query["modules"].split(",")}
            return 200, {"quoteSummary": {"result": [asked], "error": None}}, {}
        if path == "/v1/test/getcrumb":
            return 200, "crumb", {}
        if not path.startswith(CHART):
            return super().answer(path, query)
        symbol, interval = path.removeprefix(CHART), query["interval"]
        recordings = self._recordings.get(symbol, {})
        if recorded := recordings.get(interval) or recordings.get(None):
            return recorded
        if symbol not in self._series:
            return refusal(404, "Not Found", "No data found, symbol may be delisted")
        first, last = int(query["period1"]), int(query["period2"])
        if interval == "1m" and last - first > 8 * 86_400:
            return refusal(
                422, "Unprocessable Entity", "Only 8 days worth of 1m granularity data are allowed."
            )
        depth = DEPTH_DAYS.get(interval)
        if depth and self.now and first < self.now.timestamp() - depth * 86_400:
            return refusal(422, "Unprocessable Entity", f"The range must be within the last {depth} days.")
        result = self._result(symbol, interval, first, last)
        return 200, msgspec.json.encode({"chart": {"result": [result], "error": None}}), {}

    def _is_over_quota(self):
        if self.quota is None:
            return False
        now = self.now or datetime.now(UTC)
        while self._served and self._served[0] <= now - self.quota_window:
            self._served.popleft()
        if len(self._served) >= self.quota:
            return True
        self._served.append(now)
        return False

    def _result(self, symbol, interval, first, last):
        served = self._series[symbol]
        series = served.get(interval) or next(iter(served.values()))
        zone, now = ZoneInfo(series.zone), (self.now or datetime(2200, 1, 1, tzinfo=UTC)) - self.delay
        actions = [row for row in self._actions.get(symbol, []) if row["date"] <= now.astimezone(zone).date()]
        splits = [] if series.scaled else [(row["date"], ratio(row)) for row in actions if ratio(row)]
        meta = {
            "currency": series.currency,
            "symbol": symbol,
            "instrumentType": self.types.get(symbol) or instrument_type(symbol),
            "regularMarketTime": int(now.timestamp()),
            "exchangeTimezoneName": series.zone,
            "longName": f"{symbol} Inc.",
            "dataGranularity": interval,
        }
        result = {"meta": meta, "indicators": {"quote": [{}]}}
        rows = (series.seconds >= first) & (series.seconds <= min(last, now.timestamp()))
        if interval in served and rows.any():
            stamps, columns = series.seconds[rows].tolist(), quote(series, rows, splits, self.six_decimals)
            if self.zero_opens_before and interval == "1d":
                old = int((series.days[rows] < np.datetime64(self.zero_opens_before)).sum())
                columns["open"][:old] = [0.0] * old
            if self.live_row:
                add_live_row(stamps, columns, interval, int(now.timestamp()), last)
            result["timestamp"], result["indicators"]["quote"] = stamps, [columns]
        for row in actions:
            stamp = int((datetime.combine(row["date"], datetime.min.time(), zone) + OPENING).timestamp())
            if first <= stamp <= last:
                group, fields = event(row, splits)
                if self.six_decimals and "amount" in fields:
                    fields["amount"] = round(fields["amount"], 6)
                result.setdefault("events", {}).setdefault(group, {})[str(stamp)] = {"date": stamp, **fields}
        return result


def ratio(action):
    if action["kind"] == "factor":
        return 1 / action["value"]
    return action["value"] if action["kind"] == "split" else None


def quote(series, rows, splits, six_decimals=False):
    scale = np.ones(rows.sum())
    for ex_date, by in splits:
        scale[series.days[rows] < np.datetime64(ex_date)] *= by
    columns = {name: values[rows] for name, values in series.values.items()}
    if not series.scaled:
        volume = np.rint(columns.pop("volume") * scale)
        columns = {name: prices / scale for name, prices in columns.items()}
        if six_decimals:
            columns = {name: prices.round(6) for name, prices in columns.items()}
        columns = {name: prices.astype(np.float32) for name, prices in columns.items()}
        columns["volume"] = volume
    return {name: values.tolist() for name, values in columns.items()}  # msgspec writes NaN as null


def add_live_row(stamps, columns, interval, now, last):
    """Show the latest trade as the recordings of AAPL (daily) and BBCA (by the minute) do."""
    since, session = now - stamps[-1], int(SESSION.total_seconds())
    if since >= 86_400:
        return
    if interval == "1d":
        stamps[-1] += min(since, session + 1)
        if since < session:  # it has only traded at its open so far
            for name in ("high", "low", "close"):
                columns[name][-1] = columns["open"][-1]
            columns["volume"][-1] //= 2
    elif now <= last:
        stamps.append(stamps[-1] + 16)
        for name, values in columns.items():
            values.append(0 if name == "volume" else columns["close"][-1])


def event(action, splits):
    if by := ratio(action):
        numerator, denominator = (by, 1) if by >= 1 else (1, 1 / by)
        return "splits", {"numerator": numerator, "denominator": denominator}
    scale = np.prod([by for ex_date, by in splits if ex_date > action["date"]])
    fields = {"amount": float(action["value"] / scale)}
    if action.get("currency"):
        fields["currency"] = action["currency"]
    return "capitalGains" if action["kind"] == "gain" else "dividends", fields


def refusal(status, code, description, service="chart"):
    return status, {service: {"result": None, "error": {"code": code, "description": description}}}, {}
