"""Choose the day that a scan looks at in each market, and the instruments that it includes."""

from collections.abc import Mapping
from datetime import date, timedelta
from typing import cast

import numpy as np
import polars as pl

from mdlake.catalog.universes import check_exists
from mdlake.gaps.sessions import in_session
from mdlake.model.arguments import as_date
from mdlake.model.enums import AssetClass
from mdlake.model.errors import UsageError
from mdlake.model.markets import LONGEST_CLOSURE
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.engine.history import regular_bars, stored_series
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.research import SCAN_PROGRESS

# A delisted instrument stays in past scans and studies, even after it is removed.
SCANNED = pl.col("active") | pl.col("delisted").is_not_null()
_ONE_DAY = pl.duration(days=1)
# An index or benchmark fund often comes from a different source than its stocks, so it may be ahead of them.
_REFERENCE = (pl.col("asset_class") == AssetClass.MACRO.value) | (
    (pl.col("asset_class") == AssetClass.EQUITY.value) & pl.col("symbol").eq_missing(pl.col("benchmark"))
)


def candidates(
    snapshot: Snapshot, timeframe: Timeframe, on: date | None, universe: str | None
) -> pl.DataFrame:
    """List the `scannable` rows that belong to this scan, each with the `date` to scan."""
    listed = scannable(snapshot, timeframe)
    if on:
        return on_days(snapshot, listed, dict.fromkeys(listed["market"].unique(), on), universe)
    reached = last_days(listed)
    if universe is not None:
        # A universe that is kept up to date does not wait for the rest of its market.
        current = members(snapshot, universe).filter(pl.col("left") == date.max)
        own = last_days(listed.join(current, ID, "semi"))
        reached = {market: max(day, own.get(market, day)) for market, day in reached.items()}
    return _up_to(snapshot, timeframe, listed, reached, universe)


def scannable(snapshot: Snapshot, timeframe: Timeframe) -> pl.DataFrame:
    """List the instruments that scans include, with their `stored_series` columns (null without bars)."""
    columns = [ID, "symbol", "market", "asset_class", "benchmark", "active", "delisted", "provider"]
    listed = snapshot.read(tables.INSTRUMENTS, columns=columns)
    return listed.filter(SCANNED).join(stored_series(snapshot, timeframe), ID, "left", maintain_order="left")


def day_before(
    snapshot: Snapshot,
    timeframe: Timeframe,
    days: dict[str, date],
    universe: str | None,
    since: date | str | None = None,
) -> pl.DataFrame:
    """List the `candidates` of the earlier day with which each market's day in `days` is compared.

    That is the previous trading day, or the last one up to `since`. "refresh" means the day that the market
    had reached before its newest daily bars arrived.
    """
    listed = scannable(snapshot, timeframe)
    if since == "refresh":
        limits = days_before_refresh(snapshot, listed)
    elif since is None:
        limits = {}
    else:
        limits = dict.fromkeys(days, _earlier_day(since, days))
    before = {
        market: min(day - timedelta(days=1), limits.get(market, date.max)) for market, day in days.items()
    }
    return _up_to(snapshot, timeframe, listed, before, universe)


def days_before_refresh(snapshot: Snapshot, listed: pl.DataFrame) -> dict[str, date]:
    """Find the day that each market had reached before its newest daily bars arrived."""
    return last_days(listed.join(snapshot.read(SCAN_PROGRESS), ID), "scanned_before")


def last_days(series: pl.DataFrame, column: str = "last") -> dict[str, date]:
    """Find each market's last day, which is the newest one that most of its instruments have reached.

    `series` has catalog columns, and each instrument's last day in `column`. Delisted instruments, indices
    and the benchmark count only in a market that has nothing else.
    """
    standing = pl.col("delisted").is_not_null().cast(pl.Int8) * 2 + _REFERENCE.cast(pl.Int8)
    counted = series.drop_nulls(column).filter(standing == standing.min().over("market"))
    ends = counted.group_by("market").agg(pl.col(column).sort())
    return {market: _reached_by_most(days) for market, days in zip(ends["market"], ends[column], strict=True)}


def last_trading_day(
    snapshot: Snapshot, timeframe: Timeframe, series: pl.DataFrame, limit: date
) -> date | None:
    """Find the newest day up to `limit` that has regular bars, without loading a calendar.

    A day that only a few of the series have is skipped, if most have a day shortly before it.
    """
    if (newest := cast(date | None, series["last"].max())) is None:
        return None
    end = min(newest, limit)
    spanning = series.filter(pl.lit(end).is_between("first", "last")).height
    for start in (end, max(end, date(2, 1, 1)) - LONGEST_CLOSURE, None):
        sessions = in_session(snapshot, series["market"].unique(), start, end)
        rows = regular_bars(snapshot, timeframe, series[ID], start, end).filter(sessions)
        counts = rows.group_by("date").agg(series=pl.col(ID).n_unique()).collect()
        usual = spanning if start == end else pl.col("series").max()
        if day := counts.filter(2 * pl.col("series") >= usual)["date"].max():
            return cast(date, day)
    return None


