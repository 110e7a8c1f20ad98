"""The nightly job: plan, fetch, merge in batches, then features and saved scans."""

from collections.abc import Sequence
from datetime import date

import polars as pl

from mdlake.config import Settings
from mdlake.events import Notice, Progress
from mdlake.ingest import freshness
from mdlake.ingest.ledger import FAILED, SUCCEEDED, Clock, Run, open_run
from mdlake.ingest.plan import Order, plan
from mdlake.ingest.report import Report, read_report
from mdlake.jobs import cataloguing
from mdlake.jobs.arrivals import store_arrivals
from mdlake.jobs.closing import conclude
from mdlake.jobs.collecting import collect
from mdlake.model import calendars
from mdlake.model.errors import UsageError
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.definitions import check_definitions
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import Store
from mdlake.store.transaction import Transaction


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
        last_batch = collect(run, settings, orders, deliberate=start is not None)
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
