"""What the bars that both sides have say about the rest: same company, and same scale?"""

import math
from datetime import timedelta

import polars as pl

from mdlake.ingest.basis import CAME_ADJUSTED, rescale
from mdlake.ingest.delivery import Delivery
from mdlake.ingest.faults import Fault, Flag, first_fault, set_aside
from mdlake.model.frames import in_order
from mdlake.model.schemas import ID
from mdlake.model.terms import ActionKind, AssetClass, Rank
from mdlake.model.timeframes import Timeframe

_SLIGHT, _FAR = math.log(1.001), math.log(1.1)
# Two feeds of one stock differ by a steady factor; two stocks drift apart by more than this every day.
_OWN_WAY = 0.004
_SILENCE = timedelta(days=30)
_GAP = pl.col("gap")


def pair(incoming: pl.DataFrame, stored: pl.DataFrame, key: str) -> pl.DataFrame:
    """The shared bars, with `gap`: the log of the incoming close over the stored one."""
    columns = list(dict.fromkeys([ID, key, "date", "close", "volume", "adjusted_to", "rank"]))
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
    incoming: pl.DataFrame, pairs: pl.DataFrame, series: pl.DataFrame, delivery: Delivery
) -> pl.DataFrame:
    """`instrument_id, fault, until` for deliveries that must not join the stored bars.

    Bars before `until` are to be held, or all of them where it is null.
    """
    day = pl.col("date")
    given = incoming.group_by(ID).agg(start=day.min(), end=day.max(), rows=pl.len()).join(series, ID)
    as_traded = ~CAME_ADJUSTED & pl.col("adjusted_to_old").is_null()
    seen = (
        _differing(pairs)
        .group_by(ID)
        .agg(
            shared=pl.len(),
            shared_from=day.min(),
            comparable=as_traded.last(),
            head_off=_off_by_a_constant(_GAP.head(3), pl.col("close").head(3)) & as_traded.first(),
            tail_off=_off_by_a_constant(_GAP.tail(3), pl.col("close").tail(3)) & as_traded.last(),
            mostly_far=(_GAP.tail(60).abs() > _FAR).mean() > 0.5,
            own_way=_GAP.tail(60).diff().abs().median() > _OWN_WAY,
            wins=(pl.col("rank") <= pl.col("rank_old")).first(),
            same_rank=(pl.col("rank") == pl.col("rank_old")).all(),
        )
    )
    shared, adds = pl.col("shared"), pl.col("rows") > pl.col("shared")
    starts_over = (
        (pl.col("start") <= pl.col("first")) & (pl.col("end") >= pl.col("last")) & pl.col("same_rank")
    )
    a_correction = ~adds & (shared < 20) & (not delivery.fetched)
    unrelated = pl.col("mostly_far") & pl.when("comparable").then(shared >= 2).otherwise(
        (shared >= 5) & pl.col("own_way")
    )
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


def scale_differences(pairs: pl.DataFrame, fetched: bool) -> pl.DataFrame:
    """For instruments where an adjusted side is on another scale, each shared bar's local ratios.

    `yields` says that the incoming side is the one to move: it is adjusted, and to an earlier day.
    """
    mixed = _differing(pairs.filter(CAME_ADJUSTED | pl.col("adjusted_to_old").is_not_null()))

    def local(values: pl.Expr) -> pl.Expr:
        return values.rolling_median(5, min_samples=1, center=True).over(ID)

    true_on, old_true_on = pl.col("adjusted_to"), pl.col("adjusted_to_old")
    measured = mixed.with_columns(
        level=local(_GAP),
        volume_level=local((pl.col("volume") / pl.col("volume_old")).log().fill_nan(None)),
        yields=true_on.is_not_null() & (old_true_on.is_null() | (true_on < old_true_on)),
    )
    level, volume_level = pl.col("level"), pl.col("volume_level")
    steady = (local((_GAP - level).abs()) < level.abs() / 4) & (level.abs() > _SLIGHT)
    # One or two bars from a file are a correction, not a new scale.
    enough = (pl.len().over(ID) >= 3) | fetched
    # Vendors' volumes differ anyway, so only a step as large as a split counts.
    split_like = volume_level.is_finite() & (volume_level.abs() > 2 * _FAR) & (volume_level * level < 0)
    rescaled = steady & enough
    return measured.with_columns(
        level=pl.when(rescaled).then(level).otherwise(0.0),
        volume_level=pl.when(rescaled & split_like).then(volume_level).otherwise(0.0),
    ).filter((level != 0).any().over(ID))


