"""Evaluate `daily`, `weekly` and `monthly` on bars that are built from daily bars, once they have ended.

A period with a missing session has no bar. Windows skip it, and values are null while it is the newest.
"""

import polars as pl

from mdlake.expr.graph import ROW
from mdlake.model.parallel import ahead
from mdlake.model.schemas import ID, OHLCV
from mdlake.model.timeframes import Timeframe
from mdlake.prices import segments
from mdlake.prices.resample import EVERY_DAY, FACTORS, ON_SUNDAYS, aggregate_bars, period_end
from mdlake.research.engine import closings, history
from mdlake.research.engine.program import Program
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.gaps import UNFILLED

_MOST_DAYS = {"day": 1, "week": 7, "month": 33}
_DAY, _WEEKENDS = pl.col("date"), pl.col("weekends")


def last_closed(
    snapshot: Snapshot, timeframe: Timeframe, period: str, program: Program, rows: pl.DataFrame
) -> pl.DataFrame:
    """Return the program's outputs on the last completed period, for each row. `rows` have a `market`."""
    # An intraday bar cannot see its own day's daily bar, which has not closed yet.
    rows = rows.select(ID, "market", date=_DAY - pl.duration(days=int(timeframe.intraday)))
    ranges = rows.group_by(ID).agg(
        anchor=_DAY.min(),
        until=_DAY.max(),
        weekends=pl.first("market").is_in(ON_SUNDAYS if period == "month" else EVERY_DAY),
    )
    spans = history.stored_series(snapshot, Timeframe.D1, ranges[ID]).join(ranges, ID, maintain_order="left")
    gaps = snapshot.read(tables.GAPS, spans[ID]).filter(timeframe=Timeframe.D1.value)
    # A window that skips incomplete periods needs earlier ones, so read such a series from its start.
    has_gaps = pl.col(ID).is_in(gaps.filter(UNFILLED)[ID].implode())
    spans = spans.with_columns(
        anchor=pl.when(has_gaps | bool(program.stateful)).then("first").otherwise("anchor")
    )
    gaps = gaps.join(spans.select(ID, "weekends"), ID)
    # Room for the period under way, and for one at the start that may be read only in part.
    lookback = (program.lookback + 2) * _MOST_DAYS[period]
    pieces = [
        pl.DataFrame(schema={ID: pl.Int32, "date": pl.Date, **dict.fromkeys(program.outputs, pl.Float64)})
    ]
    columns = [ID, "date", *(name for name in OHLCV if name in program.columns), *FACTORS]
    for days in ahead(history.batches(snapshot, Timeframe.D1, spans, columns, lookback)):
        incomplete = _incomplete_periods(days, gaps, period)
        bars = _period_bars(
            days.hstack(segments.spread(spans.select(ID, "weekends"), days)), period, incomplete
        )
        values = program.apply(bars, ID, "date")
        pieces.append(
            pl.concat([values, incomplete], how="diagonal").sort(ID, "date") if incomplete.height else values
        )
    found = rows.join_asof(pl.concat(pieces), on="date", by=ID, check_sortedness=False)
    if timeframe is not Timeframe.D1:
        found = _null_if_stale(found, segments.spread(spans.select(ID, "last"), rows)[0], [*program.outputs])
    return found.select(*program.outputs)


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
        .with_columns(pl.int_range(pl.len(), dtype=pl.Int32).over(ID).alias(ROW.key))
    )
    return bars.collect(engine="in-memory").set_sorted(ID)


def _null_if_stale(found: pl.DataFrame, last: pl.Series, names: list[str]) -> pl.DataFrame:
    """Set the values to null where they would be stale, because the daily bars end too early."""
    for market in found["market"].unique():
        due = closings.last_session(market, found["date"])
        found = found.with_columns(pl.when((found["market"] != market) | (last >= due)).then(pl.col(names)))
    return found
