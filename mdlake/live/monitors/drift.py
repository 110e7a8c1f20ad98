"""Whether an instrument's redundant feeds bring the same number of ticks."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping
from itertools import permutations

from mdlake.live.monitors.heartbeat import Pulse
from mdlake.live.monitors.incidents import Fault, Kind, spoken
from mdlake.live.stream.batch import Heard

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
