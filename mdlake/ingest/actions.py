"""Reconcile a source's splits and dividends with the stored ones.

For any day and kind, an instrument's actions come from one source only. `action_coverage` records the days
for which each source has given a complete list.
"""

import operator
from datetime import date, timedelta

import polars as pl

from mdlake.ingest.batch import Batch
from mdlake.ingest.checks.actions import validate_actions
from mdlake.ingest.plan import Plan
from mdlake.model.enums import SPLICE_KIND, ActionKind, Rank
from mdlake.model.faults import FAULT
from mdlake.model.schemas import ID
from mdlake.prices import factors, unadjust
from mdlake.prices.factors import IS_DIVIDEND, IS_SPLIT
from mdlake.prices.ordering import in_order
from mdlake.store import tables

KEY = [ID, "date", "kind"]
SAME_VALUE = 1e-6
# Two reads, each rounded to six decimals and then restored to the shortest decimal that fits.
_SIX_DECIMALS = 2e-6
# Vendors correct an ex-date by a few days at most.
MOVED_WITHIN = timedelta(days=7)
_LONG_WEEKEND = timedelta(days=4)
_NONE_UNLISTED = pl.DataFrame(schema={**tables.ACTIONS.columns, "moved_to": pl.Date})
_NONE_REJECTED = pl.DataFrame(schema={**tables.ACTIONS.columns, "fault": FAULT})


def reconcile(plan: Plan) -> None:
    """Work out the actions that the batch's instruments would have, before any price is consulted."""
    batch, covered, removed, run = plan.batch, plan.old_coverage, plan.removals, plan.run
    older, stored = _split_by_age(plan.old_actions, batch)
    if stored.is_empty() and batch.actions.is_empty():
        plan.actions, plan.changed_actions = in_order(older, KEY), stored[KEY]
        plan.unlisted_splits, plan.rejected_actions = _NONE_UNLISTED, _NONE_REJECTED
        return
    rank = batch.action_rank.value
    is_splice = pl.col("kind") == SPLICE_KIND
    stated = tables.ACTIONS.conform(
        batch.actions.with_columns(
            pl.col("kind").replace(SPLICE_KIND, ActionKind.FACTOR.value),
            source=pl.when(is_splice).then(pl.lit(unadjust.SPLICE)).otherwise(pl.lit(batch.source)),
            rank=rank,
            run=run,
        )
    )
    stated, rejected = validate_actions(stated)

    preferred = covered.filter(pl.col("rank") < rank)
    stated = factors.with_known_steps(_one_per_day(stated))
    stated = stated.join(within(stated, preferred), KEY, "anti").join(
        pl.concat([stored.filter(pl.col("rank") < rank)[KEY], removed[KEY], batch.frozen]), KEY, "anti"
    )
    unlisted_fixes = stored.filter(rank=Rank.FIX.value).join(batch.actions, KEY, "anti")
    stated = stated.join(twins(stated, unlisted_fixes), KEY, "anti")
    # An unreadable value does not delete the stored one.
    absent = within(stored.filter(pl.col("rank") >= rank, ~unadjust.IS_SPLICE), batch.coverage)
    absent = absent.join(
        pl.concat([stated[KEY], rejected[KEY], batch.frozen, within(absent, preferred)[KEY]]), KEY, "anti"
    )
    unlisted = _unlisted_splits(absent, stated.join(stored, KEY, "anti"), batch.source)
    kept = stored.join(absent.join(unlisted, KEY, "anti"), KEY, "anti").join(stated, KEY, "anti")

    listed = pl.concat([kept, stated])
    stated = unadjust.dividends_as_traded(stated, stored.clear(), listed)
    slack = pl.when(IS_DIVIDEND, batch.fetched).then("price_slack").fill_null(0.0)
    confirmed = (
        stated.join(stored, KEY, suffix="_old")
        .join(rounding_slack(listed), ID, "left")
        .filter((pl.col("value") - pl.col("value_old")).abs() <= SAME_VALUE * pl.col("value_old") + slack)
    )
    confirmed = confirmed.with_columns(value="value_old", step="step_old", run="run_old")
    actions = pl.concat(
        [
            unadjust.dividends_as_traded(kept, stored, listed),
            stated.join(confirmed, KEY, "anti"),
            confirmed.select(stored.columns),
        ]
    )
    plan.actions = in_order(pl.concat([older, actions.sort(KEY)]), KEY)
    plan.changed_actions = differences(stored, actions, "value")
    plan.unlisted_splits, plan.rejected_actions = unlisted.sort(KEY), rejected


def _split_by_age(stored: pl.DataFrame, batch: Batch) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Separate the actions that are too old for the batch to affect, which is mostly all, from the rest."""
    earliest = pl.concat([batch.actions["date"], batch.coverage["first"]]).min()
    if stored.is_empty() or not isinstance(earliest, date):
        return stored, stored.clear()
    day, since = pl.col("date"), pl.lit(earliest) - MOVED_WITHIN
    # A dividend from an adjusted file follows every split up to that file's day.
    older = stored.select(day < pl.min_horizontal(since, day.filter(pl.col("adjusted_to") >= since).min()))
    return stored.filter(older.to_series()), stored.filter(~older.to_series())


def of_changed_instruments(old: pl.DataFrame, new: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return both lists, without the instruments whose actions are identical. Both are in key order."""
    if old.equals(new):
        return old.clear(), new.clear()
    counts = [each[ID].rle().struct.unnest() for each in (old, new)]
    alike = pl.col(ID).is_in(counts[0].join(counts[1], ["value", "len"])["value"].implode())
    left, right = old.filter(alike), new.filter(alike)
    same = pl.DataFrame([each.eq_missing(right[each.name]) for each in left]).fold(operator.and_)
    changed = ~alike | pl.col(ID).is_in(left[ID].filter(~same).implode())
    return old.filter(changed), new.filter(changed)


