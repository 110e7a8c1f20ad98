"""Alpaca's market data: US stocks since 2016, many symbols at once."""

import math
import time
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from types import MappingProxyType
from typing import Any

import polars as pl

from mdlake.model.calendars import day_start
from mdlake.model.enums import ActionKind
from mdlake.model.symbols import Listing
from mdlake.model.timeframes import Timeframe
from mdlake.providers.contract import (
    BULK_ACTIONS,
    BULK_BARS,
    Bulk,
    BulkPage,
    BulkRequest,
    Cause,
    HistoryCost,
    Page,
    ProviderError,
)
from mdlake.providers.http import Reply
from mdlake.providers.vendors import rows
from mdlake.providers.vendors.base import US, Query, Vendor, our_ticker, us_symbol
from mdlake.providers.vendors.rows import DAY, SHORT_KEYS, Span

_BARS, _ACTIONS = "/v2/stocks/bars", "/v1/corporate-actions"
_ENDINGS = {"PR": ".PR{}", "WS": ".WS{}", "U": ".U", "RT": ".RT"}
_FIRST_DAY = date(2016, 1, 1)
_DELAY = timedelta(minutes=16)  # the free plan refuses a request that reaches into the last 15 minutes
_ACTION_ROWS = 1_000
# Actions are found by the day on which they are processed. For a dividend, that is the day it is paid.
_PAID_BEFORE, _PAID_AFTER = timedelta(days=30), timedelta(days=180)
_TYPES = {
    ActionKind.SPLIT: "forward_split,reverse_split,stock_dividend,spin_off",
    ActionKind.DIVIDEND: "cash_dividend",
}
_MERGERS = ("cash_merger", "stock_merger", "stock_and_cash_merger")


