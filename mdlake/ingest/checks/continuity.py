"""The checks that compare a bar with its neighbours. Prices on a wrong scale pass every other check."""

import math
from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from mdlake.config import GateSettings
from mdlake.ingest.plan import Plan
from mdlake.model.enums import AssetClass, Rank
from mdlake.model.faults import DOUBTS, FAULT, MASK, STEP_FLAGS, Fault, Flag, first_fault
from mdlake.model.fundamentals import SUB_UNITS
from mdlake.model.schemas import ID, OHLCV
from mdlake.prices import factors
from mdlake.prices.factors import IS_DIVIDEND, IS_SPLIT
from mdlake.prices.ordering import without

_SAME_SCALE = _SMALLEST_SPLIT = 0.07
_WEEK, _NEIGHBOURS, _NEAR, _YEAR = (timedelta(days=days) for days in (7, 10, 45, 365))
_FOLLOWS = pl.col(ID) == pl.col(ID).shift()
_MOVE, _JUMP, _RATIO, _LEVEL, _VOLUME = map(pl.col, ("move", "jump", "ratio", "level", "volume"))
# Volume as a multiple of the bar before's: on news, and on a real move that is as large as a unit error.
_NEWS_VOLUME, _CRASH_VOLUME = 3, 5
_NEWS_MARGIN = 1.1  # how far beyond its limit a move on news may go
_SMALL_YIELD_MOVE = 0.5  # percentage points
_PRICED_IN_UNITS = [AssetClass.EQUITY.value, AssetClass.CRYPTO.value, AssetClass.FX.value]
_PARTS = {name: parts for unit, (whole, parts) in SUB_UNITS.items() for name in (unit, whole)}


@dataclass(frozen=True)
class Verdict:
    """What `check_scale` found."""

    quarantined: pl.DataFrame  # new bars on a wrong scale, with their `fault`
    doubtful: pl.DataFrame  # bars that may be, where a real move could explain it too
    unshown_splits: pl.DataFrame  # new splits that the stored bars do not show, with their `fault`
    judged_afresh: pl.Series  # instruments whose earlier doubts are replaced by these

    def flag(self, bars: pl.DataFrame) -> pl.DataFrame:
        """Set `scale_in_doubt` on the doubtful among these bars, and clear it where it no longer holds."""
        flags, doubt = pl.col("flags"), Flag.SCALE_IN_DOUBT
        if self.judged_afresh.len():
            flags -= doubt.where(doubt.is_set & pl.col(ID).is_in(self.judged_afresh.implode()))
        if self.doubtful.height:
            flags |= doubt.where(pl.struct(self.doubtful.columns).is_in(self.doubtful.to_struct().implode()))
        return bars.with_columns(flags)


def check_scale(plan: Plan, actions: pl.DataFrame) -> Verdict:
    """Find the bars of the merged series that are on a wrong scale.

    New bars must fit the stored ones. Where the batch spans all stored bars, the series is also judged as
    a first load would judge it, and the stored bars that a first load would not trust are flagged.
    """
    bars, key, in_full = plan.bars, plan.batch.timeframe.key, _read_in_full(plan.incoming, plan.rescaled)
    steps, splits = _steps(bars, actions, key), actions.filter(IS_SPLIT)
    if in_full.len():
        # What the user has released or fixed is not judged again.
        in_full = in_full.filter(~in_full.is_in(bars.filter(Flag.RELEASED.is_set)[ID].implode()))
    flagged = in_full.filter(in_full.is_in(bars.filter(Flag.SCALE_IN_DOUBT.is_set)[ID].implode()))
    if steps.is_empty():
        no_bars, fault = bars[[ID, key]].clear(), pl.Series("fault", dtype=FAULT)
        return Verdict(no_bars.hstack([fault]), no_bars, splits.clear().hstack([fault]), flagged)

    breaks = _split_breaks(steps, splits, math.log1p(plan.rules.split_tolerance))
    sure = breaks.filter("sure")
    flips = _unit_flips(steps.join(sure, [ID, key], "anti"), plan.instruments)
    quarantined, doubtful = _judge(bars, breaks, flips.filter(~pl.col("stored_as_real")), key)

    if in_full.len():
        broken = in_full.filter(in_full.is_in(pl.concat([breaks[ID], flips[ID]]).implode()))
        if broken.len():
            afresh = pl.col(ID).is_in(broken.implode())
            history = bars.filter(afresh).with_columns(new=True)
            distrusted = _judge(history, breaks.filter(~pl.col("fixed")), flips, key)
            unfixed = history.filter(pl.col("rank") != Rank.FIX.value).select(ID, key)
            found = unfixed.join(pl.concat(each.select(ID, key) for each in distrusted), [ID, key], "semi")
            doubtful = pl.concat([doubtful.filter(~afresh), found])

    between_stored = sure.filter(_JUMP != 0, ~pl.col("new"), ~pl.col("after_new"))
    contradicted = splits.join(between_stored.select(ID, "apart", seen="date"), ID).filter(
        pl.col("date").is_between(pl.col("seen") - pl.col("apart"), "seen", closed="right")
    )
    # A split that was accepted earlier is not judged again.
    unshown = without(contradicted.select(splits.columns), plan.old_actions, [ID, "date", "kind", "value"])
    return Verdict(quarantined, doubtful, unshown.with_columns(fault=Fault.SPLIT_UNSHOWN.mark), flagged)


