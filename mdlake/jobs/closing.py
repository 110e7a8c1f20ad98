"""The steps that follow a merge, whatever brought the bars."""

import polars as pl

from mdlake.config import Settings
from mdlake.ingest.faults import Fault
from mdlake.ingest.ledger import FAILED, Run
from mdlake.model.schemas import ID
from mdlake.research.scans import save_scans
from mdlake.research.stored import update_features
from mdlake.store.transaction import Transaction

_LOOK = "The rows are in `quarantine`."
_NEXT_STEPS = {
    Fault.RESCALED: "If the source's history is right, take all of it with "
    "`mdlake refresh SYMBOL --start` and the first stored day; for a file, check --basis.",
    Fault.UNRELATED: "The symbol may stand for another security there: correct it with `mdlake map`.",
    Fault.SPLIT_MISMATCH: "They join once the source corrects itself; for a file, check --basis.",
    Fault.UNIT_FLIP: "They join once the source corrects itself.",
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
    return items.with_columns(**unmarked).update(failures, on=ID)


def recompute_features(tx: Transaction, settings: Settings, run: Run) -> None:
    if update_features(tx, settings):
        run.amend(tx, features_recomputed=True)


def conclude(tx: Transaction, settings: Settings, run: Run) -> dict[str, int]:
    """Bring features up to date, run the saved scans and end the run. Returns each scan's hits."""
    recompute_features(tx, settings, run)
    hits = save_scans(tx, settings, run.number)
    run.finish(tx)
    return hits
