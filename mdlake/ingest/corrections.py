"""Decide which changes a provider may make to the lake's history, and when.

A provider can be wrong for a while, about the past too. So a reply is first planned as if it were right,
and the plan is then examined:

1. Bars on a wrong scale never replace good ones, so the reply is ignored for those days.
2. New bars, bars that fill a gap, revisions inside the overlap and recent new actions are taken at once.
3. Any other change is a correction. It needs the provider's whole history, and the same change in a whole
   history of an earlier night. Until then it is pending, and the rest of the reply is planned without it.
   Where a provider serves a whole market by the day, two readings of that day also confirm a few changes.
"""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

import polars as pl

from mdlake.ingest.actions import KEY, MOVED_WITHIN, of_changed_instruments, within
from mdlake.ingest.batch import Batch
from mdlake.ingest.checks.overlap import SLIGHT
from mdlake.ingest.plan import Plan
from mdlake.ingest.precedence import same_values
from mdlake.ledger import doubts
from mdlake.ledger.doubts import LISTED, NIGHT, WATCHED, YEAR, Cause, describe, serious_if
from mdlake.model.faults import FAULTS, QUARANTINED, Fault, Flag
from mdlake.model.schemas import ID, OHLCV, PRICES
from mdlake.model.timeframes import Timeframe
from mdlake.prices import unadjust
from mdlake.prices.factors import IS_DIVIDEND
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.gaps import UNFILLED
from mdlake.store.transaction import Transaction

_DAY, _IS_BAR = pl.col("date"), pl.col("kind").is_null()
_IS_OLD = (pl.col("bars_before") > _DAY).fill_null(False)
# More changes than this may be a new scale for the whole history, which must not be taken day by day.
MOST_BY_DAY = 20
_CHANGES = {
    **tables.PENDING_CORRECTIONS.columns,
    "correction": pl.Boolean(),  # it needs a second night
    "minor": pl.Boolean(),  # a bar whose prices hardly change, as when only its volume does
    "overlap": pl.Boolean(),  # a bar that is a correction only as part of a whole history on a new scale
}
_NO_CHANGES = pl.DataFrame(schema=_CHANGES)


def plan_confirmed(snapshot: Snapshot, batch: Batch, plan_for: Callable[[Batch], Plan]) -> Plan:
    """Plan a merge, and plan it again without any corrections that are not confirmed yet."""
    plan = plan_for(batch)
    damaged = _off_scale(plan)
    if batch.settled.is_empty():
        plan.changes, plan.withheld, plan.damaged = _NO_CHANGES, _NO_CHANGES, damaged
        return plan

    skipped = []
    if damaged.height:
        batch, rows = _without(batch, _all_rows_within(plan, damaged), demoted=damaged[ID].clear())
        plan = plan.updated(plan_for(batch.only(damaged[ID])))
        skipped.append(rows.with_columns(fault=Fault.DEGRADED.mark))

    changes = _changes(snapshot, plan, batch)
    waiting, withheld = _unconfirmed(changes, batch, plan.now), [_NO_CHANGES]
    # Leaving one change out can cause another, as when a dividend follows a split.
    while waiting.height:
        withheld.append(waiting)
        # A rescaled overlap stays in, since it shows the gate that the new bars are on that scale too.
        batch, rows = _without(batch, waiting.remove("overlap"), demoted=waiting.remove("minor")[ID])
        skipped.append(rows.with_columns(fault=Fault.UNCONFIRMED.mark))
        again = plan_for(batch.only(waiting[ID]))
        plan = plan.updated(again)
        waiting = _unconfirmed(_changes(snapshot, again, batch), batch, plan.now)

    faulty, failing = _spare_quarantine(plan, batch)
    plan.faulty = pl.concat([faulty, *skipped], how="diagonal")
    plan.changes, plan.withheld, plan.damaged = changes, pl.concat(withheld), pl.concat([damaged, failing])
    return plan


def accepted(plan: Plan) -> pl.DataFrame:
    """Select the changes that are made tonight."""
    if plan.withheld.is_empty():
        return plan.changes
    return plan.changes.join(plan.withheld, KEY, "anti", nulls_equal=True)


