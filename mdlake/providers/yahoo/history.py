"""Fetch the charts that a request needs, and build its page.

Every request starts with a daily chart that runs up to today, because only that chart lists all the splits
that Yahoo has adjusted its prices for.
"""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from functools import cache, partial

import numpy as np
import polars as pl

from mdlake.model.calendars import day_start, local_date
from mdlake.model.enums import AssetClass, InstrumentType
from mdlake.model.schemas import CLOSE_SOURCE, OHLCV, PRICES, bar_schema
from mdlake.model.timeframes import Timeframe
from mdlake.prices.resample import aggregate
from mdlake.providers.arrays import Floats, bar_frame, days_between, instants
from mdlake.providers.contract import Cause, Page, ProviderError, Request
from mdlake.providers.yahoo.actions import read_actions
from mdlake.providers.yahoo.chart import Chart, Meta, read_chart
from mdlake.providers.yahoo.client import Client
from mdlake.providers.yahoo.fx import FX_LEAD, correct_closes, last_prices
from mdlake.providers.yahoo.prices import as_traded, intraday_scale, later_splits
from mdlake.providers.yahoo.provider import Yahoo

_DAY = timedelta(days=1)
_LONGEST = timedelta(days=36_400)  # just under a century, as yfinance asks for all history
_LEAD = timedelta(days=5)  # reaches the close before the first day
_MINUTE_WINDOW = timedelta(days=7)
_ASSET_CLASSES = {
    **dict.fromkeys(["EQUITY", "ETF", "MUTUALFUND"], AssetClass.EQUITY),
    "INDEX": AssetClass.MACRO,
    "CURRENCY": AssetClass.FX,
    "CRYPTOCURRENCY": AssetClass.CRYPTO,
    "FUTURE": AssetClass.FUTURE,
}
# Yahoo calls preferred shares and warrants EQUITY too, so that says nothing about the type.
_TYPES = {"ETF": InstrumentType.ETF, "MUTUALFUND": InstrumentType.FUND}
_LONGEST_DELAY = timedelta(minutes=35)  # some exchanges reach Yahoo up to half an hour late


class History:
    def __init__(self, client: Client) -> None:
        self.client = client
        self._for_next_page: dict[Request, tuple[Chart, Page]] = {}  # the result of `_daily`

    def page(self, request: Request) -> Page:
        start = request.start or request.now - (Yahoo.depth[request.timeframe] or _LONGEST)
        if not (found := self._for_next_page.pop(request, None) or self._daily(request, start)):
            return Page(pl.DataFrame(schema=bar_schema(request.timeframe)))
        daily, page = found
        if request.timeframe.intraday:
            bars, next_start = self._intraday_bars(request, start, daily)
            if next_start:
                self._for_next_page[replace(request, start=next_start, actions_from=None)] = found
            return replace(page, bars=bars, next_start=next_start)
        rows = days_between(daily.days, request.listing.market, start, request.end)
        if _is_daily_fx(request):
            bars = self._fx_bars(request, daily, pl.Series(rows))
            sources = bars.select("date", CLOSE_SOURCE).drop_nulls()
            return replace(page, bars=bars.drop(CLOSE_SOURCE), close_sources=sources)
        values = as_traded(daily.values[:, rows], later_splits(daily.days[rows], daily.splits))
        return replace(page, bars=bar_frame(pl.Series("date", daily.days[rows]), values))

    def _daily(self, request: Request, start: datetime) -> tuple[Chart, Page] | None:
        """Fetch the daily chart up to today. Return it with a page that has everything but the bars."""
        listing = request.listing
        today = local_date(listing.market, request.now)
        first = min(local_date(listing.market, start), request.actions_from or today, today)
        first = max(first, today - _LONGEST)
        lead = FX_LEAD if _is_daily_fx(request) else _LEAD
        # The window ends tomorrow, because today's split has the timestamp of the session's open.
        window = (day_start(listing.market, first - lead), request.now + _DAY)
        chart = self._chart(request.provider_symbol, Timeframe.D1, window, listing.market.zone)
        if chart is None:
            return None
        # A split that is only announced has not been applied.
        applied = max([today, *chart.days[-1:].tolist()])
        chart = replace(chart, splits={day: ratio for day, ratio in chart.splits.items() if day <= applied})
        other_chart = cache(partial(self._other_chart, window))
        rate, index = partial(_rate, other_chart), partial(other_chart, "^GSPC", listing.market.zone)
        return chart, Page(
            pl.DataFrame(),
            *read_actions(chart, listing.market, (first, today), rate, index),
            # Yahoo says that yields and index points are in dollars.
            currency=None if listing.asset_class is AssetClass.MACRO else chart.meta.currency,
            name=chart.meta.long_name or chart.meta.short_name,
            zone=chart.meta.exchange_timezone_name,
            asset_class=_ASSET_CLASSES.get(chart.meta.instrument_type or ""),
            type=_TYPES.get(chart.meta.instrument_type or ""),
        )

    def _fx_bars(self, request: Request, chart: Chart, wanted: pl.Series) -> pl.DataFrame:
        """Return the wanted bars with corrected closes, from hourly bars as far back as Yahoo keeps them."""
        market, symbol = request.listing.market, request.provider_symbol
        reported = bar_frame(pl.Series("date", chart.days), _unscaled(chart))
        bars = correct_closes(reported).filter(wanted)
        oldest = local_date(market, request.now - (Yahoo.depth[Timeframe.H1] or _LONGEST)) + _DAY
        days = bars.drop_nulls(CLOSE_SOURCE).filter(pl.col("date") >= oldest)["date"].sort()
        if days.is_empty():
            return bars
        window = (day_start(market, days[0]), day_start(market, days[-1] + _DAY))
        try:
            hours = self._chart(symbol, Timeframe.H1, window, market.zone)
        except ProviderError as error:
            if error.cause not in (Cause.UNKNOWN_SYMBOL, Cause.TOO_OLD, Cause.BAD_REPLY):
                raise
            hours = None
        if hours is None:
            return bars
        hourly = bar_frame(instants(hours.seconds), _unscaled(hours))
        return correct_closes(reported, last_prices(hourly, market.zone)).filter(wanted)

    def _intraday_bars(
        self, request: Request, start: datetime, daily: Chart
    ) -> tuple[pl.DataFrame, datetime | None]:
        """Fetch one page of intraday bars. Return them with the start of the next page, if any."""
        market, timeframe, symbol = request.listing.market, request.timeframe, request.provider_symbol
        end = min(request.end, request.now + timedelta.resolution)
        # Ask for whole days, so that they can be compared with daily bars.
        first, stop = local_date(market, start), local_date(market, end - timedelta.resolution) + _DAY
        if timeframe is Timeframe.M1:
            stop = min(stop, first + _MINUTE_WINDOW)
        oldest = request.now - (Yahoo.depth[timeframe] or _LONGEST) - _DAY / 2  # time for a long refresh
        window = (max(day_start(market, first), min(oldest, start)), day_start(market, stop))
        # Yahoo has answered 30m with hourly rows.
        asked = Timeframe.M15 if timeframe is Timeframe.M30 else timeframe
        bars = pl.DataFrame(schema=bar_schema(timeframe))
        if start < end and (chart := self._chart(symbol, asked, window, market.zone)):
            values = as_traded(chart.values, intraday_scale(symbol, chart, daily))
            bars = bar_frame(instants(chart.seconds), values)
            if asked is not timeframe:
                bars = _half_hours(bars, chart.meta.current_trading_period.regular.start)
            bars = bars.filter(~_still_arriving(chart.meta, timeframe, request.now))
        next_start = window[1].astimezone(UTC) if window[1] < end else None
        edges = (start.astimezone(UTC), (next_start or request.end).astimezone(UTC))
        return bars.filter(pl.col("ts").is_between(*edges, "left")), next_start

    def _other_chart(self, window: tuple[datetime, datetime], symbol: str, zone: str) -> Chart | None:
        try:
            return self._chart(symbol, Timeframe.D1, window, zone)
        except ProviderError as error:
            if error.cause is Cause.UNKNOWN_SYMBOL:
                return None
            raise

    def _chart(
        self, symbol: str, timeframe: Timeframe, window: tuple[datetime, datetime], zone: str
    ) -> Chart | None:
        query: dict[str, str | int] = {
            "period1": int(window[0].timestamp()),
            "period2": int(window[1].timestamp()),
            "interval": timeframe.value,
            "includePrePost": "false",
            "events": "div,splits,capitalGains",
        }
        return read_chart(symbol, *self.client.chart(symbol, query), timeframe, zone)


