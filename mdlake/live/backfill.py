"""Fetching by REST what the sockets missed, inside the venue's budget."""

import asyncio
import time
from collections.abc import Callable, Iterator
from typing import Any

from mdlake.config import ProviderSettings
from mdlake.live.normalizer import Line, Normalizer
from mdlake.live.stream.contract import Lost
from mdlake.live.trade_ids import Hole
from mdlake.live.venues.contract import TradeVenue
from mdlake.providers.contract import Cause, ProviderError
from mdlake.providers.exchanges.client import from_exception
from mdlake.providers.rate_limit import Budget, backoff

_GRACE_SECONDS = 0.3  # for a trade that is merely out of order
_IDLE_SECONDS = 0.1


class Backfill:
    """A hole is given up only if it is too long, or if the venue keeps answering without its trades."""

    def __init__(
        self,
        venue: TradeVenue,
        client: Any,
        normalizer: Normalizer,
        settings: ProviderSettings,
        fill_hours: float,
        tell: Callable[[str], object],
    ) -> None:
        self.problem: str | None = None
        self._venue, self._client, self._normalizer = venue, client, normalizer
        self._settings, self._fill_hours, self._tell = settings, fill_hours, tell
        self._budget = Budget(1 / (settings.requests_per_second or venue.requests_per_second))
        self._unsure: dict[Line, int] = {}  # the newest id at reconnecting
        self._failures = 0

    def catch_up(self, line: Line) -> None:
        """After a break, only a newer trade shows what was missed. If none comes, ask for the newest."""
        if line.tape:
            self._unsure[line] = line.tape.high

    def missing(self) -> int:
        return sum(hole.size for _, hole in self._holes())

    async def run(self) -> None:
        while True:
            await asyncio.sleep(max(self._budget.opens - time.perf_counter(), 0))
            if due := self._next_hole():
                await self._fill(*due)
            elif self._unsure:
                line, high = next(iter(self._unsure.items()))
                if (line.tape and line.tape.high != high) or await self._fetch(line, None):
                    self._unsure.pop(line, None)
            else:
                await asyncio.sleep(_IDLE_SECONDS)

    def _holes(self) -> Iterator[tuple[Line, Hole]]:
        for line in list(self._normalizer.lines.values()):
            yield from ((line, hole) for hole in (line.tape.holes[:] if line.tape else []) if not hole.lost)

    def _next_hole(self) -> tuple[Line, Hole] | None:
        now = time.perf_counter()
        first, found = now, None
        for line, hole in self._holes():
            hole.due = hole.due or now + _GRACE_SECONDS
            if hole.due < first:
                first, found = hole.due, (line, hole)
        return found

    async def _fill(self, line: Line, hole: Hole) -> None:
        if hole.span[1] - hole.span[0] > self._fill_hours * 3600e6:
            self._give_up(line, hole, f"the break is longer than fill_hours ({self._fill_hours:g})")
            return
        size = hole.size
        answered = await self._fetch(line, hole)
        hole.due = time.perf_counter()  # behind the others, so that a long hole holds up no short one
        if answered and hole.size == size and line.tape and hole in line.tape.holes:
            # REST can lag behind the socket, so these waits start long.
            hole.due += backoff(self._settings, hole.tries + 3)
            hole.tries += 1
            if hole.tries >= self._settings.attempts:
                self._give_up(line, hole, f"{self._venue.name} does not serve them")

    async def _fetch(self, line: Line, hole: Hole | None) -> bool:
        """Returns whether the venue answered."""
        self._budget.spend(time.perf_counter())
        try:
            trades = await self._venue.page(self._client, line.pair, hole)
        except Exception as error:
            failure = as_failure(self._venue, error)
            if failure.cause is Cause.UNKNOWN_SYMBOL:
                return True
            self.problem = f"Missed trades cannot be fetched yet: {failure}"
            wait = max(backoff(self._settings, self._failures), failure.retry_after or 0)
            self._budget.pause(time.perf_counter() + wait)
            self._failures += 1
            return False
        self.problem, self._failures = None, 0
        self._normalizer.take_page(sorted(trades, key=lambda trade: trade[1] or 0))
        return True

    def _give_up(self, line: Line, hole: Hole, reason: str) -> None:
        hole.lost, of = True, line.subscription
        self._normalizer.counts["lost"] += hole.size
        self._normalizer.give_up([Lost(of.instrument, of.venue, *hole.span, hole.after, hole.before)])
        self._tell(f"{of.symbol}: {hole.size:,} missed trades are recorded as a gap, because {reason}.")


def as_failure(venue: TradeVenue, error: Exception) -> ProviderError:
    """On a malformed reply ccxt's parsers can raise anything."""
    if isinstance(error, ProviderError):
        return error
    return from_exception(venue.name, error, venue.provider.error_codes)
