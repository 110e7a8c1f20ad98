"""The request queue: which call to a provider goes next, when it goes, and when to stop calling.

Each provider has its own queue and worker threads. A failed task waits out its backoff in the queue, not in a
worker, so it delays no other task. If one call makes several requests, each waits its turn and is counted.

A streak of failures may mean a few bad symbols or an outage. To tell which, new tasks are then drawn from all
over the queue. Once the streak is long, only the tasks in it are retried. If they still fail, the provider is
halted, and its remaining tasks fail with one message.

A rate limit without Retry-After pauses the whole queue, for longer each time, and calls then go one at a
time. If the provider answers again, the rate is halved. If it does not, or its known quota was nearly spent,
it has cut us off. It is then halted, and the quota records when to try again.
"""

import heapq
import threading
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from math import inf
from queue import Empty, Full, Queue
from time import perf_counter
from typing import ClassVar, Generic, TypeVar

from mdlake.model.text import counted
from mdlake.providers.contract import Cause, Provider, ProviderError, QuotaSpent
from mdlake.providers.rate_limit import PACER, backoff, budget_of

Result = TypeVar("Result")

_STREAK_SYMBOLS = 12
_STREAK_PAUSES = 6
_RATE_LIMIT_BACKOFFS = (8, 16, 32, 64)  # multiples of backoff_seconds: by default, a minute in all

_AHEAD = 32  # results that may wait for a slow consumer
_POLL_SECONDS = 0.1  # an endless wait cannot be interrupted on Windows


class ProviderTask(ABC, Generic[Result]):
    """A piece of work that takes one or more calls to a provider."""

    reveals_quota: ClassVar[bool] = True  # whether a cut-off of this task also applies to bars

    def __init__(self, provider: Provider, symbol: str) -> None:
        self.provider = provider
        self.symbol = symbol
        self.failures = 0  # of the current call

    def begin(self) -> Result | None:
        """Return the result if no call is needed."""
        return None

    @abstractmethod
    def advance(self) -> Result | None:
        """Make one call, and return the result if it was the last."""

    @abstractmethod
    def result(self, error: ProviderError, halted: bool = False) -> Result:
        """Return the result of a task that has failed for good."""


def run_tasks(
    tasks: Iterable[ProviderTask[Result]], while_waiting: Callable[[], None] = lambda: None
) -> Generator[Result, None, None]:
    """Yield each task's result as it completes. Closing the generator abandons the rest at once."""
    by_provider: dict[Provider, deque[ProviderTask[Result]]] = defaultdict(deque)
    for task in tasks:
        by_provider[task.provider].append(task)
    total = sum(map(len, by_provider.values()))
    queues = [RequestQueue(provider, own) for provider, own in by_provider.items()]
    results: Queue[Result | BaseException] = Queue(_AHEAD)
    closed = threading.Event()

    def deliver(result: Result | BaseException) -> None:
        while not closed.is_set():
            with suppress(Full):
                return results.put(result, timeout=_POLL_SECONDS)
        return None

    def work(queue: RequestQueue[Result]) -> None:
        try:
            for result in queue.work():
                deliver(result)
        except BaseException as fault:  # otherwise the consumer would wait forever
            deliver(fault)

    try:
        # Daemon threads, since a pool would hold up the exit until a hung socket timed out.
        for queue in queues:
            for _ in range(queue.workers):
                threading.Thread(target=work, args=(queue,), name="mdlake-fetch", daemon=True).start()
        for _ in range(total):
            yield _next(results, while_waiting)
    finally:
        for queue in queues:
            queue.stop()
        closed.set()


def _next(results: Queue[Result | BaseException], while_waiting: Callable[[], None]) -> Result:
    while True:
        with suppress(Empty):
            result = results.get(timeout=_POLL_SECONDS)
            if isinstance(result, BaseException):
                raise result
            return result
        while_waiting()


@dataclass
class _Streak:
    """The failures since the provider last answered."""

    began: dict[str, float] = field(default_factory=dict)  # when each symbol first failed
    pauses: list[float] = field(default_factory=list)  # the successive waits that the provider asked for
    own_pauses: list[float] = field(default_factory=list)  # the waits we chose when it asked for none
    cut_off: bool = False
    final_error: ProviderError | None = None  # set once waiting has been tried, and has not helped

    @property
    def long(self) -> bool:
        return len(self.began) >= _STREAK_SYMBOLS


