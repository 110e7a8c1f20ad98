"""Ways for one call on a lake to be cut short."""

import os
import shutil
import subprocess
from contextlib import contextmanager

from mdlake import Lake
from tests.store.test_kills import PROCESSES
from tests.support import Clock

_ROOM = 2 << 30


def _call(path, now, call, started):
    lake = Lake(path, clock=Clock(now))
    lake.bars().collect()
    started.set()
    call(lake)


def kill_during(path, now, call, seconds):
    """Make the call in another process. True if that was still at it after `seconds`, and was killed."""
    if os.name == "posix":
        PROCESSES.set_forkserver_preload(["yfinance", "exchange_calendars"])
    started = PROCESSES.Event()
    child = PROCESSES.Process(target=_call, args=(path, now, call, started), daemon=True)
    child.start()
    assert started.wait(120)
    child.join(seconds)
    child.kill()
    child.join()
    assert child.exitcode != 1, "The call failed by itself."
    return child.exitcode != 0


class Disk:
    """A folder that can be made to run out of room, if this user may mount a tmpfs on it."""

    def __init__(self, path):
        self.path = path

    def __enter__(self):
        self.path.mkdir()
        self.mounted = bool(shutil.which("mount")) and self._mount("-t", "tmpfs", "-o", f"size={_ROOM}")
        return self

    def __exit__(self, *_):
        if self.mounted:
            subprocess.run(["umount", "--lazy", self.path], check=True)

    @contextmanager
    def nearly_full(self, spare):
        assert self._mount("-o", f"remount,size={shutil.disk_usage(self.path).used + spare}")
        try:
            yield
        finally:
            assert self._mount("-o", f"remount,size={_ROOM}")

    def _mount(self, *options):
        command = ["mount", *options, "tmpfs", self.path]
        return not subprocess.run(command, capture_output=True, check=False).returncode
