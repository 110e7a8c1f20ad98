"""What the screens share: the lake, answers that hold until it changes, and their requests to the app."""

import re
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, TypeVar, cast

import polars as pl
from polars.exceptions import PanicException
from textual.binding import Binding, BindingType
from textual.message import Message

from mdlake import Lake, Report
from mdlake.events import Notice
from mdlake.model.errors import MdlakeError
from mdlake.model.text import printable

Answer = TypeVar("Answer")
Row = dict[str, Any]
Keys = list[BindingType]
FAILURES = (Exception, PanicException)
NO_BARS = (
    "This lake has no bars. Fill it with `mdlake add SYMBOL` and `mdlake refresh`, or `mdlake import FILE`."
)


class Session:
    def __init__(self, lake: Lake) -> None:
        self.lake, self.version = lake, lake.version()
        self._answers: dict[str, tuple[object, object]] = {}
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def shared(self, question: Callable[[], Answer]) -> Answer:
        """A method of the lake that is called once for each version, however many screens ask."""
        name, version = question.__name__, self.version
        with self._turns[name]:
            if name not in self._answers or self._answers[name][0] != version:
                self._answers[name] = version, question()
            return cast(Answer, self._answers[name][1])

    def doubts(self) -> pl.DataFrame:
        """Give the open doubts, the serious ones first."""

        def doubts() -> pl.DataFrame:
            return self.lake.sql("from doubts order by serious desc, symbol, date desc")

        return self.shared(doubts)


def with_doubts(lake: Lake, question: Callable[[], Answer]) -> tuple[Answer, list[str]]:
    """Give an answer, and the lines of what the lake said about doubts while this thread asked for it."""
    thread, lines = threading.get_ident(), []

    def hear(notice: Notice) -> None:
        if notice.in_doubt and threading.get_ident() == thread:
            lines.extend(notice.message.splitlines())

    with lake.events.subscribed(Notice, hear):
        return question(), lines


@dataclass(frozen=True)
class Scope:
    """What a scan looks at."""

    timeframe: str = "1d"
    universe: str | None = None

    def __str__(self) -> str:
        return f"{self.timeframe} bars of {self.universe or 'all instruments'}"


@dataclass
class Go(Message):
    """Open a screen, at whichever of these it has a use for."""

    screen: str
    symbol: str | None = None
    timeframe: str | None = None
    day: date | None = None
    run: int | None = None
    tab: str | None = None
    scan: str | None = None
    scope: Scope = field(default_factory=Scope)  # of the `scan`
    trail: Sequence[str] = ()  # the symbols listed with `symbol`, to step through


@dataclass
class Start(Message):
    """Run a job that writes to the lake. It outlives the screen that asked for it."""

    title: str
    job: Callable[[], Report]


def key(keys: str, action: str, label: str, meaning: str = "", *, show: bool = True) -> Binding:
    """`label` goes in the footer, and `meaning` in the help. The id is what a user remaps."""
    name = re.sub(r"\W+", "_", f"{action.partition('(')[0]} {label}" if "(" in action else action).lower()
    return Binding(keys, action, label, show=show, tooltip=meaning or label, id=name)


def told(error: BaseException) -> str:
    return printable(str(error) if isinstance(error, MdlakeError) else f"{type(error).__name__}: {error}")
