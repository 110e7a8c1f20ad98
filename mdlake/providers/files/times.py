"""Stamps as the lake wants them: a trading date, or the moment at which an intraday bar opens."""

from dataclasses import dataclass
from datetime import time, timedelta

import polars as pl

from mdlake.model.errors import InputError
from mdlake.model.markets import MARKETS
from mdlake.model.timeframes import Timeframe
from mdlake.providers.files.layouts import Layout
from mdlake.providers.files.options import Options
from mdlake.providers.files.symbols import Placing

_AT, _OFFSET = pl.col("at"), pl.col("offset")
_INSTANT = (_AT - _OFFSET).dt.replace_time_zone("UTC")
_FRIDAY, _SUNDAY = 5, 7


@dataclass(frozen=True)
class Clock:
    """How a table's stamps are to be read."""

    timeframe: Timeframe
    zoned: bool  # they carry an offset
    zone: str | None  # the one that they are in otherwise, if not the exchange's
    end_stamps: bool

    EXCHANGE = "the exchange's"

    @classmethod
    def of(cls, layout: Layout, timeframe: Timeframe, zoned: bool, options: Options) -> "Clock":
        end_stamps = options.stamp == "end" if options.stamp else layout.vendor.end_stamps
        return cls(timeframe, zoned, options.tz or layout.zone, end_stamps)

    @property
    def at_the_exchange(self) -> bool:
        """Whether it has times of day that nothing puts in a zone."""
        return self.timeframe.intraday and not self.zoned and not self.zone

    def __str__(self) -> str:
        if not self.timeframe.intraday:
            return "trading dates"
        zone = "as stamped" if self.zoned else self.zone or self.EXCHANGE
        return f"{zone}, bar end" if self.end_stamps else zone

    def apply(self, frame: pl.DataFrame, placing: Placing) -> pl.DataFrame:
        """Adds `date`, or `ts`, which is null for a time that a clock change repeats or skips."""
        if not self.timeframe.intraday:
            return frame.with_columns(date=trading_dates(frame, placing))
        if frame["offset"].null_count() != (0 if self.zoned else frame.height):
            raise InputError("Some of its times name a zone and others do not. Write them all one way.")
        ts = _INSTANT if self.zoned else _AT
        if self.zone and not self.zoned:
            ts = _AT.dt.replace_time_zone(self.zone, ambiguous="null", non_existent="null")
            ts = ts.dt.convert_time_zone("UTC")
        frame = frame.with_columns(ts=ts)
        return frame.with_columns(ts=self._starts()) if self.end_stamps else frame

    def _starts(self) -> pl.Expr:
        """Turn end times, even 09:34:59.999, into start times. A session's last bar may be short."""
        end = (pl.col("ts") + timedelta(seconds=1)).dt.truncate("1m")
        start = end - self.timeframe.length
        if self.timeframe.length <= timedelta(minutes=15):
            return start
        same = [pl.col("symbol") == pl.col("symbol").shift(rows) for rows in (1, -1)]
        before = [
            pl.when(own, end.shift(rows) < end).then(end.shift(rows))
            for own, rows in zip(same, (1, -1), strict=True)
        ]
        return pl.max_horizontal(start, *before)


def trading_dates(frame: pl.DataFrame, placing: Placing) -> pl.Series:
    """Midnight is a date, whatever offset follows it. Any other instant is dated at the exchange."""
    days = frame["at"].dt.date()
    if (frame["at"] == days.cast(frame["at"].dtype)).all():
        return days
    local = pl.when(_AT.dt.time() == time(0)).then(_AT).otherwise(exchange_clock(frame, placing))
    # Evening stamps from Sunday to Thursday open the next day's session, as in FX and futures. Some brokers
    # add a stub for the first minutes of the week, which is stamped on Saturday.
    clock = pl.col("local")
    late, weekday = clock.dt.hour() >= 12, clock.dt.weekday()
    eve = ((late & (weekday == _SUNDAY)).sum() > 4 * (late & (weekday == _FRIDAY)).sum()).over("symbol")
    eve &= ~pl.col("symbol").is_in(placing.zones(frame["symbol"]).get(MARKETS["CRYPTO"].zone, []))
    day = clock.dt.date()
    dates = pl.when(eve & late).then(day + pl.duration(days=1)).otherwise(day)
    return frame.with_columns(local=local).select(dates).to_series()


def exchange_clock(frame: pl.DataFrame, placing: Placing) -> pl.Expr:
    at_exchanges = (
        pl.when(pl.col("symbol").is_in(symbols)).then(
            _INSTANT.dt.convert_time_zone(zone).dt.replace_time_zone(None)
        )
        for zone, symbols in placing.zones(frame["symbol"]).items()
    )
    return pl.coalesce(*at_exchanges, _AT)
