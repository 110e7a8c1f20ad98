"""Find actions that a source lists twice, a few days apart, and let the prices choose between them."""

import polars as pl

from mdlake.ingest.checks.continuity import NOTICEABLE_DIVIDEND
from mdlake.model.enums import Rank
from mdlake.model.schemas import ID
from mdlake.prices import factors
from mdlake.prices.factors import IS_DIVIDEND

_KEY = [ID, "date", "kind"]
_DAY, _VALUE = pl.col("date").to_physical(), pl.col("value")
_LONG_WEEKEND = 4
# The second listing of a dividend may have been converted from another currency.
_SIMILAR_DIVIDEND, _SAME_DIVIDEND, _SAME_RATIO = 0.15, 0.02, 0.001
# A fund that pays this often in the month either side of a day really does repeat its dividends.
_FREQUENT, _MONTH = 5, 31


def duplicate_actions(
    actions: pl.DataFrame, accepted: pl.DataFrame, daily_bars: pl.DataFrame
) -> pl.DataFrame:
    """Select the repeated `actions` to quarantine. Of each group, the one that best fits the prices stays.

    Any other stays only if the prices show it too. Where the bars cannot tell, an action that was
    `accepted` on an earlier run stays, or else the earliest.
    """
    repeats = _repeats(actions)
    if repeats.is_empty():
        return actions.clear()
    known = accepted.select(*_KEY, "value", known=True)
    judged = _with_fit(repeats, actions, daily_bars).join(known, [*_KEY, "value"], "left")
    # A day's noise hides a small dividend, so only its amount can show that it is a repeat.
    noticeable = pl.max_horizontal("size", -pl.col("step").log()).max() > NOTICEABLE_DIVIDEND
    same_amount = (_VALUE.max() / _VALUE.min()).log() < _SAME_DIVIDEND
    judged = judged.filter((noticeable | same_amount).over("group"))
    measured = ~pl.col("miss").has_nulls().over("group")
    ranked = judged.with_columns(
        stays=pl.col("shown") | (~measured & pl.col("known").fill_null(False)),
        miss=pl.when(measured).then("miss"),
    ).sort("group", ~pl.col("stays"), "miss", "date")
    surplus = ranked.filter(~pl.col("stays"), ~pl.col("group").is_first_distinct())
    return actions.join(surplus, _KEY, "semi")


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
        .when(size > NOTICEABLE_DIVIDEND)
        .then(pl.min_horizontal(above) < size / 2)
        .otherwise(pl.max_horizontal(misses) < size / 4)
    )
    return (
        factors.previous_closes(repeats.sort(_KEY), own, actions)
        .join(ex_days, [ID, "date"], "left")
        .with_columns(size=size.fill_nan(None), miss=pl.mean_horizontal(misses), shown=shown.fill_null(False))
    )
