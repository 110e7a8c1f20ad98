"""The monitors together. The clock is an argument, so that recorded traffic can be replayed."""

import heapq
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from itertools import permutations
from typing import Any

import polars as pl

from mdlake.config import StreamSettings
from mdlake.live.status import Rows, State
from mdlake.live.stream.contract import Heard, TickBatch
from mdlake.live.subscription import Route, Subscription
from mdlake.model import calendars
from mdlake.model.markets import Market
from mdlake.model.schemas import ID

# From faults that come and go to alerts: one when a fault begins, and one when it is over.


_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 5, 600


class Kind(StrEnum):
    HEARTBEAT = "HEARTBEAT_LAG"
    DRIFT = "FEED_DRIFT"
    SKEW = "CLOCK_SKEW"


_RECOVERIES = {
    Kind.HEARTBEAT: "{} is ticking on time again",
    Kind.DRIFT: "The feeds of {} agree again",
    Kind.SKEW: "The times from {} agree with this clock again",
}


@dataclass(frozen=True)
class Fault:
    kind: Kind
    subject: str  # a symbol or a venue
    message: str
    instrument: int | None = None
    feeds: tuple[str, ...] = ()  # those that a reconnect might cure


@dataclass(frozen=True)
class Alert:
    raised: float
    kind: str
    instrument: int | None
    message: str


@dataclass
class Incident:
    fault: Fault
    since: float
    next_retry: float


class Incidents:
    def __init__(self) -> None:
        self.open: dict[tuple[Kind, str], Incident] = {}
        self.reconnects: dict[str, float] = {}

    def update(self, faults: Sequence[Fault], now: float) -> list[Alert]:
        holding, alerts = {(fault.kind, fault.subject): fault for fault in faults}, []
        for key in [key for key in self.open if key not in holding]:
            ended = self.open.pop(key)
            message = f"{_RECOVERIES[key[0]].format(key[1])}, {spoken(now - ended.since)} after the alert."
            alerts.append(Alert(now, f"{key[0]}_RECOVERED", ended.fault.instrument, message))
        for key, fault in holding.items():
            if key not in self.open:
                self.open[key] = Incident(fault, now, now)
                alerts.append(Alert(now, fault.kind.value, fault.instrument, fault.message))
            incident = self.open[key]
            if now >= incident.next_retry:
                # Ever more rarely: a halted pair must not keep cutting off the others on its socket.
                self.reconnects |= dict.fromkeys(fault.feeds, now)
                wait = max(2 * (now - incident.since), _FIRST_RETRY_SECONDS)
                incident.next_retry = now + min(wait, _LONGEST_RETRY_SECONDS)
        return alerts


