"""The feeds stage, which receives messages from the venues and publishes their ticks to the stream.

`Feeds` runs everything on one event loop. Each venue has a `Source`, which has one normalizer, one backfill
and a `Feed` for each connection.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Sequence
from threading import Event
from typing import Any

from mdlake.config import Settings
from mdlake.events import Notice
from mdlake.live.backfill import Backfill
from mdlake.live.normalizer import Frame, Normalizer, PairState
from mdlake.live.quarantine import Quarantine
from mdlake.live.status import Stage, State, read_state
from mdlake.live.stream import Outbox, Stream
from mdlake.live.stream.contract import WRITER, Lost, Position
from mdlake.live.subscription import Route
from mdlake.live.trade_ids import Hole, Key, stored_holes, stored_tapes
from mdlake.live.venues import VENUES
from mdlake.live.venues.contract import Subscriptions, TradeVenue, Venue
from mdlake.model.errors import UsageError
from mdlake.providers.contract import ProviderError
from mdlake.providers.exchanges.client import proxy_for
from mdlake.providers.rate_limit import backoff
from mdlake.store.store import Store
from mdlake.store.ticks import TickStore

_GATHER_SECONDS = 0.004  # frames wait up to this long to be processed as one batch
_PING_MILLISECONDS = 10_000  # with ccxt's default of three minutes, a dead connection lasts six
_STEADY_SECONDS = 30  # a connection that lasted this long resets the backoff

_SHUTDOWN_SECONDS = 3  # to fill holes and to reach Redis; the next run fetches whatever is left
_ROUND_SECONDS = 0.5


class Feeds:
    def __init__(self, store: Store, stream: Stream, settings: Settings, routes: Sequence[Route]) -> None:
        stream.join(WRITER, replay=True)  # so that nothing is trimmed before the writer first runs
        self._root, self._bus, self._store = store.root, store.bus, TickStore(store)
        self._stream, self._settings, self._routes = stream, settings, routes
        self._quarantine = Quarantine(store.root, store.bus)
        self._sources: list[Source] = []
        self._outbox: Outbox | None = None
        self._suspects: dict[tuple[Key, int, int], Position] = {}

    def run(self, stop: Event) -> None:
        self._outbox = outbox = Outbox(self._stream, self._settings.stream.buffer_mb)
        try:
            asyncio.run(self._run(outbox, stop))
        finally:
            outbox.close(_SHUTDOWN_SECONDS)

    def state(self) -> State:
        counts = Counter(quarantined=self._quarantine.count)
        problems = [self._outbox.problem if self._outbox else None]
        for source in self._sources:
            counts.update(dict(source.normalizer.counts))
            if source.backfill:
                counts["missing"] += source.backfill.missing()
                problems.append(source.backfill.problem)
        feeds = [feed.row() for source in self._sources for feed in source.feeds]
        return State(problem=next(filter(None, problems), None), counts=dict(counts), feeds=feeds)

    async def _run(self, outbox: Outbox, stop: Event) -> None:
        tapes = stored_tapes(self._store)
        for name, venue in VENUES.items():
            if routes := [route for route in self._routes if route.venue == name]:
                normalizer = Normalizer(
                    venue, tapes, outbox.put, self._quarantine, self._settings.stream.depth
                )
                self._sources.append(Source(venue, routes, normalizer, self._settings, self._notify))
        feeds = [asyncio.create_task(feed.run()) for source in self._sources for feed in source.feeds]
        backfills = [source.backfill for source in self._sources if source.backfill]
        others = [asyncio.create_task(each.run()) for each in backfills]
        others.append(asyncio.create_task(self._follow_other_stages(outbox)))
        try:
            while not stop.is_set():
                ended, _ = await asyncio.wait([*feeds, *others], timeout=0.05)
                for task in ended:
                    task.result()
            await _cancel(feeds)
            deadline = time.monotonic() + _SHUTDOWN_SECONDS
            while any(each.missing() for each in backfills) and time.monotonic() < deadline:
                await asyncio.sleep(0.05)
        finally:
            await _cancel([*feeds, *others])
            await asyncio.gather(*(source.client.close() for source in self._sources))

    async def _follow_other_stages(self, outbox: Outbox) -> None:
        """Reconnect the feeds that the monitors ask for, and reopen the holes that the writer has found."""
        outages = 0
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            monitors, offset, holes = await asyncio.to_thread(self._read_other_stages)
            for source in self._sources:
                for feed in source.feeds:
                    if feed.state == "live" and feed.since < monitors.reconnects.get(feed.route.name, 0):
                        feed.drop("it went quiet, so a monitor dropped it")
                if outbox.outages > outages:
                    source.normalizer.repeat_newest()
            outages = outbox.outages
            if offset and not outbox.problem:
                self._reopen(holes, Position.parse(offset), outbox.position)

    def _read_other_stages(self) -> tuple[State, str | None, list[tuple[Key, Hole]]]:
        monitors = read_state(self._root, Stage.MONITORS) or State()
        return monitors, self._store.offset(WRITER), stored_holes(self._store)

    def _reopen(self, holes: list[tuple[Key, Hole]], written: Position, published: Position) -> None:
        """Fetch again the trades that were published but never reached the writer.

        A stored hole that the normalizer does not know is only a suspect at first. It is reopened once the
        writer has read everything that was published when the hole was noticed.
        """
        tapes = {
            (state.subscription.instrument, state.subscription.venue): state.tape
            for source in self._sources
            for state in source.normalizer.pairs.values()
        }
        before, self._suspects = self._suspects, {}
        for key, hole in holes:
            tape, name = tapes.get(key), (key, hole.after, hole.before)
            if not tape or not all(known.lost for known in tape.overlapping(hole.after, hole.before)):
                continue
            if name in before and before[name] <= written:
                tape.reopen(hole)
            else:
                self._suspects[name] = before.get(name, published)

    def _notify(self, message: str) -> None:
        self._bus.publish(Notice(message))


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


class Source:
    """Everything that streams from one venue: its feeds, its normalizer and its backfill."""

    def __init__(
        self,
        venue: Venue,
        routes: Sequence[Route],
        normalizer: Normalizer,
        settings: Settings,
        notify: Callable[[str], object],
    ) -> None:
        self.settings, self.renew_seconds = settings.provider(venue.name), venue.renew_seconds
        self.client = venue.client(self.settings)
        self.normalizer = normalizer
        self.feeds = [Feed(route, self) for route in routes]
        self.backfill = None
        if isinstance(venue, TradeVenue):
            hours = settings.stream.fill_hours
            self.backfill = Backfill(venue, self.client, normalizer, self.settings, hours, notify)
        self._venue, self._depth, self.notify = venue, settings.stream.depth, notify
        self._looking_up = asyncio.Lock()
        self._silent_since: dict[PairState, int] = {}

    async def subscriptions(self, route: Route) -> Subscriptions:
        async with self._looking_up:
            if not self.normalizer.pairs:
                await self._look_up()
        pairs = [state.pair.socket for state in self._pairs(route)]
        return self._venue.subscriptions(self.client, pairs, self._depth)

    def connected(self, route: Route) -> None:
        """Make up for a break: fetch the missed trades, or record a gap if they cannot be fetched."""
        now, lost = time.time_ns() // 1000, []
        for state in self._pairs(route):
            if self.backfill:
                self.backfill.catch_up(state)
            elif since := self._silent_since.pop(state, None):
                lost.append(Lost(state.subscription.instrument, route.venue, min(since, now), now))
        self.normalizer.report_lost(lost)

    def disconnected(self, route: Route) -> None:
        twins = [feed for feed in self.feeds if feed.route.subscriptions == route.subscriptions]
        if not any(feed.state == "live" for feed in twins if feed.route != route):
            for state in self._pairs(route):
                state.forget_book()
                # Count from the last snapshot, as the connection may have died long before we noticed.
                if state.recent:
                    self._silent_since[state] = max(ts for ts, _ in state.recent)

    def _pairs(self, route: Route) -> list[PairState]:
        wanted = set(route.subscriptions)
        return [state for state in self.normalizer.pairs.values() if state.subscription in wanted]

    async def _look_up(self) -> None:
        """Look up the venue's own names for the subscribed pairs."""
        wanted = {each.provider_symbol: each for feed in self.feeds for each in feed.route.subscriptions}
        try:
            pairs = await self._venue.pairs(self.client, list(wanted))
        except Exception as error:
            raise self._venue.failure(error) if isinstance(self._venue, TradeVenue) else error from None
        if unlisted := [each.symbol for name, each in wanted.items() if name not in pairs]:
            message = (
                f"{self._venue.name} has no spot pair {', '.join(unlisted)}. Check the symbol, "
                "or map it to an exchange that lists it with `mdlake map`."
            )
            if not pairs:
                raise UsageError(message)
            self.notify(message)
        for name, pair in pairs.items():
            self.normalizer.follow(wanted[name], pair)


