"""Entries that have systemd, launchd or cron keep a lake's scheduler running."""

import plistlib
import sys
from pathlib import Path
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


def startup_entry(system: str, root: Path) -> str:
    writers = {"systemd": _systemd, "launchd": _launchd, "cron": _cron}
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
