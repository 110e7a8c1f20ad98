"""The worked examples of the guides print what the pages show, on the 505 real stocks."""

import re
import shlex
from pathlib import Path

from typer.testing import CliRunner

from mdlake.cli import app

DOCS = Path(__file__).parents[2] / "docs"


def test_the_commands_print_what_the_pages_show(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MDLAKE_PATH", raising=False)
    folders = {"individual_stocks_5yr": str(data / "universe" / "sp500_2013_2018")}
    terminal = {"COLUMNS": "80", "NO_COLOR": "1", "FORCE_COLOR": None}
    # The second page uses the lake that the first one makes.
    for name, count in {"studies.md": 7, "backtests.md": 1}.items():
        page = (
            (DOCS / name)
            .read_text(encoding="utf-8")
            .partition("## A worked example")[2]
            .partition("\n## ")[0]
        )
        blocks = "".join(re.findall(r"```console\n(.*?)```", page, re.DOTALL))
        steps = [step.partition("\n") for step in blocks.split("$ mdlake ")[1:]]
        assert len(steps) == count
        printed = ""
        for command, _, shown in steps:
            words = [folders.get(word, word) for word in shlex.split(command)]
            ended = CliRunner().invoke(app, words, env=terminal, catch_exceptions=False)
            assert ended.exit_code == 0, ended.output
            printed += ended.output
            for passage in shown.split("...\n"):
                assert passage in ended.output, command
        figures = re.findall(r"\*\*(.+?)\*\*", page)
        assert figures and all(figure in printed for figure in figures)
