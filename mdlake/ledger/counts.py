"""Counting what became of each row received."""

import polars as pl

from mdlake.model.faults import DOUBTS, FAULTS, FLAGGED, QUARANTINED
from mdlake.model.schemas import ID, Columns

NEW_ACTIONS, QUARANTINED_ACTIONS = "new_actions", "action quarantined"
CORRECTED, REMOVED = "corrected", "removed"
UNIT = "unit"  # the reason of a correction from pence to pounds or the like
COUNTS: Columns = {
    ID: pl.Int32(),
    "outcome": pl.String(),
    "check_name": pl.String(),
    "reason": pl.String(),
    "rows": pl.Int64(),
}
_NO_COUNTS = pl.DataFrame(schema=COUNTS)


def count(
    valid: pl.DataFrame,
    merged: pl.DataFrame,
    faulty: pl.DataFrame,
    new_actions: pl.DataFrame,
    faulty_actions: pl.DataFrame,
) -> pl.DataFrame:
    """Count the rows by instrument and outcome, with the check and the reason where there is one."""
    flagged = merged.filter("new", pl.col("flags") != 0).select(ID, "flags")
    counts = [
        _NO_COUNTS,
        *(
            valid.select(ID)
            .filter(valid["outcome"] == name)
            .group_by(ID)
            .len("rows")
            .with_columns(outcome=pl.lit(name))
            for name in valid["outcome"].unique()
        ),
    ]
    if faulty.height:
        counts.append(_by_fault(faulty))
    if flagged.height:
        marks = pl.concat(
            flagged.filter(flag.is_set).select(ID, fault=fault.mark) for flag, fault in DOUBTS.items()
        )
        counts.append(_by_fault(marks).with_columns(outcome=pl.lit(FLAGGED)))
    if new_actions.height:
        counts.append(new_actions.group_by(ID).len("rows").with_columns(outcome=pl.lit(NEW_ACTIONS)))
    if faulty_actions.height:
        quarantined = _by_fault(faulty_actions).filter(outcome=QUARANTINED)
        counts.append(quarantined.with_columns(outcome=pl.lit(QUARANTINED_ACTIONS)))
    return pl.concat(counts, how="diagonal_relaxed")


def by_kind(rows: pl.DataFrame, outcome: str) -> pl.DataFrame:
    """Count changes to stored history: actions by their `kind`, and bars, which have none."""
    if rows.is_empty():
        return _NO_COUNTS
    counts = rows.group_by(ID, reason=pl.col("kind").fill_null("bar")).len("rows")
    return (
        counts.with_columns(outcome=pl.lit(outcome), check_name=pl.lit("history"))
        .select(*COUNTS)
        .cast(pl.Schema(COUNTS))
    )


def _by_fault(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by(ID, "fault").len("rows").join(FAULTS, "fault").drop("fault")
