"""What a lake knows of a provider's request quota. It is kept in a small file that all processes share.

Providers such as Yahoo publish no quota, and cut a client off without saying for how long. So the lake counts
the requests that were answered in the last hour, and takes that count at a cut-off as the limit. The limit
is an estimate. It postpones work that can wait, but only the provider's own refusal stops requests for bars.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
from filelock import FileLock

WINDOW = timedelta(hours=1)
_MEMORY = timedelta(days=7)
_LONGEST_WAIT = timedelta(hours=8)
_LONGEST_RETRY_AFTER = timedelta(days=30)
# For this long after a cut-off ends, the quota is reserved for the bars that were not fetched.
_BARS_FIRST = timedelta(minutes=10)
_NEARLY_SPENT, _OUTGROWN = 0.9, 1.25  # as shares of the limit
_RECOVERY = 0.999  # each answer shortens a slowed spacing, so that 700 of them undo a halved rate
_LOCK_SECONDS = 2


class _State(msgspec.Struct):
    url: str | None = None
    answered: dict[int, int] = {}  # requests, by the minute since 1970
    total: int = 0  # requests ever answered, from which a process learns how many the others made
    limit: int | None = None  # requests an hour
    spacing: float = 0  # the seconds between requests that ended a run of rate limits
    limited: float = 0  # when the provider last limited a request, in seconds since 1970
    resumes: float = 0  # when a cut-off should end, likewise
    wait: float = 0  # how many seconds that cut-off was given

    @property
    def used(self) -> int:
        return sum(self.answered.values())


class Quota:
    """One provider's quota. Answers are counted in memory until the next `sync`."""

    def __init__(self, folder: Path, provider: str, url: str | None, clock: Callable[[], datetime]) -> None:
        self._path, self._url, self._clock = folder / f"quota-{provider}.json", url, clock
        self._unsaved = 0
        self._state = self._current(self._read() or _State(url))

    @property
    def scarce(self) -> bool:
        """Return whether the provider cut this lake off in the last week, at a limit that still applies."""
        return self._state.limit is not None or self._state.resumes > self._now()

    def nearly_spent(self, in_flight: int) -> bool:
        """Return whether a rate limit would now mean that the quota is used up."""
        state = self._state
        used = state.used + self._unsaved + in_flight
        return state.resumes > self._now() or used >= _NEARLY_SPENT * (state.limit or math.inf)

    @property
    def spare(self) -> float:
        """Return how many requests may go to work that can wait.

        That is half of the remaining quota, or infinity if no limit is known.
        """
        state = self._state
        if state.resumes and self._now() < state.resumes + _BARS_FIRST.total_seconds():
            return 0
        return math.inf if state.limit is None else max(state.limit - state.used - self._unsaved, 0) // 2

    @property
    def limit(self) -> int | None:
        return self._state.limit

    @property
    def resumes(self) -> datetime | None:
        """Return when the latest cut-off should end, or None if the provider has answered since."""
        return datetime.fromtimestamp(self._state.resumes, UTC) if self._state.resumes else None

    @property
    def spacing(self) -> float:
        return self._state.spacing

    def count_answer(self) -> None:
        self._unsaved += 1

    def sync(self) -> int:
        """Save the count, and return how many requests other processes have made since the last sync."""
        known = self._state.total + self._unsaved
        with self._editing() as state:
            return state.total - known

    def slow_down(self, spacing: float) -> None:
        with self._editing() as state:
            state.spacing, state.limited = spacing, self._now()

    def resume(self) -> None:
        """Record that the provider has answered a request that was sent after its cut-off."""
        with self._editing() as state:
            state.resumes = state.wait = 0

    def cut_off(self, retry_after: float | None) -> datetime:
        """Record that the provider has stopped answering, and return when to ask it again."""
        with self._editing() as state:
            now = state.limited = self._now()
            if not state.resumes:
                state.wait = WINDOW.total_seconds()
                if state.used and not retry_after:
                    state.limit = state.used
            elif state.resumes <= now:  # the last wait was too short
                state.wait = min(2 * max(state.wait, WINDOW.total_seconds()), _LONGEST_WAIT.total_seconds())
            if retry_after or state.resumes <= now:
                wait = min(retry_after or state.wait, _LONGEST_RETRY_AFTER.total_seconds())
                state.resumes = math.ceil((now + wait) / 60) * 60
        return datetime.fromtimestamp(state.resumes, UTC)

    @contextmanager
    def _editing(self) -> Iterator[_State]:
        """Read, change and write the file under its lock. If that fails, keep the change in memory."""
        with ExitStack() as stack:
            locked = False
            with suppress(OSError):
                locked = bool(stack.enter_context(FileLock(self._path.with_suffix(".lock"), _LOCK_SECONDS)))
            stored = self._read() if locked else None
            state = stored if stored and stored.total >= self._state.total else self._state
            if self._unsaved:
                minute = int(self._now() // 60)
                state.answered[minute] = state.answered.get(minute, 0) + self._unsaved
                state.spacing *= _RECOVERY**self._unsaved
                state.total, self._unsaved = state.total + self._unsaved, 0
            self._state = self._current(state)
            yield state
            if locked:
                with suppress(OSError):
                    draft = self._path.with_suffix(".draft")
                    draft.write_bytes(msgspec.json.encode(state))
                    draft.replace(self._path)

    def _read(self) -> _State | None:
        """Return the stored state, unless it is unreadable or is about another host."""
        with suppress(OSError, msgspec.DecodeError):
            state = msgspec.json.decode(self._path.read_bytes(), type=_State)
            return state if state.url == self._url else None
        return None

    def _current(self, state: _State) -> _State:
        """Drop what has expired, and what lies in the future because the clock was set back."""
        now = self._now()
        recent = range(int((now - WINDOW.total_seconds()) // 60) + 1, int(now // 60) + 1)
        state.answered = {minute: count for minute, count in state.answered.items() if minute in recent}
        if not -60 < now - state.limited < _MEMORY.total_seconds():
            state.limit, state.spacing, state.resumes, state.wait = None, 0, 0, 0
        if state.limit and state.used > _OUTGROWN * state.limit:
            state.limit = None
        return state

    def _now(self) -> float:
        return self._clock().timestamp()