def differences(old: pl.DataFrame, new: pl.DataFrame, column: str) -> pl.DataFrame:
    """List the keys of the actions that were added or dropped, or whose `column` differs."""
    both = old.select(*KEY, column).join(new.select(*KEY, column), KEY, "full", coalesce=True)
    return both.filter(pl.col(column).ne_missing(pl.col(f"{column}_right"))).select(KEY)


def extend_coverage(covered: pl.DataFrame, spans: pl.DataFrame, batch: Batch) -> pl.DataFrame:
    """Add the batch's `spans` to the `covered` days, joining those that touch."""
    added = spans.with_columns(source=pl.lit(batch.source), rank=batch.action_rank.value)
    owner = [ID, "kind", "source", "rank"]
    ordered = pl.concat([covered, tables.ACTION_COVERAGE.conform(added)]).sort(*owner, "first")
    # Offset each group's days far beyond the last group's, so that one running maximum serves them all.
    first, last = (
        pl.struct(owner).rle_id().cast(pl.Int64) * 2**32 + pl.col(name).to_physical()
        for name in ("first", "last")
    )
    opens = (first > last.cum_max().shift() + _LONG_WEEKEND.days).fill_null(True)
    joined = ordered.group_by(opens.cum_sum().alias("stretch"), maintain_order=True).agg(
        pl.first(*owner, "first"), pl.col("last").max()
    )
    return tables.ACTION_COVERAGE.conform(joined)


def rounding_slack(actions: pl.DataFrame) -> pl.DataFrame:
    """Work out how far a price or a volume can be off, once a source has scaled it and rounded the result."""
    growth = pl.when(IS_SPLIT).then("value").otherwise(1 / pl.col("value"))
    return (
        actions.filter(~IS_DIVIDEND, ~unadjust.IS_SPLICE)
        .group_by(ID)
        .agg(
            price_slack=_SIX_DECIMALS * growth.clip(1, None).product(),
            volume_slack=pl.when((growth < 1).any()).then(1 / growth.clip(None, 1).product()),
        )
    )


def _one_per_day(actions: pl.DataFrame) -> pl.DataFrame:
    """Count a repeated row once, and add up a regular and a special dividend on one day."""
    distinct = actions.unique([*KEY, "value"], maintain_order=True)
    if not distinct.select(KEY).is_duplicated().any():
        return distinct
    total = pl.when(IS_DIVIDEND).then(pl.col("value").sum().over(KEY)).otherwise("value")
    return distinct.with_columns(value=total).unique(KEY, keep="last", maintain_order=True)


def within(actions: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """Select the actions on days that `spans` cover for their kind. Factors count as splits."""
    if actions.is_empty() or spans.is_empty():
        return actions.clear()
    family = pl.when(IS_DIVIDEND).then("kind").otherwise(pl.lit(ActionKind.SPLIT.value))
    inside = (
        actions.select(*KEY, family=family)
        .join(spans.select(ID, "first", "last", family="kind"), [ID, "family"])
        .filter(pl.col("date").is_between("first", "last"))
    )
    return actions.join(inside, KEY, "semi")


def _unlisted_splits(absent: pl.DataFrame, new: pl.DataFrame, source: str) -> pl.DataFrame:
    """Select the `absent` splits, with the date of any `new` one that each may have `moved_to`.

    A split that is now listed as another kind of action is left out.
    """
    if absent.is_empty():
        return _NONE_UNLISTED
    own, cash = pl.col("source") == source, pl.col("cash")
    # Another provider's factor is a spin-off, which few providers list. A file's stands for dividends.
    fetched = pl.col("rank").is_in([Rank.PROVIDER.value, Rank.FALLBACK.value])
    splits = absent.filter(IS_SPLIT | (~IS_DIVIDEND & (own | fetched)))
    near = splits.join(new.select(ID, moved_to="date", cash=IS_DIVIDEND), ID)
    apart = (pl.col("date") - pl.col("moved_to")).abs()
    rebooked = near.filter(apart == timedelta(0), ~cash | ~own)
    moves = near.filter(~cash, apart <= MOVED_WITHIN).select(*KEY, "moved_to").unique(KEY)
    return splits.join(rebooked, KEY, "anti").join(moves, KEY, "left")


def twins(actions: pl.DataFrame, others: pl.DataFrame, within: timedelta = _LONG_WEEKEND) -> pl.DataFrame:
    """Select the `actions` that match one of `others` in kind and size, dated a few days apart at most."""
    if actions.is_empty() or others.is_empty():
        return actions.clear()
    alike = actions.join(
        others.select(ID, "kind", other_date="date", other_value="value"), [ID, "kind"]
    ).filter(
        (pl.col("date") - pl.col("other_date")).abs() <= within,
        (pl.col("value") / pl.col("other_value")).log().abs() < 0.15,
    )
    return actions.join(alike, KEY, "semi")