def _read_in_full(incoming: pl.DataFrame, window: pl.DataFrame) -> pl.Series:
    """List the instruments whose `incoming` bars span all their stored ones.

    `window` has the stored bars of the same days, and one more on either side.
    """
    if window.is_empty():
        return window[ID]
    day = pl.col("date")
    stored, given = (each.group_by(ID).agg(first=day.min(), last=day.max()) for each in (window, incoming))
    covers = (pl.col("first_given") <= pl.col("first")) & (pl.col("last_given") >= pl.col("last"))
    return stored.join(given, ID, suffix="_given").filter(covers)[ID]


def strict_faults(bars: pl.DataFrame, key: str) -> pl.DataFrame:
    """List the new bars that a strict gate quarantines because of a flag, with their `fault`."""
    fault = first_fault(*((fault, flag.is_set) for flag, fault in DOUBTS.items()))
    return bars.filter("new").select(ID, key, fault).drop_nulls()


def with_limits(instruments: pl.DataFrame, rules: GateSettings) -> pl.DataFrame:
    """Add the `large_move` limit of each instrument's asset class, which `flag_steps` needs."""
    limits = {asset_class.value: float(rules.rules(asset_class).large_move) for asset_class in AssetClass}
    return instruments.with_columns(
        large_move=pl.col("asset_class").replace_strict(limits, return_dtype=pl.Float64)
    )


def flag_steps(bars: pl.DataFrame, instruments: pl.DataFrame) -> pl.DataFrame:
    """Set or clear the flags that depend on the bar before. A first row has nothing to go by."""
    close = pl.col("close")
    # Nearly every bar is ordinary, so only the others are compared in full with the bar before.
    least = min([*instruments["large_move"].unique().log1p(), _SMALLEST_SPLIT])
    adjusted = pl.lit(bars["close"] * bars["forward"])
    unusual = (
        ~(adjusted / adjusted.shift()).is_between(math.exp(-least), math.exp(least), "none")
        | (pl.col("date").to_physical().diff() > _WEEK.days)
        | ((close == close.shift()) & (_VOLUME.shift() == _VOLUME))
    )
    cleared = pl.when(_FOLLOWS).then(pl.col("flags") & (~STEP_FLAGS).value).otherwise("flags").cast(MASK)
    flags = bars.select(cleared).to_series()
    places = bars.select(_FOLLOWS & unusual).to_series().arg_true()
    if places.len():
        compared = bars.select(ID, "date", *OHLCV, "forward", "adjusted_to")
        pairs = compared[places].hstack(compared[places - 1].select(pl.all().name.suffix("_before")))
        pairs = pairs.join(
            instruments.select(ID, "large_move", "currency"), ID, "left", maintain_order="left"
        )
        found = pairs.select(_step_flags(intraday="ts" in bars.columns)).to_series()
        flags = flags.scatter(places, flags[places] + found)
    return bars.with_columns(flags)


