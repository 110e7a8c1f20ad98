"""Making one instrument of two that are the same security.

Rows keep the run that wrote them, so the lake's past is that of the one instrument too.
"""

import math
from datetime import date, timedelta
from itertools import permutations

import polars as pl

from mdlake.catalog import instruments, mappings, tickers
from mdlake.catalog.spans import DAY, Span, without
from mdlake.catalog.tickers import Tickers, TickerSpan
from mdlake.catalog.universes import Universe
from mdlake.identity.change import Change, report_change
from mdlake.identity.delist import last_bar
from mdlake.identity.rename import follow_ticker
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
from mdlake.pipeline.run import Kind, start_run
from mdlake.prices.factors import IS_DIVIDEND
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.gaps import DERIVED_TIMEFRAMES
from mdlake.store.transaction import Transaction

# Two vendors' closes of one stock are mostly equal, and seldom far apart.
_USUALLY, _SELDOM = math.log(1.001), math.log(1.02)
_MOVED_DAYS = 7


def plan(snapshot: Snapshot, old: int, into: int) -> tuple[Edit, int]:
    """What `into` gains, and how many bars both have. Refuses two that do not match."""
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
        # Built bars follow the finer ones. In the week of a rename, each instrument has only a part.
        pairs = overlap.pair(
            incoming.filter(~derived_timeframes.BUILT), stored.filter(~derived_timeframes.BUILT), key
        )
        _check_match(pairs, f"{refusal}: their {timeframe} bars")
        put[timeframe], shared = winners(incoming, stored, key), shared + pairs.height
    return Edit(put, put_actions=gained, restoring=True), shared


def winners(incoming: pl.DataFrame, stored: pl.DataFrame, key: str) -> pl.DataFrame:
    """The incoming bars that have no stored rival, or are from a better source."""
    rivals = stored.select(ID, key, rival="rank")
    found = incoming.join(rivals, [ID, key], "left", maintain_order="left")
    return found.filter((pl.col("rank") < pl.col("rival")).fill_null(True)).drop("rival")


def merge(context: Context, old: int, into: int) -> Change:
    """Merge the instrument `old` into the instrument `into`, as a run of its own."""
    with start_run(context, "merge", Kind.EDIT) as run, run.last_commit() as commit:
        return report_change(commit.tx, into, _merge(commit, old, into), run.number)


def _merge(commit: Commit, old: int, into: int) -> list[str]:
    tx, run = commit.tx, commit.run
    edit, shared = plan(tx, old, into)
    ours, theirs, known = instruments.row_of(tx, into), instruments.row_of(tx, old), Tickers(tx)
    tenures, day = _tenures(tx, known, old, into)
    forerunners = _forerunners(tx, old, into, edit)
    commit.edit(edit, counted=False)
    tx.append(tables.REVISIONS, forerunners)
    arrivals = pl.DataFrame({"run": run, "reason": ABSENT})
    tx.delete(tables.REVISIONS, arrivals)  # they were known before this run, under the other name
    _keep_losers(tx, old, into, edit, run)
    absorb(tx, old, into, day)
    tickers.record(tx, {into: tenures})
    # No audit has seen the joined history, which may begin earlier.
    tx.delete(tables.AUDITS, pl.DataFrame({ID: [into]}, {ID: pl.Int32}))
    # Built timeframes start afresh, so that they cover both instruments' days.
    recipes = tx.read(DERIVED_TIMEFRAMES, [into])
    tx.delete(DERIVED_TIMEFRAMES, recipes.select(ID))
    derived_timeframes.register(tx, recipes)

    last = max(tenure.span.last for tenure in tenures)
    fetcher = ours if ours["provider"] or not theirs["provider"] else theirs
    instruments.overwrite(
        tx,
        into,
        name=ours["name"] or theirs["name"],
        provider=fetcher["provider"],
        pinned=fetcher["pinned"],
        timeframes=instruments.timeframes_text(
            [*instruments.timeframes_of(ours), *instruments.timeframes_of(theirs)]
        ),
        active=ours["active"] or theirs["active"],
        delisted=last + DAY if last < date.max else None,
    )
    ticker = Tickers(tx).newest(into).ticker
    if ours["symbol"] != known.newest(into).ticker and ticker == theirs["symbol"]:
        instruments.set_symbol(tx, ours, ticker)  # it had only stepped aside for the other
    notes = follow_ticker(tx, into, known.newest(old).ticker, ticker, day) if day else []
    moved = sum(rows.height for rows in edit.put_bars.values())
    checked = f"The {shared:,} bars that both had match" if shared else "They had no bar in common to compare"
    return [f"{moved:,} bars and {edit.put_actions.height:,} actions came over. {checked}.", *notes]


