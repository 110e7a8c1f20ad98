"""Alpaca's market data API on loopback, in the shape of the replies in its SDK's tests."""

import re
from collections import defaultdict
from datetime import date, datetime, timedelta

import polars as pl

from tests.fakes.vendor import KEYS, NEW_YORK, PRICES, FakeVendor, as_json, day, terms

BARS, ACTIONS = "/v2/stocks/bars", "/v1/corporate-actions"
PAID_AFTER = timedelta(days=20)


class FakeAlpaca(FakeVendor):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.delay = timedelta(0)  # the free plan's is 15 minutes
        self.renames = []  # old symbol, new symbol, day
        self.spin_offs = []  # parent, child, the parent's shares for one of the child's, day

    def check_key(self, query):
        sent = query.get("apca-api-key-id"), query.get("apca-api-secret-key")
        known = sent == (KEYS["APCA_API_KEY_ID"], KEYS["APCA_API_SECRET_KEY"])
        return None if known else (401, "<html><h1>401 Authorization Required</h1></html>")

    def over_quota(self):
        return 429, {"message": "too many requests."}

    def respond(self, path, query):
        symbols = sorted(query["symbols"].split(",")) if "symbols" in query else []
        if invalid := [each for each in symbols if not re.fullmatch(r"[A-Z.]+", each)]:
            return 400, {"message": f"invalid symbol: {invalid[0]}"}
        if path == ACTIONS:
            return self._page("corporate_actions", list(self._actions(symbols, query)), query, 1_000)
        start, end = (datetime.fromisoformat(query[edge]) for edge in ("start", "end"))
        if end > self.now - self.delay and query.get("feed") == "sip":
            return 403, {"message": "subscription does not permit querying recent SIP data"}
        listed = [(each, bar) for each in symbols for bar in self._bars(each, start, end, query)]
        return self._page("bars", listed, query, 10_000)

    def _bars(self, symbol, start, end, query):
        if query["timeframe"] == "1Day":
            earlier = [old for old, new, _ in self.renames if new == symbol and query.get("asof") != "-"]
            bars = pl.concat(self.history(each, date.min, date.max) for each in [*earlier, symbol])
            midnight = pl.col("date").cast(pl.Datetime("us")).dt.replace_time_zone(NEW_YORK)
            bars = bars.with_columns(ts=midnight.dt.convert_time_zone("UTC"))
        elif (bars := self.intraday.get((symbol, query["timeframe"].replace("Min", "m")))) is None:
            return []
        return as_json(
            bars.filter(pl.col("ts").is_between(start, end)).select(
                t=pl.col("ts").dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
                **{name[0]: name for name in PRICES},
                v=(pl.col("volume") * (1 if query.get("feed") == "sip" else 0.03)).cast(pl.Int64),
            )
        )

    def _actions(self, symbols, query):
        rows = [("name_change", on, {"old_symbol": old, "new_symbol": new}) for old, new, on in self.renames]
        for parent, child, count, on in self.spin_offs:
            if not symbols or parent in symbols:
                row = {"source_symbol": parent, "source_rate": count, "new_symbol": child, "new_rate": 1}
                rows.append(("spin_off", on, row | {"ex_date": str(on)}))
        for symbol, on, kind, value, _ in self.actions.iter_rows():
            row = {"symbol": symbol, "ex_date": str(on)}
            if symbols and symbol not in symbols:
                continue
            if kind == "dividend":
                rows.append(("cash_dividend", on + PAID_AFTER, row | {"rate": value, "special": False}))
            elif 1 < value < 1.2:
                rows.append(("stock_dividend", on, row | {"rate": round(value - 1, 6)}))
            else:
                rates = dict(zip(["new_rate", "old_rate"], terms(value), strict=True))
                rows.append(("forward_split" if value > 1 else "reverse_split", on, row | rates))
        for kind, processed, row in sorted(rows, key=lambda each: each[1]):
            if kind in query["types"].split(",") and day(query["start"]) <= processed <= day(query["end"]):
                yield f"{kind}s", row | {"process_date": str(processed)}

    def _page(self, name, listed, query, most):
        if (limit := int(query.get("limit", most // 10))) > most:
            return 400, {"message": "invalid limit"}
        start = int(query.get("page_token", 0))
        end, groups = start + (self.page_rows or limit), defaultdict(list)
        for group, row in listed[start:end]:
            groups[group].append(row)
        return 200, {name: groups, "next_page_token": str(end) if end < len(listed) else None}
