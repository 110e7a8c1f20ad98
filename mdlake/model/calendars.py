"""Trading calendars: the days and hours in which each market trades, and the session that a time is in."""

import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import cache
from importlib.metadata import version
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl
from platformdirs import user_cache_path

from mdlake.model.markets import MARKETS, Market
from mdlake.model.schemas import ID, INSTANT
from mdlake.model.timeframes import Timeframe

FIRST_DAY = date(1870, 1, 1)
LAST_DAY = date(2069, 12, 31)
_HOLIDAYS_FROM = date(1970, 1, 1)
_HOLIDAYS_TO = date(2049, 12, 31)
_HOURS = ["open", "close", "break_start", "break_end"]
_WITHOUT_HOLIDAYS = ("24/7", "24/5")
_FX_HOLIDAYS = [1224, 1225, 1226, 1231, 101]  # as month and day
_building = threading.Lock()


def days(market: Market) -> pl.DataFrame:
    """Return a frame with one row for every day from FIRST_DAY to LAST_DAY.

    `trading` says whether the market has a session, and `known` whether its holidays are known for
    that day; where they are not, every day outside its weekend trades. `open` and `close` are in UTC, and
    span the whole local day when there are no hours to go by. `break_start` and `break_end` enclose lunch.
    `thin` marks the holidays on which a round-the-clock market trades in part or not at all.
    """
    with _building:
        return _days(market)


def sessions(market: Market, first: date, last: date) -> pl.DataFrame:
    """Select the trading days from `first` to `last`, as rows of `days`."""
    return days(market).filter("trading", pl.col("date").is_between(first, last))


@cache
def hours(market: Market) -> pl.DataFrame:
    """List the `date, open, close` of each unbroken period in which the market is sure to trade."""
    sure = days(market).filter("trading", "known", ~pl.col("thin"))
    if market.round_the_clock and market.calendar != "24/7":
        # Venues pause at different times around 17:00 in New York, and start the week at different times.
        day = pl.col("date").cast(pl.Datetime("us"))
        evening = pl.when(day.diff() == timedelta(days=1)).then(-6).otherwise(0)
        return sure.select(
            "date",
            *(
                (day + pl.duration(hours=hour))
                .dt.replace_time_zone("America/New_York")
                .dt.convert_time_zone("UTC")
                .alias(name)
                for name, hour in (("open", evening), ("close", pl.lit(16)))
            ),
        )
    mornings = sure.select("date", "open", close=pl.min_horizontal("break_start", "close"))
    afternoons = sure.select("date", open="break_end", close="close")
    return pl.concat([mornings, afternoons]).filter(pl.col("open") < pl.col("close")).sort("open")


def unbuilt(markets: Iterable[Market]) -> set[str]:
    """Name the calendars of these markets that are not in the user's cache yet."""
    return {name for name in _names(markets) if not _cache_file(name).exists()}


@cache
def session_dates() -> list[pl.Series]:
    """Give the trading days of every calendar, which is much quicker than calling `days` for each."""
    with _building:
        return [_schedule(name)["date"] for name in _names(MARKETS.values())]


def _names(markets: Iterable[Market]) -> set[str]:
    return {market.calendar for market in markets if market.calendar}.difference(_WITHOUT_HOLIDAYS)


def expiry_warning(market: Market, day: date) -> str | None:
    """Return a warning if `day` lies past the last holiday that the calendar knows."""
    if market.calendar is None:
        return None
    known_to: date = days(market).filter("known")["date"][-1]
    if day <= known_to:
        return None
    return (
        f"The {market.calendar} calendar ends on {known_to}, so every later weekday counts as a trading day. "
        "Upgrade the exchange-calendars package to get newer holidays."
    )


def local_date(market: Market, instant: datetime) -> date:
    return instant.astimezone(ZoneInfo(market.zone)).date()


def day_start(market: Market, day: date) -> datetime:
    return datetime.combine(day, time(), ZoneInfo(market.zone))


def week_ending(market: Market, day: pl.Expr) -> pl.Expr:
    """Give the date of the weekly bar that holds `day`: its Friday, or its Sunday where weekends trade.

    Dating a week by its end means that no join on `date` can see a close before it happened.
    """
    if market.calendar == "24/7":
        return day + pl.duration(days=7 - day.dt.weekday())
    return day + pl.duration(days=5 - day.dt.weekday() % 7)


def with_time_columns(rows: pl.DataFrame, timeframe: Timeframe, instruments: pl.DataFrame) -> pl.DataFrame:
    """Turn a source's times into trading dates and opening instants, in each instrument's market."""
    if timeframe is Timeframe.D1 and rows.schema["date"] == pl.Date:
        return rows
    present = instruments.filter(pl.col(ID).is_in(rows[ID].unique().implode()))
    markets = present.partition_by("market", as_dict=True) or {("US",): present}
    return pl.concat(
        _with_time_columns(
            rows if len(markets) == 1 else rows.filter(pl.col(ID).is_in(members[ID].implode())),
            timeframe,
            MARKETS[code],
        )
        for (code,), members in markets.items()
    )


