#!/usr/bin/env python3
"""Run mdlake from a clone, with nothing but Python. The first call sets up `.venv`.

python3 run.py demo             any mdlake command, with its arguments
python3 run.py test [ARGS]      the tests
python3 run.py check            the tests, then ruff, mypy and import-linter
python3 run.py lint             those three alone
python3 run.py bench [NAME]     the benchmarks
python3 run.py elsewhere        the slow tests against Spark and a real S3 server
python3 run.py docs             write the generated pages and the pictures again
"""

import hashlib
import os
import shlex
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
WINDOWS = os.name == "nt"
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if WINDOWS else "bin")

TEST = [["pytest", "--numprocesses", "auto", "--dist", "worksteal"]]
LINT = [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]]
TASKS = {
    "test": TEST,
    "lint": LINT,
    "check": TEST + LINT,
    "bench": [["python", "-m", "benchmarks"]],
    "elsewhere": [["pytest", "tests/sync/elsewhere.py"]],
    "docs": [
        ["python", "docs/reference.py"],
        ["python", "-m", "docs.screenshot"],
        ["python", "-m", "docs.digest_picture"],
    ],
}


def install(extras: str) -> None:
    """Install the tested versions, unless that was done here since they last changed."""
    wanted = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    stamp = hashlib.sha256(wanted + bytes(ROOT)).hexdigest()
    record = ENVIRONMENT / "installed.txt"
    if record.exists() and record.read_text(encoding="utf-8") in (stamp + extras, stamp + "[dev]"):
        return
    print("Setting up .venv. This happens once and takes about a minute.", file=sys.stderr)
    venv.create(ENVIRONMENT, with_pip=True, symlinks=not WINDOWS)
    pip = [str(PROGRAMS / "python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    arguments = ["--constraint", "constraints.txt", "--editable", f".{extras}"]
    if subprocess.call([*pip, *arguments], cwd=ROOT, stdout=sys.stderr):
        sys.exit("The installation failed; pip's message is above. Run this again once that is mended.")
    record.write_text(stamp + extras, encoding="utf-8")


def launcher() -> str:
    """This script, as the user's shell would take it."""
    script = "run.py" if Path.cwd() == ROOT else str(ROOT / "run.py")
    return subprocess.list2cmdline(["py", script]) if WINDOWS else shlex.join(["python3", script])


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("mdlake needs Python 3.11 or newer.")
    task = TASKS.get(arguments[0]) if arguments else None
    install("[dev]" if task else "")
    # Ctrl-C reaches the program too, which knows how to stop.
    signal.signal(signal.SIGINT, lambda *_: None)
    if task is None:
        os.environ["MDLAKE_LAUNCHER"] = launcher()
        words = [str(PROGRAMS / "mdlake"), *arguments]
        if not WINDOWS:
            os.execv(words[0], words)  # so that SIGTERM reaches it too
        return subprocess.call(words)
    for index, (program, *options) in enumerate(task):
        if failure := subprocess.call(
            [PROGRAMS / program, *options, *(arguments[1:] if index == 0 else [])], cwd=ROOT
        ):
            return failure
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
