"""Checks that compare a bar with its neighbours: prices on a wrong scale pass every other check."""

import math
from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from mdlake.ingest import factors
from mdlake.ingest.factors import IS_SPLIT
from mdlake.ingest.faults import MASK, STEP_FLAGS, Fault, Flag
from mdlake.model.schemas import ID, OHLCV
from mdlake.model.terms import ActionKind, Rank
from mdlake.store import runs

_HUNDRED = math.log(100)
_SAME_SCALE = _SMALLEST_SPLIT = 0.07
_NEIGHBOURS, _NEAR, _YEAR = timedelta(days=10), timedelta(days=45), timedelta(days=365)
_FOLLOWS = pl.col(ID) == pl.col(ID).shift()
_MOVE, _JUMP, _RATIO = pl.col("move"), pl.col("jump"), pl.col("ratio")
# As logs: a dividend that any market would show, and one that it would show on most days.
_PLAIN, _NOTICEABLE = 0.15, 0.04


@dataclass(frozen=True)
class Verdict:
    held: pl.DataFrame  # new bars on a wrong scale, with their `fault`
    doubtful: pl.DataFrame  # new bars that may be, where a real move could explain it too
    contradicted: pl.DataFrame  # splits that the stored bars on both sides do not show


def off_scale(
    bars: pl.DataFrame, actions: pl.DataFrame, key: str, tolerance: float, priced_in_units: pl.Series
) -> Verdict:
    """`bars` is the series as it would be stored. Only `priced_in_units` instruments can flip by 100."""
    steps, splits = _steps(bars, actions, key), actions.filter(IS_SPLIT)
    breaks = _split_breaks(steps, splits, math.log1p(tolerance))
    sure = breaks.filter("sure")
    flips = (
        steps.join(sure, [ID, key], "anti")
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
    flipped = _strays(bars, flips, key, pl.when(established).then(level.first()).otherwise(level.median()))
    held = [
        _strays(bars, sure, key, level.last()).with_columns(fault=Fault.SPLIT_MISMATCH.mark),
        flipped.with_columns(fault=Fault.UNIT_FLIP.mark),
    ]
    doubtful = [
        _strays(bars, breaks.filter(~pl.col("sure")), key, level.last()),
        _outvoted(bars, flipped, key),
    ]
    between_stored = sure.filter(_JUMP != 0, ~pl.col("new"), ~pl.col("after_new"))
    contradicted = splits.join(between_stored.select(ID, "apart", seen="date"), ID).filter(
        pl.col("date").is_between(pl.col("seen") - pl.col("apart"), "seen", closed="right")
    )
    return Verdict(
        pl.concat(held).unique([ID, key], keep="first"),
        pl.concat(doubtful),
        contradicted.select(splits.columns),
    )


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


def flag_steps(bars: pl.DataFrame, limits: pl.DataFrame) -> pl.DataFrame:
    """Set or clear the flags that depend on the bar before. A first row has nothing to go by."""
    adjusted, true_on = pl.lit(bars["close"] * bars["forward"]), pl.col("adjusted_to")
    [limit] = runs.spread(limits.select(ID, "large_move"), bars)
    large = ((adjusted / adjusted.shift() - 1).abs() > limit) & (adjusted.shift() > 0)
    # Across a long hole, nothing shows that two files share a scale, or even a company.
    apart = pl.col("date").to_physical().diff()
    unchecked = (apart > _YEAR.days) | ((apart > _NEAR.days) & true_on.ne_missing(true_on.shift()))
    others = pl.col("flags") & (~STEP_FLAGS).value
    flags = others + Flag.LARGE_MOVE.where(large) + Flag.UNCHECKED_JOIN.where(unchecked)
    if "ts" not in bars.columns:
        # A quiet stock can be flat for days, but real trading does not give the same five numbers twice.
        traded = (pl.col("volume") > 0) & (pl.col("high") > pl.col("low"))
        same = pl.all_horizontal(pl.col(name).eq_missing(pl.col(name).shift()) for name in OHLCV)
        flags += Flag.REPEATED_BAR.where(traded & same)
    return bars.with_columns(flags=pl.when(_FOLLOWS).then(flags).otherwise("flags").cast(MASK))


def _steps(bars: pl.DataFrame, actions: pl.DataFrame, key: str) -> pl.DataFrame:
    """The bars that follow a split or a wide move, with both as logs. The move is net of the split."""
    narrow = bars.select(*{ID, key, "date"}, "open", "close", "new")
    capital, shares = pl.col("forward_capital"), pl.col("forward_split")
    previous = (pl.col("close") * capital).shift()
    return (
        factors.forward(narrow, actions, "forward_capital", "forward_split")
        .lazy()
        .with_columns(
            move=pl.col("close") * capital / previous,
            opening_move=pl.coalesce("open", "close") * capital / previous,
            jump=shares / shares.shift(),
            apart=pl.col("date").shift(),
            after_new=pl.col("new").shift(),
        )
        .filter(_FOLLOWS, (_JUMP != 1) | ~_MOVE.is_between(0.8, 1.25))
        .with_columns(pl.col("move", "opening_move", "jump").log(), apart=pl.col("date") - pl.col("apart"))
        .filter(_MOVE.is_finite())
        .collect()
    )


def _is_about(size: pl.Expr | float, tolerance: pl.Expr | float) -> pl.Expr:
    """A real crash happens during the day too; a wrong scale moves the whole bar."""
    return pl.all_horizontal((pl.col("move", "opening_move").abs() - size).abs() < tolerance)


def _split_breaks(steps: pl.DataFrame, splits: pl.DataFrame, tolerance: float) -> pl.DataFrame:
    """Steps that a split made, by being missing, doubled, upside down or applied to some rows only.

    Each has the `shift` in scale that it makes, and is `sure` unless a real move could look the same.
    """
    close_by, size = pl.col("apart") <= _NEIGHBOURS, _RATIO.abs()
    least = pl.min_horizontal(pl.col("move", "opening_move").abs())
    wide = close_by & (least > pl.max_horizontal(size / 2, tolerance))
    on_the_day = (
        steps.with_columns(ratio=_JUMP)
        .with_columns(sure=size >= tolerance)
        .filter(
            size > _SMALLEST_SPLIT,
            (wide & pl.col("sure")) | _is_about(size, pl.min_horizontal(size / 4, tolerance / 2)),
        )
    )
    large = size > math.log(7.5)
    nearby = (
        steps.filter(_JUMP == 0, close_by)
        .join(splits.select(ID, ex_date="date", ratio=pl.col("value").log()), ID)
        .with_columns(since=pl.col("date") - pl.col("ex_date"))
        .filter(
            pl.col("since").abs() <= _NEAR,
            size >= 1.5 * tolerance,
            _is_about(size, pl.when(large).then((size / 3).clip(0, 0.8)).otherwise(size / 4)),
        )
    )
    whole = (_MOVE / size).round() * size
    breaks = pl.concat([on_the_day, nearby], how="diagonal").with_columns(
        shift=pl.when((_MOVE - whole).abs() < size / 3).then(whole).otherwise(_MOVE)
    )
    # Off the ex-date, a step is sure if another undoes it, or if a split that began too early explains it.
    soon = pl.col("since").abs() <= _NEIGHBOURS
    undone = pl.col("shift").sum().over(ID).abs() < _SAME_SCALE
    began_early = soon & (pl.col("since") < timedelta(0)) & (_MOVE * _RATIO < 0)
    return breaks.with_columns(pl.col("sure").fill_null(undone | began_early)).filter(
        pl.col("sure") | (_JUMP != 0) | (soon & large)
    )


def _strays(bars: pl.DataFrame, breaks: pl.DataFrame, key: str, fallback: pl.Expr) -> pl.DataFrame:
    """The new bars that `breaks` leave on another scale than the nearest stored bar."""
    rows = bars.select(ID, key, "new")
    if breaks.is_empty():
        return rows.clear().select(ID, key)
    shifts = breaks.select(ID, key, "shift").unique([ID, key])
    level = pl.col("level")
    trusted = pl.when(~pl.col("new")).then(level).forward_fill().backward_fill()
    return (
        rows.filter(pl.col(ID).is_in(breaks[ID].implode()))
        .join(shifts, [ID, key], "left", maintain_order="left")
        .with_columns(level=pl.col("shift").fill_null(0.0).cum_sum().over(ID))
        .filter("new", (level - trusted.fill_null(fallback).over(ID)).abs() > _SAME_SCALE)
        .select(ID, key)
    )


def _outvoted(bars: pl.DataFrame, flipped: pl.DataFrame, key: str) -> pl.DataFrame:
    """The bars whose unit was chosen with no stored bar to go by, and against many rows."""
    if flipped.is_empty():
        return flipped
    rows = bars.select(ID, key, "new").join(flipped.group_by(ID).len("flips"), ID)
    return rows.filter((pl.col("new").all() & (pl.col("flips") >= pl.len() / 5)).over(ID)).select(ID, key)
