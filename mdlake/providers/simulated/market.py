"""Generate the simulated market's bars, actions and fundamentals.

`history` draws what really traded. Every number is drawn day by day, so adding days changes no earlier one.
`page` shows that history as a real feed would at one moment, with revised, corrupt and unfinished bars.
"""

from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from functools import cache
from hashlib import blake2b
from math import ceil, prod

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mdlake.model.calendars import LAST_DAY, local_date, sessions
from mdlake.model.enums import ActionKind, AssetClass
from mdlake.model.fundamentals import SUB_UNITS, Facts
from mdlake.model.markets import Market
from mdlake.model.schemas import ACTIONS, bar_schema
from mdlake.model.symbols import Listing
from mdlake.providers.arrays import Days, Floats, Seconds, bar_frame, days_between, instants
from mdlake.providers.contract import Page, Request

FIRST_DAY = date(2021, 1, 1)
_SPLITS_A_DAY = 1 / 1_000
_QUARTER = 63

_INDUSTRIES = [
    ("Technology", "Semiconductors"),
    ("Technology", "Software"),
    ("Financial Services", "Banks"),
    ("Healthcare", "Drug Manufacturers"),
    ("Industrials", "Airlines"),
    ("Consumer Cyclical", "Retail"),
    ("Energy", "Oil & Gas"),
    ("Utilities", "Electricity"),
]
_FUNDS = ("SPY", "QQQ")
_QUARTER_LENGTH = 91
_ANNOUNCED_SESSIONS_AHEAD = 20

_INTRADAY_PAGE = timedelta(days=90)
_REVISED = 0.15
_SETTLES_IN = 3
_CORRUPT_FOR_A_DAY = 1 / 60
_CORRUPT_FOREVER = 1 / 15_000


@dataclass(frozen=True)
class Profile:
    """How an instrument's price and volume behave."""

    level: float
    volatility: float  # of a day
    memory: float  # the days that it takes to drift back to its level
    beta: float = 0
    growth: float = 0  # in a day
    volume: float = 0


_KNOWN = {
    "VIX": Profile(18, 0.05, 20, beta=-4),
    "US10Y": Profile(4, 0.012, 150),
    "DXY": Profile(101, 0.0035, 200, beta=-0.1),
    "SPY": Profile(400, 0.001, 2_000, 1, 3e-4, 7e7),
    "QQQ": Profile(330, 0.004, 2_000, 1.2, 3.5e-4, 4e7),
    "BTC": Profile(50_000, 0.02, 130, 0.8, 2e-4, 3e4),
    "ETH": Profile(2_500, 0.028, 150, 1, 1e-4, 4e5),
    "CL": Profile(75, 0.018, 100, volume=3e5),
    "GC": Profile(2_000, 0.009, 400, growth=3e-4, volume=2e5),
}
_IN_DOLLARS = {"USD": 1, "EUR": 1.1, "GBP": 1.3, "CHF": 1.1, "JPY": 1 / 140, "TRY": 1 / 30, "INR": 1 / 83}


@dataclass(frozen=True)
class Sessions:
    days: Days
    opens: Seconds
    closes: Seconds


@dataclass(frozen=True)
class History:
    values: Floats  # open, high, low, close and volume, a row each
    actions: list[tuple[int, ActionKind, float]]  # by session number
    decimals: int


