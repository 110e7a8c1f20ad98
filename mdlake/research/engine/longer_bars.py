"""Evaluate `daily`, `weekly` and `monthly` on bars that are built from daily bars, once they have ended.

A period with a missing session has no bar. Windows skip it, and values are null while it is the newest.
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
from mdlake.prices.resample import EVERY_DAY, FACTORS, ON_SUNDAYS, aggregate_bars, period_end
from mdlake.research.engine import closings
from mdlake.research.engine.evaluation import from_anchors, no_rows
from mdlake.research.engine.history import History, stored_series
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.gaps import UNFILLED

_USUAL_DAYS = {"day": 1.5, "week": 7, "month": 31}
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
        weekends=pl.first("market").is_in(ON_SUNDAYS if period == "month" else EVERY_DAY),
    )
    spans = stored_series(snapshot, Timeframe.D1, ranges[ID]).join(ranges, ID, maintain_order="left")
    history = _Periods(snapshot, period, spans)
    # Two periods back, since the earliest one that is read may lack its first days.
    values = pl.concat(
        [
            no_rows(Timeframe.D1, outputs),
            *from_anchors(history, Plan(outputs, depth=2), spans, lambda bars: bars),
        ]
    )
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
        self.incomplete = [no_rows(Timeframe.D1, {})]

    def days_for(self, bars: int) -> int:
        return round((bars + 1) * _USUAL_DAYS[self._period]) + 7

    def bars(self, spans: pl.DataFrame, start: date, end: date, columns: list[str]) -> pl.DataFrame:
        # A period's close and factors are its last day's. Its other columns adjust the earlier days.
        combined = bool(set(columns) & {"open", "high", "low", "volume"})
        days = super().bars(spans, start, end, list(dict.fromkeys([*columns, *FACTORS * combined])))
        gaps = self._gaps.filter(pl.col("first_date") <= end, pl.col("last_date") >= start)
        incomplete = _incomplete_periods(days, gaps, self._period) if gaps.height else self.incomplete[0]
        self.incomplete.append(incomplete)
        weekends = pl.lit(spans["weekends"][0])
        if spans["weekends"].n_unique() > 1:
            weekends = pl.col(ID).is_in(spans[ID].filter(spans["weekends"]).implode())
        days = days.with_columns(date=period_end(self._period, _DAY, weekends))
        return without(_period_bars(days, combined), incomplete, [ID, "date"])


def _incomplete_periods(days: pl.DataFrame, gaps: pl.DataFrame, period: str) -> pl.DataFrame:
    """List `instrument_id, date` for the periods that have a missing session."""
    gaps = gaps.filter(pl.col(ID).is_in(days[ID].unique().implode()))
    start, end = segments.positions(days, gaps, first_date="left", last_date="right")
    present = pl.lit(pl.Series(end - start))
    # Trust the bars over the gap records, which may not match the bars as of an earlier run.
    lacking = gaps.filter((present == 0) | (UNFILLED & (pl.col("bars") > present)))
    missing = lacking.select(ID, "weekends", date=pl.date_ranges("first_date", "last_date")).explode("date")
    return missing.select(ID, date=period_end(period, _DAY, _WEEKENDS)).unique()


def _period_bars(days: pl.DataFrame, combined: bool) -> pl.DataFrame:
    """Build a bar from the days that have the same `date`, in the prices of the last of them."""
    ends = (_DAY.shift(-1, fill_value=date.min) != _DAY) | (pl.col(ID) != pl.col(ID).shift(-1, fill_value=-1))
    if not combined:
        return days.lazy().filter(ends).collect(engine="in-memory").rechunk()
    periods = days.lazy().group_by(
        ends.shift(fill_value=True).cum_sum().set_sorted().alias("_period"), maintain_order=True
    )
    return periods.agg(pl.last(ID, "date"), *aggregate_bars(days.columns)).collect(engine="in-memory")


def _null_if_stale(found: pl.DataFrame, last: pl.Series, names: list[str]) -> pl.DataFrame:
    """Set the values to null where they would be stale, because the daily bars end too early."""
    for market in found["market"].unique():
        due = closings.last_session(market, found["date"])
        found = found.with_columns(pl.when((found["market"] != market) | (last >= due)).then(pl.col(names)))
    return found
