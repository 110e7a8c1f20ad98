"""Running the stream.

1. Feeds, the normalizer and REST fills publish batches (`live.intake`).
2. The writer, the monitors and the user's consumers each read them at their own pace.
3. The compactor merges the writer's files and builds candles.

Each is a thread here. They stop in that order, so that whatever was received is stored.
"""

import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from datetime import UTC, date, datetime
from threading import Event, Thread
from typing import Protocol

import polars as pl

from mdlake.catalog import resolver, routing
from mdlake.config import Settings
from mdlake.events import Notice
from mdlake.events.redis import RedisError
from mdlake.ledger.runs import Clock
from mdlake.live.compaction import Compactor
from mdlake.live.intake import Intake
from mdlake.live.monitors import Alert, Watch
from mdlake.live.status import NO_RUN, Rows, Stage, State, claim, write_state
from mdlake.live.stream import Consumer, MemoryStream, Stream, TickBatch, open_stream
from mdlake.live.stream.contract import MONITORS, WRITER
from mdlake.live.subscription import Route, Subscription, routes
from mdlake.live.venues import VENUES
from mdlake.live.writer import Writer
from mdlake.model.enums import AssetClass
from mdlake.model.errors import UsageError
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import Store
from mdlake.store.ticks import TickStore
from mdlake.sync.cache import Cache, Price

# The stream's threads, and the one that reports on the others.


_REPORT_SECONDS = 1


class Worker(Protocol):
    def run(self, stop: Event) -> None: ...
    def state(self) -> State: ...


class Task(Thread):
    def __init__(self, name: str, work: Callable[[Event], object]) -> None:
        super().__init__(name=name, daemon=True)
        self.stop, self._work = Event(), work
        self.error: Exception | None = None

    def run(self) -> None:
        try:
            self._work(self.stop)
        except Exception as error:
            self.error = error


class Reporter:
    """Each second: trim the stream, write the stages' state files, and tell of new trouble."""

    def __init__(
        self, store: Store, line: Stream, workers: Mapping[Stage, Worker], guests: list[Task]
    ) -> None:
        self._store, self._line, self._workers, self._guests = store, line, workers, guests
        self._told: set[str] = set()

    def run(self, stop: Event) -> None:
        self._report()
        while not stop.wait(_REPORT_SECONDS):
            self._report()
        self._report()

    def _report(self) -> None:
        lags, troubles = {}, set()
        with suppress(RedisError):
            lags = self._line.lags()
            if Stage.FEEDS in self._workers and WRITER not in lags:  # Redis came back empty
                self._line.join(WRITER, replay=True)
            self._line.trim()
        for stage, worker in self._workers.items():
            state = worker.state()
            state.transport = self._line.transport
            state.consumers = [{"consumer": name, "lag_seconds": lag} for name, lag in lags.items()]
            write_state(self._store.root, stage, state)
            troubles |= {state.problem} if state.problem and stage is not Stage.COMPACTOR else set()
        troubles |= {
            f"The consumer {task.name} has stopped: {task.error!r}" for task in self._guests if task.error
        }
        if isinstance(self._line, MemoryStream):
            skipping = list(self._line.skipped)
            troubles |= {
                f"The consumer {name} fell more than buffer_mb behind, and skipped." for name in skipping
            }
        for message in sorted(troubles - self._told):
            self._store.bus.publish(Notice(message))
        self._told = troubles


# From symbols to subscriptions: each instrument streams from its own provider.


_SIGNED = (AssetClass.FUTURE, AssetClass.MACRO)


def subscriptions(snapshot: Snapshot, settings: Settings, today: date) -> list[Subscription]:
    symbols: Sequence[str] = settings.stream.symbols
    instruments = snapshot.read(tables.INSTRUMENTS, resolver.resolve(snapshot, symbols) if symbols else None)
    if not symbols:
        instruments = instruments.filter("active", pl.col("delisted").is_null(), asset_class="CRYPTO")
    current = snapshot.read(tables.PROVIDER_SYMBOLS).filter(
        pl.col("first").fill_null(today) <= today, pl.col("last").fill_null(today) >= today
    )
    mapped = {(row[0], row[1]): row[2] for row in current.iter_rows()}
    found = []
    for row in instruments.iter_rows(named=True):
        # As a refresh would, follow [routes] unless the provider was chosen for this instrument.
        symbol, routed = row["symbol"], settings.routes.provider(row["asset_class"])
        venue = row["provider"] if row["pinned"] else routed
        if not symbols and not (row["provider"] and venue in VENUES):
            continue
        if row["delisted"] and row["delisted"] <= today:
            raise UsageError(f"{symbol} was delisted on {row['delisted']}, so it has no ticks. Leave it out.")
        spelling = mapped.get((row[ID], venue)) or routing.spell(venue, row, symbol)
        if venue not in VENUES or not spelling:
            raise UsageError(
                f"{symbol} comes from {venue}, which has no live feed for it. Move it to one of "
                f"{', '.join(VENUES)} with `mdlake map`, or leave it out."
            )
        signed = row["asset_class"] in _SIGNED
        found.append(Subscription(row[ID], symbol, venue, spelling, MARKETS[row["market"]], signed))
    if not found:
        raise UsageError(
            "This lake has no crypto pair with a live feed. Add one with `mdlake add BTC-USDT`, "
            "or name what to stream: `mdlake stream SPY`."
        )
    return found


# The stream's monitoring stage: it stores the monitors' alerts, and caches live prices.


