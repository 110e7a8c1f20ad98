"""Messages that could not be read, kept for a look: the newest one or two megabytes of them."""

import time
from contextlib import suppress
from pathlib import Path

import msgspec
import polars as pl

from mdlake.events import Bus, Notice
from mdlake.live.state import FOLDER
from mdlake.model.schemas import INSTANT

_MOST_BYTES = 1_000_000
_MOST_CHARACTERS = 2_000
_FILES = ("quarantine.old.jsonl", "quarantine.jsonl")


class Quarantine:
    def __init__(self, root: Path, bus: Bus) -> None:
        self.count = 0
        self._older, self._path = (root / FOLDER / name for name in _FILES)
        self._bus = bus
        self._told: set[str] = set()

    def hold(self, feed: str, message: object, error: Exception) -> None:
        self.count += 1
        reason = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        row = (time.time_ns() // 1000, feed, reason[:_MOST_CHARACTERS], str(message)[:_MOST_CHARACTERS])
        with suppress(OSError):  # the feed goes on even with a full disk
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("ab") as file:
                file.write(msgspec.json.encode(row) + b"\n")
                full = file.tell() > _MOST_BYTES
            if full:
                self._path.replace(self._older)
        if feed not in self._told:
            self._told.add(feed)
            advice = "`mdlake stream --quarantined` lists such messages."
            self._bus.publish(Notice(f"{feed} sent a message that cannot be used: {reason[:200]}. {advice}"))


def read_quarantine(root: Path) -> pl.DataFrame:
    rows = []
    for name in _FILES:
        with suppress(FileNotFoundError):
            for line in (root / FOLDER / name).read_bytes().splitlines():
                with suppress(msgspec.DecodeError):  # cut short by a kill
                    rows.append(msgspec.json.decode(line))
    columns = {"received": pl.Int64, "feed": pl.String, "reason": pl.String, "message": pl.String}
    return pl.DataFrame(rows, columns, orient="row").cast({"received": INSTANT})
