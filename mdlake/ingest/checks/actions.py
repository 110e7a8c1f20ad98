"""The checks on splits and dividends: is each value valid, and do the prices show the action?"""

from datetime import date

import polars as pl

from mdlake.ingest.plan import Plan
from mdlake.model.enums import Rank
from mdlake.model.faults import Fault, first_fault, set_aside
from mdlake.model.schemas import ID
from mdlake.prices import factors, unadjust
from mdlake.prices.factors import IS_DIVIDEND

_KEY = [ID, "date", "kind"]
_DAY, _VALUE = pl.col("date").to_physical(), pl.col("value")
_LONG_WEEKEND = 4
# The second listing of a dividend may have been converted from another currency.
_SIMILAR_DIVIDEND, _SAME_DIVIDEND, _SAME_RATIO = 0.15, 0.02, 0.001
# A fund that pays this often in the month either side of a day really does repeat its dividends.
_FREQUENT, _MONTH = 5, 31
# As logs: a dividend that any market would show, and one that it would show on most days.
_PLAIN_DIVIDEND, _NOTICEABLE_DIVIDEND = 0.15, 0.04


def validate_actions(actions: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the actions that are valid in themselves, and the others with their `fault`."""
    positive = (_VALUE.is_finite() & (_VALUE > 0)).fill_null(False)
    ratios = _VALUE.filter(positive)
    conflicting = ~IS_DIVIDEND & (ratios.max() > ratios.min() * 1.001).over(_KEY)
    return set_aside(
        actions, first_fault((Fault.BAD_ACTION, ~positive), (Fault.CONFLICTING_RATIOS, conflicting))
    )


def judge_unlisted_splits(plan: Plan) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Let the prices decide on the stored splits that the source no longer lists.

    Return those to drop, and, with their `fault`, any new ones that would move a split to a wrong date.
    """
    actions, unlisted = plan.actions, plan.unlisted_splits
    if unlisted.height:
        unlisted = unlisted.join(actions, _KEY, "semi", maintain_order="left")
    if unlisted.is_empty():
        return actions.clear(), actions.clear()
    # A provider's whole history takes back its own split, unless the prices leave no doubt about it.
    final = plan.batch.is_complete & (pl.col("source") == plan.batch.source)
    judged = unadjust.shown_splits(unlisted, plan.bars).with_columns(
        shown=pl.when(final)
        .then((pl.col("shown") & pl.col("measurable")).fill_null(False))
        .otherwise(pl.col("shown").fill_null(pl.col("moved_to").is_null()))
    )
    wrong_dates = judged.filter("shown").select(ID, date="moved_to")
    misdated = actions.filter(~IS_DIVIDEND).join(wrong_dates, [ID, "date"], "semi")
    withdrawn = actions.join(judged.filter(~pl.col("shown")), _KEY, "semi")
    return withdrawn, misdated.with_columns(fault=Fault.SPLIT_MISMATCH.mark)


def unpaid_dividends(dividends: pl.DataFrame, actions: pl.DataFrame, bars: pl.DataFrame) -> pl.DataFrame:
    """Select the dividends that cannot have been paid, with their `fault`.

    These are any of `actions` at or above the price, and the `dividends` that the prices contradict.
    """
    huge = actions.filter(step=0).with_columns(fault=Fault.HUGE_DIVIDEND.mark)
    unshown = _unshown_dividends(dividends, actions, bars).with_columns(fault=Fault.UNPAID_DIVIDEND.mark)
    return pl.concat([huge, unshown])


def _unshown_dividends(dividends: pl.DataFrame, actions: pl.DataFrame, bars: pl.DataFrame) -> pl.DataFrame:
    """Select the `dividends` by which the price did not fall, where that cannot be chance.

    That is so for a very large one, as in the wrong unit, and for a sizeable one that comes with a split
    and was not scaled by it.
    """
    if dividends.is_empty():
        return dividends
    size = -pl.col("step").log()
    sizeable = dividends.filter(
        pl.col("step") > 0, size > _NOTICEABLE_DIVIDEND, pl.col("rank") != Rank.FIX.value
    )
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
    with_split = unseen.join(actions.filter(~IS_DIVIDEND), [ID, "date"], "semi")
    return dividends.join(
        pl.concat([unseen.filter(size > _PLAIN_DIVIDEND), with_split]), [ID, "date"], "semi"
    )


def duplicate_actions(
    actions: pl.DataFrame, accepted: pl.DataFrame, daily_bars: pl.DataFrame
) -> pl.DataFrame:
    """Select the repeated `actions` to quarantine. Of each group, the one that best fits the prices stays.

    Any other stays only if the prices show it too. Where the bars cannot tell, an action that was
    `accepted` on an earlier run stays, or else the earliest.
    """
    if actions.height < 2 or (repeats := _repeats(actions)).is_empty():
        return actions.clear()
    known = accepted.select(*_KEY, "value", known=True)
    repeats = repeats.join(known, [*_KEY, "value"], "left", maintain_order="left")
    # An accepted group that begins before these bars cannot be measured, so it stays as it is.
    measurable = pl.lit(daily_bars["date"].min() or date.max, pl.Date) <= _DAY.min()
    if (repeats := repeats.filter((pl.col("known").has_nulls() | measurable).over("group"))).is_empty():
        return actions.clear()
    judged = _with_fit(repeats, actions, daily_bars)
    # A day's noise hides a small dividend, so only its amount can show that it is a repeat.
    noticeable = pl.max_horizontal("size", -pl.col("step").log()).max() > _NOTICEABLE_DIVIDEND
    same_amount = (_VALUE.max() / _VALUE.min()).log() < _SAME_DIVIDEND
    judged = judged.filter((noticeable | same_amount).over("group"))
    measured = ~pl.col("miss").has_nulls().over("group")
    ranked = judged.with_columns(
        stays=pl.col("shown") | (~measured & pl.col("known").fill_null(False)),
        miss=pl.when(measured).then("miss"),
    ).sort("group", ~pl.col("stays"), "miss", "date")
    surplus = ranked.filter(~pl.col("stays"), ~pl.col("group").is_first_distinct())
    return actions.join(surplus, _KEY, "semi").with_columns(fault=Fault.DUPLICATE_ACTION.mark)


def _repeats(actions: pl.DataFrame) -> pl.DataFrame:
    """Select the actions that have a twin, numbered by `group`. `actions` is in date order."""
    soon_after = (pl.col(ID) == pl.col(ID).shift()) & (_DAY.diff() <= _LONG_WEEKEND)
    suspects = actions.select(pl.col(ID).filter(soon_after & (_DAY.diff() > 0)).unique()).to_series()
    if suspects.is_empty():
        return actions.clear()
    alike = (_VALUE / _VALUE.shift()).log().abs() < pl.when(IS_DIVIDEND).then(_SIMILAR_DIVIDEND).otherwise(
        _SAME_RATIO
    )
    twin = soon_after & (pl.col("kind") == pl.col("kind").shift()) & alike
    around = _DAY.search_sorted(_DAY + _MONTH, "right") - _DAY.search_sorted(_DAY - _MONTH)
    return (
        actions.filter(pl.col(ID).is_in(suspects.implode()))
        .sort(ID, "kind", "date")
        .with_columns(group=(~twin.fill_null(False)).cum_sum(), around=around.over(ID, "kind"))
        .filter(
            (pl.len() > 1).over("group"),
            (pl.col("around").max() < _FREQUENT).over("group"),
            (pl.col("rank") != Rank.FIX.value).all().over("group"),
        )
    )


def _with_fit(repeats: pl.DataFrame, actions: pl.DataFrame, bars: pl.DataFrame) -> pl.DataFrame:
    """Add each action's `size` as a log, how far the prices `miss` it, and whether it counts as `shown`."""
    own = bars.filter(pl.col(ID).is_in(repeats[ID].implode()))
    ex_days = own.select(ID, "date", "close", open=pl.coalesce("open", "close"), undone="adjusted_to")
    # The previous close is already on the basis of the day's splits, so only cash is left to take off.
    expected = pl.col("previous") - pl.when(IS_DIVIDEND).then(_VALUE).otherwise(0.0)
    size = pl.when(IS_DIVIDEND).then(pl.col("previous") / expected).otherwise(_VALUE).log().abs()
    above = [(pl.col(name) / expected).log().fill_nan(None) for name in ("open", "close")]
    misses = [each.abs() for each in above]
    shown = (
        # Adjusted prices show any split that was taken back out of them.
        pl.when(~IS_DIVIDEND)
        .then((pl.max_horizontal(misses) < size / 2) & pl.col("undone").is_null())
        .when(size > _NOTICEABLE_DIVIDEND)
        .then(pl.min_horizontal(above) < size / 2)
        .otherwise(pl.max_horizontal(misses) < size / 4)
    )
    return (
        factors.previous_closes(repeats.sort(_KEY), own, actions)
        .join(ex_days, [ID, "date"], "left")
        .with_columns(size=size.fill_nan(None), miss=pl.mean_horizontal(misses), shown=shown.fill_null(False))
    )
