"""Evaluate `daily`, `weekly` and `monthly` on bars that are built from daily bars, once they have ended.

A period with a missing session has no bar. Windows skip it, and values are null while it is the newest.
That includes a first week that begins late, but a first month is counted from the instrument's first bar.
"""

from collections.abc import Mapping
from datetime import date

import polars as pl

from mdlake.expr.graph import Node
from mdlake.expr.plan import Plan
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.prices import segments
from mdlake.prices.ordering import without
from mdlake.prices.resample import EVERY_DAY, ON_SUNDAYS, aggregate_bars, begins_midweek, period_end
from mdlake.research.engine import closings
from mdlake.research.engine.evaluation import from_anchors, no_rows
from mdlake.research.engine.history import History, stored_series
from mdlake.store import tables
from mdlake.store.lazy_frames import names_in
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.gaps import UNFILLED

_USUAL_DAYS = {"day": 1.5, "week": 7, "month": 31}
# The columns that combine several days, and what adjusts them. The others are the last day's.
_SCALES = dict.fromkeys(["open", "high", "low"], pl.col("forward")) | {"volume": 1 / pl.col("forward_split")}
_DAY, _WEEKENDS = pl.col("date"), pl.col("weekends")


def last_closed(
    snapshot: Snapshot, timeframe: Timeframe, period: str, outputs: Mapping[str, Node], rows: pl.DataFrame
) -> pl.DataFrame:
    """Return the outputs on the last completed period, for each row. `rows` have a `market`."""
    # An intraday bar cannot see its own day's daily bar, which has not closed yet.
    rows = rows.select(ID, "market", date=_DAY - pl.duration(days=int(timeframe.intraday)))
    ranges = rows.group_by(ID).agg(
        anchor=_DAY.min(),
        since=_DAY.min(),
        until=_DAY.max(),
        market=pl.first("market"),
        weekends=pl.first("market").is_in(ON_SUNDAYS if period == "month" else EVERY_DAY),
    )
    spans = stored_series(snapshot, Timeframe.D1, ranges[ID]).join(ranges, ID, maintain_order="left")
    history = _Periods(snapshot, period, spans)
    # Two periods back, since the earliest one that is read may lack its first days.
    pieces = from_anchors(history, Plan(outputs, depth=2), spans, attach=lambda bars: bars)
    values = pl.concat([no_rows(Timeframe.D1, outputs), *pieces])
    if (incomplete := pl.concat(history.incomplete).unique()).height:
        values = pl.concat([values, incomplete], how="diagonal").sort(ID, "date")
    found = rows.join_asof(values, on="date", by=ID, check_sortedness=False)
    if timeframe is not Timeframe.D1:
        found = _null_if_stale(found, segments.spread(spans.select(ID, "last"), rows)[0], [*outputs])
    return found.select(*outputs)


class _Periods(History):
    """Reads daily bars as longer ones, and collects the `incomplete` periods that it leaves out."""

    def __init__(self, snapshot: Snapshot, period: str, spans: pl.DataFrame) -> None:
        super().__init__(snapshot, Timeframe.D1)
        gaps = snapshot.read(tables.GAPS, spans[ID]).filter(timeframe=Timeframe.D1.value)
        self._period, self._gaps = period, gaps.join(spans.select(ID, "weekends"), ID)
        late = spans.filter(begins_midweek(spans)) if period == "week" else spans.clear()
        self._short_weeks = late.select(ID, date=period_end("week", pl.col("first"), _WEEKENDS))
        self.incomplete = [no_rows(Timeframe.D1, {})]

    def days_for(self, bars: int) -> int:
        return round((bars + 1) * _USUAL_DAYS[self._period]) + 7

    def bars(self, spans: pl.DataFrame, start: date, end: date, columns: list[str]) -> pl.DataFrame:
        factors = names_in(*(_SCALES[name] for name in columns if name in _SCALES))
        columns = list(dict.fromkeys([*columns, *factors]))
        days = super().bars(spans, start, end, columns)
        gaps = self._gaps.filter(pl.col("first_date") <= end, pl.col("last_date") >= start)
        incomplete = _incomplete_periods(days, gaps, self._period) if gaps.height else self.incomplete[0]
        self.incomplete.append(incomplete)
        incomplete = pl.concat([incomplete, self._short_weeks])
        if days.is_empty():
            return days
        # Each date's period is looked up, which is much quicker than working it out for every bar.
        calendar = pl.date_range(start, end, eager=True).to_frame("date")
        ends = pl.concat(
            calendar.select(period_end(self._period, _DAY, pl.lit(each))) for each in (False, True)
        )
        place = _DAY.to_physical() - calendar["date"].to_physical()[0]
        if spans["weekends"].any():
            place += pl.col(ID).is_in(spans[ID].filter(spans["weekends"]).implode()) * calendar.height
        bars = _period_bars(days.lazy().with_columns(date=pl.lit(ends.to_series()).gather(place)), columns)
        return without(bars.collect(engine="in-memory"), incomplete, [ID, "date"])


def _incomplete_periods(days: pl.DataFrame, gaps: pl.DataFrame, period: str) -> pl.DataFrame:
    """List `instrument_id, date` for the periods that have a missing session."""
    gaps = gaps.filter(pl.col(ID).is_in(days[ID].unique().implode()))
    start, end = segments.positions(days, gaps, first_date="left", last_date="right")
    present = pl.lit(pl.Series(end - start))
    # Trust the bars over the gap records, which may not match the bars as of an earlier run.
    lacking = gaps.filter((present == 0) | (UNFILLED & (pl.col("bars") > present)))
    missing = lacking.select(ID, "weekends", date=pl.date_ranges("first_date", "last_date")).explode("date")
    return missing.select(ID, date=period_end(period, _DAY, _WEEKENDS)).unique()


def _period_bars(days: pl.LazyFrame, columns: list[str]) -> pl.LazyFrame:
    """Build a bar from the days that have the same `date`, in the prices and shares of the last of them."""
    owner = pl.col(ID)
    is_last = (_DAY.shift(-1, fill_value=date.min) != _DAY) | (owner.shift(-1, fill_value=-1) != owner)
    if not (combined := [name for name in _SCALES if name in columns]):
        return days.filter(is_last)
    period = is_last.shift(fill_value=True).cum_sum().set_sorted().alias("_period")
    return (
        days.with_columns(period, *(pl.col(name) * _SCALES[name] for name in combined))
        .group_by("_period", maintain_order=True)
        .agg(*aggregate_bars(combined), pl.exclude(combined).last())
        .with_columns(pl.col(name) / _SCALES[name] for name in combined)
    )


def _null_if_stale(found: pl.DataFrame, last: pl.Series, names: list[str]) -> pl.DataFrame:
    """Set the values to null where they would be stale, because the daily bars end too early."""
    for market in found["market"].unique():
        due = closings.last_session(market, found["date"])
        found = found.with_columns(pl.when((found["market"] != market) | (last >= due)).then(pl.col(names)))
    return found
