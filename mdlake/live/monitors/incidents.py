"""From faults that come and go to alerts: one when a fault begins, and one when it is over."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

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