def spoken(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s" if seconds >= 9.5 else f"{seconds:.2g} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


# How far each instrument's newest tick lags behind the clock, against its own habits.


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


# Receive time less exchange time, as a distribution for each venue. Its median is what is judged.


_WINDOW_SECONDS = 60
_SAMPLE = 250  # ticks kept of each batch
_LEAST_TICKS = 20
_QUANTILES = {"min_ms": 0, "p50_ms": 0.5, "p90_ms": 0.9, "p99_ms": 0.99, "max_ms": 1}


class Skew:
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
                self._faults[venue] = Fault(Kind.SKEW, venue, _message(venue, median, row["p99_ms"]))
            elif abs(median) <= self._limit / 2:
                self._faults.pop(venue, None)
        return list(self._faults.values())


def _message(venue: str, median: float, p99: float) -> str:
    order, cause = ("after", "ahead, or the link is slow") if median > 0 else ("before", "behind")
    return (
        f"Trades from {venue} arrive {spoken(abs(median))} {order} their exchange time (the median; the "
        f"99th percentile is {p99 / 1000:+.1f} s). This machine's clock is {cause}. Check its time service."
    )


# The latest price and the rate of each instrument.


_RATE_SECONDS = 5


class Board:
    def __init__(self, pulses: Mapping[int, Pulse], now: float) -> None:
        self._pulses = pulses
        self._latest: dict[int, dict[str, Any]] = {}
        self._opening: dict[int, float] = {}
        self._ticks: Counter[int] = Counter()
        self._marks = deque([(now, self._ticks.copy())])

    def see(self, ticks: pl.DataFrame) -> None:
        ts = pl.col("ts")
        latest = pl.col("price", "bid", "ask", "snapshot").filter(ts == ts.max()).last()
        summary = ticks.group_by(ID).agg(
            latest, ts.max().dt.epoch("us") / 1e6, count=pl.len(), opening=pl.col("price").first()
        )
        for row in summary.iter_rows(named=True):
            instrument = row.pop(ID)
            self._ticks[instrument] += row.pop("count")
            self._opening.setdefault(instrument, row.pop("opening"))
            if row["ts"] >= self._latest.get(instrument, row)["ts"]:
                self._latest[instrument] = row

    def rows(self, now: float) -> Rows:
        while len(self._marks) > 1 and self._marks[1][0] <= now - _RATE_SECONDS:
            self._marks.popleft()
        then, earlier = self._marks[0]
        self._marks.append((now, self._ticks.copy()))
        rows = []
        for instrument, pulse in self._pulses.items():
            latest, opening = self._latest.get(instrument, {}), self._opening.get(instrument, 0)
            state = "late" if pulse.fault else "live" if latest else "waiting"
            rows.append(
                {
                    "symbol": pulse.subscription.symbol,
                    "venue": pulse.subscription.venue,
                    **latest,
                    "change": latest["price"] / opening - 1 if opening > 0 else None,
                    "rate": (self._ticks[instrument] - earlier[instrument]) / max(now - then, 1.0),
                    "ticks": self._ticks[instrument],
                    "state": state if pulse.is_open else "closed",
                }
            )
        return rows


# Whether an instrument's redundant feeds bring the same number of ticks.


Counts = Counter[tuple[str, int]]  # by feed and instrument

_LEAST_DIFFERENCE = 10
_EDGE = 1 / 30  # of the window


class Drift:
    """One feed is always a moment ahead, so ticks at the window's edges are never held against its twin."""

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
            self._judge(pulse, inner, newest)
        return list(self._faults.values())

    def _judge(self, pulse: Pulse, inner: Counts, newest: Counts) -> None:
        of = pulse.subscription
        behind, ahead = max(
            permutations([(feed, of.instrument) for feed in pulse.feeds], 2),
            key=lambda pair: inner[pair[1]] - self._whole[pair[0]],
        )
        short, allowed = (
            inner[ahead] - self._whole[behind],
            max(inner[ahead] * self._share, _LEAST_DIFFERENCE),
        )
        if short > allowed:
            message = (
                f"{of.symbol}: {behind[0]} brought {self._whole[behind]:,} ticks in {spoken(self._window)} "
                f"and {ahead[0]} brought {self._whole[ahead]:,}. Reconnecting {behind[0]}."
            )
            # A feed that has caught up still trails in the window, and needs no second reconnect.
            caught_up = of.instrument in self._faults and newest[behind] >= newest[ahead] * (1 - self._share)
            feeds = () if caught_up else (behind[0],)
            self._faults[of.instrument] = Fault(Kind.DRIFT, of.symbol, message, of.instrument, feeds)
        # Ending takes agreement over the whole window, so that an incident cannot flicker.
        elif self._whole[behind] and abs(self._whole[ahead] - self._whole[behind]) <= allowed / 2:
            self._faults.pop(of.instrument, None)


_CREDIBLE_TIME = pl.min_horizontal("ts", "received").alias("ts")  # nothing trades after it has arrived


class Watch:
    def __init__(self, routes: Sequence[Route], settings: StreamSettings, now: float) -> None:
        self.heartbeat = Heartbeat(routes, settings.quiet_seconds, now)
        self._drift = Drift(self.heartbeat.pulses, settings.drift_seconds, settings.drift_share)
        self._skew = Skew(settings.skew_seconds)
        self._board = Board(self.heartbeat.pulses, now)
        self._incidents = Incidents()

    def see(self, batch: TickBatch, now: float) -> None:
        live = ~pl.col("filled")  # REST says nothing of a socket's health
        # A stamp from the future would outrank every tick until then. Only the skew is judged by it.
        # A fill's arrival says nothing of its order, so it cannot stand in for the stamp.
        timely = batch.ticks.filter(live | (pl.col("ts") <= pl.col("received"))).with_columns(_CREDIBLE_TIME)
        self.heartbeat.see(timely.filter(live))
        self._skew.see(batch.ticks.filter(live), now)
        self._drift.see(batch.heard, now)
        self._board.see(timely)

    def check(self, now: float) -> list[Alert]:
        """The alerts for incidents that have begun or ended since the last check."""
        monitors = (self.heartbeat, self._drift, self._skew)
        return self._incidents.update([fault for each in monitors for fault in each.faults(now)], now)

    def state(self, now: float) -> State:
        incidents = [
            {"since": each.since, "kind": kind, "subject": subject, "message": each.fault.message}
            for (kind, subject), each in self._incidents.open.items()
        ]
        return State(
            prices=self._board.rows(now),
            skew=self._skew.distribution,
            incidents=incidents,
            reconnects=dict(self._incidents.reconnects),
        )
