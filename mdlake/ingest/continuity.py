"""Checks that compare a bar with its neighbours: prices on a wrong scale pass every other check."""

import math
from datetime import timedelta

import polars as pl

from mdlake.ingest import factors
from mdlake.ingest.factors import IS_SPLIT
from mdlake.ingest.faults import FAULT, MASK, Fault, Flag
from mdlake.model.schemas import ID
from mdlake.model.terms import ActionKind, Rank

_HUNDRED = math.log(100)
_SAME_SCALE = 0.15
_NEIGHBOURS, _NEAR = timedelta(days=10), timedelta(days=45)
_FOLLOWS = pl.col(ID) == pl.col(ID).shift()
_MOVE, _JUMP, _RATIO = pl.col("move"), pl.col("jump"), pl.col("ratio")
_LARGE_SPLIT = _RATIO.ge(math.log(4))
# As logs: a dividend that any market would show, and one that it would show on most days.
_PLAIN, _NOTICEABLE = 0.15, 0.04


def off_scale(
    bars: pl.DataFrame, actions: pl.DataFrame, key: str, tolerance: float, priced_in_units: pl.Series
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The `new` bars on a wrong scale, with their `fault`; and the splits that stored bars contradict.

    `bars` is the series as it would be stored. Only `priced_in_units` instruments can flip by 100.
    """
    steps = _steps(bars, actions, key)
    splits = actions.filter(IS_SPLIT)
    split_breaks = _split_breaks(steps, splits, math.log1p(tolerance))
    unit_breaks = (
        steps.join(split_breaks, [ID, key], "anti")
        .filter(
            pl.col(ID).is_in(priced_in_units.implode()),
            pl.col("apart") <= _NEAR,
            _is_about(_HUNDRED, math.log(2)),
        )
        .with_columns(shift=_MOVE.sign() * _HUNDRED)
    )
    # With nothing stored to go by: today's prices are always as traded, but a unit is what it began as.
    level = pl.col("level")
    established = ((level - level.first()).abs() < _SAME_SCALE).mean() >= 0.02
    usual = pl.when(established).then(level.first()).otherwise(level.median())
    held = pl.concat(
        [
            _strays(bars, split_breaks, key, level.last(), Fault.SPLIT_MISMATCH),
            _strays(bars, unit_breaks, key, usual, Fault.UNIT_FLIP),
        ]
    )
    between_stored = split_breaks.filter(_JUMP != 0, ~pl.col("new"), ~pl.col("after_new"))
    contradicted = splits.join(between_stored.select(ID, "apart", seen="date"), ID).filter(
        pl.col("date").is_between(pl.col("seen") - pl.col("apart"), "seen", closed="right")
    )
    return held.unique([ID, key], keep="first"), contradicted.select(splits.columns)


def in_doubt(bars: pl.DataFrame, held: pl.DataFrame) -> pl.Series:
    """The instruments whose unit had to be chosen with no stored bar to go by, against many rows."""
    flips = held.filter(fault=Fault.UNIT_FLIP.name).group_by(ID).len("flips")
    rows = (
        bars.join(flips, ID).group_by(ID).agg(pl.col("new").all(), share=pl.col("flips").first() / pl.len())
    )
    return rows.filter("new", pl.col("share") >= 0.2)[ID]


def unpaid_dividends(dividends: pl.DataFrame, actions: pl.DataFrame, bars: pl.DataFrame) -> pl.DataFrame:
    """The `dividends` by which the price did not fall, where that cannot be chance.

    That is so for a very large one, as in the wrong unit, and for a sizeable one that comes with a split
    and was not scaled by it, or that repeats one of a day or two before.
    """
    size = -pl.col("step").log()
    sizeable = dividends.filter(pl.col("step") > 0, size > _NOTICEABLE, pl.col("rank") != Rank.FIX.value)
    if sizeable.is_empty():
        return sizeable
    own = bars.filter(pl.col(ID).is_in(sizeable[ID].implode()))
    ex_days = own.group_by(ID, "date").agg(
        lowest=pl.min_horizontal(pl.col("open").first(), pl.col("close").last())
    )
    unseen = (
        factors.previous_closes(sizeable, own, actions)
        .join(ex_days, [ID, "date"])
        .filter((pl.col("previous") / pl.col("lowest")).log() < size / 2)
    )
    days_after = (pl.col("date") - pl.col("date_other")).dt.total_days()
    repeats = days_after.is_between(1, 3) & ((pl.col("value") / pl.col("value_other")).log().abs() < 0.15)
    explained = unseen.join(actions, ID, suffix="_other").filter(
        pl.when(kind_other=ActionKind.DIVIDEND.value).then(repeats).otherwise(days_after == 0)
    )
    unpaid = pl.concat([unseen.filter(size > _PLAIN).select(ID, "date"), explained.select(ID, "date")])
    return dividends.join(unpaid, [ID, "date"], "semi")


def flag_large_moves(bars: pl.DataFrame, limits: pl.DataFrame) -> pl.DataFrame:
    """Set or clear the flag by each instrument's `large_move` limit. A first row has nothing to go by."""
    adjusted = pl.col("close") * pl.col("forward")
    limit = pl.col(ID).replace_strict(limits[ID], limits["large_move"], return_dtype=pl.Float64)
    large = ((adjusted / adjusted.shift() - 1).abs() > limit) & (adjusted.shift() > 0)
    others = pl.col("flags") & (~Flag.LARGE_MOVE).value
    flags = pl.when(_FOLLOWS).then(others + Flag.LARGE_MOVE.where(large)).otherwise("flags")
    return bars.with_columns(flags=flags.cast(MASK))


def _steps(bars: pl.DataFrame, actions: pl.DataFrame, key: str) -> pl.DataFrame:
    """The bars that follow a split or a wide move, with both as logs. The move is net of the split."""
    narrow = bars.select(*{ID, key, "date"}, "open", "close", "new")
    capital, shares = pl.col("forward_capital"), pl.col("forward_split")
    previous = (pl.col("close") * capital).shift()
    return (
        factors.forward(narrow, actions, "forward_capital", "forward_split")
        .with_columns(
            move=pl.col("close") * capital / previous,
            opening_move=pl.col("open") * capital / previous,
            jump=shares / shares.shift(),
            apart=pl.col("date").diff(),
            after_new=pl.col("new").shift(),
        )
        .filter(_FOLLOWS, (_JUMP != 1) | ~_MOVE.is_between(0.8, 1.25))
        .with_columns(pl.col("move", "opening_move", "jump").log())
        .filter(_MOVE.is_finite())
    )


def _is_about(size: pl.Expr | float, tolerance: pl.Expr | float) -> pl.Expr:
    """A real crash happens during the day too; a wrong scale moves the whole bar."""
    return pl.all_horizontal((pl.col("move", "opening_move").abs() - size).abs() < tolerance)


def _split_breaks(steps: pl.DataFrame, splits: pl.DataFrame, tolerance: float) -> pl.DataFrame:
    """Steps that a split made, by being missing, doubled, upside down or applied to some rows only."""
    least = pl.min_horizontal(pl.col("move", "opening_move").abs())
    wide = (pl.col("apart") <= _NEIGHBOURS) & (least > pl.max_horizontal(_JUMP.abs() / 2, tolerance))
    on_the_day = steps.filter(_JUMP.abs() >= tolerance, wide | _is_about(_JUMP.abs(), tolerance / 2))
    nearby = (
        steps.filter(_JUMP == 0, pl.col("apart") <= _NEIGHBOURS)
        .join(splits.select(ID, ex_date="date", ratio=pl.col("value").log().abs()), ID)
        .filter(
            (pl.col("date") - pl.col("ex_date")).abs() <= _NEAR,
            1.5 * tolerance <= _RATIO,
            _is_about(_RATIO, pl.when(_LARGE_SPLIT).then((_RATIO / 3).clip(0, 0.8)).otherwise(_RATIO / 4)),
        )
    )
    breaks = pl.concat([on_the_day.with_columns(ex_date="date", ratio=_JUMP.abs()), nearby], how="diagonal")
    # One such move after the split, with none to undo it, may be real, unless it is both large and soon.
    until = pl.col("ex_date") + pl.when(_LARGE_SPLIT).then(_NEIGHBOURS).otherwise(timedelta(0))
    breaks = breaks.filter((pl.col("date") <= until) | (pl.len().over(ID) > 1))
    whole = (_MOVE / _RATIO).round() * _RATIO
    return breaks.with_columns(shift=pl.when((_MOVE - whole).abs() < _RATIO / 3).then(whole).otherwise(_MOVE))


def _strays(
    bars: pl.DataFrame, breaks: pl.DataFrame, key: str, fallback: pl.Expr, fault: Fault
) -> pl.DataFrame:
    """The new bars that `breaks` leave on another scale than the nearest stored bar."""
    rows = bars.select(ID, key, "new")
    if breaks.is_empty():
        return rows.clear().select(ID, key, fault=pl.lit(None, FAULT))
    shifts = breaks.select(ID, key, "shift").unique([ID, key])
    level = pl.col("level")
    trusted = pl.when(~pl.col("new")).then(level).forward_fill().backward_fill()
    return (
        rows.filter(pl.col(ID).is_in(breaks[ID].implode()))
        .join(shifts, [ID, key], "left", maintain_order="left")
        .with_columns(level=pl.col("shift").fill_null(0.0).cum_sum().over(ID))
        .filter("new", (level - trusted.fill_null(fallback).over(ID)).abs() > _SAME_SCALE)
        .select(ID, key, fault=fault.mark)
    )
