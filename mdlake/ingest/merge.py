"""Merging a delivery into the lake.

1. The gate sets aside rows that are bad in themselves (`gate`).
2. The source's actions are weighed against the known ones (`actions`).
3. The stored bars around the delivery are read (`window`), and must agree with it (`overlap`).
4. Both are brought to one basis and scale, and each bar is given to its winner (`weave`).
5. A provider's changes to settled history are left out until a second night confirms them (`corrections`).
6. What differs is written (`changes`), and changed actions reach the instrument's other bars (`restating`).

`deciding` takes the first four steps, and this module the last.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from mdlake.ingest import bridges, corrections, edit, quarantine, rescaling, write
from mdlake.ingest.actions import KEY, of_changed_instruments
from mdlake.ingest.batch import Batch, Occasion
from mdlake.ingest.corrections import Examined, examine
from mdlake.ingest.deciding import Decision
from mdlake.ledger.counts import CORRECTED, REMOVED, by_kind, count
from mdlake.model.enums import Rank
from mdlake.model.faults import Fault, Flag, set_aside
from mdlake.model.parallel import ahead
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.prices.unadjust import IS_SPLICE
from mdlake.store import tables
from mdlake.store.series import write_scales
from mdlake.store.transaction import Transaction

_SAME_MOVE = 0.02  # two sources' closes may differ by this much, and still show the same move


@dataclass(frozen=True)
class Merged:
    counts: pl.DataFrame  # in `tally.COUNTS`
    blocked: pl.DataFrame  # `instrument_id, fault` where continuity holds back the newest bar
    reached: pl.DataFrame  # `instrument_id` and the time columns of the newest sound bar
    disputed: pl.Series  # the instruments whose stored history the source contradicts
    unconfirmed: pl.DataFrame  # `instrument_id, date` of stored moves and joins that the source does not show


def merge(tx: Transaction, delivery: Batch, occasion: Occasion) -> Merged:
    return _carry_out(tx, examine(tx, delivery, occasion), occasion)


def merge_each(tx: Transaction, deliveries: Iterable[Batch], occasion: Occasion) -> list[Merged]:
    """Merge deliveries that share no instrument, deciding on one while the one before is written."""
    before = tx.so_far()
    plans = ahead(examine(before, each, occasion) for each in deliveries)
    return [_carry_out(tx, each, occasion) for each in plans]


def _carry_out(tx: Transaction, examined: Examined, occasion: Occasion) -> Merged:
    decision, run = examined.decision, occasion.run
    delivery, instruments = decision.delivery, decision.instruments
    timeframe, key, before = delivery.timeframe, delivery.timeframe.key, tx.so_far()
    old_actions, listed = of_changed_instruments(decision.old_actions, decision.actions)
    new_actions = listed.join(old_actions, [*KEY, "value"], "anti")

    write.write_bars(tx, timeframe, decision.stored, decision.bars, run)
    write.write_actions(tx, old_actions, listed, run)
    if decision.coverage.height:
        tx.swap(tables.ACTION_COVERAGE, decision.coverage.select(ID).unique(), decision.coverage)
    done = decision.spans.select(ID, timeframe=pl.lit(timeframe.value), done_to="last")
    write.spread(tx, decision.series, old_actions, listed, instruments, run, done)
    actions = write.follow_restated(tx, decision.actions, decision.restated[ID], instruments, run)
    write_scales(tx, instruments[ID], bridges.keep_true(tx, before, actions, instruments, run))
    if delivery.complete.len():
        _rescale_intraday(tx, decision, old_actions, listed, occasion)

    sound, lost = set_aside(decision.judged.drop("fault"), pl.lit(decision.judged["fault"]))
    # Quarantine keeps rows as the source gave them.
    lost = decision.incoming.join(lost.select(ID, key, "fault"), [ID, key])
    label = pl.lit(timeframe.value)
    faulty = pl.concat([decision.faulty, lost], how="diagonal").with_columns(timeframe=label)
    quarantine.supersede(tx, sound.filter("new").with_columns(timeframe=label), run)
    quarantine.supersede(tx, new_actions, run)
    if delivery.fetched:
        still_bad = pl.concat([faulty, decision.rejected], how="diagonal")
        withdrawn = quarantine.close_withdrawn(
            tx, delivery, sound.with_columns(timeframe=label), still_bad, run
        )
        quarantine.close_overruled(tx, delivery, sound, run)
        corrections.record(tx, examined, withdrawn, delivery, occasion)
    held_bars, held_actions = quarantine.hold(tx, faulty, run), quarantine.hold(tx, decision.rejected, run)
    counts = [
        count(sound, decision.bars, held_bars, new_actions, held_actions),
        by_kind(examined.taken.filter("correction"), CORRECTED),
        by_kind(old_actions.join(listed, KEY, "anti").filter(~IS_SPLICE), REMOVED),
    ]
    blocked, reached = _progress(sound, faulty, key)
    disputed = [
        examined.withheld.filter(~pl.col("minor")),
        blocked.filter(timeframe is Timeframe.D1),
        held_actions.filter(fault=Fault.SPLIT_UNSHOWN.name),
    ]
    ids = pl.concat(rows[ID] for rows in disputed).unique()
    return Merged(pl.concat(counts), blocked, reached, ids, _unconfirmed_steps(decision))


def _unconfirmed_steps(decision: Decision) -> pl.DataFrame:
    """A source that has dropped a suspect bar, or now gives another price, does not agree with the lake."""
    place = [ID, decision.delivery.timeframe.key]
    steps = decision.stored.filter(
        (Flag.LARGE_MOVE | Flag.UNCHECKED_JOIN).is_set, pl.col("rank") != Rank.FIX.value
    )
    if steps.height:
        steps = steps.join(decision.incoming.select(*place, given="close"), place, "left").remove(
            (pl.col("given") - pl.col("close")).abs() <= _SAME_MOVE * pl.col("close").abs()
        )
    return steps.select(ID, "date")


def _rescale_intraday(
    tx: Transaction, decision: Decision, old: pl.DataFrame, new: pl.DataFrame, occasion: Occasion
) -> None:
    """Carry a whole history's change of scale to intraday bars, which the provider may no longer have."""
    intraday = decision.series.filter(
        pl.col("timeframe").is_in([each.value for each in Timeframe if each.intraday])
    )
    if intraday.is_empty():
        return
    # A day whose daily bar has no ratio may still have been scaled by a split that has now changed.
    days = decision.bars.join(pl.concat([old, new]).join(intraday, ID, "semi"), ID, "semi")
    by_splits = rescaling.changes_of_splits(days, old, new)
    ratios = pl.concat([decision.ratios, by_splits]).unique([ID, "date"], keep="first")
    if bars := rescaling.rescale_intraday(tx, decision.bars, ratios):
        edit.apply(tx, edit.Edit(bars), occasion.rules, occasion.run)


def _progress(sound: pl.DataFrame, faulty: pl.DataFrame, key: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The series that continuity has brought to a stop, and how far each has come."""
    beaten = faulty.filter(
        pl.col("fault").is_in(
            [Fault.OUTRANKED.name, Fault.SPOILED.name, Fault.REMOVED.name, Fault.COVERED.name]
        )
    )
    newest = pl.col(key).max()
    reached = pl.concat([sound.group_by(ID).agg(newest), beaten.select(ID, key)]).group_by(ID).agg(newest)
    stopping = [
        fault.name for fault in (Fault.UNIT_FLIP, Fault.SPLIT_MISMATCH, Fault.RESCALED, Fault.UNRELATED)
    ]
    blocked = (
        faulty.filter(pl.col("fault").is_in(stopping))
        .join(reached, ID, "left", suffix="_reached")
        .filter((pl.col(key) > pl.col(f"{key}_reached")).fill_null(True))
    )
    return blocked.select(ID, "fault").unique(ID), reached
