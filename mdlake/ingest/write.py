"""Write bars and actions. Only rows that differ are written, and `revisions` keeps what they overwrite."""

import polars as pl

from mdlake.ingest.actions import KEY
from mdlake.ingest.precedence import same_values
from mdlake.model.faults import FLAGS_AS_TEXT
from mdlake.model.schemas import ID, OHLCV
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.series import record_changed_bars
from mdlake.store.transaction import Transaction

CONFIRMED, ABSENT = "confirmed", "absent"
_DAY = pl.col("date")
_ORIGIN = ["source", "basis", "rank", "adjusted_to"]
_DERIVED = ["flags", "forward", "forward_split"]


def write_bars(
    tx: Transaction,
    timeframe: Timeframe,
    before: pl.DataFrame,
    after: pl.DataFrame,
    run: int,
    restoring: bool = False,
) -> None:
    """Replace the window `before` with `after`, whose `new` column marks the values from a source.

    When `restoring` earlier versions, bars keep the run that first wrote them.
    """
    key, place = [ID, timeframe.key], [ID, *timeframe.time_columns]
    written, dropped, overwritten = after, before.select(place), before.with_columns(reason=pl.lit("removed"))
    if not before.is_empty():
        old = before.select(*key, *OHLCV, *_ORIGIN, *_DERIVED, "run")
        reason = (
            pl.when(~same_values())
            .then(pl.when("new").then(pl.lit("revised")).otherwise(pl.lit("restated")))
            .when(_differs([*_ORIGIN, "run"] if restoring else _ORIGIN))
            .then(pl.lit(CONFIRMED))
        )
        paired = after.join(old, key, "left", suffix="_old", maintain_order="left")
        written = paired.with_columns(reason=reason).filter(
            pl.col("reason").is_not_null() | _differs(_DERIVED)
        )
        if not restoring:
            written = written.with_columns(run=pl.when(pl.col("reason").is_null()).then("run").otherwise(run))
        replaced, all_stay = written.drop_nulls("rank_old"), paired["rank_old"].count() == before.height
        removed = overwritten.clear() if all_stay else overwritten.join(after, key, "anti")
        dropped = pl.concat([replaced.select(place), removed.select(place)])
        overwritten = pl.concat([before.join(replaced.select(*key, "reason").drop_nulls(), key), removed])
    if written.is_empty() and dropped.is_empty():
        return
    tx.swap(tables.bars(timeframe), dropped, written.with_columns(FLAGS_AS_TEXT))
    label = pl.lit(timeframe.value)
    _keep_revisions(tx, overwritten.with_columns(FLAGS_AS_TEXT, timeframe=label), run)
    if restoring:
        _note_absence(tx, written.join(before, key, "anti").select(*place, timeframe=label), run)
    changed = pl.concat([written.group_by(ID).agg(_DAY.min()), dropped.select(ID, "date")])
    record_changed_bars(tx, timeframe, before, after, changed)


def write_actions(tx: Transaction, before: pl.DataFrame, after: pl.DataFrame, run: int) -> None:
    """Replace some instruments' actions, which were `before`, with `after`."""
    if before.is_empty() and after.is_empty():
        return
    columns = list(tables.ACTIONS.columns)
    dropped = before.join(after, columns, "anti", nulls_equal=True)
    added = after.join(before, columns, "anti", nulls_equal=True)
    tx.swap(tables.ACTIONS, dropped.select(KEY), added)
    reason = (
        pl.when(pl.col("value_old").is_null())
        .then(pl.lit("removed"))
        .when(_differs(["value"]))
        .then(pl.lit("revised"))
        .when(_differs(["source", "rank", "adjusted_to", "run"]))
        .then(pl.lit(CONFIRMED))
    )
    _keep_revisions(
        tx,
        dropped.join(added, KEY, "left", suffix="_old").with_columns(reason=reason).drop_nulls("reason"),
        run,
    )
    _note_absence(tx, added.filter(pl.col("run") != run).join(before, KEY, "anti").select(KEY), run)


def _differs(columns: list[str]) -> pl.Expr:
    return pl.any_horizontal(pl.col(name).ne_missing(pl.col(f"{name}_old")) for name in columns)


def _keep_revisions(tx: Transaction, overwritten: pl.DataFrame, run: int) -> None:
    if overwritten.height:
        tx.append(tables.REVISIONS, overwritten.with_columns(written_by="run", run=run))


def _note_absence(tx: Transaction, places: pl.DataFrame, run: int) -> None:
    """Record that these places were empty until now. A restored row keeps its old run, so it cannot tell."""
    tx.append(tables.REVISIONS, places.with_columns(reason=pl.lit(ABSENT), run=run))
