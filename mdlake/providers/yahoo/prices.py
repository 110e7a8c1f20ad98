"""Recover prices and volumes as traded from Yahoo's split-adjusted float32 numbers."""

from datetime import date
from itertools import accumulate
from operator import mul

import numpy as np

from mdlake.providers.arrays import Days, Floats
from mdlake.providers.yahoo.chart import Chart, bad_reply

_DIGITS = 9  # enough to tell any two float32 values apart
_POWERS = 10.0 ** np.arange(23)  # all exact
_MISMATCH = 0.05  # between a day's intraday and daily prices on one scale


def as_traded(values: Floats, scale: Floats) -> Floats:
    """Undo the split adjustment of an array of open, high, low, close and volume."""
    return np.vstack([restore(values[:4], scale), np.rint(values[4] / scale)])


def later_splits(days: Days, splits: dict[date, float]) -> Floats:
    """Return for each day the product of the splits that came after it."""
    scale = np.ones(len(days))
    for ex_date, ratio in splits.items():
        scale[days < np.datetime64(ex_date)] *= ratio
    return scale


def restore(served: Floats, scale: Floats) -> Floats:
    """Multiply `served` by `scale`, and round to the shortest decimal that Yahoo would serve as `served`."""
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


def intraday_scale(symbol: str, intraday: Chart, daily: Chart) -> Floats:
    """Return the split ratio that each intraday row was divided by.

    Yahoo has served intraday prices both adjusted and unadjusted, so each day is compared with its daily bar.
    """
    splits = daily.splits
    full = later_splits(intraday.days, splits)
    scale = np.ones(len(full))
    priced = (intraday.values[:4] > 0).all(axis=0)
    affected = np.unique(
        intraday.days[priced & (intraday.days < np.datetime64(max(splits, default=date.min)))]
    )
    measured = {
        day: _measure(day, intraday.values[:4, priced & (intraday.days == day)], daily) for day in affected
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


def _measure(day: np.datetime64, prices: Floats, daily: Chart) -> float | None:
    """Return the ratio that makes a day's intraday prices match its daily bar, if there is one."""
    bars = daily.values[:4, daily.days == day]
    if not bars.size or not (bars > 0).all():
        return None
    later = [ratio for ex_date, ratio in sorted(daily.splits.items()) if np.datetime64(ex_date) > day]
    summary = np.array([prices[0, 0], prices[1].max(), prices[2].min(), prices[3, -1]])
    observed = np.median(bars[:, -1] * np.prod(later) / summary)
    # None of the splits, all of them, or only the older or the newer ones.
    candidates = np.array([1, *accumulate(later, mul), *accumulate(reversed(later), mul)])
    misses = np.abs(np.log(candidates / observed))
    return float(candidates[misses.argmin()]) if misses.min() < _MISMATCH else None


def _float32_error(values: Floats) -> Floats:
    return np.spacing(np.abs(values).astype(np.float32)).astype(np.float64) / 2
