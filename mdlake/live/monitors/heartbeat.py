"""How far each instrument's newest tick lags behind the clock, against its own habits."""

import heapq
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from functools import cache

import polars as pl

from mdlake.live.monitors.incidents import Fault, Kind, spoken
from mdlake.live.subscription import Route, Subscription
from mdlake.model import calendars
from mdlake.model.markets import Market

_GAPS_KEPT, _GAPS_NEEDED = 200, 10
_ONE_BURST_SECONDS = 0.25  # ticks this close are one event, and say nothing of the pace
_MARGIN = 4  # real pairs reach 2.7 times their second-longest recent gap
_UNKNOWN_PACE_SECONDS = 900


class Pulse:
    def __init__(self, subscription: Subscription, feeds: tuple[str, ...], now: float) -> None:
        self.subscription, self.feeds = subscription, feeds
        self.watched_since = now
        self.newest: float | None = None
        self.fault: Fault | None = None
        self.is_open = True
        self._burst: float | None = None
        self._gaps: deque[float] = deque(maxlen=_GAPS_KEPT)

    def beat(self, first: float, last: float) -> None:
        """Ticks came that are stamped from `first` to `last`."""
        if self.newest is not None and self._burst is not None and first - self._burst < _ONE_BURST_SECONDS:
            self.newest = max(self.newest, last)
            return
        market = self.subscription.market
        # Neither a night nor an outage is a habit.
        if self.newest and not self.fault and _opened(market, first) == _opened(market, self.newest):
            self._gaps.append(max(first - self.newest, 0))
        self._burst, self.newest = first, max(self.newest or last, last)

    def check(self, now: float, floor: float) -> Fault | None:
        opened = _opened(self.subscription.market, now)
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
            habit = "" if normal is None else f"; its gaps between ticks normally stay under {spoken(normal)}"
            message = f"{of.symbol} is {spoken(lag)} behind on {of.venue}{habit}. Reconnecting."
            self.fault = Fault(Kind.HEARTBEAT, of.symbol, message, of.instrument, self.feeds)
        return self.fault


class Heartbeat:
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

    def excuse(self, now: float) -> None:
        """The monitors themselves were cut off until now."""
        for pulse in self.pulses.values():
            pulse.watched_since = now

    def faults(self, now: float) -> list[Fault]:
        return [fault for pulse in self.pulses.values() if (fault := pulse.check(now, self._floor))]


def _opened(market: Market, time: float) -> float | None:
    """When the stretch of trading that holds `time` began; None while the market is closed."""
    if market.calendar == "24/7":
        return 0
    opens, closes = _hours(market)
    place = bisect_right(opens, time) - 1
    return opens[place] if place >= 0 and time < closes[place] else None


@cache
def _hours(market: Market) -> tuple[list[int], list[int]]:
    hours = calendars.hours(market).select(pl.col("open", "close").dt.epoch("s"))
    return hours["open"].to_list(), hours["close"].to_list()
