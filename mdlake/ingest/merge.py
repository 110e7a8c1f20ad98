"""Merge a batch of bars and actions into the lake. Every bar takes this path, whatever its source.

1. Validate: set aside the bars that are wrong in themselves (`checks/bars.py`).
2. Reconcile the source's actions with the stored ones (`actions.py`).
3. Read the window of stored bars that the batch can change (`store/window.py`).
4. Check that the bars which both sides have are of one security, on one scale (`checks/overlap.py`).
5. Resolve conflicts: bring both sides to one scale (`splice.py`), and pick each bar (`precedence.py`).
6. Check that the result is continuous (`checks/continuity.py`) and fits the actions (`checks/actions.py`).
7. Write what differs (`write.py`), and carry changed actions to the other bars (`restate.py`).

Steps 1 to 6 only read, and give a `Plan`. If the plan changes a provider's earlier history, it is made again
without the changes that a second night has yet to confirm (`corrections.py`).
"""

from dataclasses import dataclass
from datetime import datetime

import polars as pl

from mdlake.config import GateSettings
from mdlake.ingest import corrections, edit, precedence, quarantine, rescaling, restate, splice, write
from mdlake.ingest.actions import KEY, extend_coverage, of_changed_instruments, reconcile, rounding_slack
from mdlake.ingest.batch import Batch
from mdlake.ingest.checks import continuity, overlap
from mdlake.ingest.checks.actions import duplicate_actions, judge_unlisted_splits, unpaid_dividends
from mdlake.ingest.checks.bars import validate
from mdlake.ingest.parts import in_parts
from mdlake.ingest.plan import Plan
from mdlake.ledger.counts import CORRECTED, REMOVED, by_kind, count
from mdlake.model.enums import Basis, Rank
from mdlake.model.faults import Fault, Flag, set_aside
from mdlake.model.parallel import ahead
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.prices import factors, unadjust
from mdlake.prices.ordering import in_order, without
from mdlake.store import tables
from mdlake.store.series import series_with_bars, write_scales
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction
from mdlake.store.window import dividends_due, read_window, spans_of

_DAY = pl.col("date")
_SAME_MOVE = 0.02  # two sources' closes may differ by this much, and still show the same move


@dataclass(frozen=True)
class MergeResult:
    """What the ledger and the next fetch need to know about a merge."""

    counts: pl.DataFrame  # in the columns of `ledger.counts.COUNTS`
    blocked: pl.DataFrame  # `instrument_id, fault` where a continuity check keeps the newest bar out
    reached: pl.DataFrame  # `instrument_id` and the time of the newest valid bar
    disputed: pl.Series  # the instruments whose stored history the source contradicts
    unconfirmed: pl.DataFrame  # `instrument_id, date` of stored moves and joins that the source does not show


def merge(tx: Transaction, batch: Batch, rules: GateSettings, run: int, now: datetime) -> MergeResult:
    """Plan the merge of a batch, and write it. A large one goes a few instruments at a time."""
    if len(parts := in_parts(tx, batch)) == 1:
        return _write(tx, plan_merge(tx, batch, rules, run, now))
    # The parts share no instrument, so each can be planned while the one before it is written.
    before = tx.so_far()
    plans = ahead(plan_merge(before, part, rules, run, now) for part in parts)
    results = [vars(_write(tx, plan)) for plan in plans]
    return MergeResult(**{name: pl.concat(each[name] for each in results) for name in results[0]})


def plan_merge(snapshot: Snapshot, batch: Batch, rules: GateSettings, run: int, now: datetime) -> Plan:
    """Work out what the lake is to hold after a batch, without writing."""

    def plan_for(part: Batch) -> Plan:
        plan = _start(snapshot, part, rules, run, now)
        validate(snapshot, plan)
        reconcile(plan)
        _read_window(snapshot, plan)
        _check_overlap(snapshot, plan)
        _resolve_and_check(snapshot, plan)
        return plan

    return corrections.plan_confirmed(snapshot, batch, plan_for)


def _start(snapshot: Snapshot, batch: Batch, rules: GateSettings, run: int, now: datetime) -> Plan:
    """Read what the lake knows of the batch's instruments, and move a fetched batch to the lake's scale."""
    ids = pl.concat([batch.bars[ID].unique(), batch.actions[ID], batch.coverage[ID]]).unique()
    actions = snapshot.read(tables.ACTIONS, ids)
    removals = snapshot.read(tables.REMOVALS, ids).filter(pl.col("lifted_by").is_null())
    if batch.fetched:
        batch = rescaling.follow_known_splits(snapshot, rescaling.follow_new_unit(batch), actions, removals)
    return Plan(
        batch,
        rules,
        run,
        now,
        instruments=continuity.with_limits(snapshot.read(tables.INSTRUMENTS, ids), rules),
        series=series_with_bars(snapshot, ids),
        old_actions=actions,
        old_coverage=snapshot.read(tables.ACTION_COVERAGE, ids),
        removals=removals,
    )


