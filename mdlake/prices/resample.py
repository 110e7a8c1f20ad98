"""Combine several bars into one longer bar.

Derived timeframes, `weekly()` and `monthly()`, candles from trades and zoomed charts all use these rules.
"""

from collections.abc import Collection
from datetime import timedelta

import polars as pl

from mdlake.model import calendars
from mdlake.model.calendars import with_time_columns
from mdlake.model.markets import MARKETS, Market
from mdlake.model.schemas import ID, OHLCV
from mdlake.model.timeframes import Timeframe
from mdlake.prices import missing_bars
from mdlake.prices.ordering import in_order

FACTORS = ["forward", "forward_split"]
EVERY_DAY = [code for code, market in MARKETS.items() if market.calendar == "24/7"]
# A month can end on a Sunday session in these. Tel Aviv had such sessions until 2026.
ON_SUNDAYS = [code for code, market in MARKETS.items() if 7 not in market.weekend or code == "XTAE"]
_TS, _BUCKET = pl.col("ts"), pl.col("bucket")
_TOTALS = {"high": pl.Expr.max, "low": pl.Expr.min, "volume": pl.Expr.sum}


def resample(
    bars: pl.DataFrame, finer: Timeframe, timeframe: Timeframe, market: Market, instruments: pl.DataFrame
) -> pl.DataFrame:
    """Build the `timeframe` bars for which one market's regular-hours `bars` have every part.

    `bars` has `instrument_id`, the time columns and OHLCV, each instrument's in time order. Intraday bars
    are counted from the opening and again from the end of lunch. With the forward factors among the
    columns, a week is given in the prices and shares of its last day. `instruments` has their symbols.
    """
    bars = in_order(bars, [ID])
    absent = absent_bars(bars, finer, market, timeframe.length + timedelta(days=3), instruments)
    parts = _bucketed(bars, finer, timeframe, market)
    incomplete = [_bucketed(absent, finer, timeframe, market).select(ID, "bucket")]
    if timeframe.intraday:
        # A bar on another grid may lie across two of ours, and cannot be divided.
        across = parts.filter("across").select(ID, "bucket")
        incomplete += [across, across.with_columns(_BUCKET + timeframe.length)]
    opens = pl.any_horizontal(each.ne_missing(each.shift()) for each in (pl.col(ID), _BUCKET))
    parts = parts.with_columns(opens.cum_sum().alias("place")).set_sorted("place")
    built = parts.group_by("place", maintain_order=True).agg(
        pl.first(ID, "bucket"),
        *([pl.col("date").first()] if timeframe.intraday else []),
        *aggregate_bars(OHLCV if timeframe is not Timeframe.W1 else bars.columns),
    )
    whole = built.join(pl.concat(incomplete), [ID, "bucket"], "anti", maintain_order="left").rename(
        {"bucket": timeframe.key}
    )
    return in_order(whole.select(ID, *timeframe.time_columns, *OHLCV), [ID, timeframe.key])


def absent_bars(
    bars: pl.DataFrame, timeframe: Timeframe, market: Market, margin: timedelta, instruments: pl.DataFrame
) -> pl.DataFrame:
    """List the ids and times that the calendar expects among `bars`, or within `margin` of their ends.

    The symbols of the `instruments` tell the yields, which need no daily bar on a bond holiday.
    """
    runs = missing_bars.stretches(bars, timeframe, market)
    edge, start, end = runs.group_by(ID), pl.col("start").min(), pl.col("end").max()
    around = [
        missing_bars.between(runs),
        edge.agg(start=start - margin, end=start),
        edge.agg(start=end, end=end + margin),
    ]
    absent = missing_bars.missing(pl.concat(around), timeframe, market, None)
    if timeframe is Timeframe.D1:
        absent = missing_bars.drop_unquoted(absent.with_columns(timeframe=pl.lit("1d")), instruments, "at")
    markets = runs.select(pl.col(ID).unique(), market=pl.lit(market.code))
    return with_time_columns(absent.select(ID, pl.col("at").alias(timeframe.key)), timeframe, markets)


