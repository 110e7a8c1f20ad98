"""The feeds stage: every venue's source on one event loop, publishing to the stream."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from threading import Event

from mdlake.config import Settings
from mdlake.events import Bus, Notice
from mdlake.live.feed import Source
from mdlake.live.normalizer import Normalizer, Quarantine
from mdlake.live.status import Stage, State, read_state
from mdlake.live.stream import Outbox, Stream
from mdlake.live.stream.contract import WRITER, Position
from mdlake.live.subscription import Route
from mdlake.live.trade_ids import Hole, Key, stored_holes, stored_tapes
from mdlake.live.venues import VENUES
from mdlake.store.ticks import TickStore

_PARTING_SECONDS = 3  # for open holes and an absent Redis; what is left is fetched by the next run
_ROUND_SECONDS = 0.5


class Intake:
    def __init__(
        self,
        root: Path,
        store: TickStore,
        stream: Stream,
        settings: Settings,
        routes: Sequence[Route],
        bus: Bus,
    ) -> None:
        stream.join(WRITER, replay=True)  # so that nothing is trimmed before the writer first runs
        self._root, self._store, self._stream, self._settings = root, store, stream, settings
        self._routes, self._bus = routes, bus
        self._quarantine = Quarantine(root, bus)
        self._sources: list[Source] = []
        self._outbox: Outbox | None = None
        self._suspects: dict[tuple[Key, int, int], Position] = {}

    def run(self, stop: Event) -> None:
        self._outbox = outbox = Outbox(self._stream, self._settings.stream.buffer_mb)
        try:
            asyncio.run(self._run(outbox, stop))
        finally:
            outbox.close(_PARTING_SECONDS)

    def state(self) -> State:
        counts = Counter(quarantined=self._quarantine.count)
        problems = [self._outbox.problem if self._outbox else None]
        for source in self._sources:
            counts.update(dict(source.normalizer.counts))
            if source.backfill:
                counts["missing"] += source.backfill.missing()
                problems.append(source.backfill.problem)
        feeds = [
            {
                "feed": feed.route.name,
                "symbols": len(feed.route.subscriptions),
                **{
                    name: getattr(feed, name)
                    for name in ("state", "since", "messages", "reconnects", "error")
                },
            }
            for source in self._sources
            for feed in source.feeds
        ]
        return State(problem=next(filter(None, problems), None), counts=dict(counts), feeds=feeds)

    async def _run(self, outbox: Outbox, stop: Event) -> None:
        tapes = stored_tapes(self._store)
        for name, venue in VENUES.items():
            if routes := [route for route in self._routes if route.venue == name]:
                normalizer = Normalizer(
                    venue, tapes, outbox.put, self._quarantine, self._settings.stream.depth
                )
                self._sources.append(Source(venue, routes, normalizer, self._settings, self._tell))
        feeds = [asyncio.create_task(feed.run()) for source in self._sources for feed in source.feeds]
        backfills = [source.backfill for source in self._sources if source.backfill]
        others = [asyncio.create_task(each.run()) for each in backfills]
        others.append(asyncio.create_task(self._look_around(outbox)))
        try:
            while not stop.is_set():
                ended, _ = await asyncio.wait([*feeds, *others], timeout=0.05)
                for task in ended:
                    task.result()
            await _cancel(feeds)
            deadline = time.monotonic() + _PARTING_SECONDS
            while any(each.missing() for each in backfills) and time.monotonic() < deadline:
                await asyncio.sleep(0.05)
        finally:
            await _cancel([*feeds, *others])
            await asyncio.gather(*(source.client.close() for source in self._sources))

    async def _look_around(self, outbox: Outbox) -> None:
        """Act on what the other stages have found, in whichever process they run."""
        outages = 0
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            monitors, offset, holes = await asyncio.to_thread(self._findings)
            for source in self._sources:
                for feed in source.feeds:
                    if feed.state == "live" and feed.since < monitors.reconnects.get(feed.route.name, 0):
                        feed.cut("it went quiet, so a monitor dropped it")
                if outbox.outages > outages:
                    source.normalizer.repeat_newest()
            outages = outbox.outages
            if offset and not outbox.problem:
                self._reopen(holes, Position.parse(offset), outbox.position)

    def _findings(self) -> tuple[State, str | None, list[tuple[Key, Hole]]]:
        monitors = read_state(self._root, Stage.MONITORS) or State()
        return monitors, self._store.offset(WRITER), stored_holes(self._store)

    def _reopen(self, holes: list[tuple[Key, Hole]], written: Position, published: Position) -> None:
        """Fetch again what was published but never reached the writer, which has since read past it."""
        tapes = {
            (line.subscription.instrument, line.subscription.venue): line.tape
            for source in self._sources
            for line in source.normalizer.lines.values()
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

    def _tell(self, message: str) -> None:
        self._bus.publish(Notice(message))


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