def _read_window(snapshot: Snapshot, plan: Plan) -> None:
    """Read the stored bars around the incoming bars and the changed actions."""
    plan.spans = spans_of(plan.incoming, plan.changed_actions, plan.unlisted_splits)
    _widen_where_adjusted(plan, plan.changed_actions)
    if plan.batch.complete.len():
        _widen(plan, plan.own_series.filter(plan.batch.is_complete))
    plan.stored = plan.rescaled = read_window(snapshot, plan.batch.timeframe, plan.spans)


def _widen_where_adjusted(plan: Plan, changes: pl.DataFrame) -> None:
    """Widen the window to a whole series where one of the `changes` affects bars that came in adjusted."""
    _widen(plan, changes.select(ID, "date").join(plan.own_series, ID).filter(pl.col("adjusted_to") >= _DAY))


def _widen(plan: Plan, series: pl.DataFrame) -> None:
    if series.height:
        spans = pl.concat([plan.spans, series.select(ID, "first", "last")])
        plan.spans = spans.group_by(ID).agg(pl.min("first"), pl.max("last"))


def _check_overlap(snapshot: Snapshot, plan: Plan) -> None:
    """Set aside the bars that do not fit the stored ones, and follow a whole history to its new scale."""
    batch, key, coverage = plan.batch, plan.batch.timeframe.key, plan.batch.coverage
    plan.ratios = pl.DataFrame(schema=rescaling.RATIOS)
    if not plan.stored.is_empty():
        overlap.set_aside_off_grid(plan)
        sides = _as_traded(plan)
        pairs = overlap.differing(overlap.pair(*sides, key))
        if (mismatches := overlap.mismatches(plan, pairs)).height:
            coverage = without(coverage, overlap.set_aside_mismatches(plan, mismatches), [ID])
        if plan.has_adjusted and (moving := splice.scale_differences(*sides, key, batch.fetched)).height:
            _widen_where_adjusted(plan, moving.filter(~pl.col("yields")))
            plan.stored = plan.rescaled = read_window(snapshot, batch.timeframe, plan.spans)
        if (pairs := without(pairs.filter(batch.is_complete), mismatches, [ID])).height:
            rescaling.follow_new_scale(plan, pairs)
    extended = extend_coverage(plan.old_coverage, coverage, batch)
    plan.coverage = extended.clear() if extended.equals(plan.old_coverage) else extended


def _as_traded(plan: Plan) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the incoming and the stored bars in traded prices, as far as the plan's actions tell."""
    incoming = unadjust.as_traded(plan.incoming, plan.actions, measure=plan.batch.basis is Basis.UNKNOWN)
    return incoming, restate.restated(plan.rescaled, plan.old_actions, plan.actions, plan.batch.timeframe.key)


def _resolve_and_check(snapshot: Snapshot, plan: Plan) -> None:
    """Repeat steps 5 and 6 until no action is dropped, since dropping one changes the traded prices."""
    key = plan.batch.timeframe.key
    dividends = dividends_due(plan.actions, plan.spans, plan.rescaled)
    other_closes = _closes_outside_window(snapshot, plan, dividends)
    while True:
        stored, actions = _resolve_conflicts(plan)
        if _drop_misdated_actions(plan):
            continue
        stored, unshown_splits = _check_scale(plan, stored, actions)
        actions, due = _with_dividend_steps(plan, actions, dividends, other_closes)
        refused = pl.concat([unshown_splits, unpaid_dividends(due, actions, plan.bars)])
        if refused.is_empty():
            break
        _refuse_actions(plan, refused)

    plan.actions, plan.bars = actions, restate.with_factors(plan.bars, actions, plan.instruments)
    if plan.rules.strict:
        plan.judged = precedence.disqualify(plan.judged, continuity.strict_faults(plan.bars, key), key)
        bars = precedence.combine(plan.judged, stored, key)
        plan.bars = restate.with_factors(bars, actions, plan.instruments)


