"""Every example in the manual runs, page by page and in order, each page on a copy of one simulated lake."""

import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import polars as pl
import pytest
import typer

from mdlake import Lake
from mdlake.cli import app
from mdlake.config import load_settings
from mdlake.model.enums import AssetClass
from mdlake.providers.registry import NAMES
from tests.cli.terminal import run
from tests.fakes.server import Loopback
from tests.manual import props

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = typer.main.get_command(app)
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
LAUNCHER = re.compile(r"^(?:mdlake|python3 run\.py|just)(?= (?!test|check|bench|docs))")
# An example is only parsed if one of these is found in "PAGE: TEXT". A shell example's text is one line.
NOT_RUN = {
    r": (pip|docker|spark-submit) ": "installs or starts other software",
    r": export \w+=": "sets a variable for commands that are not run",
    r"(just|run\.py) (test|check|bench|docs)": "runs the project's own tools",
    r"--install-completion": "edits the user's shell settings",
    r" tui\b": "needs a terminal; tests/tui drives it",
    r": mdlake (stream|schedule$|events$)": "runs until stopped; see tests/live and tests/running",
    r"\.(stream|consume|listen)\(": "runs until stopped; see tests/live and tests/running",
    r"--publish '.*\.\.\.": "its JSON is left short; tests/running publishes the page's whole ones",
    r"s3://|/mnt/": "needs an S3 server or a shared disk; see tests/sharing",
    r"^timescale.md: select": "is for PostgreSQL",
    r"^crypto.md: .*--timeframe 1m --start": "fetches years of minutes; see tests/providers/test_archive.py",
    r"^providers.md: mdlake refresh$": "needs a Databento account; see tests/providers/test_databento.py",
    r"^writing-a-provider.md: (mdlake|\[project)": "needs the plugin; see tests/providers/test_plugins.py",
    r": unzip ": "needs unzip; tests/files reads standard input",
}
# The other languages are pictures, or are compared with real output by tests/studies and tests/running.
NO_PROGRAM = {"text", "console", "json", "mermaid"}


def examples(page):
    for language, text in FENCE.findall(page.read_text(encoding="utf-8")):
        if language == "sh":
            lines = (re.sub(r"(^|\s+)# .*", "", line) for line in text.replace("\\\n", "").splitlines())
            yield from ((language, line.strip()) for line in lines if line.strip())
        elif language not in NO_PROGRAM and (language or re.search(r"(?m)^(mdlake|just) ", text)):
            yield language, text


@pytest.fixture(scope="module")
def nowhere():
    with Loopback() as server:
        yield server


@pytest.fixture(scope="module")
def template(tmp_path_factory, nowhere):
    folder = tmp_path_factory.mktemp("manual")
    routes = "".join(f'{each.lower()} = "simulated"\n' for each in AssetClass)
    hosts = "".join(f'[providers.{name}]\nurl = "{nowhere.url}"\nbackoff_seconds = 0\n' for name in NAMES)
    (folder / "lake.toml").write_text(f"[routes]\n{routes}[refresh]\nintraday_first_days = 5\n{hosts}")
    lake = Lake.init(folder, empty=True)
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
    return Lake(shutil.copytree(template, "lake"))


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
def test_a_pages_examples_run(page, lake, request):
    props.set_out(page.stem, lake, request)
    names = {"lake": lake, "pl": pl, "Lake": Lake}
    for language, text in examples(page):
        runs = not any(re.search(pattern, f"{page.name}: {text}") for pattern in NOT_RUN)
        # Only a server that the test has started may be called.
        assert not (runs and language != "toml" and re.search(r"://(?!\S*example\.com)", text)), text
        match language:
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
    # The verdict depends on the hour and on the day's simulated faults.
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
