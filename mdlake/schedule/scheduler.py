"""The scheduler, which drives APScheduler's triggers and executors from its own `tick`.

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
from mdlake.catalog.metrics import with_own_names
from mdlake.config import load_settings
from mdlake.events import GapFillRequest, Notice, Progress
from mdlake.ledger.report import Report
from mdlake.ledger.runs import CONTINUITY_SCAN, DONE, FAILED, GAP_FILL
from mdlake.model.errors import MdlakeError, UsageError
from mdlake.pipeline import Context
from mdlake.pipeline.listener import Listener
from mdlake.pipeline.plan import resume_time
from mdlake.providers.contract import Cause
from mdlake.schedule.state import JobState, read_state, scheduler_lock, write_state
from mdlake.schedule.timetable import QUEUES, Job, list_jobs
from mdlake.store import tables

_HEARTBEAT = timedelta(minutes=1)
_RETRIES = 3


class Scheduler:
    """The lake's only scheduler, as a context manager. Leaving it stops the jobs and keeps their bars."""

    def __init__(self, context: Context) -> None:
        self._store, self._settings, self._clock = context.store, context.settings, context.clock
        self._write_digest = context.write_digest
        self._engine, self._exits = _Engine(), ExitStack()
        self._jobs: dict[str, Job] = {}
        self._inputs: object = None  # what the jobs were planned from
        self._settings_error: str | None = None
        self._ended: dict[str, JobState] = {}  # filled by the jobs' threads, and moved to `_state` by `tick`
        self._failures: Counter[str] = Counter()
        self._local = threading.local()
        self._stopping, self._requested = threading.Event(), threading.Event()

    def __enter__(self) -> Self:
        bus = self._store.bus
        try:
            # `status` takes the lock for an instant, to see whether it is held.
            self._exits.enter_context(scheduler_lock(self._store.root).acquire(timeout=0.5))
        except Timeout:
            raise UsageError(
                "A scheduler already runs for this lake. Stop it first, or see its jobs with `mdlake status`."
            ) from None
        self._state = read_state(self._store.root)
        self._state.stopped = False
        self._exits.enter_context(bus.subscribed(GapFillRequest, lambda _: self._requested.set()))
        self._exits.enter_context(bus.subscribed(Progress, lambda _: self._stop_if_asked()))
        self._requested.set()  # some may have come while no scheduler ran
        self._engine.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._exits:
            self._stopping.set()
            self._engine.shutdown()
            self._state.jobs |= self._ended
            self._state.stopped = not (kind and issubclass(kind, Exception))
            self._write()

    def run(self, stop: threading.Event) -> None:
        with self:
            listener = threading.Thread(target=self._listen, name="mdlake-events", daemon=True)
            listener.start()
            self._exits.callback(listener.join)
            while not stop.is_set():
                self.tick()
                stop.wait(1)

    def tick(self) -> None:
        """Follow the settings and the catalog, and start what is due."""
        before, active = dict(self._state.jobs), self._engine.active
        self._follow_settings()
        for name in [name for name in list(self._ended) if not active[name]]:
            self._state.jobs[name] = self._ended.pop(name)
            self._failures[name] = self._failures[name] + 1 if self._state.jobs[name].status == FAILED else 0
            if name in self._jobs:
                self._schedule(self._jobs[name])
        if self._requested.is_set() and not active[GAP_FILL] and GAP_FILL in self._jobs:
            self._requested.clear()
            self._schedule(self._jobs[GAP_FILL], self._clock())
        self._engine.start_due_jobs()
        due = {each.id: each.next_run_time for each in self._engine.get_jobs()}
        known = self._state.jobs
        self._state.jobs = {name: known.get(name, JobState()).due(due.get(name)) for name in self._jobs}
        seen = self._state.seen
        if self._state.jobs != before or not seen or abs(self._clock() - seen) >= _HEARTBEAT:
            self._write()

    def settle(self) -> None:
        """Run every job that is due now, and any that those trigger, until none is left."""
        engine = self._engine
        while True:
            self.tick()
            with engine.changed:
                engine.changed.wait_for(lambda: not any(engine.active.values()))
            if not self._ended:
                return

    def _follow_settings(self) -> None:
        try:
            settings, snapshot, now = load_settings(self._store.root), self._store.snapshot(), self._clock()
            settings = with_own_names(settings, snapshot)
            inputs = settings, snapshot.parts(tables.INSTRUMENTS), now.date()
            if inputs != self._inputs:
                routing.check_providers(settings)
                self._jobs = {job.name: job for job in list_jobs(snapshot, settings, now)}
                self._settings, self._inputs = settings, inputs
                self._engine.remove_all_jobs()
                for job in self._jobs.values():
                    self._schedule(job)
            self._settings_error = None
        except (MdlakeError, OSError) as error:
            if str(error) != self._settings_error:
                self._notify(f"{error} Until then, the scheduler keeps its last good settings.")
            self._settings_error = str(error)

    def _schedule(self, job: Job, due: datetime | None = None) -> None:
        state, now = self._state.jobs.get(job.name, JobState()), self._clock()
        due = due or job.first_due(state, now)
        pause = timedelta(minutes=self._settings.schedule.retry_minutes)
        if job.is_refresh and due and (resumes := self._resume_time(state)):
            due = min(due, max(resumes, now))
        # After waking, the network is often not up yet, and the next close is a day away.
        elif job.is_refresh and due and state.last and pause and 0 < self._failures[job.name] <= _RETRIES:
            due = min(due, max(state.last + pause, now))
        if due:
            place = {"id": job.name, "executor": job.queue, "replace_existing": True}
            self._engine.add_job(self._run_job, job.trigger, [job], next_run_time=due, **place)

    def _resume_time(self, state: JobState) -> datetime | None:
        """Return when to repeat a job whose last run was cut short by a quota, or came too early."""
        if not state.run:
            return None
        resumes = resume_time(Context(self._store, self._settings, self._clock), state.run)
        # A market that got nothing of the quota last time goes ahead of one that did.
        return resumes and resumes + timedelta(seconds=state.status != FAILED)

    def _run_job(self, job: Job) -> None:
        self._local.thread, began = True, self._clock()
        try:
            self._stop_if_asked()
            report = self._scan(job) if job.name == CONTINUITY_SCAN else self._work(job)
            state = JobState(None, began, DONE)
            if report:
                state = JobState(None, began, report.status, report.run, _describe_failures(report))
        except KeyboardInterrupt:
            return  # nothing is recorded, so the job runs again at the next start
        except Exception as error:
            message = str(error) if isinstance(error, MdlakeError) else f"{type(error).__name__}: {error}"
            report, state = None, JobState(None, began, FAILED, None, message)
        self._ended[job.name] = state
        if report or state.message:
            rows = f", {report.inserted:,} new bars in run {report.run}" if report else ""
            self._notify(f"{job.name}: {state.status}{rows}. {state.message or ''}".strip())

    def _work(self, job: Job) -> Report | None:
        # A cost limit is tracked for each settings object, so every run gets its own copy.
        return job.work(Context(self._store, deepcopy(self._settings), self._clock, self._write_digest))

    def _scan(self, job: Job) -> Report | None:
        """Scan for overdue series, unless a fetch is itself overdue, as after a sleep, and about to run."""
        self._requested.set()  # a failed gap's pause may be over
        now, states = self._clock(), self._state.jobs | self._ended
        deadline = now - timedelta(minutes=self._settings.schedule.overdue_minutes)
        lasts = [
            (each, states.get(name, JobState()).last) for name, each in self._jobs.items() if each.fetches
        ]
        behind = any(
            (each.due_after(last) or now) < deadline if last else each.is_refresh for each, last in lasts
        )
        return None if behind else self._work(job)

    def _stop_if_asked(self) -> None:
        """Interrupt a job. This is called on its progress events, where it can safely be interrupted."""
        if self._stopping.is_set() and getattr(self._local, "thread", False):
            raise KeyboardInterrupt

    def _listen(self) -> None:
        """Record other programs' fills, and pass their gap requests to the bus."""
        while not self._stopping.is_set():
            settings = self._settings
            try:
                with Listener(self._store, settings, self._clock) as listener:
                    while settings == self._settings and not self._stopping.is_set():
                        listener.poll()
            except Exception as error:
                self._notify(f"Not listening for events: {error}")
                self._stopping.wait(_HEARTBEAT.seconds)

    def _write(self) -> None:
        self._state.seen = self._clock()
        write_state(self._store.root, self._state)

    def _notify(self, message: str) -> None:
        self._store.bus.publish(Notice(message))


