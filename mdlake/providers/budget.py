"""How soon a provider may be called again.

Times are seconds on `perf_counter`, since `monotonic` moves in steps of 16 ms on Windows.
"""

import random
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from mdlake.config import ProviderSettings
from mdlake.providers.contract import Provider
from mdlake.providers.quota import Quota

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
