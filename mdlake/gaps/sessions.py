"""Which days a market traded on: what its calendar says, corrected by the stored daily bars.

The bars decide in two cases.

1. The calendar says that the market was closed, but most of its stocks traded. That day is a session.
2. No calendar covers the day. It is a session if any stock traded, and a holiday if none did.

Indices count only in a market with no stocks, since some are published on holidays.
"""

from collections.abc import Iterable
from datetime import date

import polars as pl

from mdlake.model import calendars
from mdlake.model.enums import AssetClass
from mdlake.model.faults import Flag
from mdlake.model.markets import LONGEST_CLOSURE, MARKETS, Market
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.memo import memoized
from mdlake.store.snapshot import Snapshot

OBSERVED = pl.Schema({"date": pl.Date, "trading": pl.Boolean, "known": pl.Boolean})
_BARS = tables.bars(Timeframe.D1)
_DAY = pl.col("date")
# Some sources fill a holiday with a flat bar that has no volume.
_TRADED = (pl.col("volume") > 0).fill_null(False) | (pl.col("high") > pl.col("low")).fill_null(True)


def market_days(snapshot: Snapshot, market: Market, start: date | None = None) -> pl.DataFrame:
    """Give the rows of `calendars.days`, corrected by the bars from `start` on."""
    return calendars.days(market).update(observed_days(snapshot, market, start), on="date")


def is_session(snapshot: Snapshot, market: Market, day: date) -> bool:
    return not market_days(snapshot, market, day).filter("trading", date=day).is_empty()


def observed_days(snapshot: Snapshot, market: Market, start: date | None = None) -> pl.DataFrame:
    """List the days from `start` on that the bars decide, in order.

    `trading` says whether there was a session, and `known` whether every instrument should have a bar.
    """
    if market.round_the_clock:
        return OBSERVED.to_frame()
    extra, decided = _extra_sessions(snapshot, market.code, start), _without_calendar(snapshot, market, start)
    if extra.is_empty() and decided.is_empty():
        return decided
    return pl.concat([extra.to_frame().with_columns(trading=True, known=True), decided]).sort("date")


def in_session(snapshot: Snapshot, markets: Iterable[str], start: date | None, end: date) -> pl.Expr:
    """Test that a stored bar of these markets and days lies on a session. It loads no calendar."""
    extra = [day for market in markets for day in _extra_sessions(snapshot, market, start, end)]
    return Flag.CLOSED_DAY.is_absent | _DAY.is_in(extra) if extra else Flag.CLOSED_DAY.is_absent


def _extra_sessions(
    snapshot: Snapshot, market: str, start: date | None = None, end: date | None = None
) -> pl.Series:
    """List the closed days on which most of a market traded."""
    if MARKETS[market].round_the_clock:
        return pl.Series("date", dtype=pl.Date)
    # Nearly always there is no such bar, and reading the flags alone shows it.
    closed = _closed_days(snapshot, start, end) if start or end else _all_closed_days(snapshot)
    if closed.is_empty():
        return closed
    stocks = _stocks(snapshot, market)
    bars = snapshot.scan(_BARS, stocks[ID], closed[0], closed[-1]).filter(_DAY.is_in(closed.implode()))
    return _shares(bars.filter(~Flag.CLOSED_DAY.is_absent), stocks).filter(pl.col("share") > 0.5)["date"]


def _closed_days(snapshot: Snapshot, start: date | None = None, end: date | None = None) -> pl.Series:
    """List in order the days on which any instrument has a bar although its calendar says closed."""
    flagged = snapshot.scan(_BARS, None, start, end).select("date", "flags").drop_nulls("flags")
    return flagged.filter(~Flag.CLOSED_DAY.is_absent).select(_DAY.unique().sort()).collect().to_series()


_all_closed_days = memoized(_BARS)(_closed_days)


def _without_calendar(snapshot: Snapshot, market: Market, start: date | None) -> pl.DataFrame:
    """Decide the weekdays that no calendar covers."""
    stocks = _stocks(snapshot, market.code)
    first = max(start or date.min, stocks.select(pl.min("first")).item() or date.max)
    last = stocks.select(pl.max("last")).item() or date.min
    unknown = calendars.days(market).filter("trading", ~pl.col("known"), _DAY.is_between(first, last))
    if unknown.is_empty():
        return OBSERVED.to_frame()
    reach = unknown["date"][0] - LONGEST_CLOSURE, unknown["date"][-1] + LONGEST_CLOSURE
    traded = _shares(snapshot.scan(_BARS, stocks[ID], *reach), stocks)
    around = (
        unknown.select("date")
        .join_asof(traded.select("date", "share", before="date"), on="date")
        .join_asof(traded.select("date", after="date"), on="date", strategy="forward")
    )
    # A longer time without bars is a gap in the data, and must not be taken for a holiday.
    decided = around.filter(pl.col("after") - pl.col("before") <= LONGEST_CLOSURE)
    trading = pl.col("before") == _DAY
    return decided.select("date", trading=trading, known=~trading | (pl.col("share") >= 0.5))


def _stocks(snapshot: Snapshot, market: str) -> pl.DataFrame:
    """Give `instrument_id, first, last` of the daily series that decide a market's sessions."""
    return _all_stocks(snapshot).filter(market=market)[[ID, "first", "last"]]


@memoized(tables.INSTRUMENTS, tables.SERIES)
def _all_stocks(snapshot: Snapshot) -> pl.DataFrame:
    listed = snapshot.read(tables.INSTRUMENTS, columns=[ID, "market", "asset_class"])
    series = snapshot.read(tables.SERIES, columns=[ID, "timeframe", "bars", "first", "last"])
    daily = series.filter(pl.col("bars") > 0, timeframe=Timeframe.D1.value).join(listed, ID)
    is_stock = pl.col("asset_class") != AssetClass.MACRO.value
    return daily.filter(is_stock | ~is_stock.any().over("market"))


def _shares(bars: pl.LazyFrame, stocks: pl.DataFrame) -> pl.DataFrame:
    """Give `date, share` in order: the part of the stocks then listed that traded, for each day of `bars`."""
    counts = bars.filter(_TRADED).group_by("date").len().sort("date").collect()
    begun = stocks["first"].sort().search_sorted(counts["date"], "right")
    # A stock still counts just after its last bar, so that one stray bar at the end is no majority.
    ended = (stocks["last"] + LONGEST_CLOSURE).sort().search_sorted(counts["date"], "left")
    return counts.select("date", share=pl.col("len") / (begun - ended))
