"""Every example in the manual runs, page by page and in order, each page on a copy of one simulated lake.

A `console` example must also print what the page shows. A last line of `...` stands for the rest of the
output. After rewording a message, run this file with UPDATE_MANUAL=1 to write the new output into the pages.
"""

import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
import typer
from typer.testing import CliRunner

from mdlake import Lake, MdlakeError
from mdlake.cli import app
from mdlake.config import load_settings
from mdlake.model.enums import AssetClass
from mdlake.providers.registry import LIST_PROVIDERS, NAMES
from tests.cli.terminal import run
from tests.fakes.lists import FakeLists
from tests.manual import props

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = typer.main.get_command(app)
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
LAUNCHER = re.compile(r"^(?:mdlake|python3 run\.py|just)(?= (?!test|check|bench|docs))")
# The evening on which the manual's output was printed, and the parts of it that differ from run to run.
EVENING = datetime(2026, 12, 1, 23, 30, tzinfo=UTC)
TIMINGS = re.compile(r"\d+\.\d s\b|\b23:3\d(:\d\d)?")
# This section needs a lake of real bars, so tests/studies runs it.
WORKED_EXAMPLE = re.compile(r"^## A worked example.*?(?=^## )", re.DOTALL | re.MULTILINE)
# An example is only parsed if one of these is found in "PAGE: TEXT". A shell example's text is one line.
NOT_RUN = {
    r": (pip|docker|spark-submit) ": "installs or starts other software",
    r": export \w+=": "sets a variable for commands that are not run",
    r"(just|run\.py) (test|check|bench|docs)": "runs the project's own tools",
    r"--install-completion": "edits the user's shell settings",
    r" tui\b": "needs a terminal; tests/tui drives it",
    r": mdlake (stream|schedule$|events$)": "runs until stopped; see tests/live and tests/schedule",
    r"\.(stream|consume|listen)\(": "runs until stopped; see tests/live and tests/events",
    r"--publish '.*\.\.\.": "its JSON is left short; tests/events publishes the page's whole ones",
    r"s3://|/mnt/": "needs an S3 server or a shared disk; see tests/sync",
    r"^export.md: select time_bucket": "is for PostgreSQL",
    r"^providers.md: .*1m --start": "fetches years of minutes; see tests/providers/test_archive.py",
    r"^providers.md: mdlake refresh$": "needs Databento or the plugin; see tests/providers",
    r"^providers.md: (.*--provider acme|\[project)": "needs the plugin; see tests/providers/test_plugins.py",
    r"(?s)^notebooks.md: .*(vectorbt|backtesting) ": "needs another library; recipes.py runs it",
    r"digest --open|open=True": "starts a browser; tests/pages has its own",
    r"json\.load\(sys\.stdin\)": "is started by a refresh; see tests/pages/test_digest.py",
    r"^(README.md: .* --list |lists.md: mdlake refresh$)": "brings 500 instruments; see tests/lists",
    r"^cookbook.md: mdlake ": "test_cookbook.py runs it and checks the result",
    r": unzip ": "needs unzip; tests/imports reads standard input",
}
# The other languages are pictures, apart from the JSON that tests/events reads.
NO_PROGRAM = {"text", "json", "mermaid"}


def examples(page):
    for language, text in FENCE.findall(WORKED_EXAMPLE.sub("", page.read_text(encoding="utf-8"))):
        if language == "console":
            yield from ((language, step) for step in re.split(r"(?m)^\$ ", text)[1:])
        elif language == "sh":
            lines = (re.sub(r"(^|\s+)# .*", "", line) for line in text.replace("\\\n", "").splitlines())
            yield from ((language, line.strip()) for line in lines if line.strip())
        elif language not in NO_PROGRAM and (language or re.search(r"(?m)^(mdlake|just) ", text)):
            yield language, text


@pytest.fixture(scope="module")
def nowhere():
    with FakeLists() as server:
        yield server


@pytest.fixture(scope="module")
def template(tmp_path_factory, nowhere):
    folder = tmp_path_factory.mktemp("manual")
    routes = "".join(f'{each.lower()} = "simulated"\n' for each in AssetClass)
    hosts = "".join(
        f'[providers.{name}]\nurl = "{nowhere.url}"\nbackoff_seconds = 0\n'
        for name in (*NAMES, *LIST_PROVIDERS)
    )
    (folder / "lake.toml").write_text(f"[routes]\n{routes}[refresh]\nintraday_first_days = 5\n{hosts}")
    lake = Lake.init(folder, empty=True, clock=lambda: EVENING - timedelta(minutes=10))
    lake.add(["SPY", "VIX", "BTC-USDT", "ETH-USDT"])
    lake.add(["AAPL", "MSFT", "NVDA"], universe="tech")
    lake.add(["AAPL", "KO", "PEP", "XOM", "CVX"], universe="sp500")
    assert lake.refresh().exit_code == 0
    return folder