def _is_daily_fx(request: Request) -> bool:
    return request.provider_symbol.endswith("=X") and not request.timeframe.intraday


def _unscaled(chart: Chart) -> Floats:
    """Return the values of a chart that can have no splits, rounded like any other's."""
    return as_traded(chart.values, np.ones(len(chart.days)))


def _rate(charts: Callable[[str, str], Chart | None], paid: str, quoted: str, day: date) -> float | None:
    """Find the last close of a currency pair before `day`."""
    if (chart := charts(f"{paid}{quoted}=X".removeprefix("USD"), "Europe/London")) is None:
        return None
    recent = (chart.days < np.datetime64(day)) & (chart.days >= np.datetime64(day - _LEAD))
    closes = chart.values[3, recent & (chart.values[3] > 0)]
    return float(closes[-1]) if closes.size else None


def _still_arriving(meta: Meta, timeframe: Timeframe, now: datetime) -> pl.Expr:
    """Select the bars that have ended, and would pass the gate, but are incomplete in a delayed feed."""
    opening, close = pl.col("ts").dt.epoch("s"), meta.current_trading_period.regular.end
    end = pl.min_horizontal(opening + timeframe.length.total_seconds(), pl.when(opening < close).then(close))
    heard_until = max(meta.regular_market_time or 0, (now - _LONGEST_DELAY).timestamp())
    return end.is_between(heard_until, now.timestamp(), "right")


def _half_hours(quarters: pl.DataFrame, opening: int) -> pl.DataFrame:
    """Pair 15-minute bars into 30-minute bars, counting from the session's open.

    An empty bar is ignored. A null in any other bar makes that column null for the pair.
    """
    shift = timedelta(seconds=opening % 1_800)
    traded = pl.any_horizontal(pl.col(PRICES).is_not_null())
    parts = {name: pl.col(name).filter(traded) for name in OHLCV}
    return quarters.group_by((pl.col("ts") - shift).dt.truncate("30m") + shift, maintain_order=True).agg(
        pl.when(traded.any() & ~part.has_nulls()).then(aggregate(name, part)) for name, part in parts.items()
    )
