"""What really traded in the simulation. Every draw is made day by day, so more days change no earlier one."""

from dataclasses import dataclass, replace
from datetime import date
from functools import cache
from hashlib import blake2b

import numpy as np
import polars as pl

from mdlake.model.calendars import LAST_DAY, sessions
from mdlake.model.listing import Listing
from mdlake.model.markets import Market
from mdlake.model.terms import ActionKind, AssetClass
from mdlake.providers.arrays import Days, Floats, Seconds

FIRST_DAY = date(2021, 1, 1)
_SPLITS_A_DAY = 1 / 1_000
_QUARTER = 63


@dataclass(frozen=True)
class Character:
    level: float
    volatility: float  # of a day
    memory: float  # the days that it takes to drift back to its level
    beta: float = 0
    growth: float = 0  # in a day
    volume: float = 0


_KNOWN = {
    "VIX": Character(18, 0.05, 20, beta=-4),
    "US10Y": Character(4, 0.012, 150),
    "DXY": Character(101, 0.0035, 200, beta=-0.1),
    "SPY": Character(400, 0.001, 2_000, 1, 3e-4, 7e7),
    "QQQ": Character(330, 0.004, 2_000, 1.2, 3.5e-4, 4e7),
    "BTC": Character(50_000, 0.02, 130, 0.8, 2e-4, 3e4),
    "ETH": Character(2_500, 0.028, 150, 1, 1e-4, 4e5),
    "CL": Character(75, 0.018, 100, volume=3e5),
    "GC": Character(2_000, 0.009, 400, growth=3e-4, volume=2e5),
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


def dice(*key: object) -> np.random.Generator:
    return np.random.default_rng(int.from_bytes(blake2b(repr(key).encode(), digest_size=8).digest()))


@cache
def sessions_of(market: Market) -> Sessions:
    table = sessions(market, FIRST_DAY, LAST_DAY)
    return Sessions(
        table["date"].to_numpy(), *(table[edge].dt.epoch("s").to_numpy() for edge in ("open", "close"))
    )


def history(seed: int, symbol: str, listing: Listing, count: int) -> History:
    """The final bars of the first `count` sessions."""
    character = _character(seed, symbol, listing)
    shock, trend, mood, gap, up, down, crowd = dice(seed, symbol, "days").standard_normal((count, 7)).T
    volatility = character.volatility * np.exp(0.35 * _wander(mood, 40))
    elapsed = (sessions_of(listing.market).days[:count] - np.datetime64(FIRST_DAY)).astype(np.intp)
    common = character.beta * np.diff(_economy(seed)[elapsed], prepend=0)
    moves = volatility * (shock + 0.08 * _wander(trend, 50)) + common
    memory = character.memory
    close = character.level * np.exp(_fading(moves, memory) * memory + character.growth * np.arange(count))
    reach = np.hypot(volatility, character.beta * 0.006)
    overnight = 0 if listing.market.round_the_clock else 0.3
    first = np.append(character.level, close[:-1]) * np.exp(overnight * (moves + reach * gap))
    high = np.maximum(first, close) * np.exp(reach * (0.05 + 0.4 * np.abs(up)))
    low = np.minimum(first, close) / np.exp(reach * (0.05 + 0.4 * np.abs(down)))
    volume = character.volume * np.exp(0.3 * crowd + 0.25 * np.abs(shock) - 0.2)
    values = np.array([first, high, low, close, volume])
    is_share = listing.asset_class is AssetClass.EQUITY
    actions = _apply_actions(seed, symbol, values) if is_share else []
    decimals = 2 if is_share else max(2, 5 - int(np.log10(character.level) + 1))
    return History(np.vstack([values[:4].round(decimals), np.rint(values[4])]), actions, decimals)


def _character(seed: int, symbol: str, listing: Listing) -> Character:
    base, _, quote = listing.ticker.partition("-")
    size, risk, beta, growth, crowd = dice(seed, symbol, "character").random(5).tolist()
    if listing.asset_class is AssetClass.FX:
        return Character(_IN_DOLLARS.get(base, 0.7) / _IN_DOLLARS.get(quote, 0.7), 0.004, 200)
    if base in _KNOWN and (listing.asset_class is not AssetClass.EQUITY or base in ("SPY", "QQQ")):
        known = _KNOWN[base]
        return replace(known, level=known.level / _KNOWN[quote].level) if quote in _KNOWN else known
    match listing.asset_class:
        case AssetClass.MACRO:
            return Character(3_000 + 9_000 * size, 0.005, 1_000, 0.8, 2e-4)
        case AssetClass.CRYPTO:
            return Character(0.5 * 400**size, 0.035, 150, 1, 0, 1e6)
        case AssetClass.FUTURE:
            return Character(20 * 100**size, 0.014, 200, volume=1e5)
    return Character(
        25 * 12**size, 0.009 + 0.012 * risk, 500, 0.5 + beta, 7e-4 * growth - 1e-4, 1e6 * 30**crowd
    )


def _apply_actions(seed: int, symbol: str, values: Floats) -> list[tuple[int, ActionKind, float]]:
    """Draw dividends and splits, and move the prices after each."""
    count, actions = values.shape[1], []
    pays, size, phase = dice(seed, symbol, "dividends").random(3)
    payouts = range(1 + int(phase * _QUARTER), count, _QUARTER) if pays < 0.7 else range(0)
    draws = dice(seed, symbol, "splits").random(count)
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


@cache
def _economy(seed: int) -> Floats:
    """The logarithm of a level that all instruments share, for every calendar day."""
    shock, mood = dice(seed, "economy").standard_normal(((LAST_DAY - FIRST_DAY).days + 1, 2)).T
    return _fading(0.0065 * shock * np.exp(0.35 * _wander(mood, 60)), 300) * 300


def _wander(noise: Floats, days: float) -> Floats:
    """A slow series with a deviation of about one."""
    return _fading(noise, days) * float(np.sqrt(2 * days))


def _fading(values: Floats, days: float) -> Floats:
    return pl.Series(np.append(0.0, values)).ewm_mean(alpha=1 / days, adjust=False).to_numpy()[1:]
