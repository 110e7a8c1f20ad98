"""Massive's REST API on loopback, in the shape of its recorded replies."""

import json
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from datetime import date, timedelta

import polars as pl

from tests.fakes.vendor import KEYS, NEW_YORK, PRICES, FakeVendor, day

GROUPED = "/v2/aggs/grouped/locale/us/market/stocks/"
RANGE = re.compile(r"/v2/aggs/ticker/(.+)/range/(\d+)/(minute|day)/([\d-]+)/([\d-]+)")
EVENTS = re.compile(r"/vX/reference/tickers/(.+)/events")
TICKERS = "/v3/reference/tickers"


class FakeMassive(FakeVendor):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.last_day = None  # the newest day that is published; by default, today
        self.end_of_day = False  # as on the free plan, a day is published only once it has ended
        self.always_adjusted = False  # it ignores `adjusted=false`
        self.status = "OK"
        self.next_host = None  # the host in `next_url`, which behind a mirror is another one
        self.reference = "/v3/reference"  # where splits and dividends are
        self._ended, self._events = [], {}

    def delist(self, ticker, on, new_ticker=None, name=None, kind="CS"):
        """List a ticker as inactive from the day `on`. With `new_ticker`, its company trades on."""
        figi = f"BBG{len(self._ended):09}"
        row = {
            "ticker": ticker,
            "name": name or ticker,
            "type": kind,
            "active": False,
            "composite_figi": figi,
        }
        self._ended.append(row | {"delisted_utc": f"{on}T04:00:00Z"})
        late = on + timedelta(days=2)  # as in the recording of META
        self._events[figi] = [(new_ticker, late)] * bool(new_ticker) + [(ticker, date(2003, 9, 10))]

    def check_key(self, query):
        if query.get("authorization") != f"Bearer {KEYS['MASSIVE_API_KEY']}":
            return 401, {"status": "ERROR", "error": "Unknown API Key"}
        return None

    def over_quota(self):
        return 429, {"status": "ERROR", "error": "You've exceeded the maximum requests per minute."}

    def respond(self, path, query):
        if "cursor" in query:
            query = json.loads(urlsafe_b64decode(query["cursor"]))
        if path.startswith(GROUPED):
            on = day(path.removeprefix(GROUPED))
            bars = self.rows_of("date", on).reverse().with_columns(t=_midnight() + timedelta(hours=16))
            return self._outside_plan(on, on) or self._bars(bars, query)
        if asked := RANGE.fullmatch(path):
            first, last = day(asked[4]), day(asked[5])
            bars = self._range(*asked.groups()[:3], first, last)
            return self._outside_plan(first, last) or self._bars(bars, query, path)
        if path == TICKERS:
            ended = [row for row in self._ended if day(row["delisted_utc"]) <= self.today]
            ended.sort(key=lambda row: row[query.get("sort", "ticker")], reverse=query.get("order") == "desc")
            return self._page(path, query, pl.DataFrame(ended if query.get("active") == "false" else []))
        if (asked := EVENTS.fullmatch(path)) and asked[1] in self._events:
            events = [
                {"type": "ticker_change", "ticker_change": {"ticker": ticker}, "date": str(on)}
                for ticker, on in self._events[asked[1]]
            ]
            return 200, {"status": "OK", "results": {"events": events}}
        if path in (f"{self.reference}/splits", f"{self.reference}/dividends"):
            return self._page(path, query, self._listed(path.endswith("splits"), query))
        return 404, {"status": "NOT_FOUND", "message": "Not found."}

    @property
    def _published(self):
        return self.last_day or self.today - timedelta(days=self.end_of_day)

    def _outside_plan(self, first, last):
        if last < self.first_day:
            return 403, {
                "status": "NOT_AUTHORIZED",
                "message": "Your plan doesn't include this data timeframe.",
            }
        if first > self._published:
            message = "Attempted to request today's data before end of day."
            return 403, {"status": "NOT_AUTHORIZED", "message": message}
        return None

    def _range(self, symbol, count, unit, first, last):
        last = min(last, self._published)
        if unit == "day":
            return self.history(symbol, first, last).with_columns(t=_midnight())
        if (bars := self.intraday.get((symbol, f"{count}m"))) is None:
            return self.daily.clear()
        bars = bars.with_columns(
            symbol=pl.lit(symbol), t="ts", date=pl.col("ts").dt.convert_time_zone(NEW_YORK).dt.date()
        )
        return bars.filter(pl.col("date").is_between(first, last), pl.col("ts") <= self.now)

    def _bars(self, bars, query, path=None):
        """Answer for one ticker, in pages at `path`, or else for the whole market."""
        adjusted = self.always_adjusted or query.get("adjusted") != "false"
        head = {"status": self.status, "adjusted": adjusted}
        if bars.is_empty():
            return 200, head | {"resultsCount": 0}
        if adjusted:
            scale = pl.col("scale")
            bars = self.with_scale(bars).with_columns(pl.col(PRICES) / scale, pl.col("volume") * scale)
        short = {name[0]: name for name in [*PRICES, "volume"]}
        rows = bars.select(T="symbol", **short, t=pl.col("t").dt.epoch("ms"))
        return (
            self._page(path, query, rows.drop("T"), head, 50_000)
            if path
            else (200, _with_results(head, rows))
        )

    def _listed(self, splits, query):
        name, value = "execution_date" if splits else "ex_dividend_date", pl.col("value")
        edges = day(query.get(f"{name}.gte"), date.min), day(query.get(f"{name}.lte"), date.max)
        rows = self.actions.filter(pl.col("date").is_between(*edges), kind="split" if splits else "dividend")
        if "ticker" in query:
            rows = rows.filter(symbol=query["ticker"])
        if splits:
            columns = {"split_from": (1 / value).round(6).clip(1), "split_to": value.clip(1)}
        else:
            label = "dividend_type" if self.reference == "/v3/reference" else "distribution_type"
            kind = pl.when(pl.struct("symbol", "date").is_first_distinct()).then(pl.lit("CD"))
            columns = {"cash_amount": value, label: kind.fill_null("SC"), "currency": "currency"}
        return rows.sort("date", descending=True, maintain_order=True).select(
            ticker="symbol", **{name: "date"}, **columns
        )

    def _page(self, path, query, rows, head=None, most=1_000):
        if (limit := int(query.get("limit", 10))) > most:
            return 400, {"status": "ERROR", "error": f"The limit is {most}."}
        start, size, head = query.get("offset", 0), self.page_rows or limit, head or {"status": "OK"}
        if start + size < rows.height:
            state = {key: value for key, value in query.items() if key != "authorization"}
            cursor = urlsafe_b64encode(json.dumps(state | {"offset": start + size}).encode()).decode()

            head["next_url"] = f"{self.next_host or self.url}{path}?cursor={cursor}"
        return 200, _with_results(head, rows.slice(start, size))


def _midnight():
    return pl.col("date").cast(pl.Datetime("us")).dt.replace_time_zone(NEW_YORK)


def _with_results(head, rows):
    return f'{json.dumps(head)[:-1]}, "results": {rows.write_json()}}}'
