"""Requesting a job's days, and committing them as they arrive.

Each stretch of days comes after its splits and dividends, so that no bar is ever stored without them.
Replies are taken in the order of their days, which keeps each instrument's range of days unbroken.
"""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date, timedelta

import polars as pl

from mdlake.events import Notice, Progress
from mdlake.model import calendars
from mdlake.model.enums import ActionKind
from mdlake.model.text import counted
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline.commit import Commit
from mdlake.pipeline.run import Run
from mdlake.pipeline.whole_market import progress
from mdlake.pipeline.whole_market.deliver import Actions, Part, answer_failed, deliver, fail, unpublished_days
from mdlake.pipeline.whole_market.plan import Job, Leg
from mdlake.providers.bulk_tasks import BulkDownload, BulkReply
from mdlake.providers.contract import BULK_ACTIONS, BULK_BARS, BulkRequest, Cause, ProviderError
from mdlake.providers.rate_limit import budget_of
from mdlake.providers.request_queue import run_tasks
from mdlake.providers.tasks import too_old

# The sessions whose actions are fetched together. The first bars should come soon, and a kill lose little.
_FIRST_STRETCH, _LONGEST_STRETCH = 15, 60
_EMPTY_AT_THE_END = 10  # this many empty sessions in a row mean that the provider has nothing older
_COMMIT_ROWS = 3_000_000
# Older dividends change every later bar's factor, so commits grow dearer, and they come ever more rarely.
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 5, 300
_LONG_SECONDS = 300


class _StoppedError(Exception):
    """A request has failed without which the job cannot go on."""

    def __init__(self, error: ProviderError) -> None:
        self.error = error


@dataclass
class _Reading:
    """The replies of one leg that wait for the next commit."""

    leg: Leg
    left: list[date]  # the days that have had no reply yet
    days: list[BulkReply] = field(default_factory=list)
    actions: list[Actions] = field(default_factory=list)
    ends_history: bool = False


def load(run: Run, job: Job, title: str) -> Job | None:
    """Fetch and store a job's days. Return the job as it ends, or None if its provider was given up on."""
    return _Load(run, job, title).run()


