"""What the bars that both sides have say about the rest: is it the same security, on the same scale?"""

import math
from datetime import timedelta

import polars as pl

from mdlake.ingest.batch import Batch
from mdlake.model.enums import AssetClass, Basis, Rank
from mdlake.model.faults import Fault, Flag, first_fault, set_aside
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.prices.unadjust import CAME_ADJUSTED

SLIGHT, _FAR = math.log(1.001), math.log(1.1)
# Two feeds of one stock differ by a steady factor; two stocks drift apart by more than this every day.
_OWN_WAY = 0.004
_SILENCE = timedelta(days=30)
_GAP = pl.col("gap")


def pair(incoming: pl.DataFrame, stored: pl.DataFrame, key: str) -> pl.DataFrame:
    """The shared bars, with `gap`: the log of the incoming close over the stored one."""
    columns = list(dict.fromkeys([ID, key, "date", "close", "volume", "basis", "adjusted_to", "rank"]))
    both = incoming.select(columns).join(
        stored.select(columns), [ID, key], suffix="_old", maintain_order="left"
    )
    gap = (pl.col("close") / pl.col("close_old")).log()
    # A fix is there because the source is wrong, so it says nothing of the source's scale.
    return both.with_columns(gap=gap).filter(_GAP.is_finite(), pl.col("rank_old") != Rank.FIX.value)


def on_one_grid(
    incoming: pl.DataFrame, stored: pl.DataFrame, timeframe: Timeframe
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Set aside bars that straddle another source's: hours from :00 beside hours from :30 count twice."""
    if not timeframe.intraday or stored.is_empty():
        return set_aside(incoming, first_fault())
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
    return set_aside(incoming, pl.lit(near.select(fault).to_series()))


def mismatches(
    incoming: pl.DataFrame, pairs: pl.DataFrame, series: pl.DataFrame, delivery: Batch
) -> pl.DataFrame:
    """`instrument_id, fault, until` for deliveries that must not join the stored bars.

    `pairs` are the `differing` ones. Bars before `until` are to be held, or all of them where it is null.
    """
    day = pl.col("date")
    given = incoming.group_by(ID).agg(start=day.min(), end=day.max(), rows=pl.len()).join(series, ID)
    as_traded = ~CAME_ADJUSTED & pl.col("adjusted_to_old").is_null()
    # A provider's whole history can move all its own bars to another scale, but not a better source's.
    # Where its own bars beside those stay as they are, the better source has only overruled some days.
    complete, outranked = pl.col(ID).is_in(delivery.complete.implode()), pl.col("rank_old") < pl.col("rank")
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
        own_way=_GAP.tail(60).diff().abs().median() > _OWN_WAY,
        wins=(pl.col("rank") <= pl.col("rank_old")).first(),
        same_rank=(_source_rank("") == _source_rank("_old")).all(),
    )
    shared, adds = pl.col("shared"), pl.col("rows") > pl.col("shared")
    starts_over = (
        (pl.col("start") <= pl.col("first")) & (pl.col("end") >= pl.col("last")) & pl.col("same_rank")
    )
    a_correction = ~adds & (shared < 20) & (not delivery.fetched)
    unrelated = pl.col("mostly_far") & pl.when("comparable").then(
        (shared >= 2) & (~complete | pl.col("own_way"))
    ).otherwise((shared >= 5) & pl.col("own_way"))
    rescaled = pl.col("head_off") | (pl.col("tail_off") & (pl.col("end") > pl.col("last")))
    only_the_head = ~pl.col("wins") & ~pl.col("tail_off") & ~unrelated
    judged = (
        given.join(seen, ID)
        .filter(~(starts_over & delivery.deliberate), ~a_correction)
        .select(
            ID,
            first_fault((Fault.RESCALED, rescaled), (Fault.UNRELATED, unrelated)),
            until=pl.when(only_the_head).then("shared_from"),
        )
        .drop_nulls("fault")
    )
    # A provider that has forgotten a stock's last bars, and resumes long after, means another company.
    reborn = given.filter(
        pl.col("start") > pl.col("last") + _SILENCE,
        pl.col("asset_class") == AssetClass.EQUITY.value,
        pl.lit(delivery.fetched and not delivery.timeframe.intraday),
    )
    return pl.concat([judged, reborn.select(ID, fault=Fault.UNRELATED.mark)], how="diagonal")


def differing(pairs: pl.DataFrame) -> pl.DataFrame:
    """Most nights nothing differs, and nothing more need be worked out."""
    return pairs.filter(pl.col(ID).is_in(pl.col(ID).filter(_GAP.abs() > SLIGHT).unique().implode()))


def _source_rank(suffix: str) -> pl.Expr:
    """Give the last bar of an as-traded file, which is stored at a lower rank, the rank of the others."""
    rank = pl.col(f"rank{suffix}")
    lowered = (rank == Rank.OTHER_IMPORT.value) & (pl.col(f"basis{suffix}") == Basis.TRADED.value)
    return pl.when(lowered).then(Rank.TRADED_IMPORT.value).otherwise(rank)


def _off_by_a_constant(gaps: pl.Expr, closes: pl.Expr) -> pl.Expr:
    size, spread = gaps.abs().min(), gaps.max() - gaps.min()
    far = (gaps.len() >= 2) & (size > _FAR)
    # A slight ratio tells of an action only if different prices share it.
    slight = (size > SLIGHT) & (closes.n_unique() == 3)
    return (far | slight) & (spread < size / 50)
