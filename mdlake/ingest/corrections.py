"""Which changes a provider may make to the lake's history, and when.

A provider can be wrong for a while, about the past too. So a reply is first planned as if it were right,
and the plan is then examined:

1. A reply that would replace good bars by ones on a wrong scale is not believed about those days.
2. New bars, bars that fill a gap, revisions inside the overlap and recent new actions are taken at once.
3. Any other change is a correction. It needs the provider's whole history, and the same change in a whole
   history of an earlier night. Until then it is pending, and the rest of the reply is planned without it.
"""

from dataclasses import dataclass, replace
from datetime import datetime

import polars as pl

from mdlake.gaps.states import UNFILLED
from mdlake.ingest.actions import KEY, MOVED_WITHIN, of_changed_instruments
from mdlake.ingest.batch import Batch, Occasion
from mdlake.ingest.checks.overlap import SLIGHT
from mdlake.ingest.deciding import Decision, decide
from mdlake.ingest.precedence import same_values
from mdlake.ledger import doubts
from mdlake.ledger.doubts import LISTED, NIGHT, WATCHED, Cause, describe, serious_if
from mdlake.model.faults import FAULTS, QUARANTINED, Fault, Flag
from mdlake.model.schemas import ID, OHLCV, PRICES
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline.evidence import YEAR
from mdlake.prices import unadjust
from mdlake.prices.factors import IS_DIVIDEND
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction

_DAY, _IS_BAR = pl.col("date"), pl.col("kind").is_null()
_IS_OLD = (pl.col("bars_before") > _DAY).fill_null(False)
_CHANGES = {
    **tables.PENDING_CORRECTIONS.columns,
    "correction": pl.Boolean(),  # it needs a second night
    "minor": pl.Boolean(),  # a bar whose prices hardly change, as when only its volume does
    "overlap": pl.Boolean(),  # a bar that is a correction only as part of a whole history on a new scale
}


@dataclass(frozen=True)
class Examined:
    """A plan that holds only what the provider may change tonight. The frames are in `_CHANGES`."""

    decision: Decision
    changes: pl.DataFrame  # all that the reply would change; `seen` is when a whole history first did so
    withheld: pl.DataFrame  # the corrections that must wait
    damaged: pl.DataFrame  # `instrument_id, date, on_scale` of stored history that now fails the gate

    @property
    def taken(self) -> pl.DataFrame:
        """The changes that are made."""
        return self.changes.join(self.withheld, KEY, "anti", nulls_equal=True)


def examine(snapshot: Snapshot, delivery: Batch, occasion: Occasion) -> Examined:
    """Plan a merge, leaving out the corrections that are not confirmed."""
    decision, no_changes = decide(snapshot, delivery, occasion), pl.DataFrame(schema=_CHANGES)
    damaged = _off_scale(decision)
    if delivery.settled.is_empty():
        return Examined(decision, no_changes, no_changes, damaged)

    skipped = []
    if damaged.height:
        spoiled = _all_rows_within(decision, damaged)
        delivery, rows = _without(delivery, spoiled, demoted=damaged[ID].clear())
        decision = decision.updated(decide(snapshot, delivery.only(damaged[ID]), occasion))
        skipped.append(rows.with_columns(fault=Fault.SPOILED.mark))

    changes = _changes(snapshot, decision, delivery, occasion.now)
    waiting, withheld = _unconfirmed(changes, delivery, occasion.now), [no_changes]
    # Leaving one change out can bring another about, as when a dividend follows a split.
    while waiting.height:
        withheld.append(waiting)
        # A rescaled overlap stays in, since it shows the gate that the new bars are on that scale too.
        keys, demoted = waiting.remove("overlap"), waiting.remove("minor")[ID]
        delivery, rows = _without(delivery, keys, demoted)
        skipped.append(rows.with_columns(fault=Fault.UNCONFIRMED.mark))
        again = decide(snapshot, delivery.only(waiting[ID]), occasion)
        decision = decision.updated(again)
        left = _changes(snapshot, again, delivery, occasion.now)
        waiting = _unconfirmed(left, delivery, occasion.now)

    faulty, failing = _spare_quarantine(decision, delivery)
    decision = replace(decision, faulty=pl.concat([faulty, *skipped], how="diagonal"))
    return Examined(decision, changes, pl.concat(withheld), pl.concat([damaged, failing]))


