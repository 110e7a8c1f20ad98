"""Merging two instruments that are the same security.

Rows keep the run that wrote them, so reading the lake as of an earlier run also shows one instrument.
"""

import math
from datetime import date, timedelta
from itertools import permutations

import polars as pl

from mdlake.catalog import ciks, instruments, mappings, tickers
from mdlake.catalog.delistings import last_bar
from mdlake.catalog.renames import follow_ticker
from mdlake.catalog.spans import DAY, Span, without
from mdlake.catalog.tickers import Tickers, TickerSpan
from mdlake.catalog.universes import Universe
from mdlake.identity.change import Change, make_change
from mdlake.ingest import quarantine, revisions
from mdlake.ingest.checks import overlap
from mdlake.ingest.edit import Edit
from mdlake.ingest.precedence import same_values
from mdlake.ingest.restate import restated
from mdlake.ingest.write import ABSENT
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import Context, derived_timeframes
from mdlake.pipeline.commit import Commit
from mdlake.prices.factors import IS_DIVIDEND
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.gaps import DERIVED_TIMEFRAMES
from mdlake.store.transaction import Transaction

# Two vendors' closes of one stock are mostly equal, and seldom far apart.
_USUALLY, _SELDOM = math.log(1.001), math.log(1.02)
_MOVED_DAYS = 7


def merge(context: Context, old: int, into: int) -> Change:
    """Merge the instrument `old` into the instrument `into`, as a run of its own."""
    return make_change(context, "merge", into, lambda commit: _merge(commit, old, into))


def _merge(commit: Commit, old: int, into: int) -> list[str]:
    tx, run = commit.tx, commit.run
    edit, shared = _plan(tx, old, into)
    ours, theirs, known = instruments.row_of(tx, into), instruments.row_of(tx, old), Tickers(tx)
    spans, day = _joined_tickers(tx, known, old, into)
    earlier_versions = _earlier_versions(tx, old, into, edit)
    commit.edit(edit, counted=False)
    tx.append(tables.REVISIONS, earlier_versions)
    insertions = pl.DataFrame({"run": run, "reason": ABSENT})
    tx.delete(tables.REVISIONS, insertions)  # they were known before this run, under the other name
    _keep_losers(tx, old, into, edit, run)
    absorb(tx, old, into, day)
    tickers.record(tx, {into: spans})
    # No audit has seen the joined history, which may begin earlier.
    tx.delete(tables.AUDITS, pl.DataFrame({ID: [into]}, {ID: pl.Int32}))
    # Derived timeframes start afresh, so that they cover both instruments' days.
    derived = tx.read(DERIVED_TIMEFRAMES, [into])
    tx.delete(DERIVED_TIMEFRAMES, derived.select(ID))
    derived_timeframes.register(tx, derived)

    last = max(each.span.last for each in spans)
    fetched_like = ours if ours["provider"] or not theirs["provider"] else theirs
    instruments.overwrite(
        tx,
        into,
        name=ours["name"] or theirs["name"],
        provider=fetched_like["provider"],
        pinned=fetched_like["pinned"],
        timeframes=instruments.timeframes_text(
            [*instruments.timeframes_of(ours), *instruments.timeframes_of(theirs)]
        ),
        active=ours["active"] or theirs["active"],
        delisted=last + DAY if last < date.max else None,
    )
    ticker = Tickers(tx).newest(into).ticker
    if ours["symbol"] != known.newest(into).ticker and ticker == theirs["symbol"]:
        instruments.set_symbol(tx, ours, ticker)  # it was only numbered to free the ticker
    notes = follow_ticker(tx, into, known.newest(old).ticker, ticker, day) if day else []
    moved = sum(rows.height for rows in edit.put_bars.values())
    checked = f"The {shared:,} bars that both had match" if shared else "They had no bar in common to compare"
    return [f"{moved:,} bars and {edit.put_actions.height:,} actions were moved. {checked}.", *notes]


