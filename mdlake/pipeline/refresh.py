"""The nightly job: plan, fetch, merge in batches, fill gaps, fundamentals, saved scans, then the servers."""

import math
from collections.abc import Sequence
from datetime import date

import polars as pl

from mdlake.catalog import resolver, routing
from mdlake.catalog.instruments import timeframes_of
from mdlake.catalog.routing import SERIES, fetched_as, is_fetched, is_listed
from mdlake.events import Notice, Progress
from mdlake.gaps import freshness
from mdlake.ingest import quarantine
from mdlake.ledger.report import Report
from mdlake.ledger.runs import FAILED, REFRESH, SUCCEEDED
from mdlake.model import calendars
from mdlake.model.errors import UsageError
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import Context, derived_timeframes, priority
from mdlake.pipeline.backfill import fill
from mdlake.pipeline.commit import Commit
from mdlake.pipeline.derived_timeframes import BUILD, adopt, recipes_for
from mdlake.pipeline.evidence import YEAR
from mdlake.pipeline.fetch import collect_and_audit
from mdlake.pipeline.fundamentals import refresh_fundamentals
from mdlake.pipeline.plan import FetchTask, plan
from mdlake.pipeline.region_block import move_blocked_pairs
from mdlake.pipeline.run import Kind, Run, start_run
from mdlake.store import tables
from mdlake.store.tables.gaps import DERIVED_TIMEFRAMES

# What a refresh says of symbols whose fetch went well, and whose prices are still not right.


def mark_unadjusted(commit: Commit) -> None:
    """Fail the symbols whose adjusted prices of the last year lack an action that is in quarantine."""
    recent = quarantine.unapplied_actions(commit.tx).filter(pl.col("last") - pl.col("date") <= YEAR)
    held = recent.unique(ID, keep="last", maintain_order=True)
    if held.is_empty():
        return
    items = commit.log.items().filter(timeframe=Timeframe.D1.value).join(held, ID)
    reason = pl.format(
        "Adjusted prices before {} lack a {} of {}, which is held. Give the true one with `mdlake fix {} "
        "--on {} --{} X`. If it is right, or there was none, `mdlake quarantine {} --on {}` takes "
        "--release or --discard.",
        *("date", "kind", pl.col("value").fill_null(math.nan), "symbol", "date", "kind", "symbol", "date"),
    )
    failed = items.select(
        *SERIES, "symbol", status=pl.lit(FAILED), cause=pl.lit("held action"), reason=reason
    )
    if not failed.is_empty():
        commit.log.record(failed)


def mark_stale(commit: Commit, orders: list[FetchTask]) -> None:
    ordered = pl.DataFrame(
        {
            ID: [order.instrument_id for order in orders],
            "timeframe": [order.timeframe.value for order in orders],
        },
        {ID: pl.Int32, "timeframe": pl.String},
    )
    tx, now, succeeded = commit.tx, commit.clock(), commit.log.items().filter(status=SUCCEEDED)
    fetched = (
        ordered.join(succeeded, SERIES, "semi")
        .join(tx.read(tables.SERIES), SERIES, "left")
        .join(tx.read(tables.INSTRUMENTS).filter(is_listed(now.date())), ID)
    )
    freshness.store_session_closes(tx, now)  # tonight may have shown a day to be a holiday
    behind = fetched.filter(
        freshness.is_stale(freshness.closes(tx, fetched["market"], now), commit.settings.gate, now)
    )
    if not behind.is_empty():
        reason = pl.format("The newest bar is of {}.", "last").fill_null("The provider has no bars for it.")
        stale = behind.select(
            *SERIES, "symbol", status=pl.lit(SUCCEEDED), cause=pl.lit("stale"), reason=reason
        )
        commit.log.record(stale)


