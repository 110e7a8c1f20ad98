"""Bars with all that an import needs to give the same bars and actions again."""

from datetime import date

import polars as pl

from mdlake.ingest import basis
from mdlake.model.schemas import ID, OHLCV
from mdlake.model.terms import BRIDGE_KIND, ActionKind, Basis
from mdlake.model.timeframes import Timeframe
from mdlake.store import prices, tables
from mdlake.store.snapshot import Snapshot

_COLUMNS = {
    ActionKind.DIVIDEND: "dividend",
    ActionKind.SPLIT: "split",
    ActionKind.FACTOR: "price_factor",
    BRIDGE_KIND: "bridge_factor",
}
_NOTHING = {ActionKind.DIVIDEND: 0.0, ActionKind.SPLIT: 1.0}
_SAME_DAY_EVERYWHERE = pl.duration(hours=8)  # from Mexico City to Auckland, 08:00 UTC has one date


def exported_bars(
    snapshot: Snapshot,
    timeframe: Timeframe,
    ids: list[int] | None,
    start: date | None,
    end: date | None,
    adjusted: bool,
) -> pl.LazyFrame:
    leading = ["symbol", *timeframe.time_columns, *OHLCV]
    origin = ["timeframe", "source", "flags", "basis", "adjusted_to"]
    if adjusted:
        newest = snapshot.read(tables.SERIES, ids).group_by(ID).agg(adjusted_to=pl.col("last").max())
        return (
            prices.bars(snapshot, timeframe, ids, start, end, adjusted=True)
            .join(newest.lazy(), ID, maintain_order="left")
            .with_columns(basis=pl.lit(Basis.TOTAL.value), timeframe=pl.lit(timeframe.value))
            .select(*leading, "factor", "split_factor", *origin)
        )
    bars = snapshot.scan(tables.bars(timeframe), ids, start, end)
    every = actions = snapshot.read(tables.ACTIONS, ids)
    if start or end or timeframe is not Timeframe.D1:
        spans = bars.group_by(ID).agg(first=pl.min("date"), last=pl.max("date")).collect()
        actions = (
            every.join(spans, ID).filter(pl.col("date").is_between("first", "last")).select(every.columns)
        )
        bars = _before_later_actions(bars, every.join(spans, ID))
    bars, scales = _with_source_scales(bars, actions, timeframe)
    bars, events = _with_actions(bars, actions, snapshot.read(tables.ACTION_COVERAGE, ids), timeframe)
    symbols = snapshot.read(tables.INSTRUMENTS, ids, columns=[ID, "symbol"])
    bars = bars.join(symbols.lazy(), ID).with_columns(timeframe=pl.lit(timeframe.value))
    return bars.sort(ID, timeframe.key).select(*leading, *events, *origin, *scales)


def _before_later_actions(bars: pl.LazyFrame, actions: pl.DataFrame) -> pl.LazyFrame:
    """Actions after the last bar are not in the file, so no import must take them out again."""
    later = actions.filter(pl.col("date") > pl.col("last")).group_by(ID).agg(next=pl.min("date"))
    until = pl.when(basis.CAME_ADJUSTED).then(
        pl.min_horizontal("adjusted_to", pl.col("next") - pl.duration(days=1))
    )
    return bars.join(later.lazy(), ID, "left").with_columns(adjusted_to=until).drop("next")


def _with_source_scales(
    bars: pl.LazyFrame, actions: pl.DataFrame, timeframe: Timeframe
) -> tuple[pl.LazyFrame, list[str]]:
    """For bars that came in adjusted and were restated, what gives their source's numbers back."""
    key = [ID, timeframe.key]
    restated = bars.filter(basis.CAME_ADJUSTED, pl.col(ID).is_in(actions[ID].unique().implode()))
    ones = restated.select(ID, *timeframe.time_columns, "basis", "adjusted_to").sort(key).collect()
    ones = ones.with_columns(pl.lit(1.0).alias(name) for name in OHLCV)
    scales = basis.restate(ones, actions, actions.clear()).filter(
        (pl.col("close") != 1) | (pl.col("volume") != 1)
    )
    if scales.is_empty():
        return bars, []
    scales = scales.select(*key, source_price_scale="close", source_volume_scale="volume")
    return bars.join(scales.lazy(), key, "left"), scales.columns[len(key) :]


def _with_actions(
    bars: pl.LazyFrame, actions: pl.DataFrame, coverage: pl.DataFrame, timeframe: Timeframe
) -> tuple[pl.LazyFrame, list[str]]:
    """An action stands on its day's first bar, or in a row of its own. An empty cell means not known."""
    actions = actions.with_columns(kind=pl.when(basis.IS_BRIDGE).then(pl.lit(BRIDGE_KIND)).otherwise("kind"))
    kinds = [kind for kind in _COLUMNS if kind in _NOTHING or (actions["kind"] == str(kind)).any()]
    value = {_COLUMNS[kind]: pl.col("value").filter(pl.col("kind") == str(kind)).first() for kind in kinds}
    events = actions.group_by(ID, "date").agg(**value).lazy()
    if timeframe.intraday:
        opening = bars.group_by(ID, "date").agg(pl.min("ts"))
        any_time = pl.col("date").cast(pl.Datetime("us", "UTC")) + _SAME_DAY_EVERYWHERE
        events = events.join(opening, [ID, "date"], "left").with_columns(pl.col("ts").fill_null(any_time))
    bars = bars.join(events, [ID, *timeframe.time_columns], "full", coalesce=True)
    for kind, nothing in _NOTHING.items():
        days = coverage.filter(kind=kind.value).select(ID, date=pl.date_ranges("first", "last"))
        known = days.lazy().explode("date").unique().with_columns(nothing=nothing)
        filled = pl.coalesce(_COLUMNS[kind], "nothing")
        bars = bars.join(known, [ID, "date"], "left").with_columns(filled).drop("nothing")
    return bars, list(value)
