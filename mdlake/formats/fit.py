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

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta

import polars as pl

from mdlake.formats.market_hours import (
    QUARTER_HOUR,
    CalendarFit,
    SessionFit,
    by_day,
    calendar_fit,
    foreign_holidays,
    in_sessions,
    on_closed_days,
    session_fit,
    session_fits,
    warn_of_wait,
    with_moves,
)
from mdlake.formats.rows import MARKET, SYMBOL, ZONE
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
_FEW_MARKETS = 6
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
    """How bars were read, and which parts of that were stated and not assumed."""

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
            sessions = session_fits(times, market, assumed.timeframe)
            parts.update(
                part
                for part, session in sessions.items()
                if session.is_doubtful(market) or (bare and session.may_be_foreign(assumed.timeframe))
            )
    if _has_calendar(market, assumed):
        parts.update(on_closed_days(bars, market)["part"].unique())
    if market == _CRYPTO and assumed.timeframe is Timeframe.D1:
        parts.update(part for part, clues in assumed.clues.items() if clues.guessed_pair)
    if bare:
        parts.update(part for part, clues in assumed.clues.items() if clues != Clues())
        if assumed.timeframe is Timeframe.D1:
            parts.update(foreign_holidays(bars))
        if odd := [symbol for symbol in bare if not has_us_form(symbol)]:
            parts.update(bars.filter(pl.col("symbol").is_in(odd))["part"].unique())
    return parts


