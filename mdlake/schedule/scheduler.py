"""The scheduler: APScheduler's triggers, job store and executors, turned by `tick`.

A timer does not count the time that a laptop sleeps, so `run` looks at the wall clock every second.
"""

import logging
import threading
from collections import Counter
from contextlib import ExitStack
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from typing import Any, Self

import polars as pl
from apscheduler import events  # type: ignore[import-untyped]
from apscheduler.executors.pool import ThreadPoolExecutor  # type: ignore[import-untyped]
from apscheduler.schedulers.base import BaseScheduler  # type: ignore[import-untyped]
from filelock import Timeout

from mdlake.catalog import routing
from mdlake.config import Settings, load_settings
from mdlake.events import GapFillRequest, Notice, Progress
from mdlake.ledger.report import Report
from mdlake.ledger.runs import CONTINUITY_SCAN, DONE, FAILED, GAP_FILL, Clock
from mdlake.model.errors import MdlakeError, UsageError
from mdlake.pipeline import Context
from mdlake.pipeline.listener import Listener
from mdlake.pipeline.priority import resume_time
from mdlake.providers.contract import Cause
from mdlake.schedule.state import Entry, life_lock, read_roster, write_roster
from mdlake.schedule.timetable import LANES, Duty, duties
from mdlake.store import tables
from mdlake.store.store import Store

_BEAT = timedelta(minutes=1)
_RETRIES = 3


class _Engine(BaseScheduler):  # type: ignore[misc]
    """It has no thread of its own, and counts the jobs that are queued or running."""

    def __init__(self) -> None:
        super().__init__(
            timezone=UTC,
            executors={lane: ThreadPoolExecutor(1) for lane in LANES},
            job_defaults={"coalesce": True, "max_instances": 1, "misfire_grace_time": None},
            logger=logging.Logger(__name__, logging.ERROR),  # a turn that waits is no cause for a warning
        )
        self.in_hand: Counter[str] = Counter()
        self.changed = threading.Condition()
        ends = events.EVENT_JOB_EXECUTED | events.EVENT_JOB_ERROR
        self.add_listener(self._count, events.EVENT_JOB_SUBMITTED | ends)

    def turn(self) -> None:
        self._process_jobs()

    def wakeup(self) -> None:
        """The next turn comes soon enough."""

    def shutdown(self, wait: bool = True) -> None:
        super().shutdown(wait)

    def _count(self, event: Any) -> None:
        with self.changed:
            self.in_hand[event.job_id] += 1 if event.code == events.EVENT_JOB_SUBMITTED else -1
            self.changed.notify_all()


