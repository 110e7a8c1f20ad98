"""A run's account of itself. It is committed with the data, so even a killed run's counts are true."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl
from filelock import FileLock, Timeout

from mdlake.config import Settings, load_settings
from mdlake.events import DataQualityAlert, Notice, Shared
from mdlake.events.redis import connect, reaching_redis
from mdlake.ledger import event_log
from mdlake.ledger.counts import COUNTS, NEW_ACTIONS, QUARANTINED_ACTIONS
from mdlake.model.enums import Rank
from mdlake.model.errors import MdlakeError, StoreError
from mdlake.model.faults import QUARANTINED
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.providers.registry import ProviderPool
from mdlake.store import tables
from mdlake.store.manifest import HIDDEN, Manifest, TableFiles
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import Store
from mdlake.store.tables import OUTCOMES
from mdlake.store.transaction import Transaction

# Dropping cached results when prices change, for programs that read Redis and cannot check their data.


_KEYS = ["cointegration:*", "correlation_matrix"]


def price_files(manifest: Manifest) -> list[TableFiles]:
    """What the cached results are computed from."""
    return [manifest.tables[table.folder] for table in (tables.bars(Timeframe.D1), tables.ACTIONS)]


def drop_results(settings: Settings) -> None:
    if settings.redis.url:
        with reaching_redis(), closing(connect(settings.redis)) as client:
            if keys := [key for each in _KEYS for key in client.scan_iter(each, 10_000)]:
                client.unlink(*keys)


# Noticing that this machine's clock has been set back.


_SLACK = timedelta(days=1)  # a daily bar's date can be ahead of UTC's


def clock_problem(snapshot: Snapshot, now: datetime) -> str | None:
    """Say so if a provider has already given bars from after `now`. Nothing can be called due then."""
    series = snapshot.read(tables.SERIES).filter(pl.col("timeframe") != "1w")
    newest = series.select(pl.max("fetched_to")).item()
    if newest is None or newest <= now + _SLACK:
        return None
    return (
        f"The clock says {now:%Y-%m-%d %H:%M} UTC, but the lake has fetched bars of {newest:%Y-%m-%d}. "
        "Set this machine's clock. If it is right, `mdlake undo` the run that fetched those bars."
    )


def check_clock(snapshot: Snapshot, now: datetime) -> None:
    if problem := clock_problem(snapshot, now):
        raise MdlakeError(problem)


Clock = Callable[[], datetime]

RUNNING, DONE, PARTIAL, FAILED, INTERRUPTED = "running", "done", "partial", "failed", "interrupted"
SUCCEEDED = "succeeded"
# Commands. The scheduler's refreshes and hourly runs add their market, as in "refresh US".
REFRESH, CRYPTO_INGESTION, EQUITY_INGESTION = "refresh", "crypto_ingestion", "equity_ingestion"
CONTINUITY_SCAN, GAP_FILL = "continuity_scan", "gap_fill"
# Trouble with bars older than this is listed, but is not last night's.
RECENT = timedelta(days=7)
_TOTALS = ["received", *OUTCOMES, NEW_ACTIONS]


class Run:
    def __init__(self, store: Store, number: int, clock: Clock, alert_after: int) -> None:
        self.store, self.number, self.clock, self._alert_after = store, number, clock, alert_after
        self.providers = open_pool(store, clock)
        self._only = pl.DataFrame({"run": [number]})
        self._queued: list[Shared] = []
        self._sending = True
        self.outdated_results = False  # daily prices have changed since the cache was last dealt with

    @contextmanager
    def step(self) -> Iterator[Transaction]:
        """One commit of this run. Its events are logged in it, and go out only if it succeeds."""
        events = self._queued = []
        with self.store.transaction() as tx:
            prices = price_files(tx.manifest)
            yield tx
            events += self._raise_alerts(tx)
            event_log.log(tx, events, self.store.bus.origin, self.clock())
        self.outdated_results |= price_files(tx.manifest) != prices
        if events and self._sending:
            try:
                event_log.send(self.store, load_settings(self.store.root), self.clock(), len(events))
            except (MdlakeError, OSError):
                self._sending = False  # they wait in the log, and a refresh reports the outage
        for event in events:
            self.store.bus.publish(event)

    def after_commit(self, event: Shared) -> None:
        """Publish an event once the current `step` is committed."""
        self._queued.append(event)

    def record(self, tx: Transaction, items: pl.DataFrame, counts: pl.DataFrame | None = None) -> None:
        """Add to the account. `items` has columns of `run_items`; `counts` is a tally with `timeframe`."""
        if counts is None:
            counts = pl.DataFrame(schema={**COUNTS, "timeframe": pl.String})
        outcome, series = pl.col("outcome"), [ID, "timeframe"]
        totals = counts.group_by(series).agg(
            pl.col("rows").filter(outcome.is_in(OUTCOMES)).sum().alias("received"),
            *(pl.col("rows").filter(outcome == name).sum().alias(name) for name in _TOTALS[1:]),
        )
        items = tables.RUN_ITEMS.conform(items.with_columns(run=self.number))
        # Several rows may speak of one series; only the first takes its counts.
        first = pl.struct(series).is_first_distinct()
        counted = items.filter(first).drop(_TOTALS).join(totals, series, "left")
        every = [tx.read(tables.RUN_ITEMS, [self.number]), counted, items.filter(~first)]
        worst_first = pl.concat(every, how="diagonal").sort(pl.col("status") != FAILED, maintain_order=True)
        merged = worst_first.group_by(tables.RUN_ITEMS.key).agg(
            pl.col(ID, "source", "status", "cause", "reason").drop_nulls().first(), pl.col(_TOTALS).sum()
        )
        tx.swap(tables.RUN_ITEMS, self._only, merged)

        checks = counts.drop_nulls("check_name").with_columns(run=self.number)
        if not checks.is_empty():
            both = pl.concat([tx.read(tables.RUN_CHECKS, [self.number]), tables.RUN_CHECKS.conform(checks)])
            tx.swap(
                tables.RUN_CHECKS, self._only, both.group_by(pl.exclude("rows")).agg(pl.col("rows").sum())
            )

        requested, failed = merged["symbol"].n_unique(), merged.filter(status=FAILED)["symbol"].n_unique()
        timeframes = set(merged["timeframe"])
        self.amend(
            tx,
            timeframes=",".join(timeframe for timeframe in Timeframe if timeframe in timeframes),
            requested=requested,
            succeeded=requested - failed,
            failed=failed,
            **merged.select(pl.col(_TOTALS).sum()).row(0, named=True),
        )

    def amend(self, tx: Transaction, **values: object) -> None:
        row = tx.read(tables.RUNS, [self.number])
        tx.put(tables.RUNS, row.with_columns(**{name: pl.lit(value) for name, value in values.items()}))

    def finish(self, tx: Transaction) -> None:
        statuses = set(tx.read(tables.RUN_ITEMS, [self.number]).filter(_achieved_something())["status"])
        failed = tx.read(tables.RUNS, [self.number])["failed"].item()
        self.amend(tx, status=DONE if not failed else PARTIAL if statuses else FAILED, finished=self.clock())

    def _raise_alerts(self, tx: Transaction) -> list[DataQualityAlert]:
        enough = pl.col("rows").sum().over(ID) >= self._alert_after
        failures = (
            tx.read(tables.RUN_CHECKS, [self.number])
            .filter(pl.col("outcome").is_in([QUARANTINED, QUARANTINED_ACTIONS]))
            .filter(enough)
        )
        if not failures.is_empty():
            failures = self._without_old_history(tx, failures).filter(enough)
        if failures.is_empty():
            return []
        alerts = (
            failures.join(tx.read(tables.ALERTS, [self.number]), ID, "anti")
            .sort(ID, "reason")
            .group_by(ID, maintain_order=True)
            .agg(
                message=pl.format(
                    "{} rows quarantined: {}",
                    pl.col("rows").sum(),
                    pl.col("reason").unique(maintain_order=True).str.join("; "),
                )
            )
            .with_columns(run=self.number, raised=self.clock(), kind=pl.lit(DataQualityAlert.kind))
        )
        tx.append(tables.ALERTS, alerts)
        named = alerts.join(tx.read(tables.INSTRUMENTS, columns=[ID, "symbol"]), ID, maintain_order="left")
        return [DataQualityAlert(*row) for row in named.select("run", "symbol", "message").iter_rows()]

    def _without_old_history(self, tx: Transaction, failures: pl.DataFrame) -> pl.DataFrame:
        """Take a provider's old bars off the counts: a first load finds decades of faults at once."""
        key = [ID, "timeframe", "reason"]
        old = (
            tx.scan(tables.QUARANTINE, failures[ID].unique())
            .filter(
                pl.col("date") < (self.clock() - RECENT).date(),
                pl.col("rank").is_in([Rank.PROVIDER.value, Rank.FALLBACK.value]),
                run=self.number,
            )
            .group_by(key)
            .len("old")
            .collect()
        )
        recent = pl.col("rows") - pl.col("old").fill_null(0)
        return failures.join(old, key, "left").with_columns(rows=recent).filter(pl.col("rows") > 0)


