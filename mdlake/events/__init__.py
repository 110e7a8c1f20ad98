"""Typed events, and the bus that carries them inside one process. Every command imports this module."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, ClassVar, Literal, TypeVar, get_args


@dataclass(frozen=True)
class Progress:
    """A long task has finished `done` of `total` steps. `total` is None while it is unknown."""

    task: str
    done: int
    total: int | None


@dataclass(frozen=True)
class Notice:
    """Something to tell the user now, such as a wait for another writer."""

    message: str
    in_doubt: tuple[str, ...] = ()  # for a notice about prices in doubt, every symbol concerned


@dataclass(frozen=True)
class DataQualityAlert:
    """One instrument failed the gate several times in one run."""

    kind: ClassVar[str] = "DATA_QUALITY_ALERT"
    run: int
    symbol: str
    message: str


@dataclass(frozen=True)
class GapFillRequest:
    """A request for the bars that open from `first` through `last`. Give a day as its midnight in UTC."""

    kind: ClassVar[str] = "GAP_FILL_REQUEST"
    symbol: str
    timeframe: str
    first: datetime
    last: datetime


@dataclass(frozen=True)
class ArbitrageDiscovery:
    """The spread `log(a) - hedge_ratio * log(b)` of a watched pair has crossed its threshold."""

    kind: ClassVar[str] = "ARBITRAGE_DISCOVERY"
    a: str
    b: str
    date: date
    z_score: float
    threshold: float
    hedge_ratio: float
    p_value: float | None = None


@dataclass(frozen=True)
class RetrainingTrigger:
    """A refresh has computed new daily features, up to `date`, for this many instruments."""

    kind: ClassVar[str] = "SCHEDULED_RETRAINING_TRIGGER"
    run: int
    date: date
    instruments: int


@dataclass(frozen=True)
class FillEvent:
    """A broker has executed an order, or part of one. `broker` and `fill_id` together identify the fill."""

    kind: ClassVar[str] = "FILL_EVENT"
    symbol: str
    side: Literal["buy", "sell"]
    quantity: float
    price: float
    ts: datetime
    fill_id: str
    broker: str = ""
    order_id: str | None = None
    fee: float | None = None


# These events can be written as JSON and sent to other processes.
Shared = DataQualityAlert | GapFillRequest | ArbitrageDiscovery | RetrainingTrigger | FillEvent
KINDS: dict[str, type[Shared]] = {each.kind: each for each in get_args(Shared)}

Event = TypeVar("Event", bound=Progress | Notice | Shared)


class Bus:
    def __init__(self) -> None:
        self.origin = os.urandom(8).hex()  # tags this bus's events, so that it ignores their echo from Redis
        self._handlers: dict[type, list[Callable[[Any], object]]] = {}

    def subscribe(self, kind: type[Event], handler: Callable[[Event], object]) -> None:
        self._handlers.setdefault(kind, []).append(handler)

    @contextmanager
    def subscribed(self, kind: type[Event], handler: Callable[[Event], object]) -> Iterator[None]:
        self.subscribe(kind, handler)
        try:
            yield
        finally:
            self._handlers[kind].remove(handler)

    def has_handler(self, kind: type[Event]) -> bool:
        return bool(self._handlers.get(kind))

    def publish(self, event: Progress | Notice | Shared) -> None:
        for handler in tuple(self._handlers.get(type(event), [])):
            handler(event)