def page(seed: int, request: Request, start: datetime) -> Page:
    """Return the bars and actions of a request as the feed shows them at `request.now`."""
    listing, now = request.listing, request.now
    sessions = sessions_of(listing.market)
    opened = int(np.searchsorted(sessions.opens, now.timestamp()))
    today = local_date(listing.market, now)
    # An action is known from the start of its day.
    known = int(np.searchsorted(sessions.days, np.datetime64(today), "right"))
    if not opened:
        return Page(pl.DataFrame(schema=bar_schema(request.timeframe)))
    truth = history(seed, request.provider_symbol, listing, max(opened, known))
    feed = _Feed((seed, request.provider_symbol), truth, sessions, opened, now.timestamp())
    end, next_start = request.end, None
    if request.timeframe.intraday:
        if start + _INTRADAY_PAGE < min(end, now):
            end = next_start = start + _INTRADAY_PAGE
        bars = feed.intraday(start, end, request.timeframe.length // timedelta(minutes=1))
    else:
        bars = feed.daily(days_between(sessions.days[:opened], listing.market, start, end))
    first = min(local_date(listing.market, start), request.actions_from or today, today)
    dated = [(sessions.days[day].item(), kind.value, value) for day, kind, value in truth.actions]
    actions = pl.DataFrame(sorted(row for row in dated if first <= row[0] <= today), ACTIONS, orient="row")
    return Page(bars, actions, (first, today), next_start, listing.currency, f"{listing.ticker} (simulated)")


@dataclass(frozen=True)
class _Feed:
    key: tuple[int, str]
    truth: History
    sessions: Sessions
    opened: int  # how many sessions have begun
    now: float

    def daily(self, rows: NDArray[np.bool_]) -> pl.DataFrame:
        values = self.truth.values[:, : self.opened].copy()
        closed = int(np.searchsorted(self.sessions.closes, self.now, "right"))
        if closed < self.opened:
            values[:, -1] = self._session(closed, 24 * 60 * 2)[1][:, 0]
        self._distort(values[:, :closed])
        return bar_frame(pl.Series("date", self.sessions.days[: self.opened][rows]), values[:, rows])

    def intraday(self, start: datetime, end: datetime, minutes: int) -> pl.DataFrame:
        first = int(np.searchsorted(self.sessions.closes, start.timestamp(), "right"))
        stop = min(self.opened, int(np.searchsorted(self.sessions.opens, end.timestamp())))
        days = [self._session(day, minutes) for day in range(first, stop)]
        seconds = np.concatenate([np.empty(0, np.int64), *(times for times, _ in days)])
        values = np.hstack([np.empty((5, 0)), *(bars for _, bars in days)])
        rows = (seconds >= start.timestamp()) & (seconds < end.timestamp())
        return bar_frame(instants(seconds[rows]), values[:, rows])

    def _distort(self, values: Floats) -> None:
        """Turn final daily bars into what the feed says of them today."""
        count = values.shape[1]
        revised, delay, slip, corrupt, how = _generator(*self.key, "faults").random((count, 5)).T
        age = np.arange(count)[::-1]
        early = (revised < _REVISED) & (age <= delay * _SETTLES_IN)
        first_print = (values[3] * (1 + 0.002 * (slip - 0.5))).round(self.truth.decimals)
        values[3, early] = first_print.clip(values[2], values[1])[early]
        values[4, early] = np.rint(values[4, early] * 0.97)
        bad = corrupt < np.where(age == 0, _CORRUPT_FOR_A_DAY, _CORRUPT_FOREVER)
        swapped = bad & (how < 0.5)
        values[1:3, swapped] = values[2:0:-1, swapped]
        values[3, bad & ~swapped] = np.nan

    def _session(self, day: int, minutes: int) -> tuple[Seconds, Floats]:
        """Cut a session's bars so far from one price path that agrees with its final daily bar."""
        opening, (first, high, low, close, volume) = self.sessions.opens[day], self.truth.values[:, day]
        length = int(self.sessions.closes[day] - opening) // 60
        steps, crowd = _generator(*self.key, "minutes", day).standard_normal((2, length))
        share = np.linspace(0, 1, length + 1)
        walk = np.append(0, steps.cumsum())
        walk -= share * walk[-1]
        spare = high - low - abs(close - first) / 2
        path = (first + share * (close - first) + walk * 0.8 * spare / np.ptp(walk)).clip(low, high)
        order = path[1:-1].argsort(kind="stable") + 1
        path[order[0]], path[order[-1]] = low, high
        path = path.round(self.truth.decimals)
        busy = np.append(0, ((1 + 8 * (share[1:] - 0.5) ** 2) * np.exp(0.5 * crowd)).cumsum())
        traded = np.rint(volume * busy / busy[-1])

        elapsed = min(length, ceil((self.now - opening) / 60))
        starts = np.arange(0, elapsed, minutes)
        ends = np.append(starts[1:], elapsed)
        highs = np.maximum(np.maximum.reduceat(path[:elapsed], starts), path[ends])
        lows = np.minimum(np.minimum.reduceat(path[:elapsed], starts), path[ends])
        return opening + 60 * starts, np.array(
            [path[starts], highs, lows, path[ends], traded[ends] - traded[starts]]
        )


def history(seed: int, symbol: str, listing: Listing, count: int) -> History:
    """Generate the final bars and the actions of the first `count` sessions."""
    profile = _profile(seed, symbol, listing)
    shock, trend, mood, gap, up, down, crowd = _generator(seed, symbol, "days").standard_normal((count, 7)).T
    volatility = profile.volatility * np.exp(0.35 * _wander(mood, 40))
    elapsed = (sessions_of(listing.market).days[:count] - np.datetime64(FIRST_DAY)).astype(np.intp)
    common = profile.beta * np.diff(_economy(seed)[elapsed], prepend=0)
    moves = volatility * (shock + 0.08 * _wander(trend, 50)) + common
    memory = profile.memory
    close = profile.level * np.exp(_ewm(moves, memory) * memory + profile.growth * np.arange(count))
    reach = np.hypot(volatility, profile.beta * 0.006)
    overnight = 0 if listing.market.round_the_clock else 0.3
    first = np.append(profile.level, close[:-1]) * np.exp(overnight * (moves + reach * gap))
    high = np.maximum(first, close) * np.exp(reach * (0.05 + 0.4 * np.abs(up)))
    low = np.minimum(first, close) / np.exp(reach * (0.05 + 0.4 * np.abs(down)))
    volume = profile.volume * np.exp(0.3 * crowd + 0.25 * np.abs(shock) - 0.2)
    values = np.array([first, high, low, close, volume])
    is_share = listing.asset_class is AssetClass.EQUITY
    actions = _apply_actions(seed, symbol, values) if is_share else []
    decimals = 2 if is_share else max(2, 5 - int(np.log10(profile.level) + 1))
    return History(np.vstack([values[:4].round(decimals), np.rint(values[4])]), actions, decimals)


def _profile(seed: int, symbol: str, listing: Listing) -> Profile:
    base, _, quote = listing.ticker.partition("-")
    size, risk, beta, growth, crowd = _generator(seed, symbol, "character").random(5).tolist()
    if listing.asset_class is AssetClass.FX:
        return Profile(_IN_DOLLARS.get(base, 0.7) / _IN_DOLLARS.get(quote, 0.7), 0.004, 200)
    if base in _KNOWN and (listing.asset_class is not AssetClass.EQUITY or base in ("SPY", "QQQ")):
        known = _KNOWN[base]
        return replace(known, level=known.level / _KNOWN[quote].level) if quote in _KNOWN else known
    match listing.asset_class:
        case AssetClass.MACRO:
            return Profile(3_000 + 9_000 * size, 0.005, 1_000, 0.8, 2e-4)
        case AssetClass.CRYPTO:
            return Profile(0.5 * 400**size, 0.035, 150, 1, 0, 1e6)
        case AssetClass.FUTURE:
            return Profile(20 * 100**size, 0.014, 200, volume=1e5)
    return Profile(
        25 * 12**size, 0.009 + 0.012 * risk, 500, 0.5 + beta, 7e-4 * growth - 1e-4, 1e6 * 30**crowd
    )


def _apply_actions(seed: int, symbol: str, values: Floats) -> list[tuple[int, ActionKind, float]]:
    """Draw dividends and splits, and move the prices after each."""
    count, actions = values.shape[1], []
    pays, size, phase = _generator(seed, symbol, "dividends").random(3)
    payouts = range(1 + int(phase * _QUARTER), count, _QUARTER) if pays < 0.7 else range(0)
    draws = _generator(seed, symbol, "splits").random(count)
    splits = [] if symbol in _KNOWN else np.flatnonzero(draws < _SPLITS_A_DAY).tolist()
    for day in sorted({*payouts, *splits} - {0}):
        close = values[3, day - 1]
        if day in splits:
            ratio = 0.2 if close < 15 else 1.5 if close < 40 else 2.0 if close < 200 else 4.0
            actions.append((day, ActionKind.SPLIT, ratio))
            values[:4, day:] /= ratio
            values[4, day:] *= ratio
            close /= ratio
        if day in payouts:
            cash = max(0.01, round(float(close * (0.002 + 0.006 * size)), 2))
            actions.append((day, ActionKind.DIVIDEND, cash))
            values[:4, day:] *= 1 - cash / close
    return actions


def fundamentals(seed: int, symbol: str, listing: Listing, now: datetime) -> Facts | None:
    """Make up fundamentals that agree with the simulated prices, splits and dividends."""
    sessions, today = sessions_of(listing.market), local_date(listing.market, now)
    closed = int(np.searchsorted(sessions.closes, now.timestamp(), "right"))
    if not closed:
        return None
    name = f"{listing.ticker} (simulated)"
    currency, units = SUB_UNITS.get(listing.currency or "", (listing.currency, 1))
    if symbol in _FUNDS:
        return Facts(name, currency=currency)
    truth = history(seed, symbol, listing, min(closed + _ANNOUNCED_SESSIONS_AHEAD, len(sessions.days)))
    kind, size, valuation, margin, equity, phase = _generator(seed, symbol, "company").random(6).tolist()
    first_shares = round(1e8 * 50**size, -4)
    splits = [ratio for day, action, ratio in truth.actions if action is ActionKind.SPLIT and day < closed]
    shares = first_shares * prod(splits)
    first, last = (float(truth.values[3, day]) / units for day in (0, closed - 1))
    profit = first_shares * first / (9 + 25 * valuation) * 1.06 ** ((today - FIRST_DAY).days / 365)
    pe = shares * last / profit
    payouts: list[date] = [
        sessions.days[day].item()
        for day, action, _ in truth.actions
        if action is ActionKind.DIVIDEND and day >= closed
    ]
    # Whole weeks apart, so that results always come on the same weekday.
    results = FIRST_DAY + timedelta(weeks=int(phase * 13), days=4 + int(kind * 3))
    sector, industry = _INDUSTRIES[int(kind * len(_INDUSTRIES))]
    return Facts(
        name,
        sector,
        industry,
        currency=currency,
        market_value=round(shares * last),
        shares=shares,
        pe=round(pe, 2),
        forward_pe=round(pe / 1.06, 2),
        price_to_book=round(pe * (0.08 + 0.2 * equity), 2),
        price_to_sales=round(pe * (0.05 + 0.2 * margin), 2),
        ev_to_ebitda=round(pe * 0.6, 2),
        next_earnings=today + timedelta(days=(results - today).days % _QUARTER_LENGTH),
        next_ex_dividend=min(payouts, default=None),
    )


@cache
def sessions_of(market: Market) -> Sessions:
    table = sessions(market, FIRST_DAY, LAST_DAY)
    return Sessions(
        table["date"].to_numpy(), *(table[edge].dt.epoch("s").to_numpy() for edge in ("open", "close"))
    )


def _generator(*key: object) -> np.random.Generator:
    """Return a random generator that is seeded by `key`."""
    return np.random.default_rng(int.from_bytes(blake2b(repr(key).encode(), digest_size=8).digest()))


@cache
def _economy(seed: int) -> Floats:
    """Generate the logarithm of a market level that all instruments share, for every calendar day."""
    shock, mood = _generator(seed, "economy").standard_normal(((LAST_DAY - FIRST_DAY).days + 1, 2)).T
    return _ewm(0.0065 * shock * np.exp(0.35 * _wander(mood, 60)), 300) * 300


def _wander(noise: Floats, days: float) -> Floats:
    """Smooth noise into a slow series with a standard deviation of about one."""
    return _ewm(noise, days) * float(np.sqrt(2 * days))


def _ewm(values: Floats, days: float) -> Floats:
    return pl.Series(np.append(0.0, values)).ewm_mean(alpha=1 / days, adjust=False).to_numpy()[1:]
