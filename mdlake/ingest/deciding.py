"""The half of a merge that only reads: what the lake should hold once a delivery is in."""

from dataclasses import dataclass, replace

import polars as pl

from mdlake.ingest import actions, precedence, rescaling, splice, write
from mdlake.ingest.actions import KEY, Proposal
from mdlake.ingest.batch import Batch, Occasion
from mdlake.ingest.checks import overlap
from mdlake.ingest.checks.bars import allow_close_only, allow_partial, incomplete, one_row_a_bar, screen
from mdlake.ingest.weave import Threads, weave
from mdlake.model.enums import AssetClass, Basis, Rank
from mdlake.model.faults import Fault, Flag, set_aside, set_aside_matching
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID
from mdlake.prices.factors import IS_SPLIT
from mdlake.prices.segments import in_order, without
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.window import dividends_due, read_window, spans_of

_DAY = pl.col("date")
_NOBODY = ("CRYPTO", AssetClass.CRYPTO.value)  # whose calendar needs no loading


@dataclass(frozen=True)
class Decision:
    """Every frame is by instrument, in the order of their ids."""

    delivery: Batch
    instruments: pl.DataFrame
    series: pl.DataFrame  # theirs in every timeframe, as they were
    incoming: pl.DataFrame  # the bars that reached the weave, as the source gave them
    faulty: pl.DataFrame  # the rows set aside before it, with their `fault`
    judged: pl.DataFrame  # each incoming bar's `outcome` or `fault`
    spans: pl.DataFrame  # the days that the weave covers
    stored: pl.DataFrame  # the bars of those days as they were
    bars: pl.DataFrame  # and as they are to be
    old_actions: pl.DataFrame
    actions: pl.DataFrame
    rejected: pl.DataFrame  # actions, with their `fault`
    ratios: pl.DataFrame  # the stored days that move to another scale, in `rescaling.RATIOS`
    restated: pl.DataFrame  # instruments whose other timeframes will be restated, and gave the weave no close
    coverage: pl.DataFrame  # their whole action coverage, if it grows

    def updated(self, other: "Decision") -> "Decision":
        """Take the `other` decision for the instruments that it is about."""
        kept = ~pl.col(ID).is_in(other.instruments[ID].implode())
        frames = {
            name: in_order(pl.concat([rows.filter(kept), getattr(other, name)], how="diagonal_relaxed"), [ID])
            for name, rows in vars(self).items()
            if isinstance(rows, pl.DataFrame)
        }
        return Decision(self.delivery, **frames)


def decide(snapshot: Snapshot, delivery: Batch, occasion: Occasion) -> Decision:
    timeframe, key, run = delivery.timeframe, delivery.timeframe.key, occasion.run
    ids = pl.concat([delivery.bars[ID].unique(), delivery.actions[ID], delivery.coverage[ID]]).unique()
    instruments = write.with_limits(snapshot.read(tables.INSTRUMENTS, ids), occasion.rules)
    every_series = snapshot.read(tables.SERIES, ids).filter(pl.col("bars") > 0)
    series = every_series.filter(timeframe=timeframe.value).join(instruments.select(ID, "asset_class"), ID)

    old_actions, covered = snapshot.read(tables.ACTIONS, ids), snapshot.read(tables.ACTION_COVERAGE, ids)
    removed = snapshot.read(tables.REMOVALS, ids).filter(pl.col("lifted_by").is_null())
    if delivery.fetched:
        delivery = rescaling.follow_known_splits(
            snapshot, rescaling.follow_new_unit(delivery), old_actions, removed
        )
    incoming, faulty = _admit(snapshot, delivery, instruments, series, occasion)
    incoming, unwanted = set_aside_matching(
        incoming, removed.filter(timeframe=timeframe.value), [ID, key], Fault.REMOVED
    )
    proposal = actions.propose(old_actions, covered, removed, delivery, run)
    spans = spans_of(incoming, proposal.changed, proposal.doubted)
    spans = _whole_where_adjusted(spans, series, proposal.changed)
    if complete := delivery.complete.to_list():
        spans = _widened(spans, series.filter(pl.col(ID).is_in(complete)))
    stored = read_window(snapshot, timeframe, spans)
    incoming, straddling = overlap.on_one_grid(incoming, stored, timeframe)
    threads = Threads(delivery, occasion.rules, run, instruments, old_actions, incoming, stored)

    coverage, faulty = delivery.coverage, pl.concat([faulty, unwanted, straddling], how="diagonal")
    ratios = pl.DataFrame(schema=rescaling.RATIOS)
    if not stored.is_empty():
        sides = threads.on_one_basis(proposal.actions)
        pairs = overlap.differing(overlap.pair(*sides, key))
        refused = overlap.mismatches(incoming, pairs, series, delivery)
        if not refused.is_empty():
            sound, held = _hold(incoming, refused)
            threads, faulty = replace(threads, incoming=sound), pl.concat([faulty, held], how="diagonal")
            strangers = refused.filter(pl.col("until").is_null())
            proposal = _distrusting(proposal, strangers, old_actions, every_series)
            coverage = coverage.join(strangers, ID, "anti")
        if threads.has_adjusted and (moving := splice.differences(*sides, key, delivery.fetched)).height:
            spans = _whole_where_adjusted(spans, series, moving.filter(~pl.col("yields")))
            stored = read_window(snapshot, timeframe, spans)
        pairs = without(pairs.filter(pl.col(ID).is_in(complete)), refused, [ID])
        spoiled = _spoiled(threads.incoming, stored, pairs[ID], delivery)
        ratios = rescaling.changes_of_scale(without(pairs, spoiled, [ID, "date"]), stored, delivery.source)
        carried, listed = rescaling.rescale_unserved(
            stored, proposal.actions, threads.incoming, spoiled, ratios
        )
        threads, proposal = replace(threads, stored=carried), replace(proposal, actions=listed)

    due = dividends_due(proposal.actions, spans, threads.stored)
    others = every_series.filter(pl.col("timeframe") != timeframe.value)
    restated = write.adjusted_for(others, pl.concat([proposal.changed, proposal.doubted[KEY]]))
    closes = write.closes_before(snapshot, due, without(others, restated, [ID, "timeframe"]))
    if due.height and threads.stored.select(Flag.EXTENDED_HOURS.is_set.any()).item():
        # The window may begin with an after-hours bar, which is no close.
        own = write.closes_before(snapshot, due, series).join(spans, ID, maintain_order="left")
        closes = pl.concat([own.filter(pl.col("first") > _DAY).select(closes.columns), closes])
    woven = weave(threads, proposal, due, closes)

    extended = actions.extend_coverage(covered, coverage, delivery)
    return Decision(
        delivery=delivery,
        instruments=instruments,
        series=every_series,
        incoming=threads.incoming,
        faulty=faulty,
        judged=woven.judged,
        spans=spans,
        stored=stored,
        bars=woven.bars,
        old_actions=old_actions,
        actions=woven.actions,
        rejected=woven.rejected,
        ratios=ratios,
        restated=restated.select(ID),
        coverage=extended.clear() if extended.equals(covered) else extended,
    )


