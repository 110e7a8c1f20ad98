"""Yahoo's events as splits, price factors and cash per share as traded."""

from collections import defaultdict
from collections.abc import Callable
from datetime import date, timedelta
from fractions import Fraction
from itertools import accumulate
from math import isclose
from operator import mul
from typing import TypeVar

import numpy as np
import polars as pl

from mdlake.model.enums import ActionKind
from mdlake.model.fundamentals import SUB_UNITS
from mdlake.model.markets import Market
from mdlake.model.schemas import ACTIONS
from mdlake.providers.arrays import Days, Floats
from mdlake.providers.yahoo.chart import Chart, Payment, bad_reply

# From Yahoo's split-scaled float32 numbers back to what traded.


_DIGITS = 9  # tell any two float32 values apart
_POWERS = 10.0 ** np.arange(23)  # all exact
_MISMATCH = 0.05  # between a day's intraday and daily prices on one scale


def later_splits(days: Days, splits: dict[date, float]) -> Floats:
    """For each day, the product of the splits that came after it."""
    scale = np.ones(len(days))
    for ex_date, ratio in splits.items():
        scale[days < np.datetime64(ex_date)] *= ratio
    return scale


def as_traded(values: Floats, scale: Floats) -> Floats:
    return np.vstack([restore(values[:4], scale), np.rint(values[4] / scale)])


def restore(served: Floats, scale: Floats) -> Floats:
    """`served * scale`, as the shortest decimal that Yahoo would have served that way."""
    traded = served * scale
    error = _float32_error(served) * scale
    if (scaled := scale != 1).any():
        # Yahoo divides a float32, and rounds the quotient to six decimals before narrowing it again.
        six_decimals = served.round(6).astype(np.float32) == served.astype(np.float32)
        error += scaled * (_float32_error(traded) + six_decimals * 5e-7 * scale)
    size = np.log10(np.abs(traded), out=np.zeros_like(traded), where=np.abs(traded) > 0)
    shortest, error, leading = traded.flatten(), error.ravel(), np.floor(size).astype(np.intp).ravel()
    unsettled = np.flatnonzero(np.isfinite(shortest))
    for digits in range(_DIGITS):
        values, power = shortest[unsettled], _POWERS[(digits - leading[unsettled]).clip(0, len(_POWERS) - 1)]
        candidates = np.rint(values * power) / power
        fits = np.abs(candidates - values) <= error[unsettled]
        shortest[unsettled[fits]] = candidates[fits]
        if not (unsettled := unsettled[~fits]).size:
            break
    return shortest.reshape(traded.shape)


def intraday_scale(symbol: str, intraday: Chart, daily: Chart, splits: dict[date, float]) -> Floats:
    """What each intraday row was divided by. Yahoo has served these both ways, so each day is measured."""
    full = later_splits(intraday.days, splits)
    scale = np.ones(len(full))
    priced = (intraday.values[:4] > 0).all(axis=0)
    affected = np.unique(
        intraday.days[priced & (intraday.days < np.datetime64(max(splits, default=date.min)))]
    )
    measured = {
        day: _measure(day, intraday.values[:4, priced & (intraday.days == day)], daily, splits)
        for day in affected
    }
    for day in affected:
        rows = intraday.days == day
        # A day with no daily bar to go by follows the nearest one between the same splits.
        alike = [day] if measured[day] else np.unique(intraday.days[full == full[rows][0]])
        known = [other for other in alike if measured.get(other)]
        if not known:
            raise bad_reply(symbol, f"its intraday prices of {day}, before a split, fit no daily bar")
        scale[rows] = measured[min(known, key=lambda other: abs(other - day))]
    return scale


def _measure(day: np.datetime64, prices: Floats, daily: Chart, splits: dict[date, float]) -> float | None:
    bars = daily.values[:4, daily.days == day]
    if not bars.size or not (bars > 0).all():
        return None
    later = [splits[ex_date] for ex_date in sorted(splits) if np.datetime64(ex_date) > day]
    summary = np.array([prices[0, 0], prices[1].max(), prices[2].min(), prices[3, -1]])
    observed = np.median(bars[:, -1] * np.prod(later) / summary)
    # None of the splits, all of them, or only the older or the newer ones.
    candidates = np.array([1, *accumulate(later, mul), *accumulate(reversed(later), mul)])
    misses = np.abs(np.log(candidates / observed))
    return float(candidates[misses.argmin()]) if misses.min() < _MISMATCH else None


def _float32_error(values: Floats) -> Floats:
    return np.spacing(np.abs(values).astype(np.float32)).astype(np.float64) / 2


# Decide whether the dividend that Yahoo lists for a fund already includes that day's capital gain.


_Number = TypeVar("_Number", float, pl.Expr)