def record(
    tx: Transaction, examined: Examined, withdrawn: pl.DataFrame, delivery: Batch, occasion: Occasion
) -> None:
    """Store the pending corrections, and raise or drop the doubts that follow from them.

    `withdrawn` are the quarantined rows that this reply has closed.
    """
    complete = pl.col(ID).is_in(delivery.complete.implode())
    changes, withheld, taken = examined.changes, examined.withheld, examined.taken
    pending = changes.filter(complete).join(withheld, ID, "semi")
    if (outdated := tx.read(tables.PENDING_CORRECTIONS, delivery.complete)).height or pending.height:
        tx.swap(tables.PENDING_CORRECTIONS, outdated.select(ID).unique(), pending)

    known = tx.read(tables.DOUBTS)
    of_reads = pl.col("cause").is_in([Cause.CHANGED_HISTORY.label, Cause.DAMAGED_HISTORY.label])
    # A whole history has told more than a few days of it can.
    told = known.filter(~complete, cause=Cause.CHANGED_HISTORY.label)
    # A second change of scale mostly takes the first one back.
    rescaled_before = known.filter(doubts.IS_OPEN, cause=Cause.UNEXPLAINED_RESCALE.label)
    ratios = examined.decision.ratios
    new_scales = _unexplained(ratios.join(rescaled_before, ID, "anti"), examined.decision.actions)
    news = pl.concat(
        [
            _of_new_actions(
                taken.filter(~complete, ~_IS_BAR).join(delivery.settled.drop_nulls(), ID, "semi")
            ),
            _of_corrections(taken.filter("correction"), new_scales, delivery, occasion.now),
            # One reply may only have lost a quarantined action, so the history is read again.
            describe(withdrawn.filter(~_IS_BAR).select(ID, date=occasion.now.date()), Cause.CORRECTED),
        ]
    )
    found = [
        _of_withheld(tx, withheld.join(told, ID, "anti"), delivery.source),
        _of_damage(examined.damaged.filter(complete), delivery.source),
        news,
    ]
    superseded = [
        known.filter(complete, of_reads),
        known.join(news, [ID, "cause"], "semi"),
        rescaled_before.join(ratios, ID, "semi"),
    ]
    doubts.replace(tx, pl.concat(superseded), pl.concat(found), occasion.now)


def _off_scale(decision: Decision) -> pl.DataFrame:
    """Find the whole histories whose old bars would go from a sound scale to a wrong or doubtful one."""
    delivery = decision.delivery
    wrong = pl.col("fault").is_in([Fault.UNIT_FLIP.name, Fault.SPLIT_MISMATCH.name])
    rows = decision.judged.filter(
        pl.col("outcome") == "updated", pl.col(ID).is_in(delivery.complete.implode())
    ).filter(wrong | Flag.SCALE_IN_DOUBT.is_set)
    if rows.height:
        rows = (
            rows.join(decision.stored.filter(~Flag.SCALE_IN_DOUBT.is_set), [ID, "date"], "semi")
            .join(delivery.settled, ID)
            .filter(_IS_OLD.any().over(ID))
        )
    return rows.select(ID, "date", on_scale=pl.Series([True] * rows.height, dtype=pl.Boolean))


def _all_rows_within(decision: Decision, days: pl.DataFrame) -> pl.DataFrame:
    """List the keys of the bars and actions from each instrument's first to its last of `days`."""
    spans = days.group_by(ID).agg(first=_DAY.min(), last=_DAY.max())
    sources = [decision.incoming[[ID, "date"]], decision.old_actions[KEY], decision.delivery.actions[KEY]]
    rows = pl.concat(sources, how="diagonal").join(spans, ID)
    return rows.filter(_DAY.is_between("first", "last")).select(KEY)


def _changes(snapshot: Snapshot, decision: Decision, delivery: Batch, now: datetime) -> pl.DataFrame:
    found = [pl.DataFrame(schema=_CHANGES), _changed_actions(decision, delivery)]
    if delivery.timeframe is Timeframe.D1:
        found.append(_changed_bars(decision, delivery))
    changes = pl.concat(found, how="diagonal").select(*_CHANGES)
    return _with_first_sightings(snapshot, _allowing_fills(snapshot, changes), now)


