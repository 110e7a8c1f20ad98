"""The record of each run. It is committed with the data, so the counts are true even if a run is killed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock, Timeout

from mdlake.catalog import lists
from mdlake.events import DataQualityAlert
from mdlake.ledger.counts import COUNTS, NEW_ACTIONS, QUARANTINED_ACTIONS
from mdlake.model.enums import Rank
from mdlake.model.errors import MdlakeError, StoreError
from mdlake.model.faults import QUARANTINED, SKIPPED
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.providers.registry import ProviderPool
from mdlake.store import tables
from mdlake.store.manifest import HIDDEN
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import Store
from mdlake.store.tables import OUTCOMES
from mdlake.store.transaction import Transaction

Clock = Callable[[], datetime]

RUNNING, DONE, PARTIAL, FAILED, INTERRUPTED = "running", "done", "partial", "failed", "interrupted"
SUCCEEDED = "succeeded"
UNASKED = "not asked for"  # the status of the one item that counts the rest of a whole market's rows
# These are commands. The scheduler's refreshes and hourly runs add their market, as in "refresh US".
REFRESH, CRYPTO_INGESTION, EQUITY_INGESTION = "refresh", "crypto_ingestion", "equity_ingestion"
CONTINUITY_SCAN, GAP_FILL = "continuity_scan", "gap_fill"
LIST, UNIVERSE = "list", "universe"
# A problem with bars older than this is listed, but does not count as new.
RECENT = timedelta(days=7)
_FETCHES = (REFRESH, EQUITY_INGESTION)
_TOTALS = ["received", *OUTCOMES, NEW_ACTIONS]
_CLOCK_SLACK = timedelta(days=1)  # a daily bar's date can be ahead of the date in UTC


@contextmanager
def open_run(store: Store, command: str, clock: Clock) -> Iterator[int]:
    """Commit the start of a run, and yield its number. If the block raises, the run ends with that error."""
    with store.transaction() as tx:
        _close_abandoned(store, tx)
        compact_ledger(tx)
        run = tx.serial("run")
        # The lock lasts as long as the process, so others can tell a running run from a killed one.
        lock = _run_lock(store, run)
        lock.acquire()
        zeros = dict.fromkeys(["requested", "succeeded", "failed", *_TOTALS], 0)
        started = {"run": run, "command": command, "status": RUNNING, "started": clock()}
        tx.append(tables.RUNS, pl.DataFrame([{**started, **zeros, "features_recomputed": False}]))
    try:
        yield run
    except BaseException as error:
        status = FAILED if isinstance(error, Exception) else INTERRUPTED
        # On a full disk this fails too, and the next run marks this one as interrupted.
        with suppress(StoreError), store.transaction() as tx:
            RunLog(tx, run).set(status=status, finished=clock(), message=str(error) or None)
        raise
    finally:
        _release(lock)
    store.sweep()


class RunLog:
    """One run's rows in the ledger, as one transaction reads and writes them."""

    def __init__(self, tx: Transaction, run: int) -> None:
        self._tx, self._run = tx, run
        self._has_new_checks = False

    def items(self) -> pl.DataFrame:
        """Read the run's `run_items`, which has one row for each series."""
        return self._tx.read(tables.RUN_ITEMS, [self._run])

    def get(self, column: str) -> Any:
        """Read one column of the run's row in `runs`."""
        return self._tx.read(tables.RUNS, [self._run])[column].item()

    def set(self, **values: object) -> None:
        """Change columns of the run's row in `runs`."""
        row = self._tx.read(tables.RUNS, [self._run])
        self._tx.put(tables.RUNS, row.with_columns(**{name: pl.lit(value) for name, value in values.items()}))

    def add_message(self, *sentences: str) -> None:
        if sentences:
            self.set(message=" ".join(filter(None, [self.get("message"), *sentences])))

    def record(self, items: pl.DataFrame, counts: pl.DataFrame | None = None) -> None:
        """Add series and their row counts to the run. If a series is recorded twice, a failure wins.

        `items` has columns of `run_items`, and `counts` has `COUNTS` and `timeframe`.
        """
        if counts is None:
            counts = pl.DataFrame(schema={**COUNTS, "timeframe": pl.String})
        tx, this_run = self._tx, pl.DataFrame({"run": [self._run]})
        outcome, series = pl.col("outcome"), [ID, "timeframe"]
        totals = counts.group_by(series).agg(
            pl.col("rows").filter(outcome.is_in(OUTCOMES)).sum().alias("received"),
            *(pl.col("rows").filter(outcome == name).sum().alias(name) for name in _TOTALS[1:]),
        )
        items = tables.RUN_ITEMS.conform(items.with_columns(run=self._run))
        # If several rows are about one series, only the first gets its counts.
        first = pl.struct(series).is_first_distinct()
        counted = items.filter(first).drop(_TOTALS).join(totals, series, "left", nulls_equal=True)
        every = pl.concat([self.items(), counted, items.filter(~first)], how="diagonal")
        failures_first = every.sort(pl.col("status") != FAILED, maintain_order=True)
        merged = failures_first.group_by(tables.RUN_ITEMS.key).agg(
            pl.col(ID, "source", "status", "cause", "reason").drop_nulls().first(), pl.col(_TOTALS).sum()
        )
        tx.swap(tables.RUN_ITEMS, this_run, merged)

        checks = counts.drop_nulls("check_name").with_columns(run=self._run)
        if not checks.is_empty():
            both = pl.concat([tx.read(tables.RUN_CHECKS, [self._run]), tables.RUN_CHECKS.conform(checks)])
            tx.swap(tables.RUN_CHECKS, this_run, both.group_by(pl.exclude("rows")).agg(pl.col("rows").sum()))
            self._has_new_checks = True

        requested = merged.remove(status=UNASKED)["symbol"].n_unique()
        failed = merged.filter(status=FAILED)["symbol"].n_unique()
        timeframes = set(merged["timeframe"])
        self.set(
            timeframes=",".join(timeframe for timeframe in Timeframe if timeframe in timeframes),
            requested=requested,
            succeeded=requested - failed,
            failed=failed,
            **merged.select(pl.col(_TOTALS).sum()).row(0, named=True),
        )

    def withdraw_failures(self, ids: Iterable[int], cause: str) -> None:
        """Count these instruments' daily series as fetched after all, where they failed for this cause."""
        failed = self.items().filter(
            pl.col(ID).is_in(list(ids)), timeframe=Timeframe.D1.value, status=FAILED, cause=cause
        )
        if failed.height:
            cleared = failed.with_columns(status=pl.lit(SUCCEEDED), cause=None, reason=None)
            self._tx.put(tables.RUN_ITEMS, cleared)
            self.record(failed.clear())  # this counts the run's failures again

    def skip_unasked(self, source: str, market: str, rows: int) -> None:
        """Count the rows of a whole market's days that are about none of the run's instruments."""
        if rows:
            series = {ID: pl.Series([None], dtype=pl.Int32), "timeframe": Timeframe.D1.value}
            item = {"symbol": f"the rest of the {market} market", "source": source, "status": UNASKED}
            count = {"outcome": SKIPPED, "check_name": "source", "reason": "not asked for", "rows": rows}
            self.record(pl.DataFrame(series | item), pl.DataFrame(series | count).cast({"rows": pl.Int64}))

    def finish(self, now: datetime, tolerated_share: float) -> None:
        """End the run. It has failed only if nothing succeeded and no bar was stored."""
        status = DONE
        if self.get("failed") and not self._tolerates_failures(tolerated_share):
            useful = (pl.col("status") == SUCCEEDED) | (pl.col("inserted") + pl.col("updated") > 0)
            status = PARTIAL if self.get("succeeded") or self.items().filter(useful).height else FAILED
        self.set(status=status, finished=now)

    def _tolerates_failures(self, share: float) -> bool:
        """Return whether a fetch failed only for a few instruments from lists, and if so say it."""
        items = self.items()
        failed = set(items.filter(status=FAILED)[ID])
        if self.get("command").split()[0] not in _FETCHES or not self.get("succeeded"):
            return False
        if not failed or failed - lists.tolerated(self._tx, failed, items[ID], share):
            return False
        self.add_message("The failures are few, and all came from lists, so the run counts as done.")
        return True

    def raise_alerts(self, threshold: int, now: datetime) -> list[DataQualityAlert]:
        """Store and return an alert for each instrument whose quarantined rows have reached `threshold`."""
        if not self._has_new_checks:
            return []
        tx, enough = self._tx, pl.col("rows").sum().over(ID) >= threshold
        failures = (
            tx.read(tables.RUN_CHECKS, [self._run])
            .filter(pl.col("outcome").is_in([QUARANTINED, QUARANTINED_ACTIONS]))
            .filter(enough)
        )
        if not failures.is_empty():
            failures = self._without_old_history(failures, now).filter(enough)
        if failures.is_empty():
            return []
        reasons = pl.col("reason").unique(maintain_order=True).str.join("; ")
        alerts = (
            failures.join(tx.read(tables.ALERTS, [self._run]), ID, "anti")
            .sort(ID, "reason")
            .group_by(ID, maintain_order=True)
            .agg(message=pl.format("{} rows quarantined: {}", pl.col("rows").sum(), reasons))
            .with_columns(run=self._run, raised=now, kind=pl.lit(DataQualityAlert.kind))
        )
        tx.append(tables.ALERTS, alerts)
        named = alerts.join(tx.read(tables.INSTRUMENTS, columns=[ID, "symbol"]), ID, maintain_order="left")
        return [DataQualityAlert(*row) for row in named.select("run", "symbol", "message").iter_rows()]

    def _without_old_history(self, failures: pl.DataFrame, now: datetime) -> pl.DataFrame:
        """Subtract a provider's old bars from the counts, since a first load finds decades of faults."""
        key = [ID, "timeframe", "reason"]
        old = (
            self._tx.scan(tables.QUARANTINE, failures[ID].unique())
            .filter(
                pl.col("date") < (now - RECENT).date(),
                pl.col("rank").is_in([Rank.PROVIDER.value, Rank.FALLBACK.value]),
                run=self._run,
            )
            .group_by(key)
            .len("old")
            .collect()
        )
        recent = pl.col("rows") - pl.col("old").fill_null(0)
        return failures.join(old, key, "left").with_columns(rows=recent).filter(pl.col("rows") > 0)


