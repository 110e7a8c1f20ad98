"""Coarser bars from finer ones. A pure function over frames."""

from datetime import timedelta

import polars as pl

from mdlake.gaps import detection
from mdlake.ingest.batch import stamp
from mdlake.model import calendars
from mdlake.model.markets import Market
from mdlake.model.schemas import ID, OHLCV
from mdlake.model.timeframes import Timeframe
from mdlake.prices.aggregation import EVERY_DAY, aggregate_bars, period_end
from mdlake.prices.segments import in_order

_TS, _BUCKET = pl.col("ts"), pl.col("bucket")


def resample(bars: pl.DataFrame, finer: Timeframe, timeframe: Timeframe, market: Market) -> pl.DataFrame:
    """The `timeframe` bars for which one market's regular-hours `bars` have every part.

    `bars` has `instrument_id`, the time columns and OHLCV, each instrument's in time order. Intraday bars
    are counted from the opening and again from the end of lunch. With the forward factors among the
    columns, a week is given in the prices and shares of its last day.
    """
    bars = in_order(bars, [ID])
    runs = detection.stretches(bars, finer, market)
    edge, margin = runs.group_by(ID), timeframe.length + timedelta(days=3)
    start, end = pl.col("start").min(), pl.col("end").max()
    around = [
        detection.between(runs),
        edge.agg(start=start - margin, end=start),
        edge.agg(start=end, end=end + margin),
    ]
    absent = detection.missing(pl.concat(around), finer, market, None).select(
        ID, pl.col("at").alias(finer.key)
    )
    absent = stamp(absent, finer, runs.select(pl.col(ID).unique(), market=pl.lit(market.code)))

    parts = _bucketed(bars, finer, timeframe, market)
    spoiled = [_bucketed(absent, finer, timeframe, market).select(ID, "bucket")]
    if timeframe.intraday:
        # A bar on another grid may lie across two of ours, and cannot be divided.
        across = parts.filter("across").select(ID, "bucket")
        spoiled += [across, across.with_columns(_BUCKET + timeframe.length)]
    opens = pl.any_horizontal(each.ne_missing(each.shift()) for each in (pl.col(ID), _BUCKET))
    parts = parts.with_columns(opens.cum_sum().alias("place")).set_sorted("place")
    built = parts.group_by("place", maintain_order=True).agg(
        pl.first(ID, "bucket"),
        *([pl.col("date").first()] if timeframe.intraday else []),
        *aggregate_bars(OHLCV if timeframe is not Timeframe.W1 else bars.columns),
    )
    whole = built.join(pl.concat(spoiled), [ID, "bucket"], "anti", maintain_order="left").rename(
        {"bucket": timeframe.key}
    )
    return in_order(whole.select(ID, *timeframe.time_columns, *OHLCV), [ID, timeframe.key])


def _bucketed(rows: pl.DataFrame, finer: Timeframe, timeframe: Timeframe, market: Market) -> pl.DataFrame:
    day = pl.col("date")
    if not timeframe.intraday:
        period = "week" if timeframe is Timeframe.W1 else "day"
        return rows.with_columns(bucket=period_end(period, day, pl.lit(market.code in EVERY_DAY)))
    hours = calendars.days(market).select("date", "break_start", "break_end", opens="open", bell="close")
    ends = _TS + finer.length
    afternoon = ends > pl.col("break_end")
    opens = pl.when(afternoon).then("break_end").otherwise("opens")
    bell = pl.when(afternoon).then("bell").otherwise(pl.min_horizontal("break_start", "bell"))
    start = _TS if market.round_the_clock else pl.max_horizontal(_TS, opens)
    steps = (start - opens).dt.total_seconds() // int(timeframe.length.total_seconds())
    return (
        rows.join(hours, "date", maintain_order="left")
        .filter(bell > _TS)
        .with_columns(bucket=opens + steps * pl.lit(timeframe.length))
        .with_columns(across=pl.min_horizontal(ends, bell) > _BUCKET + timeframe.length)
    )
