"""Entries that have systemd, launchd, cron or Windows' Task Scheduler keep a lake's scheduler running."""

import os
import plistlib
import re
import sys
from getpass import getuser
from html import escape
from pathlib import Path
from subprocess import list2cmdline
from zlib import crc32

from mdlake.model.errors import UsageError

_UNIT = """\
# Save as ~/.config/systemd/user/{name}.service, then run:
#   systemctl --user enable --now {name} && loginctl enable-linger
[Unit]
Description=mdlake scheduler

[Service]
ExecStart={command}
Restart=on-failure
RestartSec=30

[Install]
WantedBy=default.target
"""

# Left to its defaults, Windows ends a task after three days, and whenever a laptop is unplugged.
_TASK = """\
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <Triggers><LogonTrigger><UserId>{user}</UserId></LogonTrigger></Triggers>
  <Settings>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
  </Settings>
  <Actions><Exec><Command>{program}</Command><Arguments>{arguments}</Arguments></Exec></Actions>
</Task>
<!-- Save as {name}.xml, then run: schtasks /Create /TN {name} /XML {name}.xml -->
"""


def startup_entry(system: str, root: Path) -> str:
    writers = {"systemd": _systemd, "launchd": _launchd, "cron": _cron, "windows": _windows}
    if system not in writers:
        raise UsageError(f"There is no entry for {system!r}. Use one of {', '.join(writers)}.")
    words = [sys.executable, "-m", "mdlake", "--lake", str(root), "schedule"]
    if not all(word.isprintable() for word in words):
        raise UsageError("A line break or control character in a path cannot go in an entry. Move the lake.")
    # Each lake has a name of its own, so that several can run side by side.
    return writers[system](words, f"mdlake-{crc32(bytes(root)):08x}", str(root / "schedule.log"))


def _systemd(words: list[str], name: str, _: str) -> str:
    program, *arguments = (
        '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"' for word in words
    )
    # Variables are expanded in the arguments only.
    command = " ".join([program, *(word.replace("$", "$$") for word in arguments)])
    return _UNIT.format(name=name, command=command)


def _launchd(words: list[str], name: str, log: str) -> str:
    agent = {
        "Label": name,
        "ProgramArguments": words,
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ThrottleInterval": 30,
        "StandardErrorPath": log,
    }
    hint = f"<!-- Save as ~/Library/LaunchAgents/{name}.plist, then give that file to launchctl load. -->\n"
    return plistlib.dumps(agent).decode() + hint


def _cron(words: list[str], _: str, log: str) -> str:
    def quoted(word: str) -> str:
        # cron ends a command at any bare %. Outside the quotes, no backslash of the path can undo its escape.
        return "'" + word.replace("'", "'\\''").replace("%", "'\\%'") + "'"

    return f"# Add with `crontab -e`.\n@reboot {' '.join(map(quoted, words))} >> {quoted(log)} 2>&1\n"


def _windows(words: list[str], name: str, _: str) -> str:
    if any(re.search("%.+%", word) for word in words):
        raise UsageError("Task Scheduler takes text between two % for a variable. Rename that folder.")
    user = "\\".join(filter(None, [os.environ.get("USERDOMAIN"), getuser()]))
    texts = {"user": user, "program": list2cmdline(words[:1]), "arguments": list2cmdline(words[1:])}
    task = _TASK.format(name=name, **{key: escape(text, quote=False) for key, text in texts.items()})
    # ASCII reads the same in whichever encoding the shell saves it.
    return task.encode("ascii", "xmlcharrefreplace").decode()