def _step_flags(intraday: bool) -> pl.Expr:
    """Compute the flags of a bar that has the columns of the one before it, named `*_before`."""
    close, opening = (price * pl.col("forward") for price in (pl.col("close"), pl.coalesce("open", "close")))
    previous, volume_before = pl.col("close_before") * pl.col("forward_before"), pl.col("volume_before")
    # Near zero, the ratio of two yields means nothing.
    is_yield = pl.col("currency").eq_missing("%")
    comparable = (previous > 0) & ~(
        is_yield & ((close <= 0) | ((close - previous).abs() < _SMALL_YIELD_MOVE))
    )

    def beyond(price: pl.Expr, ratio: pl.Expr | float) -> pl.Expr:
        return comparable & ((price > previous * ratio) | (price * ratio < previous))

    # Results and takeovers move a price a little past the limit, and bring volume that a wrong price lacks.
    news = (volume_before > 0) & (volume_before * _NEWS_VOLUME <= _VOLUME)
    large = beyond(close, (1 + pl.col("large_move")) * pl.when(news).then(_NEWS_MARGIN).otherwise(1.0))

    # Across a hole, or between two files, nothing shows that both sides share a scale or even a company.
    apart, least_split = pl.col("date") - pl.col("date_before"), math.exp(_SMALLEST_SPLIT)
    other_file = pl.col("adjusted_to").ne_missing(pl.col("adjusted_to_before"))
    like_a_split = beyond(close, least_split) & beyond(opening, least_split)
    unchecked = (apart > _YEAR) | ((apart > _WEEK) & large) | (other_file & ((apart > _NEAR) | like_a_split))

    # A quiet stock can be flat for days, but real trading does not give the same five numbers twice.
    traded = (_VOLUME > 0) & (pl.col("high") > pl.col("low"))
    same = pl.all_horizontal(pl.col(name).eq_missing(pl.col(f"{name}_before")) for name in OHLCV)
    return (
        Flag.LARGE_MOVE.where(large)
        + Flag.UNCHECKED_JOIN.where(unchecked)
        + Flag.REPEATED_BAR.where(traded & same & (not intraday))
    )


def _steps(bars: pl.DataFrame, actions: pl.DataFrame, key: str) -> pl.DataFrame:
    """Select the bars that follow a split or a wide move, with the `jump` and the `move` as logs.

    The move is net of the split. It is also net of the day's dividend where that fits better, and
    `dividend_move` is what this took out.
    """
    narrow = bars.select(*{ID, key, "date"}, "open", "close", "volume", "new")
    capital, shares = pl.col("forward_capital"), pl.col("forward_split")
    previous = (pl.col("close") * capital).shift()
    steps = (
        factors.forward(narrow, actions, "forward_capital", "forward_split")
        .lazy()
        .with_columns(
            move=pl.col("close") * capital / previous,
            opening_move=pl.coalesce("open", "close") * capital / previous,
            jump=shares / shares.shift(),
            apart=pl.col("date").shift(),
            after_new=pl.col("new").shift(),
            volume_before=_VOLUME.shift(),
        )
        .filter(_FOLLOWS, (_JUMP != 1) | ~_MOVE.is_between(0.8, 1.25))
        .with_columns(pl.col("move", "opening_move", "jump").log(), apart=pl.col("date") - pl.col("apart"))
        .filter(_MOVE.is_finite())
        .collect()
    )
    if steps.is_empty():
        return steps.with_columns(cash=pl.lit(None, pl.Float64), dividend_move=0.0)
    dividends = actions.filter(pl.col(ID).is_in(steps[ID].implode()), IS_DIVIDEND)
    # Measured on the ex-date's own close, since the one before it may be on a wrong scale.
    paid = -(pl.col("cash") / pl.col("close")).log1p()

    def misfit(move: pl.Expr) -> pl.Expr:
        return (move - _whole_splits(move, _JUMP.abs()).fill_nan(0.0)).abs() + move.abs() / 4

    fits = (pl.col("apart") > timedelta(0)) & paid.is_finite() & (misfit(_MOVE - paid) < misfit(_MOVE))
    return (
        steps.join(dividends.select(ID, "date", cash="value"), [ID, "date"], "left", maintain_order="left")
        .with_columns(dividend_move=pl.when(fits).then(paid).otherwise(0.0))
        .with_columns(pl.col("move", "opening_move") - pl.col("dividend_move"))
    )


