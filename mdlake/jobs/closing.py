"""The steps that follow a merge, whatever brought the bars."""

import polars as pl

from mdlake.config import Settings
from mdlake.ingest import evidence
from mdlake.ingest.faults import Fault
from mdlake.ingest.freshness import store_closes
from mdlake.ingest.gaps.review import Review
from mdlake.ingest.gaps.states import ANSWERS
from mdlake.ingest.ledger import FAILED, Run
from mdlake.ingest.supply import SERIES
from mdlake.jobs.building import build
from mdlake.jobs.watching import watch
from mdlake.model.schemas import ID
from mdlake.research.saved_scans import save_scans
from mdlake.research.stored import update_features
from mdlake.store import tables
from mdlake.store.transaction import Transaction

_LOOK = "See them with `mdlake quarantine SYMBOL`."
_FOLLOWS = "A provider's new scale is taken once its whole history has shown it on two nights."
_NEXT_STEPS = {
    Fault.RESCALED: f"{_FOLLOWS} If a split or spin-off is not listed, give it with "
    "`mdlake fix SYMBOL --on DAY --split RATIO` or `--factor F`. To take the new history now, run "
    "`mdlake refresh SYMBOL --start FIRST_STORED_DAY`; for a file, check --basis.",
    Fault.UNRELATED: "If the ticker now belongs to another company, end the old one with "
    "`mdlake delist SYMBOL --on DAY`. If the source spells it otherwise, correct that with `mdlake map`. "
    "If the stored bars are the wrong ones, run `mdlake refresh SYMBOL --start FIRST_STORED_DAY`.",
    Fault.SPLIT_MISMATCH: "Later refreshes take them once the provider has corrected itself. If the split "
    "is wrong, run `mdlake fix SYMBOL --on DAY --remove split`; for a file, check --basis.",
    Fault.UNIT_FLIP: "Later refreshes take them once the provider has corrected itself. If the move is "
    "real, run `mdlake quarantine SYMBOL --release`.",
}


def with_blockages(items: pl.DataFrame, blocked: pl.DataFrame) -> pl.DataFrame:
    """Fail the items whose newest bars continuity holds back, since those series have stopped moving."""
    reasons = {
        fault.name: f"New bars are held: {fault.reason}. {_LOOK} {step}"
        for fault, step in _NEXT_STEPS.items()
    }
    reason = pl.col("fault").cast(pl.String).replace_strict(reasons, return_dtype=pl.String)
    failures = blocked.select(ID, status=pl.lit(FAILED), cause=pl.lit("continuity"), reason=reason)
    unmarked = {name: pl.lit(None, pl.String) for name in ("cause", "reason") if name not in items.columns}
    reason = pl.col("reason")
    named = reason.str.split("SYMBOL").list.join(pl.col("symbol"))
    return (
        items.with_columns(**unmarked)
        .update(failures, on=ID)
        .with_columns(reason=pl.when(cause="continuity").then(named).otherwise(reason))
    )


def catch_up(tx: Transaction, settings: Settings, run: Run, answers: pl.DataFrame | None = None) -> None:
    """Carry changed bars to built timeframes, gaps, doubts and features.

    Features come last, as they clear the marks. `answers` are what providers said in this commit.
    """
    build(tx, settings, run)
    # Tails are judged by when the run began: it cannot have fetched the bars that closed since.
    started = tx.read(tables.RUNS, [run.number])["started"].item()
    changed = tx.read(tables.SERIES).drop_nulls("changed_from")
    answers = pl.DataFrame(schema=ANSWERS) if answers is None else answers
    tails = pl.concat([changed[SERIES], answers[SERIES]])
    watch(tx, settings, run, Review(started, run.number, tails, answers))
    evidence.review(tx, changed, started)
    if update_features(tx, settings):
        run.amend(tx, features_recomputed=True)


def conclude(tx: Transaction, settings: Settings, run: Run) -> dict[str, int]:
    """Bring all that follows from bars up to date, and end the run. Returns each saved scan's hits."""
    catch_up(tx, settings, run)
    store_closes(tx, run.clock())
    hits, skipped = save_scans(tx, settings, run.number)
    if skipped:
        earlier = tx.read(tables.RUNS, [run.number])["message"].drop_nulls()
        run.amend(tx, message=" ".join([*earlier, *skipped]))
    run.finish(tx)
    return hits
