"""What other programs learn from a run: trading signals, the Redis cache and the TimescaleDB copy."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import date, datetime
from typing import cast

import polars as pl

from mdlake.catalog import resolver
from mdlake.config import Settings
from mdlake.events import ArbitrageDiscovery, Notice, RetrainingTrigger
from mdlake.events.redis import connect, reaching_redis
from mdlake.gaps import freshness
from mdlake.ledger import event_log
from mdlake.ledger.runs import SUCCEEDED
from mdlake.model.errors import MdlakeError, UsageError
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import Context
from mdlake.pipeline.commit import Commit
from mdlake.store import tables
from mdlake.store.manifest import Manifest, TableFiles
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.ledger import SPREADS
from mdlake.studies.pairs import Panel, find_pairs, read_panel
from mdlake.sync.cache import Cache, Price
from mdlake.sync.cached_results import Results
from mdlake.sync.timescale.sync import sync_after

_RESULT_KEYS = ["cointegration:*", "correlation_matrix"]


def signal_retraining(commit: Commit) -> None:
    """Raise a `RetrainingTrigger` if the run changed daily bars that have features."""
    items = commit.log.items().filter(timeframe=Timeframe.D1.value)
    changed = items.filter(pl.col("inserted") + pl.col("updated") + pl.col("new_actions") > 0)
    latest = commit.tx.read(tables.latest(Timeframe.D1), changed[ID])
    has_features = latest.width > len(tables.latest(Timeframe.D1).columns)
    if latest.height and has_features:
        commit.events.append(RetrainingTrigger(commit.run, cast(date, latest["date"].max()), latest.height))


def signal_spreads(commit: Commit) -> list[Panel]:
    """Raise an `ArbitrageDiscovery` when a watched spread leaves its band, and return each pair's closes."""
    tx, rules, panels = commit.tx, commit.settings.schedule, []
    for pair in rules.pairs:
        try:
            ids = resolver.resolve(tx, pair)
            panel = read_panel(tx, ids, None, None, rules.pair_bars)
            test = find_pairs(panel, logs=True).table.row(0, named=True)
        except UsageError as error:
            commit.bus.publish(Notice(f"The pair {'/'.join(pair)} in lake.toml is not watched: {error}"))
            continue
        panels.append(panel)
        # If there is no statistic, one series is a multiple of the other, and the spread is only rounding.
        z_score = 0 if test["statistic"] is None else test["z_score"] or 0
        side = (z_score >= rules.pair_threshold) - (z_score <= -rules.pair_threshold)
        if side != tx.read(SPREADS, ids[:1]).filter(other=ids[1])["side"].sum():
            tx.put(SPREADS, pl.DataFrame({ID: ids[0], "other": ids[1], "side": side}))
            if side:
                found = {name: test[name] for name in ("a", "b", "z_score", "hedge_ratio", "p_value")}
                day = panel.closes["date"][-1]
                commit.events.append(ArbitrageDiscovery(date=day, threshold=rules.pair_threshold, **found))
    return panels


def update_servers(context: Context, run: int, pairs: Sequence[Panel], cache_is_stale: bool) -> list[str]:
    """Pass a committed run on to Redis and TimescaleDB, and return what went wrong."""
    problems: list[str | None] = []
    if context.settings.redis.url:
        try:
            _update_redis(context, run, pairs, cache_is_stale)
        except (MdlakeError, OSError) as error:
            problems.append(str(error))
    problems.append(sync_after(context.store, context.settings))
    return [problem for problem in problems if problem]


def daily_price_files(manifest: Manifest) -> list[TableFiles]:
    """List the files that the cached results are computed from."""
    return [manifest.tables[table.folder] for table in (tables.bars(Timeframe.D1), tables.ACTIONS)]


def drop_cached_results(settings: Settings) -> None:
    """Delete the results in Redis, since the programs that read them cannot tell that prices have changed."""
    if settings.redis.url:
        with reaching_redis(), closing(connect(settings.redis)) as client:
            if keys := [key for pattern in _RESULT_KEYS for key in client.scan_iter(pattern, 10_000)]:
                client.unlink(*keys)


def _update_redis(context: Context, run: int, pairs: Sequence[Panel], cache_is_stale: bool) -> None:
    event_log.send(context.store, context.settings, context.clock())
    with closing(Cache(context.settings)) as cache:
        snapshot = context.store.snapshot()
        items = snapshot.read(tables.RUN_ITEMS, [run]).filter(status=SUCCEEDED)
        cache.set_prices(_last_prices(snapshot, items, context.clock()))
        # Every daily fetch drops them, in case an earlier run could not reach Redis.
        if cache_is_stale or Timeframe.D1 in set(items["timeframe"]):
            drop_cached_results(context.settings)
        for panel in pairs:
            Results(cache, snapshot.manifest.lake_id, context.clock()).pairs(panel, logs=True)


def _last_prices(snapshot: Snapshot, items: pl.DataFrame, now: datetime) -> Iterator[Price]:
    """Yield the newest close of each series, with the time at which its bar closed."""
    catalog = snapshot.read(tables.INSTRUMENTS, items[ID]).select(ID, "market")
    sessions = freshness.closes(snapshot, catalog["market"], now).rename({"close": "session_close"})
    for (name,), series in items.drop_nulls("source").group_by("timeframe"):
        if (timeframe := Timeframe(name)) is Timeframe.W1:
            continue
        bars = snapshot.read(tables.latest(timeframe), series[ID]).join(catalog, ID)
        ends = [pl.col("ts") + timeframe.length] if timeframe.intraday else []
        prices = (
            bars.select(ID, "market", "close", *timeframe.time_columns)
            .join(series, ID)
            .join(sessions, ["market", "date"], "left")
            .select("symbol", "close", pl.min_horizontal("session_close", *ends).alias("closed"), "source")
        )
        yield from (Price(*row) for row in prices.drop_nulls().iter_rows())