class _Load:
    def __init__(self, run: Run, job: Job, title: str) -> None:
        self._run, self._job, self._title = run, job, title
        self._readings = [_Reading(leg, list(leg.days)) for leg in job.legs]
        self._total = sum(len(leg.days) for leg in job.legs)
        self._splits = [pl.DataFrame(schema=BULK_ACTIONS)]
        self._has_rows = progress.reads(run.store.snapshot(), job.source, progress.BARS)["rows"].sum() > 0
        self._wait, self._since = _FIRST_WAIT_SECONDS, time.monotonic()

    def run(self) -> Job | None:
        self._announce()
        try:
            for reading in self._readings:
                if not any(each.ends_history for each in self._readings):
                    self._read(reading)
        except KeyboardInterrupt:
            self._commit()
            raise
        except _StoppedError as stop:
            self._commit(last=True, error=stop.error)
            return None
        self._run.store.bus.publish(Progress("Storing bars and features", 0, None))
        self._commit(last=True)
        return self._job

    def _announce(self) -> None:
        job, bus = self._job, self._run.store.bus
        seconds = self._total * budget_of(job.provider).interval
        if seconds > _LONG_SECONDS:
            bus.publish(
                Notice(
                    f"Loading {counted(self._total, 'day')} of the {job.market.code} market from "
                    f"{job.provider.name}, which takes at least {seconds / 60:,.0f} minutes at its rate. "
                    "You can use the lake meanwhile. If you stop, the next refresh goes on from there."
                )
            )
        bus.publish(Progress(self._title, 0, self._total))

    def _read(self, reading: _Reading) -> None:
        leg, empty = reading.leg, 0
        for days in _stretches(leg):
            try:
                reading.actions += self._actions(leg, min(days), max(days))
            except _StoppedError as stop:
                if not (leg.backward and stop.error.cause is Cause.TOO_OLD):
                    raise
                reading.ends_history = True
                return
            if not leg.bars:
                reading.left.clear()
                return
            with closing(self._days(days)) as replies:
                for reply in replies:
                    cause = reply.error and reply.error.cause
                    if reply.error and (reply.halted or cause in (Cause.RATE_LIMITED, Cause.REFUSED)):
                        raise _StoppedError(reply.error)
                    if leg.backward and cause is Cause.TOO_OLD and not self._job.fills:
                        reading.ends_history = True
                        return
                    reading.days.append(reply)
                    reading.left.remove(reply.request.last)
                    self._has_rows |= reply.page.rows.height > 0
                    empty = 0 if reply.error or reply.page.rows.height else empty + 1
                    if leg.backward and not self._job.fills and self._has_rows and empty >= _EMPTY_AT_THE_END:
                        reading.ends_history = True
                        return
                    left = sum(len(each.left) for each in self._readings)
                    self._run.store.bus.publish(Progress(self._title, self._total - left, self._total))
                    if left:
                        self._commit_if_due()

    def _days(self, days: Sequence[date]) -> Generator[BulkReply, None, None]:
        """Yield the replies in the order of `days`."""
        job, arrived, due = self._job, {}, list(days)
        tasks = [
            BulkDownload(job.provider, job.provider.market_day, BULK_BARS, self._request(day, day))
            for day in days
        ]
        with closing(run_tasks((tasks.pop(0) for _ in days), self._commit_if_due)) as replies:
            for reply in replies:
                arrived[reply.request.last] = reply
                while due and due[0] in arrived:
                    yield arrived.pop(due.pop(0))

    def _actions(self, leg: Leg, first: date, last: date) -> Iterator[Actions]:
        job = self._job
        if last == job.sessions[-1]:  # a split may have taken effect since that session
            last = calendars.local_date(job.market, job.now)
        for kind in leg.actions:
            since = job.first_action_day(first)
            since = min(since, self._recent_actions_start(kind, since)) if leg.recent else since
            task = BulkDownload.of_actions(job.provider, self._request(since, last), (kind,))
            reply = task.run(self._commit_if_due)
            if reply.error:
                raise _StoppedError(reply.error)
            if kind is ActionKind.SPLIT:
                self._splits.append(reply.page.rows)
            yield Actions(kind, since, last, reply.page.rows)

    def _recent_actions_start(self, kind: ActionKind, needed: date) -> date:
        """Go back up to `action_days`, as far as the actions should fit on the pages that are needed."""
        job, per_page = self._job, self._job.provider.bulk.actions_per_page
        if per_page is None:
            return needed
        known = progress.reads(self._run.store.snapshot(), job.source, kind).drop_nulls("rows")
        # Tonight's count is not known yet, so leave room for a busy day.
        expected = pl.col("rows").cum_sum(reverse=True) + pl.col("rows").tail(60).max()
        known = known.with_columns(pages=(expected / per_page).ceil())
        pages = max([1, *known.filter(pl.col("date") >= needed)["pages"]])
        too_many = known.filter(pl.col("pages") > pages)["date"]
        window = job.now.date() - timedelta(days=self._run.settings.refresh.action_days)
        return max([window, *(day + timedelta(days=1) for day in too_many.tail(1))])

    def _request(self, first: date, last: date) -> BulkRequest:
        return BulkRequest(self._job.market, first, last, self._job.now)

    def _commit_if_due(self) -> None:
        waiting = [each for each in self._readings if each.days]
        if not waiting or not self._can_be_cut(waiting[-1]):
            return
        rows = sum(reply.page.rows.height for each in waiting for reply in each.days)
        if rows >= _COMMIT_ROWS or time.monotonic() - self._since >= self._wait:
            self._commit()
            self._run.store.sweep()
            self._wait, self._since = min(2 * self._wait, _LONGEST_WAIT_SECONDS), time.monotonic()

    def _can_be_cut(self, reading: _Reading) -> bool:
        """Return whether a commit may end here: with a day that has bars, and not inside the overlap."""
        overlap = self._run.settings.refresh.overlap_days
        enough = reading.leg.backward or not reading.left or len(reading.days) > 2 * overlap
        return enough and reading.days[-1].page.rows.height > 0

    def _commit(self, last: bool = False, error: ProviderError | None = None) -> None:
        parts = [part for reading in self._readings if (part := self._take(reading))]
        if not parts and not last:
            return
        with self._run.commit() as commit:
            for part in parts:
                self._report_days(commit, part)
                self._job = deliver(commit, self._job, part, pl.concat(self._splits))
            if error:
                self._report_stop(commit, error)
            elif last:
                self._report_limit(commit)

    def _take(self, reading: _Reading) -> Part | None:
        """Take a leg's waiting replies, with the actions of the same days."""
        leg, days = reading.leg, sorted(reading.days, key=lambda reply: reply.request.last)
        reading.days = []
        if not leg.bars:
            lists, reading.actions = reading.actions, []
            return Part(leg, [], lists) if lists else None
        if not days:
            return Part(leg, [], [], True) if reading.ends_history else None
        first, last = days[0].request.last, days[-1].request.last
        since = date.min if leg.recent and first == leg.days[0] else self._job.first_action_day(first)
        until = date.max if last == self._job.sessions[-1] else last
        lists = [each.within(since, until) for each in reading.actions]
        return Part(leg, days, [each for each in lists if each.first <= each.last], reading.ends_history)

    def _report_days(self, commit: Commit, part: Part) -> None:
        job = self._job
        for reply in part.days:
            if reply.error and not part.leg.audit:
                fail(commit, job, [reply.request.last], reply.error)
        if (late := unpublished_days(job, part.days)) and not job.fills:
            first, last = late[0].request.last, late[-1].request.last
            commit.log.add_message(
                f"{job.provider.name} has not published the {job.market.code} market's bars of "
                f"{first if first == last else f'{first} to {last}'} yet. The next refresh asks again."
            )

    def _report_stop(self, commit: Commit, error: ProviderError) -> None:
        job, unread = self._job, [each for each in self._readings if each.left and not each.leg.audit]
        for reading in unread:
            fail(commit, job, reading.left, error, everyone=reading.leg.recent)
            # Days before a series' first bar are no gap, and the gaps of stored days keep their answers.
            if reading.leg.recent or not job.is_tracked:
                answer_failed(commit, job, reading.left, error)
        left = sum(len(each.left) for each in unread)
        if job.is_tracked and 0 < left < self._total:
            commit.log.add_message(
                f"{self._total - left:,} of {self._total:,} days of the {job.market.code} market are stored, "
                "and the next refresh goes on from there."
            )

    def _report_limit(self, commit: Commit) -> None:
        """Fail the instruments for which the user asked for more history than the provider has."""
        job = self._job
        if not (job.deliberate and job.is_tracked):
            return
        refused = [day for each in self._readings if each.ends_history for day in each.left]
        oldest = job.next_session(max(refused)) if refused else job.sessions[0]
        before = calendars.sessions(job.market, min(job.wants["start"].drop_nulls(), default=oldest), oldest)
        if days := list(before["date"].filter(before["date"] < oldest)):
            error = too_old(job.provider, Timeframe.D1, calendars.day_start(job.market, oldest))
            fail(commit, job, days, error, everyone=True)


def _stretches(leg: Leg) -> Iterator[Sequence[date]]:
    """Divide history into stretches. New days stay together, since they may need each other's splits."""
    at, size = 0, _FIRST_STRETCH if leg.backward else len(leg.days)
    while at < len(leg.days):
        yield leg.days[at : at + size]
        at, size = at + size, min(2 * size, _LONGEST_STRETCH)