def refresh(
    context: Context,
    symbols: Sequence[str] | None = None,
    timeframe: Timeframe | None = None,
    start: date | None = None,
    market: str | None = None,
) -> Report:
    store, clock = context.store, context.clock
    if start and not calendars.FIRST_DAY <= start <= clock().date():
        raise UsageError(f"The start {start} must lie between {calendars.FIRST_DAY} and today.")
    ids = None if symbols is None else resolver.resolve(store.snapshot(), symbols)
    if market:
        catalog = store.snapshot().read(tables.INSTRUMENTS)
        ids = catalog.filter(is_fetched(clock().date()), market=market)[ID].to_list()
    with start_run(context, f"{REFRESH} {market}" if market else REFRESH, Kind.REFRESH) as run:
        with run.commit(catch_up=False) as commit:
            routing.follow_routes(commit.tx, run.settings)
            planned, recipes = _orders(commit, ids, timeframe, start)
        orders = priority.prioritize(run, planned, ask_all=bool(symbols or start))
        halted = collect_and_audit(run, orders, start is not None)
        if moved := move_blocked_pairs(run):
            with run.commit(catch_up=False) as commit:
                elsewhere, more = _orders(commit, moved, timeframe, start)
            halted |= collect_and_audit(run, elsewhere, start is not None)
            recipes = pl.concat([recipes.remove(pl.col(ID).is_in(moved)), more])
        _start_building(run, recipes)
        fill(run, ids, timeframe, halted=halted)
        refresh_fundamentals(run, ids)
        store.bus.publish(Progress("Running saved scans", 0, None))
        with run.last_commit() as commit:
            mark_stale(commit, orders)
            mark_unadjusted(commit)
            priority.note_progress(run, commit, planned, orders)
        store.scrub(clock().date())
    return run.report


def build(context: Context, timeframe: Timeframe, ids: list[int] | None) -> Report:
    """Build `timeframe` from the finer bars that are stored, as a run that fetches nothing."""
    with start_run(context, BUILD, Kind.EDIT) as run, run.last_commit() as commit:
        commit.bus.publish(Progress(f"Building {timeframe} bars", 0, None))
        derived_timeframes.start(commit.tx, timeframe, ids)
    return run.report


def _orders(
    commit: Commit,
    ids: list[int] | None,
    timeframe: Timeframe | None,
    start: date | None,
) -> tuple[list[FetchTask], pl.DataFrame]:
    """Plan what to fetch and what to build, and record as failed what was asked for but cannot be fetched."""
    tx, now = commit.tx, commit.clock()
    chosen = tx.read(tables.INSTRUMENTS, ids)
    fetchable = pl.col("active") & pl.col("provider").is_not_null()
    if ids is None:
        fetchable &= is_listed(now.date())
    recipes = _needed_recipes(chosen.filter(fetchable), timeframe)
    if timeframe:
        imported = recipes_for(tx, timeframe, ids).join(chosen.filter("active", ~fetchable), ID, "semi")
        recipes = pl.concat([recipes, DERIVED_TIMEFRAMES.conform(imported)])
        chosen = chosen.join(imported, ID, "anti")
    orders = plan(tx, chosen.filter(fetchable).to_dicts(), timeframe, start, commit.settings.refresh, now)
    problems = [
        (
            order.instrument_id,
            order.symbol,
            f"{order.provider} has no symbol for it today. Give one with `mdlake map`.",
        )
        for order in orders
        if not order.requests
    ]
    if ids is not None:
        problems += [
            (instrument_id, symbol, f"It is not being fetched. Start with `mdlake add {symbol}`.")
            for instrument_id, symbol in chosen.filter(~fetchable).select(ID, "symbol").iter_rows()
        ]
    elif not orders:
        commit.bus.publish(Notice("No instrument has a provider, so nothing is fetched. Use `mdlake add`."))
    if problems:
        failures = pl.DataFrame(problems, [ID, "symbol", "reason"], orient="row")
        commit.log.record(failures.with_columns(status=pl.lit(FAILED), cause=pl.lit("no provider")))
    _warn_of_calendars(commit, set(chosen.filter(fetchable)["market"]))
    return orders, recipes


def _warn_of_calendars(commit: Commit, markets: set[str]) -> None:
    for market in (MARKETS[code] for code in sorted(markets)):
        if warning := calendars.expiry_warning(market, calendars.local_date(market, commit.clock())):
            commit.bus.publish(Notice(warning))


def _needed_recipes(fetched: pl.DataFrame, timeframe: Timeframe | None) -> pl.DataFrame:
    """List the timeframes that must be built, since an instrument's provider lacks them."""
    recipes = [
        (row[ID], each.value, finer.value)
        for row in fetched.iter_rows(named=True)
        for each in ([timeframe] if timeframe else timeframes_of(row))
        if (finer := fetched_as(row["provider"], each)) is not each
    ]
    return pl.DataFrame(recipes, DERIVED_TIMEFRAMES.columns, orient="row")


def _start_building(run: Run, recipes: pl.DataFrame) -> None:
    """Adopt and build new timeframes in one commit, since adopting one hides its finer bars' features."""
    if not recipes.join(run.store.snapshot().read(DERIVED_TIMEFRAMES), recipes.columns, "anti").is_empty():
        with run.commit() as commit:
            adopt(commit.tx, recipes)
