"""The command `stream`."""

import shutil
import signal
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread
from typing import TYPE_CHECKING, Annotated

import typer

from mdlake.cli.app import Format, FormatOption, app
from mdlake.cli.output import show, table
from mdlake.cli.parameters import argument, flag, option
from mdlake.cli.session import launcher, open_lake, say
from mdlake.events import Bus, Notice

if TYPE_CHECKING:
    from mdlake import Lake, LiveStatus

_LOG_EVERY_SECONDS = 60
_COUNTS = {
    "received": "received",
    "filled": "fetched by REST",
    "stored": "stored",
    "candles": "candle(s) built",
    "missing": "still to fetch",
    "lost": "lost",
    "quarantined": "quarantined",
}


@app.command()
def stream(
    symbols: Annotated[
        list[str] | None, argument("[SYMBOL]...", "The symbols to stream.  [default: every crypto pair]")
    ] = None,
    depth: Annotated[bool, flag("--depth", "Add the best bid and ask to each tick.")] = False,
    redundant: Annotated[bool, flag("--redundant", "Keep two connections, and compare them.")] = False,
    only: Annotated[
        list[str] | None,
        option("STAGE", "Run only this stage: feeds, writer, compactor or monitors. This needs Redis."),
    ] = None,
    seconds: Annotated[float | None, option("SECONDS", "Stop after this many seconds.", "--for")] = None,
    status: Annotated[bool, flag("--status", "Show what a running stream is doing.")] = False,
    quarantined: Annotated[bool, flag("--quarantined", "List the messages that could not be used.")] = False,
    forget: Annotated[str | None, option("NAME", "Stop keeping ticks in Redis for this consumer.")] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Store live ticks and build candles from them, until you press Ctrl-C."""

    lake = open_lake()
    if status:
        _show_status(lake.live_status(), form)
    elif quarantined:
        show(lake.live_quarantine(), form)
    elif forget is not None:
        lake.forget_consumer(forget)
        say(f"Ticks are no longer kept for {forget}.")
    else:
        with _until_signal() as stop, _status_line(lake.path) as streaming:
            counts = streaming.stream(
                symbols or None, depth=depth, redundant=redundant, only=only or (), seconds=seconds, stop=stop
            )
        say(f"Stopped: {_tally(counts)}.")
        if counts["missing"]:
            say("The next stream fetches what is missing.")


@contextmanager
def _until_signal() -> Iterator[Event]:
    """Set an event on the first Ctrl-C or SIGTERM. A second signal ends the process, which is safe too."""
    stop = Event()

    def ask(number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop.set()

    before = {number: signal.signal(number, ask) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _status_line(path: Path) -> Iterator["Lake"]:
    """Open the lake, and print its notices above a live status line. A log gets one line a minute."""
    from mdlake import Lake

    terminal, bus, ended = sys.stderr.isatty(), Bus(), Event()
    lake = Lake(path, events=bus)

    def draw(text: str) -> None:
        if terminal:
            # The line is padded with spaces, because older Windows consoles do not support escape codes.
            width = shutil.get_terminal_size().columns - 1
            print(f"\r{text:{width}.{width}}\r", end="", file=sys.stderr, flush=True)
        elif text:
            say(f"{time.strftime('%H:%M:%S')} {text}")

    def tell(notice: Notice) -> None:
        draw("")
        say(f"{time.strftime('%H:%M:%S')} {notice.message}")

    def keep_current() -> None:
        pause = 1 if terminal else 5
        while not ended.wait(pause):
            draw(_line(lake.live_status()))
            pause = 1 if terminal else _LOG_EVERY_SECONDS

    bus.subscribe(Notice, tell)
    drawing = Thread(target=keep_current, daemon=True)
    drawing.start()
    try:
        yield lake
    finally:
        ended.set()
        drawing.join()
        draw("")


def _line(status: "LiveStatus") -> str:
    parts = []
    if status.feeds.height:
        parts.append(f"{status.feeds.filter(state='live').height} of {status.feeds.height} feeds live")
    if status.prices.height:
        parts.append(f"{status.rate:,.0f} ticks/s")
    parts.append(_tally(Counter({name: n for name, n in status.counts.items() if name != "received"})))
    if status.incidents.height:
        parts.append(f"alerts on {', '.join(status.incidents['subject'].unique(maintain_order=True))}")
    return " | ".join([*parts, *status.problems])


def _tally(counts: Counter[str]) -> str:
    return (
        ", ".join(f"{counts[name]:,} {words}" for name, words in _COUNTS.items() if counts[name])
        or "no ticks"
    )


def _show_status(status: "LiveStatus", form: Format) -> None:

    if not status.running:
        say(f"No stream is running. Start one with `{launcher()} stream`.")
        raise typer.Exit(1)
    say(f"Running {', '.join(status.stages)} ({status.transport}): {_line(status)}")
    show(status.prices, form)
    if form is Format.TABLE:
        for frame in (status.feeds, status.consumers, status.skew, status.incidents):
            if frame.height:
                print(f"\n{table(frame)}")
