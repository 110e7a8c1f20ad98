"""Each running stage's account of itself: a small file, replaced every second, that any process can read."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from mdlake.model.errors import UsageError
from mdlake.store.manifest import HIDDEN, patiently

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
        state = msgspec.json.decode(patiently(_path(root, stage).read_bytes), type=State)
    except (OSError, msgspec.DecodeError):
        return None
    return state if time.time() - state.written < _STALE_SECONDS else None


def _path(root: Path, stage: Stage) -> Path:
    return root / FOLDER / f"{stage}.json"
