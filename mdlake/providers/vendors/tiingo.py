"""Tiingo: daily bars of US stocks and funds, with their splits and dividends in the same rows."""

from datetime import datetime, timedelta
from types import MappingProxyType
from urllib.parse import quote

import polars as pl

from mdlake.model.calendars import day_start, local_date
from mdlake.model.symbols import Listing
from mdlake.model.timeframes import Timeframe
from mdlake.providers.contract import Cause, HistoryCost, Page, ProviderError, QuotaSpent
from mdlake.providers.http import Reply
from mdlake.providers.vendors import rows
from mdlake.providers.vendors.base import US, Vendor, us_symbol
from mdlake.providers.vendors.rows import DAY, LONG_KEYS, Span

_ENDINGS = {"PR": "-P-{}", "WS": "-WS-{}", "U": "-U", "RT": "-R"}
_SPENT = b"you have run over your"


class Tiingo(Vendor):
    name = "tiingo"
    origin = "https://api.tiingo.com"
    sign_up = "https://www.tiingo.com"
    key_variables = (("TIINGO_API_KEY",),)
    # Its intraday bars come from one small exchange, and have no volume.
    depth = MappingProxyType({Timeframe.D1: None})
    # The free plan's 50 requests an hour are sent at once, so that a small lake does not wait for them.
    requests_per_second = 2
    paid_rate = 2.5
    history_cost = HistoryCost.FREE
    newest_ticker_only = True

    @classmethod
    def spell(cls, listing: Listing) -> str | None:
        return us_symbol(listing, _ENDINGS, "-")

    def sign(self, *keys: str) -> tuple[dict[str, str], dict[str, str]]:
        return {"Authorization": f"Token {keys[0]}"}, {}

    def explain(self, reply: Reply, now: datetime) -> ProviderError | None:
        """Recognise a spent quota by its words, since it can come with any status, as JSON or as text."""
        if _SPENT not in (said := reply.body[:500].lower()):
            return None
        if b"symbol" in said:  # the symbols that were already fetched this month still work
            message = (
                "This month's quota of different tiingo symbols is spent. The free plan has 500. Wait for "
                "the next month, or fetch this one from another provider."
            )
            return ProviderError(Cause.UNSUPPORTED, message)
        if b"hour" in said:
            return QuotaSpent("This hour's quota of tiingo requests is spent.", timedelta(hours=1))
        midnight = day_start(US, local_date(US, now) + DAY)
        spent = "month's quota of tiingo data" if b"month" in said else "day's quota of tiingo requests"
        return QuotaSpent(f"This {spent} is spent.", midnight - now)

    def read(self, span: Span) -> Page:
        symbol = span.request.provider_symbol
        # Without both dates, only the latest bar would come.
        query = {"startDate": span.actions_first, "endDate": span.last, "format": "json"}
        reply = self.get(f"/tiingo/daily/{quote(symbol, safe='')}/prices", query, span.request.now, symbol)
        numbers = LONG_KEYS | {"cash": "divCash", "ratio": "splitFactor"}
        bars = rows.dated(reply, {"date": "date"}, numbers).with_columns(symbol=pl.lit(symbol))
        if bars.is_empty():
            return self.nothing(span)
        actions = [
            rows.splits_of(bars.drop_nulls("ratio").rename({"ratio": "value"}), span.market),
            rows.dividends_of(bars.drop_nulls("cash").rename({"cash": "value"})),
        ]
        # A day that has no row yet may still bring an action.
        return span.page(bars, actions, to=bars["date"].sort()[-1])
