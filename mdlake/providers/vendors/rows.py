"""Turn a vendor's JSON rows into bars and actions, and cut them to the days of a request.

Actions have a `symbol` column in the vendor's spelling, so that they serve one symbol or a whole market.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any

import polars as pl

from mdlake.model.calendars import FIRST_DAY, day_start, local_date
from mdlake.model.enums import ActionKind
from mdlake.model.markets import Market
from mdlake.model.schemas import ACTIONS, INSTANT, OHLCV, bar_schema
from mdlake.model.timeframes import Timeframe
from mdlake.providers.contract import BULK_ACTIONS, LISTING_CHANGES, Page, Request
from mdlake.providers.spin_offs import split_or_factor

Rows = list[dict[str, Any]]
# The keys of a bar, by our column names. Vendors write either `open` or `o`.
LONG_KEYS, SHORT_KEYS = {name: name for name in OHLCV}, {name: name[0] for name in OHLCV}
DAY = timedelta(days=1)
# A page of this length has fewer minutes than the 50,000 that Massive reads for one reply.
_INTRADAY_PAGE = timedelta(days=30)
_LONG_WEEKEND = timedelta(days=4)
_DATE, _VALUE = pl.col("date"), pl.col("value")


def table(rows: Rows, texts: Mapping[str, str], numbers: Mapping[str, str]) -> pl.DataFrame:
    """Make a column of each key, under our name for it. An absent or unreadable value becomes null."""
    if not isinstance(rows, list):
        raise TypeError("the rows are not a list")
    columns = [
        pl.Series(name, [row.get(key) for row in rows], kind, strict=False)
        for keys, kind in ((texts, pl.String), (numbers, pl.Float64))
        for name, key in keys.items()
    ]
    return pl.DataFrame(columns)


def dated(rows: Rows, texts: Mapping[str, str], numbers: Mapping[str, str]) -> pl.DataFrame:
    """Make a `table` whose `date` is a label, so that any time of day after it means nothing."""
    return _all_timed(table(rows, texts, numbers), _DATE.str.head(10).str.to_date("%Y-%m-%d"))


def timed(rows: pl.DataFrame, instant: pl.Expr, timeframe: Timeframe, market: Market) -> pl.DataFrame:
    """Add the time column of `timeframe`, given an instant that opens a bar or lies in its trading day."""
    at = instant.cast(INSTANT)
    key = at if timeframe.intraday else at.dt.convert_time_zone(market.zone).dt.date()
    return _all_timed(rows, key.alias(timeframe.key))


def _all_timed(rows: pl.DataFrame, time: pl.Expr) -> pl.DataFrame:
    """Add a time column. Rows without one would silently fall outside every range, so they are an error."""
    times = rows.select(time).to_series()
    if times.has_nulls():
        raise LookupError("a row has no time")
    return rows.with_columns(times)


def splits_of(rows: pl.DataFrame, market: Market) -> pl.DataFrame:
    """Make actions of `symbol, date, value`, where the value is new shares per old."""
    listed = rows.filter(_VALUE.ne_missing(1)).select("symbol", "date", _VALUE.fill_null(math.nan))
    found = [(symbol, day, *split_or_factor(ratio, market)) for symbol, day, ratio in listed.iter_rows()]
    return pl.DataFrame(found, BULK_ACTIONS, orient="row")


def dividends_of(rows: pl.DataFrame, label: str = "value") -> pl.DataFrame:
    """Make one action of each symbol's payments on a day. A row that repeats another's `label` counts once.

    The sum is NaN if any amount is unknown, so that the gate quarantines it.
    """
    return (
        rows.filter(_VALUE.ne_missing(0))
        .unique(list({"symbol", "date", "value", label}), maintain_order=True)
        .group_by("symbol", "date", maintain_order=True)
        .agg(_VALUE.fill_null(math.nan).sum().round(10))
        .select("symbol", "date", pl.lit(ActionKind.DIVIDEND.value).alias("kind"), "value")
    )


def later_splits(actions: pl.DataFrame, day: pl.Expr = _DATE) -> pl.Expr:
    """Return the product of one symbol's split ratios after `day`, by which a vendor has scaled that day."""
    ratio = (
        pl.when(kind=ActionKind.SPLIT.value).then(_VALUE).when(kind=ActionKind.FACTOR.value).then(1 / _VALUE)
    )
    ratios = actions.select("date", ratio=ratio).filter(pl.col("ratio").is_finite(), pl.col("ratio") > 0)
    steps = (pl.when(day < on).then(size).otherwise(1.0) for on, size in ratios.unique().iter_rows())
    return math.prod(steps, start=pl.lit(1.0))


