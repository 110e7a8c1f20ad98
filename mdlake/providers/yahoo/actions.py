"""Turn Yahoo's events into splits, price factors and dividends per share as traded."""

from collections import defaultdict
from collections.abc import Callable
from datetime import date, timedelta
from typing import TypeVar

import numpy as np
import polars as pl

from mdlake.model.enums import ActionKind
from mdlake.model.fundamentals import SUB_UNITS
from mdlake.model.markets import Market
from mdlake.model.schemas import ACTIONS
from mdlake.providers.spin_offs import split_or_factor
from mdlake.providers.yahoo.chart import Chart, Payment
from mdlake.providers.yahoo.prices import later_splits, restore

_Number = TypeVar("_Number", float, pl.Expr)

# Returns the exchange rate from the first currency to the second on the day before a date, if known.
Rate = Callable[[str, str, date], float | None]
# Fetches the stock market's chart for the same days, if there is one.
Index = Callable[[], Chart | None]


def read_actions(
    chart: Chart, market: Market, span: tuple[date, date], rate: Rate, index: Index
) -> tuple[pl.DataFrame, tuple[date, date] | None]:
    """Return the actions inside `span`, and the part of `span` for which they are complete."""
    first, last = span
    # Unusable and repeated events are passed on, so that the merge quarantines them.
    rows = [
        (day, *split_or_factor(ratio, market))
        for day, ratio in (chart.splits | chart.unapplied_splits).items()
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
        scale = later_splits(np.array(list(dividends), dtype="datetime64[D]"), chart.splits)
        amounts = restore(np.array(list(dividends.values())), scale).tolist()
        for day, cash in zip(dividends, amounts, strict=True):
            if np.isnan(cash):
                first = max(first, day + timedelta(days=1))
            elif cash:
                rows.append((day, ActionKind.DIVIDEND, cash))
    columns = [list(column) for column in zip(*sorted(rows), strict=True)]
    return pl.DataFrame(columns or None, ACTIONS, orient="col"), (first, last) if first <= last else None


def _cash(
    payments: list[tuple[date, Payment]], unit: str | None, span: tuple[date, date], rate: Rate
) -> defaultdict[date, float]:
    """Sum each day's payments in the currency of the prices. A sum is NaN if an exchange rate is unknown."""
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
    """Tell whether a fund's dividend already includes that day's capital gain.

    A price that falls by the sum of both is no proof that they were separate if the market fell as far.
    """
    if not dividend >= gain:
        return False
    before, after = _closes_around(chart, day)
    if not paid_besides(dividend, gain, before, after):
        return True
    market = index()
    market_before, market_after = _closes_around(market, day) if market else (np.nan, np.nan)
    return 1 - market_after / market_before > gain / before / 2


def paid_besides(dividend: _Number, gain: _Number, before: _Number, after: _Number) -> bool | pl.Expr:
    """Tell whether the gain was paid on top of the dividend, given the closes around the ex-date.

    A dividend that is large enough to include the gain is taken to do so, unless the price falls by
    almost exactly both. A fall that is merely nearer to their sum may be the market's own.
    """
    miss = abs(before - after - dividend - gain)
    return (dividend < gain) | ((dividend != gain) & (miss < gain / 5) & (miss < before / 100))


def _closes_around(chart: Chart, day: date) -> tuple[float, float]:
    """Return the last close before a day and the close on it, or NaN for both."""
    closes, ex_date = chart.values[3], np.datetime64(day)
    before, after = (closes[side & (closes > 0)] for side in (chart.days < ex_date, chart.days == ex_date))
    return (float(before[-1]), float(after[0])) if before.size and after.size else (np.nan, np.nan)
