"""EODHD: daily bars from many countries, one symbol at a time or a whole exchange a day at a time."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from types import MappingProxyType
from typing import Any
from urllib.parse import quote

import polars as pl

from mdlake.model import calendars
from mdlake.model.enums import ActionKind, AssetClass
from mdlake.model.markets import Market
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
    QuotaSpent,
)
from mdlake.providers.http import Reply
from mdlake.providers.vendors import rows
from mdlake.providers.vendors.base import US, Query, Vendor, our_ticker, us_symbol
from mdlake.providers.vendors.rows import DAY, LONG_KEYS, Rows, Span

# Ours and theirs. Markets that quote in pence, cents or agorot are left out, since no reply names its unit.
_EXCHANGES = dict(
    pair.split(":")
    for pair in (
        "US:US XTSE:TO XTSX:V NEOE:NEO XETR:XETRA XFRA:F XWBO:VI XMIL:MI XPAR:PA XBRU:BR XAMS:AS XMAD:MC "
        "XLIS:LS XSWX:SW XOSL:OL XCSE:CO XHEL:HE XSTO:ST XDUB:IR XWAR:WAR XIST:IS XASX:AU XHKG:HK XKRX:KO "
        "XKOS:KQ XTAI:TW XSHG:SHG XSHE:SHE XIDX:JK XNSE:NSE XMEX:MX BVMF:SA"
    ).split()
)
_ENDINGS = {"PR": "-P{}", "WS": "-WT{}", "U": "-UN", "RT": "-RT"}
_FREE_HISTORY = timedelta(days=364)
_BULK_CALLS = 100  # what one request for a whole exchange counts as
_BULK_TYPES = {ActionKind.SPLIT: "splits", ActionKind.DIVIDEND: "dividends"}


class Eodhd(Vendor):
    name = "eodhd"
    origin = "https://eodhd.com"
    sign_up = "https://eodhd.com"
    key_variables = (("EODHD_API_KEY",),)
    depth = MappingProxyType({Timeframe.D1: _FREE_HISTORY})
    requests_per_second = 5
    paid_rate = 15
    history_cost = HistoryCost.FREE
    newest_ticker_only = True

    @classmethod
    def spell(cls, listing: Listing) -> str | None:
        market, ticker = listing.market.code, listing.ticker
        if listing.asset_class is not AssetClass.EQUITY or market not in _EXCHANGES:
            return None
        if market == "XHKG":
            ticker = ticker.lstrip("0").zfill(4)
        code = us_symbol(listing, _ENDINGS, "-") if market == US.code else ticker.replace(".", "-")
        return code and f"{code}.{_EXCHANGES[market]}"

    @property
    def default_concurrency(self) -> int:
        # When the free plan's few calls run out, they should not have gone to several unfinished symbols.
        return self.concurrency if self.settings.paid else 1

    @property
    def bulk(self) -> Bulk:
        # A whole exchange is the cheaper way only for far more symbols than the free plan's quota allows.
        return Bulk(
            markets=frozenset(_EXCHANGES),
            symbol_cost=3,
            day_cost=3 * _BULK_CALLS,
            actions_per_page=None,
            listing_changes=frozenset({US.code} if self.settings.paid else ()),
        )

    def sign(self, *keys: str) -> tuple[dict[str, str], dict[str, str]]:
        return {}, {"api_token": keys[0], "fmt": "json"}

    def explain(self, reply: Reply, now: datetime) -> ProviderError | None:
        if reply.status == 402:
            midnight = datetime.combine(now.astimezone(UTC).date() + DAY, time(), UTC)
            message = (
                "Today's quota of eodhd calls is spent, or is too small for this request. The free plan has "
                f"20: a symbol takes 3, and a whole exchange's day {3 * _BULK_CALLS}."
            )
            return QuotaSpent(message, midnight - now)
        if reply.status == 403:
            message = f"Your eodhd plan does not include this request. See the plans at {self.sign_up}."
            return ProviderError(Cause.UNSUPPORTED, message)
        return None

    def read(self, span: Span) -> Page:
        request = span.request
        symbol, now = request.provider_symbol, request.now

        def listed(kind: str, first: date, last: date, **query: str) -> Rows:
            path = f"/api/{kind}/{quote(symbol, safe='')}"
            found = self._rows(path, {"from": first, "to": last, **query}, first, now, symbol)
            return [row | {"code": symbol} for row in found]

        bars = rows.dated(listed("eod", span.first, span.last, period="d"), {"date": "date"}, LONG_KEYS)
        if bars.is_empty():
            return self.nothing(span)
        splits = _as_splits(listed("splits", span.actions_first, span.today), span.market)
        paid = self._as_dividends(listed("div", span.actions_first, span.last), span.market, now)
        # Prices are as traded, but volume is scaled by every split that has a bar by now.
        applied = splits.filter(
            pl.col("date") <= (bars["date"].max() if span.last == span.today else span.today)
        )
        volume = (pl.col("volume") / rows.later_splits(applied)).round()
        return span.page(bars.with_columns(volume), [splits, paid])

    def market_day(self, request: BulkRequest) -> BulkPage:
        with self.reading():
            listed = self._whole_exchange(request, request.last, {})
            bars = rows.dated(listed, {"symbol": "code", "date": "date"}, LONG_KEYS)
            return BulkPage(_of_day(bars, request, request.last).select(*BULK_BARS), None, ("volume",))

    def bulk_actions(self, request: BulkRequest, kinds: tuple[ActionKind, ...]) -> BulkPage:
        days = calendars.sessions(request.market, request.first or request.last, request.last)["date"]
        index, total = request.cursor or 0, len(days) * len(kinds)
        if not total:
            return BulkPage(pl.DataFrame(schema=BULK_ACTIONS))
        day, kind = days[index // len(kinds)], kinds[index % len(kinds)]
        with self.reading():
            listed = self._whole_exchange(request, day, {"type": _BULK_TYPES[kind]})
            if kind is ActionKind.SPLIT:
                actions = _as_splits(listed, request.market)
            else:
                actions = self._as_dividends(listed, request.market, request.now)
            return BulkPage(_of_day(actions, request, day), index + 1 if index + 1 < total else None)

    def listing_changes(self, request: BulkRequest) -> BulkPage:
        """List the renames, and those of `request.symbols` that are delisted."""
        query = {"from": request.first or calendars.FIRST_DAY, "to": request.last}
        with self.reading():
            changes: list[tuple[str | None, str, str | None]] = [
                (our_ticker(row["old_symbol"]), row["effective"], new)
                for row in self.get("/api/symbol-change-history", query, request.now)
                if row["exchange"] == "US" and (new := our_ticker(row["new_symbol"]))
            ]
            renamed = {old for old, *_ in changes}
            changes += [each for each in self._delistings(request) if each[0] not in renamed]
            return BulkPage(rows.listing_changes(changes))

    def exchange_rates(self, paid: str, quoted: str, first: date, now: datetime) -> pl.DataFrame:
        if reach := self.reach(Timeframe.D1, self.settings):
            first = max(first, (now - reach).date())
        listed = self._rows(f"/api/eod/{paid}{quoted}.FOREX", {"from": first}, first, now)
        return rows.dated(listed, {"date": "date"}, {"close": "close"})

    def _delistings(self, request: BulkRequest) -> Iterator[tuple[str | None, str, None]]:
        """Yield `ticker, date, None`. The list has no dates, so each one's last bar is looked up."""
        if not request.symbols:
            return
        listed = self.get("/api/exchange-symbol-list/US", {"delisted": 1}, request.now)
        first = request.first or calendars.FIRST_DAY
        for symbol in sorted({f"{row['Code']}.US" for row in listed}.intersection(request.symbols)):
            if bars := self._rows(f"/api/eod/{quote(symbol, safe='')}", {"from": first}, first, request.now):
                last = date.fromisoformat(max(row["date"] for row in bars))
                yield our_ticker(symbol.removesuffix(".US")), str(last + DAY), None

    def _whole_exchange(self, request: BulkRequest, day: date, query: Query) -> Rows:
        path = f"/api/eod-bulk-last-day/{_EXCHANGES[request.market.code]}"
        return self._rows(path, {"date": day, **query}, day, request.now)

    def _rows(self, path: str, query: Query, first: date, now: datetime, symbol: str | None = None) -> Rows:
        """Request a list. The free plan answers for older days with a warning, alone or on some other row."""
        reply: Any = self.get(path, query, now, symbol)
        listed: Rows = [reply] if isinstance(reply, dict) and "warning" in reply else reply
        if not isinstance(listed, list):
            raise TypeError("the reply is not a list")
        if any("warning" in row for row in listed) and first < (now - _FREE_HISTORY).date() - DAY:
            raise self.too_old()
        return [row for row in listed if "date" in row or "warning" not in row]

    def _as_dividends(self, listed: Rows, market: Market, now: datetime) -> pl.DataFrame:
        texts = {"symbol": "code", "date": "date", "currency": "currency", "label": "period"}
        paid = rows.dated(listed, texts, {"value": "unadjustedValue"})  # `value` is scaled by later splits
        return rows.dividends_of(self.in_currency(paid, market.currency or "", now), "label")


def _as_splits(listed: Rows, market: Market) -> pl.DataFrame:
    splits = rows.dated(listed, {"symbol": "code", "date": "date", "ratio": "split"}, {})
    terms = pl.col("ratio").str.split("/").cast(pl.List(pl.Float64), strict=False)
    new, old = (terms.list.get(at, null_on_oob=True) for at in (0, 1))
    return rows.splits_of(splits.with_columns(value=new / old), market)


def _of_day(listed: pl.DataFrame, request: BulkRequest, day: date) -> pl.DataFrame:
    """Give each code its exchange. A day that has no rows may be answered with those of an earlier one."""
    return listed.filter(date=day).with_columns(pl.col("symbol") + f".{_EXCHANGES[request.market.code]}")