def join_scales(
    incoming: pl.DataFrame, stored: pl.DataFrame, differences: pl.DataFrame, key: str
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Both sides on one scale, and the `factor` actions that bridge what cannot be moved.

    Adjusted bars up to the overlap's end move to the other side's scale. Later ones are the newest
    prices there are, so they stay, and the step between the two is booked as an action.
    """
    moved_in = _ratios(differences.filter("yields"), key, -1, "adjusted_to_old")
    moved_old = _ratios(differences.filter(~pl.col("yields")), key, 1, "adjusted_to")
    replaced = stored.join(incoming, [ID, key], "semi")
    leftover = stored.join(incoming, [ID, key], "anti", maintain_order="left")
    bridges = pl.concat([_bridges(incoming, moved_in, key), _bridges(leftover, moved_old, key)])
    stored = in_order(pl.concat([_moved(leftover, moved_old, key), replaced]), [ID, key])
    return _moved(incoming, moved_in, key), stored, bridges


def _ratios(differences: pl.DataFrame, key: str, direction: int, other_true_on: str) -> pl.DataFrame:
    return differences.select(
        ID,
        key,
        day="date",
        price=(direction * pl.col("level")).exp(),
        shares=(direction * pl.col("volume_level")).exp(),
        true_on=pl.coalesce(other_true_on, "date"),
    )


def _moved(bars: pl.DataFrame, ratios: pl.DataFrame, key: str) -> pl.DataFrame:
    found = bars.join_asof(ratios, on=key, by=ID, strategy="forward", check_sortedness=False)
    moves = CAME_ADJUSTED & (pl.col("price").fill_null(1.0) != 1)
    return found.with_columns(
        *rescale(pl.when(moves).then("price").otherwise(1.0), pl.when(moves).then("shares").otherwise(1.0)),
        adjusted_to=pl.when(moves).then("true_on").otherwise("adjusted_to"),
    ).select(bars.columns)


def _bridges(bars: pl.DataFrame, ratios: pl.DataFrame, key: str) -> pl.DataFrame:
    ends = ratios.group_by(ID).agg(end=pl.col("day").last(), price=pl.col("price").last())
    later = bars.join(ends.filter(pl.col("price") != 1), ID).filter(pl.col("date") > pl.col("end"))
    first_later = later.sort(ID, key).unique(ID, keep="first").filter(CAME_ADJUSTED)
    return first_later.select(ID, "date", kind=pl.lit(ActionKind.FACTOR.value), value=1 / pl.col("price"))


def _differing(pairs: pl.DataFrame) -> pl.DataFrame:
    """Most nights nothing differs, and nothing more need be worked out."""
    return pairs.filter(pl.col(ID).is_in(pl.col(ID).filter(_GAP.abs() > _SLIGHT).unique().implode()))


def _off_by_a_constant(gaps: pl.Expr, closes: pl.Expr) -> pl.Expr:
    size, spread = gaps.abs().min(), gaps.max() - gaps.min()
    far = (gaps.len() >= 2) & (size > _FAR)
    # A slight ratio tells of an action only if different prices share it.
    slight = (size > _SLIGHT) & (closes.n_unique() == 3)
    return (far | slight) & (spread < size / 50)