@pytest.fixture
def lake(template, nowhere, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MDLAKE_PATH", raising=False)
    # Should an example make a lake of its own, its providers get no further than this proxy.
    places = {"HOME": tmp_path, "USERPROFILE": tmp_path, "https_proxy": nowhere.url, "no_proxy": "127.0.0.1"}
    for name, value in places.items():
        monkeypatch.setenv(name, str(value))
    set_clock(monkeypatch, EVENING)
    # On a busy machine, lines of progress would appear in the output.
    monkeypatch.setattr("mdlake.cli.session._LOG_EVERY_SECONDS", float("inf"))
    return Lake(shutil.copytree(template, "lake"))


def set_clock(monkeypatch, start):
    """Make the default clock of every `Lake` run on from `start`, so that simulated prices are repeatable."""
    shift = start - datetime.now(UTC)

    class Shifted(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + shift

    default_clock = inspect.signature(Lake).parameters["clock"].default
    monkeypatch.setattr(sys.modules[default_clock.__module__], "datetime", Shifted)


# The first evening starts without a lake, so test_first_evening.py runs it.
RUN_HERE = [page for page in PAGES if any(examples(page)) and page.stem != "first-evening"]


@pytest.mark.parametrize("page", RUN_HERE, ids=lambda page: page.name)
def test_a_pages_examples_run(page, lake, request, monkeypatch):
    if page.stem == "refresh":  # so that there is a new day to fetch
        set_clock(monkeypatch, EVENING + timedelta(days=1))
    props.set_out(page.stem, lake, request)
    names = {"lake": lake, "pl": pl, "Lake": Lake}
    for language, text in examples(page):
        runs = language == "console" or not any(re.search(each, f"{page.name}: {text}") for each in NOT_RUN)
        # Only a server that the test has started may be called.
        program = {"toml": "", "console": text.partition("\n")[0]}.get(language, text)
        assert not (runs and re.search(r"://(?!\S*example\.com)", program)), text
        match language:
            case "console":
                check_output(page, text)
            case "sh":
                shell_line(text, runs)
            case "python":
                code = compile(text, page.name, "exec")
                if runs:
                    exec(code, names)
            case "sql" if runs:
                assert lake.sql(text).height, text
            case "toml" if runs:
                check_settings(text, lake.path.with_name("settings"))
            case "toml":
                tomllib.loads(text)
            case _:
                assert not runs, f"Name this example's language:\n{text}"


def check_output(page, step):
    command, *shown = step.splitlines()
    terminal = {"COLUMNS": "100", "LINES": "30", "NO_COLOR": "1", "FORCE_COLOR": None}
    ended = CliRunner().invoke(app, shlex.split(command)[1:], prog_name="mdlake", env=terminal)
    printed = [line.rstrip() for line in ended.output.replace(str(Path.cwd()), "/home/you").splitlines()]
    if isinstance(ended.exception, MdlakeError):
        printed += f"Error: {ended.exception}".splitlines()
    elif ended.exception and not isinstance(ended.exception, SystemExit):
        raise ended.exception
    if shown[-1:] == ["..."] and len(printed) >= len(shown):
        printed = [*printed[: len(shown) - 1], "..."]
    actual = "\n".join([command, *printed, ""])
    if not os.environ.get("UPDATE_MANUAL"):
        assert TIMINGS.sub("", actual) == TIMINGS.sub("", step)
    elif TIMINGS.sub("", actual) != TIMINGS.sub("", step):
        text = page.read_text(encoding="utf-8").replace(f"$ {step}", f"$ {actual}", 1)
        page.write_text(text, encoding="utf-8", newline="\n")


def shell_line(line, runs):
    command = line.rpartition("| ")[2] if "| mdlake" in line else line
    if not LAUNCHER.match(command):
        if runs:
            assert line.startswith("printf "), f"Run this in the test, or give the reason in NOT_RUN: {line}"
            subprocess.run(["sh", "-c", line], check=True)
        return
    words = [
        str(Path(word).expanduser()) if word[0] == "~" else word
        for word in shlex.split(LAUNCHER.sub("", command))
    ]
    if not runs:
        parse(COMMANDS, [word for word in words if word != "--install-completion"] or ["status"])
        return
    ended = run(*words)
    # The examples before it may have left the lake untrusted.
    assert ended.returncode in ((0, 3) if words[0] == "status" else (0,)), (
        f"{line}\n{ended.stdout}{ended.stderr}"
    )


def parse(command, words, parent=None):
    """Raises for an unknown command or option, or a missing argument."""
    context = command.make_context("mdlake", list(words), parent)
    if name := next((word for word in words if word in getattr(command, "commands", {})), None):
        parse(command.commands[name], words[words.index(name) + 1 :], context)
    else:
        assert not hasattr(command, "commands"), words


def check_settings(text, folder):
    """A new lake checks keys, providers and expressions."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / "lake.toml").write_text(text, encoding="utf-8")
    if tomllib.loads(text).keys() & {"redis", "timescale"}:  # which a lake might connect to
        load_settings(folder)
    else:
        Lake.init(folder, empty=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_in_the_text_name_real_options(page):
    for quoted in re.findall(r"`mdlake ([^`]+)`", FENCE.sub("", page.read_text(encoding="utf-8"))):
        command, known = COMMANDS, {"--help", "--lake"}
        for word in re.sub(r"\"[^\"]*\"|'[^']*'|--lake \S+", "", quoted).split():
            if word.islower() and word[0] != "-" and hasattr(command, "commands") and word != "help":
                command = command.commands[word]
            elif word.startswith("--"):
                assert word in known.union(*(each.opts for each in command.params)), quoted
