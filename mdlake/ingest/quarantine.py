"""The quarantine keeps each row that failed a check, once, with the check and the run."""

import polars as pl

from mdlake.ingest.batch import Batch
from mdlake.ingest.precedence import same_values
from mdlake.model.enums import ActionKind, Rank
from mdlake.model.faults import FAULTS, QUARANTINED, Fault
from mdlake.model.schemas import ID, OHLCV
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction

IN_QUARANTINE, REPLACED, RELEASED, DISCARDED = "held", "replaced", "released", "discarded"
WITHDRAWN = "withdrawn"
_PLACE = [ID, "timeframe", "date", "ts", "kind"]
_VALUES = [*OHLCV, "value"]


def add(tx: Transaction, faulty: pl.DataFrame, run: int) -> pl.DataFrame:
    """Store the rows whose `fault` quarantines them. Return `faulty`, marking those that were seen before."""
    faulty = faulty.with_row_index("row")
    if faulty.is_empty():
        return faulty
    bad = faulty.join(FAULTS.filter(outcome=QUARANTINED), "fault")
    if bad.is_empty():
        return faulty
    entries = tables.QUARANTINE.conform(bad.with_columns(state=pl.lit(IN_QUARANTINE), run=run)).with_columns(
        bad["row"]
    )
    earlier = tx.read(tables.QUARANTINE, entries[ID])
    # A row that the source once withdrew counts as new again.
    earlier = earlier.filter(pl.col("state") != WITHDRAWN).select(*_PLACE, *_VALUES)
    seen = entries.join(earlier, _PLACE, suffix="_old", nulls_equal=True).filter(same_values(_VALUES))
    is_old = pl.col("row").is_in(seen["row"].implode())
    tx.append(tables.QUARANTINE, entries.filter(~is_old))
    return faulty.with_columns(fault=pl.when(is_old).then(Fault.SEEN_BEFORE.mark).otherwise("fault"))


def supersede(tx: Transaction, accepted: pl.DataFrame, run: int) -> None:
    """Close the quarantined rows of earlier runs that a valid row has now replaced."""
    if accepted.is_empty() or not tx.has(tables.QUARANTINE):
        return
    quarantined = tx.read(tables.QUARANTINE, accepted[ID].unique()).filter(
        pl.col("run") != run, state=IN_QUARANTINE
    )
    if quarantined.is_empty():
        return
    places = tables.QUARANTINE.conform(accepted.filter(pl.col(ID).is_in(quarantined[ID].implode()))).select(
        _PLACE
    )
    set_state(tx, quarantined.join(places, _PLACE, "semi", nulls_equal=True), REPLACED, run)


def close_withdrawn(
    tx: Transaction, batch: Batch, valid: pl.DataFrame, faulty: pl.DataFrame, run: int
) -> pl.DataFrame:
    """Close and return a provider's quarantined rows that its reply covers, and no longer has."""
    quarantined = tx.scan(tables.QUARANTINE).filter(state=IN_QUARANTINE, source=batch.source).collect()
    if quarantined.is_empty():
        return quarantined
    concerned = pl.col(ID).is_in(quarantined[ID].implode())
    served, again = (tables.QUARANTINE.conform(rows.filter(concerned)) for rows in (valid, faulty))
    # A bar that waits for a second night has no values here, and has not replaced anything yet.
    waiting = faulty.filter(concerned, fault=Fault.UNCONFIRMED.name)
    repeated = quarantined.join(again, _PLACE, suffix="_old", nulls_equal=True).filter(same_values(_VALUES))
    begins = pl.concat([served, again]).group_by(ID).agg(begins=pl.col("date").min())
    in_history = quarantined.join(begins.filter(batch.is_complete), ID).filter(
        pl.col("date") >= pl.col("begins"),
        pl.col("timeframe").fill_null(batch.timeframe) == batch.timeframe,
    )
    covered = pl.concat(
        [
            in_history.drop("begins").join(
                tables.QUARANTINE.conform(waiting), _PLACE, "anti", nulls_equal=True
            ),
            quarantined.join(served, _PLACE, "semi", nulls_equal=True),
        ]
    )
    gone = covered.unique().join(repeated, quarantined.columns, "anti", nulls_equal=True)
    if gone.height:
        set_state(tx, gone, WITHDRAWN, run)
    return gone


def close_overruled(tx: Transaction, batch: Batch, valid: pl.DataFrame, run: int) -> None:
    """Close the quarantined rows of a former provider or a fallback that a whole history now covers."""
    if batch.complete.is_empty():
        return
    quarantined = tx.read(tables.QUARANTINE, batch.complete).filter(
        pl.col("source") != batch.source,
        pl.col("rank").is_in([Rank.PROVIDER.value, Rank.FALLBACK.value]),
        state=IN_QUARANTINE,
    )
    if quarantined.is_empty():
        return
    bars = quarantined.filter(timeframe=batch.timeframe.value).join(valid, [ID, "date"], "semi")
    spans = batch.coverage.group_by(ID).agg(pl.max("first"), pl.min("last"))
    actions = (
        quarantined.drop_nulls("kind").join(spans, ID).filter(pl.col("date").is_between("first", "last"))
    )
    if (closed := pl.concat([bars, actions.select(quarantined.columns)])).height:
        set_state(tx, closed, WITHDRAWN, run)


def unapplied_actions(snapshot: Snapshot) -> pl.DataFrame:
    """List the quarantined actions that adjusted prices now lack, with their instrument's `last` day."""
    nothing = (pl.col("kind") == ActionKind.DIVIDEND.value) & pl.col("value").eq_missing(0)
    quarantined = snapshot.scan(tables.QUARANTINE).filter(
        pl.col("kind").is_not_null(), ~nothing, state=IN_QUARANTINE
    )
    actions = quarantined.select(*tables.ACTIONS.key, "value").collect()
    if actions.is_empty():
        return actions.with_columns(last="date")
    from mdlake.ingest.actions import MOVED_WITHIN, twins  # which loads NumPy, and `status` must be quick

    # One that is applied on a day nearby would count twice.
    applied = snapshot.read(tables.ACTIONS, actions[ID])
    dealt_with = pl.concat(
        [applied[tables.ACTIONS.key], twins(actions, applied, MOVED_WITHIN)[tables.ACTIONS.key]]
    )
    spans = snapshot.read(tables.SERIES, actions[ID]).group_by(ID).agg(pl.min("first"), pl.max("last"))
    return (
        actions.join(dealt_with, tables.ACTIONS.key, "anti")
        .join(spans, ID)
        .filter(pl.col("date").is_between("first", "last", closed="right"))
        .select(*actions.columns, "last")
        .sort(tables.ACTIONS.key)
    )


def set_state(tx: Transaction, entries: pl.DataFrame, state: str, run: int | None) -> None:
    """Give stored `entries` a new state."""
    tx.swap(tables.QUARANTINE, entries, entries.with_columns(state=pl.lit(state), settled_by=pl.lit(run)))
