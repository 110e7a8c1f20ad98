"""Merging a delivery into the lake.

1. The gate sets aside rows that are bad in themselves (`gate`).
2. The source's actions are weighed against the known ones (`actions`).
3. The stored bars around the delivery are read (`window`), and must agree with it (`overlap`).
4. Both are brought to one basis and scale, and each bar is given to its winner (`weave`).
5. What differs is written (`changes`), and changed actions reach the instrument's other bars (`restating`).
"""

from dataclasses import dataclass, replace

import polars as pl

from mdlake.ingest import actions, changes, gate, overlap, quarantine, restating, tally, unreported
from mdlake.ingest.actions import KEY, Proposal
from mdlake.ingest.delivery import Delivery, Occasion
from mdlake.ingest.factors import IS_SPLIT
from mdlake.ingest.faults import Fault, set_aside, set_aside_matching
from mdlake.ingest.weave import Threads, weave
from mdlake.ingest.window import dividends_due, read_window, spans_of
from mdlake.model.frames import in_order
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID
from mdlake.model.terms import AssetClass, Basis
from mdlake.store import tables
from mdlake.store.transaction import Transaction

_DAY = pl.col("date")


@dataclass(frozen=True)
class Merged:
    counts: pl.DataFrame  # in `tally.COUNTS`
    blocked: pl.DataFrame  # `instrument_id, fault` where continuity holds back the newest bar
    reached: pl.DataFrame  # `instrument_id` and the time columns of the newest sound bar


def merge(tx: Transaction, delivery: Delivery, occasion: Occasion) -> Merged:
    timeframe, key, run = delivery.timeframe, delivery.timeframe.key, occasion.run
    ids = pl.concat([delivery.bars[ID].unique(), delivery.actions[ID], delivery.coverage[ID]]).unique()
    instruments = restating.with_limits(tx.read(tables.INSTRUMENTS, ids), occasion.rules)
    every_series = tx.read(tables.SERIES, ids).filter(pl.col("bars") > 0)
    series = every_series.filter(timeframe=timeframe.value).join(instruments.select(ID, "asset_class"), ID)

    incoming, faulty = _admit(delivery, instruments, series, occasion)
    old_actions, covered = tx.read(tables.ACTIONS, ids), tx.read(tables.ACTION_COVERAGE, ids)
    removed = tx.read(tables.REMOVALS, ids)
    incoming, unwanted = set_aside_matching(
        incoming, removed.filter(timeframe=timeframe.value), [ID, key], Fault.REMOVED
    )
    proposal = actions.propose(old_actions, covered, removed, delivery, run)
    changed = actions.differences(old_actions, proposal.actions, "value")
    spans = _whole_where_adjusted(spans_of(incoming, changed, proposal.doubted), series, changed)
    stored = read_window(tx, timeframe, spans)
    incoming, straddling = overlap.on_one_grid(incoming, stored, timeframe)
    if delivery.fetched:
        incoming = unreported.restore_bars(incoming, stored, old_actions, delivery)
    threads = Threads(delivery, occasion.rules, run, instruments, old_actions, incoming, stored)

    coverage, faulty = delivery.coverage, pl.concat([faulty, unwanted, straddling], how="diagonal")
    if not stored.is_empty():
        pairs = overlap.pair(*threads.on_one_basis(proposal.actions), key)
        refused = overlap.mismatches(incoming, pairs, series, delivery)
        if not refused.is_empty():
            fault = pl.when(pl.col("until").is_null() | (pl.col("until") > _DAY)).then("verdict")
            verdicts = incoming.join(refused.rename({"fault": "verdict"}), ID, "left", maintain_order="left")
            sound, held = (rows.drop("verdict", "until") for rows in set_aside(verdicts, fault))
            threads, faulty = replace(threads, incoming=sound), pl.concat([faulty, held], how="diagonal")
            strangers = refused.filter(pl.col("until").is_null())
            proposal = _distrusting(proposal, strangers, old_actions, every_series)
            coverage = coverage.join(strangers, ID, "anti")
        if not (moving := overlap.scale_differences(pairs, delivery.fetched)).is_empty():
            spans = _whole_where_adjusted(spans, series, moving.filter(~pl.col("yields")))
            threads = replace(threads, stored=read_window(tx, timeframe, spans))

    due = dividends_due(proposal.actions, spans, threads.stored)
    woven = weave(threads, proposal, due, restating.closes_before(tx, due, every_series, timeframe))

    changes.write_bars(tx, timeframe, threads.stored, woven.bars, run)
    changes.write_actions(tx, old_actions, woven.actions, run)
    if not (extended := actions.extend_coverage(covered, coverage, delivery)).equals(covered):
        tx.swap(tables.ACTION_COVERAGE, ids.to_frame(), extended)
    done = spans.select(ID, timeframe=pl.lit(timeframe.value), done_to="last")
    restating.spread(tx, every_series, old_actions, woven.actions, done, instruments, run)
    changes.write_scales(tx, ids, woven.actions)

    sound, lost = set_aside(woven.judged.drop("fault"), pl.lit(woven.judged["fault"]))
    # Quarantine keeps rows as the source gave them.
    lost = threads.incoming.join(lost.select(ID, key, "fault"), [ID, key])
    faulty = pl.concat([faulty, lost], how="diagonal").with_columns(timeframe=pl.lit(timeframe.value))
    new_actions = woven.actions.join(old_actions, [*KEY, "value"], "anti")
    quarantine.supersede(tx, sound.filter("new").with_columns(timeframe=pl.lit(timeframe.value)), run)
    quarantine.supersede(tx, new_actions, run)
    counts = tally.count(
        sound,
        woven.bars,
        quarantine.hold(tx, faulty, run),
        new_actions,
        quarantine.hold(tx, woven.rejected, run),
    )
    return Merged(counts, *_progress(sound, faulty, key))