def _with_time_columns(rows: pl.DataFrame, timeframe: Timeframe, market: Market) -> pl.DataFrame:
    given, kind = pl.col(timeframe.key), rows.schema[timeframe.key]
    zoned = isinstance(kind, pl.Datetime) and kind.time_zone is not None
    day = (given.dt.convert_time_zone(market.zone) if zoned else given).dt.date()
    if not timeframe.intraday:
        if zoned:
            # Midnight is how a plain date gets written with a zone; moving it would change the day.
            day = pl.when(given == given.dt.truncate("1d")).then(given.dt.date()).otherwise(day)
        weekly = timeframe is Timeframe.W1
        return rows.with_columns(date=week_ending(market, day) if weekly else day)
    if market.round_the_clock and market.calendar != "24/7":
        # Sunday evening opens Monday's session.
        day += pl.duration(days=(day.dt.weekday() == 7).cast(pl.Int32))
    instant = (
        given if zoned else given.dt.replace_time_zone(market.zone, ambiguous="null", non_existent="null")
    )
    return rows.with_columns(date=day, ts=instant.dt.convert_time_zone("UTC").cast(INSTANT))


@cache
def _days(market: Market) -> pl.DataFrame:
    day = pl.col("date")
    weekdays = pl.DataFrame({"date": pl.date_range(FIRST_DAY, LAST_DAY, eager=True)}).with_columns(
        trading=~day.dt.weekday().is_in(market.weekend),
        known=pl.lit(market.calendar in _WITHOUT_HOLIDAYS),
        open=_instant(day, time(), market.zone),
        close=_instant(day + pl.duration(days=1), time(), market.zone),
        break_start=pl.lit(None, INSTANT),
        break_end=pl.lit(None, INSTANT),
        thin=(day.dt.month().cast(pl.Int16) * 100 + day.dt.day()).is_in(_FX_HOLIDAYS)
        & (market.calendar == "24/5"),
    )
    if market.hours:
        opens, closes = (_instant(day, clock, market.zone) for clock in market.hours)
        weekdays = weekdays.with_columns(open=opens, close=closes)
    if market.calendar is None or market.calendar in _WITHOUT_HOLIDAYS:
        return weekdays
    schedule = _schedule(market.calendar)
    known = day.is_between(schedule["date"].first(), schedule["date"].last())
    listed = day.is_in(schedule["date"].implode())
    with_holidays = weekdays.with_columns(
        known=known, trading=pl.when(known).then(listed).otherwise("trading")
    )
    if not market.round_the_clock:
        return with_holidays.update(schedule, on="date")
    short = schedule.filter(pl.col("close") - pl.col("open") < timedelta(hours=23))
    return with_holidays.with_columns(thin=day.is_in(short["date"].implode()))


def _instant(day: pl.Expr, clock: time, zone: str) -> pl.Expr:
    # Some zones move their clocks at midnight, so that the day starts later.
    at = [
        (day.dt.combine(clock) + pl.duration(hours=hour)).dt.replace_time_zone(
            zone, ambiguous="earliest", non_existent="null"
        )
        for hour in (0, 1, 2)
    ]
    return pl.coalesce(at).dt.convert_time_zone("UTC")


@cache
def _versions() -> str:
    return f"{version('exchange_calendars')}-{version('tzdata')}"


def _cache_file(name: str) -> Path:
    return user_cache_path("mdlake") / f"{name}-{_versions()}-{_HOLIDAYS_FROM}-{_HOLIDAYS_TO}.parquet"


def _schedule(name: str) -> pl.DataFrame:
    """Load a calendar's sessions from the user's cache, since building them takes half a second."""
    path = _cache_file(name)
    with suppress(OSError, pl.exceptions.PolarsError):
        return pl.read_parquet(path.read_bytes(), columns=["date", *_HOURS])
    schedule = _built_schedule(name)
    with suppress(OSError, pl.exceptions.PolarsError):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        schedule.write_parquet(draft)
        draft.replace(path)
    return schedule


def _built_schedule(name: str) -> pl.DataFrame:
    from exchange_calendars.calendar_utils import _default_calendar_factories

    # The public lookup builds a whole calendar just to tell its bounds.
    factory = _default_calendar_factories[name]
    earliest, latest = factory.bound_min(), factory.bound_max()
    schedule = factory(
        start=max(_HOLIDAYS_FROM, earliest.date()) if earliest else _HOLIDAYS_FROM,
        end=min(_HOLIDAYS_TO, latest.date()) if latest else _HOLIDAYS_TO,
    ).schedule
    columns = {"date": schedule.index, **{name: schedule[name] for name in _HOURS}}
    instants = pl.DataFrame({name: times.to_numpy("datetime64[us]") for name, times in columns.items()})
    return instants.cast({"date": pl.Date, **dict.fromkeys(_HOURS, INSTANT)})
