"""The one job at a time that writes to the lake."""

import threading
from collections.abc import Callable

from mdlake.events import Progress
from mdlake.ledger.report import Report
from mdlake.model.errors import MdlakeError
from mdlake.model.text import counted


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


def outcome(report: Report) -> str:
    counts = {name: getattr(report, name) for name in ("inserted", "updated", "quarantined")}
    parts = [f"{counted(count, 'row')} {name}" for name, count in counts.items() if count]
    if removed := int(report.checks.filter(outcome="removed")["rows"].sum()):
        parts.append(f"{counted(removed, 'row')} removed")
    if not parts and not report.new_actions:
        parts.append("no bar changed")
    parts += [f"{counted(report.failed, 'symbol')} failed"] * bool(report.failed)
    return " ".join(
        filter(None, [f"Run {report.run}: {', '.join([report.status, *parts])}.", report.message])
    )
