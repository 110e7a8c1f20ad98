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

_EVE = pl.col("since") - pl.duration(days=1)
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
    removals = tx.read(tables.REMOVALS).filter((pl.col("run") == target) | (pl.col("lifted_by") == target))
    tx.swap(tables.REMOVALS, removals, removals.with_columns(lifted_by=pl.when(run=target).then(run.number)))
    quarantine.settle(tx, tx.read(tables.QUARANTINE).filter(settled_by=target), quarantine.HELD, None)
    _rewind(tx, edit)
    _uncover(tx, edit, target)
    return edit


def _earliest(*undone: pl.DataFrame | None) -> pl.DataFrame:
    days = pl.concat(rows.select(ID, "date") for rows in undone if rows is not None)
    return days.group_by(ID).agg(since=pl.col("date").min())


def _rewind(tx: Transaction, edit: Edit) -> None:
    """The next refresh must fetch the undone days again."""
    for timeframe in {*edit.put_bars, *edit.remove_bars}:
        undone = _earliest(edit.put_bars.get(timeframe), edit.remove_bars.get(timeframe))
        series = tx.read(tables.SERIES, undone[ID]).filter(timeframe=timeframe.value).join(undone, ID)
        still_fetched = pl.col("fetched_to").is_not_null() & (pl.col("since") > pl.col("first"))
        mark = pl.when(still_fetched).then(pl.min_horizontal("fetched_to", _EVE.cast(INSTANT)))
        tx.put(tables.SERIES, series.with_columns(fetched_to=mark))


def _uncover(tx: Transaction, edit: Edit, target: int) -> None:
    """The run's sources no longer speak for the actions of the undone days."""
    undone = _earliest(
        edit.put_actions, edit.remove_actions, *edit.put_bars.values(), *edit.remove_bars.values()
    )
    sources = tx.read(tables.RUN_ITEMS, [target]).select(ID, "source")
    spans = tx.read(tables.ACTION_COVERAGE, undone[ID]).join(sources, [ID, "source"], "semi").join(undone, ID)
    cut = spans.filter(pl.col("last") >= pl.col("since"))
    kept = cut.with_columns(last=_EVE).filter(pl.col("first") <= pl.col("last"))
    tx.swap(tables.ACTION_COVERAGE, cut.select(tables.ACTION_COVERAGE.key), kept)