def _resolve_conflicts(plan: Plan) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Pick the winner of each bar.

    Return the stored bars on the winners' scale, and the actions with any splices that this calls for.
    """
    batch, key, actions = plan.batch, plan.batch.timeframe.key, plan.actions
    incoming, stored = _as_traded(plan)
    outranked, splices = incoming.select(ID, key).clear(), actions.clear()
    if plan.has_adjusted and stored.height:
        incoming, stored, outranked, steps = splice.align(incoming, stored, key, batch.fetched)
        # An action applies to every timeframe, so only daily bars may add one.
        if batch.timeframe is Timeframe.D1:
            steps = steps.with_columns(rank=Rank.OTHER_IMPORT.value, run=plan.run)
            splices = factors.with_known_steps(tables.ACTIONS.conform(steps))
    slack = rounding_slack(actions if batch.fetched else actions.filter(source=batch.source))
    judged = precedence.judge(incoming, stored, batch, slack)
    plan.judged = precedence.disqualify(judged, outranked.with_columns(fault=Fault.OUTRANKED.mark), key)
    plan.bars = precedence.combine(plan.judged, stored, key)
    return stored, in_order(pl.concat([actions, without(splices, actions, KEY)]), KEY)


def _drop_misdated_actions(plan: Plan) -> bool:
    """Drop the actions that are withdrawn, misdated or repeated. Return whether there were any."""
    withdrawn, rejected = judge_unlisted_splits(plan)
    if withdrawn.is_empty() and rejected.is_empty():
        daily = plan.bars if plan.batch.timeframe is Timeframe.D1 else plan.bars.clear()
        if (rejected := duplicate_actions(plan.actions, plan.old_actions, daily)).is_empty():
            return False
    plan.rejected_actions = pl.concat([plan.rejected_actions, rejected])
    plan.actions = without(plan.actions, pl.concat([withdrawn[KEY], rejected[KEY]]), KEY)
    return True


def _check_scale(
    plan: Plan, stored: pl.DataFrame, actions: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Take out the bars on a wrong scale, and flag those in doubt.

    Return `stored` with those flags, and the new splits that the stored prices do not show.
    """
    key, verdict = plan.batch.timeframe.key, continuity.check_scale(plan, actions)
    if verdict.quarantined.height or verdict.doubtful.height or verdict.judged_afresh.len():
        plan.judged = precedence.disqualify(verdict.flag(plan.judged), verdict.quarantined, key)
        stored = verdict.flag(stored)
        plan.bars = precedence.combine(plan.judged, stored, key)
    return stored, verdict.unshown_splits


def _closes_outside_window(snapshot: Snapshot, plan: Plan, dividends: pl.DataFrame) -> pl.DataFrame:
    """Read the closes before `dividends` that the window lacks, such as those of other timeframes."""
    others = plan.series.filter(pl.col("timeframe") != plan.batch.timeframe.value)
    restated = restate.adjusted_for(others, pl.concat([plan.changed_actions, plan.unlisted_splits[KEY]]))
    plan.restated = restated.select(ID)
    closes = restate.closes_before(snapshot, dividends, without(others, restated, [ID, "timeframe"]))
    if dividends.height and plan.rescaled.select(Flag.EXTENDED_HOURS.is_set.any()).item():
        # The window may begin with an after-hours bar, which is not a close.
        own = restate.closes_before(snapshot, dividends, plan.own_series)
        own = own.join(plan.spans, ID, maintain_order="left").filter(pl.col("first") > _DAY)
        closes = pl.concat([own.select(closes.columns), closes])
    return closes