def open_pool(store: Store, clock: Clock) -> ProviderPool:
    """Return a pool of providers that keeps their quotas in this lake."""
    return ProviderPool(store.root / HIDDEN, clock)


def clock_problem(snapshot: Snapshot, now: datetime) -> str | None:
    """Return a message if the lake has fetched bars from after `now`, which means that a clock was wrong."""
    series = snapshot.read(tables.SERIES).filter(pl.col("timeframe") != "1w")
    newest = series.select(pl.max("fetched_to")).item()
    if newest is None or newest <= now + _CLOCK_SLACK:
        return None
    return (
        f"The clock says {now:%Y-%m-%d %H:%M} UTC, but the lake has fetched bars of {newest:%Y-%m-%d}. "
        "Set this machine's clock. If it is right, `mdlake undo` the run that fetched those bars."
    )


def check_clock(snapshot: Snapshot, now: datetime) -> None:
    if problem := clock_problem(snapshot, now):
        raise MdlakeError(problem)


def compact_ledger(tx: Transaction) -> None:
    """Join the small files that frequent runs leave, since every commit lists and links them all."""
    for table in (tables.RUNS, tables.RUN_ITEMS, tables.RUN_CHECKS):
        parts = tx.parts(table)[:-1]
        full = [at for at, part in enumerate(parts, 1) if part.rows >= table.part_rows * 7 // 8]
        small = parts[max(full, default=0) :]
        if len(small) > 1:
            rows = tx.read(table, range(small[0].low, small[-1].high + 1))
            for part in small:
                tx.abandon(table, part)
            tx.append(table, rows)


def is_alive(store: Store, run: int) -> bool:
    """Return whether the process that started a run is still working on it."""
    lock = _run_lock(store, run)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return True
    _release(lock)
    return False


def _run_lock(store: Store, run: int) -> FileLock:
    return FileLock(store.root / HIDDEN / f"run-{run}.lock")


def _release(lock: FileLock) -> None:
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()


def _close_abandoned(store: Store, tx: Transaction) -> None:
    running = tx.scan(tables.RUNS).filter(status=RUNNING).collect()
    if running.is_empty():
        return
    dead = running.filter(pl.col("run").is_in([run for run in running["run"] if not is_alive(store, run)]))
    tx.put(
        tables.RUNS, dead.with_columns(status=pl.lit(INTERRUPTED), message=pl.lit("The process was killed."))
    )
