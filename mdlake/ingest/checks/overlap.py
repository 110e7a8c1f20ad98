"""The checks on the bars that both sides have: are they of the same security, and on the same scale?"""

import math
from datetime import timedelta

import polars as pl

from mdlake.ingest.actions import KEY
from mdlake.ingest.plan import Plan
from mdlake.model.enums import AssetClass, Basis, Rank
from mdlake.model.faults import Fault, Flag, first_fault, set_aside
from mdlake.model.schemas import ID
from mdlake.prices.factors import IS_SPLIT
from mdlake.prices.unadjust import CAME_ADJUSTED

SLIGHT, _FAR = math.log(1.001), math.log(1.1)
# Two feeds of one stock differ by a steady factor; two stocks drift apart by more than this every day.
_DAILY_DRIFT = 0.004
_LONG_PAUSE = timedelta(days=30)
_GAP = pl.col("gap")


def pair(incoming: pl.DataFrame, stored: pl.DataFrame, key: str) -> pl.DataFrame:
    """Join the bars that both sides have, with `gap`: the log of the incoming close over the stored one."""
    columns = list(dict.fromkeys([ID, key, "date", "close", "volume", "basis", "adjusted_to", "rank"]))
    both = incoming.select(columns).join(
        stored.select(columns), [ID, key], suffix="_old", maintain_order="left"
    )
    gap = (pl.col("close") / pl.col("close_old")).log()
    # A fix is there because the source is wrong, so it says nothing of the source's scale.
    return both.with_columns(gap=gap).filter(_GAP.is_finite(), pl.col("rank_old") != Rank.FIX.value)


def set_aside_off_grid(plan: Plan) -> None:
    """Set aside bars that straddle another source's, as hours from :00 do with hours from :30."""
    incoming, stored, timeframe = plan.incoming, plan.stored, plan.batch.timeframe
    if not timeframe.intraday:
        return
    regular = ~Flag.EXTENDED_HOURS.is_set
    others = stored.filter(regular).select(ID, "ts", ts_old="ts", rank_old="rank", source_old="source")
    near = incoming.join_asof(others, on="ts", by=ID, strategy="nearest", check_sortedness=False)
    apart = (pl.col("ts") - pl.col("ts_old")).abs()
    straddles = (
        regular
        & apart.is_between(timedelta(0), timeframe.length, "none")
        & (pl.col("source") != pl.col("source_old"))
    )
    fault = first_fault(
        (Fault.COVERED, straddles & (pl.col("rank") > pl.col("rank_old"))), (Fault.OFF_GRID, straddles)
    )
    _set_aside(plan, near.select(fault).to_series())


def mismatches(plan: Plan, pairs: pl.DataFrame) -> pl.DataFrame:
    """List `instrument_id, fault, until` where the incoming bars must not join the stored ones.

    `pairs` are the `differing` ones. The fault applies to the bars before `until`, or to all if it is null.
    """
    batch, incoming, day = plan.batch, plan.incoming, pl.col("date")
    series = plan.own_series.join(plan.instruments.select(ID, "asset_class"), ID)
    given = incoming.group_by(ID).agg(start=day.min(), end=day.max(), rows=pl.len()).join(series, ID)
    # If a provider lacks a stock's last bars and resumes long after them, the ticker has been reused.
    reused = given.filter(
        pl.col("start") > pl.col("last") + _LONG_PAUSE,
        pl.col("asset_class") == AssetClass.EQUITY.value,
        # A market's days were all read in turn, so there a pause is only a pause.
        pl.lit(batch.fetched and not batch.timeframe.intraday and batch.market_days is None),
    ).select(ID, fault=Fault.UNRELATED.mark, until=pl.lit(None, pl.Date))
    if pairs.is_empty():
        return reused
    as_traded = ~CAME_ADJUSTED & pl.col("adjusted_to_old").is_null()
    # A provider's whole history can move all its own bars to another scale, but not a better source's.
    # Where its own bars beside those stay as they are, the better source has only overruled some days.
    complete, outranked = batch.is_complete, pl.col("rank_old") < pl.col("rank")
    own_moved = pl.when(~outranked).then(_GAP.abs() > SLIGHT)
    head, tail = (
        ~complete | (outranked & beside.fill_null(True))
        for beside in (own_moved.forward_fill(), own_moved.backward_fill())
    )
    close = pl.col("close")
    seen = pairs.group_by(ID).agg(
        shared=pl.len(),
        shared_from=day.min(),
        comparable=as_traded.last(),
        head_off=_off_by_a_constant(_GAP.filter(head).head(3), close.filter(head).head(3))
        & as_traded.first(),
        tail_off=_off_by_a_constant(_GAP.filter(tail).tail(3), close.filter(tail).tail(3)) & as_traded.last(),
        mostly_far=(_GAP.tail(60).abs() > _FAR).mean() > 0.5,
        drifts=_GAP.tail(60).diff().abs().median() > _DAILY_DRIFT,
        wins=(pl.col("rank") <= pl.col("rank_old")).first(),
        same_rank=(_source_rank("") == _source_rank("_old")).all(),
    )
    shared, adds = pl.col("shared"), pl.col("rows") > pl.col("shared")
    starts_over = (
        (pl.col("start") <= pl.col("first")) & (pl.col("end") >= pl.col("last")) & pl.col("same_rank")
    )
    a_correction = ~adds & (shared < 20) & (not batch.fetched)
    unrelated = pl.col("mostly_far") & pl.when("comparable").then(
        (shared >= 2) & (~complete | pl.col("drifts"))
    ).otherwise((shared >= 5) & pl.col("drifts"))
    rescaled = pl.col("head_off") | (pl.col("tail_off") & (pl.col("end") > pl.col("last")))
    only_the_head = ~pl.col("wins") & ~pl.col("tail_off") & ~unrelated
    judged = (
        given.join(seen, ID)
        .filter(~(starts_over & batch.deliberate), ~a_correction)
        .select(
            ID,
            first_fault((Fault.RESCALED, rescaled), (Fault.UNRELATED, unrelated)),
            until=pl.when(only_the_head).then("shared_from"),
        )
        .drop_nulls("fault")
    )
    return pl.concat([judged, reused])


