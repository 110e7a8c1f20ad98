"""What every command needs: opening the lake, messages and progress on stderr, and shell differences."""

import errno
import gc
import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import typer

from mdlake.events import Bus, Notice, Progress
from mdlake.model.errors import UsageError
from mdlake.model.text import printable, wrap

if TYPE_CHECKING:
    from mdlake import Lake

# Loading libraries makes many objects and no garbage, so the collector runs seldom until the lake is opened.
LOADING_THRESHOLD, _USUAL_THRESHOLD = 100_000, gc.get_threshold()
WINDOWS = os.name == "nt"
DEMO_FOLDER = Path("demo-lake")
_LOG_EVERY_SECONDS = 10
# The root command sets this, so that no other command has to pass it on.
root_context: ContextVar[typer.Context] = ContextVar("root_context")


def lake_option() -> Path | None:
    """Return the folder that was given with `--lake`, if any."""
    folder: Path | None = root_context.get().obj
    return folder


def say(message: str) -> None:
    try:
        sys.stdout.flush()  # keeps the order where both streams go to one log
    finally:  # a warning still counts when `| head` has closed the pipe
        print(printable(message), file=sys.stderr, flush=True)


def _say_wrapped(message: str) -> None:
    width = shutil.get_terminal_size((120, 24)).columns
    lines = (wrap(line.strip(), width, "  " * line.startswith(" ")) for line in message.splitlines())
    say("\n".join(lines))


def launcher() -> str:
    """Return the command that starts mdlake for this user, for hints that they can paste."""
    return os.environ.get("MDLAKE_LAUNCHER", "mdlake")


def notices() -> Bus:
    """Make a bus that prints notices to stderr. Doubts are printed last, so that output cannot bury them."""
    context = root_context.get()

    def tell(notice: Notice) -> None:
        if notice.in_doubt:
            context.call_on_close(lambda: _say_wrapped(notice.message))
        else:
            say(notice.message)

    bus = Bus()
    bus.subscribe(Notice, tell)
    return bus


def open_lake(create: Literal["starter", "empty"] | None = None) -> "Lake":
    """Open the lake. A command that fills it may `create` it, but never at a path that could be a typo."""
    from mdlake import Lake
    from mdlake.lake.base import lake_exists, root_of

    path = root_of(lake_option())
    is_default = not (lake_option() or os.environ.get("MDLAKE_PATH"))
    if not lake_exists(path):
        in_a_lake = is_default and lake_exists(".")
        is_unused = is_default and all(
            each.name == "README.md" or each.name[0] == "." for each in path.glob("*")
        )
        if create and ((is_unused and not in_a_lake) or (path / "lake.toml").exists()):
            Lake.init(path, empty=create == "empty", events=notices())
            say(f"Made a new lake in {path}{', with the starter instruments' * (create == 'starter')}.")
        elif in_a_lake:
            raise UsageError("This folder is itself a lake. Add `--lake .`, or go up a folder.")
        elif is_default and lake_exists(DEMO_FOLDER):
            raise UsageError(
                f"There is no lake in ./lake. Add `--lake {DEMO_FOLDER}` to use the demo's, "
                f"or make one with `{launcher()} init`."
            )
    gc.set_threshold(*_USUAL_THRESHOLD)
    return Lake(lake_option(), events=notices())


@contextmanager
def showing_progress(bus: Bus) -> Iterator[None]:
    """Show a progress bar on a terminal, or print an occasional line to a log."""
    try:
        if sys.stderr.isatty():
            with _progress_bar(bus):
                yield
        else:
            _log_progress(bus)
            yield
    except KeyboardInterrupt:
        say("Interrupted. What was committed is kept; run the command again to continue.")
        raise typer.Exit(130) from None


@contextmanager
def _progress_bar(bus: Bus) -> Iterator[None]:
    from rich import progress
    from rich.console import Console

    columns = [
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    ]
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("Starting", total=None)

        def show(event: Progress) -> None:
            nonlocal task
            if event.task != bar.tasks[0].description:
                bar.remove_task(task)
                task = bar.add_task(event.task, total=event.total)
            bar.update(task, completed=event.done, total=event.total)

        bus.subscribe(Progress, show)
        yield


def _log_progress(bus: Bus) -> None:
    last_line = time.monotonic()

    def log(event: Progress) -> None:
        nonlocal last_line
        if time.monotonic() - last_line >= _LOG_EVERY_SECONDS:
            last_line = time.monotonic()
            say(f"{event.task}: {event.done:,} of {event.total:,}" if event.total else event.task)

    bus.subscribe(Progress, log)


def quoted(word: str) -> str:
    """Quote a word for a command that the user will paste. Windows' cmd does not accept single quotes."""
    if not WINDOWS:
        return shlex.quote(word)
    return word if re.fullmatch(r"[\w.:/\\-]+", word) else f'"{word}"'


def is_closed_pipe(error: OSError) -> bool:
    """Recognise a closed pipe. Windows reports it as an invalid argument with no file name."""
    return error.errno == errno.EPIPE or (WINDOWS and error.errno == errno.EINVAL and not error.filename)
