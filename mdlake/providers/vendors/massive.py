"""Massive, which was called Polygon: US stocks one at a time, or the whole market a day at a time."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta
from itertools import pairwise
from types import MappingProxyType
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

import msgspec
import polars as pl

from mdlake.config import ProviderSettings
from mdlake.model.enums import ActionKind, InstrumentType
from mdlake.model.schemas import OHLCV, PRICES
from mdlake.model.symbols import Listing, from_cqs, to_cqs
from mdlake.model.timeframes import Timeframe
from mdlake.providers.contract import (
    BULK_ACTIONS,
    BULK_BARS,
    LISTING_CHANGES,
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
from mdlake.providers.vendors.base import US, Gone, Query, Vendor, is_us_stock
from mdlake.providers.vendors.rows import SHORT_KEYS, Rows, Span

_AGGREGATES = "/v2/aggs/ticker/"
_PAGE_ROWS = 1_000
_AS_TRADED = {"adjusted": "false"}
_DELAY = timedelta(minutes=16)
_EPOCH = date(1970, 1, 2)
# Each kind's name in the address, and the key of its date.
_LISTS = {
    ActionKind.SPLIT: ("splits", "execution_date"),
    ActionKind.DIVIDEND: ("dividends", "ex_dividend_date"),
}
_DAY_KEYS = {"T": pl.String, **dict.fromkeys(["t", *SHORT_KEYS.values()], pl.Float64)}
_DAY_NAMES = {"T": "symbol", **{key: name for name, key in SHORT_KEYS.items()}}
_FOREIGN_OTC = "^[A-Z]{4}[FY]$"
_TYPES = {
    "CS": InstrumentType.STOCK,
    "OS": InstrumentType.STOCK,
    "ADRC": InstrumentType.ADR,
    "ETF": InstrumentType.ETF,
    "FUND": InstrumentType.FUND,
    "PFD": InstrumentType.PREFERRED,
    "UNIT": InstrumentType.UNIT,
    **dict.fromkeys(["WARRANT", "ADRW"], InstrumentType.WARRANT),
    **dict.fromkeys(["RIGHT", "ADRR"], InstrumentType.RIGHT),
    **dict.fromkeys(["ETN", "BOND", "SP"], InstrumentType.NOTE),
}


class NotPublished(ProviderError):
    """The free plan serves a day only after it has ended in New York."""


class Massive(Vendor):
    name = "massive"
    origin = "https://api.massive.com"
    sign_up = "https://massive.com"
    key_variables = (("MASSIVE_API_KEY", "POLYGON_API_KEY"),)
    # Its hourly bars start on the hour, so the lake builds its own from 30m bars.
    depth = MappingProxyType(
        dict.fromkeys(
            [Timeframe.M1, Timeframe.M5, Timeframe.M15, Timeframe.M30, Timeframe.D1], timedelta(days=729)
        )
    )
    requests_per_second = 5 / 61  # a second to spare, since a request arrives later than it is sent
    paid_rate = 50
    history_cost = HistoryCost.FREE

    def __init__(self, settings: ProviderSettings) -> None:
        super().__init__(settings)
        self._reference = "/v3/reference"
        self._actions: dict[tuple[str, ActionKind, date], pl.DataFrame] = {}

    @classmethod
    def spell(cls, listing: Listing) -> str | None:
        return to_cqs(listing.ticker) if is_us_stock(listing) else None

    @property
    def bulk(self) -> Bulk:
        us = frozenset({US.code})
        return Bulk(
            markets=us,
            symbol_cost=3,
            actions_per_page=_PAGE_ROWS,
            listing_changes=us,
            lists_all_delistings=True,
        )

    def sign(self, *keys: str) -> tuple[dict[str, str], dict[str, str]]:
        return {"Authorization": f"Bearer {keys[0]}"}, {}

    def explain(self, reply: Reply, now: datetime) -> ProviderError | None:
        if reply.status == 403 and b"before end of day" in reply.body:
            return NotPublished(Cause.UNSUPPORTED, "massive's free plan serves a day only once it has ended.")
        return self.too_old() if reply.status == 403 and b"data timeframe" in reply.body else None

    def read(self, span: Span) -> Page:
        request = span.request
        symbol, timeframe, now = request.provider_symbol, request.timeframe, request.now
        try:
            bars, reply = self._bars(symbol, timeframe, span.first, span.last, now)
        except NotPublished:
            return span.empty()
        if bars.is_empty():
            return self.nothing(span)
        splits, dividends = (self._all_actions(symbol, kind, span.today, now) for kind in _LISTS)
        if reply["adjusted"]:
            day = (
                pl.col("ts").dt.convert_time_zone(US.zone).dt.date() if timeframe.intraday else pl.col("date")
            )
            scale = rows.later_splits(splits.filter(pl.col("date") <= span.today), day)
            bars = bars.with_columns((pl.col(PRICES) * scale).round(8), (pl.col("volume") / scale).round())
        if timeframe.intraday and reply.get("status") == "DELAYED":
            bars = bars.filter(rows.is_heard(timeframe, now - _DELAY))
        return span.page(bars, [splits, dividends])

    def market_day(self, request: BulkRequest) -> BulkPage:
        path = f"/v2/aggs/grouped/locale/us/market/stocks/{request.last}"
        query = _AS_TRADED | {"include_otc": "true"} if self.settings.paid else _AS_TRADED
        try:
            body = self.get_body(path, query, request.now)
        except NotPublished:
            return BulkPage(pl.DataFrame(schema=BULK_BARS))
        with self.reading():
            reply, bars = _read_day(body)
            if (bars["date"] != request.last).any():
                raise self.http.unreadable(f"sent another day's bars for {request.last}")
            adjusted = bars.height and reply["adjusted"]
            return BulkPage(bars.select(*BULK_BARS), split_adjusted=tuple(OHLCV) if adjusted else ())

    def bulk_actions(self, request: BulkRequest, kinds: tuple[ActionKind, ...]) -> BulkPage:
        index, query = request.cursor or (0, None)
        day = _LISTS[kinds[index]][1]
        edges = {f"{day}.lte": request.last} | ({f"{day}.gte": request.first} if request.first else {})
        with self.reading():
            actions, further = self._page_of_actions(kinds[index], query or edges, request.now)
        following = (index + 1, None) if index + 1 < len(kinds) else None
        return BulkPage(actions, (index, further) if further else following)

    def listing_changes(self, request: BulkRequest) -> BulkPage:
        """List the tickers that have ended. Those of `request.symbols` are looked up, to find renames."""
        query = {"market": "stocks", "active": "false", "sort": "delisted_utc", "order": "desc"}
        asked = request.cursor or query | {"limit": _PAGE_ROWS}
        reply = self.get("/v3/reference/tickers", asked, request.now)
        keys = {"date": "delisted_utc", "figi": "composite_figi"} | {k: k for k in ("ticker", "name", "type")}
        first, day = request.first or date.min, pl.col("date")
        with self.reading():
            ended = rows.dated([row for row in _results(reply) if row.get("delisted_utc")], keys, {})
            changes = [
                (from_cqs(ticker), on, self._successor(ticker, figi, request), name, _TYPES.get(kind))
                for on, figi, ticker, name, kind in ended.filter(day.is_between(first, request.last)).rows()
            ]
            passed = ended["date"].is_sorted(descending=True) and ended.filter(day < first).height
            cursor = None if passed else self._further(reply, asked)
            return BulkPage(pl.DataFrame(changes, LISTING_CHANGES, orient="row"), cursor)

    def exchange_rates(self, paid: str, quoted: str, first: date, now: datetime) -> pl.DataFrame:
        reply = self.get(f"{_AGGREGATES}C:{paid}{quoted}/range/1/day/{first}/{now.date()}", {}, now)
        rates = rows.table(_results(reply), {}, {"t": "t", "close": "c"})
        return rates.with_columns(date=pl.from_epoch(pl.col("t").cast(pl.Int64), "ms").dt.date())

    def _bars(
        self, symbol: str, timeframe: Timeframe, first: date, last: date, now: datetime
    ) -> tuple[pl.DataFrame, dict[str, Any]]:
        """Return a symbol's bars, and the first reply, which says how they are adjusted."""
        length = f"{timeframe[:-1]}/{'minute' if timeframe.intraday else 'day'}"
        path = f"{_AGGREGATES}{quote(symbol, safe='')}/range/{length}/{max(first, _EPOCH)}/{last}"
        query: Query | None = _AS_TRADED | {"sort": "asc", "limit": 50_000}
        replies = []
        while query:
            replies.append(reply := self.get(path, query, now, symbol))
            if query := self._further(reply, query):
                query = _AS_TRADED | dict(query)
                path = _AGGREGATES + urlsplit(reply["next_url"]).path.partition(_AGGREGATES)[2]
        bars = [_as_bars(_results(each), timeframe) for each in replies]
        if len({each["adjusted"] for each, own in zip(replies, bars, strict=True) if own.height}) > 1:
            raise self.http.unreadable(f"adjusted only some pages of {symbol}")
        return pl.concat(bars), replies[0]

    def _all_actions(self, symbol: str, kind: ActionKind, today: date, now: datetime) -> pl.DataFrame:
        """Return a symbol's whole list, which then serves all its timeframes and pages in this run."""
        if (symbol, kind, today) not in self._actions:
            pages = self._pages_of_actions(kind, {"ticker": symbol}, now)
            self._actions[symbol, kind, today] = pl.concat(pages).filter(symbol=symbol)
        return self._actions[symbol, kind, today]

    def _pages_of_actions(
        self, kind: ActionKind, query: Query | None, now: datetime
    ) -> Iterator[pl.DataFrame]:
        while query:
            actions, query = self._page_of_actions(kind, query, now)
            yield actions

    def _page_of_actions(
        self, kind: ActionKind, query: Query, now: datetime
    ) -> tuple[pl.DataFrame, Query | None]:
        """Return one page of splits or dividends, and the query for the next."""
        (name, day), reference = _LISTS[kind], self._reference
        asked = query if "cursor" in query else {**query, "limit": _PAGE_ROWS}
        try:
            reply = self.get(f"{reference}/{name}", asked, now)
        except Gone:
            self._reference = "/stocks/v1"  # the newer twins of both lists, with the same fields
            if self._reference == reference:
                raise
            return self._page_of_actions(kind, query, now)
        texts, listed = {"symbol": "ticker", "date": day}, _results(reply)
        if kind is ActionKind.SPLIT:
            splits = rows.dated(listed, texts, {"old": "split_from", "new": "split_to"})
            actions = rows.splits_of(splits.with_columns(value=pl.col("new") / pl.col("old")), US)
        else:
            label = "dividend_type" if reference.startswith("/v3") else "distribution_type"
            paid = rows.dated(
                listed, texts | {"currency": "currency", "label": label}, {"value": "cash_amount"}
            )
            if "ticker" not in query and not self.settings.paid:
                # The free plan's days lack these stocks, and each of their currencies would cost a request.
                paid = paid.remove(pl.col("symbol").str.contains(_FOREIGN_OTC), pl.col("currency") != "USD")
            actions = rows.dividends_of(self.in_currency(paid, "USD", now), "label")
        return actions.select(*BULK_ACTIONS), self._further(reply, asked)

    def _further(self, reply: dict[str, Any], asked: Query) -> Query | None:
        """Return the query for the next page. The host in `next_url` is never called, or sent the key."""
        if not reply.get("next_url"):
            return None
        query = {key: value for key, value in parse_qsl(urlsplit(reply["next_url"]).query) if key != "apiKey"}
        if not query or query.items() <= asked.items():
            raise self.http.unreadable("does not page on")
        return query

    def _successor(self, ticker: str, figi: str | None, request: BulkRequest) -> str | None:
        """Return the ticker that came after this one, if any. The dates of these events can be days off."""
        if not figi or ticker not in request.symbols:
            return None
        try:
            reply = self.get(f"/vX/reference/tickers/{quote(figi, safe='')}/events", {}, request.now)
        except Gone:
            return None
        changes = [event for event in reply["results"].get("events") or [] if "ticker_change" in event]
        tickers = [each["ticker_change"]["ticker"] for each in sorted(changes, key=lambda each: each["date"])]
        successors = dict(pairwise(tickers))
        return from_cqs(successors[ticker]) if successors.get(ticker, ticker) != ticker else None


