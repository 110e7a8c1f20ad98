"""Measure equity curves: returns, risk, drawdowns, and returns by year and month."""

import math

import numpy as np
import polars as pl

from mdlake.studies.price_grid import Numbers

_DAYS_A_YEAR = 365.25
FIGURES = dict.fromkeys(["total_return", "cagr", "volatility", "sharpe", "max_drawdown"], pl.Float64)


def daily_returns(equity: Numbers) -> Numbers:
    """Return each day's change, with 0 on the first day and after all was lost."""
    returns = np.zeros(equity.shape)
    np.divide(np.diff(equity), equity[..., :-1], out=returns[..., 1:], where=equity[..., :-1] > 0)
    return returns


def sharpe_ratio(returns: Numbers, sessions_a_year: int) -> float | None:
    """Divide the mean return by its standard deviation, for a year. Cash earns nothing."""
    deviation = float(returns.std(ddof=1)) if len(returns) > 1 else 0
    return float(returns.mean()) / deviation * math.sqrt(sessions_a_year) if deviation > 1e-12 else None


def years_between(dates: pl.Series) -> float:
    return float((dates[-1] - dates[0]).days / _DAYS_A_YEAR)


def drawdown(equity: Numbers) -> Numbers:
    return np.asarray(equity / np.maximum.accumulate(equity) - 1)


def figures(equity: Numbers, years: float, sessions_a_year: int) -> dict[str, float | None]:
    """Compute the `FIGURES` of one equity curve. A curve with missing values has none."""
    if len(equity) < 2 or np.isnan(equity).any():
        return dict.fromkeys(FIGURES)
    returns, growth = daily_returns(equity)[1:], float(equity[-1] / equity[0])
    return {
        "total_return": growth - 1,
        "cagr": math.expm1(min(math.log(growth) / years, 700)) if growth > 0 else -1.0,
        "volatility": float(returns.std(ddof=1)) * math.sqrt(sessions_a_year) if len(returns) > 1 else None,
        "sharpe": sharpe_ratio(returns, sessions_a_year),
        "max_drawdown": float(drawdown(equity).min()),
    }


def by_period(curves: pl.DataFrame, *parts: str) -> pl.DataFrame:
    """Compute the return of each column but `date`, for each `year` or each `year` and `month`."""
    keys = {part: getattr(pl.col("date").dt, part)() for part in parts}
    ends = curves.slice(1).group_by(**keys, maintain_order=True).agg(pl.exclude("date").last())
    starts = curves.drop("date").head(1)
    return ends.with_columns(
        pl.col(each.name) / pl.col(each.name).shift(fill_value=each.first()) - 1 for each in starts
    )


def drawdowns(equity: pl.DataFrame) -> pl.DataFrame:
    """List each fall from a peak, deepest first. `recovered` is null if the peak has not been regained."""
    depth, day = pl.col("drawdown"), pl.col("date")
    spells = equity.with_columns(spell=(depth >= 0).cum_sum(), following=day.shift(-1)).group_by("spell")
    found = spells.agg(
        peak=day.first(),
        trough=day.get(depth.arg_min()),
        recovered=pl.last("following"),
        depth=depth.min(),
        sessions=pl.len() - 1,  # spent below the peak
    )
    return found.filter(pl.col("depth") < 0).sort("depth", "peak").drop("spell")