def _plan(snapshot: Snapshot, old: int, into: int) -> tuple[Edit, int]:
    """Return what `into` gains and how many bars both have. Refuse two instruments that do not match."""
    ours, theirs = instruments.row_of(snapshot, into), instruments.row_of(snapshot, old)
    if old == into:
        raise UsageError(f"Both symbols mean {ours['symbol']} already.")
    refusal = f"{theirs['symbol']} cannot be merged into {ours['symbol']}"
    for name in ("asset_class", "market", "currency"):
        if ours[name] != theirs[name]:
            raise UsageError(f"{refusal}: one's {name} is {theirs[name]} and the other's {ours[name]}.")
    to_into = pl.lit(into, pl.Int32).alias(ID)
    own, given = (snapshot.read(tables.ACTIONS, [each]).with_columns(to_into) for each in (into, old))
    gained = _unknown_actions(given, own, refusal)
    actions, put, shared = pl.concat([own, gained]).sort("date", "kind"), {}, 0
    for timeframe in Timeframe:
        table, key = tables.bars(timeframe), timeframe.key
        if (incoming := snapshot.read(table, [old]).with_columns(to_into)).is_empty():
            continue
        incoming = restated(incoming, given, actions, key)
        stored = restated(snapshot.read(table, [into]), own, actions, key)
        # Derived bars are not compared, since each instrument has only part of the week of a rename.
        pairs = overlap.pair(
            incoming.filter(~derived_timeframes.BUILT), stored.filter(~derived_timeframes.BUILT), key
        )
        _check_match(pairs, f"{refusal}: their {timeframe} bars")
        put[timeframe], shared = winners(incoming, stored, key), shared + pairs.height
    return Edit(put, put_actions=gained, restoring=True), shared


def _check_match(pairs: pl.DataFrame, whose: str) -> None:
    gap = pl.col("gap").abs()
    if pairs.height and pairs.select((gap.median() > _USUALLY) | ((gap > _SELDOM).mean() > 0.05)).item():
        day, close, other = pairs.sort(gap).select("date", "close", "close_old").row(-1)
        raise UsageError(
            f"{whose} differ on {pairs.filter(gap > _USUALLY).height:,} of the {pairs.height:,} that both "
            f"have; on {day} they close at {close:g} and {other:g}. If one came from an adjusted file, "
            "import its splits and dividends first."
        )


def _unknown_actions(given: pl.DataFrame, own: pl.DataFrame, refusal: str) -> pl.DataFrame:
    """Keep the `given` actions that `own` lacks, allowing for sources that date or classify them apart."""
    apart = (pl.col("date") - pl.col("date_own")).dt.total_days().abs()
    same_kind, size = pl.col("kind") == pl.col("kind_own"), pl.col("step").log()
    alike = (size - pl.col("step_own").log()).abs() < size.abs() / 10
    near = (apart <= _MOVED_DAYS) & (pl.col("source") != pl.col("source_own"))
    duplicates = given.join(own, ID, suffix="_own").filter((apart == 0) | near, same_kind | alike)
    for pair in duplicates.filter(~IS_DIVIDEND, ~alike).iter_rows(named=True):
        raise UsageError(
            f"{refusal}: one has a {pair['kind']} of {pair['value']:g} on {pair['date']} and the other of "
            f"{pair['value_own']:g} on {pair['date_own']}. Correct one with `mdlake fix`."
        )
    return given.join(duplicates, ["date", "kind"], "anti")


def winners(incoming: pl.DataFrame, stored: pl.DataFrame, key: str) -> pl.DataFrame:
    """Keep the incoming bars that are not stored yet, or that come from a preferred source."""
    others = stored.select(ID, key, rival="rank")
    found = incoming.join(others, [ID, key], "left", maintain_order="left")
    return found.filter((pl.col("rank") < pl.col("rival")).fill_null(True)).drop("rival")


