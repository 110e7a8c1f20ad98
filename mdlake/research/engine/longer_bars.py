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
        days = super().bars(spans, start, end, list(dict.fromkeys([*columns, *FACTORS])))
        gaps = self._gaps.filter(pl.col("first_date") <= end, pl.col("last_date") >= start)
        self.incomplete.append(incomplete := _incomplete_periods(days, gaps, self._period))
        weekends = segments.spread(spans.select(ID, "weekends"), days)
        return _period_bars(days.hstack(weekends), self._period, incomplete)


def _incomplete_periods(days: pl.DataFrame, gaps: pl.DataFrame, period: str) -> pl.DataFrame:
    """List `instrument_id, date` for the periods that have a missing session."""
    gaps = gaps.filter(pl.col(ID).is_in(days[ID].unique().implode()))
    start, end = segments.positions(days, gaps, first_date="left", last_date="right")
    present = pl.lit(pl.Series(end - start))
    # Trust the bars over the gap records, which may not match the bars as of an earlier run.
    lacking = gaps.filter((present == 0) | (UNFILLED & (pl.col("bars") > present)))
    missing = lacking.select(ID, "weekends", date=pl.date_ranges("first_date", "last_date")).explode("date")
    return missing.select(ID, date=period_end(period, _DAY, _WEEKENDS)).unique()


def _period_bars(days: pl.DataFrame, period: str, incomplete: pl.DataFrame) -> pl.DataFrame:
    """Build each period's bar, in its last day's prices and dated on its last possible trading day."""
    days = days.with_columns(date=period_end(period, _DAY, _WEEKENDS))
    bars = (
        days.lazy()
        .group_by(pl.lit(pl.Series("_period", segments.key(days, "date"))).set_sorted(), maintain_order=True)
        .agg(pl.last(ID, "date"), *aggregate_bars(days.columns))
        .join(incomplete.lazy(), [ID, "date"], "anti", maintain_order="left")
    )
    return bars.collect(engine="in-memory").set_sorted(ID)


def _null_if_stale(found: pl.DataFrame, last: pl.Series, names: list[str]) -> pl.DataFrame:
    """Set the values to null where they would be stale, because the daily bars end too early."""
    for market in found["market"].unique():
        due = closings.last_session(market, found["date"])
        found = found.with_columns(pl.when((found["market"] != market) | (last >= due)).then(pl.col(names)))
    return found
