"""The state of the running stream, which any process can read.

Each running stage replaces its own small state file every second, and `read_live_status` combines them.
"""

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

FOLDER = f"{HIDDEN}/live"
_STALE_SECONDS = 10  # a killed process leaves its file behind

Rows = list[dict[str, Any]]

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


class Stage(StrEnum):
    FEEDS = "feeds"
    WRITER = "writer"
    COMPACTOR = "compactor"
    MONITORS = "monitors"


class State(msgspec.Struct, omit_defaults=True):
    """One stage's state file. A stage fills only its own fields. Rows have the columns of `LiveStatus`."""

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


@dataclass(frozen=True)
class LiveStatus:
    """What the stream is doing now. When it is not running, all frames but `alerts` are empty."""

    stages: tuple[str, ...]  # those running, of feeds, writer, compactor and monitors
    transport: str | None  # "redis" or "in process"
    problems: tuple[str, ...]  # what is blocking a stage now, such as Redis being down
    counts: Counter[str]  # received, filled, missing, lost, quarantined, stored, candles
    prices: pl.DataFrame
    feeds: pl.DataFrame
    consumers: pl.DataFrame
    skew: pl.DataFrame  # receive time minus exchange time, over the last minute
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
    """Return the incidents that are not over yet.

    They come from the running monitors, because stored alerts lack a recovery if the stream stopped first.
    """
    monitors = read_state(root, Stage.MONITORS)
    return _frame(monitors.incidents if monitors else [], _TABLES["incidents"])


def _frame(rows: list[dict[str, object]], columns: Columns) -> pl.DataFrame:
    """Build a frame from a state file's rows, whose times are seconds since 1970."""
    instants = [name for name, kind in columns.items() if kind == INSTANT]
    frame = pl.DataFrame(rows, columns | dict.fromkeys(instants, NUMBER))
    return frame.with_columns((pl.col(instants) * 1e6).round().cast(pl.Int64).cast(INSTANT))


@contextmanager
def claim(root: Path, stage: Stage) -> Iterator[None]:
    """Take the lock that lets only one process run `stage` for this lake."""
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
    """Read a stage's state, or return None if the stage is not running."""
    try:
        state = msgspec.json.decode(with_retries(_path(root, stage).read_bytes), type=State)
    except (OSError, msgspec.DecodeError):
        return None
    return state if time.time() - state.written < _STALE_SECONDS else None


def _path(root: Path, stage: Stage) -> Path:
    return root / FOLDER / f"{stage}.json"