def _joined_tickers(
    snapshot: Snapshot, known: Tickers, old: int, into: int
) -> tuple[list[TickerSpan], date | None]:
    """Join both instruments' tickers. Also return the day on which that of `into` took over, if any."""
    ours, theirs = known.of(into), known.of(old)
    ended, end = (min(last_bar(snapshot, each) or date.max, known.life(each).last) for each in (old, into))
    if known.newest(old).ticker == known.newest(into).ticker:
        both = [known.newest(old).span, known.newest(into).span]
        whole = Span(min(span.first for span in both), max(span.last for span in both))
        return [*ours, *theirs, known.newest(into)._replace(span=whole)], None
    if ended >= end:
        return [*ours, *theirs], None
    day = max(ended + DAY, known.newest(into).span.first)
    before = [each._replace(span=span) for each in theirs for span in without([each.span], Span(day))]
    after = [known.newest(into)._replace(span=Span(day, known.life(into).last))]
    return [*before, *(each for each in ours if each != known.newest(into)), *after], day


def _earlier_versions(snapshot: Snapshot, old: int, into: int, edit: Edit) -> pl.DataFrame:
    """Make revisions of the bars and actions that both have, from whichever was stored first."""

    def rows(table: tables.Table, owner: int) -> pl.DataFrame:
        stored = snapshot.read(table, [owner]).with_columns(timeframe=pl.lit(table.timeframe, pl.String))
        return revisions.first_written(snapshot, stored)

    shared = rows(tables.ACTIONS, old).join(edit.put_actions, ["date", "kind"], "anti", maintain_order="left")
    found = [_known_before(shared, rows(tables.ACTIONS, into), "date", timedelta(days=_MOVED_DAYS))]
    for timeframe in edit.put_bars:
        both = [rows(tables.bars(timeframe), owner) for owner in (old, into)]
        found += [
            _known_before(own, others, timeframe.key, timedelta(0)) for own, others in permutations(both)
        ]
    return pl.concat(found).with_columns(pl.lit(into, pl.Int32).alias(ID))


def _known_before(rows: pl.DataFrame, others: pl.DataFrame, key: str, apart: timedelta) -> pl.DataFrame:
    met = rows.drop("run").join_asof(
        others.select(key, run="written_by"),
        on=key,
        strategy="nearest",
        tolerance=apart,
        check_sortedness=False,
    )
    return met.filter(pl.col("written_by") < pl.col("run")).select(rows.columns)


def _keep_losers(tx: Transaction, old: int, into: int, edit: Edit, run: int) -> None:
    """Keep in quarantine the bars of `old` that were dropped in favour of different ones."""
    for timeframe, taken in edit.put_bars.items():
        theirs, ours = (
            tx.read(tables.bars(timeframe), [each]).filter(~derived_timeframes.BUILT) for each in (old, into)
        )
        others = theirs.join(taken, timeframe.key, "anti").join(ours, timeframe.key, suffix="_old")
        losers = others.filter(~same_values()).with_columns(
            pl.lit(into).alias(ID),
            timeframe=pl.lit(timeframe.value),
            check_name=pl.lit("merge"),
            reason=pl.lit("the instrument that it was merged into had this bar too"),
            state=pl.lit(quarantine.DISCARDED),
            run=run,
        )
        tx.append(tables.QUARANTINE, losers)


def absorb(tx: Transaction, old: int, into: int, day: date | None = None) -> None:
    """Move everything but bars, actions and tickers to `into`, and delete the instrument `old`."""
    instruments.pass_on_rows(tx, old, into)
    for universe in set(tx.read(tables.MEMBERS, [old])["universe"]):
        roll = Universe(tx, universe)
        roll.spans[into] += roll.spans[old]
        roll.save(tx)
    mappings.hand_over(tx, old, into, day)
    ciks.follow_mappings(tx, into)
    instruments.follow_benchmark(tx, *(instruments.row_of(tx, each)["symbol"] for each in (old, into)))
    instruments.purge(tx, [old], successor=into)
