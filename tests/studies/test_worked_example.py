import re
import shlex
from pathlib import Path

from tests.support import mdlake

STUDIES = (Path(__file__).parents[2] / "docs" / "studies.md").read_text(encoding="utf-8")
PAGE = STUDIES.partition("## A worked example")[2].partition("\n## ")[0]


def test_the_commands_print_what_the_page_shows(data, tmp_path):
    folders = {"individual_stocks_5yr": data / "universe" / "sp500_2013_2018"}
    blocks = "".join(re.findall(r"```console\n(.*?)```", PAGE, re.DOTALL))
    steps = [step.partition("\n") for step in blocks.split("$ mdlake ")[1:]]
    assert len(steps) == 7
    printed = ""
    for command, _, shown in steps:
        words = [folders.get(word, word) for word in shlex.split(command)]
        ended = mdlake(*words, cwd=tmp_path, COLUMNS="80", NO_COLOR="1", FORCE_COLOR="", PYTHONUTF8="1")
        assert ended.returncode == 0, ended.stderr
        printed += ended.stdout + ended.stderr
        for passage in shown.split("...\n"):
            assert passage in ended.stdout + ended.stderr, command
    figures = re.findall(r"\*\*(.+?)\*\*", PAGE)
    assert figures and all(figure in printed for figure in figures)