def begins_midweek(series: pl.DataFrame) -> pl.Series:
    """Tell for each `market, first` whether the week of that first day lacks an earlier session."""
    before, weekends = pl.lit(None, pl.Date), pl.col("market").is_in(EVERY_DAY)
    for code in series["market"].unique():
        sessions = missing_bars.session_before(series["first"], MARKETS[code])
        before = pl.when(market=code).then(sessions).otherwise(before)
    same = period_end("week", before, weekends) == period_end("week", pl.col("first"), weekends)
    return series.select(same.fill_null(False)).to_series()


def aggregate(name: str, parts: pl.Expr) -> pl.Expr:
    """Combine one of the OHLCV columns over a group of bars in time order.

    The result is null if any value that it depends on is null, so a high is never taken from only some days.
    """
    if name in _TOTALS:
        return pl.when(parts.null_count() == 0).then(_TOTALS[name](parts)).alias(name)
    return (parts.first() if name == "open" else parts.last()).alias(name)


def aggregate_bars(columns: Collection[str] = OHLCV) -> list[pl.Expr]:
    """Combine the OHLCV columns that are among `columns`, for `group_by(...).agg`.

    If the forward factors are among them too, earlier bars are first adjusted for the splits and dividends
    inside the group. The result is then in the prices and shares of its last bar, and has that bar's factors.
    """
    parts = {name: pl.col(name) for name in OHLCV if name in columns}
    if not set(FACTORS) <= set(columns):
        return [aggregate(name, each) for name, each in parts.items()]
    price, shares = (pl.col(name) / pl.col(name).last() for name in FACTORS)
    scales = {"open": price, "high": price, "low": price, "volume": 1 / shares}
    adjusted = {name: each * scales[name] if name in scales else each for name, each in parts.items()}
    return [*(aggregate(name, each) for name, each in adjusted.items()), pl.col(FACTORS).last()]


def period_end(period: str, day: pl.Expr, weekends: pl.Expr) -> pl.Expr:
    """Give the date of the day, week or month that holds `day`: the last day on which it could trade.

    `weekends` is true for a market that trades every day. In any other market, a weekend bar belongs to the
    period after it, so that no earlier date can see it.
    """
    last_weekday = pl.when(weekends).then(7).otherwise(5)

    def month_end(inside: pl.Expr) -> pl.Expr:
        end = inside.dt.month_end()
        return end - pl.duration(days=(end.dt.weekday() - last_weekday).clip(0))

    if period == "week":
        number = day.to_physical()  # day 0 was a Thursday, which is weekday 4
        return (number + (last_weekday - 4 - number) % 7).cast(pl.Date)
    if period == "month":
        later = month_end(day + pl.duration(days=7))
        return pl.when(month_end(day) >= day).then(month_end(day)).otherwise(later)
    return day


def _bucketed(rows: pl.DataFrame, finer: Timeframe, timeframe: Timeframe, market: Market) -> pl.DataFrame:
    day = pl.col("date")
    if not timeframe.intraday:
        period = "week" if timeframe is Timeframe.W1 else "day"
        return rows.with_columns(bucket=period_end(period, day, pl.lit(market.code in EVERY_DAY)))
    hours = calendars.days(market).select("date", "break_start", "break_end", opens="open", closes="close")
    ends = _TS + finer.length
    afternoon = ends > pl.col("break_end")
    opens = pl.when(afternoon).then("break_end").otherwise("opens")
    closes = pl.when(afternoon).then("closes").otherwise(pl.min_horizontal("break_start", "closes"))
    start = _TS if market.round_the_clock else pl.max_horizontal(_TS, opens)
    steps = (start - opens).dt.total_seconds() // int(timeframe.length.total_seconds())
    return (
        rows.join(hours, "date", maintain_order="left")
        .filter(closes > _TS)
        .with_columns(bucket=opens + steps * pl.lit(timeframe.length))
        .with_columns(across=pl.min_horizontal(ends, closes) > _BUCKET + timeframe.length)
    )
