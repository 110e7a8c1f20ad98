"""Finding the timeframe of bars, and turning their times into trading dates or opening instants."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import time, timedelta

import polars as pl

from mdlake.formats.bars.layout import Layout, Part
from mdlake.formats.dates import in_utc
from mdlake.formats.options import Options
from mdlake.formats.rows import EXCHANGE_ZONE, STATED_ZONE
from mdlake.formats.symbols import Placing
from mdlake.model.errors import InputError
from mdlake.model.markets import MARKETS
from mdlake.model.timeframes import Timeframe

SERIES = ["part", "symbol"]
# True where the row before is of the same series.
FOLLOWS = pl.all_horizontal(pl.col(name) == pl.col(name).shift() for name in SERIES)
_AT = pl.col("at")
_FRIDAY, _SUNDAY = 5, 7

_DAY = timedelta(days=1)
_OVERNIGHT = timedelta(hours=20)
_BY_LENGTH = {timeframe.length: timeframe for timeframe in Timeframe}
_ENOUGH = 5  # fewer steps than this prove little
Steps = dict[timedelta, int]

_TIMEFRAMES = {
    name: timeframe
    for timeframe, names in {
        Timeframe.M1: "1m 1min m1 minute",
        Timeframe.M5: "5m 5min m5",
        Timeframe.M15: "15m 15min m15",
        Timeframe.M30: "30m 30min m30",
        Timeframe.H1: "1h 60m 60min h1 hourly hour",
        Timeframe.H4: "4h h4",
        Timeframe.D1: "1d d1 daily",
        Timeframe.W1: "1w 1wk w1 weekly",
    }.items()
    for name in names.split()
}


@dataclass(frozen=True)
class Clock:
    """How a table's timestamps are to be read."""

    timeframe: Timeframe
    zoned: bool  # they carry an offset
    zone: str | None  # the one that they are in otherwise, if not the exchange's
    marks_bar_end: bool

    @classmethod
    def of(cls, layout: Layout, timeframe: Timeframe, zoned: bool, options: Options) -> "Clock":
        marks_bar_end = options.stamp == "end" if options.stamp else layout.vendor.marks_bar_end
        return cls(timeframe, zoned, options.tz or layout.zone, marks_bar_end)

    @property
    def at_the_exchange(self) -> bool:
        """Tell whether it has times of day with no zone, which are then the exchange's."""
        return self.timeframe.intraday and not self.zoned and not self.zone

    def __str__(self) -> str:
        if not self.timeframe.intraday:
            return "trading dates"
        zone = STATED_ZONE if self.zoned else self.zone or EXCHANGE_ZONE
        return f"{zone}, bar end" if self.marks_bar_end else zone

    def apply(self, frame: pl.DataFrame, placing: Placing) -> pl.DataFrame:
        """Add `date`, or `ts`, which is null for a time that a clock change repeats or skips."""
        if not self.timeframe.intraday:
            return frame.with_columns(date=trading_dates(frame, placing))
        if frame["offset"].null_count() != (0 if self.zoned else frame.height):
            raise InputError("Some of its times name a zone and others do not. Write them all one way.")
        frame = frame.with_columns(ts=in_utc() if self.zoned else in_utc(self.zone) if self.zone else _AT)
        return frame.with_columns(ts=self._starts()) if self.marks_bar_end else frame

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
    """Date each row. Midnight keeps its date, whatever its offset. Other times use the exchange's."""
    days = frame["at"].dt.date()
    if (frame["at"] == days.cast(frame["at"].dtype)).all():
        return days
    local = pl.when(_AT.dt.time() == time(0)).then(_AT).otherwise(exchange_clock(frame, placing))
    # Evening times from Sunday to Thursday open the next day's session, as in FX and futures. Some brokers
    # add a stub for the first minutes of the week, which is dated Saturday.
    clock = pl.col("local")
    late, weekday = clock.dt.hour() >= 12, clock.dt.weekday()
    eve = ((late & (weekday == _SUNDAY)).sum() > 4 * (late & (weekday == _FRIDAY)).sum()).over("symbol")
    eve &= ~pl.col("symbol").is_in(placing.zones(frame["symbol"]).get(MARKETS["CRYPTO"].zone, []))
    day = clock.dt.date()
    dates = pl.when(eve & late).then(day + pl.duration(days=1)).otherwise(day)
    return frame.with_columns(local=local).select(dates).to_series()


