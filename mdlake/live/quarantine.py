"""The feed messages that could not be used. The newest one or two megabytes are kept for inspection."""

import time
from contextlib import suppress
from pathlib import Path

import msgspec
import polars as pl

from mdlake.events import Bus, Notice
from mdlake.live.status import FOLDER
from mdlake.model.schemas import INSTANT

_MOST_BYTES = 1_000_000
_MOST_CHARACTERS = 2_000
_FILES = ("quarantine.old.jsonl", "quarantine.jsonl")


class Quarantine:
    def __init__(self, root: Path, bus: Bus) -> None:
        self.count = 0
        self._older, self._path = (root / FOLDER / name for name in _FILES)
        self._bus = bus
        self._reported: set[str] = set()

    def add(self, feed: str, message: object, error: Exception) -> None:
        """Keep a message with the reason it was rejected. Notify the user of each feed's first one."""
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
        if feed not in self._reported:
            self._reported.add(feed)
            advice = "`mdlake stream --quarantined` lists such messages."
            self._bus.publish(Notice(f"{feed} sent a message that cannot be used: {reason[:200]}. {advice}"))


def read_quarantine(root: Path) -> pl.DataFrame:
    rows = []
    for name in _FILES:
        with suppress(FileNotFoundError):
            for line in (root / FOLDER / name).read_bytes().splitlines():
                with suppress(msgspec.DecodeError):  # the process was killed while it wrote this line
                    rows.append(msgspec.json.decode(line))
    columns = {"received": pl.Int64, "feed": pl.String, "reason": pl.String, "message": pl.String}
    return pl.DataFrame(rows, columns, orient="row").cast({"received": INSTANT})