class Alpaca(Vendor):
    name = "alpaca"
    origin = "https://data.alpaca.markets"
    sign_up = "https://alpaca.markets"
    key_variables = (("APCA_API_KEY_ID",), ("APCA_API_SECRET_KEY",))
    # Its hourly bars start on the hour, so the lake builds its own from 30m bars.
    depth = MappingProxyType(
        dict.fromkeys([Timeframe.M1, Timeframe.M5, Timeframe.M15, Timeframe.M30, Timeframe.D1])
    )
    requests_per_second = 200 / 61
    paid_rate = 150
    history_cost = HistoryCost.FREE
    lists_spin_offs = True

    @classmethod
    def spell(cls, listing: Listing) -> str | None:
        return us_symbol(listing, _ENDINGS, ".")

    @property
    def bulk(self) -> Bulk:
        return Bulk(
            symbol_cost=2,
            actions_per_page=_ACTION_ROWS,
            symbols_at_once=200,
            listing_changes=frozenset({US.code}),
        )

    def sign(self, *keys: str) -> tuple[dict[str, str], dict[str, str]]:
        return {"APCA-API-KEY-ID": keys[0], "APCA-API-SECRET-KEY": keys[1]}, {}

    def explain(self, reply: Reply, now: datetime) -> ProviderError | None:
        if reply.status in (400, 422) and b"invalid symbol" in reply.body:
            return self.unknown(self.excerpt(reply).rpartition(": ")[2])
        if reply.status == 403 and b"recent SIP data" in reply.body:
            return ProviderError(
                Cause.REFUSED,
                "Your alpaca plan lacks the last 15 minutes. Remove paid under [providers.alpaca] in "
                "lake.toml, or check this machine's clock.",
            )
        if reply.status == 429 and (reset := reply.headers.get("X-RateLimit-Reset", "")).isdecimal():
            wait = min(max(int(reset) - time.time(), 1), 60)
            return ProviderError(
                Cause.RATE_LIMITED, "This minute's alpaca requests are spent. Try again.", wait
            )
        return None

    def read(self, span: Span) -> Page:
        request = span.request
        symbol, timeframe, now = request.provider_symbol, request.timeframe, request.now
        if "," in symbol or not symbol:
            raise self.unknown(repr(symbol))
        if (query := self._bars_query((symbol,), timeframe, span.start, span.end, now)) is None:
            return span.empty()
        bars = pl.concat(_as_bars(reply, timeframe) for reply in self._pages(_BARS, query, now))
        if (bars := bars.filter(symbol=symbol)).is_empty():
            return self.nothing(span)
        if timeframe.intraday and not self.settings.paid:
            bars = bars.filter(rows.is_heard(timeframe, now - _DELAY))
        query = _actions_query((symbol,), span.actions_first, span.last, tuple(_TYPES))
        pages = self._pages(_ACTIONS, query, now)
        actions = [self._actions(reply, now).filter(symbol=symbol) for reply in pages]
        return span.page(bars, actions)

    def bulk_bars(self, request: BulkRequest) -> BulkPage:
        start, end = day_start(US, request.first or _FIRST_DAY), day_start(US, request.last + DAY)
        if (query := self._bars_query(request.symbols, Timeframe.D1, start, end, request.now)) is None:
            return BulkPage(pl.DataFrame(schema=BULK_BARS))
        with self.reading():
            reply, token = self._page(_BARS, query, request.cursor, request.now)
            return BulkPage(_as_bars(reply, Timeframe.D1).select(*BULK_BARS), token)

    def bulk_actions(self, request: BulkRequest, kinds: tuple[ActionKind, ...]) -> BulkPage:
        first = request.first or _FIRST_DAY
        query = _actions_query(request.symbols, first, request.last, kinds)
        with self.reading():
            reply, token = self._page(_ACTIONS, query, request.cursor, request.now)
            actions = self._actions(reply, request.now)
            return BulkPage(actions.filter(pl.col("date").is_between(first, request.last)), token)

    def listing_changes(self, request: BulkRequest) -> BulkPage:
        types = ",".join(["name_change", *_MERGERS])
        query = {"types": types, "start": request.first or _FIRST_DAY, "end": request.last}
        with self.reading():
            reply, token = self._page(_ACTIONS, query | {"limit": _ACTION_ROWS}, request.cursor, request.now)
            return BulkPage(rows.listing_changes(_as_changes(reply["corporate_actions"] or {})), token)

    def _actions(self, reply: Any, now: datetime) -> pl.DataFrame:
        groups = reply["corporate_actions"] or {}
        actions = _as_actions(groups)
        texts = {"symbol": "source_symbol", "date": "ex_date", "child": "new_symbol"}
        spin_offs = rows.dated(groups.get("spin_offs", []), texts, {"old": "source_rate", "new": "new_rate"})
        # With a split on the same day, nothing says which shares the rate counts.
        spin_offs = spin_offs.join(actions.remove(kind=ActionKind.DIVIDEND.value), ["symbol", "date"], "anti")
        factors = [
            (symbol, day, ActionKind.FACTOR.value, factor)
            for (symbol, day), own in spin_offs.group_by("symbol", "date", maintain_order=True)
            if (factor := self._spin_off_factor(symbol, day, own, now))
        ]
        return pl.concat([actions, pl.DataFrame(factors, BULK_ACTIONS, orient="row")])

    def _spin_off_factor(self, symbol: str, day: date, listed: pl.DataFrame, now: datetime) -> float | None:
        """Return the parent's share of what a holder owns at the ex-date's open, if all of it has a price."""
        shares = dict(listed.select("child", pl.col("new") / pl.col("old")).iter_rows()) | {symbol: 1.0}
        if not all(our_ticker(each) and count and 0 < count < math.inf for each, count in shares.items()):
            return None
        edges = day_start(US, day), day_start(US, day + DAY)
        if (query := self._bars_query(tuple(shares), Timeframe.D1, *edges, now)) is None:
            return None
        try:
            bars = pl.concat(_as_bars(reply, Timeframe.D1) for reply in self._pages(_BARS, query, now))
        except ProviderError as error:
            if error.cause is Cause.UNKNOWN_SYMBOL:
                return None
            raise
        opens = dict(bars.filter(pl.col("open") > 0, date=day).select("symbol", "open").iter_rows())
        if len(shares) < 2 or not set(shares) <= set(opens):
            return None
        return float(opens[symbol] / sum(opens[each] * count for each, count in shares.items()))

    def _bars_query(
        self, symbols: tuple[str, ...], timeframe: Timeframe, start: datetime, end: datetime, now: datetime
    ) -> Query | None:
        """Make the query for the bars that open before `end`, or None if the plan has none of them."""
        start = max(start, day_start(US, _FIRST_DAY))
        last = min(end - timedelta.resolution, now if self.settings.paid else now - _DELAY)
        if last < start:
            return None
        return {
            "symbols": ",".join(symbols),
            "timeframe": f"{timeframe[:-1]}{'Min' if timeframe.intraday else 'Day'}",
            "start": f"{start.astimezone(UTC):%Y-%m-%dT%H:%M:%S}Z",
            "end": f"{last.astimezone(UTC):%Y-%m-%dT%H:%M:%S}Z",
            "limit": 10_000,
            "adjustment": "raw",
            "feed": "sip",  # every exchange, and not only IEX
            "asof": "-",  # or the bars from before a rename would come too, without their actions
        }

    def _page(self, path: str, query: Query, token: str | None, now: datetime) -> tuple[Any, str | None]:
        """Return one page, and the token for the next. A short page need not be the last."""
        reply = self.get(path, {**query, "page_token": token} if token else query, now)
        if token and reply.get("next_page_token") == token:
            raise self.http.unreadable("does not page on")
        return reply, reply.get("next_page_token") or None

    def _pages(self, path: str, query: Query, now: datetime) -> Iterator[Any]:
        reply, token = self._page(path, query, None, now)
        yield reply
        while token:
            reply, token = self._page(path, query, token, now)
            yield reply


