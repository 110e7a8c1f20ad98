"""The nightly job: plan, fetch, merge in batches, fill gaps, fundamentals, saved scans, then the servers."""

import math
from collections.abc import Sequence
from datetime import date

import polars as pl

from mdlake.catalog import resolver, routing
from mdlake.catalog.instruments import timeframes_of
from mdlake.catalog.routing import SERIES, fetched_as, is_fetched, is_listed
from mdlake.config import Settings
from mdlake.events import Notice, Progress
from mdlake.gaps import freshness
from mdlake.ingest import quarantine
from mdlake.ledger.report import Report, read_report
from mdlake.ledger.runs import FAILED, REFRESH, SUCCEEDED, Clock, Run, open_run
from mdlake.model import calendars
from mdlake.model.errors import UsageError
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import derived_timeframes, priority, signals
from mdlake.pipeline.backfill import fill
from mdlake.pipeline.derived_timeframes import BUILD, adopt, recipes_for
from mdlake.pipeline.evidence import YEAR
from mdlake.pipeline.fetch import collect_and_audit
from mdlake.pipeline.fundamentals import refresh_fundamentals
from mdlake.pipeline.plan import FetchTask, plan
from mdlake.pipeline.region_block import move_blocked_pairs
from mdlake.pipeline.run import catch_up, conclude, one_commit, relay
from mdlake.research.definitions import check_definitions
from mdlake.store import tables
from mdlake.store.store import Store
from mdlake.store.tables.gaps import DERIVED_TIMEFRAMES
from mdlake.store.transaction import Transaction
from mdlake.sync.on_finish import announce

# What a refresh says of symbols whose fetch went well, and whose prices are still not right.


def mark_unadjusted(tx: Transaction, run: Run) -> None:
    """Fail the symbols whose adjusted prices of the last year lack an action that is in quarantine."""
    recent = quarantine.unapplied_actions(tx).filter(pl.col("last") - pl.col("date") <= YEAR)
    held = recent.unique(ID, keep="last", maintain_order=True)
    if held.is_empty():
        return
    items = tx.read(tables.RUN_ITEMS, [run.number]).filter(timeframe=Timeframe.D1.value).join(held, ID)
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
        run.record(tx, failed)


def mark_stale(tx: Transaction, run: Run, settings: Settings, orders: list[FetchTask]) -> None:
    ordered = pl.DataFrame(
        {
            ID: [order.instrument_id for order in orders],
            "timeframe": [order.timeframe.value for order in orders],
        },
        {ID: pl.Int32, "timeframe": pl.String},
    )
    now, succeeded = run.clock(), tx.read(tables.RUN_ITEMS, [run.number]).filter(status=SUCCEEDED)
    fetched = (
        ordered.join(succeeded, SERIES, "semi")
        .join(tx.read(tables.SERIES), SERIES, "left")
        .join(tx.read(tables.INSTRUMENTS).filter(is_listed(now.date())), ID)
    )
    freshness.store_session_closes(tx, now)  # tonight may have shown a day to be a holiday
    behind = fetched.filter(
        freshness.is_stale(freshness.closes(tx, fetched["market"], now), settings.gate, now)
    )
    if not behind.is_empty():
        reason = pl.format("The newest bar is of {}.", "last").fill_null("The provider has no bars for it.")
        stale = behind.select(
            *SERIES, "symbol", status=pl.lit(SUCCEEDED), cause=pl.lit("stale"), reason=reason
        )
        run.record(tx, stale)


