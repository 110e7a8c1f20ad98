"""The series that stored bars, incoming bars and a list of actions make together. Nothing is written here."""

from dataclasses import dataclass

import polars as pl

from mdlake.config import GateSettings
from mdlake.ingest import precedence, splice
from mdlake.ingest.actions import KEY, Proposal, differences, rounding_slack
from mdlake.ingest.batch import Batch
from mdlake.ingest.checks import continuity
from mdlake.ingest.checks.duplicate_actions import duplicate_actions
from mdlake.model.enums import Basis, Rank
from mdlake.model.faults import DOUBTS, Fault, Flag, first_fault
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.prices import factors, unadjust
from mdlake.prices.factors import IS_DIVIDEND
from mdlake.prices.segments import in_order, without
from mdlake.store import tables


@dataclass(frozen=True)
class Threads:
    """What is known before a merge."""

    delivery: Batch
    rules: GateSettings
    run: int
    instruments: pl.DataFrame  # with each one's `large_move` limit
    old_actions: pl.DataFrame
    incoming: pl.DataFrame  # past the gate, still on the source's basis
    stored: pl.DataFrame

    @property
    def has_adjusted(self) -> bool:
        return self.delivery.basis is not Basis.TRADED or bool(self.stored["adjusted_to"].count())

    def on_one_basis(self, actions: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Incoming and stored bars as traded, as far as `actions` tell."""
        incoming = unadjust.as_traded(self.incoming, actions, measure=self.delivery.basis is Basis.UNKNOWN)
        return incoming, restated(self.stored, self.old_actions, actions, self.delivery.timeframe.key)


@dataclass(frozen=True)
class Weave:
    bars: pl.DataFrame  # the whole window, with factors and flags
    judged: pl.DataFrame  # each incoming bar's `outcome` or `fault`
    actions: pl.DataFrame
    rejected: pl.DataFrame  # actions, with their `fault`


def weave(threads: Threads, proposal: Proposal, due: pl.DataFrame, other_closes: pl.DataFrame) -> Weave:
    """Merge, and derive the steps of the dividends `due`, from `other_closes` where those are nearer."""
    actions, rejected, key = proposal.actions, [proposal.rejected], threads.delivery.timeframe.key
    # Dropping an action changes what adjusted bars were as traded, so each drop starts another pass.
    while True:
        judged, stored, bridges = _contested(threads, actions)
        bars = precedence.combine(judged, stored, key)
        listed = in_order(pl.concat([actions, without(bridges, actions, KEY)]), KEY)
        withdrawn, usurpers = _settle_doubts(proposal.doubted, actions, bars, threads.delivery)
        if withdrawn.height or usurpers.height:
            rejected.append(usurpers.with_columns(fault=Fault.SPLIT_MISMATCH.mark))
            actions = actions.join(pl.concat([withdrawn, usurpers]), KEY, "anti")
            continue

        daily = bars if threads.delivery.timeframe is Timeframe.D1 else bars.clear()
        if (repeats := duplicate_actions(actions, threads.old_actions, daily)).height:
            rejected.append(repeats.with_columns(fault=Fault.DUPLICATE_ACTION.mark))
            actions = actions.join(repeats, KEY, "anti", maintain_order="left")
            continue

        scale = _off_scale(threads, bars, listed)
        if scale.held.height or scale.doubtful.height or scale.judged_afresh.len():
            judged, stored = _losing(scale.flag(judged), scale.held, key), scale.flag(stored)
            bars = precedence.combine(judged, stored, key)
        closes = bars.select(ID, "date", "close")
        if due.height and threads.delivery.timeframe.intraday:
            closes = closes.filter(~bars.select(Flag.EXTENDED_HOURS.is_set).to_series())
        if not other_closes.is_empty():
            # On one day, the daily close is the official one.
            sources = [closes, other_closes] if threads.delivery.timeframe != "1d" else [other_closes, closes]
            closes = in_order(pl.concat(sources), [ID, "date"])
        listed = factors.with_dividend_steps(listed, _dividends(listed, due), closes)
        refused = pl.concat(
            [
                # A split that was accepted earlier is not tried again.
                without(scale.contradicted, threads.old_actions, [*KEY, "value"]).with_columns(
                    fault=Fault.SPLIT_UNSHOWN.mark
                ),
                listed.filter(step=0).with_columns(fault=Fault.HUGE_DIVIDEND.mark),
                continuity.unpaid_dividends(_dividends(listed, due), listed, bars).with_columns(
                    fault=Fault.UNPAID_DIVIDEND.mark
                ),
            ]
        )
        if refused.is_empty():
            break
        rejected.append(refused)
        # A bad action never replaces a good one.
        earlier = threads.old_actions.join(refused, KEY, "semi").join(
            pl.concat(rejected), [*KEY, "value"], "anti"
        )
        accepted = pl.concat([actions.join(refused, KEY, "anti"), earlier]).sort(KEY)
        actions = unadjust.dividends_as_traded(accepted, actions, accepted)

    bars = settled(bars, listed, threads.instruments)
    if threads.rules.strict:
        held = (
            bars.filter("new")
            .select(ID, key, first_fault(*((fault, flag.is_set) for flag, fault in DOUBTS.items())))
            .drop_nulls()
        )
        judged = _losing(judged, held, key)
        bars = settled(precedence.combine(judged, stored, key), listed, threads.instruments)
    return Weave(bars, judged, listed, pl.concat(rejected))


def settled(bars: pl.DataFrame, actions: pl.DataFrame, instruments: pl.DataFrame) -> pl.DataFrame:
    """`bars` with all that follows from the actions: forward factors, and the flags on steps."""
    return continuity.flag_steps(factors.forward(bars, actions, "forward", "forward_split"), instruments)


def restated(stored: pl.DataFrame, old: pl.DataFrame, new: pl.DataFrame, key: str) -> pl.DataFrame:
    """Stored bars, with those that came in adjusted restated for the actions that changed."""
    if not stored["adjusted_to"].is_not_null().any():
        return stored
    reach = stored.group_by(ID).agg(pl.col("adjusted_to").max())
    changed = differences(old, new, "value").join(reach, ID).filter(pl.col("date") <= pl.col("adjusted_to"))
    affected = pl.col(ID).is_in(changed[ID].implode())
    return in_order(
        pl.concat([stored.filter(~affected), unadjust.restate(stored.filter(affected), old, new)]), [ID, key]
    )


def _dividends(actions: pl.DataFrame, due: pl.DataFrame) -> pl.DataFrame:
    return actions.filter(pl.col("date") >= pl.lit(due["date"].min(), pl.Date), IS_DIVIDEND).join(
        due, KEY, "semi", maintain_order="left"
    )


def _contested(threads: Threads, actions: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The incoming bars as judged, the stored ones on their scale, and any new bridges."""
    delivery, key = threads.delivery, threads.delivery.timeframe.key
    incoming, stored = threads.on_one_basis(actions)
    beaten, bridges = incoming.select(ID, key).clear(), actions.clear()
    if threads.has_adjusted and stored.height:
        incoming, stored, beaten, steps = splice.align(incoming, stored, key, delivery.fetched)
        # An action applies to every timeframe, so only the daily bars may call for one.
        if delivery.timeframe is Timeframe.D1:
            steps = steps.with_columns(rank=Rank.OTHER_IMPORT.value, run=threads.run)
            bridges = factors.with_known_steps(tables.ACTIONS.conform(steps))
    slack = rounding_slack(actions if delivery.fetched else actions.filter(source=delivery.source))
    judged = precedence.judge(incoming, stored, delivery, slack)
    return _losing(judged, beaten.with_columns(fault=Fault.OUTRANKED.mark), key), stored, bridges


def _settle_doubts(
    doubted: pl.DataFrame, actions: pl.DataFrame, bars: pl.DataFrame, delivery: Batch
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Of the splits that a source no longer lists, those to drop; and their wrongly dated successors."""
    if (
        doubted.is_empty()
        or (doubted := doubted.join(actions, KEY, "semi", maintain_order="left")).is_empty()
    ):
        return actions.clear(), actions.clear()
    # A provider's whole history takes back its own split, unless the prices leave no doubt about it.
    final = pl.col(ID).is_in(delivery.complete.implode()) & (pl.col("source") == delivery.source)
    tried = unadjust.shown_splits(doubted, bars).with_columns(
        shown=pl.when(final)
        .then((pl.col("shown") & pl.col("measurable")).fill_null(False))
        .otherwise(pl.col("shown").fill_null(pl.col("moved_to").is_null()))
    )
    wrong_dates = tried.filter("shown").select(ID, date="moved_to")
    return actions.join(tried.filter(~pl.col("shown")), KEY, "semi"), actions.filter(~IS_DIVIDEND).join(
        wrong_dates, [ID, "date"], "semi"
    )


def _off_scale(threads: Threads, bars: pl.DataFrame, actions: pl.DataFrame) -> continuity.Verdict:
    key, in_full = threads.delivery.timeframe.key, continuity.read_in_full(threads.incoming, threads.stored)
    return continuity.off_scale(
        bars, actions, key, threads.rules.split_tolerance, threads.instruments, in_full
    )


def _losing(judged: pl.DataFrame, losers: pl.DataFrame, key: str) -> pl.DataFrame:
    """`judged` once `losers`, each with its `fault`, are out of the running."""
    return (
        judged.update(losers.with_columns(wins=False, new=False), on=[ID, key]) if losers.height else judged
    )
