"""Typed events, and the bus that carries them inside one process."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, TypeVar


@dataclass(frozen=True)
class Progress:
    """Long work has done `done` of `total` steps; `total` is None when nobody knows yet."""

    task: str
    done: int
    total: int | None


@dataclass(frozen=True)
class Notice:
    """Something to tell the user now, such as a wait for another writer."""

    message: str


@dataclass(frozen=True)
class DataQualityAlert:
    """One instrument failed the gate several times in one run."""

    kind: ClassVar[str] = "DATA_QUALITY_ALERT"
    run: int
    symbol: str
    message: str


@dataclass(frozen=True)
class GapFillRequest:
    """The bars that open from `first` through `last` are wanted. A day is given as its midnight in UTC."""

    kind: ClassVar[str] = "GAP_FILL_REQUEST"
    symbol: str
    timeframe: str
    first: datetime
    last: datetime


Event = TypeVar("Event", Progress, Notice, DataQualityAlert, GapFillRequest)


class Bus:
    def __init__(self) -> None:
        self._handlers: dict[type, list[Callable[[Any], object]]] = {}

    def subscribe(self, kind: type[Event], handler: Callable[[Event], object]) -> None:
        self._handlers.setdefault(kind, []).append(handler)

    def publish(self, event: Event) -> None:
        for handler in self._handlers.get(type(event), []):
            handler(event)