def _on_grid(start: pl.Expr, timeframe: Timeframe) -> pl.Expr:
    """Test start times. Bars longer than 15 minutes may start on any quarter hour, as sessions do."""
    return start.dt.epoch("us") % (min(timeframe.length, QUARTER_HOUR) // timedelta(microseconds=1)) == 0


def _overlapping(bars: pl.DataFrame, timeframe: Timeframe) -> list[int]:
    """List the parts in which most bars start before the one next to them has ended."""
    step = _TS.diff().abs()
    steps = bars.select("part", step=pl.when(pl.col("symbol") == pl.col("symbol").shift()).then(step))
    short = (pl.col("step") < timeframe.length).sum()
    counts = steps.filter(pl.col("step") > timedelta(0)).group_by("part").agg(pl.len(), short=short)
    return counts.filter(pl.col("short") >= 5, pl.col("short") * 2 > pl.col("len"))["part"].to_list()


def _has_calendar(market: Market, assumed: Assumptions) -> bool:
    """Tell whether to test the dates. Vendors date weekly and round-the-clock bars in many ways."""
    given = assumed.market_given or assumed.dates_given
    return not (given or market.round_the_clock or assumed.timeframe is Timeframe.W1)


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
        if not market.round_the_clock and (session := session_fit(bars, market, assumed.timeframe)):
            if misfit := _other_clock(bars, market, session, assumed):
                return misfit
            wrong_times = _wrong_times(bars, market, session, bare, assumed)
            if bare and not doubt and (others := _markets_with_its_hours(bars, session, assumed)):
                doubt = "Its bars keep the hours of another market, not those of the US"
                clues = replace(clues, markets=set(others))
    wrong_dates, misdated = _wrong_dates(bars, market, bare) if _has_calendar(market, assumed) else (None, [])
    if wrong_dates and not bare and len(set(assumed.markets.values())) > 1:  # --market would move the others
        return Misfit(
            f"{wrong_dates}. Check its symbol and dates. If they are right, save its rows as a file of their "
            f"own, and pass --market {market.code}."
        )
    if wrong_dates and not bare:
        return Misfit(f"{wrong_dates}. Check its symbol and dates.", override=f"--market {market.code}")
    if wrong_dates and len(misdated) * 2 < len(symbols):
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


def _skips_weekends(bars: pl.DataFrame) -> bool:
    return not bars.select((_DATE.dt.weekday() > 5).any()).item()


def _doubt(symbols: list[str], clues: Clues) -> str | None:
    """Give a reason to think that bare tickers are not US shares, if there is one."""
    if clues.currencies:
        return f"Its prices are in {name_some(sorted(clues.currencies))}, and {symbols[0]} names no market"
    if clues.futures:
        return "It has open interest, which shares do not have"
    odd = [symbol for symbol in symbols if not has_us_form(symbol)]
    if len(odd) * 2 > len(symbols):
        return f"{odd[0]} is not written like a US ticker"
    return clues.doubt and f"{clues.doubt}, and {symbols[0]} names no market"


def _other_holidays(bars: pl.DataFrame, assumed: Assumptions) -> str | None:
    if assumed.timeframe is Timeframe.D1:
        for missing in foreign_holidays(bars).values():
            days = name_some([*map(str, missing)], 3)
            return f"{bars['symbol'][0]} has no prices on {days}, which are holidays outside the US"
    return None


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
    since_open = in_sessions(off, market).select((_TS - pl.col("open")).to_physical())
    if since_open.height and (since_open["ts"] % (timeframe.length // timedelta(microseconds=1)) == 0).all():
        return None
    return Misfit(f"{problem}. Write each bar's opening time.", override="--stamp start")


def _other_clock(
    bars: pl.DataFrame, market: Market, session: SessionFit, assumed: Assumptions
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
    exact: dict[SessionFit, dict[str, str]] = {}  # zones that agree on these days are one reading
    for zone in [market.zone] if assumed.zone else _USUAL_ZONES:
        if not (other := session_fit(written, market, assumed.timeframe, zone)):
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


def _place(market: Market) -> str:
    return "the US market" if market == _US else f"{market.code} ({market.name})"


def _wrong_times(
    bars: pl.DataFrame, market: Market, session: SessionFit, bare: bool, assumed: Assumptions
) -> str | None:
    fits = session.fits_us_hours() if bare else session.fits(market)
    # One day's bars may be any part of it. A stated zone and market leave nothing to correct.
    if fits or session.days < 2 or session.bars < 12 or (assumed.zone and not bare):
        return None
    clock = (_TS.dt.convert_time_zone(market.zone) if assumed.zone else _TS).dt.time()
    first, last = bars.select(first=clock.min(), last=clock.max()).row(0)
    return (
        f"Its bars, read as {first:%H:%M} to {last:%H:%M} in {market.zone}, do not fit the session of "
        f"{_place(market)}"
    )


def _markets_with_its_hours(bars: pl.DataFrame, in_us: SessionFit, assumed: Assumptions) -> list[Market]:
    """Find the markets whose session the times fill to the minute. Some lie within US extended hours."""
    if assumed.zone or not in_us.may_be_foreign(assumed.timeframe):
        return []
    possible = [
        each for each in _possible_markets(bars["symbol"].unique().to_list(), Clues()) if each.calendar
    ]
    warn_of_wait(possible)
    sessions = {market: session_fit(bars, market, assumed.timeframe) for market in possible}
    return [
        market
        for market, session in sessions.items()
        if session and not session.earliest and timedelta(0) <= session.latest <= assumed.timeframe.length
    ]


def _possible_markets(symbols: list[str], clues: Clues) -> Iterator[Market]:
    """Yield the markets that the tickers' form and the columns allow. This needs no calendar."""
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


def _wrong_dates(bars: pl.DataFrame, market: Market, bare: bool) -> tuple[str | None, list[str]]:
    """Say which symbols traded on too many closed days to be a vendor's mistake, and list them."""
    misdated, problem = [], None
    closed = on_closed_days(bars, market)
    suspects = with_moves(bars.filter(pl.col("symbol").is_in(closed["symbol"].unique().implode())), market)
    for (symbol,), own in suspects.partition_by("symbol", as_dict=True).items():
        dates = calendar_fit(by_day(own), market)
        if bare:
            wrong = dates.closed >= max(1 if dates.holes else 2, dates.holidays / 4)
        else:
            wrong = dates.closed >= max(3, dates.holidays / 2)
        if wrong:
            misdated.append(symbol)
            problem = problem or (
                f"{symbol} has prices on {counted(dates.closed, 'day')} on which "
                f"{_place(market)} was closed, such as {closed.filter(symbol=symbol)['date'][0]}"
            )
    return problem, misdated


def _is_plainly_us(bars: pl.DataFrame, assumed: Assumptions) -> bool:
    """Test for three US holidays in a row, since they include one that no other country keeps."""
    if assumed.timeframe is Timeframe.W1 or (days := by_day(with_moves(bars, _US))).is_empty():
        return False
    dates = calendar_fit(days, _US)
    return dates.holidays >= 3 and dates.fits


def _other_market(
    bars: pl.DataFrame, symbols: list[str], clues: Clues, problem: str, assumed: Assumptions
) -> Misfit:
    """Explain why the bars are not from the US, and suggest the markets that fit them."""
    days, one = by_day(with_moves(bars, _CRYPTO)), len(symbols) == 1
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
        unmatched = telling and not fitting
        found = "Its dates fit no other market's calendar" if unmatched else "Its dates do not show it"
        return Misfit(f"{problem}. {found}, so name its market, or US if that is right.", {"market": MARKET})
    best, dates = next(iter(fitting.items()))
    if len(fitting) > 1 and not (clues.futures and best == _FUTURES):
        return _several(problem, list(fitting))
    certain = clues.futures if best == _FUTURES else dates.holidays >= 5 or len(possible) == 1
    return Misfit(f"{problem}. The only market that fits is {_place(best)}.", {"market": best.code}, certain)


def _fitting_markets(
    bars: pl.DataFrame, possible: list[Market], assumed: Assumptions
) -> dict[Market, CalendarFit]:
    """Keep the markets whose calendar and session the bars fit, best first."""
    weekly = assumed.timeframe is Timeframe.W1
    by_zone: dict[str | None, pl.DataFrame] = {}
    by_calendar: dict[str, CalendarFit] = {}
    fitting = {}
    warn_of_wait(possible)
    for market in possible:
        if not market.calendar:
            continue
        if (zone := market.zone if assumed.timeframe.intraday and assumed.zone else None) not in by_zone:
            by_zone[zone] = by_day(with_moves(bars, market))
        if market.calendar not in by_calendar:
            by_calendar[market.calendar] = calendar_fit(by_zone[zone], market)
        dates = by_calendar[market.calendar]
        if weekly:
            fitting[market] = dates._replace(holes=0, holidays=0)
        elif dates.fits:
            timed = assumed.timeframe.intraday and not market.round_the_clock
            session = session_fit(bars, market, assumed.timeframe) if timed else None
            if not session or (session.fits(market) and (session.covered or session.days < 2)):
                fitting[market] = dates
    return dict(sorted(fitting.items(), key=lambda item: (item[1].errors, -item[1].holidays)))


def _several(problem: str, markets: list[Market]) -> Misfit:
    named = name_some([*map(_place, markets)], _FEW_MARKETS)
    return Misfit(
        f"{problem}. The markets that fit are {named}. Change the command if it is not the first.",
        {"market": markets[0].code},
    )


def is_index(symbol: str) -> bool:
    return symbol.startswith("^") or symbol.upper().endswith(".IDX")


def has_us_form(symbol: str) -> bool:
    return symbol == SYMBOL or is_index(symbol) or bool(_US_FORM.fullmatch(symbol.upper()))
