"""Why each missing bar is missing, and which providers are still to be asked. Pure functions over frames."""

from datetime import datetime, timedelta

import polars as pl

from mdlake.model.enums import GapState
from mdlake.model.schemas import ID, INSTANT, Columns
from mdlake.store.tables.gaps import UNFILLED

# What a provider said of the bars from `start` up to `end`, should they still be missing.
ANSWERS: Columns = {
    ID: pl.Int32(),
    "timeframe": pl.String(),
    "start": INSTANT,
    "end": INSTANT,
    **dict.fromkeys(["state", "cause", "source"], pl.String()),
}
NOT_ASKED, NO_PROVIDER = "not asked for yet", "no provider serves it"
NOT_RECEIVED = [GapState.OPEN, GapState.FAILED, GapState.EMPTY, GapState.TOO_OLD]
_AT, _STATE = pl.col("at"), pl.col("state")
_KNOWN = ["state", "cause", "source", "asked", "attempts", "retry_at", "requested", "run"]
_FIRST_PAUSE, _LONGEST_PAUSE = timedelta(hours=1), timedelta(days=30)


def unasked(role: str) -> pl.Expr:
    """Whether the gap has a `provider` or `fallback` that has yet to say its last word."""
    said = ("," + pl.col("asked")).str.contains("," + pl.col(role) + ",", literal=True)
    return (~said).fill_null(False)


def memoized(slots: pl.DataFrame, gaps: pl.DataFrame) -> pl.DataFrame:
    """Missing bars with what was known of the `gaps` that they lay in."""
    found = _latest_before(slots, gaps.select(ID, "first", "last", *_KNOWN), "first")
    kept = (pl.col("last") >= _AT) & UNFILLED
    return found.select(*slots.columns, pl.when(kept).then(pl.col(_KNOWN))).with_columns(
        _STATE.fill_null(GapState.OPEN.value), pl.col("asked").fill_null(""), pl.col("attempts").fill_null(0)
    )


def answered(slots: pl.DataFrame, answers: pl.DataFrame, run: int, now: datetime) -> pl.DataFrame:
    """Take in what providers said. One provider's word does not hide another's more telling one."""
    said = answers.select(ID, "start", "end", verdict="state", reason="cause", by="source")
    heard = (pl.col("end") > _AT).fill_null(False)
    failed = heard & (pl.col("verdict") == GapState.FAILED.value)
    weight = pl.Enum([state.value for state in GapState])
    outweighs = pl.col("verdict").cast(weight) >= _STATE.cast(weight)
    tells = heard & (outweighs | (pl.col("by") == pl.col("source")) | (GapState.QUARANTINED.value == _STATE))
    pause = (pl.lit(_FIRST_PAUSE) * 4 ** pl.col("attempts").clip(0, 8)).clip(None, _LONGEST_PAUSE)
    settles = heard & ~failed & unasked("by")
    return (
        _latest_before(slots, said, "start")
        .with_columns(
            state=pl.when(tells).then("verdict").otherwise("state"),
            cause=pl.when(tells).then("reason").otherwise("cause"),
            source=pl.when(tells).then("by").otherwise("source"),
            asked=pl.when(settles).then(pl.format("{}{},", "asked", "by")).otherwise("asked"),
            attempts=pl.col("attempts") + failed.cast(pl.Int32),
            retry_at=pl.when(failed).then(now + pause).when(~tells).then("retry_at"),
            run=pl.when(heard).then(run).otherwise("run"),
        )
        .select(slots.columns)
    )


def withheld(slots: pl.DataFrame, held: pl.DataFrame, length: timedelta) -> pl.DataFrame:
    """Mark the bars that did arrive and are kept out. `held` has `instrument_id, at, reason`."""
    found = slots.join_asof(
        held.sort(ID, "at"), on="at", by=ID, strategy="nearest", tolerance=length / 2, check_sortedness=False
    )
    is_held, was_held = pl.col("reason").is_not_null(), GapState.QUARANTINED.value == _STATE
    return found.with_columns(
        state=pl.when(is_held)
        .then(pl.lit(GapState.QUARANTINED.value))
        .when(was_held)
        .then(pl.lit(GapState.OPEN.value))
        .otherwise("state"),
        cause=pl.when(is_held).then("reason").otherwise("cause"),
        asked=pl.when(was_held & ~is_held).then(pl.lit("")).otherwise("asked"),
    ).select(slots.columns)


def gathered(slots: pl.DataFrame) -> pl.DataFrame:
    """One gap for each run of missing bars that share their story."""
    story = pl.struct("hole", "state", "cause", "asked").rle_id().alias("gap")
    return slots.group_by(story, maintain_order=True).agg(
        pl.col(ID, "state", "cause", "source", "asked").first(),
        pl.col("attempts", "retry_at", "run").max(),
        pl.col("requested").min(),
        first=_AT.first(),
        last=_AT.last(),
        bars=pl.len(),
        first_date=pl.col("date").first(),
        last_date=pl.col("date").last(),
    )


def filled(gaps: pl.DataFrame, slots: pl.DataFrame, spans: pl.DataFrame, run: int) -> pl.DataFrame:
    """The earlier `gaps` that now lie inside their series' `start` and `end` and lack no bar."""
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
