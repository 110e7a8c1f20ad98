"""The series that stored bars, incoming bars and a list of actions make together. Nothing is written here."""

from dataclasses import dataclass

import polars as pl

from mdlake.config import GateSettings
from mdlake.ingest import basis, contest, continuity, factors, overlap
from mdlake.ingest.actions import KEY, Proposal, differences
from mdlake.ingest.delivery import Delivery
from mdlake.ingest.factors import IS_DIVIDEND, IS_SPLIT
from mdlake.ingest.faults import DOUBTS, Fault, Flag, first_fault
from mdlake.model.frames import in_order
from mdlake.model.schemas import ID
from mdlake.model.terms import AssetClass, Basis
from mdlake.store import tables

_PRICED_IN_UNITS = [AssetClass.EQUITY.value, AssetClass.CRYPTO.value, AssetClass.FX.value]


@dataclass(frozen=True)
class Threads:
    """What is known before a merge."""

    delivery: Delivery
    rules: GateSettings
    run: int
    instruments: pl.DataFrame  # with each one's `large_move` limit
    old_actions: pl.DataFrame
    incoming: pl.DataFrame  # past the gate, still on the source's basis
    stored: pl.DataFrame

    def on_one_basis(self, actions: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Incoming and stored bars as traded, as far as `actions` tell."""
        incoming = basis.as_traded(self.incoming, actions, measure=self.delivery.basis is Basis.UNKNOWN)
        return incoming, restated(self.stored, self.old_actions, actions, self.delivery.timeframe.key)


@dataclass(frozen=True)
class Weave:
    bars: pl.DataFrame  # the whole window, with factors and flags
    judged: pl.DataFrame  # each incoming bar's `outcome` or `fault`
    actions: pl.DataFrame
    rejected: pl.DataFrame  # actions, with their `fault`


def weave(threads: Threads, proposal: Proposal, due: pl.DataFrame, other_closes: pl.DataFrame) -> Weave:
    """Merge, and derive the steps of the dividends `due`, from `other_closes` where those are nearer."""
    actions, rejected = proposal.actions, [proposal.rejected]
    # Dropping an action changes what adjusted bars were as traded, so each drop starts another pass.
    while True:
        judged, bars, bridges = _contested(threads, actions)
        listed = pl.concat([actions, bridges.join(actions, KEY, "anti")]).sort(KEY)
        doubted = proposal.doubted.join(actions, KEY, "semi", maintain_order="left")
        if (
            doubted.height
            and (withdrawn := basis.shown_splits(doubted, bars).filter(~pl.col("shown"))).height
        ):
            actions = actions.join(withdrawn, KEY, "anti")
            continue

        held, contradicted = _off_scale(threads, bars, listed)
        if not held.is_empty():
            doubt = Flag.UNIT_IN_DOUBT.where(pl.col(ID).is_in(continuity.in_doubt(bars, held).implode()))
            judged, bars = _holding(threads, judged.with_columns(pl.col("flags") + doubt), held, actions)
        closes = bars.select(ID, "date", "close")
        if not other_closes.is_empty():
            # On one day, the daily close is the official one.
            sources = [closes, other_closes] if threads.delivery.timeframe != "1d" else [other_closes, closes]
            closes = in_order(pl.concat(sources), [ID, "date"])
        listed = factors.with_dividend_steps(listed, _dividends(listed, due), closes)
        refused = pl.concat(
            [
                contradicted.with_columns(fault=Fault.SPLIT_MISMATCH.mark),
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
        actions = pl.concat([actions.join(refused, KEY, "anti"), earlier]).sort(KEY)

    bars = settled(bars, listed, threads.instruments)
    if threads.rules.strict:
        key = threads.delivery.timeframe.key
        held = (
            bars.filter("new")
            .select(ID, key, first_fault(*((fault, flag.is_set) for flag, fault in DOUBTS.items())))
            .drop_nulls()
        )
        judged, bars = _holding(threads, judged, held, actions)
        bars = settled(bars, listed, threads.instruments)
    return Weave(bars, judged, listed, pl.concat(rejected))


def settled(bars: pl.DataFrame, actions: pl.DataFrame, instruments: pl.DataFrame) -> pl.DataFrame:
    """`bars` with all that follows from the actions: forward factors, and the flag on large moves."""
    return continuity.flag_large_moves(
        factors.forward(bars, actions, "forward", "forward_split"), instruments
    )


def restated(stored: pl.DataFrame, old: pl.DataFrame, new: pl.DataFrame, key: str) -> pl.DataFrame:
    """Stored bars, with those that came in adjusted restated for the actions that changed."""
    if not stored["adjusted_to"].is_not_null().any():
        return stored
    reach = stored.group_by(ID).agg(pl.col("adjusted_to").max())
    changed = differences(old, new, "value").join(reach, ID).filter(pl.col("date") <= pl.col("adjusted_to"))
    affected = pl.col(ID).is_in(changed[ID].implode())
    return in_order(
        pl.concat([stored.filter(~affected), basis.restate(stored.filter(affected), old, new)]), [ID, key]
    )


def _dividends(actions: pl.DataFrame, due: pl.DataFrame) -> pl.DataFrame:
    return actions.filter(IS_DIVIDEND).join(due, KEY, "semi", maintain_order="left")


def _aligned(threads: Threads, actions: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    delivery, key = threads.delivery, threads.delivery.timeframe.key
    incoming, stored = threads.on_one_basis(actions)
    if stored.is_empty() or (
        delivery.basis is Basis.TRADED and not stored["adjusted_to"].is_not_null().any()
    ):
        return incoming, stored, actions.clear()
    apart = overlap.scale_differences(overlap.pair(incoming, stored, key), delivery.fetched)
    if apart.is_empty():
        return incoming, stored, actions.clear()
    incoming, stored, bridges = overlap.join_scales(incoming, stored, apart, key)
    bridges = bridges.with_columns(
        source=pl.lit("overlap"), rank=delivery.rank.OTHER_IMPORT.value, run=threads.run
    )
    return incoming, stored, factors.with_known_steps(tables.ACTIONS.conform(bridges))


def _contested(threads: Threads, actions: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    delivery, key = threads.delivery, threads.delivery.timeframe.key
    incoming, stored, bridges = _aligned(threads, actions)
    # After a reverse split, a source that scales its past has rounded the old volumes.
    slack = (
        delivery.actions.filter(IS_SPLIT, pl.col("value").is_between(0, 1, closed="none"))
        .group_by(ID)
        .agg(volume_slack=1 / pl.col("value").product())
    )
    judged = contest.judge(incoming, stored, key, delivery.fetched, slack)
    return judged, contest.combine(judged, stored, key), bridges


def _off_scale(
    threads: Threads, bars: pl.DataFrame, actions: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    in_units = threads.instruments.filter(pl.col("asset_class").is_in(_PRICED_IN_UNITS))[ID]
    key, tolerance = threads.delivery.timeframe.key, threads.rules.split_tolerance
    held, contradicted = continuity.off_scale(bars, actions, key, tolerance, in_units)
    # A split that was accepted earlier is not tried again.
    return held, contradicted.join(threads.old_actions, [*KEY, "value"], "anti")


def _holding(
    threads: Threads, judged: pl.DataFrame, held: pl.DataFrame, actions: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    key = threads.delivery.timeframe.key
    judged = judged.update(held.with_columns(wins=False, new=False), on=[ID, key])
    return judged, contest.combine(judged, _aligned(threads, actions)[1], key)