class Scheduler:
    """Enter it to be the lake's one scheduler. Leaving stops its jobs, and keeps what they fetched."""

    def __init__(self, store: Store, settings: Settings, clock: Clock) -> None:
        self._store, self._settings, self._clock = store, settings, clock
        self._engine, self._exits = _Engine(), ExitStack()
        self._duties: dict[str, Duty] = {}
        self._basis: object = None  # what the duties were worked out from
        self._complaint: str | None = None
        self._ended: dict[str, Entry] = {}  # from the lanes' threads to `tick`, which alone keeps the roster
        self._failures: Counter[str] = Counter()
        self._own = threading.local()
        self._stopping, self._requested = threading.Event(), threading.Event()

    def __enter__(self) -> Self:
        bus = self._store.bus
        try:
            # `status` takes the lock for an instant, to see whether it is held.
            self._exits.enter_context(life_lock(self._store.root).acquire(timeout=0.5))
        except Timeout:
            raise UsageError(
                "A scheduler already runs for this lake. Stop it first, or see its jobs with `mdlake status`."
            ) from None
        self._roster = read_roster(self._store.root)
        self._roster.stopped = False
        self._exits.enter_context(bus.subscribed(GapFillRequest, lambda _: self._requested.set()))
        self._exits.enter_context(bus.subscribed(Progress, lambda _: self._stop_if_told()))
        self._requested.set()  # some may have come while no scheduler ran
        self._engine.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._exits:
            self._stopping.set()
            self._engine.shutdown()
            self._roster.jobs |= self._ended
            self._roster.stopped = not (kind and issubclass(kind, Exception))
            self._write()

    def run(self, stop: threading.Event) -> None:
        with self:
            ear = threading.Thread(target=self._listen, name="mdlake-events", daemon=True)
            ear.start()
            self._exits.callback(ear.join)
            while not stop.is_set():
                self.tick()
                stop.wait(1)

    def tick(self) -> None:
        """Follow the settings and the catalog, and start what is due."""
        before, hand = dict(self._roster.jobs), self._engine.in_hand
        self._follow_settings()
        for name in [name for name in list(self._ended) if not hand[name]]:
            self._roster.jobs[name] = self._ended.pop(name)
            self._failures[name] = self._failures[name] + 1 if self._roster.jobs[name].status == FAILED else 0
            if name in self._duties:
                self._enlist(self._duties[name])
        if self._requested.is_set() and not hand[GAP_FILL] and GAP_FILL in self._duties:
            self._requested.clear()
            self._enlist(self._duties[GAP_FILL], self._clock())
        self._engine.turn()
        due = {job.id: job.next_run_time for job in self._engine.get_jobs()}
        known = self._roster.jobs
        self._roster.jobs = {name: known.get(name, Entry()).due(due.get(name)) for name in self._duties}
        seen = self._roster.seen
        if self._roster.jobs != before or not seen or abs(self._clock() - seen) >= _BEAT:
            self._write()

    def settle(self) -> None:
        """Run all that is due now, and all that follows from it, to its end."""
        engine = self._engine
        while True:
            self.tick()
            with engine.changed:
                engine.changed.wait_for(lambda: not any(engine.in_hand.values()))
            if not self._ended:
                return

    def _follow_settings(self) -> None:
        try:
            settings, snapshot, now = load_settings(self._store.root), self._store.snapshot(), self._clock()
            basis = settings, snapshot.parts(tables.INSTRUMENTS), now.date()
            if basis != self._basis:
                routing.check_providers(settings)
                self._duties = {duty.name: duty for duty in duties(snapshot, settings, now)}
                self._settings, self._basis = settings, basis
                self._engine.remove_all_jobs()
                for duty in self._duties.values():
                    self._enlist(duty)
            self._complaint = None
        except (MdlakeError, OSError) as error:
            if str(error) != self._complaint:
                self._tell(f"{error} Until then, the scheduler keeps its last good settings.")
            self._complaint = str(error)

    def _enlist(self, duty: Duty, due: datetime | None = None) -> None:
        entry, now = self._roster.jobs.get(duty.name, Entry()), self._clock()
        due = due or duty.first_due(entry, now)
        pause = timedelta(minutes=self._settings.schedule.retry_minutes)
        if duty.is_refresh and due and (resumes := self._resume_time(entry)):
            due = min(due, max(resumes, now))
        # After waking, the network is often not up yet, and the next close is a day away.
        elif duty.is_refresh and due and entry.last and pause and 0 < self._failures[duty.name] <= _RETRIES:
            due = min(due, max(entry.last + pause, now))
        if due:
            place = {"id": duty.name, "executor": duty.lane, "replace_existing": True}
            self._engine.add_job(self._perform, duty.trigger, [duty], next_run_time=due, **place)

    def _resume_time(self, entry: Entry) -> datetime | None:
        """Return when the quota that cut a job's last run short is back, if one did."""
        if not entry.run or entry.status == DONE:
            return None
        resumes = resume_time(Context(self._store, self._settings, self._clock), entry.run)
        # A market that got nothing of the quota last time goes ahead of one that did.
        return resumes and resumes + timedelta(seconds=entry.status != FAILED)

    def _perform(self, duty: Duty) -> None:
        self._own.thread, began = True, self._clock()
        try:
            self._stop_if_told()
            report = self._scan(duty) if duty.name == CONTINUITY_SCAN else self._work(duty)
            entry = Entry(None, began, DONE)
            if report:
                entry = Entry(None, began, report.status, report.run, _trouble(report))
        except KeyboardInterrupt:
            return  # with no entry, it is made up for at the next start
        except Exception as error:
            told = str(error) if isinstance(error, MdlakeError) else f"{type(error).__name__}: {error}"
            report, entry = None, Entry(None, began, FAILED, None, told)
        self._ended[duty.name] = entry
        if report or entry.message:
            rows = f", {report.inserted:,} new bars in run {report.run}" if report else ""
            self._tell(f"{duty.name}: {entry.status}{rows}. {entry.message or ''}".strip())

    def _work(self, duty: Duty) -> Report | None:
        # A limit on spending goes by the settings object, and each run is to have its own.
        return duty.work(Context(self._store, deepcopy(self._settings), self._clock))

    def _scan(self, duty: Duty) -> Report | None:
        """After a sleep every series is overdue, and its own job is about to fetch it."""
        self._requested.set()  # a failed gap's pause may be over
        now, entries = self._clock(), self._roster.jobs | self._ended
        rested = now - timedelta(minutes=self._settings.schedule.overdue_minutes)
        lasts = [
            (each, entries.get(name, Entry()).last) for name, each in self._duties.items() if each.fetches
        ]
        behind = any(
            (each.due_after(last) or now) < rested if last else each.is_refresh for each, last in lasts
        )
        return None if behind else self._work(duty)

    def _stop_if_told(self) -> None:
        """A job reports progress between fetches, and knows how to take an interrupt there."""
        if self._stopping.is_set() and getattr(self._own, "thread", False):
            raise KeyboardInterrupt

    def _listen(self) -> None:
        """Others' fills are recorded by the listener, and their requests reach the bus."""
        while not self._stopping.is_set():
            settings = self._settings
            try:
                with Listener(self._store, settings, self._clock) as listener:
                    while settings == self._settings and not self._stopping.is_set():
                        listener.poll()
            except Exception as error:
                self._tell(f"Not listening for events: {error}")
                self._stopping.wait(_BEAT.seconds)

    def _write(self) -> None:
        self._roster.seen = self._clock()
        write_roster(self._store.root, self._roster)

    def _tell(self, message: str) -> None:
        self._store.bus.publish(Notice(message))


def _trouble(report: Report) -> str | None:
    # A refresh's message already says how many wait for a quota.
    failed = report.failures.filter(
        pl.col("cause").ne_missing(Cause.RATE_LIMITED.value) | (not report.message)
    )
    failures = [f"{symbol}: {reason}" for symbol, _, _, reason in failed.head(1).iter_rows()]
    others = failed["symbol"].n_unique() - 1
    more = [f"And {others:,} more."] * (others > 0)
    return " ".join(filter(None, [*failures, *more, report.message])) or None