def record(tx: Transaction, plan: Plan, withdrawn: pl.DataFrame) -> None:
    """Store the pending corrections, and raise or drop the doubts that follow from them.

    `withdrawn` are the quarantined rows that this reply has closed.
    """
    batch, complete = plan.batch, plan.batch.is_complete
    changes, withheld, taken = plan.changes, plan.withheld, accepted(plan)
    by_day = batch.market_days is not None
    pending = changes.filter(complete | by_day).join(withheld, ID, "semi")
    if (outdated := _read_again(tx, batch)).height or pending.height:
        tx.swap(tables.PENDING_CORRECTIONS, pl.concat([outdated[KEY], pending[KEY]]), pending)

    known = tx.read(tables.DOUBTS)
    of_reads = pl.col("cause").is_in([Cause.CHANGED_HISTORY.label, Cause.DAMAGED_HISTORY.label])
    reread = known.filter(complete, of_reads)
    if by_day and outdated.height:
        resolved = outdated.join(tx.read(tables.PENDING_CORRECTIONS), ID, "anti")
        reread = known.filter(cause=Cause.CHANGED_HISTORY.label).join(resolved, ID, "semi")
    if all(rows.is_empty() for rows in (changes, withheld, withdrawn, plan.damaged, plan.ratios, reread)):
        return
    # A doubt from a whole history says more than a few days of it can, so it stays.
    from_history = known.filter(~complete, cause=Cause.CHANGED_HISTORY.label)
    # A second change of scale usually reverses the first.
    rescaled_before = known.filter(doubts.IS_OPEN, cause=Cause.UNEXPLAINED_RESCALE.label)
    ratios = plan.ratios
    new_scales = _unexplained(ratios.join(rescaled_before, ID, "anti"), plan.actions)
    raised = pl.concat(
        [
            _doubts_from_new_actions(
                taken.filter(~complete, ~_IS_BAR).join(batch.settled.drop_nulls(), ID, "semi")
            ),
            _doubts_from_corrections(taken.filter("correction"), new_scales, batch, plan.now),
            # One reply may only have lost a quarantined action, so the history is read again.
            describe(withdrawn.filter(~_IS_BAR).select(ID, date=plan.now.date()), Cause.CORRECTED),
        ]
    )
    found = [
        _doubts_from_withheld(tx, withheld.join(from_history, ID, "anti"), batch.source),
        _doubts_from_damage(plan.damaged.filter(complete | by_day), batch.source),
        raised,
    ]
    superseded = [
        reread,
        known.join(raised, [ID, "cause"], "semi"),
        rescaled_before.join(ratios, ID, "semi"),
    ]
    doubts.replace(tx, pl.concat(superseded), pl.concat(found), plan.now)


def _read_again(snapshot: Snapshot, batch: Batch) -> pl.DataFrame:
    """Select the pending corrections that a batch confirms, changes or takes back."""
    if batch.market_days is None:
        return snapshot.read(tables.PENDING_CORRECTIONS, batch.complete)
    pending = snapshot.read(tables.PENDING_CORRECTIONS, batch.settled[ID])
    bars = pending.filter(_IS_BAR, _DAY.is_in(batch.market_days.implode()))
    return pl.concat([bars, within(pending.filter(~_IS_BAR), batch.coverage)])


def _off_scale(plan: Plan) -> pl.DataFrame:
    """Find the whole histories whose old bars would go from a valid scale to a wrong or doubtful one."""
    batch = plan.batch
    wrong = pl.col("fault").is_in([Fault.UNIT_FLIP.name, Fault.SPLIT_MISMATCH.name])
    rows = plan.judged.filter(pl.col("outcome") == "updated", batch.is_complete).filter(
        wrong | Flag.SCALE_IN_DOUBT.is_set
    )
    if rows.height:
        rows = (
            rows.join(plan.stored.filter(~Flag.SCALE_IN_DOUBT.is_set), [ID, "date"], "semi")
            .join(batch.settled, ID)
            .filter(_IS_OLD.any().over(ID))
        )
    return rows.select(ID, "date", on_scale=pl.Series([True] * rows.height, dtype=pl.Boolean))


