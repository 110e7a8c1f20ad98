"""Measuring how bars fit a market's trading hours and its calendar. `fit.py` draws the conclusions."""

import logging
from collections.abc import Iterable
from datetime import date, timedelta
from functools import cache
from itertools import compress, pairwise
from typing import NamedTuple

import polars as pl

from mdlake.model import calendars
from mdlake.model.markets import MARKETS, Market
from mdlake.model.timeframes import Timeframe

_US, _CRYPTO = MARKETS["US"], MARKETS["CRYPTO"]
_TS, _DATE = pl.col("ts"), pl.col("date")
_FEW_CALENDARS = 6  # these are built quickly enough to need no warning


QUARTER_HOUR = timedelta(minutes=15)
_US_EXTENDED = timedelta(hours=5.5), timedelta(hours=4)  # before the open, and after the close
_US_DAY = timedelta(hours=16)  # from 04:00 to 20:00
_SHORT_SPAN = 130  # sessions; any longer span has several US holidays, which say more than its gaps


class SessionFit(NamedTuple):
    """Where a table's bars lie in a market's sessions."""

    bars: int
    days: int
    outside: float  # the share of them that is outside regular hours
    at_night: float  # the share that is outside the extended hours of US exchanges too
    covered: bool  # there are bars at the open and at the close
    earliest: timedelta  # from the open to the first bar's start
    latest: timedelta  # from the close to the last bar's end
    shifted: bool  # the first time is one bar after the open, and the last is the close

    @property
    def excess(self) -> timedelta:
        """Return how much longer than the session the bars' days are."""
        return self.latest - self.earliest

    def fits(self, market: Market) -> bool:
        return self.outside <= 0.01 or (self.covered and (market != _US or self.at_night <= 0.02))

    def fits_us_hours(self) -> bool:
        """Test for US regular or extended hours. A day that is only a little longer is foreign."""
        long = self.earliest <= -timedelta(hours=1.5) or self.latest >= timedelta(hours=3)
        return self.fits(_US) and (self.outside <= 0.1 or long)

    def fits_exactly(self, market: Market) -> bool:
        before, after = _US_EXTENDED
        extended = market == _US and not self.at_night and (self.earliest, self.latest) == (-before, after)
        return self.covered and (self.outside <= 0.01 or extended)

    def is_usual(self, market: Market) -> bool:
        return not self.shifted and (self.fits_us_hours() if market == _US else self.fits(market))

    def is_doubtful(self, market: Market) -> bool:
        # A zone with other clock changes than the exchange's puts some months an hour off.
        hour_wider = self.outside > 0.01 and self.excess <= timedelta(hours=2)
        return hour_wider or not self.is_usual(market)

    def may_be_foreign(self, timeframe: Timeframe) -> bool:
        """Test US bars for days that are as long as a session, but begin at another time than the open."""
        fine = timeframe.length <= QUARTER_HOUR and self.days >= 2
        moved = self.earliest and not self.earliest % QUARTER_HOUR
        return bool(fine and moved and abs(self.excess) <= timedelta(hours=2.5))


def session_fit(
    bars: pl.DataFrame, market: Market, timeframe: Timeframe, zone: str | None = None
) -> SessionFit | None:
    fits = session_fits(bars.select("part", "ts").unique(), market, timeframe, zone)
    return next(iter(fits.values()), None)


def session_fits(
    times: pl.DataFrame, market: Market, timeframe: Timeframe, zone: str | None = None
) -> dict[int, SessionFit]:
    """Measure the `ts` of each `part` against the market's sessions."""
    opens, closes, end = pl.col("open"), pl.col("session_close"), _TS + timeframe.length
    before = _US_EXTENDED[0]
    measured = (
        in_sessions(times, market, zone)
        .group_by("part")
        .agg(
            bars=pl.len(),
            days=_DATE.n_unique(),
            # A bar that starts at the close holds the closing auction.
            outside=((end <= opens) | (closes < _TS)).mean(),
            at_night=((end <= opens - before) | (opens - before + _US_DAY < _TS)).mean(),
            covered=((opens + QUARTER_HOUR >= _TS) & (end > opens)).any()
            & ((closes > _TS) & (end >= closes - QUARTER_HOUR)).any(),
            earliest=(_TS - opens).min(),
            latest=(end - closes).max(),
            shifted=((_TS - opens).min() == timeframe.length) & ((_TS - closes).max() == timedelta(0)),
        )
    )
    return {part: SessionFit(*measures) for part, *measures in measured.iter_rows()}


def in_sessions(times: pl.DataFrame, market: Market, zone: str | None = None) -> pl.DataFrame:
    """Add each time's session. A `ts` with no zone is read in `zone`, or else at the exchange."""
    instant = _TS
    if getattr(times.schema["ts"], "time_zone", None) is None:
        instant = _TS.dt.replace_time_zone(zone or market.zone, ambiguous="null", non_existent="null")
    dated = times.with_columns(
        instant.dt.convert_time_zone("UTC").dt.cast_time_unit("us"),
        date=instant.dt.convert_time_zone(market.zone).dt.date(),
    )
    return dated.join(_timed_sessions(market), "date")


