"""Find the timeframes that are not stored, but can be derived from finer bars."""

import warnings
from collections.abc import Iterable

import polars as pl

from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.memo import memoized
from mdlake.store.snapshot import Snapshot


def must_be_derived(snapshot: Snapshot, timeframe: Timeframe, ids: list[int] | None) -> bool:
    """Say whether any of these instruments has no bars of `timeframe`, but does have finer ones."""
    if not _has_finer(snapshot, timeframe):
        return False
    lacking = _only_finer(snapshot)[timeframe]
    return bool(lacking if ids is None else lacking.intersection(ids))


def warn_if_not_built(snapshot: Snapshot, timeframes: Iterable[Timeframe]) -> None:
    """Tell the caller of `Lake.sql` that a view is empty only because its bars have not been built."""
    for timeframe in timeframes:
        if not snapshot.has(tables.bars(timeframe)) and _has_finer(snapshot, timeframe):
            hint = f"No {timeframe} bars are stored. `mdlake build {timeframe}` makes them from finer ones."
            warnings.warn(hint, stacklevel=3)


def _has_finer(snapshot: Snapshot, timeframe: Timeframe) -> bool:
    return any(each.length < timeframe.length and snapshot.has(tables.bars(each)) for each in Timeframe)


@memoized(tables.SERIES)
def _only_finer(snapshot: Snapshot) -> dict[Timeframe, set[int]]:
    series = snapshot.read(tables.SERIES, columns=[ID, "timeframe", "bars"]).filter(pl.col("bars") > 0)
    found: dict[Timeframe, set[int]] = {}
    finer: set[int] = set()
    for timeframe in Timeframe:
        stored = set(series.filter(timeframe=timeframe.value)[ID])
        found[timeframe], finer = finer - stored, finer | stored
    return found
