"""The nightly refresh, which plans, fetches, fills gaps and updates fundamentals, and the `build` run."""

import math
from collections.abc import Callable, Sequence
from datetime import date

import polars as pl

from mdlake.catalog import resolver, routing
from mdlake.catalog.instruments import timeframes_of
from mdlake.catalog.routing import SERIES, fetched_as, is_fetched, is_listed
from mdlake.events import Notice, Progress
from mdlake.gaps import freshness
from mdlake.ingest import quarantine
from mdlake.ledger.doubts import YEAR
from mdlake.ledger.report import Report
from mdlake.ledger.runs import FAILED, REFRESH, SUCCEEDED
from mdlake.model import calendars
from mdlake.model.errors import UsageError
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import Context, derived_timeframes, lists
from mdlake.pipeline.backfill import fill
from mdlake.pipeline.commit import Commit
from mdlake.pipeline.deep_history import fetch_deep_history
from mdlake.pipeline.derived_timeframes import BUILD, register, sources_for
from mdlake.pipeline.fallback import supply_the_night
from mdlake.pipeline.fetch import collect_and_audit
from mdlake.pipeline.fundamentals import refresh_fundamentals
from mdlake.pipeline.plan import FetchTask, note_progress, plan, prioritize
from mdlake.pipeline.region_block import move_blocked_pairs
from mdlake.pipeline.run import Kind, Run, start_run
from mdlake.pipeline.second_opinion import ask_second_opinions
from mdlake.pipeline.whole_market.audit import audit
from mdlake.pipeline.whole_market.progress import still_loading
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.gaps import DERIVED_TIMEFRAMES

# Given the run, its instruments and the halted providers, it returns the instruments to fetch again.
FollowListings = Callable[[Run, list[int] | None, set[str]], list[int]]


def refresh(
    context: Context,
    symbols: Sequence[str] | None = None,
    timeframe: Timeframe | None = None,
    start: date | None = None,
    market: str | None = None,
    *,
    follow_listings: FollowListings | None = None,
) -> Report:
    """Bring these symbols, one market or the whole lake up to date. With `start`, fetch from that day.

    `follow_listings` is passed in because it makes runs of its own, such as merges, above this package.
    """
    store, clock = context.store, context.clock
    if start and not calendars.FIRST_DAY <= start <= clock().date():
        raise UsageError(f"The start {start} must lie between {calendars.FIRST_DAY} and today.")
    ids = None if symbols is None else resolver.resolve(store.snapshot(), symbols)
    covers_lists = symbols is None and market in (None, lists.US.code)
    with start_run(context, f"{REFRESH} {market}" if market else REFRESH, Kind.REFRESH) as run:
        if covers_lists:
            lists.update_lists(run)
        if market:
            snapshot = store.snapshot()
            catalog = snapshot.read(tables.INSTRUMENTS).filter(market=market)
            ids = catalog.filter(_is_due(snapshot, catalog, clock().date()))[ID].to_list()
        with run.commit(catch_up=False) as commit:
            routing.follow_routes(commit.tx, run.settings)
            planned, derived = _plan_tasks(commit, ids, timeframe, start)
        tasks = prioritize(run, planned, ask_all=bool(symbols or start))
        collected = collect_and_audit(run, tasks, start is not None)
        halted = collected.halted

        def fetch_more(more: list[int]) -> None:
            nonlocal derived
            if more:
                with run.commit(catch_up=False) as commit:
                    more_tasks, also_derived = _plan_tasks(commit, more, timeframe, start)
                halted.update(collect_and_audit(run, more_tasks, start is not None).halted)
                derived = pl.concat([derived.remove(pl.col(ID).is_in(more)), also_derived])

        if follow_listings and timeframe in (None, Timeframe.D1):
            fetch_more(follow_listings(run, ids, halted))
        fetch_more(move_blocked_pairs(run) or [])
        # Tonight's bars have the first claim on the fallback's quota.
        halted |= supply_the_night(run, tasks, halted)
        if covers_lists and not timeframe:
            fetch_more(lists.find_past_members(run, start, halted))
        for job in collected.markets if not (symbols or start) else ():
            if job.provider.name not in halted and audit(run, job):
                halted.add(job.provider.name)
        halted |= fetch_deep_history(run, ids, halted)
        _start_building(run, derived)
        fill(run, ids, timeframe, halted=halted)
        ask_second_opinions(run, halted)
        refresh_fundamentals(run, ids)
        store.bus.publish(Progress("Running saved scans", 0, None))
        with run.last_commit() as commit:
            lists.tidy_up(commit)
            _mark_stale(commit, tasks)
            _mark_unadjusted(commit)
            note_progress(run, commit, planned, tasks)
        store.scrub(clock().date())
    return run.report


def build(context: Context, timeframe: Timeframe, ids: list[int] | None) -> Report:
    """Build `timeframe` from the finer bars that are stored, as a run that fetches nothing."""
    with start_run(context, BUILD, Kind.EDIT) as run, run.last_commit() as commit:
        commit.bus.publish(Progress(f"Building {timeframe} bars", 0, None))
        derived_timeframes.start(commit.tx, timeframe, ids)
    return run.report


