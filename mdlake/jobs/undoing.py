"""Taking a run back, as a new run."""

import polars as pl

from mdlake.ingest import quarantine, reverting
from mdlake.ingest.editing import Edit
from mdlake.ingest.ledger import RUNNING, Run, is_alive
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID, INSTANT
from mdlake.store import tables
from mdlake.store.store import Store
from mdlake.store.transaction import Transaction

_CHANGE_IDENTITY = {"merge", "rename", "delist"}


def check_undoable(store: Store, target: int) -> None:
    found = store.snapshot().read(tables.RUNS, [target])
    if found.is_empty():
        raise UsageError(f"There is no run {target}. `mdlake runs` lists them.")
    if found["status"].item() == RUNNING and is_alive(store, target):
        raise UsageError(f"Run {target} is still running. Stop it or let it end first.")
    if (command := found["command"].item()) in _CHANGE_IDENTITY:
        raise UsageError(
            f"Run {target} was a {command}, which changed the catalog, and undo covers prices only."
        )


def undo(tx: Transaction, run: Run, target: int) -> Edit:
    edit, overtaken = reverting.without_run(tx, target)
    stay = f" {overtaken:,} of its rows stay as later runs changed them." if overtaken else ""
    run.amend(tx, message=f"Took back run {target}.{stay}")
    tx.delete(tables.REMOVALS, tx.read(tables.REMOVALS).filter(run=target))
    quarantine.settle(tx, tx.read(tables.QUARANTINE).filter(settled_by=target), quarantine.HELD, None)
    _forget_progress(tx, edit, target)
    return edit


def _forget_progress(tx: Transaction, edit: Edit, target: int) -> None:
    """The next refresh must fetch the undone days again, and their source no longer speaks for them."""
    items = tx.read(tables.RUN_ITEMS, [target]).select(ID, "source").unique()
    for timeframe in {*edit.put_bars, *edit.remove_bars}:
        parts = (rows[timeframe] for rows in (edit.put_bars, edit.remove_bars) if timeframe in rows)
        undone = (
            pl.concat(rows.select(ID, "date") for rows in parts).group_by(ID).agg(since=pl.col("date").min())
        )
        series = tx.read(tables.SERIES, undone[ID]).filter(timeframe=timeframe.value).join(undone, ID)
        eve = pl.col("since") - pl.duration(days=1)
        still_fetched = pl.col("fetched_to").is_not_null() & (pl.col("since") > pl.col("first"))
        mark = pl.when(still_fetched).then(pl.min_horizontal("fetched_to", eve.cast(INSTANT)))
        tx.put(tables.SERIES, series.with_columns(fetched_to=mark))

        spans = (
            tx.read(tables.ACTION_COVERAGE, undone[ID]).join(items, [ID, "source"], "semi").join(undone, ID)
        )
        cut = spans.filter(pl.col("last") >= pl.col("since"))
        kept = cut.with_columns(last=eve).filter(pl.col("first") <= pl.col("last"))
        tx.swap(tables.ACTION_COVERAGE, cut.select(tables.ACTION_COVERAGE.key), kept)
