"""Market breadth: how many of a market's instruments take part in its moves."""

from datetime import date, timedelta
from typing import Any, cast

import polars as pl

from mdlake.config import Settings
from mdlake.model.drawable import Drawable
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.definitions import Definitions
from mdlake.research.engine.cross_section import cross_section
from mdlake.research.features import compute_features
from mdlake.research.scan_days import by_market, last_days, market_dates
from mdlake.store.snapshot import Snapshot
from mdlake.studies.population import alike, memberships, with_daily_bars

_COUNTS = {
    "advancing": "close > lag(close, 1)",
    "declining": "close < lag(close, 1)",
    "new_highs": "high >= highest(high, 252)",
    "new_lows": "low <= lowest(low, 252)",
}
_SHARES = {"above_50": "close > sma(close, 50)", "above_200": "close > sma(close, 200)"}
_SCHEMA = {
    "market": str,
    "date": date,
    **dict.fromkeys(["members", *_COUNTS], int),
    **dict.fromkeys(_SHARES, float),
}


class Breadth(Drawable, pl.DataFrame):
    """A frame of breadth that a notebook shows as figures. A frame made from it is shown as a table."""

    def _repr_html_(self, **options: Any) -> str:
        return super()._repr_html_() or pl.DataFrame._repr_html_(self, **options)


def breadth(
    snapshot: Snapshot,
    settings: Settings,
    universe: str | None,
    market: str | None,
    start: date | None,
    end: date | None,
) -> Breadth:
    """Count advances, declines, new highs and new lows for each market and day. The default is one year."""
    members = with_daily_bars(snapshot).join(memberships(snapshot, universe), ID)
    members = members if universe else alike(snapshot, members)
    members = members.filter(market=market) if market else members
    if members.is_empty():
        raise UsageError(
            "None of these instruments has daily bars. Load some with `mdlake refresh` or `mdlake import`."
        )
    if end is None:
        reached = by_market(last_days(members.unique(ID)))
        members = members.with_columns(pl.min_horizontal("last", reached))
    end = min(end or date.max, cast(date, members["last"].max()))
    start = start or max(end, date(2, 1, 1)) - timedelta(days=365)
    ids = members[ID].unique().to_list()
    flags = compute_features(snapshot, settings, _COUNTS | _SHARES, ids, Timeframe.D1, start, end)
    days = _summed(flags, members, pl.col(*_COUNTS).sum().cast(pl.Int64), pl.col(*_SHARES).mean())
    net = pl.col("advancing") - pl.col("declining")
    return Breadth(days.with_columns(ad_line=net.cum_sum().over("market")))


def recent_breadth(
    snapshot: Snapshot, settings: Settings, today: pl.DataFrame, span: timedelta
) -> pl.DataFrame:
    """Give the breadth of the markets in `today`, a scan's candidates, over the `span` up to their days.

    Only the last day has counts, since finding the earlier ones would double the work.
    """
    if not (days := market_dates(today)):
        return pl.DataFrame(schema=_SCHEMA)
    members = with_daily_bars(snapshot).join(memberships(snapshot, None), ID)
    members = alike(snapshot, members.filter(pl.col("market").is_in(days)))
    members = members.with_columns(pl.min_horizontal("last", by_market(days)), joined=by_market(days) - span)
    start, end = min(days.values()) - span, max(days.values())
    shares = compute_features(snapshot, settings, _SHARES, members[ID].to_list(), Timeframe.D1, start, end)
    nodes = {name: Definitions({}, {}).value(text).term.node for name, text in _COUNTS.items()}
    counts = cross_section(snapshot, Timeframe.D1, nodes, today).lazy()
    last_day = _summed(counts, members, pl.col(*_COUNTS).sum().cast(pl.Int64)).drop("members")
    history = _summed(shares, members, pl.col(*_SHARES).mean())
    return history.join(last_day, ["market", "date"], "left", maintain_order="left").select(*_SCHEMA)


def _summed(flags: pl.LazyFrame, members: pl.DataFrame, *totals: pl.Expr) -> pl.DataFrame:
    """Sum up the flags for each market and day, over the instruments that were members then."""
    periods = members.select(ID, "market", "joined", left=pl.min_horizontal("left", "last"))
    return (
        flags.join(periods.lazy(), ID)
        .filter(pl.col("date").is_between("joined", "left"))
        .group_by("market", "date")
        .agg(pl.len().cast(pl.Int64).alias("members"), *totals)
        .sort("market", "date")
        .collect()
    )
