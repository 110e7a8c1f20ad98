"""The order of every write to a lake.

    with start_run(context, "refresh", Kind.REFRESH) as run:
        with run.commit() as commit:
            commit.deliver(batch, items)

1. The run is opened in the ledger (`start_run`).
2. Each commit is one transaction (`Run.commit`). The caller delivers batches and edits (`commit.py`).
   Derived timeframes, gaps, doubts and features then catch up in the same transaction (`_catch_up`).
3. The last commit also runs the saved scans and records how the run ended (`Run.last_commit`).
4. Redis and TimescaleDB are updated (`publish.py`), the digest is written and `on_finish` is called.

A run's `Kind` says which of the optional steps it takes.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from enum import Enum, Flag, auto
from functools import cached_property
from typing import Any

import polars as pl

from mdlake.catalog.routing import SERIES
from mdlake.config import load_settings
from mdlake.events import Notice
from mdlake.gaps.freshness import store_session_closes
from mdlake.gaps.review import Review, update_gaps
from mdlake.ledger import event_log
from mdlake.ledger.report import Report, read_report
from mdlake.ledger.runs import DONE, FAILED, PARTIAL, open_pool, open_run
from mdlake.model.errors import MdlakeError, UsageError
from mdlake.pipeline import Context, derived_timeframes, evidence, publish
from mdlake.pipeline.commit import Commit
from mdlake.research.definitions import check_definitions
from mdlake.research.saved_scans import save_scans
from mdlake.research.stored_features import update_features
from mdlake.store import tables
from mdlake.studies.pairs import Panel
from mdlake.sync.on_finish import announce


class Step(Flag):
    CHECK_DEFINITIONS = auto()  # refuse to start if a feature or saved scan in lake.toml is invalid
    CATCH_UP = auto()  # the last commit catches up too
    SCANS = auto()
    SIGNALS = auto()  # raise the events for retraining and for watched pairs
    SYNC = auto()
    ON_FINISH = auto()  # write the digest, and then call `on_finish`
    FORGET_REFUSAL = auto()  # a `UsageError` leaves no run in the ledger, since nothing was changed


class Kind(Enum):
    RECORDS = Step(0)  # writes no bars
    CATALOG = Step.FORGET_REFUSAL  # writes no bars, and makes only one commit
    SCHEDULED_FETCH = Step.CHECK_DEFINITIONS | Step.SYNC
    CANDLES = Step.CHECK_DEFINITIONS | Step.CATCH_UP
    LOAD = Step.CHECK_DEFINITIONS | Step.CATCH_UP | Step.SCANS
    EDIT = LOAD | Step.FORGET_REFUSAL  # makes only one commit
    REFRESH = LOAD | Step.SIGNALS | Step.SYNC | Step.ON_FINISH


@contextmanager
def start_run(context: Context, command: str, kind: Kind) -> Iterator["Run"]:
    """Open a run, and end it when the block does. The block may make the last commit itself."""
    store, settings, run = context.store, context.settings, None
    try:
        if Step.CHECK_DEFINITIONS in kind.value:
            check_definitions(settings)
        with open_run(store, command, context.clock) as number, closing(Run(context, number, kind)) as run:
            yield run
            if not run.ended:
                with run.last_commit():
                    pass
    except Exception as error:
        if run and isinstance(error, UsageError) and Step.FORGET_REFUSAL in kind.value:
            with store.transaction() as tx:
                tx.delete(tables.RUNS, pl.DataFrame({"run": [run.number]}))
        if Step.ON_FINISH in kind.value:
            known = read_report(store.snapshot(), run.number).summary() if run else {"command": command}
            news = run.write_digest() if run else {}
            announce(
                settings, store.bus, known | news | {"status": FAILED, "exit_code": 1, "message": str(error)}
            )
        raise
    if Step.ON_FINISH in kind.value:
        news = run.write_digest()
        run.report = replace(run.report, digest=news.get("digest"))
        announce(settings, store.bus, run.report.summary() | news)


class _NewerRunError(Exception):
    """Another run has started since the one that was to be continued."""


@contextmanager
def continue_run(context: Context, command: str, kind: Kind) -> Iterator[Commit]:
    """Add one commit to the newest run if that is today's run of `command`, or else start a run for it.

    A stream builds candles every minute, and a run for each would flood the ledger.
    """
    snapshot = context.store.snapshot()
    newest, today = snapshot.manifest.serials.get("run", 0), context.clock().date()
    runs = snapshot.read(tables.RUNS, [newest])
    if runs.filter(pl.col("started").dt.date() == today, command=command, status=DONE).height:
        check_definitions(context.settings)
        with suppress(_NewerRunError):
            with closing(Run(context, newest, kind)) as run, run.last_commit() as commit:
                if commit.tx.manifest.serials["run"] != newest:
                    raise _NewerRunError
                yield commit
            context.store.sweep()
            return
    with start_run(context, command, kind) as run, run.last_commit() as commit:
        yield commit


class Run:
    """A run in progress. It holds the write lock only while a commit is open."""

    def __init__(self, context: Context, number: int, kind: Kind) -> None:
        self.context, self.number, self._steps = context, number, kind.value
        self.store, self.settings, self.clock = context.store, context.settings, context.clock
        self.providers = open_pool(self.store, self.clock)
        self.ended = False
        self._scan_hits: dict[str, int] = {}
        self._redis_is_up = True
        self._cache_is_stale = False  # daily prices have changed since cached results were last dropped

    @contextmanager
    def commit(self, *, catch_up: bool = True) -> Iterator[Commit]:
        """Make one commit. Its events are stored in it, and are published only if it succeeds.

        Pass `catch_up=False` if it changes no bars, or if the last commit is to catch up for all of them.
        """
        with self.store.transaction() as tx:
            prices = publish.daily_price_files(tx.manifest)
            commit = Commit(self.context, tx, self.number)
            yield commit
            if catch_up:
                _catch_up(commit)
            events = [*commit.events, *commit.log.raise_alerts(self.settings.gate.alert_after, self.clock())]
            event_log.log(tx, events, self.store.bus.origin, self.clock())
        self._cache_is_stale |= publish.daily_price_files(tx.manifest) != prices
        if events and self._redis_is_up:
            try:
                event_log.send(self.store, load_settings(self.store.root), self.clock(), len(events))
            except (MdlakeError, OSError):
                self._redis_is_up = False  # the events wait in the log, and a refresh reports the outage
        for event in events:
            self.store.bus.publish(event)

    @contextmanager
    def last_commit(self) -> Iterator[Commit]:
        """Make the commit that ends the run, and then update Redis and TimescaleDB."""
        pairs: list[Panel] = []
        with self.commit(catch_up=False) as commit:
            yield commit
            if Step.CATCH_UP in self._steps:
                _catch_up(commit)
            if Step.SCANS in self._steps:
                store_session_closes(commit.tx, self.clock())
                self._scan_hits, skipped = save_scans(commit.tx, self.settings, self.number)
                commit.log.add_message(*skipped)
            commit.log.finish(self.clock(), self.settings.gate.tolerated_share)
            if Step.SIGNALS in self._steps:
                publish.signal_retraining(commit)
                pairs = publish.signal_spreads(commit)
        self.ended = True
        if Step.SYNC in self._steps:
            self._sync(pairs)

    @cached_property
    def report(self) -> Report:
        """Read the report of this run, once it has ended."""
        return read_report(self.store.snapshot(), self.number, self._scan_hits)

    def write_digest(self) -> dict[str, Any]:
        write = self.context.write_digest
        return write(self.store, self.settings, self.clock(), self.ended) if write else {}

    def close(self) -> None:
        self.providers.close()
        if self._cache_is_stale:
            try:
                publish.drop_cached_results(load_settings(self.store.root))
            except MdlakeError as error:
                notice = f"{error} Its cached results may predate this run until they expire."
                self.store.bus.publish(Notice(notice))

    def _sync(self, pairs: list[Panel]) -> None:
        """Update the servers. The bars are already stored, so a failure only makes the run partial."""
        stale = self._cache_is_stale
        if self.settings.redis.url:
            self._cache_is_stale = False  # or `close` would report an outage a second time
        if problems := publish.update_servers(self.context, self.number, pairs, stale):
            with self.commit(catch_up=False) as commit:
                commit.log.add_message(*problems, "The bars are stored, and the next run catches up.")
                if commit.log.get("status") == DONE:
                    commit.log.set(status=PARTIAL)


def _catch_up(commit: Commit) -> None:
    """Bring derived timeframes, gaps, doubts and features up to date with the bars that have changed."""
    tx, settings = commit.tx, commit.settings
    derived_timeframes.build(commit)
    # A series is overdue as of the run's start, since the run cannot have fetched bars that closed later.
    started = commit.log.get("started")
    changed = tx.read(tables.SERIES).drop_nulls("changed_from")
    tails = pl.concat([changed[SERIES], commit.answers[SERIES]])
    commit.events += update_gaps(tx, settings, Review(started, commit.run, tails, commit.answers))
    evidence.review(tx, changed, started)
    # Features come last, because updating them clears `changed_from`.
    if update_features(tx, settings):
        commit.log.set(features_recomputed=True)
