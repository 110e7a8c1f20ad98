"""From the times that a source gives to each bar's trading date and opening instant."""

import polars as pl

from mdlake.model import calendars
from mdlake.model.markets import MARKETS, Market
from mdlake.model.schemas import ID, INSTANT
from mdlake.model.timeframes import Timeframe


def stamp(rows: pl.DataFrame, timeframe: Timeframe, instruments: pl.DataFrame) -> pl.DataFrame:
    """`rows` with the timeframe's time columns, worked out in each instrument's market."""
    if timeframe is Timeframe.D1 and rows.schema["date"] == pl.Date:
        return rows
    present = instruments.filter(pl.col(ID).is_in(rows[ID].unique().implode()))
    markets = present.partition_by("market", as_dict=True) or {("US",): present}
    return pl.concat(
        _stamp(
            rows if len(markets) == 1 else rows.filter(pl.col(ID).is_in(members[ID].implode())),
            timeframe,
            MARKETS[code],
        )
        for (code,), members in markets.items()
    )


def _stamp(rows: pl.DataFrame, timeframe: Timeframe, market: Market) -> pl.DataFrame:
    given, kind = pl.col(timeframe.key), rows.schema[timeframe.key]
    zoned = isinstance(kind, pl.Datetime) and kind.time_zone is not None
    day = (given.dt.convert_time_zone(market.zone) if zoned else given).dt.date()
    if not timeframe.intraday:
        if zoned:
            # Midnight is how a plain date gets written with a zone; moving it would change the day.
            day = pl.when(given == given.dt.truncate("1d")).then(given.dt.date()).otherwise(day)
        weekly = timeframe is Timeframe.W1
        return rows.with_columns(date=calendars.week_ending(market, day) if weekly else day)
    if market.round_the_clock and market.calendar != "24/7":
        # Sunday evening opens Monday's session.
        day += pl.duration(days=(day.dt.weekday() == 7).cast(pl.Int32))
    instant = (
        given if zoned else given.dt.replace_time_zone(market.zone, ambiguous="null", non_existent="null")
    )
    return rows.with_columns(date=day, ts=instant.dt.convert_time_zone("UTC").cast(INSTANT))
