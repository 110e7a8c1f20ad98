"""The scheduler's state, in a small file that any process can read, even after the scheduler has ended."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import msgspec
import polars as pl
from filelock import FileLock, Timeout

from mdlake.model.schemas import INSTANT, Columns
from mdlake.store.manifest import HIDDEN, replace_file
from mdlake.store.tables.table import SERIAL, TEXT

RUNNING, STOPPED, DEAD, STALLED, NEVER = "running", "stopped", "dead", "stalled", "never started"
_FILE = f"{HIDDEN}/schedule.json"
_STALLED_AFTER = timedelta(minutes=10)
_JOBS: Columns = {
    "job": TEXT,
    "next": INSTANT,
    "last": INSTANT,
    "status": TEXT,
    "run": SERIAL,
    "message": TEXT,
}


class JobState(msgspec.Struct, frozen=True):
    next: datetime | None = None
    last: datetime | None = None  # the start of the last finished attempt
    status: str | None = None
    run: int | None = None
    message: str | None = None

    def due(self, at: datetime | None) -> "JobState":
        return msgspec.structs.replace(self, next=at)


class SchedulerState(msgspec.Struct):
    seen: datetime | None = None  # the scheduler's last sign of life
    stopped: bool = False
    jobs: dict[str, JobState] = {}


@dataclass(frozen=True)
class Schedule:
    state: str  # running, stalled, stopped, dead or never started
    seen: datetime | None
    jobs: pl.DataFrame  # job, next, last, status, run, message


def read_schedule(root: Path, now: datetime) -> Schedule:
    alive, saved = _is_locked(root), read_state(root)
    if saved.seen is None:
        state = NEVER
    elif saved.stopped or not alive:
        state = STOPPED if saved.stopped else DEAD
    else:
        state = STALLED if now - saved.seen > _STALLED_AFTER else RUNNING
    return Schedule(state, saved.seen, as_frame(saved.jobs))


def scheduler_lock(root: Path) -> FileLock:
    return FileLock(root / HIDDEN / "schedule.lock", thread_local=False)


def read_state(root: Path) -> SchedulerState:
    try:
        return msgspec.json.decode((root / _FILE).read_bytes(), type=SchedulerState)
    except (OSError, msgspec.DecodeError):
        return SchedulerState()  # every refresh then runs once, which does no harm


def write_state(root: Path, saved: SchedulerState) -> None:
    with suppress(OSError):  # a full disk must not stop the scheduler
        replace_file(root / _FILE, msgspec.json.encode(saved))


def as_frame(jobs: dict[str, JobState]) -> pl.DataFrame:
    rows = [(name, *msgspec.structs.astuple(entry)) for name, entry in jobs.items()]
    return pl.DataFrame(rows, _JOBS, orient="row").sort("next", "job", nulls_last=True)


def _is_locked(root: Path) -> bool:
    try:
        with scheduler_lock(root).acquire(blocking=False):
            return False
    except OSError as error:  # a read-only copy has no scheduler
        return isinstance(error, Timeout)