@contextmanager
def open_run(store: Store, command: str, clock: Clock, alert_after: int) -> Iterator[Run]:
    """Commit a started run. The block must `finish` it; an error is recorded as its end."""
    with store.transaction() as tx:
        _close_abandoned(store, tx)
        compact_ledger(tx)
        run = Run(store, tx.serial("run"), clock, alert_after)
        # Held while the process lives, so that others can tell a running run from a killed one.
        alive = _life_lock(store, run.number)
        alive.acquire()
        zeros = dict.fromkeys(["requested", "succeeded", "failed", *_TOTALS], 0)
        started = {"run": run.number, "command": command, "status": RUNNING, "started": clock()}
        tx.append(tables.RUNS, pl.DataFrame([{**started, **zeros, "features_recomputed": False}]))
    try:
        yield run
    except BaseException as error:
        status = FAILED if isinstance(error, Exception) else INTERRUPTED
        # On a full disk this fails too; the next run then finds this one abandoned.
        with suppress(StoreError), store.transaction() as tx:
            run.amend(tx, status=status, finished=clock(), message=str(error) or None)
        raise
    finally:
        _release(alive)
        run.providers.close()
        if run.outdated_results:
            _drop_results(store)
    store.sweep()


def open_pool(store: Store, clock: Clock) -> ProviderPool:
    """Return a pool of providers that keeps their quotas in this lake."""
    return ProviderPool(store.root / HIDDEN, clock)


