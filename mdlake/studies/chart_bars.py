"""The bars around a list of hits, for a grid of small charts."""

from datetime import date, timedelta
from typing import cast

import polars as pl

from mdlake.config import Settings
from mdlake.model.schemas import ID, OHLCV
from mdlake.model.timeframes import Timeframe
from mdlake.research.features import compute_features
from mdlake.store import prices
from mdlake.store.snapshot import Snapshot
from mdlake.store.window import days_for

AVERAGES = {f"sma_{bars}": f"sma(close, {bars})" for bars in (20, 50, 200)}
# How many bars a chart shows up to its hit, and after it.
BEFORE, AFTER = 90, 20


def around(snapshot: Snapshot, settings: Settings, timeframe: Timeframe, hits: pl.DataFrame) -> pl.DataFrame:
    """Read the adjusted bars and `AVERAGES` around each of the `hits`, which have a symbol and a time.

    Return a row for each hit that has a bar. It has the hit's `row` in `hits`, a list for each column of the
    bars, the hit's place in those lists as `at`, and its bar's return as `change`.
    """
    key, place, hit = timeframe.key, pl.col("place"), pl.col("hit")
    ids = prices.labels(snapshot).filter(pl.col("symbol").is_in(hits["symbol"].implode()))[ID].to_list()
    start = cast(date, hits["date"].min()) - timedelta(days=days_for(BEFORE, timeframe))
    end = cast(date, hits["date"].max()) + timedelta(days=days_for(AFTER, timeframe))
    bars = prices.bars(snapshot, timeframe, ids, start, end, adjusted=True).select(ID, "symbol", key, *OHLCV)
    averages = compute_features(snapshot, settings, AVERAGES, ids, timeframe, start, end)
    adjusted = averages.select(ID, key, pl.col(*AVERAGES) * pl.col("factor")).collect()
    rows = bars.collect().join(adjusted, [ID, key], "left", maintain_order="left")
    before = pl.col("close").shift()
    change = pl.when(pl.col(ID) == pl.col(ID).shift(), before > 0).then(pl.col("close") / before - 1)
    placed = rows.lazy().with_columns(place=pl.int_range(pl.len()), change=change)
    found = hits.lazy().select("symbol", key).with_row_index("row").join(placed, ["symbol", key])
    return (
        placed.join(found.select(ID, "row", hit="place", gain="change"), ID, maintain_order="left")
        .filter((place - hit).is_between(1 - BEFORE, AFTER))
        .group_by("row")
        .agg(key, *OHLCV, *AVERAGES, at=hit.first() - place.first(), change=pl.first("gain"))
        .collect()
    )
