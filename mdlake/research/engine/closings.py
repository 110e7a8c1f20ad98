"""Match each bar with the latest bar of another market that had closed by the same time."""

import polars as pl

from mdlake.model import calendars
from mdlake.model.markets import MARKETS
from mdlake.model.timeframes import Timeframe

_CLOSED = "_closed"


def matched(
    timeframe: Timeframe, market: str, ours: pl.DataFrame, other: str, theirs: pl.DataFrame
) -> pl.DataFrame:
    """Map each `timeframe.key` in `ours` to `_theirs`, the key of the other market's latest closed bar.

    There is no match if `theirs` lacks that market's last session, so a stale value is never used.
    """
    key = timeframe.key
    if market == other:
        return ours.select(pl.col(key).unique()).with_columns(_theirs=key)
    seen = _with_close_times(timeframe, other, theirs).select(_CLOSED, _theirs=key, _their_date="date")
    sessions = _sessions(other).select(_session="date", **{_CLOSED: "close"})
    found = (
        _with_close_times(timeframe, market, ours).join_asof(seen, on=_CLOSED).join_asof(sessions, on=_CLOSED)
    )
    days = max(timeframe.length.days, 1)
    current = pl.col("_their_date") > pl.col("_session") - pl.duration(days=days)
    return found.filter(current).select(key, "_theirs")


def last_session(market: str, days: pl.Series) -> pl.Series:
    """Find the last trading day on or before each of `days`."""
    sessions = _sessions(market)["date"]
    return sessions.gather((sessions.search_sorted(days, "right").cast(pl.Int32) - 1).clip(0))


def _sessions(market: str) -> pl.DataFrame:
    return calendars.days(MARKETS[market]).filter("trading")


def _with_close_times(timeframe: Timeframe, market: str, rows: pl.DataFrame) -> pl.DataFrame:
    times = rows.select(timeframe.time_columns).unique(timeframe.key)
    day = last_session(market, times["date"]) if timeframe is Timeframe.W1 else times["date"]
    closes = calendars.days(MARKETS[market]).select(_day="date", _close="close")
    closed = pl.col("_close")
    if timeframe.intraday:  # a session's last bar may be a short one
        end = pl.col("ts") + timeframe.length
        closed = pl.when(pl.col("ts") < closed).then(pl.min_horizontal(end, closed)).otherwise(end)
    return times.with_columns(_day=day).join(closes, "_day").with_columns(closed.alias(_CLOSED)).sort(_CLOSED)