def compact_ledger(tx: Transaction) -> None:
    """Join the small files that frequent runs leave, since every commit lists and links them all."""
    for table in (tables.RUNS, tables.RUN_ITEMS, tables.RUN_CHECKS):
        parts = tx.parts(table)[:-1]
        whole = [at for at, part in enumerate(parts, 1) if part.rows >= table.part_rows * 7 // 8]
        small = parts[max(whole, default=0) :]
        if len(small) > 1:
            rows = tx.read(table, range(small[0].low, small[-1].high + 1))
            for part in small:
                tx.abandon(table, part)
            tx.append(table, rows)


def is_alive(store: Store, run: int) -> bool:
    lock = _life_lock(store, run)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return True
    _release(lock)
    return False


def _drop_results(store: Store) -> None:
    try:
        drop_results(load_settings(store.root))
    except MdlakeError as error:
        store.bus.publish(Notice(f"{error} Its cached results may predate this run until they expire."))


def _achieved_something() -> pl.Expr:
    return (pl.col("status") != FAILED) | (pl.col("inserted") + pl.col("updated") > 0)


def _life_lock(store: Store, run: int) -> FileLock:
    return FileLock(store.root / HIDDEN / f"run-{run}.lock")


def _release(lock: FileLock) -> None:
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()


def _close_abandoned(store: Store, tx: Transaction) -> None:
    running = tx.scan(tables.RUNS).filter(status=RUNNING).collect()
    dead = running.filter(pl.col("run").is_in([run for run in running["run"] if not is_alive(store, run)]))
    tx.put(
        tables.RUNS, dead.with_columns(status=pl.lit(INTERRUPTED), message=pl.lit("The process was killed."))
    )
