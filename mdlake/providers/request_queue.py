"""One provider's queue: which request goes next and when, and when to give the provider up.

A failed request waits out its backoff in the queue, not in a worker, so it delays no other. Failures in a
row may be a few bad symbols or an outage. To tell which, new requests are then drawn from all over the
queue. Once the streak is long, only its members are retried. If that does not help, the provider is halted.

A rate limit that names no wait pauses the whole queue, for longer each time, and requests then go one at a
time. If the provider answers again, the rate is halved. If it does not, or its known quota was nearly spent
anyway, it has cut us off: it is halted, and the quota records when to come back.
"""

import heapq
import random
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from math import inf
from time import perf_counter
from typing import Any, ClassVar, Generic, TypeVar
from weakref import WeakKeyDictionary

from mdlake.config import ProviderSettings
from mdlake.model.text import counted
from mdlake.providers.contract import Cause, Provider, ProviderError
from mdlake.providers.quota import Quota

# What a lane queues: a piece of work that takes one or more calls to a provider.


Result = TypeVar("Result")


class ProviderTask(ABC, Generic[Result]):
    reveals_quota: ClassVar[bool] = True  # a cut-off of this work means that requests for bars are cut off

    def __init__(self, provider: Provider, symbol: str) -> None:
        self.provider = provider
        self.symbol = symbol
        self.failures = 0  # of the call now due

    def begin(self) -> Result | None:
        """The result, if no call is needed."""
        return None

    @abstractmethod
    def advance(self) -> Result | None:
        """Make one call. The result, if it was the last."""

    @abstractmethod
    def result(self, error: ProviderError, halted: bool = False) -> Result:
        """The result of giving up."""


# How soon a provider may be called again.
#
# Times are seconds on `perf_counter`, since `monotonic` moves in steps of 16 ms on Windows.


_SYNC_SECONDS = 1


@dataclass
class Budget:
    """Evenly spaced calls, the pause that the provider last asked for, and its quota if a lake keeps one."""

    spacing: float
    next_call: float = 0
    paused_until: float = 0
    quota: Quota | None = None
    synced: float = 0

    @property
    def opens(self) -> float:
        return max(self.next_call, self.paused_until)

    @property
    def interval(self) -> float:
        """The seconds between calls: the usual spacing, or a longer one after rate limits."""
        return max(self.spacing, self.quota.spacing if self.quota else 0)

    def spend(self, now: float) -> None:
        self.next_call = now + self.interval
        if self.quota and now - self.synced >= _SYNC_SECONDS:
            # The calls of other processes take turns from this one, so that together they keep the rate.
            self.next_call += min(self.quota.sync() * self.interval, 2 * _SYNC_SECONDS)
            self.synced = now

    def slow_down(self, settings: ProviderSettings) -> None:
        """Halve the rate. The bounds follow `backoff_seconds`, since an unlimited rate has no half."""
        if self.quota:
            doubled = max(2 * self.interval, settings.backoff_seconds / 4)
            self.quota.slow_down(min(doubled, 4 * max(self.spacing, settings.backoff_seconds)))

    def pause(self, until: float) -> None:
        self.paused_until = max(self.paused_until, until)


_budgets: WeakKeyDictionary[Provider, Budget] = WeakKeyDictionary()


def budget_of(provider: Provider) -> Budget:
    """A budget lasts as long as its provider, so that a second batch keeps the first one's pause."""
    rate = provider.settings.requests_per_second or provider.default_rate
    return _budgets.setdefault(provider, Budget(1 / rate))


def backoff(settings: ProviderSettings, failures: int) -> float:
    """Doubling with each failure. The jitter keeps many clients from returning at once."""
    longest = min(settings.backoff_seconds * 2.0 ** min(failures, 30), settings.max_wait_seconds)
    return longest * random.uniform(0.5, 1)


def retry_after(headers: Mapping[str, Any]) -> float | None:
    """The seconds that a reply asks us to wait, whether it gives a number or a date."""
    from urllib3 import HTTPHeaderDict, Retry, exceptions

    with suppress(KeyError, exceptions.InvalidHeader):
        # ccxt's asynchronous client hands over a plain dict, in the server's own letter case.
        return Retry().parse_retry_after(HTTPHeaderDict(dict(headers))["Retry-After"])
    return None


_STREAK_SYMBOLS = 12
_STREAK_PAUSES = 6
_RATE_LIMIT_BACKOFFS = (8, 16, 32, 64)  # multiples of backoff_seconds: by default, a minute in all


@dataclass
class _Streak:
    """The failures since the provider last answered."""

    began: dict[str, float] = field(default_factory=dict)  # when each symbol first failed
    pauses: list[float] = field(default_factory=list)  # each asked of a new request, after the one before
    own_pauses: list[float] = field(default_factory=list)  # likewise, where the provider named no wait
    cut_off: bool = False
    hopeless: ProviderError | None = None  # set once waiting has been tried, and has not helped

    @property
    def long(self) -> bool:
        return len(self.began) >= _STREAK_SYMBOLS


