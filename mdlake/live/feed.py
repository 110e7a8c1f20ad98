"""A feed keeps one connection and stamps what arrives. Reconnecting is its main loop."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from mdlake.config import ProviderSettings, Settings
from mdlake.live.backfill import Backfill, as_failure
from mdlake.live.normalizer import Frame, Line, Normalizer, forget_books
from mdlake.live.stream.contract import Lost
from mdlake.live.subscription import Route
from mdlake.live.venues.contract import Subscriptions, TradeVenue, Venue
from mdlake.model.errors import UsageError
from mdlake.providers.contract import ProviderError
from mdlake.providers.exchanges.client import proxy_for
from mdlake.providers.rate_limit import backoff

_GATHER_SECONDS = 0.004  # frames wait this long at most, to travel together
_PING_MILLISECONDS = 10_000  # ccxt's own three minutes would leave a dead link for six
_STEADY_SECONDS = 30  # a connection that lasted this long starts the backoff afresh


class Owner(Protocol):
    client: Any
    settings: ProviderSettings
    renew_seconds: float | None

    async def subscriptions(self, route: Route) -> Subscriptions: ...
    def connected(self, route: Route) -> None: ...
    def disconnected(self, route: Route) -> None: ...
    def take(self, route: Route, frames: Sequence[Frame]) -> None: ...


class Feed:
    def __init__(self, route: Route, owner: Owner, tell: Callable[[str], object]) -> None:
        self.route = route
        self.state, self.since = "connecting", time.time()
        self.messages = self.reconnects = 0
        self.error: str | None = None
        self._owner, self._tell = owner, tell
        self._sockets: list[Any] = []
        self._frames: list[Frame] = []
        self._next_handover = 0.0

    async def run(self) -> None:
        import ccxt

        failures = 0
        while True:
            asked_wait = None
            try:
                await self._listen()
            except ProviderError as error:
                reason, asked_wait = str(error), error.retry_after
            except (ccxt.BaseError, OSError) as error:
                reason = str(error) or type(error).__name__
                asked_wait = max((socket.last_retry_after or 0 for socket in self._sockets), default=0)
            finally:
                await self._hang_up()
            if self.state == "live":
                self._owner.disconnected(self.route)
                self.reconnects += 1
                failures = 0 if time.time() - self.since > _STEADY_SECONDS else failures
            if self.state != "retrying":
                self._tell(f"{self.route.name} is not connected, and keeps trying: {reason}")
                self.state, self.since = "retrying", time.time()
            self.error = reason
            await asyncio.sleep(max(backoff(self._owner.settings, failures), asked_wait or 0))
            failures += 1

    def cut(self, reason: str) -> None:
        """Drop the connection, so that `run` makes it again."""
        for socket in self._sockets:
            socket.reject(ConnectionError(reason))

    async def _listen(self) -> None:
        """Returns only by raising."""
        client, wanted = self._owner.client, await self._owner.subscriptions(self.route)
        ends = []
        for address in wanted:
            socket = client.client(address)
            del client.clients[address]  # or a twin would be given the same socket
            # The tap. ccxt's own handlers drop trades in a burst, and stop reading at bad JSON.
            socket.handle_text_or_binary_message = self._tap
            socket.keepAlive, socket.proxy = _PING_MILLISECONDS, proxy_for(address)
            self._sockets.append(socket)
            await socket.connect(client.session)
            ends.append(socket.future("end"))
            ends[-1].add_done_callback(lambda end: end.cancelled() or end.exception())
        while not any(end.done() for end in ends):
            for socket, messages in zip(self._sockets, wanted.values(), strict=True):
                for message in messages:
                    await socket.send(message)
            if self.state != "live":
                if self.error:
                    self._tell(f"{self.route.name} is connected again.")
                self.state, self.since, self.error = "live", time.time(), None
                self._owner.connected(self.route)
            await asyncio.wait(ends, timeout=self._owner.renew_seconds, return_when=asyncio.FIRST_COMPLETED)
        await next(end for end in ends if end.done())

    async def _hang_up(self) -> None:
        sockets, self._sockets = self._sockets, []
        for socket in sockets:
            closing = asyncio.ensure_future(socket.close())
            await asyncio.wait([closing], timeout=0.5)  # a silent peer never answers the goodbye
            closing.cancel()
        self._hand_over()

    def _tap(self, message: str | bytes) -> None:
        if not self._frames:
            wait = max(self._next_handover - time.monotonic(), 0)
            asyncio.get_running_loop().call_later(wait, self._hand_over)
        self._frames.append((time.time_ns(), message))

    def _hand_over(self) -> None:
        frames, self._frames = self._frames, []
        self._next_handover = time.monotonic() + _GATHER_SECONDS
        if frames:
            self.messages += len(frames)
            for socket in self._sockets:  # some venues answer a ping with a message
                socket.lastPong = socket.last_message_at
            self._owner.take(self.route, frames)


# Everything that streams from one venue: its feeds, its normalizer and its REST fills.


class Source:
    def __init__(
        self,
        venue: Venue,
        routes: Sequence[Route],
        normalizer: Normalizer,
        settings: Settings,
        tell: Callable[[str], object],
    ) -> None:
        self.settings, self.renew_seconds = settings.provider(venue.name), venue.renew_seconds
        self.client = venue.client(self.settings)
        self.normalizer = normalizer
        self.feeds = [Feed(route, self, tell) for route in routes]
        self.backfill = None
        if isinstance(venue, TradeVenue):
            hours = settings.stream.fill_hours
            self.backfill = Backfill(venue, self.client, normalizer, self.settings, hours, tell)
        self._venue, self._depth, self._tell = venue, settings.stream.depth, tell
        self._looking_up = asyncio.Lock()
        self._unheard_since: dict[Line, int] = {}

    async def subscriptions(self, route: Route) -> Subscriptions:
        async with self._looking_up:
            if not self.normalizer.lines:
                await self._look_up()
        pairs = [line.pair.socket for line in self._lines(route)]
        return self._venue.subscriptions(self.client, pairs, self._depth)

    def take(self, route: Route, frames: Sequence[Frame]) -> None:
        self.normalizer.take(route, frames)

    def connected(self, route: Route) -> None:
        now, lost = time.time_ns() // 1000, []
        for line in self._lines(route):
            if self.backfill:
                self.backfill.catch_up(line)
            elif since := self._unheard_since.pop(line, None):
                lost.append(Lost(line.subscription.instrument, route.venue, min(since, now), now))
        self.normalizer.give_up(lost)

    def disconnected(self, route: Route) -> None:
        twins = [feed for feed in self.feeds if feed.route.subscriptions == route.subscriptions]
        if not any(feed.state == "live" for feed in twins if feed.route != route):
            forget_books(self._lines(route))
            # The link may have died well before that was noticed.
            for line in self._lines(route):
                if line.recent:
                    self._unheard_since[line] = max(ts for ts, _ in line.recent)

    def _lines(self, route: Route) -> list[Line]:
        wanted = set(route.subscriptions)
        return [line for line in self.normalizer.lines.values() if line.subscription in wanted]

    async def _look_up(self) -> None:
        wanted = {each.provider_symbol: each for feed in self.feeds for each in feed.route.subscriptions}
        try:
            pairs = await self._venue.pairs(self.client, list(wanted))
        except Exception as error:
            raise as_failure(self._venue, error) if isinstance(self._venue, TradeVenue) else error from None
        if unlisted := [each.symbol for name, each in wanted.items() if name not in pairs]:
            message = (
                f"{self._venue.name} has no spot pair {', '.join(unlisted)}. Check the symbol, "
                "or map it to an exchange that lists it with `mdlake map`."
            )
            if not pairs:
                raise UsageError(message)
            self._tell(message)
        for name, pair in pairs.items():
            self.normalizer.follow(wanted[name], pair)
