"""How soon a provider may be called again: its request rate, its Retry-After header, and backoff.

Times are seconds on `perf_counter`, because `monotonic` moves in steps of 16 ms on Windows.
"""

import random
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from mdlake.config import ProviderSettings
from mdlake.providers.contract import Provider
from mdlake.providers.quota import Quota

_SYNC_SECONDS = 1
# The request queue sets this on a worker's thread for as long as it calls a provider.
PACER: ContextVar[Callable[[], None]] = ContextVar("pacer", default=lambda: None)


def await_turn() -> None:
    """Wait until the rate limit allows another request, and count it. `Http` calls this before each one."""
    PACER.get()()


@dataclass
class Budget:
    """The pace of calls to one provider: their spacing, any pause that it asked for, and its quota."""

    spacing: float
    next_call: float = 0
    paused_until: float = 0
    quota: Quota | None = None
    synced: float = 0
    sent: int = 0  # the requests so far

    @property
    def opens(self) -> float:
        """Return the earliest time for the next call."""
        return max(self.next_call, self.paused_until)

    @property
    def interval(self) -> float:
        """Return the seconds between calls, which are more than usual after rate limits."""
        return max(self.spacing, self.quota.spacing if self.quota else 0)

    def spend(self, now: float) -> None:
        """Record a call that is made now."""
        self.next_call, self.sent = now + self.interval, self.sent + 1
        if self.quota and now - self.synced >= _SYNC_SECONDS:
            # Wait for the calls that other processes have made, so that all together keep to the rate.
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
    """Return a provider's budget. It lasts as long as the provider, so later requests respect a pause."""
    rate = provider.settings.requests_per_second or provider.default_rate
    return _budgets.setdefault(provider, Budget(1 / rate))


def backoff(settings: ProviderSettings, failures: int) -> float:
    """Return a wait that doubles with each failure. The jitter keeps clients from all retrying at once."""
    longest = min(settings.backoff_seconds * 2.0 ** min(failures, 30), settings.max_wait_seconds)
    return longest * random.uniform(0.5, 1)


def retry_after(headers: Mapping[str, Any]) -> float | None:
    """Return the seconds that a reply asks us to wait, whether it gives a number or a date."""
    from urllib3 import HTTPHeaderDict, Retry, exceptions

    with suppress(KeyError, exceptions.InvalidHeader):
        # ccxt's asynchronous client hands over a plain dict, in the server's own letter case.
        return Retry().parse_retry_after(HTTPHeaderDict(dict(headers))["Retry-After"])
    return None
