"""Cut a batch into parts of whole instruments, to bound the memory that its merge needs."""

from dataclasses import replace
from itertools import pairwise

import polars as pl

from mdlake.ingest.batch import Batch
from mdlake.model.schemas import ID
from mdlake.prices.ordering import in_order
from mdlake.store.series import series_with_bars
from mdlake.store.snapshot import Snapshot
from mdlake.store.window import spans_of

_ROWS_AT_ONCE = 2_000_000
_LAST_ID = 2**31 - 1


def in_parts(snapshot: Snapshot, batch: Batch) -> list[Batch]:
    """Split a batch if it has too many bars, or if its merge could read too many stored ones."""
    series = series_with_bars(snapshot).filter(timeframe=batch.timeframe.value)
    if batch.bars.height + series["bars"].sum() <= _ROWS_AT_ONCE:
        return [batch]
    bars = in_order(batch.bars, [ID])
    incoming = bars.group_by(ID).agg(rows=pl.len().cast(pl.Int64))
    sizes = pl.concat([incoming, _stored_within_reach(series, batch)]).group_by(ID).agg(pl.max("rows"))
    part = (pl.col("rows").cum_sum() - pl.col("rows")) // _ROWS_AT_ONCE
    starts = sizes.sort(ID).filter(part != part.shift())[ID]
    if starts.is_empty():
        return [batch]
    return [_between(batch, bars, low, high) for low, high in pairwise([0, *starts, _LAST_ID])]


def _stored_within_reach(series: pl.DataFrame, batch: Batch) -> pl.DataFrame:
    """Estimate the stored `rows` that each instrument's merge reads.

    Even a few bars bring in a whole series if they are all that the provider has, or if they meet bars that
    came in adjusted.
    """
    if series.is_empty():
        return pl.DataFrame(schema={ID: pl.Int32, "rows": pl.Int64})
    spans = spans_of(batch.bars, batch.actions).rename({"first": "start", "last": "end"})
    shared = pl.min_horizontal("last", "end") - pl.max_horizontal("first", "start")
    share = (shared.dt.total_days() + 1) / ((pl.col("last") - pl.col("first")).dt.total_days() + 1)
    whole = batch.is_complete | (pl.col("start") <= pl.col("adjusted_to"))
    rows = pl.col("bars") * pl.when(whole).then(1).otherwise(share.clip(0))
    return series.join(spans, ID).select(ID, rows=rows.cast(pl.Int64))


def _between(batch: Batch, sorted_bars: pl.DataFrame, low: int, high: int) -> Batch:
    """Take all that a batch says about the instruments from `low` up to, but not including, `high`."""
    own = pl.col(ID).is_between(low, high, closed="left")
    first, end = sorted_bars[ID].search_sorted(pl.Series([low, high], dtype=pl.Int32), side="left")
    return replace(
        batch,
        bars=sorted_bars[first:end],
        actions=batch.actions.filter(own),
        coverage=batch.coverage.filter(own),
        complete=batch.complete.filter(batch.complete.is_between(low, high, closed="left")),
        settled=batch.settled.filter(own),
        frozen=batch.frozen.filter(own),
        new_units=batch.new_units.filter(own),
    )