class _Engine(BaseScheduler):  # type: ignore[misc]
    """An APScheduler with no thread of its own, which counts the jobs that are queued or running."""

    def __init__(self) -> None:
        super().__init__(
            timezone=UTC,
            executors={queue: ThreadPoolExecutor(1) for queue in QUEUES},
            job_defaults={"coalesce": True, "max_instances": 1, "misfire_grace_time": None},
            logger=logging.Logger(__name__, logging.ERROR),  # a job that has to wait needs no warning
        )
        self.active: Counter[str] = Counter()
        self.changed = threading.Condition()
        ends = events.EVENT_JOB_EXECUTED | events.EVENT_JOB_ERROR
        self.add_listener(self._count, events.EVENT_JOB_SUBMITTED | ends)

    def start_due_jobs(self) -> None:
        self._process_jobs()

    def wakeup(self) -> None:
        """Do nothing, since `tick` is called every second anyway."""

    def shutdown(self, wait: bool = True) -> None:
        super().shutdown(wait)

    def _count(self, event: Any) -> None:
        with self.changed:
            self.active[event.job_id] += 1 if event.code == events.EVENT_JOB_SUBMITTED else -1
            self.changed.notify_all()


def _describe_failures(report: Report) -> str | None:
    # A refresh's message already says how many wait for a quota.
    failed = report.failures.filter(
        pl.col("cause").ne_missing(Cause.RATE_LIMITED.value) | (not report.message)
    )
    failures = [f"{symbol}: {reason}" for symbol, _, _, reason in failed.head(1).iter_rows()]
    others = failed["symbol"].n_unique() - 1
    more = [f"And {others:,} more."] * (others > 0)
    return " ".join(filter(None, [*failures, *more, report.message])) or None
