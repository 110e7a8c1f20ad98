"""Start and stop the stream's stages, and the user's own consumers.

The stages are the feeds, the writer, the monitors and the compactor. Each is a thread, and each consumer
reads the stream at its own pace. The stages stop in that order, so that every tick received is stored.
"""

import math
import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, closing, suppress
from threading import Event, Thread

import polars as pl

from mdlake.config import Settings
from mdlake.events import Notice
from mdlake.events.redis import RedisError
from mdlake.ledger.runs import Clock
from mdlake.live.compaction import Compactor
from mdlake.live.feed import Feeds
from mdlake.live.monitors import Monitors
from mdlake.live.status import Stage, claim, write_state
from mdlake.live.stream import Consumer, MemoryStream, Stream, TickBatch, open_stream
from mdlake.live.stream.contract import MONITORS, WRITER
from mdlake.live.subscription import routes, subscriptions
from mdlake.live.writer import Writer
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.pipeline import Context
from mdlake.store import tables
from mdlake.store.store import Store
from mdlake.store.ticks import TickStore

_REPORT_SECONDS = 1

Handler = Callable[[pl.DataFrame], object]

_STOPPING_ORDER = (Stage.FEEDS, Stage.WRITER, Stage.MONITORS, Stage.COMPACTOR)
_CONSUMER_SHUTDOWN_SECONDS = 2


Worker = Feeds | Writer | Monitors | Compactor  # each has `run(stop)` and `state()`


class Task(Thread):
    """A thread that can be asked to stop, and that keeps the error which ended it."""

    def __init__(self, name: str, work: Callable[[Event], object]) -> None:
        super().__init__(name=name, daemon=True)
        self.stop, self._work = Event(), work
        self.error: Exception | None = None

    def run(self) -> None:
        try:
            self._work(self.stop)
        except Exception as error:
            self.error = error


def stream(
    store: Store,
    settings: Settings,
    clock: Clock,
    only: Collection[str],
    consumers: Mapping[str, Handler],
    seconds: float | None,
    stop: Event,
) -> Counter[str]:
    """Run the stages for `seconds`, or until `stop` is set or Ctrl-C is pressed. Return their counts."""
    if unknown := [name for name in only if name not in list(Stage)]:
        raise UsageError(f"There is no stage {unknown[0]!r}. The stages are {', '.join(Stage)}.")
    if seconds is not None and not seconds > 0:
        raise UsageError(f"A stream cannot run for {seconds} seconds. Give a number above zero.")
    if not settings.redis.url and only and set(only) != {Stage.COMPACTOR}:
        raise UsageError(
            "Stages can run in separate processes only with Redis. "
            "Set [redis] url in lake.toml, or leave out --only."
        )
    stages = [stage for stage in _STOPPING_ORDER if stage in only or not only]
    deadline = time.monotonic() + (seconds or math.inf)
    with ExitStack() as exits:
        for stage in stages:
            exits.enter_context(claim(store.root, stage))
        tick_stream = exits.enter_context(closing(_open(store, settings)))
        workers = {stage: _worker(stage, store, tick_stream, settings, clock) for stage in stages}
        own = [Task(stage, worker.run) for stage, worker in workers.items()]
        consumer_tasks = [
            Task(name, _consumer_loop(store, tick_stream, name, handle)) for name, handle in consumers.items()
        ]
        reporter = Task("reporter", Reporter(store, tick_stream, workers, consumer_tasks).run)
        for task in [*own, *consumer_tasks, reporter]:
            task.start()
        with suppress(KeyboardInterrupt), ExitStack() as ending:
            ending.callback(_stop, own, consumer_tasks, reporter)
            while all(task.is_alive() for task in [*own, reporter]):
                if stop.is_set() or time.monotonic() > deadline:
                    break
                time.sleep(0.05)
        if error := next((task.error for task in [*own, reporter] if task.error), None):
            raise error
        return Counter({name: n for worker in workers.values() for name, n in worker.state().counts.items()})


def consume(store: Store, settings: Settings, name: str, handle: Handler, replay: bool, stop: Event) -> None:
    """Pass the ticks of a stream that another process runs to `handle`, until `stop` is set."""
    with closing(_open(store, settings, shared=True)) as tick_stream, suppress(KeyboardInterrupt):
        _consumer_loop(store, tick_stream, name, handle, replay)(stop)


def forget(store: Store, settings: Settings, name: str) -> None:
    """Remove a consumer, so that the stream no longer keeps ticks for it."""
    with closing(_open(store, settings, shared=True)) as tick_stream:
        if not tick_stream.forget(_checked(name)):
            raise UsageError(f"The stream has no consumer {name!r}. `mdlake stream --status` lists them.")


def _worker(stage: Stage, store: Store, tick_stream: Stream, settings: Settings, clock: Clock) -> Worker:
    if stage is Stage.WRITER:
        return Writer(TickStore(store), tick_stream, settings.stream)
    if stage is Stage.COMPACTOR:
        return Compactor(Context(store, settings, clock))
    wanted = routes(subscriptions(store.snapshot(), settings, clock().date()), settings.stream.redundant)
    return (Feeds if stage is Stage.FEEDS else Monitors)(store, tick_stream, settings, wanted)


def _stop(own: list[Task], consumer_tasks: list[Task], reporter: Task) -> None:
    for task in own:
        task.stop.set()
        task.join()
    deadline = time.monotonic() + _CONSUMER_SHUTDOWN_SECONDS
    for task in consumer_tasks:
        task.stop.set()
    for task in consumer_tasks:
        task.join(max(deadline - time.monotonic(), 0))
    reporter.stop.set()
    reporter.join()


def _consumer_loop(
    store: Store, tick_stream: Stream, name: str, handle: Handler, replay: bool = False
) -> Callable[[Event], None]:
    """Return a function that passes each batch of ticks to `handle`, with a symbol column added."""
    consumer = Consumer(tick_stream, _checked(name), replay=replay)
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


class Reporter:
    """Trims the stream, writes the stages' state files and reports new problems, once a second."""

    def __init__(
        self, store: Store, tick_stream: Stream, workers: Mapping[Stage, Worker], consumer_tasks: list[Task]
    ) -> None:
        self._store, self._tick_stream = store, tick_stream
        self._workers, self._consumer_tasks = workers, consumer_tasks
        self._reported: set[str] = set()

    def run(self, stop: Event) -> None:
        self._report()
        while not stop.wait(_REPORT_SECONDS):
            self._report()
        self._report()

    def _report(self) -> None:
        lags, problems = {}, set()
        with suppress(RedisError):
            lags = self._tick_stream.lags()
            if Stage.FEEDS in self._workers and WRITER not in lags:  # Redis came back empty
                self._tick_stream.join(WRITER, replay=True)
            self._tick_stream.trim()
        for stage, worker in self._workers.items():
            state = worker.state()
            state.transport = self._tick_stream.transport
            state.consumers = [{"consumer": name, "lag_seconds": lag} for name, lag in lags.items()]
            write_state(self._store.root, stage, state)
            if state.problem and stage is not Stage.COMPACTOR:  # the compactor reports its own
                problems.add(state.problem)
        for task in self._consumer_tasks:
            if task.error:
                problems.add(f"The consumer {task.name} has stopped: {task.error!r}")
        if isinstance(self._tick_stream, MemoryStream):
            for name in list(self._tick_stream.skipped):
                problems.add(f"The consumer {name} fell more than buffer_mb behind, and missed ticks.")
        for message in sorted(problems - self._reported):
            self._store.bus.publish(Notice(message))
        self._reported = problems
