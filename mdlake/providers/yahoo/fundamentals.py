"""Parse a quoteSummary reply into a company's fundamentals."""

from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from mdlake.model.calendars import local_date
from mdlake.model.fundamentals import SUB_UNITS, Facts
from mdlake.model.markets import Market
from mdlake.providers.contract import Cause, ProviderError

MODULES = "assetProfile,summaryDetail,defaultKeyStatistics,financialData,quoteType,calendarEvents"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LARGEST_CHANGE = 3  # from trailing to estimated earnings
_US_EXCHANGES = {
    **dict.fromkeys(["NMS", "NGM", "NCM"], "NASDAQ"),
    "NYQ": "NYSE",
    "ASE": "AMEX",
    "PCX": "ARCA",
    "BTS": "CBOE",
}


class _Body(msgspec.Struct):
    result: list[dict[str, dict[str, Any]]] | None = None


class _Reply(msgspec.Struct, rename="camel"):
    quote_summary: _Body


def read_summary(status: int, body: bytes, market: Market, now: datetime) -> Facts | None:
    try:
        results = msgspec.json.decode(body, type=_Reply).quote_summary.result
    except msgspec.DecodeError:
        raise ProviderError(Cause.BAD_REPLY, f"Yahoo's reply (HTTP {status}) has no fundamentals.") from None
    if not results:
        return None
    # Where two modules have a field, the first one in MODULES takes precedence.
    fields = {
        name: value
        for module in reversed(MODULES.split(","))
        for name, wrapped in results[0].get(module, {}).items()
        if (value := _bare(wrapped)) is not None
    }
    earnings = results[0].get("calendarEvents", {}).get("earnings", {}).get("earningsDate", [])
    expected = [local_date(market, _instant(_bare(seconds))) for seconds in earnings]
    currency, units = SUB_UNITS.get(fields.get("currency", ""), (_text(fields, "currency"), 1))
    ratios: dict[str, Any] = {
        "pe": _ratio(fields, "trailingPE", "trailingEps", units),
        "forward_pe": _ratio(fields, "forwardPE", "forwardEps", units),
        "price_to_book": _ratio(fields, "priceToBook", "bookValue", units),
        "price_to_sales": _number(fields, "priceToSalesTrailing12Months"),
        "ev_to_ebitda": _number(fields, "enterpriseToEbitda"),
    }
    reported_in = _text(fields, "financialCurrency")
    if reported_in and reported_in not in (currency, fields.get("currency")):
        ratios = _without_mixed_currencies(ratios)
    ex_date = _number(fields, "exDividendDate")
    return Facts(
        name=_text(fields, "longName") or _text(fields, "shortName"),
        sector=_text(fields, "sector"),
        industry=_text(fields, "industry"),
        exchange=_US_EXCHANGES.get(fields.get("exchange", "")),
        currency=currency,
        market_value=_number(fields, "marketCap"),
        shares=_number(fields, "sharesOutstanding"),
        # An estimate comes as a range, whose first day is the cautious one.
        next_earnings=min((day for day in expected if day >= local_date(market, now)), default=None),
        # Yahoo gives an ex-date as midnight in UTC, wherever the market is.
        next_ex_dividend=None if ex_date is None else _instant(ex_date).date(),
        **ratios,
    )


def _without_mixed_currencies(ratios: dict[str, float | None]) -> dict[str, float | None]:
    """Keep the ratios that hold for a company that reports in another currency than its quote's.

    Yahoo converts trailing earnings per share, but not book value, revenue or EBITDA. It does not say
    which currency an estimate is in, so one that is far from the trailing figure is not trusted.
    """
    pe, forward = ratios["pe"], ratios["forward_pe"]
    comparable = pe and forward and 1 / _LARGEST_CHANGE < forward / pe < _LARGEST_CHANGE
    return dict.fromkeys(ratios) | {"pe": pe, "forward_pe": forward if comparable else None}


def _bare(value: Any) -> Any:
    """Unwrap a value. Yahoo may send a number as {"raw": 1.5, "fmt": "1.50"}, and a missing one as {}."""
    return value.get("raw") if isinstance(value, dict) else value


def _text(fields: dict[str, Any], name: str) -> str | None:
    return str(fields[name]) if name in fields else None


def _number(fields: dict[str, Any], name: str) -> float | None:
    return float(fields[name]) if isinstance(fields.get(name), int | float) else None


def _ratio(fields: dict[str, Any], name: str, per_share: str, units: int) -> float | None:
    """Read a ratio, or recompute it where Yahoo may have divided a price in pence by a figure in pounds."""
    if units == 1:
        return _number(fields, name)
    price = _number(fields, "currentPrice") or _number(fields, "previousClose")
    figure = _number(fields, per_share)
    return price / units / figure if price and figure else None


def _instant(seconds: float) -> datetime:
    return _EPOCH + timedelta(seconds=seconds)