def _plan_tasks(
    commit: Commit,
    ids: list[int] | None,
    timeframe: Timeframe | None,
    start: date | None,
) -> tuple[list[FetchTask], pl.DataFrame]:
    """Plan what to fetch and what to derive. Record as failed what was asked for and cannot be fetched."""
    tx, now = commit.tx, commit.clock()
    chosen = tx.read(tables.INSTRUMENTS, ids)
    fetchable = pl.col("active") & pl.col("provider").is_not_null()
    if ids is None:
        fetchable = _is_due(tx, chosen, now.date())
    derived = _timeframes_to_derive(chosen.filter(fetchable), timeframe)
    if timeframe:
        imported = sources_for(tx, timeframe, ids).join(chosen.filter("active", ~fetchable), ID, "semi")
        derived = pl.concat([derived, DERIVED_TIMEFRAMES.conform(imported)])
        chosen = chosen.join(imported, ID, "anti")
    tasks = plan(tx, chosen.filter(fetchable).to_dicts(), timeframe, start, commit.settings, now)
    problems = [
        (
            task.instrument_id,
            task.symbol,
            f"{task.provider} has no symbol for it today. Give one with `mdlake map`.",
        )
        for task in tasks
        if not task.requests
    ]
    if ids is not None:
        problems += [
            (instrument_id, symbol, f"It is not being fetched. Start with `mdlake add {symbol}`.")
            for instrument_id, symbol in chosen.filter(~fetchable).select(ID, "symbol").iter_rows()
        ]
    elif not tasks:
        commit.bus.publish(Notice("No instrument has a provider, so nothing is fetched. Use `mdlake add`."))
    if problems:
        failures = pl.DataFrame(problems, [ID, "symbol", "reason"], orient="row")
        commit.log.record(failures.with_columns(status=pl.lit(FAILED), cause=pl.lit("no provider")))
    _warn_of_calendars(commit, set(chosen.filter(fetchable)["market"]))
    return tasks, derived


def _is_due(snapshot: Snapshot, catalog: pl.DataFrame, today: date) -> pl.Expr:
    """Select the instruments to fetch without being named. A delisted one stays until its history is in."""
    unfinished = still_loading(snapshot).join(catalog.filter("active"), [ID, "provider"], "semi")[ID]
    return is_fetched(today) | pl.col(ID).is_in(unfinished.implode())


def _timeframes_to_derive(fetched: pl.DataFrame, timeframe: Timeframe | None) -> pl.DataFrame:
    """List the timeframes that must be derived, because an instrument's provider lacks them."""
    derived = [
        (row[ID], each.value, finer.value)
        for row in fetched.iter_rows(named=True)
        for each in ([timeframe] if timeframe else timeframes_of(row))
        if (finer := fetched_as(row["provider"], each)) is not each
    ]
    return pl.DataFrame(derived, DERIVED_TIMEFRAMES.columns, orient="row")


def _warn_of_calendars(commit: Commit, markets: set[str]) -> None:
    for market in (MARKETS[code] for code in sorted(markets)):
        if warning := calendars.expiry_warning(market, calendars.local_date(market, commit.clock())):
            commit.bus.publish(Notice(warning))


def _start_building(run: Run, derived: pl.DataFrame) -> None:
    """Register and build new derived timeframes in one commit, so that features are never missing."""
    if not derived.join(run.store.snapshot().read(DERIVED_TIMEFRAMES), derived.columns, "anti").is_empty():
        with run.commit() as commit:
            register(commit.tx, derived)


def _mark_stale(commit: Commit, tasks: list[FetchTask]) -> None:
    """Note the series that were fetched without an error and are still behind their market."""
    requested = pl.DataFrame(
        {
            ID: [task.instrument_id for task in tasks],
            "timeframe": [task.timeframe.value for task in tasks],
        },
        {ID: pl.Int32, "timeframe": pl.String},
    )
    tx, now, succeeded = commit.tx, commit.clock(), commit.log.items().filter(status=SUCCEEDED)
    fetched = (
        requested.join(succeeded, SERIES, "semi")
        .join(tx.read(tables.SERIES), SERIES, "left")
        .join(tx.read(tables.INSTRUMENTS).filter(is_listed(now.date())), ID)
    )
    freshness.store_session_closes(tx, now)  # tonight may have shown a day to be a holiday
    behind = fetched.filter(
        freshness.is_stale(freshness.closes(tx, fetched["market"], now), commit.settings.gate, now)
    )
    if not behind.is_empty():
        reason = pl.format("The newest bar is dated {}.", "last").fill_null(
            "The provider has no bars for it."
        )
        stale = behind.select(
            *SERIES, "symbol", status=pl.lit(SUCCEEDED), cause=pl.lit("stale"), reason=reason
        )
        commit.log.record(stale)


def _mark_unadjusted(commit: Commit) -> None:
    """Fail the symbols whose adjusted prices of the last year lack an action that is in quarantine."""
    recent = quarantine.unapplied_actions(commit.tx).filter(pl.col("last") - pl.col("date") <= YEAR)
    unapplied = recent.unique(ID, keep="last", maintain_order=True)
    if unapplied.is_empty():
        return
    items = commit.log.items().filter(timeframe=Timeframe.D1.value).join(unapplied, ID)
    reason = pl.format(
        "Adjusted prices before {} lack a {} of {}, which is quarantined. Give the true one with "
        "`mdlake fix {} --on {} --{} X`. If it is right, or there was none, run `mdlake quarantine {} "
        "--on {}` with --release or --discard.",
        *("date", "kind", pl.col("value").fill_null(math.nan), "symbol", "date", "kind", "symbol", "date"),
    )
    failed = items.select(
        *SERIES, "symbol", status=pl.lit(FAILED), cause=pl.lit("held action"), reason=reason
    )
    if not failed.is_empty():
        commit.log.record(failed)