def absorb(tx: Transaction, old: int, into: int, day: date | None = None) -> None:
    """Hand over all but bars, actions and tickers, and delete the instrument `old`."""
    instruments.pass_on_rows(tx, old, into)
    for universe in set(tx.read(tables.MEMBERS, [old])["universe"]):
        roll = Universe(tx, universe)
        roll.spans[into] += roll.spans[old]
        roll.save(tx)
    mappings.hand_over(tx, old, into, day)
    instruments.follow_benchmark(tx, *(instruments.row_of(tx, each)["symbol"] for each in (old, into)))
    instruments.purge(tx, [old], successor=into)


def _forerunners(snapshot: Snapshot, old: int, into: int, edit: Edit) -> pl.DataFrame:
    """Of each bar or action that both have, the one known first, as a revision by the other's run."""

    def rows(table: tables.Table, owner: int) -> pl.DataFrame:
        stored = snapshot.read(table, [owner]).with_columns(timeframe=pl.lit(table.timeframe, pl.String))
        return revisions.first_written(snapshot, stored)

    shared = rows(tables.ACTIONS, old).join(edit.put_actions, ["date", "kind"], "anti", maintain_order="left")
    found = [_known_before(shared, rows(tables.ACTIONS, into), "date", timedelta(days=_MOVED_DAYS))]
    for timeframe in edit.put_bars:
        both = [rows(tables.bars(timeframe), owner) for owner in (old, into)]
        found += [
            _known_before(own, rivals, timeframe.key, timedelta(0)) for own, rivals in permutations(both)
        ]
    return pl.concat(found).with_columns(pl.lit(into, pl.Int32).alias(ID))


def _known_before(rows: pl.DataFrame, rivals: pl.DataFrame, key: str, apart: timedelta) -> pl.DataFrame:
    met = rows.drop("run").join_asof(
        rivals.select(key, run="written_by"),
        on=key,
        strategy="nearest",
        tolerance=apart,
        check_sortedness=False,
    )
    return met.filter(pl.col("written_by") < pl.col("run")).select(rows.columns)


def _keep_losers(tx: Transaction, old: int, into: int, edit: Edit, run: int) -> None:
    """Keep in quarantine the values of `old` that gave way to different ones."""
    for timeframe, taken in edit.put_bars.items():
        theirs, ours = (
            tx.read(tables.bars(timeframe), [each]).filter(~derived_timeframes.BUILT) for each in (old, into)
        )
        rivals = theirs.join(taken, timeframe.key, "anti").join(ours, timeframe.key, suffix="_old")
        losers = rivals.filter(~same_values()).with_columns(
            pl.lit(into).alias(ID),
            timeframe=pl.lit(timeframe.value),
            check_name=pl.lit("merge"),
            reason=pl.lit("the instrument that it was merged into had this bar too"),
            state=pl.lit(quarantine.DISCARDED),
            run=run,
        )
        tx.append(tables.QUARANTINE, losers)


def _unknown_actions(given: pl.DataFrame, own: pl.DataFrame, refusal: str) -> pl.DataFrame:
    """Those of `given` that are no event of `own`, which another source may date or book differently."""
    apart = (pl.col("date") - pl.col("date_own")).dt.total_days().abs()
    same_kind, size = pl.col("kind") == pl.col("kind_own"), pl.col("step").log()
    alike = (size - pl.col("step_own").log()).abs() < size.abs() / 10
    near = (apart <= _MOVED_DAYS) & (pl.col("source") != pl.col("source_own"))
    twins = given.join(own, ID, suffix="_own").filter((apart == 0) | near, same_kind | alike)
    for twin in twins.filter(~IS_DIVIDEND, ~alike).iter_rows(named=True):
        raise UsageError(
            f"{refusal}: one has a {twin['kind']} of {twin['value']:g} on {twin['date']} and the other of "
            f"{twin['value_own']:g} on {twin['date_own']}. Correct one with `mdlake fix`."
        )
    return given.join(twins, ["date", "kind"], "anti")


def _check_match(pairs: pl.DataFrame, whose: str) -> None:
    gap = pl.col("gap").abs()
    if pairs.height and pairs.select((gap.median() > _USUALLY) | ((gap > _SELDOM).mean() > 0.05)).item():
        day, close, other = pairs.sort(gap).select("date", "close", "close_old").row(-1)
        raise UsageError(
            f"{whose} differ on {pairs.filter(gap > _USUALLY).height:,} of the {pairs.height:,} that both "
            f"have; on {day} they close at {close:g} and {other:g}. If one came from an adjusted file, "
            "import its splits and dividends first."
        )


def _tenures(snapshot: Snapshot, known: Tickers, old: int, into: int) -> tuple[list[TickerSpan], date | None]:
    """Both instruments' tickers as one's, and the day that `into`'s took over, where the bars show one."""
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