def _all_rows_within(plan: Plan, days: pl.DataFrame) -> pl.DataFrame:
    """List the keys of the bars and actions from each instrument's first to its last of `days`."""
    spans = days.group_by(ID).agg(first=_DAY.min(), last=_DAY.max())
    sources = [plan.incoming[[ID, "date"]], plan.old_actions[KEY], plan.batch.actions[KEY]]
    rows = pl.concat(sources, how="diagonal").join(spans, ID)
    return rows.filter(_DAY.is_between("first", "last")).select(KEY)


def _changes(snapshot: Snapshot, plan: Plan, batch: Batch) -> pl.DataFrame:
    """List what a plan changes in the stored daily bars and actions, in the columns of `_CHANGES`."""
    found = [_NO_CHANGES, _changed_actions(plan, batch)]
    if batch.timeframe is Timeframe.D1:
        found.append(_changed_bars(plan, batch))
    if all(rows.is_empty() for rows in found):
        return _NO_CHANGES
    changes = pl.concat(found, how="diagonal").select(*_CHANGES)
    return _with_first_sightings(snapshot, _allowing_fills(snapshot, changes), batch, plan.now)


def _allowing_fills(snapshot: Snapshot, changes: pl.DataFrame) -> pl.DataFrame:
    """Do not count a bar that fills a gap as a correction, unless the rest of its history changed too."""
    bars = changes.filter("correction", _IS_BAR).select(ID, "date")
    if bars.is_empty():
        return changes
    gaps = snapshot.read(tables.GAPS, bars[ID].unique()).filter(UNFILLED, timeframe=Timeframe.D1.value)
    in_gaps = bars.join(gaps, ID).filter(_DAY.is_between("first_date", "last_date"))
    fills = _IS_BAR & _is_among(in_gaps)
    otherwise_changed = (pl.col("correction") & ~pl.col("minor") & ~fills).any().over(ID)
    return changes.with_columns(pl.col("correction") & (~fills | otherwise_changed))


def _changed_bars(plan: Plan, batch: Batch) -> pl.DataFrame:
    complete = batch.is_complete
    bars = (
        plan.judged.filter("new", (pl.col("outcome") == "updated") | complete)
        .filter(pl.col("outcome") != "unchanged")
        .join(batch.settled.select(ID, "bars_before").drop_nulls(), ID)
    )
    if bars.is_empty():
        return _NO_CHANGES
    old = plan.stored.filter(pl.col(ID).is_in(bars[ID].unique().implode())).select(ID, "date", *PRICES)
    bars = bars.join(old, [ID, "date"], "left", suffix="_old")
    gaps = [(pl.col(name) / pl.col(f"{name}_old")).log().abs().fill_nan(None) for name in PRICES]
    # However recent a bar is, a split that moves it means that one side has the wrong scale.
    splits = batch.actions.filter(~IS_DIVIDEND, pl.col("value") > 0).select(ID, "value", split="date")
    by_a_split = bars.join(splits, ID).filter(
        pl.col("split") > _DAY, gaps[-1] > pl.col("value").log().abs() / 2
    )
    protected, rescaled = _IS_OLD | _is_among(by_a_split), _is_among(plan.ratios)
    return bars.select(
        ID,
        "date",
        *OHLCV,
        correction=protected | rescaled,
        minor=(pl.max_horizontal(gaps) < SLIGHT).fill_null(False) & ~rescaled,
        overlap=~protected,
    )


def _is_among(days: pl.DataFrame) -> pl.Expr:
    return pl.struct(ID, "date").is_in(days[[ID, "date"]].to_struct().implode())


