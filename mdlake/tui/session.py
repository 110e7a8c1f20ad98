"""What the screens share: the lake, cached results, their messages to the app, and the running job."""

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

from mdlake import Digest, Lake, Report
from mdlake.events import Notice, Progress
from mdlake.model.errors import MdlakeError
from mdlake.model.text import printable
from mdlake.tui.indicators import Indicators

Answer = TypeVar("Answer")
Row = dict[str, Any]
Keys = list[BindingType]
FAILURES = (Exception, PanicException)
WATCHLIST = "watchlist"
NO_BARS = (
    "This lake has no bars. Fill it with `mdlake add SYMBOL` and `mdlake refresh`, or `mdlake import FILE`."
)


class Session:
    def __init__(self, lake: Lake, indicators: Indicators) -> None:
        self.lake, self.version, self.indicators = lake, lake.version(), indicators
        self._answers: dict[str, tuple[object, object]] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def shared(self, question: Callable[[], Answer]) -> Answer:
        """Call a method of the lake once for each version of the lake, however many screens ask."""
        name, version = question.__name__, self.version
        with self._locks[name]:
            if name not in self._answers or self._answers[name][0] != version:
                self._answers[name] = version, question()
            return cast(Answer, self._answers[name][1])

    def doubts(self) -> pl.DataFrame:
        """Give the open doubts, the serious ones first."""

        def doubts() -> pl.DataFrame:
            return self.lake.sql("from doubts order by serious desc, symbol, date desc")

        return self.shared(doubts)

    def digest(self) -> Digest:
        return self.shared(self.lake.digest)

    def notes(self) -> pl.DataFrame:
        return self.shared(self.lake.note)

    def labels(self) -> pl.DataFrame:
        """Give each instrument's `symbol`, `name` and `sector`, as they are known now."""
        return self.digest().labels

    def watchlist(self) -> pl.DataFrame:
        """Give the `symbol` of each member of the watchlist, and the `first` day on which it was one."""

        def watchlist() -> pl.DataFrame:
            if WATCHLIST not in self.lake.universes()["universe"]:
                return pl.DataFrame(schema={"symbol": pl.String, "first": pl.Date})
            return self.lake.members(WATCHLIST).select("symbol", "first")

        return self.shared(watchlist)

    def watched(self) -> set[str]:
        return set(self.watchlist()["symbol"])


def with_doubts(lake: Lake, question: Callable[[], Answer]) -> tuple[Answer, list[str]]:
    """Call `question`, and return its result with the lines of any notices about doubts that it raised."""
    thread, lines = threading.get_ident(), []

    def collect(notice: Notice) -> None:
        if notice.in_doubt and threading.get_ident() == thread:
            lines.extend(notice.message.splitlines())

    with lake.events.subscribed(Notice, collect):
        return question(), lines


@dataclass(frozen=True)
class Scope:
    """The bars and the universe that a scan covers."""

    timeframe: str = "1d"
    universe: str | None = None

    def __str__(self) -> str:
        return f"{self.timeframe} bars of {self.universe or 'all instruments'}"


@dataclass
class Go(Message):
    """Asks the app to open a screen. The screen uses whichever of these fields apply to it."""

    screen: str
    symbol: str | None = None
    timeframe: str | None = None
    day: date | None = None
    run: int | None = None
    tab: str | None = None
    scan: str | None = None
    scope: Scope = field(default_factory=Scope)  # of the `scan`
    trail: Sequence[str] = ()  # the list that `symbol` came from, for stepping to the next one
    source: str | None = None  # what that list is called, if it is not a scan


class Job(Message):
    """Work that writes to the lake. Post it to run it. One runs at a time, whichever screen is open."""

    def __init__(self, title: str, work: Callable[[], Report]) -> None:
        super().__init__()
        self.title, self._work = title, work
        self.progress = Progress("starting", 0, None)
        self._stopping = False
        self._thread: threading.Thread | None = None

    def run(self) -> Report:
        self._thread = threading.current_thread()
        try:
            return self._work()
        except KeyboardInterrupt:
            raise MdlakeError("Stopped. What was committed is kept; run it again to continue.") from None

    def interrupt(self) -> None:
        """Stop the job at its next step, as Ctrl-C does on the command line."""
        self._stopping = True

    def note_progress(self, progress: Progress) -> None:
        self.progress = progress
        if self._stopping and threading.current_thread() is self._thread:
            self._stopping = False
            raise KeyboardInterrupt


def key(keys: str, action: str, label: str, meaning: str = "", *, show: bool = True) -> Binding:
    """Bind a key. `label` goes in the footer and `meaning` in the help. Users remap it by its id."""
    name = re.sub(r"\W+", "_", f"{action.partition('(')[0]} {label}" if "(" in action else action).lower()
    return Binding(keys, action, label, show=show, tooltip=meaning or label, id=name)


def error_text(error: BaseException) -> str:
    return printable(str(error) if isinstance(error, MdlakeError) else f"{type(error).__name__}: {error}")


def after(names: Sequence[Answer], current: Answer) -> Answer:
    """Return the item after `current`, wrapping around at the end."""
    return names[(names.index(current) + 1) % len(names) if current in names else 0]
