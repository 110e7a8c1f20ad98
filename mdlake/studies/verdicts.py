"""Rate an excess over random picks by its confidence interval."""

from enum import StrEnum

import polars as pl

ROUNDING = 1e-9


class Rating(StrEnum):
    FAVOURABLE = "favourable"
    UNFAVOURABLE = "unfavourable"
    MIXED = "mixed"  # the horizons disagree, or the edge is real but does not pay
    INCONCLUSIVE = "inconclusive"  # the excess could be chance
    UNRATED = "unrated"  # there is too little to judge


def rate(low: float | None, high: float | None) -> Rating:
    if low is None or high is None:
        return Rating.UNRATED
    if low > ROUNDING:
        return Rating.FAVOURABLE
    if high < -ROUNDING:
        return Rating.UNFAVOURABLE
    return Rating.INCONCLUSIVE if high - low > ROUNDING else Rating.UNRATED


def with_ratings(summary: pl.DataFrame, name: str) -> pl.DataFrame:
    """Rate each row by its interval, which runs from the column `name_low` to `name_high`."""
    ratings = [rate(*ends).value for ends in summary.select(f"{name}_low", f"{name}_high").rows()]
    return summary.with_columns(rating=pl.Series(ratings, dtype=pl.String))


def better_or_worse(excess: float, unit: str = "") -> str:
    return f"{abs(excess):.2%}{unit} {'better' if excess >= 0 else 'worse'}"