def _changed_actions(plan: Plan, batch: Batch) -> pl.DataFrame:
    if plan.old_actions.equals(plan.actions):
        return _NO_CHANGES
    old, new = (
        rows.filter(~unadjust.IS_SPLICE) for rows in of_changed_instruments(plan.old_actions, plan.actions)
    )
    added, removed = pl.col("value_old").is_null(), pl.col("value").is_null()
    changes = (
        new.select(*KEY, "value", "step")
        .join(old.select(*KEY, value_old="value", source="source"), KEY, "full", coalesce=True)
        .filter(pl.col("value").ne_missing(pl.col("value_old")))
        .join(batch.frozen, KEY, "anti")
        .join(batch.settled, ID)
        .sort(KEY)
    )
    if changes.is_empty():
        return _NO_CHANGES

    def near(others: pl.DataFrame) -> pl.Expr:
        pairs = changes.select(KEY).join(others.select(ID, other="date"), ID)
        keys = pairs.filter((_DAY - pl.col("other")).abs() <= MOVED_WITHIN)[KEY]
        return pl.struct(KEY).is_in(keys.to_struct().implode())

    recent = (pl.col("overlap_from") <= _DAY).fill_null(True)
    in_window = (pl.col("actions_before") <= _DAY).fill_null(True)
    own = pl.col("source") == batch.source
    # The same event with another date or kind, which is no removal.
    rebooked = near(changes.filter(added)) & (recent | ~own)
    # Bars that were stored after a split, but before it was listed, may have been scaled by it already.
    changes = unadjust.shown_splits(changes, plan.stored)
    harmless = (
        IS_DIVIDEND | (pl.col("fetched") < _DAY).fill_null(True) | (pl.col("shown") & pl.col("measurable"))
    )
    allowed = pl.when(removed).then(rebooked).when(added).then(in_window & harmless).otherwise(recent)
    changes = changes.with_columns(correction=~allowed.fill_null(False))
    replacing = added & near(changes.filter(removed, "correction"))
    return changes.select(
        *KEY, "value", correction=pl.col("correction") | replacing, minor=False, overlap=False
    )


def _with_first_sightings(
    snapshot: Snapshot, changes: pl.DataFrame, batch: Batch, now: datetime
) -> pl.DataFrame:
    """Add when each change was first `seen`, which is `now` unless it is already pending."""
    earlier = snapshot.read(tables.PENDING_CORRECTIONS, changes[ID].unique())
    if batch.market_days is not None:
        earlier = earlier.filter(pl.len().over(ID) <= MOST_BY_DAY)
    both = changes.join(earlier, KEY, "left", suffix="_old", nulls_equal=True)
    # A volume that wavers from night to night must not delay the correction of a price.
    same = same_values([*PRICES, "value"]) & (~pl.col("minor") | same_values(["volume"]))
    return both.with_columns(seen=pl.when(same).then("seen_old").fill_null(now)).select(*_CHANGES)


def _unconfirmed(changes: pl.DataFrame, batch: Batch, now: datetime) -> pl.DataFrame:
    """Pick the corrections that must wait. Prices and actions belong together, so they wait together."""
    if changes.is_empty():
        return changes
    confirmed = (batch.is_complete | (batch.market_days is not None)) & (pl.col("seen") <= now - NIGHT)
    return changes.filter("correction").filter(~confirmed | (~confirmed & ~pl.col("minor")).any().over(ID))


def _without(batch: Batch, keys: pl.DataFrame, demoted: pl.Series) -> tuple[Batch, pl.DataFrame]:
    """Take the bars and actions with these `keys` out of a batch. Return it, and the bars taken out."""
    days = keys.filter(_IS_BAR)
    rest = replace(
        batch,
        bars=batch.bars.join(days, [ID, "date"], "anti", maintain_order="left"),
        frozen=pl.concat([batch.frozen, keys.filter(~_IS_BAR)[KEY]]),
        complete=batch.complete.filter(~batch.complete.is_in(demoted.implode())),
    )
    return rest, batch.bars.join(days, [ID, "date"], "semi").select(ID, *batch.timeframe.time_columns)


