"""The state of each series, which is one instrument's bars in one timeframe.

Only this module writes the `series` and `scales` tables. They say which bars are stored, how far a provider
has been read (`fetched_to`), and from which day the stored features are out of date (`changed_from`).
"""

from collections.abc import Iterable, Iterator

import polars as pl

from mdlake.model.schemas import ID, INSTANT
from mdlake.model.timeframes import Timeframe
from mdlake.prices import factors
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.market_days import FETCHED_DAYS
from mdlake.store.transaction import Transaction

BARS_AT_ONCE = 1_000_000
_DAY = pl.col("date")
_SUMMARY = {
    "first": _DAY.min(),
    "last": _DAY.max(),
    "bars": pl.len(),
    "has_volume": pl.col("volume").max() > 0,
    "adjusted_to": pl.col("adjusted_to").max(),
}


def series_with_bars(snapshot: Snapshot, ids: Iterable[int] | None = None) -> pl.DataFrame:
    """Read the state of these instruments' series, leaving out any that have no bars."""
    return snapshot.read(tables.SERIES, ids).filter(pl.col("bars") > 0)


def in_groups(series: pl.DataFrame) -> Iterator[tuple[Timeframe, pl.DataFrame]]:
    """Divide `series` into groups of one timeframe, each with few enough bars to fit in memory."""
    group = pl.col("bars").cum_sum().over("timeframe") // BARS_AT_ONCE
    for (name, _), members in series.sort(ID).group_by("timeframe", group, maintain_order=True):
        yield Timeframe(name), members


def record_changed_bars(
    tx: Transaction, timeframe: Timeframe, before: pl.DataFrame, after: pl.DataFrame, changed: pl.DataFrame
) -> None:
    """Update the series whose window of bars went from `before` to `after`, on the `changed` dates."""
    since = changed.group_by(ID).agg(since=_DAY.min())
    was = before.group_by(ID).agg(was_first=_DAY.min(), was_last=_DAY.max(), was_bars=pl.len())
    now = after.group_by(ID).agg(**{f"now_{name}": how for name, how in _SUMMARY.items()})
    rows = since.join(_read(tx, timeframe, since[ID]), ID, "left").join(was, ID, "left").join(now, ID, "left")
    counts = {name: pl.col(name).cast(pl.Int64).fill_null(0) for name in ("bars", "was_bars", "now_bars")}
    tx.put(
        tables.SERIES,
        rows.with_columns(
            timeframe=pl.lit(timeframe.value),
            first=pl.when(pl.col("first") < pl.col("was_first")).then("first").otherwise("now_first"),
            last=pl.when(pl.col("last") > pl.col("was_last")).then("last").otherwise("now_last"),
            bars=counts["bars"] - counts["was_bars"] + counts["now_bars"],
            has_volume=pl.any_horizontal("has_volume", "now_has_volume").fill_null(False),
            adjusted_to=pl.max_horizontal("adjusted_to", "now_adjusted_to"),
            changed_from=pl.min_horizontal("changed_from", "since"),
        ),
    )


def recount_series(tx: Transaction, timeframe: Timeframe, ids: pl.Series) -> None:
    """Summarise these series again from their bars, and mark all their features as out of date."""
    found = tx.scan(tables.bars(timeframe), ids).group_by(ID).agg(**_SUMMARY).collect()
    known = _read(tx, timeframe, ids).select(ID, "fetched_to", was_first="first")
    rows = found.join(known, ID, "full", coalesce=True).with_columns(
        pl.col("bars").fill_null(0),
        timeframe=pl.lit(timeframe.value),
        changed_from=pl.min_horizontal("first", "was_first"),
    )
    tx.put(tables.SERIES, rows)


def write_scales(tx: Transaction, ids: pl.Series, actions: pl.DataFrame) -> None:
    """Make each instrument's adjustment factor 1 on its newest stored day, over all timeframes."""
    newest = tx.read(tables.SERIES, ids).group_by(ID).agg(date=pl.col("last").max()).drop_nulls().sort(ID)
    scales = factors.forward(newest, actions, "forward", "forward_split").select(
        ID, scale="forward", split_scale="forward_split"
    )
    tx.put(tables.SCALES, scales.join(tx.read(tables.SCALES, ids), scales.columns, "anti"))


def advance_fetched(
    tx: Transaction, timeframe: Timeframe, reached: pl.DataFrame, cut_short: list[int]
) -> None:
    """Record the newest bar that a provider has given for each instrument in `reached`.

    The mark moves back only where a download was `cut_short`, so that the next one resumes there.
    """
    reached = reached.select(ID, mark=pl.col(timeframe.key).cast(INSTANT))
    marks = _read(tx, timeframe, reached[ID]).join(reached, ID)
    mark = (
        pl.when(pl.col(ID).is_in(cut_short)).then("mark").otherwise(pl.max_horizontal("mark", "fetched_to"))
    )
    tx.put(tables.SERIES, marks.filter(mark.ne_missing(pl.col("fetched_to"))).with_columns(fetched_to=mark))


def rewind_fetched(tx: Transaction, timeframe: Timeframe, starts: pl.DataFrame) -> None:
    """Make the next refresh fetch each instrument again from its `since` date, or in full if that is null."""
    fetched = _read(tx, timeframe, starts[ID]).drop_nulls("fetched_to").join(starts.select(ID, "since"), ID)
    day_before = (pl.col("since") - pl.duration(days=1)).cast(INSTANT)
    mark = pl.when(day_before.is_not_null()).then(pl.min_horizontal("fetched_to", day_before))
    tx.put(tables.SERIES, fetched.with_columns(fetched_to=mark))
    if timeframe is Timeframe.D1:
        days = tx.read(FETCHED_DAYS, starts[ID]).join(starts.select(ID, "since"), ID)
        kept = days.filter(pl.col("first") < pl.col("since"))
        last = pl.min_horizontal("last", day_before.dt.date())
        tx.swap(FETCHED_DAYS, days.select(ID).unique(), kept.with_columns(last=last))


def mark_changed(tx: Transaction, series: pl.DataFrame) -> None:
    """Mark these series, given by instrument and timeframe, as changed from their first day."""
    rows = tx.read(tables.SERIES, series[ID]).join(series, tables.SERIES.key, "semi")
    tx.put(tables.SERIES, rows.with_columns(changed_from=pl.min_horizontal("changed_from", "first")))


def clear_changed(tx: Transaction) -> None:
    """Record that everything derived from the changed bars is up to date again."""
    if (marked := tx.read(tables.SERIES).drop_nulls("changed_from")).height:
        tx.put(tables.SERIES, marked.drop("changed_from"))


def _read(snapshot: Snapshot, timeframe: Timeframe, ids: pl.Series) -> pl.DataFrame:
    return snapshot.read(tables.SERIES, ids).filter(timeframe=timeframe.value)