_LOOK_SECONDS = 0.5
_CACHE_SECONDS = 1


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
                stopping = stop.wait(0 if self._consumer.behind else _LOOK_SECONDS)
                if alerts := self._look(judging=not stopping):
                    recorder.submit(self._record, alerts).add_done_callback(self._recorded)
        with suppress(RedisError):
            self._stream.forget(MONITORS)

    def state(self) -> State:
        return self._state

    def _look(self, judging: bool) -> list[Alert]:
        now, alerts = time.time(), []
        if batch := self._consumer.read():
            self._watch.see(batch, now)
        self._consumer.acknowledge()
        if self._consumer.problem:
            self._watch.heartbeat.excuse(now)
        elif judging and not self._consumer.behind:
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
        with suppress(RedisError):  # the stream reports that Redis is away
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


Handler = Callable[[pl.DataFrame], object]

_STOPPING_ORDER = (Stage.FEEDS, Stage.WRITER, Stage.MONITORS, Stage.COMPACTOR)
_PATIENCE_SECONDS = 2  # for the users' consumers, at the end


def stream(
    store: Store,
    settings: Settings,
    clock: Clock,
    only: Collection[Stage],
    consumers: Mapping[str, Handler],
    done: Callable[[], bool],
) -> Counter[str]:
    """Run until `done` or Ctrl-C. Returns the stages' counts."""
    if not settings.redis.url and only and set(only) != {Stage.COMPACTOR}:
        raise UsageError(
            "Stages run apart only with Redis. Set [redis] url in lake.toml, or leave out --only."
        )
    stages = [stage for stage in _STOPPING_ORDER if stage in only or not only]
    with ExitStack() as held:
        for stage in stages:
            held.enter_context(claim(store.root, stage))
        line = held.enter_context(closing(_open(store, settings)))
        workers = {stage: _worker(stage, store, line, settings, clock) for stage in stages}
        own = [Task(stage, worker.run) for stage, worker in workers.items()]
        guests = [Task(name, _consuming(store, line, name, handle)) for name, handle in consumers.items()]
        reporter = Task("reporter", Reporter(store, line, workers, guests).run)
        for task in [*own, *guests, reporter]:
            task.start()
        with suppress(KeyboardInterrupt), ExitStack() as ending:
            ending.callback(_stop, own, guests, reporter)
            while all(task.is_alive() for task in [*own, reporter]) and not done():
                time.sleep(0.05)
        if error := next((task.error for task in [*own, reporter] if task.error), None):
            raise error
        return Counter({name: n for worker in workers.values() for name, n in worker.state().counts.items()})


def consume(store: Store, settings: Settings, name: str, handle: Handler, replay: bool, stop: Event) -> None:
    with closing(_open(store, settings, shared=True)) as line, suppress(KeyboardInterrupt):
        _consuming(store, line, name, handle, replay)(stop)


def forget(store: Store, settings: Settings, name: str) -> None:
    with closing(_open(store, settings, shared=True)) as line:
        if not line.forget(_checked(name)):
            raise UsageError(f"The stream has no consumer {name!r}. `mdlake stream --status` lists them.")


def _worker(stage: Stage, store: Store, line: Stream, settings: Settings, clock: Clock) -> Worker:
    if stage is Stage.WRITER:
        return Writer(TickStore(store), line, settings.stream)
    if stage is Stage.COMPACTOR:
        return Compactor(store, settings, clock)
    wanted = routes(subscriptions(store.snapshot(), settings, clock().date()), settings.stream.redundant)
    if stage is Stage.FEEDS:
        return Intake(store.root, TickStore(store), line, settings, wanted, store.bus)
    return Monitors(store, line, settings, wanted)


def _stop(own: list[Task], guests: list[Task], reporter: Task) -> None:
    for task in own:
        task.stop.set()
        task.join()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for task in guests:
        task.stop.set()
    for task in guests:
        task.join(max(deadline - time.monotonic(), 0))
    reporter.stop.set()
    reporter.join()


def _consuming(
    store: Store, line: Stream, name: str, handle: Handler, replay: bool = False
) -> Callable[[Event], None]:
    consumer = Consumer(line, _checked(name), replay=replay)
    symbols = pl.Series("symbol", [], pl.String)  # indexed by instrument id

    def with_symbols(batch: TickBatch) -> None:
        nonlocal symbols
        if batch.ticks.height:
            ids = batch.ticks[ID]
            if (needed := int(ids.max()) + 1) > len(symbols):  # type: ignore[arg-type]
                known = dict(store.snapshot().read(tables.INSTRUMENTS, columns=[ID, "symbol"]).iter_rows())
                symbols = pl.Series("symbol", map(known.get, range(needed)), pl.String)
            handle(batch.ticks.insert_column(0, symbols.gather(ids)))

    return lambda stop: consumer.run(with_symbols, stop)


def _checked(name: str) -> str:
    if name in (WRITER, MONITORS) or not re.fullmatch(r"[\w.-]{1,64}", name):
        raise UsageError(
            f"{name!r} cannot name a consumer. Use letters, digits, '.', '_' and '-', "
            f"and neither {WRITER!r} nor {MONITORS!r}."
        )
    return name


def _open(store: Store, settings: Settings, shared: bool = False) -> Stream:
    if shared and not settings.redis.url:
        raise UsageError(
            "Consumers in other processes need Redis. Set [redis] url in lake.toml, "
            "or pass the function to `lake.stream(consumers={name: function})`."
        )
    return open_stream(settings, store.snapshot().manifest.lake_id)