@cache
def _timed_sessions(market: Market) -> pl.DataFrame:
    timed = pl.col("close") - pl.col("open") < timedelta(hours=23)
    return calendars.days(market).filter("trading", timed).select("date", "open", session_close="close")


class CalendarFit(NamedTuple):
    """How a table's dates agree with a market's calendar."""

    closed: int  # the days on which the price moved though the market was closed
    holes: int  # the stretches of sessions that have no bar
    holidays: int  # the weekdays in its span on which the market was closed
    known: bool  # the calendar covers most of its span

    @property
    def errors(self) -> int:
        return self.closed + self.holes

    @property
    def fits(self) -> bool:
        return self.known and self.errors <= self.holidays / 5 + (self.holidays >= 3 and not self.closed)


def calendar_fit(days: pl.DataFrame, market: Market) -> CalendarFit:
    """Compare `date, moved`, with one row a day, to the calendar."""
    span = _DATE.is_between(days["date"].min(), days["date"].max())
    both = calendars.days(market).filter(span).join(days, "date", "left", maintain_order="left")
    known = bool(both["known"].sum() * 2 >= both.height)
    if market.calendar:
        both = both.filter("known")
    if market.round_the_clock and market != _CRYPTO:  # Sunday evening opens Monday's session
        both = both.filter(_DATE.dt.weekday() != 7)
    trading = pl.col("trading")
    absent = pl.col("moved").filter(trading & ~pl.col("thin")).is_null()
    measures = both.select(
        closed=(~trading & pl.col("moved")).sum(),
        holes=(absent & ~absent.shift(fill_value=False)).sum(),
        holidays=(~trading & ~_DATE.dt.weekday().is_in(market.weekend)).sum(),
    )
    closed, holes, holidays = measures.row(0)
    return CalendarFit(closed, holes, holidays, known)


def by_day(dated: pl.DataFrame) -> pl.DataFrame:
    """Reduce the result of `with_moves` to one row a day."""
    return dated.drop_nulls("close").group_by("date").agg(pl.col("moved").any())


def with_moves(bars: pl.DataFrame, market: Market) -> pl.DataFrame:
    """Add `date`, and `moved`. Vendors fill closed days with the last close, which proves nothing."""
    close, same = pl.col("close"), pl.col("symbol") == pl.col("symbol").shift()
    # A table may run newest first, so a repeated close may be on either side.
    moved = close.is_not_null() & ~((close == close.shift()) & same).fill_null(False)
    moved &= ~((close == close.shift(-1)) & same.shift(-1)).fill_null(False)
    if bars["symbol"].rle().len() * 2 > bars.height:  # the symbols take turns
        bars = bars.sort("part", "symbol", maintain_order=True)
    if "ts" not in bars.columns:
        return bars.with_columns(moved=moved)
    zoned = getattr(bars.schema["ts"], "time_zone", None)
    return bars.with_columns(
        date=(_TS.dt.convert_time_zone(market.zone) if zoned else _TS).dt.date(), moved=moved
    )


def on_closed_days(bars: pl.DataFrame, market: Market) -> pl.DataFrame:
    """Select the bars whose price moved on a day when the market was closed."""
    closed = _DATE.is_in(_closed_days(market).implode())
    if "date" in bars.columns and not bars["date"].unique().to_frame().select(closed.any()).item():
        return bars.clear().with_columns(moved=False)
    return with_moves(bars, market).filter(closed, "moved")


@cache
def _closed_days(market: Market) -> pl.Series:
    certain = pl.col("known") | (market.calendar is None)
    return calendars.days(market).filter(~pl.col("trading"), certain)["date"]


def foreign_holidays(bars: pl.DataFrame) -> dict[int, list[date]]:
    """Find the short parts that lack US sessions, and whose dates are exactly another market's sessions."""
    sessions = calendars.days(_US).filter("trading")["date"]
    spans = bars.group_by("part").agg(first=_DATE.min(), last=_DATE.max()).drop_nulls()
    lengths = sessions.search_sorted(spans["last"], "right") - sessions.search_sorted(spans["first"])
    short = bars.filter(pl.col("part").is_in(spans.filter(lengths <= _SHORT_SPAN)["part"].implode()))
    found = {}
    for part, dates in short.drop_nulls("date").group_by("part").agg(_DATE.unique().sort()).iter_rows():
        expected = _between(sessions, dates)
        absent = [day not in dates for day in expected]
        holes = sum(now and not before for before, now in pairwise([False, *absent]))
        # One hole is too often some market's holiday by chance, and a thin stock has many.
        if holes < 2 or sum(absent) > len(dates) / 3:
            continue
        warn_of_wait(MARKETS.values())
        if any(_between(other, dates) == dates for other in calendars.session_dates()):
            found[part] = list(compress(expected, absent))
    return found


def _between(days: pl.Series, dates: list[date]) -> list[date]:
    """Cut sorted `days` to the span of sorted `dates`."""
    return days[days.search_sorted(dates[0]) : days.search_sorted(dates[-1], "right")].to_list()


def warn_of_wait(markets: Iterable[Market]) -> None:
    if len(unbuilt := calendars.unbuilt(markets)) > _FEW_CALENDARS:
        logging.getLogger("mdlake").warning(
            "Building %d exchange calendars to find a file's market. This can take half a minute, and is "
            "done only once.",
            len(unbuilt),
        )