def paid_besides(dividend: _Number, gain: _Number, before: _Number, after: _Number) -> bool | pl.Expr:
    """Tell whether the gain was paid on top of the dividend, given the closes around the ex-date.

    A dividend that is large enough to include the gain is taken to do so, unless the price falls by
    almost exactly both. A fall that is merely nearer to their sum may be the market's own.
    """
    miss = abs(before - after - dividend - gain)
    return (dividend < gain) | ((dividend != gain) & (miss < gain / 5) & (miss < before / 100))


# What one unit of the first currency bought of the second on the day before a date, if known.
Rate = Callable[[str, str, date], float | None]
# Fetches the stock market's chart for the same days, if there is one.
Index = Callable[[], Chart | None]

_ANY_BONUS_RATIO = frozenset(["XIST", "XTAI", "XSHG", "XSHE"])


def read_actions(
    chart: Chart,
    splits: dict[date, float],
    market: Market,
    span: tuple[date, date],
    rate: Rate,
    index: Index,
) -> tuple[pl.DataFrame, tuple[date, date] | None]:
    """The actions inside `span`, and the part of it for which they are complete."""
    first, last = span
    # Unusable and repeated events are passed on, so that the merge quarantines them.
    rows = [
        (day, ActionKind.SPLIT, ratio)
        if not 0 < ratio < np.inf or _is_share_split(ratio, market)
        else (day, ActionKind.FACTOR, 1 / ratio)
        for day, ratio in (splits | chart.unapplied_splits).items()
        if first <= day <= last and ratio != 1
    ]
    rows += [
        (day, ActionKind.DIVIDEND, np.nan)
        for day, payment in [*chart.dividends, *chart.gains]
        if first <= day <= last and payment.amount is None
    ]
    dividends, gains = (
        _cash(payments, chart.meta.currency, span, rate) for payments in (chart.dividends, chart.gains)
    )
    for day, gain in gains.items():
        if not _includes_gain(chart, day, dividends[day], gain, index):
            dividends[day] += gain
    if dividends:
        scale = later_splits(np.array(list(dividends), dtype="datetime64[D]"), splits)
        for day, cash in zip(
            dividends, restore(np.array(list(dividends.values())), scale).tolist(), strict=True
        ):
            if np.isnan(cash):
                first = max(first, day + timedelta(days=1))
            elif cash:
                rows.append((day, ActionKind.DIVIDEND, cash))
    columns = [list(column) for column in zip(*sorted(rows), strict=True)]
    return pl.DataFrame(columns or None, ACTIONS, orient="col"), (first, last) if first <= last else None


def _is_share_split(ratio: float, market: Market) -> bool:
    """Yahoo books a spin-off as a split such as 1324:1000, which no company would declare."""
    if ratio < 1 or market.code in _ANY_BONUS_RATIO:
        return True
    declared = isclose(Fraction(ratio).limit_denominator(100), ratio, rel_tol=1e-6)
    rounded_thirds = abs(ratio * 3 - round(ratio * 3)) < 0.0011 and ratio > 1.1
    return declared or rounded_thirds


def _cash(
    payments: list[tuple[date, Payment]], unit: str | None, span: tuple[date, date], rate: Rate
) -> defaultdict[date, float]:
    """Each day's total in the unit of the prices; NaN where no exchange rate is known."""
    totals: defaultdict[date, float] = defaultdict(float)
    for day, payment in payments:
        if payment.amount is None or not span[0] <= day <= span[1]:
            continue
        amount = payment.amount
        if unit and payment.currency and payment.currency != unit:
            paid, paid_parts = SUB_UNITS.get(payment.currency, (payment.currency, 1))
            quoted, quoted_parts = SUB_UNITS.get(unit, (unit, 1))
            exchange = 1 if paid == quoted else rate(paid, quoted, day) or np.nan
            amount *= exchange * quoted_parts / paid_parts
        totals[day] += amount
    return totals


def _includes_gain(chart: Chart, day: date, dividend: float, gain: float, index: Index) -> bool:
    """Tell whether the dividend includes the gain. A fall by both is no proof if the market fell as far."""
    if not dividend >= gain:
        return False
    before, after = _closes_around(chart, day)
    if not paid_besides(dividend, gain, before, after):
        return True
    market = index()
    market_before, market_after = _closes_around(market, day) if market else (np.nan, np.nan)
    return 1 - market_after / market_before > gain / before / 2


def _closes_around(chart: Chart, day: date) -> tuple[float, float]:
    """Give the last close before a day and the close on it, or NaN for both."""
    closes, ex_date = chart.values[3], np.datetime64(day)
    before, after = (closes[side & (closes > 0)] for side in (chart.days < ex_date, chart.days == ex_date))
    return (float(before[-1]), float(after[0])) if before.size and after.size else (np.nan, np.nan)