class RequestQueue(Generic[Result]):
    def __init__(self, provider: Provider, tasks: deque[ProviderTask[Result]]) -> None:
        """Take over `tasks` and empty it, so that nothing keeps the pages of finished tasks in memory."""
        self.workers = min(provider.settings.concurrency or provider.default_concurrency, len(tasks))
        self._provider = provider
        self._settings = provider.settings
        self._budget = budget_of(provider)
        self._quota = self._budget.quota
        self._reveals_quota = all(task.reveals_quota for task in tasks)
        self._changed = threading.Condition()
        self._new = tasks
        # A heap of retries and further pages, by the time when each is due.
        self._waiting: list[tuple[float, int, ProviderTask[Result]]] = []
        # Tasks that ran out of attempts under a rate limit, which may yet prove to be a cut-off.
        self._rate_limited: list[tuple[ProviderTask[Result], ProviderError]] = []
        self._order = count()
        self._first_tries = 0  # in flight, and so still able to end a streak
        self._in_flight = 0
        self._streak = _Streak()
        self._halt: ProviderError | None = None
        self._stopped = False

    def work(self) -> Iterator[Result]:
        """Run tasks on this thread and yield their results, until nothing is queued."""
        while taken := self._take():
            if result := self._attempt(taken) if isinstance(taken, ProviderTask) else taken:
                yield result
        yield from self._rate_limited_results()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            if self._quota:
                self._quota.sync()
            self._changed.notify_all()

    def _take(self) -> ProviderTask[Result] | Result | None:
        """Wait until a task may make a call, and return it. If it needs no call, return its result."""
        with self._changed:
            while not self._stopped and (self._new or self._waiting):
                now = perf_counter()
                self._halt = self._halt or self._reason_to_halt(now)
                if self._halt:
                    self._changed.notify_all()
                    left = self._waiting.pop()[2] if self._waiting else self._draw()
                    return left.result(self._halt, halted=True)
                retry_at = self._waiting[0][0] if self._waiting else inf
                may_start = self._new and not self._streak.long
                turn = max(self._budget.opens, now if may_start else retry_at)
                if self._in_flight and (self._streak.own_pauses or self._nearly_spent()):
                    turn = inf
                if turn > now:
                    self._changed.wait(min(turn - now, threading.TIMEOUT_MAX))
                    continue
                if retry_at <= now and not (may_start and self._streak.began):
                    task = heapq.heappop(self._waiting)[2]
                elif settled := (task := self._draw()).begin():
                    return settled
                self._budget.spend(now)
                self._in_flight += 1
                self._first_tries += not task.failures
                return task
        return None

    def _draw(self) -> ProviderTask[Result]:
        if self._streak.began:
            self._new.rotate(-round(len(self._new) * 0.618))  # the golden ratio spreads draws evenly
        return self._new.popleft()

    def _attempt(self, task: ProviderTask[Result]) -> Result | None:
        first_try, sent, result, error = not task.failures, perf_counter(), None, None
        after_cut_off = self._quota and self._quota.resumes
        sent_before = count()
        # Taking the task has paid for its first request.
        PACER.set(lambda: self._pace() if next(sent_before) else None)
        try:
            result = task.advance()
        except ProviderError as failure:
            error = failure
        except BaseException as fault:  # a Polars panic is not an Exception, and must not kill the worker
            reason = f"{type(fault).__name__}: {fault}"
            message = f"{self._provider.name}'s reply could not be read ({reason}). Try again later."
            error = ProviderError(Cause.BAD_REPLY, message)
        with self._changed:
            self._changed.notify_all()
            self._in_flight -= 1
            self._first_tries -= first_try
            if error is not None and (error.cause.transient or error.cause is Cause.REFUSED):
                return self._retry(task, error, sent)
            if self._quota:
                self._quota.count_answer()
                if after_cut_off:
                    self._quota.resume()
            self._end_streak(sent)
            if error is None and result is None:
                self._queue(task, 0)
        return task.result(error) if error else result

    def _pace(self) -> None:
        """Count the request that a call has just had answered, and wait until it may send its next."""
        with self._changed:
            if self._quota:
                self._quota.count_answer()
            while not (self._stopped or self._halt) and (wait := self._budget.opens - perf_counter()) > 0:
                self._changed.wait(min(wait, threading.TIMEOUT_MAX))
                self._halt = self._halt or self._reason_to_halt(perf_counter())
            if self._stopped or self._halt:
                raise self._halt or ProviderError(Cause.UNAVAILABLE, "The run was stopped.")
            self._budget.spend(perf_counter())

    def _end_streak(self, sent: float) -> None:
        if self._streak.own_pauses:
            if sent < self._budget.paused_until:
                return  # this call was sent before the rate limit, so its success proves nothing
            self._budget.slow_down(self._settings)
        self._streak = _Streak()

    def _retry(self, task: ProviderTask[Result], error: ProviderError, sent: float) -> Result | None:
        """Queue the task again, or return its result if it has failed for good."""
        now, settings, streak = perf_counter(), self._settings, self._streak
        symbol = task.symbol
        unexplained = error.cause is Cause.RATE_LIMITED and not error.retry_after
        if not task.failures and symbol not in streak.began:
            if unexplained and sent >= self._budget.paused_until:
                self._pause(now)
            streak.began[symbol] = now
            if error.retry_after and sent >= self._budget.paused_until:
                streak.pauses.append(error.retry_after)
        if error.retry_after:
            self._budget.pause(now + error.retry_after)
        task.failures += 1
        spent = task.failures >= settings.attempts
        waited = symbol in streak.began and (spent or now - streak.began[symbol] > settings.max_wait_seconds)
        last_chance = spent and not (self._new or self._waiting or self._in_flight)
        if unexplained and self._quota and (last_chance or self._nearly_spent()):
            streak.cut_off = True
        if waited or streak.cut_off or self._pauses_exhausted():
            streak.final_error = error
        if error.cause is Cause.REFUSED and not self._halt:
            message = f"{error} The remaining requests to {self._provider.name} were not sent."
            self._halt = ProviderError(Cause.REFUSED, message, error.retry_after)
        if isinstance(error, QuotaSpent) and not self._halt:
            message = f"{error} Run again {self._resume_time(error.retry_after)}."
            self._halt = ProviderError(error.cause, message, error.retry_after)
        self._halt = self._halt or self._reason_to_halt(now)
        if self._halt:
            return task.result(self._halt, halted=True)
        if spent and unexplained:
            self._rate_limited.append((task, error))
            return None
        if spent:
            return task.result(error)
        earlier = task.failures - 1
        wait = self._rate_limit_backoff(earlier) if unexplained else backoff(settings, earlier)
        self._queue(task, now + (error.retry_after or wait))
        return None

    def _rate_limited_results(self) -> list[Result]:
        """Fail the rate-limited tasks once the queue is done, so that all share a cut-off's one message."""
        with self._changed:
            if self._new or self._waiting or self._in_flight:
                return []
            failed, self._rate_limited = self._rate_limited, []
            cut_off = self._halt if self._halt and self._halt.cause is Cause.RATE_LIMITED else None
        return [task.result(cut_off or error) for task, error in failed]

    def _pause(self, now: float) -> None:
        """Pause the queue after a rate limit without Retry-After, for up to `max_wait_seconds` in all."""
        pauses = self._streak.own_pauses
        left = self._settings.max_wait_seconds - sum(pauses)
        if left <= 0:
            self._streak.cut_off = True
        else:
            pauses.append(min(self._rate_limit_backoff(len(pauses)), left))
            self._budget.pause(now + pauses[-1])

    def _rate_limit_backoff(self, failures: int) -> float:
        multiple = _RATE_LIMIT_BACKOFFS[min(failures, len(_RATE_LIMIT_BACKOFFS) - 1)]
        return min(multiple * self._settings.backoff_seconds, self._settings.max_wait_seconds)

    def _nearly_spent(self) -> bool:
        return self._quota is not None and self._quota.nearly_spent(self._in_flight)

    def _queue(self, task: ProviderTask[Result], due: float) -> None:
        heapq.heappush(self._waiting, (due, next(self._order), task))

    def _pauses_exhausted(self) -> bool:
        pauses = self._streak.pauses
        return len(pauses) >= _STREAK_PAUSES or sum(pauses) > self._settings.max_wait_seconds

    def _reason_to_halt(self, now: float) -> ProviderError | None:
        name, wait = self._provider.name, self._budget.paused_until - now
        if self._budget.paused_until > now + self._settings.max_wait_seconds:
            message = (
                f"{name} asks for a pause of {wait:.0f} s, so its remaining requests were not sent. "
                f"Run again {self._resume_time(wait)}, or raise max_wait_seconds under "
                f"[providers.{name}] in lake.toml."
            )
            return ProviderError(Cause.RATE_LIMITED, message, wait)
        streak = self._streak
        if not streak.final_error or self._first_tries:
            return None
        if not (streak.long or streak.cut_off or self._pauses_exhausted()):
            return None
        if streak.final_error.cause is Cause.RATE_LIMITED and self._quota and self._reveals_quota:
            message = (
                f"Not fetched, because {name}'s request limit was reached. "
                f"Run again {self._resume_time(None)}."
            )
            if not self._quota.limit:  # it has answered nothing, so the cause may be more than a quota
                message += f" The last error: {streak.final_error}"
        else:
            message = (
                f"{name} failed for {counted(len(streak.began), 'symbol')} in a row, so its remaining "
                "requests were not sent. The next run goes on from here. "
                f"The last error: {streak.final_error}"
            )
        return ProviderError(streak.final_error.cause, message)

    def _resume_time(self, retry_after: float | None) -> str:
        """Record a cut-off in the quota, and return a phrase that says when it should end."""
        if self._quota and self._reveals_quota:
            return f"after {self._quota.cut_off(retry_after):%Y-%m-%d %H:%M} UTC"
        return "after that"
