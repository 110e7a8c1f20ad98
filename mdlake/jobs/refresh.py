"""The nightly job: plan, fetch, merge in batches, then features and saved scans."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from datetime import date

import polars as pl

from mdlake.config import Settings
from mdlake.events import Notice, Progress
from mdlake.ingest import freshness
from mdlake.ingest.ledger import FAILED, SUCCEEDED, Clock, Run, open_run
from mdlake.ingest.plan import Order, plan
from mdlake.ingest.report import Report, read_report
from mdlake.jobs import cataloguing
from mdlake.jobs.arrivals import Arrival, store_arrivals
from mdlake.jobs.closing import conclude, recompute_features
from mdlake.model import calendars
from mdlake.model.errors import UsageError
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.providers.fetching import fetch_all
from mdlake.providers.registry import open_provider
from mdlake.research.definitions import check_definitions
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import Store
from mdlake.store.transaction import Transaction

_BATCH_ROWS = 1_000_000
# Commits start frequent, so that little is lost to an early kill, and thin out, since each rewrites files.
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 3, 120


def refresh(
    store: Store,
    settings: Settings,
    clock: Clock,
    symbols: Sequence[str] | None = None,
    timeframe: Timeframe | None = None,
    start: date | None = None,
) -> Report:
    check_definitions(settings)
    if start and not calendars.FIRST_DAY <= start <= clock().date():
        raise UsageError(f"The start {start} must lie between {calendars.FIRST_DAY} and today.")
    ids = None if symbols is None else cataloguing.resolve(store.snapshot(), symbols)
    with open_run(store, "refresh", clock, settings.gate.alert_after) as run:
        with store.transaction() as tx:
            cataloguing.follow_routes(tx, settings)
            orders = _orders(tx, run, settings, ids, timeframe, start)
        last_batch = _fetch(run, settings, orders, deliberate=start is not None)
        store.bus.publish(Progress("Storing bars, features and scans", 0, None))
        with run.step() as tx:
            store_arrivals(tx, run, settings, last_batch, deliberate=start is not None)
            _mark_stale(tx, run, settings)
            hits = conclude(tx, settings, run)
    return read_report(store.snapshot(), run.number, hits)


def _orders(
    tx: Transaction,
    run: Run,
    settings: Settings,
    ids: list[int] | None,
    timeframe: Timeframe | None,
    start: date | None,
) -> list[Order]:
    """Plan, and record as failed what was asked for but cannot be fetched."""
    chosen = tx.read(tables.INSTRUMENTS, ids)
    fetchable = pl.col("active") & pl.col("provider").is_not_null()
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
    return orders


def _warn_of_calendars(run: Run, markets: set[str]) -> None:
    for market in (MARKETS[code] for code in sorted(markets)):
        if warning := calendars.expiry_warning(market, calendars.local_date(market, run.clock())):
            run.store.bus.publish(Notice(warning))


def _fetch(run: Run, settings: Settings, orders: list[Order], deliberate: bool) -> list[Arrival]:
    """Fetch every order and commit in batches. The last batch is returned uncommitted."""
    order_of = {id(request): order for order in orders for request in order.requests}
    batch: list[Arrival] = []
    rows, wait, last_commit = 0, _FIRST_WAIT_SECONDS, time.monotonic()

    def commit() -> None:
        arrivals, batch[:] = batch[:], []
        with run.step() as tx:
            store_arrivals(tx, run, settings, arrivals, deliberate)
            recompute_features(tx, settings, run)

    with ExitStack() as stack:
        providers = {
            name: stack.enter_context(closing(open_provider(name, settings)))
            for name in {order.provider for order in orders}
        }
        jobs = [(providers[order.provider], request) for order in orders for request in order.requests]
        run.store.bus.publish(Progress("Fetching", 0, len(jobs)))
        results = stack.enter_context(closing(fetch_all(jobs)))
        try:
            for done, fetched in enumerate(results, 1):
                batch.append(Arrival(order_of[id(fetched.request)], fetched))
                rows += fetched.page.bars.height if fetched.page else 0
                run.store.bus.publish(Progress("Fetching", done, len(jobs)))
                if done < len(jobs) and (rows >= _BATCH_ROWS or time.monotonic() - last_commit >= wait):
                    commit()
                    rows, wait, last_commit = 0, min(2 * wait, _LONGEST_WAIT_SECONDS), time.monotonic()
        except KeyboardInterrupt:
            results.close()
            commit()
            raise
    return batch


def _mark_stale(tx: Transaction, run: Run, settings: Settings) -> None:
    items = tx.read(tables.RUN_ITEMS, [run.number]).filter(status=SUCCEEDED).select(ID, "symbol", "timeframe")
    behind = freshness.stale(_with_last(tx, items), tx.read(tables.INSTRUMENTS), settings.gate, run.clock())
    if not behind.is_empty():
        reason = pl.format("The newest bar is of {}.", "last").fill_null("The provider has no bars for it.")
        run.record(tx, behind.with_columns(status=pl.lit(SUCCEEDED), cause=pl.lit("stale"), reason=reason))


def _with_last(snapshot: Snapshot, items: pl.DataFrame) -> pl.DataFrame:
    return items.join(
        snapshot.read(tables.SERIES, columns=[ID, "timeframe", "last"]), [ID, "timeframe"], "left"
    )
