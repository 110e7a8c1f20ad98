"""Fetch by REST the trades that the WebSockets missed, within the venue's rate limit."""

import asyncio
import time
from collections.abc import Callable, Iterator
from typing import Any

from mdlake.config import ProviderSettings
from mdlake.live.normalizer import Normalizer, PairState
from mdlake.live.stream.contract import Lost
from mdlake.live.trade_ids import Hole
from mdlake.live.venues.contract import TradeVenue
from mdlake.providers.contract import Cause
from mdlake.providers.rate_limit import Budget, backoff

_GRACE_SECONDS = 0.3  # for a trade that is merely out of order
_IDLE_SECONDS = 0.1


class Backfill:
    """Fills one venue's holes. A hole is lost only if it is too long or the venue lacks its trades."""

    def __init__(
        self,
        venue: TradeVenue,
        client: Any,
        normalizer: Normalizer,
        settings: ProviderSettings,
        fill_hours: float,
        notify: Callable[[str], object],
    ) -> None:
        self.problem: str | None = None
        self._venue, self._client, self._normalizer = venue, client, normalizer
        self._settings, self._fill_hours, self._notify = settings, fill_hours, notify
        self._budget = Budget(1 / (settings.requests_per_second or venue.requests_per_second))
        self._unsure: dict[PairState, int] = {}  # each pair's newest id when it reconnected
        self._failures = 0

    def catch_up(self, state: PairState) -> None:
        """Check a pair after a reconnect. Only a newer trade reveals a hole, so ask for one if none comes."""
        if state.tape:
            self._unsure[state] = state.tape.high

    def missing(self) -> int:
        """Count the trades that are still to be fetched."""
        return sum(hole.size for _, hole in self._holes())

    async def run(self) -> None:
        while True:
            await asyncio.sleep(max(self._budget.opens - time.perf_counter(), 0))
            if due := self._next_hole():
                await self._fill(*due)
            elif self._unsure:
                state, high = next(iter(self._unsure.items()))
                if (state.tape and state.tape.high != high) or await self._fetch(state, None):
                    self._unsure.pop(state, None)
            else:
                await asyncio.sleep(_IDLE_SECONDS)

    def _holes(self) -> Iterator[tuple[PairState, Hole]]:
        for state in list(self._normalizer.pairs.values()):
            if state.tape:
                yield from ((state, hole) for hole in state.tape.holes[:] if not hole.lost)

    def _next_hole(self) -> tuple[PairState, Hole] | None:
        now = time.perf_counter()
        first, found = now, None
        for state, hole in self._holes():
            hole.due = hole.due or now + _GRACE_SECONDS
            if hole.due < first:
                first, found = hole.due, (state, hole)
        return found

    async def _fill(self, state: PairState, hole: Hole) -> None:
        if hole.span[1] - hole.span[0] > self._fill_hours * 3600e6:
            self._give_up(state, hole, f"the break is longer than fill_hours ({self._fill_hours:g})")
            return
        size = hole.size
        answered = await self._fetch(state, hole)
        hole.due = time.perf_counter()  # go to the back, so that a long hole does not delay short ones
        if answered and hole.size == size and state.tape and hole in state.tape.holes:
            # REST can lag behind the socket, so these waits start long.
            hole.due += backoff(self._settings, hole.tries + 3)
            hole.tries += 1
            if hole.tries >= self._settings.attempts:
                self._give_up(state, hole, f"{self._venue.name} does not serve them")

    async def _fetch(self, state: PairState, hole: Hole | None) -> bool:
        """Fetch a page of a hole's trades, or the newest trade. Return whether the venue answered."""
        self._budget.spend(time.perf_counter())
        try:
            trades = await self._venue.page(self._client, state.pair, hole)
        except Exception as error:
            failure = self._venue.failure(error)
            if failure.cause is Cause.UNKNOWN_SYMBOL:
                return True
            self.problem = f"Missed trades cannot be fetched yet: {failure}"
            wait = max(backoff(self._settings, self._failures), failure.retry_after or 0)
            self._budget.pause(time.perf_counter() + wait)
            self._failures += 1
            return False
        self.problem, self._failures = None, 0
        self._normalizer.add_fetched(sorted(trades, key=lambda trade: trade[1] or 0))
        return True

    def _give_up(self, state: PairState, hole: Hole, reason: str) -> None:
        hole.lost, subscription = True, state.subscription
        self._normalizer.counts["lost"] += hole.size
        self._normalizer.report_lost(
            [Lost(subscription.instrument, subscription.venue, *hole.span, hole.after, hole.before)]
        )
        self._notify(
            f"{subscription.symbol}: {hole.size:,} missed trades are recorded as a gap, because {reason}."
        )
