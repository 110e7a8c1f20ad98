"""Which series have fallen behind their market."""

from datetime import date, datetime, timedelta

import polars as pl

from mdlake.config import GateSettings
from mdlake.ingest.plan import sessions_back
from mdlake.model import calendars
from mdlake.model.markets import MARKETS, Market
from mdlake.model.schemas import ID
from mdlake.model.terms import AssetClass


def last_closed_day(market: Market, now: datetime) -> date:
    today = calendars.local_date(market, now)
    closed = calendars.sessions(market, today - timedelta(days=40), today).filter(pl.col("close") <= now)
    day: date = closed["date"][-1]
    return day


def stale(
    series: pl.DataFrame, instruments: pl.DataFrame, rules: GateSettings, now: datetime
) -> pl.DataFrame:
    """The `series` that have missed more trading days than their asset class allows, or have no `last`."""
    kinds = instruments.select(ID, "market", "asset_class").join(series, ID, "semi")
    deadlines = [
        (
            code,
            kind,
            sessions_back(
                MARKETS[code],
                last_closed_day(MARKETS[code], now),
                rules.rules(AssetClass(kind)).stale_after_days + 1,
            ),
        )
        for code, kind in kinds.select("market", "asset_class").unique().iter_rows()
    ]
    due = pl.DataFrame(
        deadlines, {"market": pl.String, "asset_class": pl.String, "due": pl.Date}, orient="row"
    )
    dated = series.join(kinds.join(due, ["market", "asset_class"]).select(ID, "due"), ID)
    return dated.filter((pl.col("last") < pl.col("due")).fill_null(True)).drop("due")