def _with_dividend_steps(
    plan: Plan, actions: pl.DataFrame, dividends: pl.DataFrame, other_closes: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Derive the steps of `dividends` from the closes before them. Return all `actions`, and those."""
    if dividends.is_empty():
        return actions, actions.clear()
    timeframe, closes = plan.batch.timeframe, plan.bars.select(ID, "date", "close")
    if timeframe.intraday:
        closes = closes.filter(~plan.bars.select(Flag.EXTENDED_HOURS.is_set).to_series())
    if not other_closes.is_empty():
        # Of several closes on one day the last counts, and the daily one is official.
        sources = [other_closes, closes] if timeframe is Timeframe.D1 else [closes, other_closes]
        closes = in_order(pl.concat(sources), [ID, "date"])

    def due(rows: pl.DataFrame) -> pl.DataFrame:
        recent = rows.filter(pl.lit(dividends["date"].min(), pl.Date) <= _DAY, factors.IS_DIVIDEND)
        return recent.join(dividends, KEY, "semi", maintain_order="left")

    actions = factors.with_dividend_steps(actions, due(actions), closes)
    return actions, due(actions)


def _refuse_actions(plan: Plan, refused: pl.DataFrame) -> None:
    """Reject these actions, and put back the stored ones that they would have replaced."""
    plan.rejected_actions = pl.concat([plan.rejected_actions, refused])
    earlier = plan.old_actions.join(refused, KEY, "semi").join(plan.rejected_actions, [*KEY, "value"], "anti")
    accepted = pl.concat([plan.actions.join(refused, KEY, "anti"), earlier]).sort(KEY)
    plan.actions = unadjust.dividends_as_traded(accepted, plan.actions, accepted)


def _write(tx: Transaction, plan: Plan) -> MergeResult:
    """Write a plan's bars and actions, quarantine its faulty rows, and count what became of every row."""
    timeframe, key, run = plan.batch.timeframe, plan.batch.timeframe.key, plan.run
    old_actions, actions = of_changed_instruments(plan.old_actions, plan.actions)
    new_actions = actions.join(old_actions, [*KEY, "value"], "anti")
    _write_prices(tx, plan, old_actions, actions)

    label = pl.lit(timeframe.value).alias("timeframe")
    valid, lost = set_aside(plan.judged.drop("fault").with_columns(label), pl.lit(plan.judged["fault"]))
    # Quarantine keeps rows as the source gave them.
    lost = plan.incoming.join(lost.select(ID, key, "fault"), [ID, key])
    faulty = pl.concat([plan.faulty, lost], how="diagonal").with_columns(label)
    quarantine.supersede(tx, valid.filter("new"), run)
    quarantine.supersede(tx, new_actions, run)
    if plan.batch.fetched:
        still_faulty = pl.concat([faulty, plan.rejected_actions], how="diagonal")
        withdrawn = quarantine.close_withdrawn(tx, plan.batch, valid, still_faulty, run)
        quarantine.close_overruled(tx, plan.batch, valid, run)
        corrections.record(tx, plan, withdrawn)
    faulty_bars = quarantine.add(tx, faulty, run)
    faulty_actions = quarantine.add(tx, plan.rejected_actions, run)

    counts = [
        count(valid, plan.bars, faulty_bars, new_actions, faulty_actions),
        by_kind(corrections.accepted(plan).filter("correction"), CORRECTED),
        by_kind(old_actions.join(actions, KEY, "anti").filter(~unadjust.IS_SPLICE), REMOVED),
    ]
    blocked, reached = _progress(valid, faulty, key)
    disputed = [
        plan.withheld.filter(~pl.col("minor")),
        blocked.filter(timeframe is Timeframe.D1),
        faulty_actions.filter(fault=Fault.SPLIT_UNSHOWN.name),
    ]
    ids = pl.concat(rows[ID] for rows in disputed).unique()
    return MergeResult(pl.concat(counts), blocked, reached, ids, _unconfirmed_moves(plan))


def _write_prices(tx: Transaction, plan: Plan, old_actions: pl.DataFrame, actions: pl.DataFrame) -> None:
    """Write the window and the changed instruments' actions, and bring their other bars into line."""
    timeframe, instruments, run, before = plan.batch.timeframe, plan.instruments, plan.run, tx.so_far()
    write.write_bars(tx, timeframe, plan.stored, plan.bars, run)
    write.write_actions(tx, old_actions, actions, run)
    if plan.coverage.height:
        tx.swap(tables.ACTION_COVERAGE, plan.coverage.select(ID).unique(), plan.coverage)
    done = plan.spans.select(ID, timeframe=pl.lit(timeframe.value), done_to="last")
    restate.restate_series(tx, plan.series, old_actions, actions, instruments, run, done)
    final = restate.rederive_dividends(tx, plan.actions, plan.restated[ID], instruments, run)
    write_scales(tx, instruments[ID], splice.update_splices(tx, before, final, instruments, run))
    if plan.batch.complete.len() and (bars := rescaling.intraday_to_follow(tx, plan, old_actions, actions)):
        edit.apply(tx, edit.Edit(bars), plan.rules, run)


def _progress(valid: pl.DataFrame, faulty: pl.DataFrame, key: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the series whose newest bars are kept out by a continuity check, and how far each has come."""
    newest = pl.col(key).max()
    if faulty.is_empty():
        return faulty[[ID, "fault"]], valid.group_by(ID).agg(newest)
    superseded = [Fault.OUTRANKED, Fault.DEGRADED, Fault.REMOVED, Fault.COVERED]
    passed = faulty.filter(pl.col("fault").is_in([fault.name for fault in superseded]))
    reached = pl.concat([valid.group_by(ID).agg(newest), passed.select(ID, key)]).group_by(ID).agg(newest)
    blocked = (
        faulty.filter(pl.col("fault").is_in([fault.name for fault in Fault if fault.blocks_series]))
        .join(reached, ID, "left", suffix="_reached")
        .filter((pl.col(key) > pl.col(f"{key}_reached")).fill_null(True))
    )
    return blocked.select(ID, "fault").unique(ID), reached


def _unconfirmed_moves(plan: Plan) -> pl.DataFrame:
    """List the stored large moves and unchecked joins whose bar the source has dropped or changed."""
    place = [ID, plan.batch.timeframe.key]
    moves = plan.stored.filter(
        (Flag.LARGE_MOVE | Flag.UNCHECKED_JOIN).is_set, pl.col("rank") != Rank.FIX.value
    )
    if moves.height:
        moves = moves.join(plan.incoming.select(*place, given="close"), place, "left").remove(
            (pl.col("given") - pl.col("close")).abs() <= _SAME_MOVE * pl.col("close").abs()
        )
    return moves.select(ID, "date")
