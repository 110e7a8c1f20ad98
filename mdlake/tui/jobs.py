"""The one job at a time that writes to the lake."""

import threading
from collections.abc import Callable

from mdlake import Report
from mdlake.events import Progress
from mdlake.model.errors import MdlakeError


class Job:
    def __init__(self, title: str, work: Callable[[], Report]) -> None:
        self.title, self._work = title, work
        self.progress = Progress("starting", 0, None)
        self._stopping = False
        self._thread: threading.Thread | None = None

    def run(self) -> Report:
        self._thread = threading.current_thread()
        try:
            return self._work()
        except KeyboardInterrupt:
            raise MdlakeError("Stopped. What was committed is kept; run it again to go on.") from None

    def stop(self) -> None:
        """It ends at its next step, as it does for Ctrl-C on the command line."""
        self._stopping = True

    def hear(self, progress: Progress) -> None:
        self.progress = progress
        if self._stopping and threading.current_thread() is self._thread:
            self._stopping = False
            raise KeyboardInterrupt
