"""The scheduler's account of its jobs: a small file that any process can read, and that outlives it."""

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


class Entry(msgspec.Struct, frozen=True):
    next: datetime | None = None
    last: datetime | None = None  # when the last attempt that ended began
    status: str | None = None
    run: int | None = None
    message: str | None = None

    def due(self, at: datetime | None) -> "Entry":
        return msgspec.structs.replace(self, next=at)


class Roster(msgspec.Struct):
    seen: datetime | None = None  # the scheduler's last sign of life
    stopped: bool = False
    jobs: dict[str, Entry] = {}


@dataclass(frozen=True)
class Schedule:
    state: str  # running, stalled, stopped, dead or never started
    seen: datetime | None
    jobs: pl.DataFrame  # job, next, last, status, run, message


def life_lock(root: Path) -> FileLock:
    return FileLock(root / HIDDEN / "schedule.lock", thread_local=False)


def read_roster(root: Path) -> Roster:
    try:
        return msgspec.json.decode((root / _FILE).read_bytes(), type=Roster)
    except (OSError, msgspec.DecodeError):
        return Roster()  # every refresh then runs once, which does no harm


def write_roster(root: Path, roster: Roster) -> None:
    with suppress(OSError):  # a full disk must not stop the clock
        replace_file(root / _FILE, msgspec.json.encode(roster))


def read_schedule(root: Path, now: datetime) -> Schedule:
    alive, roster = _is_held(root), read_roster(root)
    if roster.seen is None:
        state = NEVER
    elif roster.stopped or not alive:
        state = STOPPED if roster.stopped else DEAD
    else:
        state = STALLED if now - roster.seen > _STALLED_AFTER else RUNNING
    return Schedule(state, roster.seen, as_frame(roster.jobs))


def as_frame(jobs: dict[str, Entry]) -> pl.DataFrame:
    rows = [(name, *msgspec.structs.astuple(entry)) for name, entry in jobs.items()]
    return pl.DataFrame(rows, _JOBS, orient="row").sort("next", "job", nulls_last=True)


def _is_held(root: Path) -> bool:
    try:
        with life_lock(root).acquire(blocking=False):
            return False
    except OSError as error:  # a read-only copy has no scheduler
        return isinstance(error, Timeout)