class Feed:
    """One connection to a venue. It timestamps each message, and reconnects whenever it is dropped."""

    def __init__(self, route: Route, source: Source) -> None:
        self.route = route
        self.state, self.since = "connecting", time.time()
        self.messages = self.reconnects = 0
        self.error: str | None = None
        self._source = source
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
                await self._disconnect()
            if self.state == "live":
                self._source.disconnected(self.route)
                self.reconnects += 1
                failures = 0 if time.time() - self.since > _STEADY_SECONDS else failures
            if self.state != "retrying":
                self._source.notify(f"{self.route.name} is not connected, and keeps trying: {reason}")
                self.state, self.since = "retrying", time.time()
            self.error = reason
            await asyncio.sleep(max(backoff(self._source.settings, failures), asked_wait or 0))
            failures += 1

    def row(self) -> dict[str, Any]:
        """Describe this connection as a row of `LiveStatus.feeds`."""
        shown = {name: getattr(self, name) for name in ("state", "since", "messages", "reconnects", "error")}
        return {"feed": self.route.name, "symbols": len(self.route.subscriptions), **shown}

    def drop(self, reason: str) -> None:
        """Drop the connection, so that `run` reconnects."""
        for socket in self._sockets:
            socket.reject(ConnectionError(reason))

    async def _listen(self) -> None:
        """Connect, subscribe and receive messages until the connection fails. This always raises."""
        client, wanted = self._source.client, await self._source.subscriptions(self.route)
        ends = []
        for address in wanted:
            socket = client.client(address)
            del client.clients[address]  # otherwise a redundant feed would be given the same socket
            # Bypass ccxt's own handlers, which drop trades in a burst, and stop reading at bad JSON.
            socket.handle_text_or_binary_message = self._receive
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
                    self._source.notify(f"{self.route.name} is connected again.")
                self.state, self.since, self.error = "live", time.time(), None
                self._source.connected(self.route)
            await asyncio.wait(ends, timeout=self._source.renew_seconds, return_when=asyncio.FIRST_COMPLETED)
        await next(end for end in ends if end.done())

    async def _disconnect(self) -> None:
        sockets, self._sockets = self._sockets, []
        for socket in sockets:
            closing = asyncio.ensure_future(socket.close())
            await asyncio.wait([closing], timeout=0.5)  # a silent peer never answers the close message
            closing.cancel()
        self._hand_over()

    def _receive(self, message: str | bytes) -> None:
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
            self._source.normalizer.add_frames(self.route, frames)