def _results(reply: dict[str, Any]) -> Rows:
    """Return a reply's rows. An empty reply may lack the list, but an error must not pass for one."""
    if reply["status"] not in ("OK", "DELAYED"):
        raise LookupError("the reply is an error")
    listed: Rows = reply.get("results") or []
    return listed


def _read_day(body: bytes) -> tuple[dict[str, Any], pl.DataFrame]:
    """Return a market day's reply without its rows, and its bars, which are read straight into columns."""
    parts = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
    listed = bytes(parts.pop("results", b"null"))
    reply = {key: msgspec.json.decode(value) for key, value in parts.items()}
    _results(reply)
    if listed.startswith(b"["):
        with suppress(pl.exceptions.PolarsError):
            table = pl.read_json(listed, schema=_DAY_KEYS).rename(_DAY_NAMES)
            return reply, _timed(table, Timeframe.D1)
    # Reading row by row is slower, but makes null of a value that is no number.
    return reply, _as_bars(msgspec.json.decode(listed) or [], Timeframe.D1)


def _as_bars(listed: Rows, timeframe: Timeframe) -> pl.DataFrame:
    return _timed(rows.table(listed, {"symbol": "T"}, {"t": "t", **SHORT_KEYS}), timeframe)


def _timed(bars: pl.DataFrame, timeframe: Timeframe) -> pl.DataFrame:
    return rows.timed(bars, pl.col("t").cast(pl.Int64) * 1_000, timeframe, US)