def _allowing_fills(snapshot: Snapshot, changes: pl.DataFrame) -> pl.DataFrame:
    """Take a bar that fills a gap for no correction, unless it is part of a history that has changed."""
    bars = changes.filter("correction", _IS_BAR).select(ID, "date")
    if bars.is_empty():
        return changes
    gaps = snapshot.read(tables.GAPS, bars[ID].unique()).filter(UNFILLED, timeframe=Timeframe.D1.value)
    in_gaps = bars.join(gaps, ID).filter(_DAY.is_between("first_date", "last_date"))
    fills = _IS_BAR & _is_among(in_gaps)
    otherwise_changed = (pl.col("correction") & ~pl.col("minor") & ~fills).any().over(ID)
    return changes.with_columns(pl.col("correction") & (~fills | otherwise_changed))


def _changed_bars(decision: Decision, delivery: Batch) -> pl.DataFrame:
    complete = pl.col(ID).is_in(delivery.complete.implode())
    bars = (
        decision.judged.filter("new", (pl.col("outcome") == "updated") | complete)
        .filter(pl.col("outcome") != "unchanged")
        .join(delivery.settled.select(ID, "bars_before").drop_nulls(), ID)
    )
    if bars.is_empty():
        return pl.DataFrame(schema=_CHANGES)
    old = decision.stored.filter(pl.col(ID).is_in(bars[ID].unique().implode())).select(ID, "date", *PRICES)
    bars = bars.join(old, [ID, "date"], "left", suffix="_old")
    gaps = [(pl.col(name) / pl.col(f"{name}_old")).log().abs().fill_nan(None) for name in PRICES]
    # However recent a bar is, a split that moves it means that one side has the wrong scale.
    splits = delivery.actions.filter(~IS_DIVIDEND, pl.col("value") > 0).select(ID, "value", split="date")
    by_a_split = bars.join(splits, ID).filter(
        pl.col("split") > _DAY, gaps[-1] > pl.col("value").log().abs() / 2
    )
    protected, rescaled = _IS_OLD | _is_among(by_a_split), _is_among(decision.ratios)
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


def _changed_actions(decision: Decision, delivery: Batch) -> pl.DataFrame:
    old, new = (
        rows.filter(~unadjust.IS_SPLICE)
        for rows in of_changed_instruments(decision.old_actions, decision.actions)
    )
    added, removed = pl.col("value_old").is_null(), pl.col("value").is_null()
    changes = (
        new.select(*KEY, "value", "step")
        .join(old.select(*KEY, value_old="value", source="source"), KEY, "full", coalesce=True)
        .filter(pl.col("value").ne_missing(pl.col("value_old")))
        .join(delivery.frozen, KEY, "anti")
        .join(delivery.settled, ID)
        .sort(KEY)
    )
    if changes.is_empty():
        return pl.DataFrame(schema=_CHANGES)

    def near(others: pl.DataFrame) -> pl.Expr:
        pairs = changes.select(KEY).join(others.select(ID, other="date"), ID)
        keys = pairs.filter((_DAY - pl.col("other")).abs() <= MOVED_WITHIN)[KEY]
        return pl.struct(KEY).is_in(keys.to_struct().implode())

    recent = (pl.col("overlap_from") <= _DAY).fill_null(True)
    in_window = (pl.col("actions_before") <= _DAY).fill_null(True)
    own = pl.col("source") == delivery.source
    # The same event with another date or kind, which is no removal.
    rebooked = near(changes.filter(added)) & (recent | ~own)
    # Bars that were stored after a split, but before it was listed, may have been scaled by it already.
    changes = unadjust.shown_splits(changes, decision.stored)
    harmless = (
        IS_DIVIDEND | (pl.col("fetched") < _DAY).fill_null(True) | (pl.col("shown") & pl.col("measurable"))
    )
    allowed = pl.when(removed).then(rebooked).when(added).then(in_window & harmless).otherwise(recent)
    changes = changes.with_columns(correction=~allowed.fill_null(False))
    replacing = added & near(changes.filter(removed, "correction"))
    return changes.select(
        *KEY, "value", correction=pl.col("correction") | replacing, minor=False, overlap=False
    )


def _with_first_sightings(snapshot: Snapshot, changes: pl.DataFrame, now: datetime) -> pl.DataFrame:
    earlier = snapshot.read(tables.PENDING_CORRECTIONS, changes[ID].unique())
    both = changes.join(earlier, KEY, "left", suffix="_old", nulls_equal=True)
    # A volume that wavers from night to night must not hold up the correction of a price.
    same = same_values([*PRICES, "value"]) & (~pl.col("minor") | same_values(["volume"]))
    return both.with_columns(seen=pl.when(same).then("seen_old").fill_null(now)).select(*_CHANGES)