def refresh(
    store: Store,
    settings: Settings,
    clock: Clock,
    symbols: Sequence[str] | None = None,
    timeframe: Timeframe | None = None,
    start: date | None = None,
    market: str | None = None,
) -> Report:
    if start and not calendars.FIRST_DAY <= start <= clock().date():
        raise UsageError(f"The start {start} must lie between {calendars.FIRST_DAY} and today.")
    ids = None if symbols is None else resolver.resolve(store.snapshot(), symbols)
    if market:
        catalog = store.snapshot().read(tables.INSTRUMENTS)
        ids = catalog.filter(is_fetched(clock().date()), market=market)[ID].to_list()
    number, command = None, f"{REFRESH} {market}" if market else REFRESH
    try:
        check_definitions(settings)
        with open_run(store, command, clock, settings.gate.alert_after) as run:
            number = run.number
            with store.transaction() as tx:
                routing.follow_routes(tx, settings)
                planned, recipes = _orders(tx, run, settings, ids, timeframe, start)
            orders = priority.prioritize(run, settings, planned, ask_all=bool(symbols or start))
            halted = collect_and_audit(run, settings, orders, start is not None)
            if moved := move_blocked_pairs(run, settings):
                with store.transaction() as tx:
                    elsewhere, more = _orders(tx, run, settings, moved, timeframe, start)
                halted |= collect_and_audit(run, settings, elsewhere, start is not None)
                recipes = pl.concat([recipes.remove(pl.col(ID).is_in(moved)), more])
            _start_building(run, settings, recipes)
            fill(run, settings, ids, timeframe, halted=halted)
            refresh_fundamentals(run, settings, ids)
            store.bus.publish(Progress("Running saved scans", 0, None))
            with run.step() as tx:
                mark_stale(tx, run, settings, orders)
                mark_unadjusted(tx, run)
                priority.note_progress(tx, run, settings, planned, orders)
                hits = conclude(tx, settings, run)
                signals.call_for_retraining(tx, run)
                watched = signals.watch_pairs(tx, run, settings)
            relay(run, settings, watched)
            store.scrub(clock().date())
    except Exception as error:
        known = read_report(store.snapshot(), number).summary() if number else {"command": command}
        announce(settings, store.bus, known | {"status": FAILED, "exit_code": 1, "message": str(error)})
        raise
    report = read_report(store.snapshot(), run.number, hits)
    announce(settings, store.bus, report.summary())
    return report


def build(
    store: Store, settings: Settings, clock: Clock, timeframe: Timeframe, ids: list[int] | None
) -> Report:
    """A run that fetches nothing, and builds `timeframe` from the finer bars that are stored."""
    with one_commit(store, settings, clock, BUILD) as (tx, run):
        store.bus.publish(Progress(f"Building {timeframe} bars", 0, None))
        derived_timeframes.start(tx, timeframe, ids)
        hits = conclude(tx, settings, run)
    return read_report(store.snapshot(), run.number, hits)


def _orders(
    tx: Transaction,
    run: Run,
    settings: Settings,
    ids: list[int] | None,
    timeframe: Timeframe | None,
    start: date | None,
) -> tuple[list[FetchTask], pl.DataFrame]:
    """Plan what to fetch and what to build, and record as failed what was asked for but cannot be fetched."""
    chosen = tx.read(tables.INSTRUMENTS, ids)
    fetchable = pl.col("active") & pl.col("provider").is_not_null()
    if ids is None:
        fetchable &= is_listed(run.clock().date())
    recipes = _needed_recipes(chosen.filter(fetchable), timeframe)
    if timeframe:
        imported = recipes_for(tx, timeframe, ids).join(chosen.filter("active", ~fetchable), ID, "semi")
        recipes = pl.concat([recipes, DERIVED_TIMEFRAMES.conform(imported)])
        chosen = chosen.join(imported, ID, "anti")
    orders = plan(tx, chosen.filter(fetchable).to_dicts(), timeframe, start, settings.refresh, run.clock())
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
        run.store.bus.publish(
            Notice("No instrument has a provider, so nothing is fetched. Use `mdlake add`.")
        )
    if problems:
        failures = pl.DataFrame(problems, [ID, "symbol", "reason"], orient="row")
        run.record(tx, failures.with_columns(status=pl.lit(FAILED), cause=pl.lit("no provider")))
    _warn_of_calendars(run, set(chosen.filter(fetchable)["market"]))
    return orders, recipes


def _warn_of_calendars(run: Run, markets: set[str]) -> None:
    for market in (MARKETS[code] for code in sorted(markets)):
        if warning := calendars.expiry_warning(market, calendars.local_date(market, run.clock())):
            run.store.bus.publish(Notice(warning))


def _needed_recipes(fetched: pl.DataFrame, timeframe: Timeframe | None) -> pl.DataFrame:
    """List the timeframes that must be built, since an instrument's provider lacks them."""
    recipes = [
        (row[ID], each.value, finer.value)
        for row in fetched.iter_rows(named=True)
        for each in ([timeframe] if timeframe else timeframes_of(row))
        if (finer := fetched_as(row["provider"], each)) is not each
    ]
    return pl.DataFrame(recipes, DERIVED_TIMEFRAMES.columns, orient="row")


def _start_building(run: Run, settings: Settings, recipes: pl.DataFrame) -> None:
    """Adopt and build new timeframes in one commit, since adopting one hides its finer bars' features."""
    if not recipes.join(run.store.snapshot().read(DERIVED_TIMEFRAMES), recipes.columns, "anti").is_empty():
        with run.step() as tx:
            adopt(tx, recipes)
            catch_up(tx, settings, run)