def _whole_splits(move: pl.Expr, size: pl.Expr) -> pl.Expr:
    return (move / size).round() * size


def _is_about(size: pl.Expr | float, tolerance: pl.Expr | float) -> pl.Expr:
    """Test both the open and the close, since a wrong scale moves the whole bar and a crash does not."""
    return pl.all_horizontal((pl.col("move", "opening_move").abs() - size).abs() < tolerance)


def _unit_flips(steps: pl.DataFrame, instruments: pl.DataFrame) -> pl.DataFrame:
    """Select the steps between a currency and its sub-unit, such as pounds and pence, with their `shift`.

    A price can really fall that far, so a step needs evidence besides its size. `stored_as_real` marks
    both ends of a stretch that was stored before its second step gave that evidence.
    """
    parts = pl.col("currency").replace_strict(_PARTS, default=None, return_dtype=pl.Float64)
    units = instruments.filter(pl.col("asset_class").is_in(_PRICED_IN_UNITS)).select(
        ID, has_sub_unit=parts.is_not_null(), size=parts.fill_null(100).log()
    )
    size, before = pl.col("size"), pl.col("volume_before")
    candidates = steps.join(units, ID, maintain_order="left").filter(
        pl.col("apart") <= _NEAR, _is_about(size, math.log(2))
    )
    no_reaction = (
        pl.when(_VOLUME == 0)
        .then(True)
        .when(_VOLUME.is_not_null(), before > 0)
        .then(_CRASH_VOLUME * before > _VOLUME)
        .otherwise(_is_about(size, 0.1))  # with no volume to go by, the ratio itself must be exact
    )
    evident = pl.col("has_sub_unit") | no_reaction
    undoes = (_FOLLOWS & (_MOVE * _MOVE.shift() < 0) & (pl.col("date").diff() <= _NEAR)).fill_null(False)
    stored = undoes.shift(-1, fill_value=False) & ~evident & ~pl.col("new") & ~pl.col("after_new")
    return candidates.with_columns(
        shift=_MOVE.sign() * size, stored_as_real=stored | stored.shift(fill_value=False)
    ).filter(evident | undoes | undoes.shift(-1, fill_value=False))


