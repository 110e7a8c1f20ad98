"""Undoing a run, as a new run."""

import polars as pl

from mdlake.catalog import instruments
from mdlake.ingest import quarantine, revisions
from mdlake.ingest.edit import Edit
from mdlake.ledger import counts, doubts
from mdlake.ledger.report import Report, check_exists
from mdlake.ledger.runs import RUNNING, is_alive
from mdlake.model.errors import UsageError
from mdlake.model.fundamentals import SUB_UNITS
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import Context
from mdlake.pipeline.commit import Commit
from mdlake.pipeline.derived_timeframes import BUILD
from mdlake.pipeline.run import Kind, start_run
from mdlake.store import tables
from mdlake.store.series import rewind_fetched
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import Store
from mdlake.store.transaction import Transaction

_DAY_BEFORE = pl.col("since") - pl.duration(days=1)
_CANNOT_BE_UNDONE = {
    "merge": "It changed the catalog; a backup from before it has both instruments.",
    "delist": "It changed the catalog. Use `mdlake delist --undo`, or `mdlake merge` after --split.",
    "relist": "It changed the catalog. Use `mdlake delist`.",
    "rename": "It changed the catalog. Rename the instrument back, on the same date.",
    **dict.fromkeys(["universe", "list"], "It changed the catalog. Use `mdlake universe`."),
    "fundamentals": "To correct fundamentals, load a file with `mdlake fundamentals --file F --replace`.",
    BUILD: "Derived bars follow the finer ones, so correct those.",
}


def undo(context: Context, target: int) -> Report:
    """Reverse a run's changes to bars and actions. Rows that later runs changed again are kept."""
    _check_undoable(context.store, target)
    with start_run(context, "undo", Kind.EDIT) as run, run.last_commit() as commit:
        commit.edit(_plan_undo(commit, target))
    return run.report


def _plan_undo(commit: Commit, target: int) -> Edit:
    tx = commit.tx
    edit, changed_since = revisions.without_run(tx, target)
    _check_instruments(tx, edit, target)
    notes = [f"Undid run {target}."]
    if changed_since:
        notes.append(f"{changed_since:,} of its rows stay as later runs changed them.")
    fetched = (tx.scan(table).filter(run=target).head(1) for table in (tables.FUNDAMENTALS, tables.METRICS))
    if any(rows.collect().height for rows in fetched):
        notes.append("The fundamentals that it fetched are kept.")
    commit.log.set(message=" ".join(notes))
    removals = tx.read(tables.REMOVALS).filter((pl.col("run") == target) | (pl.col("lifted_by") == target))
    tx.swap(tables.REMOVALS, removals, removals.with_columns(lifted_by=pl.when(run=target).then(commit.run)))
    quarantine.set_state(
        tx, tx.read(tables.QUARANTINE).filter(settled_by=target), quarantine.IN_QUARANTINE, None
    )
    doubts.settle(tx, tx.read(tables.DOUBTS).filter(settled_by=target), None)
    _restore_units(tx, edit, target, commit.run)
    _rewind(tx, edit)
    _cut_action_coverage(tx, edit, target)
    return edit


def _check_undoable(store: Store, target: int) -> None:
    check_exists(snapshot := store.snapshot(), target)
    status, command = snapshot.read(tables.RUNS, [target]).select("status", "command").row(0)
    if status == RUNNING and is_alive(store, target):
        raise UsageError(f"Run {target} is still running. Stop it or let it end first.")
    if command in _CANNOT_BE_UNDONE:
        raise UsageError(f"Run {target} ({command}) cannot be undone. {_CANNOT_BE_UNDONE[command]}")


def _check_instruments(snapshot: Snapshot, edit: Edit, target: int) -> None:
    """Refuse if the catalog has changed so that the run's rows no longer fit it."""
    catalog = snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol", "delisted"])
    merges = snapshot.read(tables.RUNS).filter(pl.col("run") > target, command="merge")["run"]
    merged = snapshot.read(tables.RUN_ITEMS, merges).join(
        snapshot.read(tables.RUN_ITEMS, [target]), ID, "semi"
    )
    for symbol, merge in catalog.join(merged.select(ID, "run"), ID).select("symbol", "run").iter_rows():
        raise UsageError(
            f"Run {target} cannot be undone: it brought {symbol} rows that run {merge} has merged with "
            "another instrument's. Correct them with `mdlake fix`, or import or fetch those days again."
        )
    restored = (rows for timeframe, rows in edit.put_bars.items() if timeframe is not Timeframe.W1)
    for rows in restored:
        beyond = rows.join(catalog, ID).filter(pl.col("date") >= pl.col("delisted"))
        for symbol, day in beyond.select("symbol", "date").iter_rows():
            raise UsageError(
                f"Undoing run {target} would give {symbol} a bar on {day}, after its delisting. "
                f"Undo that first, with `mdlake delist {symbol} --undo`."
            )


def _earliest(*undone: pl.DataFrame | None) -> pl.DataFrame:
    days = pl.concat(rows.select(ID, "date") for rows in undone if rows is not None)
    return days.group_by(ID).agg(since=pl.col("date").min())


def _restore_units(tx: Transaction, edit: Edit, target: int, run: int) -> None:
    """Restore the currency label of prices that go back from pounds to pence, or the like."""
    changed = tx.read(tables.RUN_CHECKS, [target]).filter(outcome=counts.CORRECTED, reason=counts.UNIT)
    restored = edit.put_bars.get(Timeframe.D1, changed.clear())
    if (changed := changed.join(restored, ID, "semi")).is_empty():
        return
    whole = {sub_unit: currency for sub_unit, (currency, _) in SUB_UNITS.items()}
    other = whole | {currency: sub_unit for sub_unit, currency in reversed(whole.items())}
    labels = tx.read(tables.INSTRUMENTS, changed[ID]).select(ID, pl.col("currency").replace(other))
    instruments.update(tx, labels)
    tx.append(tables.RUN_CHECKS, changed.with_columns(run=run))  # this run can be undone too


def _rewind(tx: Transaction, edit: Edit) -> None:
    """Make the next refresh fetch the undone days again."""
    for timeframe in {*edit.put_bars, *edit.remove_bars}:
        undone = _earliest(edit.put_bars.get(timeframe), edit.remove_bars.get(timeframe))
        series = tx.read(tables.SERIES, undone[ID]).filter(timeframe=timeframe.value).join(undone, ID)
        since = pl.when(pl.col("since") > pl.col("first")).then("since")
        rewind_fetched(tx, timeframe, series.select(ID, since))


def _cut_action_coverage(tx: Transaction, edit: Edit, target: int) -> None:
    """Forget that the run's sources gave every action of the undone days."""
    undone = _earliest(
        edit.put_actions, edit.remove_actions, *edit.put_bars.values(), *edit.remove_bars.values()
    )
    sources = tx.read(tables.RUN_ITEMS, [target]).select(ID, "source")
    spans = tx.read(tables.ACTION_COVERAGE, undone[ID]).join(sources, [ID, "source"], "semi").join(undone, ID)
    cut = spans.filter(pl.col("last") >= pl.col("since"))
    kept = cut.with_columns(last=_DAY_BEFORE).filter(pl.col("first") <= pl.col("last"))
    tx.swap(tables.ACTION_COVERAGE, cut.select(tables.ACTION_COVERAGE.key), kept)