def _admit(
    snapshot: Snapshot,
    delivery: Batch,
    instruments: pl.DataFrame,
    series: pl.DataFrame,
    occasion: Occasion,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """One sound row for each bar, sorted and in the stored columns; and the other rows with their `fault`."""
    bars, timeframe = delivery.bars, delivery.timeframe
    if delivery.rank is Rank.BUILT:
        bars = allow_partial(bars)
    elif (lacking := incomplete(bars)).height:
        bars = allow_close_only(bars, read_window(snapshot, timeframe, spans_of(lacking)), timeframe.key)
    traded = bars.select(pl.col(ID).filter(pl.col("volume") > 0).unique()).to_series()
    with_volume = pl.concat([traded, series.filter("has_volume")[ID]])
    # Even a delivery of nothing passes the gate, to come out in the right columns.
    groups = instruments.partition_by("market", "asset_class", as_dict=True) or {_NOBODY: instruments}
    screened = [
        screen(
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
    sound, repeats = one_row_a_bar(sound, timeframe.key, occasion.rules.strict)
    origin = {
        "source": pl.lit(delivery.source),
        "basis": pl.lit(delivery.basis.value),
        "adjusted_to": pl.lit(None, pl.Date) if delivery.basis is Basis.TRADED else pl.col("adjusted_to"),
        "rank": pl.lit(delivery.rank.value, pl.Int8),
        "run": pl.lit(occasion.run, pl.Int32),
    }
    faulty = pl.concat([*(faulty for _, faulty in screened), repeats])
    sound = sound.with_columns(**origin)
    if delivery.last_may_be_partial:
        last = (pl.col(ID) == pl.col(ID).shift()) & pl.col(ID).ne_missing(pl.col(ID).shift(-1))
        sound = sound.with_columns(
            rank=pl.when(last).then(pl.lit(Rank.OTHER_IMPORT.value, pl.Int8)).otherwise("rank")
        )
    return sound, faulty.with_columns(**origin)


def _spoiled(incoming: pl.DataFrame, stored: pl.DataFrame, ids: pl.Series, delivery: Batch) -> pl.DataFrame:
    """List the days on which these instruments keep their stored bar, since the new one is worse."""
    if ids.is_empty():
        return incoming.select(ID, "date").clear()
    chosen, no_slack = (
        pl.col(ID).is_in(ids.unique().implode()),
        actions.rounding_slack(tables.ACTIONS.empty()),
    )
    judged = precedence.judge(incoming.filter(chosen), stored.filter(chosen), delivery, no_slack)
    return judged.filter(fault=Fault.SPOILED.name).select(ID, "date")


def _hold(incoming: pl.DataFrame, refused: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    verdicts = incoming.join(refused, ID, "left", maintain_order="left")
    fault = pl.when(pl.col("until").is_null() | (pl.col("until") > _DAY)).then("fault")
    return set_aside(incoming, pl.lit(verdicts.select(fault).to_series()))


def _whole_where_adjusted(spans: pl.DataFrame, series: pl.DataFrame, causes: pl.DataFrame) -> pl.DataFrame:
    """Widen to all history where a dated cause lies inside bars that came in adjusted."""
    inside = causes.select(ID, "date").join(series, ID).filter(pl.col("adjusted_to") >= _DAY)
    return _widened(spans, inside)


def _widened(spans: pl.DataFrame, series: pl.DataFrame) -> pl.DataFrame:
    whole = pl.concat([spans, series.select(ID, "first", "last")])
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
    return replace(
        proposal, actions=pl.concat(kept).sort(KEY), doubted=proposal.doubted.join(strangers, ID, "anti")
    )