def _unconfirmed(changes: pl.DataFrame, delivery: Batch, now: datetime) -> pl.DataFrame:
    """Pick the corrections that must wait. Prices and actions belong together, so they wait together."""
    confirmed = pl.col(ID).is_in(delivery.complete.implode()) & (pl.col("seen") <= now - NIGHT)
    return changes.filter("correction").filter(~confirmed | (~confirmed & ~pl.col("minor")).any().over(ID))


def _without(delivery: Batch, keys: pl.DataFrame, demoted: pl.Series) -> tuple[Batch, pl.DataFrame]:
    """Take the bars and actions with these `keys` out of a delivery. Returns it, and the bars taken out."""
    days = keys.filter(_IS_BAR)
    rest = replace(
        delivery,
        bars=delivery.bars.join(days, [ID, "date"], "anti", maintain_order="left"),
        frozen=pl.concat([delivery.frozen, keys.filter(~_IS_BAR)[KEY]]),
        complete=delivery.complete.filter(~delivery.complete.is_in(demoted.implode())),
    )
    return rest, delivery.bars.join(days, [ID, "date"], "semi").select(ID, *delivery.timeframe.time_columns)


def _spare_quarantine(decision: Decision, delivery: Batch) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Skip the bad versions of old bars that the lake has, since nobody need decide on those."""
    faulty = decision.faulty
    bad = pl.col("fault").is_in(FAULTS.filter(outcome=QUARANTINED)["fault"].implode())
    old = faulty.filter(bad).join(delivery.settled, ID).filter(_IS_OLD, delivery.timeframe is Timeframe.D1)
    if old.height:
        old = old.join(decision.stored, [ID, "date"], "semi")
        spared = bad & _is_among(old)
        faulty = faulty.with_columns(fault=pl.when(spared).then(Fault.SPOILED.mark).otherwise("fault"))
    return faulty, old.select(ID, "date", on_scale=pl.Series([False] * old.height, dtype=pl.Boolean))


def _of_withheld(snapshot: Snapshot, withheld: pl.DataFrame, source: str) -> pl.DataFrame:
    if withheld.is_empty():
        return tables.DOUBTS.empty()
    lives = (
        snapshot.read(tables.SERIES, withheld[ID].unique()).group_by(ID).agg(pl.min("first"), pl.max("last"))
    )
    weighty = ~pl.col("minor") | pl.col("minor").all().over(ID)
    summary = (
        withheld.filter(weighty)
        .sort("date")
        .group_by(ID)
        .agg(_DAY.max(), pl.col("minor").all(), pl.col("kind").drop_nulls().last(), bars=_IS_BAR.sum())
        .join(lives, ID)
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


def _of_damage(damaged: pl.DataFrame, source: str) -> pl.DataFrame:
    return describe(
        damaged.group_by(ID).agg(_DAY.max(), pl.col("on_scale").any()),
        Cause.DAMAGED_HISTORY,
        pl.when("on_scale").then(pl.lit(LISTED)).otherwise(pl.lit(WATCHED)),
        pl.format("{}'s bars up to {} now fail the gate, so the lake keeps its own", pl.lit(source), "date"),
        doubts.CONFIRM,
    )


def _of_new_actions(actions: pl.DataFrame) -> pl.DataFrame:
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


def _of_corrections(
    corrections: pl.DataFrame, new_scales: pl.DataFrame, delivery: Batch, now: datetime
) -> pl.DataFrame:
    """Watch a corrected history, since two nights can be wrong too, and name a scale that has no reason."""
    explained = pl.concat([corrections.filter(~IS_DIVIDEND)[[ID]], delivery.new_units[[ID]]])
    rescaled = new_scales.join(corrections, ID, "semi").join(explained, ID, "anti")
    weighty = corrections.filter(~pl.col("minor")).select(ID).unique()
    return pl.concat(
        [
            describe(weighty.with_columns(date=now.date()), Cause.CORRECTED),
            describe(
                rescaled,
                Cause.UNEXPLAINED_RESCALE,
                LISTED,
                pl.format(
                    "{} multiplied the prices up to {} by {} and lists no split for that",
                    *(pl.lit(delivery.source), "date", "price"),
                ),
                doubts.CONFIRM,
            ),
        ]
    )
