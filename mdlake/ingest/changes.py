"""Writing a merged window: only what differs, with every overwritten value kept in `revisions`."""

import polars as pl

from mdlake.ingest import factors
from mdlake.ingest.actions import KEY
from mdlake.ingest.contest import same_values
from mdlake.ingest.faults import FLAGS_AS_TEXT
from mdlake.model.schemas import ID, OHLCV
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.transaction import Transaction

_DAY = pl.col("date")
_STANDING = ["source", "basis", "rank", "adjusted_to"]
_DERIVED = ["flags", "forward", "forward_split"]


def write_bars(
    tx: Transaction, timeframe: Timeframe, before: pl.DataFrame, after: pl.DataFrame, run: int
) -> None:
    """Replace the window `before` by `after`, in which `new` marks the values that a source brought."""
    table, key = tables.bars(timeframe), [ID, timeframe.key]
    written, dropped, revised = after, before, before.with_columns(reason=pl.lit("removed"))
    if not before.is_empty():
        old = before.select(*key, *OHLCV, *_STANDING, *_DERIVED)
        paired = after.join(old, key, "left", suffix="_old", maintain_order="left")
        reason = (
            pl.when(~same_values())
            .then(pl.when("new").then(pl.lit("revised")).otherwise(pl.lit("restated")))
            .when(_differs(_STANDING))
            .then(pl.lit("confirmed"))
        )
        touched = paired.with_columns(reason=reason).filter(
            pl.col("reason").is_not_null() | _differs(_DERIVED)
        )
        replaced = touched.filter(pl.col("rank_old").is_not_null())
        removed = revised.join(after, key, "anti")
        written = touched.with_columns(run=pl.when(pl.col("reason").is_null()).then("run").otherwise(run))
        dropped = pl.concat(
            [replaced.select(ID, *timeframe.time_columns), removed.select(ID, *timeframe.time_columns)]
        )
        revised = pl.concat([before.join(replaced.select(*key, "reason").drop_nulls(), key), removed])
    if written.is_empty() and dropped.is_empty():
        return
    tx.swap(table, dropped.select(ID, *timeframe.time_columns), written.with_columns(FLAGS_AS_TEXT))
    _keep(tx, revised.with_columns(FLAGS_AS_TEXT, timeframe=pl.lit(timeframe.value)), run)
    _update_series(
        tx, timeframe, before, after, pl.concat([written.select(ID, "date"), dropped.select(ID, "date")])
    )


def write_actions(tx: Transaction, before: pl.DataFrame, after: pl.DataFrame, run: int) -> None:
    """Replace some instruments' actions."""
    columns = list(tables.ACTIONS.columns)
    dropped = before.join(after, columns, "anti", nulls_equal=True)
    tx.swap(tables.ACTIONS, dropped.select(KEY), after.join(before, columns, "anti", nulls_equal=True))
    successor = dropped.join(after.select(*KEY, next_value="value"), KEY, "left")
    revised = successor.filter(pl.col("value").ne_missing(pl.col("next_value")))
    reason = pl.when(pl.col("next_value").is_null()).then(pl.lit("removed")).otherwise(pl.lit("revised"))
    _keep(tx, revised.with_columns(reason=reason), run)


def write_scales(tx: Transaction, ids: pl.Series, actions: pl.DataFrame) -> None:
    """Make each instrument's factor 1 on its newest stored day, over all timeframes."""
    newest = tx.read(tables.SERIES, ids).group_by(ID).agg(date=pl.col("last").max()).drop_nulls().sort(ID)
    scales = factors.forward(newest, actions, "forward", "forward_split").select(
        ID, scale="forward", split_scale="forward_split"
    )
    tx.put(tables.SCALES, scales.join(tx.read(tables.SCALES, ids), scales.columns, "anti"))


def _differs(columns: list[str]) -> pl.Expr:
    return pl.any_horizontal(pl.col(name).ne_missing(pl.col(f"{name}_old")) for name in columns)


def _keep(tx: Transaction, overwritten: pl.DataFrame, run: int) -> None:
    tx.append(tables.REVISIONS, overwritten.with_columns(written_by="run", run=run))


def _update_series(
    tx: Transaction, timeframe: Timeframe, before: pl.DataFrame, after: pl.DataFrame, changed: pl.DataFrame
) -> None:
    since = changed.group_by(ID).agg(since=_DAY.min())
    known = tx.read(tables.SERIES, since[ID]).filter(timeframe=timeframe.value)
    was = before.group_by(ID).agg(was_first=_DAY.min(), was_last=_DAY.max(), was_bars=pl.len())
    now = after.group_by(ID).agg(
        now_first=_DAY.min(),
        now_last=_DAY.max(),
        now_bars=pl.len(),
        traded=pl.col("volume").max() > 0,
        true_on=pl.col("adjusted_to").max(),
    )
    rows = since.join(known, ID, "left").join(was, ID, "left").join(now, ID, "left")
    counts = {name: pl.col(name).cast(pl.Int64).fill_null(0) for name in ("bars", "was_bars", "now_bars")}
    tx.put(
        tables.SERIES,
        rows.with_columns(
            timeframe=pl.lit(timeframe.value),
            first=pl.when(pl.col("first") < pl.col("was_first")).then("first").otherwise("now_first"),
            last=pl.when(pl.col("last") > pl.col("was_last")).then("last").otherwise("now_last"),
            bars=counts["bars"] - counts["was_bars"] + counts["now_bars"],
            has_volume=pl.any_horizontal("has_volume", "traded").fill_null(False),
            adjusted_to=pl.max_horizontal("adjusted_to", "true_on"),
            changed_from=pl.min_horizontal("changed_from", "since"),
        ),
    )
