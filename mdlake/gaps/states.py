"""Why each bar is missing, and which providers are yet to be asked. These are pure functions over frames."""

from datetime import datetime, timedelta

import polars as pl

from mdlake.model.enums import GapState
from mdlake.model.schemas import ID, INSTANT, Columns
from mdlake.store.tables.gaps import UNFILLED

# What a provider said about the bars from `start` up to `end`. It applies to those that are still missing.
ANSWERS: Columns = {
    ID: pl.Int32(),
    "timeframe": pl.String(),
    "start": INSTANT,
    "end": INSTANT,
    **dict.fromkeys(["state", "cause", "source"], pl.String()),
}
NOT_ASKED, NO_PROVIDER = "not asked for yet", "no provider serves it"
UNPUBLISHED = "that day is not published yet"
NOT_RECEIVED = [GapState.OPEN, GapState.FAILED, GapState.EMPTY, GapState.TOO_OLD]
_AT, _STATE = pl.col("at"), pl.col("state")
_KNOWN = ["state", "cause", "source", "asked", "attempts", "retry_at", "requested", "run"]
_FIRST_PAUSE, _LONGEST_PAUSE = timedelta(hours=1), timedelta(days=30)


def unasked(role: str) -> pl.Expr:
    """Test whether a gap has a `provider` or `fallback` that has not given a final answer."""
    said = ("," + pl.col("asked")).str.contains("," + pl.col(role) + ",", literal=True)
    return (~said).fill_null(False)


def with_known_states(slots: pl.DataFrame, gaps: pl.DataFrame) -> pl.DataFrame:
    """Give each missing bar the state of the stored gap that it lies in."""
    found = _latest_before(slots, gaps.select(ID, "first", "last", *_KNOWN), "first")
    kept = (pl.col("last") >= _AT) & UNFILLED
    return found.select(*slots.columns, pl.when(kept).then(pl.col(_KNOWN))).with_columns(
        _STATE.fill_null(GapState.OPEN.value), pl.col("asked").fill_null(""), pl.col("attempts").fill_null(0)
    )


def with_answers(slots: pl.DataFrame, answers: pl.DataFrame, run: int, now: datetime) -> pl.DataFrame:
    """Apply the providers' answers. Where two providers differ, the later state in `GapState` wins."""
    said = answers.select(ID, "start", "end", verdict="state", reason="cause", by="source")
    answered_now = (pl.col("end") > _AT).fill_null(False)
    failed = answered_now & (pl.col("verdict") == GapState.FAILED.value)
    weight = pl.Enum([state.value for state in GapState])
    outweighs = pl.col("verdict").cast(weight) >= _STATE.cast(weight)
    replaces = answered_now & (
        outweighs | (pl.col("by") == pl.col("source")) | (GapState.QUARANTINED.value == _STATE)
    )
    pause = (pl.lit(_FIRST_PAUSE) * 4 ** pl.col("attempts").clip(0, 8)).clip(None, _LONGEST_PAUSE)
    is_final = answered_now & ~failed & unasked("by")
    return (
        _latest_before(slots, said, "start")
        .with_columns(
            state=pl.when(replaces).then("verdict").otherwise("state"),
            cause=pl.when(replaces).then("reason").otherwise("cause"),
            source=pl.when(replaces).then("by").otherwise("source"),
            asked=pl.when(is_final).then(pl.format("{}{},", "asked", "by")).otherwise("asked"),
            attempts=pl.col("attempts") + failed.cast(pl.Int32),
            retry_at=pl.when(failed).then(now + pause).when(~replaces).then("retry_at"),
            run=pl.when(answered_now).then(run).otherwise("run"),
        )
        .select(slots.columns)
    )


def with_quarantined(slots: pl.DataFrame, quarantined: pl.DataFrame, length: timedelta) -> pl.DataFrame:
    """Mark the bars that arrived but are kept out. `quarantined` has `instrument_id, at, reason`."""
    found = slots.join_asof(
        quarantined.sort(ID, "at"),
        on="at",
        by=ID,
        strategy="nearest",
        tolerance=length / 2,
        check_sortedness=False,
    )
    is_quarantined, was_quarantined = pl.col("reason").is_not_null(), GapState.QUARANTINED.value == _STATE
    return found.with_columns(
        state=pl.when(is_quarantined)
        .then(pl.lit(GapState.QUARANTINED.value))
        .when(was_quarantined)
        .then(pl.lit(GapState.OPEN.value))
        .otherwise("state"),
        cause=pl.when(is_quarantined).then("reason").otherwise("cause"),
        asked=pl.when(was_quarantined & ~is_quarantined).then(pl.lit("")).otherwise("asked"),
    ).select(slots.columns)


def group_into_gaps(slots: pl.DataFrame) -> pl.DataFrame:
    """Make one gap of each run of missing bars that have the same state and cause."""
    gap = pl.struct("hole", "state", "cause", "asked").rle_id().alias("gap")
    return slots.group_by(gap, maintain_order=True).agg(
        pl.col(ID, "state", "cause", "source", "asked").first(),
        pl.col("attempts", "retry_at", "run").max(),
        pl.col("requested").min(),
        first=_AT.first(),
        last=_AT.last(),
        bars=pl.len(),
        first_date=pl.col("date").first(),
        last_date=pl.col("date").last(),
    )


def mark_filled(gaps: pl.DataFrame, slots: pl.DataFrame, spans: pl.DataFrame, run: int) -> pl.DataFrame:
    """Return as filled the `gaps` that now lie inside their series' span and lack no bar."""
    next_missing = gaps.sort(ID, "first").join_asof(
        slots.select(ID, "at"),
        left_on="first",
        right_on="at",
        by=ID,
        strategy="forward",
        check_sortedness=False,
    )
    closed = next_missing.join(spans, ID).filter(
        (pl.col("last") < _AT).fill_null(True),
        pl.col("first") >= pl.col("start"),
        pl.col("last") < pl.col("end"),
    )
    return closed.with_columns(
        pl.lit(None).alias("cause"),
        retry_at=None,
        requested=None,
        state=pl.lit(GapState.FILLED.value),
        run=pl.when(UNFILLED).then(run).otherwise("run"),
    ).select(gaps.columns)


def _latest_before(slots: pl.DataFrame, ranges: pl.DataFrame, start: str) -> pl.DataFrame:
    return slots.join_asof(
        ranges.sort(ID, start), left_on="at", right_on=start, by=ID, check_sortedness=False
    )
