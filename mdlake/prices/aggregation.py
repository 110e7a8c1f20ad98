"""How several bars become one longer bar.

Stored timeframes, `weekly()` and `monthly()`, candles from trades and zoomed charts all use these rules.
"""

from collections.abc import Collection

import polars as pl

from mdlake.model.markets import MARKETS
from mdlake.model.schemas import OHLCV

FACTORS = ["forward", "forward_split"]
EVERY_DAY = [code for code, market in MARKETS.items() if market.calendar == "24/7"]
# A month can end on a Sunday session in these. Tel Aviv had such sessions until 2026.
ON_SUNDAYS = [code for code, market in MARKETS.items() if 7 not in market.weekend or code == "XTAE"]
_TOTALS = {"high": pl.Expr.max, "low": pl.Expr.min, "volume": pl.Expr.sum}


def aggregate(name: str, parts: pl.Expr) -> pl.Expr:
    """Combine one of the OHLCV columns over a group of bars in time order.

    The result is null if any value that it depends on is null, so a high is never taken from only some days.
    """
    if name in _TOTALS:
        return pl.when(parts.null_count() == 0).then(_TOTALS[name](parts)).alias(name)
    return (parts.first() if name == "open" else parts.last()).alias(name)


def aggregate_bars(columns: Collection[str] = OHLCV) -> list[pl.Expr]:
    """Combine the OHLCV columns that are among `columns`, for `group_by(...).agg`.

    If the forward factors are among them too, earlier bars are first adjusted for the splits and dividends
    inside the group. The result is then in the prices and shares of its last bar, and has that bar's factors.
    """
    parts = {name: pl.col(name) for name in OHLCV if name in columns}
    if not set(FACTORS) <= set(columns):
        return [aggregate(name, each) for name, each in parts.items()]
    price, shares = (pl.col(name) / pl.col(name).last() for name in FACTORS)
    scales = {"open": price, "high": price, "low": price, "volume": 1 / shares}
    adjusted = {name: each * scales[name] if name in scales else each for name, each in parts.items()}
    return [*(aggregate(name, each) for name, each in adjusted.items()), pl.col(FACTORS).last()]


def period_end(period: str, day: pl.Expr, weekends: pl.Expr) -> pl.Expr:
    """Give the date of the day, week or month that holds `day`: the last day on which it could trade.

    `weekends` is true for a market that trades every day. In any other market, a weekend bar belongs to the
    period after it, so that no earlier date can see it.
    """
    last_weekday = pl.when(weekends).then(7).otherwise(5)

    def month_end(inside: pl.Expr) -> pl.Expr:
        end = inside.dt.month_end()
        return end - pl.duration(days=(end.dt.weekday() - last_weekday).clip(0))

    if period == "week":
        return (day.to_physical() + (last_weekday - day.dt.weekday()) % 7).cast(pl.Date)
    if period == "month":
        later = month_end(day + pl.duration(days=7))
        return pl.when(month_end(day) >= day).then(month_end(day)).otherwise(later)
    return day
