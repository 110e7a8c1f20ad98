"""What travels on the stream, and the interface that both of its implementations have.

A stream keeps its entries in order and delivers each at least once to every consumer group. No group waits
for another.
"""

import io
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import msgspec
import polars as pl

from mdlake.model.schemas import Columns
from mdlake.model.ticks import TAPE, TICKS

COLUMNS: Columns = {**TICKS, "filled": pl.Boolean()}  # `filled` marks a trade fetched later by REST
_NO_TICKS = pl.DataFrame(schema=COLUMNS)


class Entry(NamedTuple):
    """A batch as it is stored on the stream: the ticks as Arrow, and the feeds' notes as JSON."""

    ticks: bytes
    notes: bytes


class Heard(NamedTuple):
    """How many ticks one of two redundant feeds brought, repeats included."""

    feed: str
    instrument: int
    ticks: int


class Lost(NamedTuple):
    """A hole that will not be filled. Times are in microseconds."""

    instrument: int
    venue: str
    first: int
    last: int
    after: int | None = None
    before: int | None = None


_NOTES = msgspec.json.Decoder(tuple[list[Heard], list[Lost]])


@dataclass(frozen=True)
class TickBatch:
    ticks: pl.DataFrame = field(default_factory=_NO_TICKS.clone)
    heard: list[Heard] = field(default_factory=list)
    lost: list[Lost] = field(default_factory=list)

    def losses_without_ids(self) -> list[Lost]:
        """Return the gaps that dropping this batch would leave and that no missing trade id would reveal."""
        holes = [each for each in self.lost if each.after is None]
        if self.ticks["trade_id"].has_nulls():
            ts = pl.col("ts").dt.epoch("us")
            spans = self.ticks.filter(pl.col("trade_id").is_null()).group_by(TAPE)
            holes += [Lost(*row) for row in spans.agg(first=ts.min(), last=ts.max()).iter_rows()]
        return holes

    def encode(self) -> Entry:
        """Serialize the batch. `ticks` may leave out the columns that would be all null."""
        arrow = io.BytesIO()
        self.ticks.write_ipc_stream(arrow)
        return Entry(arrow.getvalue(), msgspec.json.encode((self.heard, self.lost)))

    @classmethod
    def decode(cls, entries: Sequence[Entry]) -> "TickBatch":
        """Decode many entries into one batch that has every column."""
        frames = [pl.read_ipc_stream(io.BytesIO(entry.ticks)) for entry in entries]
        notes = [_NOTES.decode(entry.notes) for entry in entries]
        return cls(
            pl.concat([_NO_TICKS, *frames], how="diagonal", rechunk=True) if frames else _NO_TICKS,
            [each for heard, _ in notes for each in heard],
            [each for _, lost in notes for each in lost],
        )


WRITER, MONITORS = "writer", "monitors"  # the built-in groups


class Position(NamedTuple):
    milliseconds: int
    number: int

    @classmethod
    def parse(cls, text: str | bytes) -> "Position":
        return cls(*map(int, (text if isinstance(text, str) else text.decode()).split("-")))

    def __str__(self) -> str:
        return f"{self.milliseconds}-{self.number}"


START = Position(0, 0)
Entries = list[tuple[Position, Entry]]


class Stream(ABC):
    transport: ClassVar[str]

    @abstractmethod
    def append(self, entries: Sequence[Entry]) -> Position:
        """Add entries, and return the position of the last one."""

    @abstractmethod
    def newest(self) -> Position: ...

    @abstractmethod
    def join(self, group: str, replay: bool) -> None:
        """Create a group if it is new. It starts at the oldest entry with `replay`, else after the newest."""

    @abstractmethod
    def forget(self, group: str) -> bool:
        """Remove a group, and return whether it existed."""

    @abstractmethod
    def fetch(self, group: str, after: Position, count: int, wait: float) -> Entries:
        """Return a group's unacknowledged entries past `after`, waiting up to `wait` seconds for one."""

    @abstractmethod
    def acknowledge(self, group: str, positions: Sequence[Position]) -> None: ...

    @abstractmethod
    def lags(self) -> dict[str, float]:
        """Return the age in seconds of each group's oldest unacknowledged entry."""

    @abstractmethod
    def trim(self) -> None:
        """Drop what every group has acknowledged, once it is too old to replay."""

    @abstractmethod
    def close(self) -> None: ...