def is_heard(timeframe: Timeframe, heard_until: datetime) -> pl.Expr:
    """Select the intraday bars that a delayed feed has in full. A later one would pass the gate too soon."""
    return pl.col("ts") + timeframe.length <= heard_until.astimezone(UTC)


def listing_changes(changes: Iterable[tuple[str | None, str, str | None]]) -> pl.DataFrame:
    """Make the rows of `LISTING_CHANGES` from `ticker, date, new_ticker`, without unreadable tickers."""
    found = [
        (old, date.fromisoformat(day), new, None, None) for old, day, new in changes if old and old != new
    ]
    return pl.DataFrame(found, LISTING_CHANGES, orient="row")


@dataclass(frozen=True)
class Span:
    """The part of a request that one page answers, in the whole days that vendors are asked for."""

    request: Request
    start: datetime
    end: datetime

    @classmethod
    def of(cls, request: Request) -> "Span":
        start = request.start or day_start(request.listing.market, FIRST_DAY)
        end = min(request.end, start + _INTRADAY_PAGE) if request.timeframe.intraday else request.end
        return cls(request, start.astimezone(UTC), end.astimezone(UTC))

    @property
    def market(self) -> Market:
        return self.request.listing.market

    @property
    def today(self) -> date:
        return local_date(self.market, self.request.now)

    @property
    def first(self) -> date:
        if self.request.timeframe.intraday:
            return local_date(self.market, self.start)
        return local_date(self.market, self.start - timedelta.resolution) + DAY

    @property
    def last(self) -> date:
        return min(local_date(self.market, self.end - timedelta.resolution), self.today)

    @property
    def actions_first(self) -> date:
        return min(self.first, self.request.actions_from or self.first)

    def empty(self) -> Page:
        return self.page(pl.DataFrame(schema=bar_schema(self.request.timeframe)))

    def page(self, bars: pl.DataFrame, actions: Iterable[pl.DataFrame] = (), to: date | None = None) -> Page:
        """Make the page. Any `actions` are complete for the span's days, or only up to the day `to`.

        Actions that are only announced are left out, and so are those of a ticker's other owners.
        """
        timeframe, lists = self.request.timeframe, list(actions)
        if timeframe.intraday:
            inside = pl.col("ts").is_between(self.start, self.end, "left")
        else:
            inside = _DATE.is_between(self.first, self.last)
        bars = bars.filter(inside).select(*bar_schema(timeframe)).sort(timeframe.key, maintain_order=True)
        next_start = self.end if self.end < self.request.end else None
        days = self.actions_first, min(self.last, to or self.last)
        if not lists or days[0] > days[1]:
            return Page(bars, next_start=next_start)
        listed = pl.concat(lists).filter(_DATE.is_between(*days)).select(*ACTIONS).sort("date", "kind")
        # If the vendor's history begins later than was asked, its lack of earlier actions means nothing.
        begins = bars.select(pl.col(timeframe.key).cast(pl.Date).min()).item() or date.max
        first = begins if begins - self.first > _LONG_WEEKEND else days[0]
        return Page(bars, listed, (first, days[1]) if first <= days[1] else None, next_start)
