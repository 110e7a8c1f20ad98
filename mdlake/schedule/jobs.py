"""The scheduler's small jobs. None reads more than the last days of the series that it is for."""

from datetime import timedelta

import polars as pl

from mdlake.catalog.routing import SERIES, follow_routes, is_fetched, routed_series
from mdlake.config import Settings
from mdlake.gaps.review import Review, review, watch
from mdlake.ledger.report import Report, read_report
from mdlake.ledger.runs import CONTINUITY_SCAN, GAP_FILL, Clock, open_pool, open_run
from mdlake.pipeline.backfill import fill
from mdlake.pipeline.fetch import collect
from mdlake.pipeline.plan import plan
from mdlake.pipeline.priority import stalest_first
from mdlake.pipeline.run import relay
from mdlake.research.definitions import check_definitions
from mdlake.store import tables
from mdlake.store.store import Store


def ingest_intraday(store: Store, settings: Settings, clock: Clock, command: str, market: str) -> Report:
    """Fetch one market's intraday series, and nothing else that a refresh does."""
    check_definitions(settings)
    with open_run(store, command, clock, settings.gate.alert_after) as run:
        with store.transaction() as tx:
            follow_routes(tx, settings)
        snapshot, now = store.snapshot(), clock()
        chosen = snapshot.read(tables.INSTRUMENTS).filter(is_fetched(now.date()), market=market)
        intraday = pl.col("timeframes").str.extract_all(r"\d+[mh]").list.join(",")
        chosen = chosen.with_columns(intraday).filter(pl.col("timeframes") != "")
        orders = plan(snapshot, chosen.to_dicts(), None, None, settings.refresh, now)
        collect(run, settings, stalest_first(snapshot, orders), False, "Fetching")
        with run.step() as tx:
            run.finish(tx)
        relay(run, settings)
    return read_report(store.snapshot(), run.number)


def scan_continuity(store: Store, settings: Settings, clock: Clock) -> Report | None:
    """Raise requests for the series that are overdue. With none, there is no run."""
    lagging = Review(clock() - timedelta(minutes=settings.schedule.overdue_minutes))
    stored, found = review(store.snapshot(), settings, lagging)
    overdue = found.drop_nulls("requested").join(stored, list(tables.GAPS.key), "anti")
    if overdue.is_empty():
        return None
    with open_run(store, CONTINUITY_SCAN, clock, settings.gate.alert_after) as run, run.step() as tx:
        watch(tx, settings, run, Review(clock(), run.number, overdue[SERIES].unique()))
        run.finish(tx)
    return read_report(store.snapshot(), run.number)


def serve_requests(store: Store, settings: Settings, clock: Clock) -> Report | None:
    """Fill the requested gaps that wait for neither a retry nor a quota. With none, there is no run."""
    snapshot, now, pool = store.snapshot(), clock(), open_pool(store, clock)
    waiting = snapshot.read(tables.GAPS).drop_nulls("requested")
    due = waiting.filter((pl.col("retry_at") <= now).fill_null(True))
    if due.is_empty():
        return None
    series = routed_series(snapshot, settings, now.date()).join(due, SERIES, "semi")
    sources = {*series["provider"].drop_nulls(), *series["fallback"].drop_nulls()}
    if sources and not any(pool.quota(name, settings.provider(name)).spare for name in sources):
        return None
    check_definitions(settings)
    with open_run(store, GAP_FILL, clock, settings.gate.alert_after) as run:
        with store.transaction() as tx:
            follow_routes(tx, settings)
        fill(run, settings, None, None)
        with run.step() as tx:
            run.finish(tx)
        relay(run, settings)
    return read_report(store.snapshot(), run.number)
