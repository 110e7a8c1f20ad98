"""Passing a committed run on to Redis and TimescaleDB. A server's failure only makes the run partial."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import polars as pl

from mdlake.config import Settings
from mdlake.ingest import freshness, outbox, outdating
from mdlake.ingest.ledger import DONE, PARTIAL, SUCCEEDED, Run
from mdlake.jobs.syncing import sync_after
from mdlake.model.errors import MdlakeError
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.studies.panel import Panel
from mdlake.store import tables
from mdlake.sync import results
from mdlake.sync.cache import Cache, Price


def relay(run: Run, settings: Settings, watched: Sequence[Panel] = ()) -> None:
    """`watched` has the closes of the pairs whose tests are to be cached."""
    if problems := [*filter(None, [_to_redis(run, settings, watched), sync_after(run.store, settings)])]:
        message = " ".join([*problems, "The bars are stored, and the next run catches up."])
        with run.step() as tx:
            status, note = tx.read(tables.RUNS, [run.number]).select("status", "message").row(0)
            told = " ".join(filter(None, [note, message]))
            run.amend(tx, status=PARTIAL if status == DONE else status, message=told)


def _to_redis(run: Run, settings: Settings, watched: Sequence[Panel]) -> str | None:
    if not settings.redis.url:
        return None
    outdated, run.outdated_results = run.outdated_results, False  # so that an outage is told once
    try:
        outbox.send(run.store, settings, run.clock())
        with closing(Cache(settings)) as cache:
            snapshot = run.store.snapshot()
            items = snapshot.read(tables.RUN_ITEMS, [run.number]).filter(status=SUCCEEDED)
            cache.set_prices(Price(*row) for row in _last_prices(run, items))
            if outdated or Timeframe.D1 in set(items["timeframe"]):  # an earlier run may have failed to
                outdating.drop_results(settings)
            for panel in watched:
                results.Results(cache, snapshot.manifest.lake_id, run.clock()).pairs(panel, logs=True)
    except (MdlakeError, OSError) as error:
        return str(error)
    return None


def _last_prices(run: Run, items: pl.DataFrame) -> Iterator[tuple[Any, ...]]:
    """The newest close of each series, at the time when its bar closed. The cache keeps the latest."""
    snapshot = run.store.snapshot()
    catalog = snapshot.read(tables.INSTRUMENTS, items[ID]).select(ID, "market")
    sessions = freshness.closes(snapshot, catalog["market"], run.clock()).rename({"close": "bell"})
    for (name,), series in items.drop_nulls("source").group_by("timeframe"):
        if (timeframe := Timeframe(name)) is Timeframe.W1:
            continue
        bars = snapshot.read(tables.latest(timeframe), series[ID]).join(catalog, ID)
        ends = [pl.col("ts") + timeframe.length] if timeframe.intraday else []
        yield from (
            bars.select(ID, "market", "close", *timeframe.time_columns)
            .join(series, ID)
            .join(sessions, ["market", "date"], "left")
            .select("symbol", "close", pl.min_horizontal("bell", *ends).alias("closed"), "source")
            .drop_nulls()
            .iter_rows()
        )
