"""The scheduler's small jobs. None reads more than the last days of the series that it is for."""

from datetime import timedelta

import polars as pl

from mdlake.catalog.routing import SERIES, follow_routes, is_fetched, routed_series
from mdlake.gaps.review import Review, review, update_gaps
from mdlake.ledger.report import Report
from mdlake.ledger.runs import CONTINUITY_SCAN, GAP_FILL, open_pool
from mdlake.pipeline import Context
from mdlake.pipeline.backfill import fill
from mdlake.pipeline.fetch import collect
from mdlake.pipeline.plan import plan, stalest_first
from mdlake.pipeline.run import Kind, start_run
from mdlake.store import tables


def ingest_intraday(context: Context, command: str, market: str) -> Report:
    """Fetch one market's intraday series, and do nothing else that a refresh does."""
    with start_run(context, command, Kind.SCHEDULED_FETCH) as run:
        with run.commit(catch_up=False) as commit:
            follow_routes(commit.tx, run.settings)
        snapshot, now = run.store.snapshot(), run.clock()
        chosen = snapshot.read(tables.INSTRUMENTS).filter(is_fetched(now.date()), market=market)
        intraday = pl.col("timeframes").str.extract_all(r"\d+[mh]").list.join(",")
        chosen = chosen.with_columns(intraday).filter(pl.col("timeframes") != "")
        tasks = plan(snapshot, chosen.to_dicts(), None, None, run.settings, now)
        collect(run, stalest_first(snapshot, tasks), False, "Fetching")
    return run.report


def scan_continuity(context: Context) -> Report | None:
    """Raise fill requests for the series that are overdue. If there are none, no run is started."""
    settings = context.settings
    lagging = Review(context.clock() - timedelta(minutes=settings.schedule.overdue_minutes))
    stored, found = review(context.store.snapshot(), settings, lagging)
    overdue = found.drop_nulls("requested").join(stored, list(tables.GAPS.key), "anti")
    if overdue.is_empty():
        return None
    with start_run(context, CONTINUITY_SCAN, Kind.RECORDS) as run, run.last_commit() as commit:
        scope = Review(run.clock(), run.number, overdue[SERIES].unique())
        commit.events += update_gaps(commit.tx, settings, scope)
    return run.report


def serve_requests(context: Context) -> Report | None:
    """Fill the requested gaps that wait for no retry or quota. If there are none, no run is started."""
    snapshot, settings, now = context.store.snapshot(), context.settings, context.clock()
    waiting = snapshot.read(tables.GAPS).drop_nulls("requested")
    due = waiting.filter((pl.col("retry_at") <= now).fill_null(True))
    if due.is_empty():
        return None
    series = routed_series(snapshot, settings, now.date()).join(due, SERIES, "semi")
    sources = {*series["provider"].drop_nulls(), *series["fallback"].drop_nulls()}
    pool = open_pool(context.store, context.clock)
    if sources and not any(pool.quota(name, settings.provider(name)).spare for name in sources):
        return None
    with start_run(context, GAP_FILL, Kind.SCHEDULED_FETCH) as run:
        with run.commit(catch_up=False) as commit:
            follow_routes(commit.tx, settings)
        fill(run, None, None)
    return run.report