def exchange_clock(frame: pl.DataFrame, placing: Placing) -> pl.Expr:
    """Convert each time that has an offset to its exchange's local time."""
    at_exchanges = (
        pl.when(pl.col("symbol").is_in(symbols)).then(
            in_utc().dt.convert_time_zone(zone).dt.replace_time_zone(None)
        )
        for zone, symbols in placing.zones(frame["symbol"]).items()
    )
    return pl.coalesce(*at_exchanges, _AT)


def find_timeframes(frame: pl.DataFrame, parts: Sequence[Part], given: Timeframe | None) -> list[Timeframe]:
    """Measure each part's timeframe from the steps between each symbol's timestamps."""
    step = _AT.diff()
    if not _in_order(frame):
        frame = frame.select(*SERIES, "at", "close").sort(*SERIES, "at")
    clash = (step == timedelta(0)) & (pl.col("close") != pl.col("close").shift())
    counted = (
        frame.select("part", step=step.abs(), clash=clash, follows=FOLLOWS)
        .filter("follows")
        .group_by("part", "step")
        .agg(pl.len(), pl.col("clash").sum())
    )
    steps: list[Steps] = [{} for _ in parts]
    clashes = [0] * len(parts)
    for part, length, count, clashing in counted.iter_rows():
        clashes[part] += clashing
        if length:
            length = round(length / _DAY) * _DAY if length > _OVERNIGHT else length
            steps[part][length] = steps[part].get(length, 0) + count
    firsts = frame.filter(pl.col("part").is_first_distinct()).sort("part")
    found = []
    for part, own, clashing, first in zip(parts, steps, clashes, firsts.iter_rows(named=True), strict=True):
        if clashing >= max(sum(own.values()) // 2, _ENOUGH):
            raise InputError(
                "It has many rows with one symbol and time but different prices. If a column tells them "
                "apart, name it, like --columns symbol=NAME or --columns time=NAME."
            )
        midnight = first["at"].time() == first["at"].min.time()
        found.append(_timeframe(own, midnight, given, timeframe_in(part.table.stem)))
    return found


def _in_order(frame: pl.DataFrame) -> bool:
    """Test whether each symbol's rows are together and in order, oldest or newest first."""
    step = _AT.to_physical().diff().filter(FOLLOWS)
    starts = pl.struct(SERIES).filter(~FOLLOWS.fill_null(False))
    return bool(frame.select(((step >= 0).all() | (step <= 0).all()) & starts.is_unique().all()).item())


def _timeframe(steps: Steps, midnight: bool, given: Timeframe | None, named: Timeframe | None) -> Timeframe:
    usual = min(steps, key=lambda step: (-steps[step], step), default=None)
    total = sum(steps.values())
    measured = _BY_LENGTH.get(usual) if usual else None
    if usual and usual > _DAY and min(steps) < timedelta(days=5) and (_DAY in steps or total < _ENOUGH):
        measured = Timeframe.D1  # weekends and holidays, or a stock that seldom trades
    if given:
        contradicted = measured and (measured.length < given.length or measured.intraday < given.intraday)
        if contradicted and total >= _ENOUGH:
            raise InputError(f"Its bars are {measured} apart, not {given} as --timeframe says.")
        return given
    if named and total < _ENOUGH and not any(step % named.length for step in steps):
        return named
    if measured:
        return measured
    if not usual and midnight:
        return Timeframe.D1
    if named and named.length in steps:
        return named
    spacing = f"Its bars are mostly {_in_words(usual)} apart" if usual else "One bar does not show its length"
    raise InputError(
        f"{spacing}, and the timeframes are {', '.join(Timeframe)}. If it is one of those with gaps, "
        "pass --timeframe."
    )


def _in_words(step: timedelta) -> str:
    units = {"days": _DAY, "hours": timedelta(hours=1), "minutes": timedelta(minutes=1)}
    return next(
        (f"{step // unit} {name}" for name, unit in units.items() if not step % unit), f"{step.seconds} s"
    )


def timeframe_in(name: str) -> Timeframe | None:
    found = {_TIMEFRAMES[word] for word in re.split(r"[\W_]+", name.lower()) if word in _TIMEFRAMES}
    return found.pop() if len(found) == 1 else None
