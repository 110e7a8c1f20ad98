"""What the stream is doing now, for a screen in any process."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
from filelock import FileLock, Timeout

from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID, INSTANT, Columns
from mdlake.store import tables
from mdlake.store.manifest import HIDDEN, with_retries
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.table import COUNT, FLAG, NUMBER, TEXT

# Each running stage's account of itself: a small file, replaced every second, that any process can read.


FOLDER = f"{HIDDEN}/live"
_STALE_SECONDS = 10  # a killed process leaves its file behind

Rows = list[dict[str, Any]]


class Stage(StrEnum):
    FEEDS = "feeds"
    WRITER = "writer"
    COMPACTOR = "compactor"
    MONITORS = "monitors"


class State(msgspec.Struct, omit_defaults=True):
    """A stage fills the fields that it knows. Rows have the columns of `LiveStatus`."""

    written: float = 0
    problem: str | None = None
    transport: str | None = None
    counts: dict[str, int] = {}
    prices: Rows = []
    feeds: Rows = []
    consumers: Rows = []
    skew: Rows = []
    incidents: Rows = []
    reconnects: dict[str, float] = {}  # by feed: a connection older than this time should be made again


@contextmanager
def claim(root: Path, stage: Stage) -> Iterator[None]:
    """Be the only process that runs `stage` for this lake."""
    (root / FOLDER).mkdir(exist_ok=True)
    lock = FileLock(root / FOLDER / f"{stage}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UsageError(
            f"Another process already runs the {stage} of this lake's stream. Stop it first, "
            "or watch it with `mdlake stream --status`."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            _path(root, stage).unlink()
        lock.release()


def write_state(root: Path, stage: Stage, state: State) -> None:
    state.written = time.time()
    draft = _path(root, stage).with_suffix(".draft")
    with suppress(OSError):  # a full disk must not stop the feeds, and the next second tries again
        draft.write_bytes(msgspec.json.encode(state))
        draft.replace(_path(root, stage))


def read_state(root: Path, stage: Stage) -> State | None:
    """None unless the stage is running."""
    try:
        state = msgspec.json.decode(with_retries(_path(root, stage).read_bytes), type=State)
    except (OSError, msgspec.DecodeError):
        return None
    return state if time.time() - state.written < _STALE_SECONDS else None


def _path(root: Path, stage: Stage) -> Path:
    return root / FOLDER / f"{stage}.json"


NO_RUN = 0  # the `run` of the monitors' alerts
_RECENT_ALERTS = 50

_TABLES: dict[str, Columns] = {
    "prices": {
        "symbol": TEXT,
        "venue": TEXT,
        "price": NUMBER,
        "change": NUMBER,  # since the stream began, as a fraction
        "bid": NUMBER,
        "ask": NUMBER,
        "ts": INSTANT,
        "rate": NUMBER,  # ticks a second
        "ticks": COUNT,
        "snapshot": FLAG,
        "state": TEXT,  # waiting, live, late or closed
    },
    "feeds": {
        "feed": TEXT,
        "state": TEXT,  # connecting, live or retrying
        "since": INSTANT,
        "symbols": COUNT,
        "messages": COUNT,
        "reconnects": COUNT,
        "error": TEXT,
    },
    "consumers": {"consumer": TEXT, "lag_seconds": NUMBER},  # the age of its oldest unfinished batch
    "skew": {
        "venue": TEXT,
        "ticks": COUNT,
        **dict.fromkeys(["min_ms", "p50_ms", "p90_ms", "p99_ms", "max_ms"], NUMBER),
    },
    "incidents": {"since": INSTANT, "kind": TEXT, "subject": TEXT, "message": TEXT},
}


@dataclass(frozen=True)
class LiveStatus:
    """The frames keep their columns when nothing runs, and all but `alerts` are then empty."""

    stages: tuple[str, ...]  # those running, of feeds, writer, compactor and monitors
    transport: str | None  # "redis" or "in process"
    problems: tuple[str, ...]  # what holds a stage up now, such as Redis being away
    counts: Counter[str]  # received, filled, missing, lost, quarantined, stored, candles
    prices: pl.DataFrame
    feeds: pl.DataFrame
    consumers: pl.DataFrame
    skew: pl.DataFrame  # receive time less exchange time, over the last minute
    incidents: pl.DataFrame  # those not yet over
    alerts: pl.DataFrame  # raised, kind, symbol, message: the monitors' latest, newest first

    @property
    def running(self) -> bool:
        return bool(self.stages)

    @property
    def rate(self) -> float:
        """Ticks a second, over all instruments."""
        return float(self.prices["rate"].sum())


def read_live_status(snapshot: Snapshot) -> LiveStatus:
    states = {stage: state for stage in Stage if (state := read_state(snapshot.root, stage))}
    frames = {
        name: _frame([row for state in states.values() for row in getattr(state, name)], columns)
        for name, columns in _TABLES.items()
    }
    frames["consumers"] = frames["consumers"].unique("consumer").sort("consumer")
    alerts = snapshot.read(tables.ALERTS, [NO_RUN]).sort("raised", descending=True).head(_RECENT_ALERTS)
    names = snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol"])
    return LiveStatus(
        stages=tuple(stage.value for stage in states),
        transport=next((state.transport for state in states.values() if state.transport), None),
        problems=tuple(dict.fromkeys(state.problem for state in states.values() if state.problem)),
        counts=Counter({name: count for state in states.values() for name, count in state.counts.items()}),
        alerts=alerts.join(names, ID, "left", maintain_order="left").select(
            "raised", "kind", "symbol", "message"
        ),
        **frames,
    )


def open_incidents(root: Path) -> pl.DataFrame:
    """Only running monitors know: an alert that a stopped stream left has no recovery, even once over."""
    monitors = read_state(root, Stage.MONITORS)
    return _frame(monitors.incidents if monitors else [], _TABLES["incidents"])


def _frame(rows: list[dict[str, object]], columns: Columns) -> pl.DataFrame:
    """State files hold instants as seconds since 1970."""
    instants = [name for name, kind in columns.items() if kind == INSTANT]
    frame = pl.DataFrame(rows, columns | dict.fromkeys(instants, NUMBER))
    return frame.with_columns((pl.col(instants) * 1e6).round().cast(pl.Int64).cast(INSTANT))