def _admit(
    delivery: Delivery, instruments: pl.DataFrame, series: pl.DataFrame, occasion: Occasion
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """One sound row for each bar, sorted and in the stored columns; and the other rows with their `fault`."""
    bars, timeframe = delivery.bars, delivery.timeframe
    traded = bars.select(pl.col(ID).filter(pl.col("volume") > 0).unique()).to_series()
    with_volume = pl.concat([traded, series.filter("has_volume")[ID]])
    groups = instruments.partition_by("market", "asset_class", as_dict=True)
    screened = [
        gate.screen(
            bars if len(groups) == 1 else bars.filter(pl.col(ID).is_in(members[ID].implode())),
            timeframe,
            MARKETS[market],
            AssetClass(asset_class),
            occasion.rules,
            occasion.now,
            with_volume,
            provisional=delivery.fetched,
        )
        for (market, asset_class), members in groups.items()
    ]
    sound = in_order(pl.concat(sound for sound, _ in screened), [ID, timeframe.key])
    sound, repeats = gate.one_row_a_bar(sound, timeframe.key, occasion.rules.strict)
    origin = {
        "source": pl.lit(delivery.source),
        "basis": pl.lit(delivery.basis.value),
        "adjusted_to": pl.lit(None, pl.Date) if delivery.basis is Basis.TRADED else pl.col("adjusted_to"),
        "rank": pl.lit(delivery.rank.value, pl.Int8),
        "run": pl.lit(occasion.run, pl.Int32),
    }
    faulty = pl.concat([*(faulty for _, faulty in screened), repeats])
    return sound.with_columns(**origin), faulty.with_columns(**origin)


def _whole_where_adjusted(spans: pl.DataFrame, series: pl.DataFrame, causes: pl.DataFrame) -> pl.DataFrame:
    """Widen to all history where a dated cause lies inside bars that came in adjusted."""
    inside = causes.select(ID, "date").join(series, ID).filter(pl.col("adjusted_to") >= _DAY)
    whole = pl.concat([spans, inside.select(ID, "first", "last")])
    return whole.group_by(ID).agg(pl.col("first").min(), pl.col("last").max())


def _distrusting(
    proposal: Proposal, strangers: pl.DataFrame, old_actions: pl.DataFrame, series: pl.DataFrame
) -> Proposal:
    """Ignore a source's actions where its bars do not fit, but note a split that applies to no bar yet."""
    newest = (
        series.join(strangers.filter(fault=Fault.RESCALED.name), ID, "semi")
        .group_by(ID)
        .agg(pl.col("last").max())
    )
    coming = proposal.actions.join(newest, ID).filter(IS_SPLIT, pl.col("last") < _DAY).drop("last")
    kept = [
        proposal.actions.join(strangers, ID, "anti"),
        old_actions.join(strangers, ID, "semi").join(coming, KEY, "anti"),
        coming,
    ]
    return Proposal(
        pl.concat(kept).sort(KEY), proposal.doubted.join(strangers, ID, "anti"), proposal.rejected
    )


def _progress(sound: pl.DataFrame, faulty: pl.DataFrame, key: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The series that continuity has brought to a stop, and how far each has come."""
    beaten = faulty.filter(
        pl.col("fault").is_in(
            [Fault.OUTRANKED.name, Fault.SPOILED.name, Fault.REMOVED.name, Fault.COVERED.name]
        )
    )
    reached = pl.concat([sound.select(ID, key), beaten.select(ID, key)]).group_by(ID).agg(pl.col(key).max())
    stopping = [
        fault.name for fault in Fault if fault.check == "continuity" and fault is not Fault.LARGE_MOVE
    ]
    blocked = (
        faulty.filter(pl.col("fault").is_in(stopping))
        .join(reached, ID, "left", suffix="_reached")
        .filter((pl.col(key) > pl.col(f"{key}_reached")).fill_null(True))
    )
    return blocked.select(ID, "fault").unique(ID), reached