def set_aside_mismatches(plan: Plan, mismatches: pl.DataFrame) -> pl.DataFrame:
    """Set aside the mismatched bars. Where that is all of an instrument's, ignore its new actions too.

    Return those instruments.
    """
    verdicts = plan.incoming.join(mismatches, ID, "left", maintain_order="left")
    fault = pl.when(pl.col("until").is_null() | (pl.col("until") > pl.col("date"))).then("fault")
    _set_aside(plan, verdicts.select(fault).to_series())

    refused = mismatches.filter(pl.col("until").is_null())
    rescaled = plan.series.join(refused.filter(fault=Fault.RESCALED.name), ID, "semi")
    # A split after the last stored bar changes no price yet, so it is kept.
    coming = (
        plan.actions.join(rescaled.group_by(ID).agg(pl.max("last")), ID)
        .filter(IS_SPLIT, pl.col("last") < pl.col("date"))
        .drop("last")
    )
    old = plan.old_actions.join(refused, ID, "semi").join(coming, KEY, "anti")
    plan.actions = pl.concat([plan.actions.join(refused, ID, "anti"), old, coming]).sort(KEY)
    plan.unlisted_splits = plan.unlisted_splits.join(refused, ID, "anti")
    return refused


def _set_aside(plan: Plan, faults: pl.Series) -> None:
    plan.incoming, faulty = set_aside(plan.incoming, pl.lit(faults))
    plan.faulty = pl.concat([plan.faulty, faulty], how="diagonal")


def differing(pairs: pl.DataFrame) -> pl.DataFrame:
    """Keep the pairs of instruments whose closes differ somewhere. On most nights there are none."""
    return pairs.filter(pl.col(ID).is_in(pl.col(ID).filter(_GAP.abs() > SLIGHT).unique().implode()))


def _source_rank(suffix: str) -> pl.Expr:
    """Give the last bar of an as-traded file, which is stored at a lower rank, the rank of the others."""
    rank = pl.col(f"rank{suffix}")
    lowered = (rank == Rank.OTHER_IMPORT.value) & (pl.col(f"basis{suffix}") == Basis.TRADED.value)
    return pl.when(lowered).then(Rank.TRADED_IMPORT.value).otherwise(rank)


def _off_by_a_constant(gaps: pl.Expr, closes: pl.Expr) -> pl.Expr:
    size, spread = gaps.abs().min(), gaps.max() - gaps.min()
    far = (gaps.len() >= 2) & (size > _FAR)
    # A slight ratio points to an action only if different prices share it.
    slight = (size > SLIGHT) & (closes.n_unique() == 3)
    return (far | slight) & (spread < size / 50)
