"""Test a reading of bars against the bars themselves.

A reading says which market each symbol trades in, which zone the times are in, and which end of its bar a
time marks. `find_misfit` tests it in four ways:

1. Intraday bars must lie on their timeframe's grid.
2. They must fill the market's session, with or without extended hours.
3. The days on which the price moved must be days on which the market was open.
4. A ticker that names no market is taken for a US one only if nothing else about it says otherwise. That
   includes its file's name and columns, and US sessions that it lacks because they are holidays elsewhere.

A reading that passes costs one calendar. For one that fails, other zones and then other markets are tried.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import cache
from itertools import compress, pairwise
from typing import NamedTuple

import polars as pl

from mdlake.formats.rows import MARKET, SYMBOL, ZONE
from mdlake.model import calendars
from mdlake.model.markets import MARKETS, Market
from mdlake.model.text import counted, name_some
from mdlake.model.timeframes import Timeframe

_US, _CRYPTO, _FUTURES = MARKETS["US"], MARKETS["CRYPTO"], MARKETS["FUT"]
_USUAL_ZONES = (
    "UTC America/New_York America/Chicago America/Denver America/Los_Angeles Europe/London Europe/Berlin "
    "Europe/Athens Europe/Moscow Asia/Kolkata Asia/Shanghai Asia/Tokyo Australia/Sydney Etc/GMT+5"
).split()
# The markets whose tickers are numbers. Only Bombay's have letters as well.
_NUMBERED = {
    "XSHG": r"[569]\d{5}|000\d{3}",
    "XSHE": r"[0-3]\d{5}",
    "BJSE": r"([48]\d|92)\d{4}",
    "XHKG": r"\d{1,5}",
    "XBOM": r"5\d{5}|.*[A-Z].*",
    **dict.fromkeys(["XKRX", "XKOS"], r"\d{4}[\dA-Z]{2}"),
    **dict.fromkeys(["XTKS", "XNGO", "XFKA", "XSAP"], r"\d{3}[\dA-Z]\d?"),
    **dict.fromkeys(["XTAI", "ROCO"], r"\d{4,6}[A-Z]?"),
    **dict.fromkeys(["XKLS", "XSAU"], r"\d{4}"),
}
# A long word is a name, and twelve letters and digits are an ISIN or a FIGI.
_US_FORM = re.compile(r"(?![A-Z]{6,}$|[A-Z\d]{11}\d$)[A-Z][A-Z\d_]*([.-][A-Z\d]{1,3})*")
_QUARTER_HOUR = timedelta(minutes=15)
_US_EXTENDED = timedelta(hours=5.5), timedelta(hours=4)  # before the open, and after the close
_US_DAY = timedelta(hours=16)  # from 04:00 to 20:00
_FEW_MARKETS = 6
_SHORT_SPAN = 130  # sessions; any longer span has several US holidays, which tell more than its holes
_TS, _DATE = pl.col("ts"), pl.col("date")


@dataclass
class Clues:
    """What a table says about its bare tickers, apart from their dates and times."""

    doubt: str | None = None  # why they may not be US shares, as a sentence without its full stop
    currencies: set[str] = field(default_factory=set)
    futures: bool = False  # it has open interest
    markets: set[Market] = field(default_factory=set)  # those to which the doubt points
    guessed_pair: bool = False  # its name, such as SAP_EUR, may be a share and its currency


@dataclass(frozen=True)
class Assumptions:
    """How bars were read, and how much of that somebody said."""

    timeframe: Timeframe
    markets: Mapping[str, Market]  # by symbol; the bars of other symbols are not tested
    bare: Collection[str] = ()  # the symbols that are in the US only because they name no market
    zone: str | None = None  # the zone in which the times were written, if it was stated
    market_given: bool = False
    dates_given: bool = False  # they are taken as they are, even on days when the market was closed
    symbol_given: bool = False
    stamp_given: bool = False
    clues: Mapping[int, Clues] = field(default_factory=dict)  # by part


@dataclass(frozen=True)
class Misfit:
    """Why a reading is wrong, and the options of `import` that give a better one."""

    problem: str
    options: dict[str, str] = field(default_factory=dict)
    certain: bool = False  # no other reading fits
    override: str | None = None  # the option that keeps the reading, for a user who knows that it is right


def find_misfit(bars: pl.DataFrame, assumed: Assumptions) -> Misfit | None:
    """Test `part, symbol, close` and the timeframe's key. Each `part` is a table that was read on its own.

    A `ts` with no zone is the wall clock as written.
    """
    groups = defaultdict(list)
    for symbol, market in assumed.markets.items():
        groups[market, symbol in assumed.bare].append(symbol)
    for (market, bare), symbols in groups.items():
        own = bars.filter(pl.col("symbol").is_in(symbols))
        for part in sorted(_suspects(own, market, symbols if bare else [], assumed)):
            if misfit := _judge(own.filter(part=part), market, bare, assumed):
                return misfit
    return None


def _suspects(bars: pl.DataFrame, market: Market, bare: list[str], assumed: Assumptions) -> set[int]:
    """Find the few parts that need a closer look, with one pass over all of them."""
    parts: set[int] = set()
    if assumed.timeframe.intraday:
        times = bars.select("part", "ts").unique()
        parts.update(times.filter(~_on_grid(_TS, assumed.timeframe))["part"].unique())
        parts.update(_overlapping(bars, assumed.timeframe))
        if not market.round_the_clock:
            sessions = _sessions(times, market, assumed.timeframe)
            parts.update(
                part
                for part, session in sessions.items()
                if session.is_doubtful(market) or (bare and session.may_be_foreign(assumed.timeframe))
            )
    if _has_calendar(market, assumed):
        parts.update(_on_closed_days(bars, market)["part"].unique())
    if market == _CRYPTO and assumed.timeframe is Timeframe.D1:
        parts.update(part for part, clues in assumed.clues.items() if clues.guessed_pair)
    if bare:
        parts.update(part for part, clues in assumed.clues.items() if clues != Clues())
        if assumed.timeframe is Timeframe.D1:
            parts.update(_closed_for_other_holidays(bars))
        if odd := [symbol for symbol in bare if not has_us_form(symbol)]:
            parts.update(bars.filter(pl.col("symbol").is_in(odd))["part"].unique())
    return parts


def _judge(bars: pl.DataFrame, market: Market, bare: bool, assumed: Assumptions) -> Misfit | None:
    """Test one table's bars of one market, and look for a better reading if they fail."""
    if bars.is_empty():
        return None
    symbols = bars["symbol"].unique(maintain_order=True).to_list()
    clues = assumed.clues.get(bars["part"][0], Clues())
    if clues.guessed_pair and bars.height >= 10 and "date" in bars.columns and _skips_weekends(bars):
        return Misfit(
            f"Its name reads as the crypto pair {symbols[0]}, but it has no prices on weekends.",
            {"symbol": SYMBOL},
        )
    doubt = (_doubt(symbols, clues) or _other_holidays(bars, assumed)) if bare else None
    wrong_times = None
    if assumed.timeframe.intraday:
        if misfit := _off_grid(bars, market, assumed):
            return misfit
        if not market.round_the_clock and (session := _session(bars, market, assumed.timeframe)):
            if misfit := _other_clock(bars, market, session, assumed):
                return misfit
            wrong_times = _wrong_times(bars, market, session, bare, assumed)
            if bare and not doubt and (others := _markets_with_its_hours(bars, session, assumed)):
                doubt = "Its bars keep the hours of another market, not those of the US"
                clues = replace(clues, markets=set(others))
    wrong_dates, strays = _wrong_dates(bars, market, bare) if _has_calendar(market, assumed) else (None, [])
    if wrong_dates and not bare and len(set(assumed.markets.values())) > 1:  # --market would move the others
        return Misfit(
            f"{wrong_dates}. Check its symbol and dates. If they are right, save its rows as a file of their "
            f"own, and pass --market {market.code}."
        )
    if wrong_dates and not bare:
        return Misfit(f"{wrong_dates}. Check its symbol and dates.", override=f"--market {market.code}")
    if wrong_dates and len(strays) * 2 < len(symbols):
        return Misfit(
            f"{wrong_dates}, unlike the file's other symbols. Write each one with its market or quote "
            "currency, like SAN.XMAD or BTC-USD.",
            override="--market US",
        )
    if wrong_times and not bare:
        return Misfit(f"{wrong_times}. Their zone is needed, even if it is the exchange's own.", {"tz": ZONE})
    if not (problem := wrong_dates or wrong_times or doubt):
        return None
    named_right = all(map(has_us_form, symbols)) or assumed.symbol_given or len(symbols) > 1
    # Many futures keep the stock market's holidays, and no dates make up for another currency.
    firm = clues.currencies or clues.futures or _FUTURES in clues.markets
    if problem is doubt and not firm and _is_plainly_us(bars, assumed):
        if named_right and not symbols[0][0].isdigit():
            return None
        if len(symbols) == 1 and not assumed.symbol_given:
            return Misfit(f"{problem}, though its dates are those of US exchanges.", {"symbol": SYMBOL})
    misfit = _other_market(bars, symbols, clues, problem, assumed)
    if wrong_times and not assumed.zone and misfit.options.get("market") == MARKET:
        return Misfit(f"{misfit.problem} Name the zone of its times too.", misfit.options | {"tz": ZONE})
    return misfit


