"""What both streams promise: order, delivery at least once, and no group waiting for another."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from mdlake.live.stream.batch import Entry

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
Delivery = list[tuple[Position, Entry]]


class Stream(ABC):
    transport: ClassVar[str]

    @abstractmethod
    def append(self, entries: Sequence[Entry]) -> Position:
        """Returns the position of the last."""

    @abstractmethod
    def newest(self) -> Position: ...

    @abstractmethod
    def join(self, group: str, replay: bool) -> None:
        """Make a group unless it exists: at the oldest entry kept with `replay`, else after the newest."""

    @abstractmethod
    def forget(self, group: str) -> bool:
        """Returns whether there was such a group."""

    @abstractmethod
    def fetch(self, group: str, after: Position, count: int, wait: float) -> Delivery:
        """The group's unacknowledged entries past `after`, waiting up to `wait` seconds for the first."""

    @abstractmethod
    def acknowledge(self, group: str, positions: Sequence[Position]) -> None: ...

    @abstractmethod
    def lags(self) -> dict[str, float]:
        """For each group, the age in seconds of its oldest unacknowledged entry."""

    @abstractmethod
    def trim(self) -> None:
        """Drop what every group has acknowledged, once it is too old to replay."""

    @abstractmethod
    def close(self) -> None: ...