def _actions_query(symbols: tuple[str, ...], first: date, last: date, kinds: tuple[ActionKind, ...]) -> Query:
    return {
        **({"symbols": ",".join(symbols)} if symbols else {}),
        "types": ",".join(_TYPES[kind] for kind in kinds),
        "start": max(first, _FIRST_DAY) - _PAID_BEFORE,
        "end": last + _PAID_AFTER,
        "limit": _ACTION_ROWS,
    }


def _as_bars(reply: Any, timeframe: Timeframe) -> pl.DataFrame:
    listed = [bar | {"symbol": symbol} for symbol, bars in (reply["bars"] or {}).items() for bar in bars]
    bars = rows.table(listed, {"symbol": "symbol", "t": "t"}, SHORT_KEYS)
    return rows.timed(bars, pl.col("t").str.to_datetime("%+", time_zone="UTC"), timeframe, US)


def _as_actions(groups: Any) -> pl.DataFrame:
    texts = {"symbol": "symbol", "date": "ex_date"}
    listed = [*groups.get("forward_splits", []), *groups.get("reverse_splits", [])]
    splits = rows.dated(listed, texts, {"old": "old_rate", "new": "new_rate"})
    bonuses = rows.dated(groups.get("stock_dividends", []), texts, {"rate": "rate"})
    cash = rows.dated(groups.get("cash_dividends", []), texts | {"label": "special"}, {"value": "rate"})
    return pl.concat(
        [
            rows.splits_of(splits.with_columns(value=pl.col("new") / pl.col("old")), US),
            rows.splits_of(bonuses.with_columns(value=1 + pl.col("rate")), US),
            rows.dividends_of(cash, "label"),
        ]
    )


def _as_changes(groups: Any) -> Iterator[tuple[str | None, str, str | None]]:
    """Yield `ticker, date, new_ticker`. A change of name or of legal form may keep the ticker."""
    for row in groups.get("name_changes", []):
        if new := our_ticker(row.get("new_symbol")):
            yield our_ticker(row.get("old_symbol")), row["process_date"], new
    for row in (row for kind in _MERGERS for row in groups.get(f"{kind}s", [])):
        if row.get("acquiree_symbol") != row.get("acquirer_symbol"):
            yield our_ticker(row.get("acquiree_symbol")), row["effective_date"], None