def _place(market: Market) -> str:
    return "the US market" if market == _US else f"{market.code} ({market.name})"


# The grid


def _on_grid(start: pl.Expr, timeframe: Timeframe) -> pl.Expr:
    """Sessions open and zones differ by quarters of an hour, so longer bars may start on any of them."""
    return start.dt.epoch("us") % (min(timeframe.length, _QUARTER_HOUR) // timedelta(microseconds=1)) == 0


def _overlapping(bars: pl.DataFrame, timeframe: Timeframe) -> list[int]:
    """List the parts in which most bars start before the one next to them has ended."""
    step = _TS.diff().abs()
    steps = bars.select("part", step=pl.when(pl.col("symbol") == pl.col("symbol").shift()).then(step))
    short = (pl.col("step") < timeframe.length).sum()
    counts = steps.filter(pl.col("step") > timedelta(0)).group_by("part").agg(pl.len(), short=short)
    return counts.filter(pl.col("short") >= 5, pl.col("short") * 2 > pl.col("len"))["part"].to_list()


def _off_grid(bars: pl.DataFrame, market: Market, assumed: Assumptions) -> Misfit | None:
    timeframe = assumed.timeframe
    if _overlapping(bars, timeframe):
        return Misfit(f"Most of its bars are less than {timeframe} apart, so they are not {timeframe} bars.")
    off = bars.filter(~_on_grid(_TS, timeframe))
    if assumed.stamp_given or off.height * 2 <= bars.height:
        return None
    problem = f"Its times, such as {off['ts'][0]:%H:%M:%S}, are not times at which {timeframe} bars start"
    next_second = (_TS + timedelta(seconds=1)).dt.truncate("1s")
    if off.select(_on_grid(next_second, timeframe).all()).item():
        return Misfit(f"{problem}, but their last moments.", {"stamp": "end"}, certain=True)
    since_open = _in_sessions(off, market).select((_TS - pl.col("open")).to_physical())
    if since_open.height and (since_open["ts"] % (timeframe.length // timedelta(microseconds=1)) == 0).all():
        return None
    return Misfit(f"{problem}. Write each bar's opening time.", override="--stamp start")


# The session


class _Session(NamedTuple):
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
        """How much longer than the session the bars' days are."""
        return self.latest - self.earliest

    def fits(self, market: Market) -> bool:
        return self.outside <= 0.01 or (self.covered and (market != _US or self.at_night <= 0.02))

    def fits_us_habits(self) -> bool:
        """US extended hours are long. A session that is only a little wider is another market's."""
        long = self.earliest <= -timedelta(hours=1.5) or self.latest >= timedelta(hours=3)
        return self.fits(_US) and (self.outside <= 0.1 or long)

    def fits_exactly(self, market: Market) -> bool:
        before, after = _US_EXTENDED
        extended = market == _US and not self.at_night and (self.earliest, self.latest) == (-before, after)
        return self.covered and (self.outside <= 0.01 or extended)

    def is_usual(self, market: Market) -> bool:
        return not self.shifted and (self.fits_us_habits() if market == _US else self.fits(market))

    def is_doubtful(self, market: Market) -> bool:
        # A zone with other clock changes than the exchange's puts some months an hour off.
        hour_wider = self.outside > 0.01 and self.excess <= timedelta(hours=2)
        return hour_wider or not self.is_usual(market)

    def may_be_foreign(self, timeframe: Timeframe) -> bool:
        """Test US bars for days that are as long as a session, but begin at another time than the open."""
        fine = timeframe.length <= _QUARTER_HOUR and self.days >= 2
        moved = self.earliest and not self.earliest % _QUARTER_HOUR
        return bool(fine and moved and abs(self.excess) <= timedelta(hours=2.5))


def _in_sessions(times: pl.DataFrame, market: Market, zone: str | None = None) -> pl.DataFrame:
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
    return calendars.days(market).filter("trading", timed).select("date", "open", bell="close")


def _sessions(
    times: pl.DataFrame, market: Market, timeframe: Timeframe, zone: str | None = None
) -> dict[int, _Session]:
    opens, closes, end = pl.col("open"), pl.col("bell"), _TS + timeframe.length
    before = _US_EXTENDED[0]
    measured = (
        _in_sessions(times, market, zone)
        .group_by("part")
        .agg(
            bars=pl.len(),
            days=_DATE.n_unique(),
            # A bar that starts at the close holds the closing auction.
            outside=((end <= opens) | (closes < _TS)).mean(),
            at_night=((end <= opens - before) | (opens - before + _US_DAY < _TS)).mean(),
            covered=((opens + _QUARTER_HOUR >= _TS) & (end > opens)).any()
            & ((closes > _TS) & (end >= closes - _QUARTER_HOUR)).any(),
            earliest=(_TS - opens).min(),
            latest=(end - closes).max(),
            shifted=((_TS - opens).min() == timeframe.length) & ((_TS - closes).max() == timedelta(0)),
        )
    )
    return {part: _Session(*measures) for part, *measures in measured.iter_rows()}


def _session(
    bars: pl.DataFrame, market: Market, timeframe: Timeframe, zone: str | None = None
) -> _Session | None:
    return next(iter(_sessions(bars.select("part", "ts").unique(), market, timeframe, zone).values()), None)


def _other_clock(
    bars: pl.DataFrame, market: Market, session: _Session, assumed: Assumptions
) -> Misfit | None:
    """Find the zone and the end of the bar with which the times fill this market's session exactly."""
    if not session.is_doubtful(market):
        return None
    ends = "run from one bar after the open to the close, so they mark the ends of bars"
    if session.shifted:
        return None if assumed.stamp_given else Misfit(f"Its times {ends}.", {"stamp": "end"}, certain=True)
    if assumed.zone and assumed.market_given:
        return None
    written = bars.select("part", "ts").unique()
    if assumed.zone:
        written = written.with_columns(_TS.dt.convert_time_zone(assumed.zone).dt.replace_time_zone(None))
    exact: dict[_Session, dict[str, str]] = {}  # zones that agree on these days are one reading
    for zone in [market.zone] if assumed.zone else _USUAL_ZONES:
        if not (other := _session(written, market, assumed.timeframe, zone)):
            continue
        if session.is_usual(market) and other.excess >= session.excess:
            continue  # moving every day alike would only turn an opening auction into a closing one
        if other.shifted and not assumed.stamp_given:
            exact.setdefault(other, {"tz": zone, "stamp": "end"})
        elif other.fits_exactly(market):
            exact.setdefault(other, {"tz": zone})
    if not exact:
        return None
    zones = [options["tz"] for options in exact.values()]
    return Misfit(
        f"Its times fit the session of {_place(market)} only if they are in {' or '.join(zones)}.",
        next(iter(exact.values())),
        certain=len(zones) == 1 and not assumed.zone,
    )


def _markets_with_its_hours(bars: pl.DataFrame, in_us: _Session, assumed: Assumptions) -> list[Market]:
    """Find the markets whose session the times fill to the minute. Some lie within US extended hours."""
    if assumed.zone or not in_us.may_be_foreign(assumed.timeframe):
        return []
    possible = [
        each for each in _possible_markets(bars["symbol"].unique().to_list(), Clues()) if each.calendar
    ]
    _warn_of_wait(possible)
    sessions = {market: _session(bars, market, assumed.timeframe) for market in possible}
    return [
        market
        for market, session in sessions.items()
        if session and not session.earliest and timedelta(0) <= session.latest <= assumed.timeframe.length
    ]


def _wrong_times(
    bars: pl.DataFrame, market: Market, session: _Session, bare: bool, assumed: Assumptions
) -> str | None:
    fits = session.fits_us_habits() if bare else session.fits(market)
    # One day's bars may be any part of it. A stated zone and market leave nothing to correct.
    if fits or session.days < 2 or session.bars < 12 or (assumed.zone and not bare):
        return None
    clock = (_TS.dt.convert_time_zone(market.zone) if assumed.zone else _TS).dt.time()
    first, last = bars.select(first=clock.min(), last=clock.max()).row(0)
    return (
        f"Its bars, read as {first:%H:%M} to {last:%H:%M} in {market.zone}, do not fit the session of "
        f"{_place(market)}"
    )


# The calendar


class _Dates(NamedTuple):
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


def _has_calendar(market: Market, assumed: Assumptions) -> bool:
    """Vendors date weekly bars, and the weekends of round-the-clock markets, in too many ways to test."""
    given = assumed.market_given or assumed.dates_given
    return not (given or market.round_the_clock or assumed.timeframe is Timeframe.W1)


def _dated(bars: pl.DataFrame, market: Market) -> pl.DataFrame:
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


@cache
def _closed_days(market: Market) -> pl.Series:
    return calendars.days(market).filter(~pl.col("trading"), pl.col("known") | (market.calendar is None))[
        "date"
    ]


def _on_closed_days(bars: pl.DataFrame, market: Market) -> pl.DataFrame:
    closed = _DATE.is_in(_closed_days(market).implode())
    if "date" in bars.columns and not bars["date"].unique().to_frame().select(closed.any()).item():
        return bars.clear().with_columns(moved=False)
    return _dated(bars, market).filter(closed, "moved")


def _compare(days: pl.DataFrame, market: Market) -> _Dates:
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
    return _Dates(closed, holes, holidays, known)


def _days(dated: pl.DataFrame) -> pl.DataFrame:
    return dated.drop_nulls("close").group_by("date").agg(pl.col("moved").any())


def _wrong_dates(bars: pl.DataFrame, market: Market, bare: bool) -> tuple[str | None, list[str]]:
    """Say which symbols traded on too many closed days for a vendor's slip, and list them."""
    strays, problem = [], None
    closed = _on_closed_days(bars, market)
    suspects = _dated(bars.filter(pl.col("symbol").is_in(closed["symbol"].unique().implode())), market)
    for (symbol,), own in suspects.partition_by("symbol", as_dict=True).items():
        dates = _compare(_days(own), market)
        if bare:
            wrong = dates.closed >= max(1 if dates.holes else 2, dates.holidays / 4)
        else:
            wrong = dates.closed >= max(3, dates.holidays / 2)
        if wrong:
            strays.append(symbol)
            problem = problem or (
                f"{symbol} has prices on {counted(dates.closed, 'day')} on which "
                f"{_place(market)} was closed, such as {closed.filter(symbol=symbol)['date'][0]}"
            )
    return problem, strays


def _skips_weekends(bars: pl.DataFrame) -> bool:
    return not bars.select((_DATE.dt.weekday() > 5).any()).item()


def _closed_for_other_holidays(bars: pl.DataFrame) -> dict[int, list[date]]:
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
        _warn_of_wait(MARKETS.values())
        if any(_between(other, dates) == dates for other in calendars.session_dates()):
            found[part] = list(compress(expected, absent))
    return found


def _between(days: pl.Series, dates: list[date]) -> list[date]:
    """Cut sorted `days` to the span of sorted `dates`."""
    return days[days.search_sorted(dates[0]) : days.search_sorted(dates[-1], "right")].to_list()


def _other_holidays(bars: pl.DataFrame, assumed: Assumptions) -> str | None:
    if assumed.timeframe is Timeframe.D1:
        for missing in _closed_for_other_holidays(bars).values():
            days = name_some([*map(str, missing)], 3)
            return f"{bars['symbol'][0]} has no prices on {days}, which are holidays outside the US"
    return None


def _warn_of_wait(markets: Iterable[Market]) -> None:
    if len(unbuilt := calendars.unbuilt(markets)) > _FEW_MARKETS:
        logging.getLogger("mdlake").warning(
            "Building %d exchange calendars to find a file's market. This can take half a minute, and is "
            "done only once.",
            len(unbuilt),
        )


def _is_plainly_us(bars: pl.DataFrame, assumed: Assumptions) -> bool:
    """Any three US holidays in a row include one that no other country keeps."""
    if assumed.timeframe is Timeframe.W1 or (days := _days(_dated(bars, _US))).is_empty():
        return False
    dates = _compare(days, _US)
    return dates.holidays >= 3 and dates.fits


# The market


def is_index(symbol: str) -> bool:
    return symbol.startswith("^") or symbol.upper().endswith(".IDX")


def has_us_form(symbol: str) -> bool:
    return symbol == SYMBOL or is_index(symbol) or bool(_US_FORM.fullmatch(symbol.upper()))


def _doubt(symbols: list[str], clues: Clues) -> str | None:
    if clues.currencies:
        return f"Its prices are in {name_some(sorted(clues.currencies))}, and {symbols[0]} names no market"
    if clues.futures:
        return "It has open interest, which shares do not have"
    odd = [symbol for symbol in symbols if not has_us_form(symbol)]
    if len(odd) * 2 > len(symbols):
        return f"{odd[0]} is not written like a US ticker"
    return clues.doubt and f"{clues.doubt}, and {symbols[0]} names no market"


def _possible_markets(symbols: list[str], clues: Clues) -> Iterator[Market]:
    """Go by the tickers' form and the columns, which needs no calendar."""
    tickers = [symbol.upper() for symbol in symbols[:100] if not is_index(symbol) and symbol != SYMBOL]
    for market in MARKETS.values():
        form = _NUMBERED.get(market.code, r".*[A-Z].*")
        if (
            market.code not in ("US", "FX", "CRYPTO")
            and (market == _FUTURES or market.futures == clues.futures)
            and {currency.upper() for currency in clues.currencies} <= {str(market.currency).upper()}
            and sum(bool(re.fullmatch(form, ticker)) for ticker in tickers) >= 0.9 * len(tickers)
        ):
            yield market


def _fitting_markets(
    bars: pl.DataFrame, possible: list[Market], assumed: Assumptions
) -> dict[Market, _Dates]:
    """Keep the markets whose calendar and session the bars fit, best first."""
    weekly = assumed.timeframe is Timeframe.W1
    by_zone: dict[str | None, pl.DataFrame] = {}
    by_calendar: dict[str, _Dates] = {}
    fitting = {}
    _warn_of_wait(possible)
    for market in possible:
        if not market.calendar:
            continue
        if (zone := market.zone if assumed.timeframe.intraday and assumed.zone else None) not in by_zone:
            by_zone[zone] = _days(_dated(bars, market))
        if market.calendar not in by_calendar:
            by_calendar[market.calendar] = _compare(by_zone[zone], market)
        dates = by_calendar[market.calendar]
        if weekly:
            fitting[market] = dates._replace(holes=0, holidays=0)
        elif dates.fits:
            timed = assumed.timeframe.intraday and not market.round_the_clock
            session = _session(bars, market, assumed.timeframe) if timed else None
            if not session or (session.fits(market) and (session.covered or session.days < 2)):
                fitting[market] = dates
    return dict(sorted(fitting.items(), key=lambda item: (item[1].errors, -item[1].holidays)))


def _several(problem: str, markets: list[Market]) -> Misfit:
    named = name_some([*map(_place, markets)], _FEW_MARKETS)
    return Misfit(
        f"{problem}. The markets that fit are {named}. Change the command if it is not the first.",
        {"market": markets[0].code},
    )


def _other_market(
    bars: pl.DataFrame, symbols: list[str], clues: Clues, problem: str, assumed: Assumptions
) -> Misfit:
    days, one = _days(_dated(bars, _CRYPTO)), len(symbols) == 1
    weekends = days.filter("moved", _DATE.dt.weekday() > 5).height
    if assumed.timeframe is not Timeframe.W1 and weekends >= max(2, days.height / 4):
        advice = f"{problem}. It trades all week, like a coin."
        if one and symbols[0] != SYMBOL and symbols[0].isalpha():
            pair = f"{symbols[0]}-{min(clues.currencies, default='USD')}"
            return Misfit(f"{advice} Change the command if {pair} is not its pair.", {"symbol": pair})
        if one and (symbols[0] == SYMBOL or not assumed.symbol_given):
            return Misfit(f"{advice} Name its pair, like BTC-USD.", {"symbol": SYMBOL})
        return Misfit(advice, {"market": _CRYPTO.code})
    possible = list(_possible_markets(symbols, clues))
    if not possible and one and not assumed.symbol_given and not clues.currencies:
        return Misfit(f"{problem}, nor like any other market's.", {"symbol": SYMBOL})
    pointed_to = [market for market in possible if market in clues.markets]
    if pointed_to and days.height and (fitting := _fitting_markets(bars, pointed_to, assumed)):
        best, dates = next(iter(fitting.items()))
        if len(pointed_to) == 1:
            return Misfit(f"{problem}. It fits {_place(best)}.", {"market": best.code}, dates.holidays >= 5)
        return _several(problem, list(fitting))
    # A few days, or weekly bars, fit most calendars, and loading them all takes seconds.
    telling = days.height >= 20 and assumed.timeframe is not Timeframe.W1
    few = len(possible) <= 2 * _FEW_MARKETS
    fitting = _fitting_markets(bars, possible, assumed) if days.height and (telling or few) else {}
    if not fitting or (len(fitting) > _FEW_MARKETS and next(iter(fitting.values())).holidays < 5):
        found = (
            "Its dates fit no other market's calendar"
            if telling and not fitting
            else "Its dates do not show it"
        )
        return Misfit(f"{problem}. {found}, so name its market, or US if that is right.", {"market": MARKET})
    best, dates = next(iter(fitting.items()))
    if len(fitting) > 1 and not (clues.futures and best == _FUTURES):
        return _several(problem, list(fitting))
    certain = clues.futures if best == _FUTURES else dates.holidays >= 5 or len(possible) == 1
    return Misfit(f"{problem}. The only market that fits is {_place(best)}.", {"market": best.code}, certain)