class RequestQueue(Generic[Result]):
    def __init__(self, provider: Provider, errands: deque[ProviderTask[Result]]) -> None:
        """The lane empties `errands`, so that nothing holds on to the pages of finished ones."""
        self.workers = min(provider.settings.concurrency or provider.concurrency, len(errands))
        self._provider = provider
        self._settings = provider.settings
        self._budget = budget_of(provider)
        self._quota = self._budget.quota
        self._reveals_quota = all(errand.reveals_quota for errand in errands)
        self._changed = threading.Condition()
        self._new = errands
        self._waiting: list[
            tuple[float, int, ProviderTask[Result]]
        ] = []  # a heap of retries and further pages
        self._order = count()
        self._first_tries = 0  # in flight, and so still able to end a streak
        self._in_flight = 0
        self._streak = _Streak()
        self._halt: ProviderError | None = None
        self._stopped = False

    def work(self) -> Iterator[Result]:
        """The results of one worker. It ends when nothing is queued."""
        while taken := self._take():
            if result := self._attempt(taken) if isinstance(taken, ProviderTask) else taken:
                yield result

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            if self._quota:
                self._quota.sync()
            self._changed.notify_all()

    def _take(self) -> ProviderTask[Result] | Result | None:
        """Wait for an errand's turn. One that needs no call comes back as its result."""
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
                    errand = heapq.heappop(self._waiting)[2]
                elif settled := (errand := self._draw()).begin():
                    return settled
                self._budget.spend(now)
                self._in_flight += 1
                self._first_tries += not errand.failures
                return errand
        return None

    def _draw(self) -> ProviderTask[Result]:
        if self._streak.began:
            self._new.rotate(-round(len(self._new) * 0.618))  # the golden ratio spreads draws evenly
        return self._new.popleft()

    def _attempt(self, errand: ProviderTask[Result]) -> Result | None:
        first_try, sent, result, error = not errand.failures, perf_counter(), None, None
        after_cut_off = self._quota and self._quota.resumes
        try:
            result = errand.advance()
        except ProviderError as failure:
            error = failure
        except BaseException as fault:  # a Polars panic is no Exception, and must not kill the worker
            reason = f"{type(fault).__name__}: {fault}"
            error = ProviderError(
                Cause.BAD_REPLY,
                f"{self._provider.name}'s reply could not be read ({reason}). Try again later.",
            )
        with self._changed:
            self._changed.notify_all()
            self._in_flight -= 1
            self._first_tries -= first_try
            if error is not None and (error.cause.transient or error.cause is Cause.REFUSED):
                return self._retry(errand, error, sent)
            if self._quota:
                self._quota.count_answer()
                if after_cut_off:
                    self._quota.resume()
            self._end_streak(sent)
            if error is None and result is None:
                self._queue(errand, 0)
        return errand.result(error) if error else result

    def _end_streak(self, sent: float) -> None:
        if self._streak.own_pauses:
            if sent < self._budget.paused_until:
                return  # it was on its way before the rate limit, and says nothing about it
            self._budget.slow_down(self._settings)
        self._streak = _Streak()

    def _retry(self, errand: ProviderTask[Result], error: ProviderError, sent: float) -> Result | None:
        """Queue the errand again, or return its result if it has failed for good."""
        now, settings, streak = perf_counter(), self._settings, self._streak
        symbol = errand.symbol
        unexplained = error.cause is Cause.RATE_LIMITED and not error.retry_after
        if not errand.failures and symbol not in streak.began:
            if unexplained and sent >= self._budget.paused_until:
                self._pause(now)
            streak.began[symbol] = now
            if error.retry_after and sent >= self._budget.paused_until:
                streak.pauses.append(error.retry_after)
        if error.retry_after:
            self._budget.pause(now + error.retry_after)
        errand.failures += 1
        spent = errand.failures >= settings.attempts
        waited = symbol in streak.began and (spent or now - streak.began[symbol] > settings.max_wait_seconds)
        last_hope = spent and not (self._new or self._waiting or self._in_flight)
        if unexplained and self._quota and (last_hope or self._nearly_spent()):
            streak.cut_off = True
        if waited or streak.cut_off or self._paused_in_vain():
            streak.hopeless = error
        if error.cause is Cause.REFUSED and not self._halt:
            message = f"{error} The remaining requests to {self._provider.name} were not sent."
            self._halt = ProviderError(Cause.REFUSED, message, error.retry_after)
        self._halt = self._halt or self._reason_to_halt(now)
        if self._halt:
            return errand.result(self._halt, halted=True)
        if spent:
            return errand.result(error)
        wait = (self._rate_limit_backoff if unexplained else partial(backoff, settings))(errand.failures - 1)
        self._queue(errand, now + (error.retry_after or wait))
        return None

    def _pause(self, now: float) -> None:
        """Hold up every request after a rate limit that names no wait, for `max_wait_seconds` in all."""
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

    def _queue(self, errand: ProviderTask[Result], due: float) -> None:
        heapq.heappush(self._waiting, (due, next(self._order), errand))

    def _paused_in_vain(self) -> bool:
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
        if not streak.hopeless or self._first_tries:
            return None
        if not (streak.long or streak.cut_off or self._paused_in_vain()):
            return None
        if streak.hopeless.cause is Cause.RATE_LIMITED and self._quota and self._reveals_quota:
            message = (
                f"{name} is taking no more requests for now, so the rest were not sent. "
                f"Run again {self._resume_time(None)}."
            )
            if not self._quota.limit:  # it has answered nothing, so the cause may be more than a quota
                message += f" The last error: {streak.hopeless}"
        else:
            message = (
                f"{name} failed for {counted(len(streak.began), 'symbol')} in a row, so its remaining "
                f"requests were not sent. The next run goes on from here. The last error: {streak.hopeless}"
            )
        return ProviderError(streak.hopeless.cause, message)

    def _resume_time(self, retry_after: float | None) -> str:
        """Record a cut-off, and return in words when it should end."""
        if self._quota and self._reveals_quota:
            return f"after {self._quota.cut_off(retry_after):%Y-%m-%d %H:%M} UTC"
        return "after that"
