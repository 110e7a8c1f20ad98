"""The monitors stage, which raises alerts about the feeds and caches live prices.

`Monitors` reads the stream and passes each batch to `Watch`, which runs the checks in `health`.
"""

import time
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from threading import Event
from typing import Any

import polars as pl

from mdlake.config import Settings, StreamSettings
from mdlake.events import Notice
from mdlake.events.redis import RedisError
from mdlake.live.health import Drift, Fault, Heartbeat, Kind, Pulse, Skew, duration
from mdlake.live.status import NO_RUN, Rows, State
from mdlake.live.stream import Consumer, Stream, TickBatch
from mdlake.live.stream.contract import MONITORS
from mdlake.live.subscription import Route
from mdlake.model.schemas import ID
from mdlake.store import tables
from mdlake.store.store import Store
from mdlake.sync.cache import Cache, Price

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 5, 600

_RECOVERIES = {
    Kind.HEARTBEAT: "{} is ticking on time again",
    Kind.DRIFT: "The feeds of {} agree again",
    Kind.SKEW: "The times from {} agree with this clock again",
}

_RATE_SECONDS = 5

_CREDIBLE_TIME = pl.min_horizontal("ts", "received").alias("ts")  # nothing trades after it has arrived

_POLL_SECONDS = 0.5
_CACHE_SECONDS = 1


@dataclass(frozen=True)
class Alert:
    raised: float
    kind: str
    instrument: int | None
    message: str


class Monitors:
    def __init__(self, store: Store, stream: Stream, settings: Settings, routes: list[Route]) -> None:
        stream.forget(MONITORS)  # a backlog says nothing of the present
        self._consumer = Consumer(stream, MONITORS)
        self._store, self._stream, self._cache = store, stream, Cache(settings)
        self._watch = Watch(routes, settings.stream, time.time())
        self._state = State()
        self._cached: dict[str, int] = {}  # each symbol's count of ticks when it was last cached
        self._cached_at = 0.0

    def run(self, stop: Event) -> None:
        # A refresh can hold the write lock for minutes, and the watch must go on meanwhile.
        with ThreadPoolExecutor(1) as recorder, closing(self._cache):
            stopping = False
            while not stopping:
                stopping = stop.wait(0 if self._consumer.behind else _POLL_SECONDS)
                if alerts := self._poll(checking=not stopping):
                    recorder.submit(self._record, alerts).add_done_callback(self._recorded)
        with suppress(RedisError):
            self._stream.forget(MONITORS)

    def state(self) -> State:
        return self._state

    def _poll(self, checking: bool) -> list[Alert]:
        now, alerts = time.time(), []
        if batch := self._consumer.read():
            self._watch.see(batch, now)
        self._consumer.acknowledge()
        if self._consumer.problem:
            self._watch.heartbeat.restart(now)
        elif checking and not self._consumer.behind:
            alerts = self._watch.check(now)
        self._state = self._watch.state(now)
        if not self._consumer.problem and now - self._cached_at >= _CACHE_SECONDS:
            self._cached_at = now
            self._cache_prices(self._state.prices)
        for alert in alerts:
            self._store.bus.publish(Notice(f"{alert.kind}: {alert.message}"))
        return alerts

    def _cache_prices(self, rows: Rows) -> None:
        moved = [row for row in rows if row["ticks"] > self._cached.get(row["symbol"], 0)]
        with suppress(RedisError):  # the stream itself reports that Redis is down
            self._cache.set_prices(
                Price(row["symbol"], row["price"], _instant(row["ts"]), row["venue"], row["bid"], row["ask"])
                for row in moved
            )
            self._cached |= {row["symbol"]: row["ticks"] for row in moved}

    def _record(self, alerts: list[Alert]) -> None:
        rows = [(NO_RUN, _instant(each.raised), each.kind, each.instrument, each.message) for each in alerts]
        with self._store.transaction() as tx:
            tx.append(tables.ALERTS, pl.DataFrame(rows, tables.ALERTS.columns, orient="row"))

    def _recorded(self, outcome: Future[None]) -> None:
        if error := outcome.exception():
            self._store.bus.publish(Notice(f"An alert could not be stored: {error}"))


def _instant(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


class Watch:
    """All the checks and the price board. The time is an argument, so that traffic can be replayed."""

    def __init__(self, routes: Sequence[Route], settings: StreamSettings, now: float) -> None:
        self.heartbeat = Heartbeat(routes, settings.quiet_seconds, now)
        self._drift = Drift(self.heartbeat.pulses, settings.drift_seconds, settings.drift_share)
        self._skew = Skew(settings.skew_seconds)
        self._board = Board(self.heartbeat.pulses, now)
        self._incidents = Incidents()

    def see(self, batch: TickBatch, now: float) -> None:
        live = ~pl.col("filled")  # REST says nothing of a socket's health
        # A future timestamp would look newer than every tick until then, so use the arrival time instead.
        # A backfilled trade's arrival says nothing of its order, so drop it if its timestamp is ahead.
        timely = batch.ticks.filter(live | (pl.col("ts") <= pl.col("received"))).with_columns(_CREDIBLE_TIME)
        self.heartbeat.see(timely.filter(live))
        self._skew.see(batch.ticks.filter(live), now)
        self._drift.see(batch.heard, now)
        self._board.see(timely)

    def check(self, now: float) -> list[Alert]:
        """Return the alerts for incidents that have begun or ended since the last check."""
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


@dataclass
class Incident:
    fault: Fault
    since: float
    next_retry: float


class Incidents:
    """Turns faults into alerts: one when a fault begins, and one when it is over."""

    def __init__(self) -> None:
        self.open: dict[tuple[Kind, str], Incident] = {}
        self.reconnects: dict[str, float] = {}

    def update(self, faults: Sequence[Fault], now: float) -> list[Alert]:
        current, alerts = {(fault.kind, fault.subject): fault for fault in faults}, []
        for key in [key for key in self.open if key not in current]:
            ended = self.open.pop(key)
            message = f"{_RECOVERIES[key[0]].format(key[1])}, {duration(now - ended.since)} after the alert."
            alerts.append(Alert(now, f"{key[0]}_RECOVERED", ended.fault.instrument, message))
        for key, fault in current.items():
            if key not in self.open:
                self.open[key] = Incident(fault, now, now)
                alerts.append(Alert(now, fault.kind.value, fault.instrument, fault.message))
            incident = self.open[key]
            if now >= incident.next_retry:
                # Reconnect less and less often, so a halted pair does not keep interrupting the others.
                self.reconnects |= dict.fromkeys(fault.feeds, now)
                wait = max(2 * (now - incident.since), _FIRST_RETRY_SECONDS)
                incident.next_retry = now + min(wait, _LONGEST_RETRY_SECONDS)
        return alerts


class Board:
    """The latest price and the tick rate of each instrument."""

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