def scan_periods(snapshot: Snapshot, listed: pl.DataFrame, universe: str | None) -> pl.DataFrame:
    """List `instrument_id, first, last` for each period in which an instrument is scanned, in order."""
    first, last = pl.col("first"), pl.col("last")
    lives = listed.select(ID, first, pl.min_horizontal(last, pl.col("delisted") - _ONE_DAY))
    if universe is None:
        return lives
    return (
        lives.join(members(snapshot, universe), ID)
        .select(ID, pl.max_horizontal(first, "joined"), pl.min_horizontal(last, "left"))
        .sort(ID, "first")
        .with_columns(pl.max_horizontal(first, last.cum_max().shift().over(ID) + _ONE_DAY))
    )


def members(snapshot: Snapshot, universe: str) -> pl.DataFrame:
    """List `instrument_id, joined, left` for each membership. Both days are included."""
    check_exists(snapshot, universe)
    stays = snapshot.read(tables.MEMBERS).filter(universe=universe)
    return stays.select(
        ID, joined=pl.col("first").fill_null(date.min), left=pl.col("last").fill_null(date.max)
    )


def market_dates(wanted: pl.DataFrame) -> dict[str, date]:
    """Map each market to the day that is scanned, given the `candidates`."""
    return dict(wanted.select("market", "date").drop_nulls().unique().sort("market").iter_rows())


def by_market(days: Mapping[str, date | None]) -> pl.Expr:
    """Look up each row's `market` in `days`. A market that is not there gives null."""
    return pl.col("market").replace_strict(days, default=None, return_dtype=pl.Date)


def _reached_by_most(ends: pl.Series) -> date:
    """Find the newest of the sorted last days whose series are not outnumbered by an earlier group.

    A group is the series that end within two weeks of each other. Companies that failed one by one over the
    years form no large group, so they do not hold the day back even if they outnumber the survivors.
    """
    days, place = ends.to_physical().to_numpy(), np.arange(len(ends))
    group = place + 1 - days.searchsorted(days - LONGEST_CLOSURE.days)
    largest_before = np.append(0, np.maximum.accumulate(group)[:-1])
    return cast(date, ends[int(place[len(days) - place >= largest_before][-1])])


def _earlier_day(since: date | str, days: dict[str, date]) -> date:
    try:
        day = cast(date, as_date(since))
    except UsageError:
        raise UsageError(f"{since!r} is not a date like 2024-03-01, or the word refresh.") from None
    if days and day >= (scanned := max(days.values())):
        raise UsageError(
            f"The scan is for {scanned}, so it cannot show what is new since {day}. Give an earlier day."
        )
    return day


def _up_to(
    snapshot: Snapshot,
    timeframe: Timeframe,
    listed: pl.DataFrame,
    limits: dict[str, date],
    universe: str | None,
) -> pl.DataFrame:
    """List the candidates on each market's last trading day up to its limit."""
    days = {
        market: last_trading_day(snapshot, timeframe, listed.filter(market=market), limit)
        for market, limit in limits.items()
    }
    return on_days(snapshot, listed, days, universe)


def on_days(
    snapshot: Snapshot, listed: pl.DataFrame, days: dict[str, date | None], universe: str | None
) -> pl.DataFrame:
    """Give each instrument its market's day, and keep those that were listed and in the universe then."""
    day = pl.col("date")
    found = listed.with_columns(date=by_market(days))
    gone = (pl.col("delisted") <= day).fill_null(pl.col("delisted").is_not_null())
    found = found.filter(~gone)
    if universe is None:
        # A universe's past member that was never fetched is no part of the market.
        return found.filter(pl.col("provider").is_not_null() | pl.col(ID).is_in(_with_bars(snapshot)))
    outside = ~day.is_between("joined", "left").fill_null(True)
    current = members(snapshot, universe).join(found.select(ID, "date"), ID).filter(~outside)
    return found.filter(pl.col(ID).is_in(current[ID].implode()))


def _with_bars(snapshot: Snapshot) -> pl.Series:
    return snapshot.read(tables.SERIES, columns=[ID])[ID].implode()


def step_day(snapshot: Snapshot, timeframe: Timeframe, day: date | None, steps: int) -> date | None:
    """Move `steps` days from `day`, counting only days with bars. None stands for the newest day."""
    series = scannable(snapshot, timeframe).drop_nulls("last")
    if series.is_empty():
        return None
    newest = max(last_days(series).values())
    origin = min(day or newest, cast(date, series["last"].max()))
    reach = LONGEST_CLOSURE + 2 * abs(steps) * max(timeframe.length, timedelta(days=1))
    start, end = (origin - reach, origin) if steps < 0 else (origin, origin + reach)
    sessions = in_session(snapshot, series["market"].unique(), start, end)
    bars = regular_bars(snapshot, timeframe, series[ID], start, end).filter(sessions)
    others = bars.select(pl.col("date").unique()).collect()["date"].sort(descending=steps < 0)
    reached: date = [origin, *others.filter(others != origin).head(abs(steps))][-1]
    return None if reached == newest else reached
