"""Inputs that depend on a row's day: membership of a universe, the month's end and a year's dividends."""

from datetime import timedelta

import polars as pl

from mdlake.model import calendars
from mdlake.model.enums import ActionKind
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.prices import factors
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

_DAY = pl.col("date")
_LONG_WEEKEND = timedelta(days=4)


def is_member(snapshot: Snapshot, universe: str, rows: pl.DataFrame) -> pl.Series:
    """Tell for each `instrument_id, date` whether it was in the universe then."""
    return _inside(rows, snapshot.read(tables.MEMBERS).filter(universe=universe), _DAY, timedelta(0))


def ends_month(timeframe: Timeframe, rows: pl.DataFrame) -> pl.Series:
    """Tell for each `market, date` whether the calendar has no later trading day, or week, in its month."""
    if timeframe is Timeframe.W1:
        return rows.select(_DAY.dt.month() != (_DAY + timedelta(days=7)).dt.month()).to_series()
    last = pl.lit(False)
    for code in rows["market"].unique():
        sessions = calendars.days(MARKETS[code]).filter("trading")["date"]
        ends = sessions.filter(sessions.dt.month() != sessions.dt.month().shift(-1))
        last = pl.when(market=code).then(_DAY.is_in(ends.implode())).otherwise(last)
    return rows.select(last).to_series()


def year_of_dividends(snapshot: Snapshot, rows: pl.DataFrame) -> pl.Series:
    """Sum the dividends of the year up to each `instrument_id, date`, per share of that day.

    The sum is null unless a source has listed the dividends of that whole year.
    """
    ids, year_ago = rows[ID].unique(), _DAY.dt.offset_by("-1y")
    actions = snapshot.read(tables.ACTIONS, ids)
    dividends = factors.forward(actions.filter(factors.IS_DIVIDEND), actions, "forward_split")
    totals = dividends.select(ID, "date", paid=(pl.col("value") * pl.col("forward_split")).cum_sum().over(ID))

    def paid_by(day: pl.Expr) -> pl.Series:
        found = rows.select(ID, day).join_asof(totals, on="date", by=ID, check_sortedness=False)
        return found["paid"].fill_null(0)

    shares = factors.forward(rows, actions, "forward_split")["forward_split"]
    listed = snapshot.read(tables.ACTION_COVERAGE, ids).filter(kind=ActionKind.DIVIDEND.value)
    known = _inside(rows, listed, year_ago + timedelta(days=1), _LONG_WEEKEND)
    return pl.select(pl.when(known).then((paid_by(_DAY) - paid_by(year_ago)) / shares)).to_series()


def _inside(rows: pl.DataFrame, spans: pl.DataFrame, since: pl.Expr, slack: timedelta) -> pl.Series:
    """Tell whether each row's days from `since` to its date lie in its instrument's `first, last` spans.

    Spans that are no more than `slack` apart count as one, and a null is an open end.
    """
    first, last = pl.col("first").fill_null(calendars.FIRST_DAY), pl.col("last").fill_null(calendars.LAST_DAY)
    opens = (pl.col("first") > pl.col("last").shift().over(ID) + slack).fill_null(True)
    joined = (
        spans.select(ID, first, last)
        .sort(ID, "first")
        .with_columns(pl.col("last").cum_max().over(ID))
        .with_columns(start=pl.when(opens).then("first").forward_fill())
    )
    found = rows.select(ID, "date").join_asof(
        joined, left_on="date", right_on="first", by=ID, check_sortedness=False
    )
    return found.select(((pl.col("start") <= since) & (pl.col("last") >= _DAY)).fill_null(False)).to_series()
