"""Fold the evening on which futures reopen into the session that it begins.

Databento's daily bars are UTC days, so the first hour or two of Monday's session make a bar dated Sunday.
The same happens on the evenings of Christmas Day and New Year's Day.
"""

from datetime import date
from functools import cache

import polars as pl

from mdlake.model import calendars
from mdlake.model.aggregation import aggregate_bars
from mdlake.model.markets import Market

_DAY = pl.col("date")


def fold_evenings(bars: pl.DataFrame, market: Market) -> pl.DataFrame:
    """Merge each evening's bar into its session's. `bars` is in date order, and has `contract`.

    An evening that traded the contract before a roll is left out, since its prices are on another level.
    """
    dated = bars.join(_evenings(market), "date", "left", maintain_order="left").with_columns(
        date=pl.coalesce("session", "date")
    )
    same_contract = dated.filter(pl.col("contract").eq_missing(pl.col("contract").last().over("date")))
    return same_contract.group_by("date", maintain_order=True).agg(*aggregate_bars(), pl.last("contract"))


def evenings_before(market: Market, session: date) -> int:
    """Count the days before `session` whose bars belong to it."""
    return _evenings(market).filter(session=session).height


@cache
def _evenings(market: Market) -> pl.DataFrame:
    """List each `date` that has only an evening, with its `session`."""
    weekday = _DAY.dt.weekday()
    year_end = _DAY.dt.strftime("%m-%d").is_in(["12-25", "12-26", "01-01", "01-02"])
    return (
        calendars.days(market)
        .with_columns(session=pl.when("trading").then(_DAY).backward_fill())
        .filter(~pl.col("trading"), (weekday == 7) | (year_end & (weekday < 5)))
        .select("date", "session")
    )