def _split_breaks(steps: pl.DataFrame, splits: pl.DataFrame, tolerance: float) -> pl.DataFrame:
    """Select the steps that a split made, by being missing, doubled, upside down or applied to some rows.

    Each has the `shift` in scale that it makes, and is `sure` unless a real move could look the same.
    """
    close_by, size = pl.col("apart") <= _NEIGHBOURS, _RATIO.abs()
    least = pl.min_horizontal(pl.col("move", "opening_move").abs())
    wide = close_by & (least > pl.max_horizontal(size / 2, tolerance))
    splits = splits.select(
        ID, ex_date="date", ratio=pl.col("value").log(), fixed=pl.col("rank") == Rank.FIX.value
    )
    ex_days = (
        steps.filter(_JUMP != 0)
        .join_asof(splits, left_on="date", right_on="ex_date", by=ID, check_sortedness=False)
        .with_columns(ratio=_JUMP, sure=_JUMP.abs() >= tolerance)
        .filter(size > _SMALLEST_SPLIT)
    )
    broken = (wide & pl.col("sure")) | _is_about(size, pl.min_horizontal(size / 4, tolerance / 2))
    large = size > math.log(7.5)
    nearby = (
        steps.filter(_JUMP == 0, close_by)
        .join(splits, ID)
        .with_columns(since=pl.col("date") - pl.col("ex_date"))
        .filter(
            pl.col("since").abs() <= _NEAR,
            size >= 1.5 * tolerance,
            _is_about(size, pl.when(large).then((size / 3).clip(0, 0.8)).otherwise(size / 4)),
        )
    )
    whole = _whole_splits(_MOVE, size)
    shift = pl.when((_MOVE - whole).abs() < size / 3).then(whole).otherwise(_MOVE)
    breaks = pl.concat([ex_days.filter(broken), nearby], how="diagonal").with_columns(shift=shift)
    # Off the ex-date, a step is sure if another undoes it, or if a split that began too early explains it.
    soon = pl.col("since").abs() <= _NEIGHBOURS
    undone = pl.col("shift").sum().over(ID, "ex_date").abs() < _SAME_SCALE
    began_early = soon & (pl.col("since") < timedelta(0)) & (_MOVE * _RATIO < 0)
    breaks = breaks.with_columns(pl.col("sure").fill_null(undone | began_early))
    # Once the source has surely mishandled a split, every step of that size around it is suspect. That
    # includes the ex-date's own, where a special dividend of the same size could explain it.
    mishandled = breaks.filter("sure").select(ID, "ex_date")
    behind_dividend = (
        ex_days.filter(~broken)
        .with_columns(pl.col("move", "opening_move") + pl.col("dividend_move"))
        .filter(_is_about(size, size / 4))
        .with_columns(shift=shift, sure=False)
        .join(mishandled, [ID, "ex_date"], "semi")
    )
    telling = pl.col("sure").any().over(ID, "ex_date") | (_JUMP != 0) | (soon & large)
    return pl.concat([breaks.filter(telling), behind_dividend], how="diagonal")


def _judge(
    bars: pl.DataFrame, breaks: pl.DataFrame, flips: pl.DataFrame, key: str
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the new bars to quarantine, with their `fault`, and those to flag."""
    # With nothing stored to go by: today's prices are always as traded, but a unit is what it began as.
    established = ((_LEVEL - _LEVEL.first()).abs() < _SAME_SCALE).mean() >= 0.02
    flipped = _off_scale(
        bars, flips, key, pl.when(established).then(_LEVEL.first()).otherwise(_LEVEL.median())
    )
    quarantined = [
        _off_scale(bars, breaks.filter("sure"), key, _LEVEL.last()).with_columns(
            fault=Fault.SPLIT_MISMATCH.mark
        ),
        flipped.with_columns(fault=Fault.UNIT_FLIP.mark),
    ]
    doubtful = [
        _off_scale(bars, breaks.filter(~pl.col("sure")), key, _LEVEL.last()),
        _outvoted(bars, flipped, key),
    ]
    return pl.concat(quarantined).unique([ID, key], keep="first"), pl.concat(doubtful)


def _off_scale(bars: pl.DataFrame, breaks: pl.DataFrame, key: str, fallback: pl.Expr) -> pl.DataFrame:
    """Select the new bars that `breaks` leave on another scale than the nearest stored bar."""
    rows = bars.select(ID, key, "new")
    if breaks.is_empty():
        return rows.clear().select(ID, key)
    shifts = breaks.select(ID, key, "shift").unique([ID, key])
    trusted = pl.when(~pl.col("new")).then(_LEVEL).forward_fill().backward_fill()
    return (
        rows.filter(pl.col(ID).is_in(breaks[ID].implode()))
        .join(shifts, [ID, key], "left", maintain_order="left")
        .with_columns(level=pl.col("shift").fill_null(0.0).cum_sum().over(ID))
        .filter("new", (_LEVEL - trusted.fill_null(fallback).over(ID)).abs() > _SAME_SCALE)
        .select(ID, key)
    )


def _outvoted(bars: pl.DataFrame, flipped: pl.DataFrame, key: str) -> pl.DataFrame:
    """Select the bars whose unit was chosen with no stored bar to go by, and against many other rows."""
    if flipped.is_empty():
        return flipped
    rows = bars.select(ID, key, "new").join(flipped.group_by(ID).len("flips"), ID)
    return rows.filter((pl.col("new").all() & (pl.col("flips") >= pl.len() / 5)).over(ID)).select(ID, key)
