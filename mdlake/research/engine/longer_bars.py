"""Weeks and months, built from daily bars and seen only once they have ended."""

import polars as pl
import polars.selectors as cs

from mdlake.model.markets import MARKETS
from mdlake.model.pipelining import ahead
from mdlake.model.schemas import ID, PRICES
from mdlake.model.timeframes import Timeframe
from mdlake.research import history
from mdlake.research.engine import closings
from mdlake.research.engine.program import Program, collect_all
from mdlake.research.language.graph import ROW
from mdlake.store import runs
from mdlake.store.snapshot import Snapshot

_MOST_DAYS = {"day": 1, "week": 7, "month": 33}
_EVERY_DAY = [code for code, market in MARKETS.items() if market.calendar == "24/7"]
_FACTORS = ["forward", "forward_split"]
_DAY = pl.col("date")
_MERGED = {
    "open": pl.first("open"),
    "high": pl.max("high"),
    "low": pl.min("low"),
    "close": pl.last("close"),
    "volume": pl.when(pl.col("volume").null_count() == 0).then(pl.sum("volume")),
}


def last_closed(
    snapshot: Snapshot, timeframe: Timeframe, period: str, program: Program, rows: pl.DataFrame
) -> pl.DataFrame:
    """The program's outputs, all numbers, for each of `rows`, which have their `market`."""
    # The day's own daily bar has not closed for a bar inside it.
    rows = rows.select(ID, "market", date=_DAY - pl.duration(days=int(timeframe.intraday)))
    ranges = rows.group_by(ID).agg(
        anchor=_DAY.min(), until=_DAY.max(), weekends=pl.first("market").is_in(_EVERY_DAY)
    )
    spans = history.stored_series(snapshot, Timeframe.D1, ranges[ID]).join(ranges, ID, maintain_order="left")
    if program.recursions:
        spans = spans.with_columns(anchor="first")
    # Room for the period under way, and for one at the start that may be read only in part.
    lookback = (program.lookback + 2) * _MOST_DAYS[period]
    pieces = [
        pl.DataFrame(schema={ID: pl.Int32, "date": pl.Date, **dict.fromkeys(program.outputs, pl.Float64)})
    ]
    columns = [ID, "date", *(name for name in _MERGED if name in program.columns), *_FACTORS]
    for days in ahead(history.batches(snapshot, Timeframe.D1, spans, columns, lookback)):
        bars = _merged(days.hstack(runs.spread(spans.select(ID, "weekends"), days)), period)
        pieces += collect_all([program.apply(bars).select(ID, "date", *program.outputs)])
    found = rows.join_asof(pl.concat(pieces), on="date", by=ID, check_sortedness=False)
    if timeframe is not Timeframe.D1:
        found = _unless_behind(found, runs.spread(spans.select(ID, "last"), rows)["last"], [*program.outputs])
    return found.select(*program.outputs)


def _merged(days: pl.DataFrame, period: str) -> pl.DataFrame:
    """Each in the prices of its last day, and dated by the last day on which it could have traded."""
    forward, split = map(pl.col, _FACTORS)
    prices, volume = (cs.by_name(names, require_all=False).as_expr() for names in (PRICES, "volume"))
    bars = (
        days.lazy()
        .with_columns(prices * forward, volume / split, date=_end(period))
        .group_by(runs.key("date").set_sorted().alias("_period"), maintain_order=True)
        .agg(pl.last(ID, "date", *_FACTORS), *(each for name, each in _MERGED.items() if name in days))
        .with_columns(prices / forward, volume * split)
        .with_columns(pl.int_range(pl.len(), dtype=pl.Int32).over(ID).alias(ROW.key))
    )
    return collect_all([bars])[0].set_sorted(ID)


def _end(period: str) -> pl.Expr:
    """A stray bar on a weekend belongs to the period after, so that no earlier day can see it."""
    last_weekday = pl.when("weekends").then(7).otherwise(5)

    def month_end(day: pl.Expr) -> pl.Expr:
        end = day.dt.month_end()
        return end - pl.duration(days=(end.dt.weekday() - last_weekday).clip(0))

    if period == "week":
        return (_DAY.to_physical() + (last_weekday - _DAY.dt.weekday()) % 7).cast(pl.Date)
    if period == "month":
        later = month_end(_DAY + pl.duration(days=7))
        return pl.when(month_end(_DAY) >= _DAY).then(month_end(_DAY)).otherwise(later)
    return _DAY


def _unless_behind(found: pl.DataFrame, last: pl.Series, names: list[str]) -> pl.DataFrame:
    """Daily bars that stop short of the other timeframe's would pass an old value for the newest."""
    for market in found["market"].unique():
        due = closings.last_session(market, found["date"])
        found = found.with_columns(pl.when((found["market"] != market) | (last >= due)).then(pl.col(names)))
    return found
