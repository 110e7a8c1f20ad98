"""The three checks on a live feed: heartbeat, drift and clock skew.

Each is shown ticks with `see`, and reports with `faults`. The time is an argument, so that recorded traffic
can be replayed.
"""

import heapq
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, partial
from itertools import permutations
from typing import Any

import polars as pl

from mdlake.live.stream.contract import Heard
from mdlake.live.subscription import Route, Subscription
from mdlake.model import calendars
from mdlake.model.markets import Market


class Kind(StrEnum):
    HEARTBEAT = "HEARTBEAT_LAG"
    DRIFT = "FEED_DRIFT"
    SKEW = "CLOCK_SKEW"


@dataclass(frozen=True)
class Fault:
    kind: Kind
    subject: str  # a symbol or a venue
    message: str
    instrument: int | None = None
    feeds: tuple[str, ...] = ()  # those that a reconnect might cure


_GAPS_KEPT, _GAPS_NEEDED = 200, 10
_ONE_BURST_SECONDS = 0.25  # ticks this close are one event, and say nothing of the pace
_MARGIN = 4  # real pairs reach 2.7 times their second-longest recent gap
_UNKNOWN_PACE_SECONDS = 900


class Heartbeat:
    """Checks that each instrument's newest tick is not much older than is usual for that instrument."""

    def __init__(self, routes: Sequence[Route], floor: float, now: float) -> None:
        feeds: dict[Subscription, tuple[str, ...]] = {}
        for route in routes:
            feeds |= {each: (*feeds.get(each, ()), route.name) for each in route.subscriptions}
        self.pulses = {each.instrument: Pulse(each, names, now) for each, names in feeds.items()}
        self._floor = floor

    def see(self, ticks: pl.DataFrame) -> None:
        # Snapshots of some markets are delayed by design, so only their arrival is judged.
        time = pl.when("snapshot").then("received").otherwise("ts").dt.epoch("us") / 1e6
        bursts = (
            ticks.select("instrument_id", time=time)
            .group_by("instrument_id", burst=pl.col("time") // _ONE_BURST_SECONDS)
            .agg(first=pl.col("time").min(), last=pl.col("time").max())
            .sort("first")
        )
        for instrument, _, first, last in bursts.iter_rows():
            if pulse := self.pulses.get(instrument):
                pulse.beat(first, last)

    def restart(self, now: float) -> None:
        """Count silence only from now, because the monitors themselves could not read the stream."""
        for pulse in self.pulses.values():
            pulse.watched_since = now

    def faults(self, now: float) -> list[Fault]:
        return [fault for pulse in self.pulses.values() if (fault := pulse.check(now, self._floor))]


class Pulse:
    """The timing of one instrument's ticks."""

    def __init__(self, subscription: Subscription, feeds: tuple[str, ...], now: float) -> None:
        self.subscription, self.feeds = subscription, feeds
        self.watched_since = now
        self.newest: float | None = None
        self.fault: Fault | None = None
        self.is_open = True
        self._burst: float | None = None
        self._gaps: deque[float] = deque(maxlen=_GAPS_KEPT)

    def beat(self, first: float, last: float) -> None:
        """Record a burst of ticks with timestamps from `first` to `last`."""
        if self.newest is not None and self._burst is not None and first - self._burst < _ONE_BURST_SECONDS:
            self.newest = max(self.newest, last)
            return
        # A gap across a market closure or an outage says nothing about the usual pace.
        opened = partial(_trading_since, self.subscription.market)
        if self.newest and not self.fault and opened(first) == opened(self.newest):
            self._gaps.append(max(first - self.newest, 0))
        self._burst, self.newest = first, max(self.newest or last, last)

    def check(self, now: float, floor: float) -> Fault | None:
        opened = _trading_since(self.subscription.market, now)
        self.is_open = opened is not None
        if opened is None:  # an incident that is open waits for the next session
            return self.fault
        known = len(self._gaps) >= _GAPS_NEEDED
        normal = heapq.nlargest(2, self._gaps)[-1] if known else None
        allowed = max(floor, _UNKNOWN_PACE_SECONDS if normal is None else _MARGIN * normal)
        if self.fault:
            if self.newest and now - self.newest <= allowed:
                self.fault = None
        elif (lag := now - max(self.newest or 0, opened, self.watched_since)) > allowed:
            of = self.subscription
            usual = (
                "" if normal is None else f"; its gaps between ticks normally stay under {duration(normal)}"
            )
            message = f"{of.symbol} is {duration(lag)} behind on {of.venue}{usual}. Reconnecting."
            self.fault = Fault(Kind.HEARTBEAT, of.symbol, message, of.instrument, self.feeds)
        return self.fault


def _trading_since(market: Market, time: float) -> float | None:
    """Return when the market last opened, or None if it is closed at `time`."""
    if market.calendar == "24/7":
        return 0
    opens, closes = _hours(market)
    place = bisect_right(opens, time) - 1
    return opens[place] if place >= 0 and time < closes[place] else None


@cache
def _hours(market: Market) -> tuple[list[int], list[int]]:
    hours = calendars.hours(market).select(pl.col("open", "close").dt.epoch("s"))
    return hours["open"].to_list(), hours["close"].to_list()


Counts = Counter[tuple[str, int]]  # by feed and instrument

_LEAST_DIFFERENCE = 10
_EDGE = 1 / 30  # of the window


class Drift:
    """Checks that an instrument's redundant feeds bring the same number of ticks.

    One feed is always a moment ahead, so ticks at the window's edges never count against the other.
    """

    def __init__(self, pulses: Mapping[int, Pulse], window: float, share: float) -> None:
        self._twinned = [pulse for pulse in pulses.values() if len(pulse.feeds) > 1]
        self._window, self._share = window, share
        self._recent: deque[tuple[float, Counts]] = deque()
        self._whole: Counts = Counter()
        self._faults: dict[int, Fault] = {}

    def see(self, heard: Iterable[Heard], now: float) -> None:
        counts: Counts = Counter()
        for feed, instrument, ticks in heard:
            counts[feed, instrument] += ticks
        self._recent.append((now, counts))
        self._whole += counts

    def faults(self, now: float) -> list[Fault]:
        start, edge = now - self._window, self._window * _EDGE
        while self._recent and self._recent[0][0] < start:
            self._whole -= self._recent.popleft()[1]
        oldest: Counts = sum((counts for at, counts in self._recent if at < start + edge), Counter())
        newest: Counts = sum((counts for at, counts in self._recent if at > now - edge), Counter())
        inner = self._whole - oldest - newest
        for pulse in self._twinned:
            self._check(pulse, inner, newest)
        return list(self._faults.values())

    def _check(self, pulse: Pulse, inner: Counts, newest: Counts) -> None:
        of = pulse.subscription
        behind, ahead = max(
            permutations([(feed, of.instrument) for feed in pulse.feeds], 2),
            key=lambda pair: inner[pair[1]] - self._whole[pair[0]],
        )
        allowed = max(inner[ahead] * self._share, _LEAST_DIFFERENCE)
        if inner[ahead] - self._whole[behind] > allowed:
            message = (
                f"{of.symbol}: {behind[0]} brought {self._whole[behind]:,} ticks in {duration(self._window)} "
                f"and {ahead[0]} brought {self._whole[ahead]:,}. Reconnecting {behind[0]}."
            )
            # A feed that has caught up still trails in the window, and needs no second reconnect.
            caught_up = of.instrument in self._faults and newest[behind] >= newest[ahead] * (1 - self._share)
            feeds = () if caught_up else (behind[0],)
            self._faults[of.instrument] = Fault(Kind.DRIFT, of.symbol, message, of.instrument, feeds)
        # An incident ends only when the feeds agree over the whole window, so that it cannot flicker.
        elif self._whole[behind] and abs(self._whole[ahead] - self._whole[behind]) <= allowed / 2:
            self._faults.pop(of.instrument, None)


_WINDOW_SECONDS = 60
_SAMPLE = 250  # ticks kept of each batch
_LEAST_TICKS = 20
_QUANTILES = {"min_ms": 0, "p50_ms": 0.5, "p90_ms": 0.9, "p99_ms": 0.99, "max_ms": 1}


class Skew:
    """Checks each venue's median delay from the exchange's timestamp to the arrival of a trade."""

    def __init__(self, limit: float) -> None:
        self.distribution: list[dict[str, Any]] = []
        self._limit = limit
        self._samples: deque[tuple[float, pl.DataFrame]] = deque()
        self._faults: dict[str, Fault] = {}

    def see(self, ticks: pl.DataFrame, now: float) -> None:
        skew = (pl.col("received") - pl.col("ts")).dt.total_microseconds() / 1000
        trades = ticks.filter(~pl.col("snapshot")).select("venue", skew=skew)
        for own in trades.partition_by("venue"):
            self._samples.append((now, own.gather_every(-(-own.height // _SAMPLE))))

    def faults(self, now: float) -> list[Fault]:
        while self._samples and self._samples[0][0] < now - _WINDOW_SECONDS:
            self._samples.popleft()
        quantiles = {name: pl.col("skew").quantile(share) for name, share in _QUANTILES.items()}
        self.distribution = []
        if self._samples:
            by_venue = pl.concat(sample for _, sample in self._samples).group_by("venue")
            self.distribution = by_venue.agg(ticks=pl.len(), **quantiles).sort("venue").to_dicts()
        for row in self.distribution:
            venue, median = row["venue"], row["p50_ms"] / 1000
            if row["ticks"] >= _LEAST_TICKS and abs(median) > self._limit:
                self._faults[venue] = Fault(Kind.SKEW, venue, _skew_message(venue, median, row["p99_ms"]))
            elif abs(median) <= self._limit / 2:
                self._faults.pop(venue, None)
        return list(self._faults.values())


def _skew_message(venue: str, median: float, p99: float) -> str:
    order, cause = ("after", "ahead, or the link is slow") if median > 0 else ("before", "behind")
    return (
        f"Trades from {venue} arrive {duration(abs(median))} {order} their exchange time (the median; the "
        f"99th percentile is {p99 / 1000:+.1f} s). This machine's clock is {cause}. Check its time service."
    )


def duration(seconds: float) -> str:
    """Format a number of seconds for a message."""
    if seconds < 120:
        return f"{seconds:.0f} s" if seconds >= 9.5 else f"{seconds:.2g} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
