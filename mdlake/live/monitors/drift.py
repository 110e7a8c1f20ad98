"""Whether an instrument's redundant feeds bring the same number of ticks."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping

from mdlake.live.monitors.heartbeat import Pulse
from mdlake.live.monitors.incidents import Fault, Kind, spoken
from mdlake.live.stream.batch import Heard

_LEAST_DIFFERENCE = 10
_PERSISTENCE = 1 / 12  # of the window: one feed is always a moment ahead, at either edge of it


class Drift:
    def __init__(self, pulses: Mapping[int, Pulse], window: float, share: float) -> None:
        self._twinned = [pulse for pulse in pulses.values() if len(pulse.feeds) > 1]
        self._window, self._share = window, share
        self._recent: deque[tuple[float, Counter[tuple[str, int]]]] = deque()
        self._counts: Counter[tuple[str, int]] = Counter()
        self._apart_since: dict[int, float] = {}
        self._faults: dict[int, Fault] = {}

    def see(self, heard: Iterable[Heard], now: float) -> None:
        counts: Counter[tuple[str, int]] = Counter()
        for feed, instrument, ticks in heard:
            counts[feed, instrument] += ticks
        self._recent.append((now, counts))
        self._counts += counts

    def faults(self, now: float) -> list[Fault]:
        while self._recent and self._recent[0][0] < now - self._window:
            self._counts -= self._recent.popleft()[1]
        for pulse in self._twinned:
            self._judge(pulse, now)
        return list(self._faults.values())

    def _judge(self, pulse: Pulse, now: float) -> None:
        of = pulse.subscription
        (least, behind), (most, ahead) = sorted((self._counts[f, of.instrument], f) for f in pulse.feeds)
        allowed = max(most * self._share, _LEAST_DIFFERENCE)
        if most - least <= allowed:
            self._apart_since.pop(of.instrument, None)
            if least and most - least <= allowed / 2:  # so that an incident does not flicker at the limit
                self._faults.pop(of.instrument, None)
        elif now - self._apart_since.setdefault(of.instrument, now) >= self._window * _PERSISTENCE:
            message = (
                f"{of.symbol}: {behind} brought {least:,} ticks in {spoken(self._window)} "
                f"and {ahead} brought {most:,}. Reconnecting {behind}."
            )
            # A feed that has caught up still trails in the window, and needs no second reconnect.
            latest = [counts for at, counts in self._recent if at >= now - self._window * _PERSISTENCE]
            short, full = (sum(counts[feed, of.instrument] for counts in latest) for feed in (behind, ahead))
            feeds = (behind,) if short < full * (1 - self._share) else ()
            self._faults[of.instrument] = Fault(Kind.DRIFT, of.symbol, message, of.instrument, feeds)
