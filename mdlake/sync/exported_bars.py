"""Bars for export, with the extra columns that let an import restore the same bars and actions."""

from datetime import date

import polars as pl

from mdlake.model.enums import SPLICE_KIND, ActionKind, Basis
from mdlake.model.parallel import ahead
from mdlake.model.schemas import ID, OHLCV
from mdlake.model.timeframes import Timeframe
from mdlake.prices import unadjust
from mdlake.store import prices, tables
from mdlake.store.lazy_frames import streamed
from mdlake.store.snapshot import Snapshot

_COLUMNS = {
    ActionKind.DIVIDEND: "dividend",
    ActionKind.SPLIT: "split",
    ActionKind.FACTOR: "price_factor",
    SPLICE_KIND: "bridge_factor",
}
_ORIGIN = ["timeframe", "source", "flags", "basis", "adjusted_to"]
_SCALES = {"source_price_scale": "close", "source_volume_scale": "volume"}
_ROWS_AT_ONCE = 1_000_000
_NO_ACTION = {ActionKind.DIVIDEND: 0.0, ActionKind.SPLIT: 1.0}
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
    if adjusted:
        newest = snapshot.read(tables.SERIES, ids).group_by(ID).agg(adjusted_to=pl.col("last").max())
        return (
            prices.bars(snapshot, timeframe, ids, start, end, adjusted=True)
            .join(newest.lazy(), ID, maintain_order="left")
            .with_columns(basis=pl.lit(Basis.TOTAL.value), timeframe=pl.lit(timeframe.value))
            .select(*leading, "factor", "split_factor", *_ORIGIN)
        )
    series = snapshot.read(tables.SERIES, ids).filter(timeframe=timeframe.value)
    listed = snapshot.read(tables.INSTRUMENTS, ids, columns=[ID, "symbol"]).join(
        series, ID, "left", maintain_order="left"
    )
    batches = listed.group_by(pl.col("bars").fill_null(0).cum_sum() // _ROWS_AT_ONCE, maintain_order=True)
    pieces = [
        _as_traded(snapshot, timeframe, batch, start, end)
        for batch in [each for _, each in batches] or [listed]
    ]
    kinds = pl.concat(pieces, how="diagonal").collect_schema()
    schema = {
        name: kinds[name] for name in (*leading, *_COLUMNS.values(), *_ORIGIN, *_SCALES) if name in kinds
    }
    none = pl.DataFrame(schema=schema)
    return streamed(
        "export",
        schema,
        lambda *_: ahead(pl.concat([none, each.collect()], how="diagonal") for each in pieces),
    )


def _as_traded(
    snapshot: Snapshot, timeframe: Timeframe, instruments: pl.DataFrame, start: date | None, end: date | None
) -> pl.LazyFrame:
    ids = instruments[ID]
    bars = snapshot.scan(tables.bars(timeframe), ids, start, end)
    every = actions = snapshot.read(tables.ACTIONS, ids)
    if start or end or timeframe is not Timeframe.D1:
        spans = bars.group_by(ID).agg(first=pl.min("date"), last=pl.max("date")).collect()
        actions = (
            every.join(spans, ID).filter(pl.col("date").is_between("first", "last")).select(every.columns)
        )
        bars = _before_later_actions(bars, every.join(spans, ID))
    if instruments["adjusted_to"].count():
        bars = _with_source_scales(bars, actions, timeframe)
    bars = _with_actions(bars, actions, snapshot.read(tables.ACTION_COVERAGE, ids), timeframe)
    symbol = pl.col(ID).replace_strict(ids, instruments["symbol"], default=None, return_dtype=pl.String)
    return bars.with_columns(symbol=symbol, timeframe=pl.lit(timeframe.value))


def _before_later_actions(bars: pl.LazyFrame, actions: pl.DataFrame) -> pl.LazyFrame:
    """End `adjusted_to` before any action after the last bar, so that an import does not undo it."""
    later = actions.filter(pl.col("date") > pl.col("last")).group_by(ID).agg(next=pl.min("date"))
    until = pl.when(unadjust.CAME_ADJUSTED).then(
        pl.min_horizontal("adjusted_to", pl.col("next") - pl.duration(days=1))
    )
    return bars.join(later.lazy(), ID, "left").with_columns(adjusted_to=until).drop("next")


def _with_source_scales(bars: pl.LazyFrame, actions: pl.DataFrame, timeframe: Timeframe) -> pl.LazyFrame:
    """Add the factors that recover the source's own numbers, for bars that arrived adjusted."""
    key = [ID, timeframe.key]
    restated = bars.filter(unadjust.CAME_ADJUSTED, pl.col(ID).is_in(actions[ID].unique().implode()))
    ones = restated.select(ID, *timeframe.time_columns, "basis", "adjusted_to").sort(key).collect()
    ones = ones.with_columns(pl.lit(1.0).alias(name) for name in OHLCV)
    scales = unadjust.restate(ones, actions, actions.clear()).filter(
        (pl.col("close") != 1) | (pl.col("volume") != 1)
    )
    return bars if scales.is_empty() else bars.join(scales.lazy().select(*key, **_SCALES), key, "left")


def _with_actions(
    bars: pl.LazyFrame, actions: pl.DataFrame, coverage: pl.DataFrame, timeframe: Timeframe
) -> pl.LazyFrame:
    """Put each action on its day's first bar, or in a row of its own. An empty cell means unknown."""
    actions = actions.with_columns(
        kind=pl.when(unadjust.IS_SPLICE).then(pl.lit(SPLICE_KIND)).otherwise("kind")
    )
    kinds = [kind for kind in _COLUMNS if kind in _NO_ACTION or (actions["kind"] == str(kind)).any()]
    value = {_COLUMNS[kind]: pl.col("value").filter(pl.col("kind") == str(kind)).first() for kind in kinds}
    events = actions.group_by(ID, "date").agg(**value).lazy()
    if timeframe.intraday:
        opening = bars.group_by(ID, "date").agg(pl.min("ts"))
        any_time = pl.col("date").cast(pl.Datetime("us", "UTC")) + _SAME_DAY_EVERYWHERE
        events = events.join(opening, [ID, "date"], "left").with_columns(pl.col("ts").fill_null(any_time))
    bars = bars.join(events, [ID, *timeframe.time_columns], "full", coalesce=True).sort(ID, timeframe.key)
    for kind, nothing in _NO_ACTION.items():
        known = coverage.filter(kind=kind.value).sort(ID, "first")
        spans = known.lazy().select(ID, date="first", known_to=pl.col("last").cum_max().over(ID))
        filled = pl.col(_COLUMNS[kind]).fill_null(pl.when(pl.col("date") <= pl.col("known_to")).then(nothing))
        bars = (
            bars.join_asof(spans, on="date", by=ID, check_sortedness=False)
            .with_columns(filled)
            .drop("known_to")
        )
    return bars