def _spare_quarantine(plan: Plan, batch: Batch) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Skip faulty versions of old bars that the lake already has, since the user need not review those."""
    faulty = plan.faulty
    bad = pl.col("fault").is_in(FAULTS.filter(outcome=QUARANTINED)["fault"].implode())
    old = faulty.filter(bad).join(batch.settled, ID).filter(_IS_OLD, batch.timeframe is Timeframe.D1)
    if old.height:
        old = old.join(plan.stored, [ID, "date"], "semi")
        spared = bad & _is_among(old)
        faulty = faulty.with_columns(fault=pl.when(spared).then(Fault.DEGRADED.mark).otherwise("fault"))
    return faulty, old.select(ID, "date", on_scale=pl.Series([False] * old.height, dtype=pl.Boolean))


def _doubts_from_withheld(snapshot: Snapshot, withheld: pl.DataFrame, source: str) -> pl.DataFrame:
    if withheld.is_empty():
        return tables.DOUBTS.empty()
    spans = (
        snapshot.read(tables.SERIES, withheld[ID].unique()).group_by(ID).agg(pl.min("first"), pl.max("last"))
    )
    major = ~pl.col("minor") | pl.col("minor").all().over(ID)
    summary = (
        withheld.filter(major)
        .sort("date")
        .group_by(ID)
        .agg(_DAY.max(), pl.col("minor").all(), pl.col("kind").drop_nulls().last(), bars=_IS_BAR.sum())
        .join(spans, ID)
    )
    what = (
        pl.when(pl.col("bars") == 0)
        .then(pl.format("the {} of {}", "kind", "date"))
        .when(pl.col("bars") == 1, _IS_BAR)
        .then(pl.format("the bar of {}", "date"))
        .otherwise(pl.format("the prices up to {}", "date"))
    )
    return describe(
        summary,
        Cause.CHANGED_HISTORY,
        pl.when("minor").then(pl.lit(WATCHED)).otherwise(serious_if(pl.col("last") - _DAY <= YEAR)),
        pl.format(
            "{} now disagrees about {}; the lake follows once a second night confirms it",
            pl.lit(source),
            what,
        ),
        pl.format("mdlake refresh SYMBOL --start {}", "first"),
    )


def _doubts_from_damage(damaged: pl.DataFrame, source: str) -> pl.DataFrame:
    return describe(
        damaged.group_by(ID).agg(_DAY.max(), pl.col("on_scale").any()),
        Cause.DAMAGED_HISTORY,
        pl.when("on_scale").then(pl.lit(LISTED)).otherwise(pl.lit(WATCHED)),
        pl.format("{}'s bars up to {} now fail the gate, so the lake keeps its own", pl.lit(source), "date"),
        doubts.CONFIRM,
    )


def _doubts_from_new_actions(actions: pl.DataFrame) -> pl.DataFrame:
    return describe(actions.group_by(ID).agg(_DAY.max()), Cause.NEW_ACTION)


def _unexplained(ratios: pl.DataFrame, actions: pl.DataFrame) -> pl.DataFrame:
    """Give each instrument's last rescaled `date` and its `price`, unless a split of that size follows."""
    ends = ratios.group_by(ID).agg(_DAY.last(), pl.col("price").last().round_sig_figs(4))
    splits = actions.join(ends, ID, suffix="_end").filter(
        ~IS_DIVIDEND,
        _DAY.is_between("date_end", pl.col("date_end") + MOVED_WITHIN, closed="right"),
        (pl.col("value").log().abs() - pl.col("price").log().abs()).abs() < SLIGHT,
    )
    return ends.join(splits, ID, "anti")


def _doubts_from_corrections(
    corrections: pl.DataFrame, new_scales: pl.DataFrame, batch: Batch, now: datetime
) -> pl.DataFrame:
    """Raise a doubt on each corrected history, since two nights can both be wrong.

    A new scale that no split explains gets a doubt of its own.
    """
    explained = pl.concat([corrections.filter(~IS_DIVIDEND)[[ID]], batch.new_units[[ID]]])
    rescaled = new_scales.join(corrections, ID, "semi").join(explained, ID, "anti")
    major = corrections.filter(~pl.col("minor")).select(ID).unique()
    return pl.concat(
        [
            describe(major.with_columns(date=now.date()), Cause.CORRECTED),
            describe(
                rescaled,
                Cause.UNEXPLAINED_RESCALE,
                LISTED,
                pl.format(
                    "{} multiplied the prices up to {} by {} and lists no split for that",
                    *(pl.lit(batch.source), "date", "price"),
                ),
                doubts.CONFIRM,
            ),
        ]
    )
